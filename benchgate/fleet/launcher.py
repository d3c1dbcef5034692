"""What a launcher does with a host, whatever its kind."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import tenacity
from pydantic import BaseModel

from benchgate.suites.uploads import Upload
from benchgate.text import printable
from benchgate_runner.protocol import Device, Finding, Job

POLL_BYTES = 8 * 2**20
# A busy sshd, such as a fleet's jump host, drops some of the logins that come at once.
RECONNECT_S = 8.0

_T = TypeVar("_T")


class HostError(Exception):
    """A host could not do what it was asked. The message says why, in words for the user."""


class UnreachableError(HostError):
    """No connection could be made."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}. {remedy}" if remedy else cause)
        self.cause = cause
        self.remedy = remedy


class DisconnectedError(UnreachableError):
    """The connection broke or fell silent; the command may or may not have run."""


class Interruption(HostError):
    """The scheduler has ended a job. `again` if that is no fault of the job's, as when it was preempted."""

    def __init__(self, reason: str, *, again: bool) -> None:
        super().__init__(reason)
        self.again = again


class Claim(BaseModel, frozen=True):
    """What is asked of a scheduler: a different node for each of some jobs, all at the same time."""

    id: str
    run: str = ""
    jobs: tuple[str, ...]
    # Each job's node. Without them the scheduler chooses, but none of `avoid`: nodes, or any hosts.
    nodes: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()


@dataclass(frozen=True)
class Queued:
    reason: str
    # It waits for something other than a free node: for its image, say, or for the scheduler to answer.
    stalled: bool = False


@dataclass(frozen=True)
class Node:
    name: str
    # At which the other nodes of its allocation reach it.
    address: str = ""
    # Why it takes no job now, such as `allocated` or `drained: bad fan`.
    unavailable: str = ""
    # Set while it is drained or cordoned, by anyone: the reason that `drain` was given, or else any words.
    drained: str = ""


@dataclass(frozen=True)
class Poll:
    started: bool
    running: bool
    exit_status: str
    stop_asked: bool
    image_digest: str
    events: bytes
    # Where the job runs on this machine: a file that appears when it ends, so that nobody waits for a poll.
    status_file: Path | None = None


@dataclass(frozen=True)
class Collected:
    # What the runner, and Docker before it, printed.
    log: bytes
    artifacts: dict[str, bytes]
    # How many artifacts are past the limits, and where they stay.
    left_behind: int
    folder: str


class Info(BaseModel):
    devices: list[Device]
    versions: dict[str, str]
    system: dict[str, dict[str, str]]
    gaps: dict[str, str]
    # Those that use each GPU, and why the devices could not be listed.
    processes: dict[str, list[str]]
    error: str
    # Its health, and the GPUs that are plugged in but cannot be used.
    findings: list[Finding] = []
    unusable: list[Finding] = []
    image_digest: str = ""


class Launcher(Protocol):
    """Made from a `Host` and an `Access`.

    Each call may be repeated, from any process, and raises HostError rather than try again. For a pool,
    `prepare`, `start`, `image`, `info` and `facts` follow `allocate`, and act on the node that it granted.
    """

    async def nodes(self) -> list[Node]:
        """All that belong to the pool."""

    async def allocate(self, job_id: str, claim: Claim) -> Queued | list[Node]:
        """Submit the claim unless it has been. Gives each of its jobs' nodes, once all are held.

        Raises Interruption if it has lost them. `stop` gives this job's node back.
        """

    async def interruption(self, job_id: str) -> Interruption | None:
        """Asked when a job has not completed: whether its scheduler ended it."""

    async def drain(self, node: str, reason: str) -> None:
        """Have the scheduler give the node no new job, and keep the reason. Jobs that run there go on."""

    async def prepare(self, command: str, env: Mapping[str, str]) -> None:
        """Run a user's shell command on the host itself, outside any container."""

    async def start(self, run_id: str, job: Job, uploads: Sequence[Upload], env: Mapping[str, str]) -> None:
        """The job outlives the controller. Nothing happens to one that was started or stopped before."""

    async def poll(self, job_id: str, offset: int) -> Poll:
        """The job's state, and up to POLL_BYTES of its events from `offset` on."""

    async def stop(self, job_id: str) -> None:
        """Ask the job to end, and soon kill what is left of it. One that has not started never will."""

    async def collect(self, job_id: str) -> Collected: ...

    async def release(self, job_id: str, *, keep_files: bool) -> None:
        """The job has been stored. Remove it from the host, or leave that to `prune`."""

    async def prune(self, older_than_days: float) -> tuple[int, list[str]]:
        """Remove what has lain unused for that long, and count it. Jobs not released stay, and are named."""

    async def image(self) -> str:
        """The host's image, pulled if it should be, by a name that cannot move."""

    async def info(self) -> Info:
        """The runner's description of the host, as a job would see it."""

    async def facts(self) -> dict[str, str]:
        """What `doctor` can learn without the runner."""

    async def engine_version(self) -> str:
        """Of what runs the host's containers."""

    async def aclose(self) -> None: ...


async def retried(step: Callable[[], Awaitable[_T]]) -> _T:
    """Repeat a step while its connection breaks: for RECONNECT_S, and until it has been tried three times."""
    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(DisconnectedError),
        stop=tenacity.stop_after_delay(RECONNECT_S) & tenacity.stop_after_attempt(3),
        wait=tenacity.wait_random_exponential(0.5, max=2.5),
        reraise=True,
    ):
        with attempt:
            answer = await step()
    return answer


def last_words(output: bytes) -> str:
    """The end of a program's output, as one line that is safe to print."""
    lines = [line.strip() for line in output[-600:].decode(errors="replace").splitlines() if line.strip()]
    return printable(" | ".join(lines[-4:]))
