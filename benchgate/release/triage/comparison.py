"""One suite in one image: the candidate against its baseline, and each GPU against its peers."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from benchgate.analysis import answers
from benchgate.analysis.comparison import compare
from benchgate.analysis.gating import gated
from benchgate.analysis.limits import breaches
from benchgate.analysis.output_drift import past_tolerance
from benchgate.analysis.peers import host_problems
from benchgate.experiments.repeats import worth_repeating
from benchgate.grouping import grouped
from benchgate.model import HostRecord, Location, PlannedCase, Result, Run
from benchgate.model.problems import Code
from benchgate.model.verdicts import CaseVerdict, Comparison, Round
from benchgate.release.model import Blame
from benchgate.release.observations import Observation, blame
from benchgate.release.spec.plan import Cell
from benchgate.release.triage.attempts import FAILURES, Attempt, Measurements, record_of
from benchgate.text import from_to, quantity

ROUNDS = 5
# Peers that lost this share of what a few devices did are not well: they only stayed within the tolerance.
SHARED_LOSS = 1 / 3


@dataclass(frozen=True)
class Pairing:
    """One case of one cell. `base` is None where the baseline was never measured."""

    candidate: list[Result]
    base: list[Result] | None
    # The baseline also where the candidate failed, for the next release.
    whole_base: list[Result]
    # The rounds that its launches have had, and the candidate's last run.
    round: int
    run: str


class SuiteComparison:
    def __init__(self, measured: Measurements, cells: Sequence[Cell]) -> None:
        _, self.image, self.suite = cells[0]
        self.work = measured.plan.works[self.suite]
        # By host and case.
        self.pairings: dict[tuple[str, PlannedCase], Pairing] = {}
        hosts: dict[str, HostRecord] = {}
        base_hosts: dict[str, HostRecord] = {}
        for cell in cells:
            ours, theirs = measured.candidate[cell], measured.baseline[cell]
            before, inherited = measured.inherited(cell)
            for case, attempts in ours.cases.items():
                self.pairings[cell.host, case] = _pairing(
                    attempts, theirs.compared(case), inherited.get(case)
                )
            own = record_of(a for a in theirs.jobs if a.job.stack == measured.freeze.baseline)
            for records, record in ((hosts, ours.record), (base_hosts, own or before)):
                records.update({cell.host: record} if record else {})
        pairings, run = self.pairings.values(), Run(id="candidate", suite=self.suite, hosts=hosts)
        self.candidate = replace(run, results=tuple(r for p in pairings for r in p.candidate))
        self.paired = replace(
            run, results=tuple(r for p in pairings if p.base is not None for r in p.candidate)
        )
        base = tuple(result for pairing in pairings for result in pairing.base or ())
        self.base = replace(run, id="baseline", hosts=base_hosts, results=base)

    @cached_property
    def comparison(self) -> Comparison:
        return compare(
            [self.base], self.paired, self.work.tolerances, round=Round(ROUNDS, ROUNDS), same_nodes=True
        )

    @cached_property
    def unclear(self) -> set[tuple[str, PlannedCase]]:
        """By host: the cases to measure again."""
        early = compare(
            [self.base], self.paired, self.work.tolerances, round=Round(1, ROUNDS), same_nodes=True
        )
        # Cases are in different rounds. All but the last have the same risk, so one comparison serves them.
        return {
            (case.host, case.planned)
            for number in range(1, ROUNDS)
            for case in worth_repeating(replace(early, round=Round(number, ROUNDS)))
            if self.pairings[case.host, case.planned].round == number
        }


def _pairing(
    attempts: Sequence[Attempt], theirs: Sequence[Attempt], inherited: list[Result] | None
) -> Pairing:
    swept = max((each.number for each in attempts if each.job.purpose == "sweep"), default=0)
    ours = [each for each in attempts if each.number >= swept]
    candidate, base = _pooled(ours), _pooled(theirs)
    # Launches taken in alternation share their minutes. Earlier ones would only add what has drifted since.
    again = [
        _pooled(a for a in side if a.job.purpose == "again" and a.number > swept) for side in (ours, theirs)
    ]
    for slot in again[0].keys() & again[1].keys():
        if again[0][slot][0].status == again[1][slot][0].status == "ok":
            candidate[slot], base[slot] = again[0][slot], again[1][slot]
    # Not the baseline's, where each further job that went wrong would excuse the same answers.
    candidate = _with_all_answers(candidate, attempts)
    # Where the baseline fails now, its last valid result is the one that was signed.
    for slot, results in grouped(inherited or (), _slot).items():
        if slot not in base or base[slot][0].status != "ok":
            base[slot] = results

    # What failed is a finding already, and must not be a second one for having no value.
    failed = {result.device for each in ours for result in each.failures}
    valid = {slot: own for slot, own in candidate.items() if own[0].status in ("ok", "unsupported")}
    compared = [r for slot, own in base.items() for r in own if slot in valid or r.device not in failed]
    return Pairing(
        candidate=[result for own in valid.values() for result in own],
        base=compared if theirs or inherited is not None else None,
        whole_base=[result for own in base.values() for result in own],
        round=max(each.job.round for each in ours),
        run=ours[-1].job.run,
    )


def _slot(result: Result) -> object:
    """Coarser than its key, since a result that is not ok has no metric and no conditions."""
    return result.device, result.case, result.provider


def _pooled(attempts: Iterable[Attempt]) -> dict[object, list[Result]]:
    """Each slot's series with all of their launches, or else the last reason why it has none."""
    pooled = {}
    for slot, results in grouped((r for each in attempts for r in each.results), _slot).items():
        series = grouped((r for r in results if r.status == "ok"), lambda r: (r.key, r.unit, r.timer))
        joined = [
            replace(own[0], launches=sum((r.launches for r in own), ())) if len(own) > 1 else own[0]
            for own in series.values()
        ]
        pooled[slot] = joined or [next((r for r in results if r.status in FAILURES), results[-1])]
    return pooled


