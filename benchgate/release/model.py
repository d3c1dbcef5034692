"""Where a release stands. A decision keeps a copy of this, so a new field needs a default."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, model_validator

from benchgate.config.yamlfile import FileModel
from benchgate.model.deltas import Delta
from benchgate.model.problems import Code
from benchgate.model.verdicts import EnvironmentChange
from benchgate.release.spec.file import Day, Lines, ReleaseFile
from benchgate.release.spec.stack import Kept, Part, Stack
from benchgate.suites.schema import Amount

# `pending` is a release that is not frozen, or is being measured.
State = Literal["pending", "blocked", "ready", "rejected", "signed"]
Blame = Literal["release", "host"]
Steadiness = Literal["steady", "flaky", ""]
# `cleared` is what a rerun no longer saw.
FindingState = Literal["open", "waived", "cleared"]
RemarkKind = Literal[
    "doubt",
    "suspicious",
    "thin",
    "loose",
    "improved",
    "new",
    "plan",
    "unsupported",
    "drift",
    "not judged",
    "beside tree",
]
# By the system's account that ran the command, or by Airflow's login.
Identification = Literal["account", "login"]
# So much of the evidence's hash is shown, and must be given to approve it.
HASH_DIGITS = 12
UNMEASURED = "the sign-off has not yet measured all that it needs"
Words = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000)]


class Candidate(Part):
    number: int
    stack: Stack
    frozen_by: str
    time: datetime


class WaiverRequest(FileModel):
    """Validate a form with `yamlfile.validate`."""

    # Patterns, as for `--include`.
    cases: Annotated[Lines, Field(min_length=1, max_length=1000)]
    hosts: Annotated[Lines, Field(min_length=1, max_length=1000)] = Field(default=["*"])
    reason: Words
    max_slowdown_pct: Amount | None = None
    # Whether it also covers cases that fail, are wrong, or no longer run.
    failures: bool = False
    # Its last day, in UTC.
    expires: Day

    @model_validator(mode="after")
    def _covers_something(self) -> "WaiverRequest":
        if not self.max_slowdown_pct and not self.failures:
            raise ValueError("a waiver needs the largest slowdown that it covers, or must cover failures")
        return self


class Waiver(WaiverRequest):
    number: int
    author: str
    time: datetime
    state: Literal["in force", "expired", "withdrawn"] = "in force"
    withdrawn_by: str = ""


class Finding(BaseModel):
    """All that has one cause, on one model of device in one image."""

    id: str
    kind: Code
    blame: Blame
    state: FindingState
    title: str
    cause: str
    steadiness: Steadiness
    model: str
    image: str
    cases: list[str]
    hosts: list[str]
    # Such as `h100-a/gpu3`.
    places: list[str]
    # The median loss and the largest, which is what a waiver must cover.
    loss_pct: float | None
    largest_loss_pct: float | None
    waivers: list[int]
    # By the number of each waiver that names it and yet leaves it open: why.
    shortfalls: dict[int, str] = Field(default_factory=dict)
    # Where it was seen at its worst.
    run: str
    host: str
    device: str
    case: str
    provider: str
    suite: str
    log: str
    command: str

    @property
    def blocks(self) -> bool:
        """A host's fault blocks only through the gap that it leaves in coverage."""
        return self.state == "open" and self.blame == "release"


class HostCoverage(Part):
    host: str
    # `uncompared` has the candidate's results, but lacks the baseline's or further launches.
    state: Literal["covered", "uncompared", "unmeasured", "faulty", "quarantined"]
    note: str = ""


class Coverage(Part):
    """One suite in one image on one group."""

    group: str
    suite: str
    image: str
    needed: int
    hosts: list[HostCoverage]

    @property
    def scope(self) -> str:
        return " in ".join(filter(None, [self.suite, self.image]))

    def count(self, states: Collection[str] = ("covered",)) -> int:
        return sum(host.state in states for host in self.hosts)

    @property
    def met(self) -> bool:
        return self.count() >= self.needed


class Tally(Part):
    """How many results of one model of device have each verdict."""

    model: str
    devices: int
    verdicts: dict[str, int]


