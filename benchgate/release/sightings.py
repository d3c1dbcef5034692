"""One problem on one device, and the rule that tells a host's fault from the release's."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from benchgate.release.model import Blame, Kind
from benchgate.release.plan import Cell, Key

# A host and a device on it.
Place = tuple[str, str]
# Beyond one host in so many, what hosts have in common is the release.
HOSTS_PER_FAULT = 10


@dataclass(frozen=True, kw_only=True)
class Sighting:
    kind: Kind
    blame: Blame
    cell: Cell
    run: str
    cause: str
    cleared: bool = False
    steadiness: Literal["steady", "flaky", ""] = ""
    # These are empty for a problem of a whole job.
    key: Key = ("", "")
    case: str = ""
    provider: str = ""
    metric: str = ""
    device: str = ""
    model: str = ""
    # What was measured, and what a waiver must cover: for a case in doubt, the most that it may have lost.
    loss_pct: float | None = None
    at_most_pct: float | None = None


def blame(affected: Collection[Place], healthy: Collection[Place]) -> Blame:
    """A host's, if it is on few hosts and at least as many like devices are well. Else the release's."""
    hosts = {host for host, _ in affected}
    everyone = hosts | {host for host, _ in healthy}
    few = len(hosts) <= max(1, len(everyone) // HOSTS_PER_FAULT)
    return "host" if few and len(healthy) >= len(affected) else "release"


def signature(cause: str) -> str:
    """A message without what differs from one occurrence to the next: paths, addresses and numbers."""
    return re.sub(r"(?<![\w)])/[^\s'\":,]+|\b(0x)?[0-9a-f-]{8,}\b|\d+(\.\d+)?(e[-+]?\d+)?", "#", cause[:1000])
