"""The policy that carries out a stored experiment."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchgate.experiments.bisection import Bisecting
from benchgate.experiments.comparing import AB, Against, Comparing, Limited
from benchgate.experiments.experiment import Experiment
from benchgate.model.verdicts import Verdict
from benchgate.store import Store, verdicts

_COMPARING: dict[str, type[Comparing]] = {"limited": Limited, "against": Against, "ab": AB}


@dataclass(frozen=True)
class Once:
    """No round after the first: for a run that is only measured, and for one whose verdict stands."""

    run: str
    verdict: Verdict | None = None

    def runs(self) -> Sequence[str]:
        return [self.run]

    def plan_round(self) -> bool:
        return False

    def conclude(self, stopped: bool = False) -> Verdict | None:
        return self.verdict


def policy_of(store: Store, experiment: Experiment, *, anew: bool = False) -> Once | Comparing | Bisecting:
    """A final verdict stands, unless the run is to be judged `anew`."""
    if experiment.search:
        return Bisecting(store, experiment, experiment.search)
    verdict = None if anew else verdicts.load(store, experiment.run, whole=True)
    if verdict and verdict.is_final:
        return Once(experiment.run, verdict)
    if experiment.kind == "night":
        # It needs pandas, which is slow to load.
        from benchgate.experiments.nightly import Night

        return Night(store, experiment)
    policy = _COMPARING.get(experiment.kind)
    return policy(store, experiment) if policy else Once(experiment.run, verdict)
