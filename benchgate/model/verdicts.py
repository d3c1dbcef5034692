"""Verdicts as data. Every page, message and exit status is made from these records."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, get_args

from benchgate.model.decisions import Decision
from benchgate.model.keys import Subject
from benchgate.model.problems import Outcome, Problem, worst_outcome
from benchgate.model.records import record
from benchgate.model.runs import Run
from benchgate.model.tolerances import Tolerances

Kind = Literal["incorrect", "regressed", "missing", "inconclusive", "improved", "new", "same"]
# Worst first.
KINDS: tuple[Kind, ...] = get_args(Kind)

CauseKind = Literal[
    "kernel",
    "slower",
    "launches",
    "copies",
    "gaps",
    "host",
    "stalls",
    "clocks",
    "leak",
    "workspace",
    "held memory",
    "first token",
    "further tokens",
    "library",
    "not found",
    "",
]
# Both the false discovery rate and the chance that a case's true change lies beyond one of its bounds.
RISK = 0.05
# The last round keeps most of it, so that measuring more never leaves much more doubt than comparing once.
LAST_SHARE = 0.7


@dataclass(frozen=True)
class Round:
    """The `number`th comparison of at most `of`, which divide the risk of a wrong verdict among them."""

    number: int = 1
    of: int = 1

    @property
    def is_last(self) -> bool:
        return self.number >= self.of

    @property
    def risk(self) -> float:
        if self.of == 1:
            return RISK
        return RISK * (LAST_SHARE if self.is_last else (1 - LAST_SHARE) / (self.of - 1))


@record
class CaseVerdict(Subject):
    """Changes are those of the value itself, so a fall in bandwidth is negative. They are None from zero."""

    verdict: Kind
    blocks: bool
    reason: str = ""
    suspicious: bool = False
    # Whether one launch alone is past the ceiling, and none of the baseline's. It may be a rare fault.
    has_outlier: bool = False
    # Of a regression. Its reason says it in words.
    cause: CauseKind = ""
    # The metric of this case that stands for the same slowdown, if another does.
    shown_by: str = ""

    # The medians that `show` gives. The change is the one that was judged: that of the robust means.
    base: float | None = None
    value: float | None = None
    change_pct: float | None = None
    low_pct: float | None = None
    high_pct: float | None = None
    # How far the series has gone up and come back with nothing changed, where its history is known.
    noise_pct: float | None = None
    tolerance: str = ""
    ceiling: str = ""
    base_launches: int = 0
    launches: int = 0
    # Of a GPU with no baseline of its own: how many others of its pool it was held against.
    stand_ins: int = 0
    # False where a value stays out of the baseline although it does not block.
    joins: bool = True

    @property
    def lost(self) -> float:
        """In its unit. A gain is negative."""
        if self.base and self.change_pct is not None:
            return self.loss(0, abs(self.base) * self.change_pct / 100)
        return self.loss(self.base or 0, self.value or 0)

    @property
    def worst_pct(self) -> float | None:
        """The largest loss that its interval allows."""
        changes = (self.change_pct, self.low_pct, self.high_pct)
        return max((self.loss(0, change) for change in changes if change is not None), default=None)

    @property
    def outcome(self) -> Outcome:
        return "pass" if not self.blocks else "inconclusive" if self.verdict == "inconclusive" else "fail"


@dataclass(frozen=True)
class EnvironmentChange:
    name: str
    before: str
    after: str
    hosts: tuple[str, ...]

    @property
    def is_renaming(self) -> bool:
        """A new name explains nothing, and in CI each job has one."""
        return self.name in ("host", "os.hostname")

    def __str__(self) -> str:
        return f"{self.name}: {self.before or 'none'} → {self.after or 'none'}"


@dataclass(frozen=True)
class KernelChange:
    """Calls and microseconds in one run of the case; None on a side that does not list the kernel."""

    name: str
    base_calls: int | None
    base_us: float | None
    calls: int | None
    us: float | None

    @property
    def lost_us(self) -> float:
        return (self.us or 0) - (self.base_us or 0)


@dataclass(frozen=True)
class Cause:
    """What else changed in a case: the winner of its search and, if it regressed, its kernels."""

    case: str
    provider: str
    host: str
    device: str
    model: str
    verdict: str
    search: str
    # Those whose time changed most come first.
    kernels: tuple[KernelChange, ...]
    # By each side's run, a pattern for the artifact that holds its trace.
    traces: Mapping[str, str] = field(default_factory=dict)


@record
class OutputDrift(Subject):
    """Norms of differences over that of the output: between the sides, and among one side's launches.

    For a server's answers, they are the chance that the next token differs.
    """

    difference: float
    scatter: float
    # Then the inputs may differ, as when another version of a library draws them.
    reference_moved: bool
    # Of a server's answers, which no reference checks: past this they fail, unless a tolerance names them.
    limit: float | None = None
    # Then it is in how tokens are drawn at a temperature, and its scatter is a standard error.
    sampled: bool = False
    # Then it is in the kind of text that the load got, and its scatter is a standard error too.
    of_load: bool = False

    @property
    def answers(self) -> str:
        return "sampled answers" if self.sampled else "answers to the load" if self.of_load else "answers"


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Its runs are headers."""

    base: tuple[Run, ...]
    candidate: Run
    tolerances: Tolerances
    round: Round
    # Worst first. Lists of runs leave them out, so their counts and worst outcome stand here too.
    cases: tuple[CaseVerdict, ...] = ()
    counts: Mapping[Kind, int]
    outcome_of_cases: Outcome
    # Cases that neither side can run, and cases of the baseline that were left out on purpose.
    unsupported: int = 0
    left_out: int = 0
    # What blocks a pass apart from the cases, and what a reader should know.
    problems: tuple[Problem, ...]
    environment: tuple[EnvironmentChange, ...]
    causes: tuple[Cause, ...]
    output_drift: tuple[OutputDrift, ...] = ()
    not_judged: tuple[Problem, ...] = ()

    @property
    def verdict(self) -> Outcome:
        return worst_outcome([self.outcome_of_cases, *(problem.outcome for problem in self.problems)])

    def adding(self, *problems: Problem) -> Self:
        return replace(self, problems=(*problems, *self.problems))


