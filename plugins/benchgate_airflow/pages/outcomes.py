"""How runs went, told without loading their results."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchgate.model import Run
from benchgate.report import cases
from benchgate.report.judgement import Judgement
from benchgate.store import Store, overviews


@dataclass(frozen=True)
class Outcome:
    # An outline: its results have a host and a status, and nothing else.
    run: Run
    judgement: Judgement | None

    @property
    def word(self) -> str:
        """A run that nobody has compared with anything is `measured`, which is less than `passed`."""
        word = cases.outcome(self.run, self.judgement.verdict if self.judgement else "")
        return "measured" if word == "passed" and self.judgement is None else word


def outcomes(store: Store, headers: Sequence[Run]) -> list[Outcome]:
    return [Outcome(run, Judgement.load(store, run.id)) for run in overviews.outlines(store, headers)]
