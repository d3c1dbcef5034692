"""A search for the first of some ordered images that is slower than the first of all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from benchgate.git import Commit
from benchgate.model.problems import Outcome
from benchgate.model.verdicts import CaseVerdict


@dataclass(frozen=True)
class Probe:
    """One image, measured in turn with the first."""

    index: int
    outcome: Literal["slow", "not slow", "inconclusive", "cannot run"]
    # The case that decided it.
    case: CaseVerdict | None
    reason: str
    run: str
    slow_cases: frozenset[str] = frozenset()


@dataclass
class Bisection:
    images: Sequence[str]
    # In the order measured, so the last image comes first.
    probes: list[Probe] = field(default_factory=list)
    interrupted: bool = False
    # One for each of the `images`, where those are commits.
    commits: Sequence[Commit] = ()
    # Why the ends may have been alike, if they were.
    doubts: Sequence[str] = ()

    def label(self, index: int) -> str:
        return str(self.commits[index]) if self.commits else self.images[index]

    @property
    def suspects(self) -> range:
        """The positions at which the first slow image may be. Empty unless the last one is slow."""
        slow = [probe.index for probe in self.probes if probe.outcome == "slow"]
        good = [probe.index for probe in self.probes if probe.outcome == "not slow"]
        return range(max(good, default=0) + 1, min(slow) + 1) if slow else range(0)

    @property
    def verdict(self) -> Outcome:
        if len(self.suspects) == 1:
            return "fail"
        return "pass" if self.probes and self.probes[0].outcome == "not slow" else "inconclusive"

    def next_index(self) -> int | None:
        if not self.probes:
            return len(self.images) - 1
        suspects = self.suspects
        untried = set(suspects) - {probe.index for probe in self.probes}
        return min(
            sorted(untried), key=lambda i: abs(2 * i - suspects.start - suspects.stop + 2), default=None
        )