# A series needs so many runs before steps are looked for: three for each of two levels.
MIN_RUNS = 6
StepStatus = Literal["open", "tolerated", "recovered", "accepted", "improved"]


@record
class Drift(Subject):
    before: float
    after: float


@record
class Step(Drift):
    # The first run at the new level.
    run: str
    run_index: int
    status: StepStatus
    accepted: Decision | None = None


@dataclass(frozen=True, kw_only=True)
class Changes:
    # By `run_index`.
    runs: dict[int, str]
    steps: tuple[Step, ...]
    drifts: tuple[Drift, ...]
    decisions: tuple[Decision, ...]
    baseline: tuple[Run, ...]
    # How many series were long enough to judge, how many were not, and how many of the former had a baseline.
    judged: int
    too_short: int
    with_baseline: int
    # By `run_index`, for runs at which a series moved: what changed since the run before.
    environments: dict[int, tuple[EnvironmentChange, ...]] = field(default_factory=dict)
    # By a run's label, for the runs at which a series moved and whose commit is known.
    commits: dict[str, str] = field(default_factory=dict)

    def named(self, run: str) -> str:
        return f"{run} ({self.commits[run]})" if run in self.commits else run

    @property
    def losses(self) -> list[Drift]:
        return [*(step for step in self.steps if step.status == "open"), *self.drifts]

    @property
    def verdict(self) -> Outcome:
        if self.losses:
            return "fail"
        return "pass" if (self.with_baseline if self.baseline else self.judged) else "inconclusive"


@dataclass(frozen=True)
class Diagnosis:
    run: Run
    method: Literal["peers", "baseline", "rules"]
    # Each host's problems. The worst host, and its worst problem, come first. Quarantined ones are left out.
    hosts: dict[str, tuple[Problem, ...]]

    def outcome_of(self, host: str) -> Outcome:
        return worst_outcome(problem.outcome for problem in self.hosts[host])

    @property
    def verdict(self) -> Outcome:
        return worst_outcome(map(self.outcome_of, self.hosts)) if self.hosts else "inconclusive"


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """What was concluded about a run. It is stored, so a new field needs a default."""

    outcome: Outcome
    comparison: Comparison | None = None
    changes: Changes | None = None
    diagnosis: Diagnosis | None = None
    # Of the verdict as a whole, such as that it was stopped or could not be reached.
    problems: tuple[Problem, ...] = ()
    # One for each cause, from all of the above.
    findings: tuple[Problem, ...] = ()
    # The runs that it was compared with.
    baseline: tuple[str, ...] = ()
    added_launches: int = 0
    # Of a verdict that schema 0001 kept only as text: its pages, as they were shown.
    pages: tuple[dict[str, Any], ...] = ()

    @property
    def is_final(self) -> bool:
        """Whether the run was judged to its end. Only then may its values join a baseline."""
        return not any(map(self.has, ("pending", "stopped", "bad_input")))

    def has(self, code: str) -> bool:
        return any(problem.code == code for problem in self.problems)
