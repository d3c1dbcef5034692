"""Putting together what an approver sees."""

import hashlib
import statistics
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from benchgate import text
from benchgate.analysis.comparison import LOOSER_CHECKS
from benchgate.grouping import grouped
from benchgate.model import HostRecord, Result, Subject
from benchgate.model.deltas import Delta, deltas_of, worst_first
from benchgate.model.verdicts import KINDS, CaseVerdict, EnvironmentChange
from benchgate.release.model import Evidence, Remark, RemarkKind, Tally
from benchgate.release.observations import Observation
from benchgate.release.triage.assessment import Assessment
from benchgate.release.triage.comparison import SuiteComparison
from benchgate.release.triage.coverage import coverage_of, gap
from benchgate.release.triage.findings import findings_of, state_of
from benchgate.running.revisions import UNTIED
from benchgate_runner.protocol import LOADED, PYTHON


def with_measurements(stated: Evidence, assessment: Assessment) -> Evidence:
    """`stated` has what people have put down, and gains all that follows from the jobs."""
    measured, suites, seen = assessment.measured, assessment.suites, assessment.observations
    findings = findings_of(seen, stated.waivers, stated.release.name)
    coverage = coverage_of(assessment, [each for each in seen if state_of(each, stated.waivers) == "open"])
    remarks = [remark for suite in suites for remark in _remarks(suite, assessment.beside_tree)]
    blockers = [
        *stated.blockers,
        *filter(None, [assessment.misspelt_tolerance()]),
        *(finding.title for finding in findings if finding.blocks),
        *(gap(each) for each in coverage if not each.met),
        *(f"not ticked: {check.item}" for check in stated.checklist if not check.user),
    ]
    unjudged = {kind: sum(r.results for r in remarks if r.kind == kind) for kind in ("new", "unsupported")}
    unjudged["hosts"] = len(
        {host.host for each in coverage for host in each.hosts if host.state != "covered"}
    )
    runs = dict.fromkeys(job.run for batch in measured.batches for job in batch.jobs)
    found = {
        "baseline": measured.freeze.baseline,
        "kept": measured.plan.signed_baseline.kept if measured.plan.signed_baseline else [],
        "blockers": blockers,
        "findings": findings,
        "coverage": coverage,
        "tallies": list(_tallies(suites)),
        "deltas": worst_first(_deltas(suites, seen)),
        "remarks": remarks,
        "environment": _environment(suites),
        "partly_compared": sorted({host for suite in suites for host in _partly_compared(suite)}),
        "runs": [run for run in runs if run in measured.runs],
        "measurements": _digest(suites),
        "unjudged": unjudged,
    }
    return stated.model_copy(update=found)


def _deltas(suites: Sequence[SuiteComparison], observations: Sequence[Observation]) -> Iterator[Delta]:
    """With what the comparison does not show: failures, broken limits, and what an edit has left out."""
    cases = {(suite.image, suite.suite): suite.comparison.cases for suite in suites}
    # A GPU that is behind its peers need not have changed.
    standing = (seen for seen in observations if not seen.cleared and seen.code != "slow")
    problems = grouped(standing, lambda seen: (seen.cell.image, seen.cell.suite))
    for image, suite in cases | problems:
        found = deltas_of(cases.get((image, suite), ()), problems.get((image, suite), ()), image)
        yield from (delta for delta in found if delta.verdict != "same" or not delta.secondary)


def _tallies(suites: Sequence[SuiteComparison]) -> Iterator[Tally]:
    cases = [case for suite in suites for case in suite.comparison.cases]
    for model, own in sorted(grouped(cases, lambda case: case.device_model).items()):
        counts, devices = Counter(case.verdict for case in own), len({(c.host, c.device) for c in own})
        yield Tally(
            model=model, devices=devices, verdicts={kind: counts[kind] for kind in KINDS if counts[kind]}
        )


