"""A candidate run against a baseline: a verdict for each case, and one for the whole."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchgate import text
from benchgate.analysis import answers, causes, gating, output_drift, slowdowns
from benchgate.analysis.cases import judge_pairs
from benchgate.analysis.columns import column, picked
from benchgate.analysis.diagnosis import disturbances
from benchgate.analysis.environment import environment_changes
from benchgate.analysis.estimates import Ints
from benchgate.analysis.limits import breaches
from benchgate.analysis.locations import host_pairs
from benchgate.analysis.noise import Noises
from benchgate.analysis.pairing import pair_up
from benchgate.model import Problem, Result, Run, Subject, worst_outcome
from benchgate.model.problems import note
from benchgate.model.records import in_bulk
from benchgate.model.tolerances import DEFAULT, Tolerances
from benchgate.model.verdicts import KINDS, CaseVerdict, Comparison, Round

LOOSER_CHECKS = {"epsilon", "nonzero_floor", "references"}
ONLY_ROUND = Round()
UNVERIFIED = "its output was not verified"


@in_bulk()
def compare(
    base: Sequence[Run],
    candidate: Run,
    tolerances: Tolerances = DEFAULT,
    *,
    round: Round = ONLY_ROUND,
    noises: Noises | None = None,
    same_nodes: bool = False,
) -> Comparison:
    """`base` is the runs to pool, oldest first. Give `round` if launches may be added.

    Sides that were kept to the `same_nodes` of a pool pair as fixed hosts do.
    """
    if same_nodes:
        candidate = replace(
            candidate, hosts={n: replace(host, pool="") for n, host in candidate.hosts.items()}
        )
    base = [gating.gated(run, tolerances) for run in {run.id: run for run in base}.values()]
    given, candidate = candidate, gating.gated(candidate, tolerances)
    pairs, found = pair_up(base, candidate)
    keys = ((result.series_key, result.location) for result in pairs.candidates)
    known = {at: noises[key] for at, key in enumerate(keys) if key in noises} if noises else {}
    verdicts = slowdowns.joined([*map(_unless_unverified, judge_pairs(pairs, known, tolerances, round.risk))])
    environment = tuple(environment_changes(base[-1], candidate) if base else ())
    verdicts = causes.explained(verdicts, pairs, environment)
    verdicts += _counted_once([_unless_unverified(item) for item in found if isinstance(item, CaseVerdict)])
    order, drifts = _worst_first(verdicts), tuple(output_drift.drifts(pairs, tolerances))
    problems = [*candidate.problems(), *_notes(base, candidate, verdicts)]
    problems += [*breaches(candidate, tolerances), *output_drift.past_tolerance(drifts, tolerances)]
    if not pairs:
        words = "the two sides have no comparable result in common"
        theirs, ours = [host for run in base for host in run.hosts], [*candidate.hosts]
        if any(theirs) and any(ours) and set(theirs).isdisjoint(ours) and len({*theirs, *ours}) > 2:
            words += f". Their host names differ: {text.some(theirs)} against {text.some(ours)}"
        problems.append(Problem(code="nothing_compared", outcome="inconclusive", text=words))
    counts = Counter(case.verdict for case in verdicts if not case.shown_by)
    return Comparison(
        base=tuple(run.header for run in base),
        candidate=candidate.header,
        tolerances=tolerances,
        round=round,
        cases=tuple(picked(verdicts, order)),
        counts={kind: counts[kind] for kind in KINDS if counts[kind]},
        outcome_of_cases=worst_outcome({case.outcome for case in verdicts}),
        unsupported=sum(isinstance(item, Result) for item in found),
        problems=tuple(problems),
        environment=environment,
        causes=causes.evidence(verdicts, pairs, order[order < len(pairs)], base, candidate.id),
        output_drift=drifts,
        not_judged=(
            *gating.not_judged(given, candidate, [item for item in found if type(item) is Subject]),
            *answers.not_judged(pairs),
        ),
    )


def on_its_own(run: Run, tolerances: Tolerances) -> list[Problem]:
    """What a comparison would hold against a run, where there is nothing to compare it with."""
    unverified = [
        Problem(**result.about(), code="inconclusive", outcome="inconclusive", text=UNVERIFIED)
        for result in run.results
        if result.gated and result.conditions.get("verify") == "off"
    ]
    return [*run.problems(), *breaches(run, tolerances), *unverified, *disturbances(run)]


def _counted_once(unpaired: Sequence[CaseVerdict]) -> list[CaseVerdict]:
    """A job that never found its devices misses a case on no device, and again on each of the baseline's."""
    on_devices = {(case.host, case.planned) for case in unpaired if case.verdict == "missing" and case.device}
    return [
        case
        for case in unpaired
        if case.device
        or case.metric
        or case.verdict != "missing"
        or (case.host, case.planned) not in on_devices
    ]


def _worst_first(cases: Sequence[CaseVerdict]) -> Ints:
    kind = np.fromiter(map(KINDS.index, column(cases, "verdict")), np.int8)
    change = np.array([case.change_pct or 0 for case in cases], np.float64)
    return np.lexsort((-np.abs(change), ~np.fromiter(column(cases, "blocks"), bool), kind))


def _unless_unverified(case: CaseVerdict) -> CaseVerdict:
    if case.conditions.get("verify") != "off" or case.outcome == "fail":
        return case
    return replace(case, verdict="inconclusive", blocks=True, reason=UNVERIFIED)


def _changed_sources(base: Run, candidate: Run) -> list[str]:
    """Plugins and commands that both runs have, in different versions."""
    pairs = [(base.hosts.get(old), candidate.hosts.get(new)) for old, new in host_pairs(base, candidate)]
    sources = [(old.sources, new.sources) for old, new in pairs if old and new]
    return sorted({name for old, new in sources for name in old.keys() & new if old[name] != new[name]})


def _notes(base: Sequence[Run], candidate: Run, cases: Sequence[CaseVerdict]) -> Iterator[Problem]:
    if changed := sorted({name for run in base for name in _changed_sources(run, candidate)}):
        advice = "If it now does other work, raise the benchmark's `version`."
        yield note(f"The source of {text.some(changed)} changed. {advice}", "source_changed")
    if thin := sum(case.base_launches == case.launches == 1 for case in cases):
        yield note(
            f"Thin evidence: {thin} of {len(cases)} cases have one launch a side. "
            "The tolerance alone judged those whose history is not known."
        )
    if loose := sum(
        r.gated and not LOOSER_CHECKS.isdisjoint(r.conditions) for r in candidate.results if r.conditions
    ):
        yield note(f"{loose:,} results were checked less strictly than their benchmarks ask.")
    if any(run.id == candidate.id for run in base):
        yield note("The candidate is itself part of the baseline.")
    for run in base:
        yield from (note(f"Baseline {run.name or run.id}: {p}", "baseline_failed") for p in run.problems())
    yield from left_out(candidate)


def left_out(run: Run) -> Iterator[Problem]:
    """A note on each host and GPU that a pass says nothing about."""
    for name, host in run.hosts.items():
        if host.state == "quarantined":
            yield note(f"{name} is quarantined and was not compared.")
        elif host.state == "uncovered":
            yield note(f"{name} was not covered: {host.reason}.")
        elif host.skipped:
            yield note(f"{name}: GPU {', '.join(host.skipped)} is quarantined and was not compared.")
