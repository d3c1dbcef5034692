"""The policy of a bisection: one `ab` against the first image or commit after another."""

import contextlib
import math
from collections.abc import Sequence

from benchgate.errors import InputError
from benchgate.experiments.comparing import AB
from benchgate.experiments.experiment import Experiment, Search
from benchgate.grouping import grouped
from benchgate.model import Run
from benchgate.model.bisections import Bisection, Probe
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import CaseVerdict, Comparison
from benchgate.running import plan_run
from benchgate.store import Store, UnknownRunError, verdicts


class Bisecting:
    """Each step's id follows from its image, so the search can be replayed from their verdicts."""

    def __init__(self, store: Store, experiment: Experiment, search: Search) -> None:
        self.store = store
        self.experiment = experiment
        self._search = search

    def runs(self) -> Sequence[str]:
        steps = map(self._step, range(1, len(self._search.sides)))
        return [run for step in steps if step for run in step.runs()]

    def _step(self, index: int) -> AB | None:
        try:
            return AB(self.store, Experiment.load(self.store, self._search.run_of(index)))
        except UnknownRunError:
            return None

    def plan_round(self) -> bool:
        found, sought = self._replay()
        if (index := found.next_index()) is None:
            return False
        if (step := self._step(index)) is None:
            with contextlib.chdir(self._search.folder):
                plan = plan_run(self.experiment.request, nodes=self._nodes())
                sides = self._search.sides[0], self._search.sides[index]
                changes = {
                    "run": self._search.run_of(index),
                    "sides": sides,
                    "tolerances": self._tolerances(sought),
                }
                AB(self.store, self.experiment.model_copy(update=changes)).begin(plan)
        elif not step.plan_round():
            step.conclude()
        return True

    def further_steps(self) -> int:
        """How many are likely to follow the present one, if the last side is slow."""
        found = self._replay()[0]
        suspects = len(found.suspects) / 2 if found.probes else len(self._search.sides) - 1
        return math.ceil(math.log2(max(suspects, 1)))

    def _nodes(self) -> dict[str, list[str]]:
        """A loss is looked for on the nodes that showed it."""
        if (first := self._step(len(self._search.sides) - 1)) is None:
            return self._search.nodes
        hosts = self.store.environment(first.experiment.run).hosts
        measured = (name for name, host in hosts.items() if host.pool and host.devices)
        return grouped(measured, lambda name: hosts[name].pool)

    def _tolerances(self, sought: Sequence[CaseVerdict]) -> Tolerances:
        """An image is cleared only once half of the loss that is looked for is ruled out."""
        losses = [abs(case.change_pct) for case in sought if case.change_pct]
        return self.experiment.tolerances.with_flags(
            "ceiling", [f"*={min(losses) / 2:.3f}%"] if losses else []
        )

    def conclude(self, stopped: bool = False) -> Bisection:
        found = self._replay()[0]
        found.interrupted = stopped
        return found

    def _replay(self) -> tuple[Bisection, list[CaseVerdict]]:
        """The steps that have their verdict, and the cases that are slower in the last image."""
        found = Bisection(self._search.sides, commits=self._search.commits)
        sought: list[CaseVerdict] = []
        while (index := found.next_index()) is not None and (step := self._step(index)):
            if (
                verdict := verdicts.load(self.store, self._search.run_of(index), whole=True)
            ) is None or verdict.has("pending"):
                break
            if verdict.comparison is None:
                if not verdict.has("not_set_up"):
                    raise InputError(verdict.problems[0].text)
                reason = _trouble([*map(self.store.load_run, step.runs())], ())
                found.probes.append(Probe(index, "cannot run", None, reason, step.experiment.run))
                continue
            found.probes.append(
                _probe(index, verdict.comparison, [*map(self.store.load_run, step.runs())], sought)
            )
            if found.verdict == "pass":
                found.doubts = [one.text for one in verdict.comparison.problems if one.code == "beside_tree"]
            sought = sought or [case for case in verdict.comparison.cases if case.verdict == "regressed"]
        return found, sought


def _probe(index: int, comparison: Comparison, sides: Sequence[Run], sought: Sequence[CaseVerdict]) -> Probe:
    # Not all of a command's cases: another of them may have been slow for a while, and been mended.
    followed = {(case.key, case.location) for case in sought}
    # What did not run has no metric.
    places = {(case.planned, case.location) for case in sought}
    cases = [
        case
        for case in comparison.cases
        if not sought
        or ((case.key, case.location) in followed if case.metric else (case.planned, case.location) in places)
    ]
    run = comparison.candidate.id
    if unlike := [problem for problem in comparison.problems if problem.code == "mismatch"]:
        return Probe(index, "cannot run", None, str(unlike[0]), run)
    if slow := [case for case in cases if case.verdict == "regressed"]:
        return Probe(index, "slow", slow[0], "", run, frozenset(case.case for case in slow))
    if reason := _trouble(sides, cases):
        return Probe(index, "cannot run", None, reason, run)
    return Probe(index, "inconclusive" if cases[0].blocks else "not slow", cases[0], cases[0].reason, run)


def _trouble(sides: Sequence[Run], cases: Sequence[CaseVerdict]) -> str:
    for whose, run in zip(("the first image: ", ""), sides, strict=True):
        if problems := run.problems():
            reasons = (f"{r.case}: {r.status}: {r.reason}" for r in run.results if r.status != "ok")
            is_down = any(problem.code == "unfinished" for problem in problems)
            return whose + (str(problems[0]) if is_down else next(reasons, str(problems[0])))
    if lacking := [case for case in cases if case.verdict in ("missing", "incorrect", "new")]:
        return f"{lacking[0].case}: {lacking[0].reason or 'the first image has no such result'}"
    return "" if cases else "it has no result to compare"
