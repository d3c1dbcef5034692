"""Which cases to measure again after a comparison, and how often."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from benchgate import text
from benchgate.analysis.special import stdtrit
from benchgate.grouping import grouped
from benchgate.model import PlannedCase, Result, Run
from benchgate.model.verdicts import CaseVerdict, Comparison
from benchgate.running import Repeat, first_jobs
from benchgate.store import StoredJob
from benchgate_runner.commands import start_of
from benchgate_runner.protocol import CLIENT_TIMER, Case

# About one standard error, as a share of the distance from an estimate to its bound in an early round.
REACH = 1 / 3
# A last round that is too short leaves no verdict, so it lets the estimate move by so many deviations.
_LEEWAY = 2


class Doubt(NamedTuple):
    case: CaseVerdict
    # How many to add to each side that is measured.
    launches: int


def doubts_in(comparison: Comparison, *, both_sides: bool) -> list[Doubt]:
    """Launches are doubled, but a server's starts are dear: it gets only those that should suffice."""
    following = replace(comparison.round, number=comparison.round.number + 1)
    doubtful = worth_repeating(comparison)
    if both_sides and not following.is_last and any(_is_gross(case, comparison) for case in doubtful):
        # It lacks only degrees of freedom, and once it is confirmed no other doubt matters.
        return [Doubt(case, 1 if case.timer == CLIENT_TIMER else case.launches) for case in doubtful]
    by_need = both_sides and following.is_last
    return [
        Doubt(case, _starts_needed(case, comparison, following.risk))
        if by_need and case.timer == CLIENT_TIMER and case.verdict == "inconclusive"
        else Doubt(case, case.launches)
        for case in doubtful
    ]


def _starts_needed(case: CaseVerdict, comparison: Comparison, risk: float) -> int:
    """The fewest further starts a side that should rule out a loss past the ceiling, at this risk."""
    had = case.launches
    if not case.base or _may_be_past_tolerance(case, comparison) or had < 2 or case.has_outlier:
        return had
    assert case.change_pct is not None
    assert case.worst_pct is not None
    loss, bound, ceiling = case.loss(0, case.change_pct), case.worst_pct, _limits_pct(case, comparison)[1]
    if bound <= ceiling:
        # Something other than its interval blocks it.
        return had
    deviation = (bound - loss) * math.sqrt(had) / stdtrit(2 * had - 2, 1 - comparison.round.risk)
    for total in range(had + 1, 2 * had):
        errors = stdtrit(2 * total - 2, 1 - risk) + _LEEWAY * math.sqrt(1 - had / total)
        if loss + errors * deviation / math.sqrt(total) < ceiling:
            return total - had
    return had


def worth_repeating(comparison: Comparison) -> list[CaseVerdict]:
    """The cases for which more launches could change whether they block."""
    if comparison.round.is_last:
        return []
    # The launches of one job share its search's winner and its minutes, so a loss must show in a second job.
    return [
        case
        for case in comparison.cases
        if (case.verdict == "regressed" and not _is_settled(case, comparison))
        or (case.has_outlier and comparison.round.number == 1)
        or (case.verdict == "inconclusive" and (case.blocks or _may_be_past_tolerance(case, comparison)))
    ]


def _is_settled(regressed: CaseVerdict, comparison: Comparison) -> bool:
    """A server's starts are too dear to confirm a loss whose whole interval is past the ceiling."""
    return comparison.round.number > 1 or _is_gross(regressed, comparison)


def _is_gross(case: CaseVerdict, comparison: Comparison) -> bool:
    """Whether it is a server's, and its whole interval is past the ceiling."""
    if case.timer != CLIENT_TIMER or not case.base or case.low_pct is None or case.high_pct is None:
        return False
    least = min(case.loss(0, bound) for bound in (case.low_pct, case.high_pct))
    return least > _limits_pct(case, comparison)[1]


def _limits_pct(case: CaseVerdict, comparison: Comparison) -> list[float]:
    """Its tolerance and its ceiling, in percent of its baseline."""
    assert case.base
    limits = comparison.tolerances.limits(case)
    return [100 * limit.absolute(case.base, case.unit) / abs(case.base) for limit in limits]


def _may_be_past_tolerance(case: CaseVerdict, comparison: Comparison) -> bool:
    if case.stand_ins:
        # Launches do not narrow the spread between nodes.
        return False
    if not case.base or case.change_pct is None or case.low_pct is None or case.high_pct is None:
        return True
    # Two starts of a server give so wide an interval that nearly every case would be within reach.
    reach = 0 if case.timer == CLIENT_TIMER else REACH * (case.high_pct - case.low_pct) / 2
    return case.loss(0, case.change_pct) + reach > _limits_pct(case, comparison)[0]


def has_failed(comparison: Comparison) -> bool:
    """Whether it cannot pass, whatever further launches show."""
    return (
        any(problem.outcome != "pass" for problem in comparison.problems)
        or not {"incorrect", "missing"}.isdisjoint(comparison.counts)
        or any(case.verdict == "regressed" and _is_settled(case, comparison) for case in comparison.cases)
    )


def repeats_of(
    doubts: Sequence[Doubt], run: Run, jobs: Sequence[StoredJob], seconds: float
) -> dict[str, Repeat]:
    """By host: the launches that the cases in doubt need, or as many as should fit in `seconds`."""
    first, results = first_jobs(jobs), grouped(run.results, lambda result: result.host)
    repeats = {}
    for host, own in grouped(doubts, lambda doubt: doubt.case.host).items():
        wanted = {doubt.case.planned for doubt in own}
        launches = max(doubt.launches for doubt in own)
        if cost := _launch_s(wanted, first[host].job.cases, results[host]):
            launches = int(min(launches, seconds / cost))
        if launches > 0 and seconds > 0 and run.hosts[host].state == "complete":
            cases = tuple(case for case in first[host].job.cases if PlannedCase.of(case) in wanted)
            repeats[host] = Repeat(cases, launches)
    return repeats


def _launch_s(wanted: Collection[PlannedCase], cases: Sequence[Case], results: Sequence[Result]) -> float:
    """The cases of a server share the time of its start, which takes as long if only one is repeated."""
    starts = {PlannedCase.of(case): start_of(case) for case in cases if case.server}
    needed = {starts[case] for case in wanted if case in starts}
    costs = {}
    for result in (result for result in results if result.gated and result.launches):
        if result.planned in wanted or starts.get(result.planned) in needed:
            seconds = result.detail.get("wall_s" if result.planned in wanted else "start_s", 0)
            costs[result.planned, result.device] = seconds / len(result.launches)
    return float(sum(costs.values()))


def seconds_spent(added: Sequence[StoredJob]) -> float:
    """The jobs of one turn run side by side."""
    return sum(max(job.seconds for job in turn) for turn in grouped(added, lambda job: job.order).values())


def launches_in(jobs: Sequence[StoredJob]) -> int:
    """Counted once for each case and host."""
    return sum(len(job.job.cases) * len(job.job.launches) for job in jobs)


def added_note(added: Sequence[StoredJob]) -> str:
    if not added:
        return "No launches were added."
    names = text.some(case.name for job in added for case in job.job.cases)
    hosts = text.count(len({job.host for job in added}), "host")
    return f"Added {text.count(launches_in(added), 'launch')} on {hosts}, for {names}."
