"""A pool's model as a series of its own, which stands in for the GPUs that have no baseline yet."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchgate.analysis.estimates import Groups
from benchgate.analysis.series import Series
from benchgate.grouping import grouped
from benchgate.model import Location, Run, Subject
from benchgate.model.keys import any_peer
from benchgate.model.tolerances import matches
from benchgate.model.verdicts import CaseVerdict, Comparison

HELD_BACK = "it does not become this GPU's baseline while a loss stands elsewhere in its pool"


def pooled_series(everything: Iterable[Series]) -> list[Series]:
    """For each pool and series key, each run's median over the GPUs that it drew."""
    own = (series for series in everything if series.pool)
    return [*map(_pooled, grouped(own, lambda series: (series.pool, any_peer(series.key))).values())]


def _pooled(members: Sequence[Series]) -> Series:
    members = sorted(members, key=lambda series: series.run_index[-1])
    last = members[-1]
    rows, indices, values, joined = (
        np.concatenate([getattr(series, name) for series in members])
        for name in ("rows", "run_index", "values", "joined")
    )
    runs, first, run_of = np.unique(indices, return_index=True, return_inverse=True)
    groups = Groups.by(values, run_of)
    own = [item for series in members for item in series.accepted.items() if matches(item[1].host, last.pool)]
    # A step of the median can hide in the spread between nodes, so accepting it takes no proof of a loss.
    # It frees no GPU from its baseline: `Series.moved_pool` says that.
    accepted = {
        index: same[-1][1]
        for index, same in grouped(own, lambda item: item[0]).items()
        if 2 * len(same) > groups.count[runs.searchsorted(index)] or any(d.host != "*" for _, d in same)
    }
    return Series(
        last.key,
        replace(Subject(**last.subject.about(Location(last.pool))), case=any_peer(last.subject.case)),
        dict(sorted(accepted.items())),
        rows[first],
        runs,
        groups.median(),
        2 * groups.sum(joined) > groups.count,
        last.pool,
        tuple(members),
    )


def with_pools(everything: Sequence[Series]) -> list[Series]:
    """A GPU that is seldom drawn shows a step late, and one that is never drawn twice shows none."""
    pools = pooled_series(everything)
    return [*everything, *(pool for pool in pools if len(pool.values) > _shortest(pool))]


def _shortest(pool: Series) -> int:
    return min(len(series.values) for series in pool.members)


def holding_back(comparison: Comparison, run: Run, earlier: Sequence[Series]) -> Comparison:
    """A loss that is plain on known GPUs can hide in the spread of a pool, and pass on a new one.

    `earlier` are the series up to the run before.
    """

    def of(case: CaseVerdict) -> tuple[object, ...]:
        return run.hosts[case.host].pool, case.pool_key, case.device_model

    if not any(case.stand_ins for case in comparison.cases):
        return comparison
    judged = [case for case in comparison.cases if case.launches and case.host in run.hosts]
    losing = {*_failing(earlier)} - {of(case) for case in judged if not case.stand_ins}
    losing |= {of(case) for case in judged if case.blocks}
    cases = (
        replace(case, joins=False, reason=f"{case.reason}; {HELD_BACK}")
        if case.stand_ins and not case.blocks and of(case) in losing
        else case
        for case in comparison.cases
    )
    return replace(comparison, cases=tuple(cases))


def _failing(earlier: Sequence[Series]) -> Iterator[tuple[object, ...]]:
    """What did not pass in the last run that drew a GPU with a baseline."""
    known = (series for series in earlier if series.pool and series.joined[:-1].any())
    for key, own in grouped(
        known, lambda one: (one.pool, one.subject.pool_key, one.subject.device_model)
    ).items():
        if not min(own, key=lambda series: (-series.run_index[-1], series.joined[-1])).joined[-1]:
            yield key