class Remark(Part):
    """Cases that block nothing, but that an approver should know of."""

    kind: RemarkKind
    case: str
    model: str
    image: str
    results: int
    text: str


class Check(Part):
    item: str
    # Empty until it is ticked.
    user: str = ""
    time: datetime | None = None


class Edit(Part):
    """The file, hosts or suites were stored anew, a candidate came back, or a rejection was dismissed."""

    user: str
    time: datetime
    candidate: str
    changes: list[str]


_FACTS: dict[str, Any] = {
    **dict.fromkeys(["release", "candidate", "baseline", "kept", "waivers", "checklist", "runs"], True),
    "measurements": True,
    "coverage": {"__all__": {"group": True, "needed": True, "hosts": {"__all__": {"host", "state"}}}},
    "edits": {"__all__": {"user", "time"}},
}


class Evidence(Part):
    """All that an approver sees and signs."""

    release: ReleaseFile
    candidate: Candidate | None = None
    baseline: Stack | None = None
    kept: list[Kept] = Field(default_factory=list)
    # Why it cannot be approved. Empty when it can.
    blockers: list[str] = Field(default_factory=list)
    # Worst first.
    findings: list[Finding] = Field(default_factory=list)
    coverage: list[Coverage] = Field(default_factory=list)
    tallies: list[Tally] = Field(default_factory=list)
    # Worst first.
    deltas: list[Delta] = Field(default_factory=list)
    remarks: list[Remark] = Field(default_factory=list)
    environment: list[EnvironmentChange] = Field(default_factory=list)
    # The hosts on which a side did not record every package, or a library that the other loaded.
    partly_compared: list[str] = Field(default_factory=list)
    waivers: list[Waiver] = Field(default_factory=list)
    checklist: list[Check] = Field(default_factory=list)
    edits: list[Edit] = Field(default_factory=list)
    runs: list[str] = Field(default_factory=list)
    # A digest of every launch that was compared, and of the tolerances.
    measurements: str = ""
    measuring: bool = False
    # How many results have no valid baseline or are unsupported, and how many hosts are not covered.
    unjudged: dict[Literal["new", "unsupported", "hosts"], int] = Field(default_factory=dict)

    def digest(self) -> str:
        """Of the facts. Sentences, and figures that follow from the launches, may change with an upgrade."""
        findings: dict[tuple[str, ...], set[object]] = defaultdict(set)
        for f in self.findings:
            findings[f.kind, f.blame, f.state, f.image, f.model].update(f.cases, f.places, f.waivers)
        facts = self.model_dump(mode="json", include=_FACTS, exclude_defaults=True) | {
            "findings": sorted([*kind, *sorted(map(str, own))] for kind, own in findings.items()),
            "environment": sorted([c.name, c.before, c.after, *c.hosts] for c in self.environment),
            "blocked": bool(self.blockers),
        }
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


class Decision(Part):
    number: int
    user: str
    identified_by: Identification | None = None
    approved: bool
    comment: str
    time: datetime
    candidate: str
    evidence_hash: str
    # Why it no longer counts. Empty while it does.
    void: str = ""


def standing_rejections(decisions: Iterable[Decision]) -> list[Decision]:
    return [decision for decision in decisions if not decision.approved and not decision.void]


class Dismissal(Part):
    """The end of a rejection whose author will not approve."""

    decision: int
    reason: Words


class Status(Part):
    state: State
    evidence: Evidence
    evidence_hash: str
    # Oldest first, with those that are void.
    decisions: list[Decision]
    # The approvers who have not approved this evidence. All of them must.
    awaited: list[str]
    # Earlier candidates, whose evidence and approvals no longer count.
    voided: list[Candidate]
    # Answers that Airflow took, but that could not be recorded. `void` says why.
    uncounted: list[Decision] = Field(default_factory=list)

    @property
    def candidate(self) -> str:
        return self.evidence.candidate.stack.name if self.evidence.candidate else ""

    @property
    def short_hash(self) -> str:
        return self.evidence_hash[:HASH_DIGITS]

    @property
    def rejections(self) -> list[Decision]:
        return standing_rejections(self.decisions)
