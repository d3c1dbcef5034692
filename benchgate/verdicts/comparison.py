"""A candidate run against a baseline: a verdict for each case, and one for the whole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from benchgate.errors import InputError
from benchgate.model import Run
from benchgate.verdicts.cases import ORDER, CaseVerdict, judge_pairs, judge_unpaired
from benchgate.verdicts.environment import EnvironmentChange, environment_changes
from benchgate.verdicts.pairing import Pair, Unpaired, pair_up
from benchgate.verdicts.tolerances import DEFAULT, Tolerances

Verdict = Literal["pass", "fail", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Verdict
    base: tuple[Run, ...]
    candidate: Run
    tolerances: Tolerances
    looks: int
    # Worst first.
    cases: tuple[CaseVerdict, ...]
    # What blocks a pass apart from the cases, and what a reader should know.
    problems: tuple[str, ...]
    notes: tuple[str, ...]
    environment: tuple[EnvironmentChange, ...]


def compare(
    base: Sequence[Run], candidate: Run, tolerances: Tolerances = DEFAULT, *, looks: int = 1
) -> Comparison:
    """`base` is one run or several to pool, oldest first.

    A caller that may add launches and compare again gives the most times that it will compare as `looks`,
    the same number each time. The risk of a wrong verdict is divided among them.
    """
    if not base:
        raise InputError("there is no baseline run to compare with")
    base = list({run.id: run for run in base}.values())
    found = list(pair_up(base, candidate))
    pairs = [item for item in found if isinstance(item, Pair)]
    cases = judge_pairs(pairs, tolerances, looks)
    cases += [judge_unpaired(item) for item in found if isinstance(item, Unpaired)]
    cases.sort(key=lambda case: (ORDER.index(case.verdict), not case.blocks, -abs(case.change_pct or 0)))

    problems = candidate.problems()
    verdict: Verdict = "pass"
    if problems or any(case.blocks and case.verdict != "inconclusive" for case in cases):
        verdict = "fail"
    elif not pairs or any(case.blocks for case in cases):
        verdict = "inconclusive"
    if not pairs:
        problems.append("the two sides have no comparable result in common")
    return Comparison(
        verdict=verdict,
        base=tuple(base),
        candidate=candidate,
        tolerances=tolerances,
        looks=looks,
        cases=tuple(cases),
        problems=tuple(problems),
        notes=tuple(_notes(base, candidate, cases)),
        environment=tuple(environment_changes(base[-1], candidate)),
    )


def unsettled(comparison: Comparison, look: int) -> list[CaseVerdict]:
    """The cases to give more launches after comparing for the `look`th time, from 1. Empty when it is over.

    Those that block come first, for a caller whose budget will not cover all.
    """
    if look >= comparison.looks:
        return []
    return [case for case in comparison.cases if case.verdict == "inconclusive"]


def _notes(base: Sequence[Run], candidate: Run, cases: Sequence[CaseVerdict]) -> list[str]:
    notes = []
    if thin := sum(case.base_launches == case.launches == 1 for case in cases):
        notes.append(
            f"Thin evidence: {thin} of {len(cases)} cases have one launch a side. "
            "They have no interval and were judged by the tolerance alone."
        )
    if any(run.id == candidate.id for run in base):
        notes.append("The candidate is itself part of the baseline.")
    for run in base:
        notes += [f"Baseline {run.name or run.id}: {problem}" for problem in run.problems()]
    for name, host in candidate.hosts.items():
        if host.state == "quarantined":
            notes.append(f"{name} is quarantined and was not compared.")
    return notes