def _remarks(suite: SuiteComparison, untied: Collection[str]) -> Iterator[Remark]:
    def remark(kind: RemarkKind, own: Sequence[Subject], words: str) -> Remark:
        case, model = str(own[0].key._replace(metric="")), own[0].device_model
        return Remark(kind=kind, case=case, model=model, image=suite.image, results=len(own), text=words)

    def alike(subject: Subject) -> object:
        return subject.key._replace(metric=""), subject.device_model

    for doubted in grouped((r for r in suite.candidate.results if r.benchmark in untied), alike).values():
        yield remark("beside tree", doubted, UNTIED)
    for (kind, _), cases in grouped(suite.comparison.cases, lambda c: (_of_verdict(c), alike(c))).items():
        if kind == "doubt":
            yield remark(kind, cases, f"at most {max(case.worst_pct or 0 for case in cases):.1f}% slower")
        elif kind == "improved":
            change = text.change(statistics.median(case.change_pct or 0 for case in cases))
            yield remark(kind, cases, f"{cases[0].metric} {change}")
        elif kind:
            yield remark(kind, cases, cases[0].reason or "not in the baseline")
    for drifts in grouped(suite.comparison.output_drift, lambda one: (alike(one), one.answers)).values():
        most, first = max(drift.difference for drift in drifts), drifts[0]
        size = f"its {first.answers}, by {most:.1%}" if first.limit else f"by {most:.2g} of the output's size"
        yield remark("drift", drifts, size)
    yield from (
        remark("not judged", [one], f"{one.metric}: {one.text}") for one in suite.comparison.not_judged
    )
    for c in (cause for cause in suite.comparison.causes if cause.search):
        yield remark("plan", [Subject(case=c.case, provider=c.provider, device_model=c.model)], c.search)
    for (kind, _), results in grouped(suite.candidate.results, lambda r: (_of_result(r), alike(r))).items():
        looser = {name: value for name, value in results[0].conditions.items() if name in LOOSER_CHECKS}
        words = {"loose": text.settings(looser), "thin": "no interval: judged by the tolerance alone"}
        if kind:
            yield remark(kind, results, words.get(kind, results[0].reason[:300]))


def _of_result(result: Result) -> RemarkKind | None:
    if result.status == "unsupported":
        return "unsupported"
    return (
        "loose" if LOOSER_CHECKS & result.conditions.keys() else "thin" if len(result.launches) == 1 else None
    )


def _of_verdict(case: CaseVerdict) -> RemarkKind | None:
    kinds: dict[str, RemarkKind] = {"inconclusive": "doubt", "improved": "improved", "new": "new"}
    return None if case.blocks else "suspicious" if case.suspicious else kinds.get(case.verdict)


def _environment(suites: Sequence[SuiteComparison]) -> list[EnvironmentChange]:
    # The images are pinned, and the report names them.
    hidden = ("host", "image", "image digest")
    changes = (
        change for suite in suites for change in suite.comparison.environment if change.name not in hidden
    )
    return [
        replace(change, hosts=tuple(sorted({host for each in own for host in each.hosts}, key=text.natural)))
        for change, own in grouped(changes, lambda change: replace(change, hosts=())).items()
    ]


def _partly_compared(suite: SuiteComparison) -> Iterator[str]:
    for host, record in suite.candidate.hosts.items():
        old, new = suite.base.hosts.get(host, HostRecord()).system, record.system
        if PYTHON not in old.keys() & new or old.get(LOADED, {}).keys() != new.get(LOADED, {}).keys():
            yield host


def _digest(suites: Sequence[SuiteComparison]) -> str:
    """Pending approvals rest on it, so what goes into it must never change."""
    digest = hashlib.sha256()
    for suite in suites:
        digest.update(suite.work.tolerances.model_dump_json().encode())
        digest.update(repr(sorted(suite.work.cases.values())).encode())
        for run, r in ((side.id, r) for side in (suite.base, suite.paired) for r in side.results):
            digest.update(repr((run, r.host, r.device, r.case, r.provider, r.metric, r.status)).encode())
            digest.update(struct.pack(f"<{len(r.launches)}d", *r.launches))
    return digest.hexdigest()
