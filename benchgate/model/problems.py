"""What is wrong, or worth knowing. Programs go by the code, and people read the text."""

from collections.abc import Iterable
from typing import Literal, get_args

from benchgate.model.keys import Subject
from benchgate.model.records import record

# Worst first.
Outcome = Literal["fail", "inconclusive", "pass"]

Code = Literal[
    # A case gave no value.
    "incorrect",
    "error",
    "timeout",
    "missing",
    "cancelled",
    # A value is worse than its baseline, its history or its peers, or may be.
    "regressed",
    "inconclusive",
    "step",
    "drift",
    "slow",
    "suspicious",
    "limit",
    "output_drift",
    "not_judged",
    # A host.
    "fault",
    "unfinished",
    "mismatch",
    "nothing_measured",
    "no_peer",
    "rule",
    "drained",
    "not_drained",
    # The comparison as a whole.
    "nothing_compared",
    "baseline_failed",
    "not_set_up",
    "source_changed",
    "beside_tree",
    "pending",
    "stopped",
    "bad_input",
    "not_started",
    "note",
]
# A value is worse than earlier ones, or may be.
LOSSES: tuple[Code, ...] = ("regressed", "inconclusive", "step", "drift")
# These fail only against a baseline. No decision makes a wrong result, a crash or a broken limit pass.
ACCEPTABLE: tuple[Code, ...] = (*LOSSES, "output_drift", "missing")


@record
class Problem(Subject):
    code: Code
    text: str
    # What it makes of a verdict. One that passes is only a remark.
    outcome: Outcome = "fail"
    # Of a value that moved.
    before: float | None = None
    after: float | None = None

    @property
    def lost_share(self) -> float:
        """Of the value before. 0 unless a value moved for the worse."""
        if not self.before or self.after is None:
            return 0
        return max(self.loss(self.before, self.after), 0) / abs(self.before)

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.label, self.text]))


def note(text: str, code: Code = "note") -> Problem:
    return Problem(code=code, text=text, outcome="pass")


def worst_outcome(outcomes: Iterable[Outcome]) -> Outcome:
    return min(outcomes, key=get_args(Outcome).index, default="pass")
