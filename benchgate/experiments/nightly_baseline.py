"""What a night is held against: a named baseline, and for the rest each series' own history."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache

from benchgate.analysis.baselines import baseline_of
from benchgate.analysis.locations import Fleet
from benchgate.analysis.series import Series, measured_as
from benchgate.analysis.stand_ins import in_slot
from benchgate.experiments.baselines import merged
from benchgate.experiments.history import History
from benchgate.experiments.scope import Scope, keeping
from benchgate.grouping import grouped
from benchgate.model import Location, Measurement, Problem, Result, Run, Subject
from benchgate.model.keys import any_peer, peer_of
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import Comparison
from benchgate.store import Store

Place = tuple[Measurement, Location]
# A series, and the positions of the values that count.
Chosen = tuple[Series, list[int]]
NO_GOOD_VALUE = "it has no baseline, since its good values were excluded; accept a night to give it one"


@dataclass(frozen=True)
class NightlyBaseline:
    # Oldest first, each with only the results that count.
    runs: list[Run]
    # Cases of the named baseline or of the last night that tonight's plan does not ask for.
    left_out: int
    # The series up to the night before.
    earlier: Sequence[Series] = ()


def nightly_baseline(
    run: Run, history: History, tolerances: Tolerances, named: Sequence[Run], pinned_at: datetime | None
) -> NightlyBaseline:
    pools = {node: pool for base in named for node, pool in base.pools.items()}
    pools |= {series.subject.host: series.pool for series in history.series if series.pool}
    tonight, scope = len(history.runs) - 1, Scope(history.store.jobs(run.id), pools)
    measured = {(r.series_key, r.location) for r in run.results if r.gated and r.status == "ok"}
    was_fallback = _fallbacks(run)
    earlier = [own for series in history.series if len((own := series.before(tonight)).values)]
    # Of a measurement's definitions, timers and models, only the last is still expected.
    current = {
        _place(series.subject): series
        for series in sorted(earlier, key=lambda own: (history.has_joined(own), own.run_index[-1]))
    }
    # A new definition that only unjudged nights have seen must still be told as a change.
    earlier = [own for own in earlier if history.has_joined(own) or current[_place(own.subject)] is own]
    earlier = [own for own in earlier if not was_fallback(own.subject)]
    excused = _excuses(history, current, pools)
    moved = grouped(
        ((one, one.accepted[at]) for one in earlier for at in one.moved_pool if at in one.accepted),
        lambda item: (item[0].pool, measured_as(item[0].subject)),
    )
    accepted = {key: {decision for _, decision in own} for key, own in moved.items()}
    established = {_any_conditions(series.subject) for series in earlier if history.has_joined(series)}
    locations = {base.id: Fleet.of(base).counterparts(Fleet.of(run)) for base in named}

    def as_tonight(base: Run, result: Result) -> Subject:
        return Subject(**result.about(locations[base.id][result.location]))

    def still_counts(base: Run, result: Result) -> bool:
        subject = as_tonight(base, result)
        decisions = [*series.accepted.values()] if (series := current.get(_place(subject))) else []
        decisions += accepted.get((pools.get(subject.host, ""), measured_as(subject)), ())
        replaced = pinned_at and any(decision.time >= pinned_at for decision in decisions)
        return not replaced and ((result.series_key, subject.location) in measured or not excused(subject))

    cases = {(result.case, result.provider) for result in run.results}
    planned, dropped = keeping(
        named,
        # A file does not say which command gave a result.
        lambda base, r: as_tonight(base, r) in scope or (not base.hosts and (r.case, r.provider) in cases),
    )
    if named and not any(base.results for base in planned):
        return NightlyBaseline(planned, len({(r.host, r.case, r.provider) for r in dropped}))
    pinned = [base for base in keeping(planned, still_counts)[0] if base.results]
    covered = {_place(as_tonight(base, r)) for base in pinned for r in base.results if r.status == "ok"}
    expected = [
        series
        for series in earlier
        if (place := _place(series.subject)) not in covered
        if (series.key, series.subject.location) in measured
        or (current[place] is series and series.subject in scope and not excused(series.subject))
        # Conditions that nobody accepted are not missed when the usual ones are back.
        if history.has_joined(series)
        or (series.key, series.subject.location) in measured
        or _any_conditions(series.subject) not in established
    ]
    chosen = [(series, baseline_of(series, tolerances)) for series in expected]
    if run.pools:
        chosen = [*_of_pools(run, chosen, covered)]
    borrowing = [series for series in expected if series.predecessor and not series.joined.any()]
    last = max((series.run_index[-1] for series in earlier), default=None)
    gone = [
        series.subject for series in earlier if series.run_index[-1] == last and series.subject not in scope
    ]
    return NightlyBaseline(
        merged([*pinned, *history.baselines(chosen, borrowing, tolerances)]),
        len({(subject.host, subject.case, subject.provider) for subject in [*dropped, *gone]}),
        earlier,
    )


def without_good_values(run: Run, earlier: Sequence[Series], comparison: Comparison | None) -> list[Problem]:
    """What has earlier values, but no good one, must not pass for new and so become its own baseline."""

    def line(key: str, subject: Subject, pool: str) -> object:
        return (pool, measured_as(subject)) if pool else (key, subject.location)

    if all(series.joined.any() for series in earlier):
        return []
    lines = grouped(earlier, lambda one: line(one.key, one.subject, one.pool))
    lacking = {at for at, own in lines.items() if not any(one.joined.any() or one.predecessor for one in own)}
    cases, pools = comparison.cases if comparison and lacking else (), run.pools
    compared = {_place(case) for case in cases if case.verdict != "new"}
    return [
        Problem(**r.about(), code="inconclusive", outcome="inconclusive", text=NO_GOOD_VALUE)
        for r in (run.results if lacking else ())
        if r.gated and r.status == "ok" and line(r.series_key, r, pools.get(r.host, "")) in lacking
        if _place(r) not in compared
    ]


def _of_pools(run: Run, chosen: Sequence[Chosen], covered: Collection[Place]) -> Iterator[Chosen]:
    """Of the nodes that were not drawn, only the last values of those that must stand in for a new GPU."""
    for series, positions in chosen:
        if not series.pool or {series.subject.host, peer_of(series.subject.case)} - {""} <= run.hosts.keys():
            yield series, positions
    known = [(series, positions[-1:]) for series, positions in chosen if series.pool and positions]
    known.sort(key=lambda one: one[0].run_index[one[1][0]])
    yield from _of_links(run, [one for one in known if peer_of(one[0].subject.case)])
    known = [one for one in known if not peer_of(one[0].subject.case)]
    devices = grouped(
        ((name, device) for name in run.pools for device in run.hosts[name].devices),
        lambda one: (run.pools[one[0]], one[1].model),
    )
    with_gpus = {name for name in run.pools if any(d.kind == "gpu" for d in run.hosts[name].devices)}
    on_cpu = {pool for name, pool in run.pools.items() if name not in with_gpus}
    for (pool, _), own in grouped(known, lambda one: (one[0].pool, one[0].key)).items():
        subject, have = own[-1][0].subject, {series.subject.location for series, _ in own}
        drawn = (Location(name, d.name, d.uuid) for name, d in devices.get((pool, subject.device_model), ()))
        for slot in {new.device for new in drawn if new not in have and (subject.key, new) not in covered}:
            yield from in_slot(own, slot, lambda one: one[0].subject.device)
        if pool in on_cpu:
            yield from [one for one in own if one[0].subject.device == "gpu0"][-1:]


def _of_links(run: Run, known: Sequence[Chosen]) -> Iterator[Chosen]:
    """Those that must stand in for a new pair of nodes."""
    paired = (result for result in run.results if result.host in run.pools and peer_of(result.case))
    drawn = grouped(paired, lambda result: (run.pools[result.host], any_peer(result.case)))
    for (pool, _), own in grouped(known, lambda one: (one[0].pool, any_peer(one[0].key))).items():
        have = {(series.subject.case, series.subject.location) for series, _ in own}
        results = drawn.get((pool, any_peer(own[0][0].subject.case)), ())
        for slot in {new.device for new in results if (new.case, new.location) not in have}:
            yield from in_slot(own, slot, lambda one: one[0].subject.device)


def _fallbacks(run: Run) -> Callable[[Subject], bool]:
    """Whether a CPU was measured in place of GPUs that are now back."""
    with_gpus = {name for name, host in run.hosts.items() if any(d.kind == "gpu" for d in host.devices)}
    on_cpu = {(result.host, result.planned) for result in run.results if result.device == "cpu"}
    return lambda old: old.device == "cpu" and old.host in with_gpus and (old.host, old.planned) not in on_cpu


def _place(subject: Subject) -> Place:
    return subject.key, subject.location


def _any_conditions(subject: Subject) -> Place:
    return subject.key._replace(conditions=()), subject.location


def _excuses(
    history: History, current: dict[Place, Series], pools: Mapping[str, str]
) -> Callable[[Subject], bool]:
    """Whether someone accepted a night that lacked the subject, and it has not been measured since."""
    indices = {run: index for index, run in enumerate(history.runs[:-1])}
    decisions = [d for d in history.decisions if d.action != "exclude" and d.run in indices]
    asked = cache(lambda run: _asked_of(history.store, run, pools))

    def excused(subject: Subject) -> bool:
        last = series.run_index[-1] if (series := current.get(_place(subject))) else -1
        pool = pools.get(subject.host, "")
        return any(
            (d.covers(then, pool) or d.covers(subject, pool)) and asked(d.run)(then)
            for d in decisions
            if indices[d.run] > last
            for then in [replace(subject, host=history.name_in(indices[d.run], subject.host))]
        )

    return excused


def _asked_of(store: Store, run_id: str, pools: Mapping[str, str]) -> Callable[[Subject], bool]:
    """A host that was down showed nothing about what it still has."""
    jobs, hosts = store.jobs(run_id), store.environment(run_id).hosts
    scope = Scope([job for job in jobs if hosts[job.host].state == "complete"], pools)
    return lambda subject: not jobs or subject in scope