def _with_all_answers(
    pooled: dict[object, list[Result]], attempts: Iterable[Attempt]
) -> dict[object, list[Result]]:
    """A server's broken start may be in any job, also in one whose timing no longer counts."""
    served = grouped((r for each in attempts for r in each.results if "answers" in r.detail), _series)
    if not served:
        return pooled
    return {
        slot: [answers.with_those_of(served[key], r) if (key := _series(r)) in served else r for r in own]
        for slot, own in pooled.items()
    }


def _series(result: Result) -> object:
    return result.device, result.key


def regressions(suite: SuiteComparison) -> Iterator[Observation]:
    alike = grouped(suite.comparison.cases, lambda c: (c.device_model, c.key._replace(metric="")))
    for cases in alike.values():
        blocking = [case for case in cases if case.blocks]
        culprit = _culprit(blocking, cases) if blocking else "release"
        for case in (case for case in blocking if not case.shown_by):
            pairing, record = suite.pairings[case.host, case.planned], suite.candidate.hosts.get(case.host)
            # A device that is still there gave the baseline a value, and gives the candidate none.
            present = record is not None and any(device.name == case.device for device in record.devices)
            values = (
                "" if case.base is None or case.value is None else from_to(case.base, case.value, case.unit)
            )
            yield Observation(
                **case.about(),
                code=cast(Code, case.verdict),
                text="; ".join(filter(None, [values, case.reason])),
                blame="release" if present and case.verdict in ("missing", "incorrect") else culprit,
                cell=Cell(case.host, suite.image, suite.suite),
                run=pairing.run,
                loss_pct=None if case.change_pct is None else case.loss(0, case.change_pct),
                at_most_pct=max(
                    filter(None, (_bound(one, pairing) for one in _stood_for(case, blocking))), default=None
                ),
            )


def violations(suite: SuiteComparison) -> Iterator[Observation]:
    """Of the suite's absolute limits, and of a tolerance for output drift."""
    tolerances = suite.work.tolerances
    drifts = past_tolerance(suite.comparison.output_drift, tolerances)
    for problem in (*breaches(suite.candidate, tolerances), *drifts):
        cell, run = (
            Cell(problem.host, suite.image, suite.suite),
            suite.pairings[problem.host, problem.planned].run,
        )
        yield Observation(
            **problem.about(), code=problem.code, text=problem.text, blame="release", cell=cell, run=run
        )


def _stood_for(lead: CaseVerdict, cases: Sequence[CaseVerdict]) -> list[CaseVerdict]:
    """It and the regressions that it shows, since a waiver of it waives them too."""
    shown = (c for c in cases if c.shown_by == lead.metric and c.location == lead.location)
    return [lead, *(case for case in shown if case.verdict == "regressed")]


def _bound(case: CaseVerdict, pairing: Pairing) -> float | None:
    """What a waiver must cover. A robust mean barely sees a few launches that are far slower."""
    loss = None if case.change_pct is None else case.loss(0, case.change_pct)
    bound = case.worst_pct if case.verdict == "inconclusive" else loss
    series = (case.device, case.key, case.unit)
    before, after = (
        [value for r in side if (r.device, r.key, r.unit) == series for value in r.launches]
        for side in (pairing.base or (), pairing.candidate)
    )
    base = statistics.fmean(before) if before else case.base
    if bound is None or not base or not after:
        return bound
    return max(bound, 100 * case.loss(base, statistics.fmean(after)) / abs(base))


def _culprit(blocking: Sequence[CaseVerdict], cases: Sequence[CaseVerdict]) -> Blame:
    affected = {Location(case.host, case.device) for case in blocking}
    peers = [c for c in cases if Location(c.host, c.device) not in affected and c.change_pct is not None]
    for metric in {case.metric for case in blocking}:
        ours, theirs = (
            [case.loss(0, case.change_pct) for case in side if case.metric == metric and case.change_pct]
            for side in ([case for case in blocking if case.verdict == "regressed"], peers)
        )
        if ours and theirs and statistics.median(theirs) > SHARED_LOSS * statistics.median(ours):
            return "release"
    return blame(affected, {Location(case.host, case.device) for case in peers})


def laggards(suite: SuiteComparison) -> Iterator[Observation]:
    """GPUs that are behind the others of their model, also where they were so in the baseline."""
    results = tuple(r for r in suite.candidate.results if r.status == "ok" and r.device != "cpu")
    blocked = {(case.host, case.device, case.key) for case in suite.comparison.cases if case.blocks}
    tolerances = suite.work.tolerances
    for slow in host_problems(
        gated(replace(suite.candidate, hosts={}, results=results), tolerances), tolerances
    ):
        usual, own = slow.before or 0, slow.after or 0
        if slow.outcome == "fail" and usual and (slow.host, slow.device, slow.key) not in blocked:
            loss = 100 * slow.loss(usual, own) / abs(usual)
            yield Observation(
                **slow.about(),
                code="slow",
                text=f"{quantity(own, slow.unit)}, against {quantity(usual, slow.unit)} on its peers",
                blame="host",
                cell=Cell(slow.host, suite.image, suite.suite),
                run=suite.pairings[slow.host, slow.planned].run,
                loss_pct=loss,
                at_most_pct=loss,
            )
