"""A job's events, as words and counts for whoever watches it."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from benchgate.text import printable, time_left
from benchgate_runner.agreement import is_settled
from benchgate_runner.protocol import Event, Fault, Finished, Job, Measured, Measuring, Notice, Started


@dataclass(frozen=True)
class Update:
    """`notable` is worth a line of its own; the others only say how far the job is."""

    host: str
    text: str
    done: int
    total: int
    notable: bool
    # Every case that has begun since the last update; `text` names only the latest.
    begun: tuple[str, ...] = ()
    # An estimate, once a launch has ended.
    left_s: float | None = None
    # Of a comparison.
    side: str = ""

    @property
    def label(self) -> str:
        return f"{self.host} ({self.side})" if self.side else self.host

    def __str__(self) -> str:
        if self.notable:
            return f"{self.label}: {self.text}"
        left = f", {time_left(self.left_s)}" if self.left_s else ""
        return f"{self.label}: {self.done}/{self.total} {self.text}{left}"


Progress = Callable[[Update], None]


def quiet(_: Update) -> None:
    """For a job that nobody watches."""


class ProgressReporter:
    def __init__(self, host: str, job: Job, progress: Progress) -> None:
        self._host = host
        self._job = job
        self._progress = progress
        self._done = 0
        self._total = 0
        self._begun: list[str] = []
        self._launches: dict[tuple[int, str], list[Measured]] = {}
        # By case and device: how many more launches are expected, and how long the last one took.
        self._due: dict[tuple[int, str], int] = {}
        self._took_s: dict[tuple[int, str], float] = {}
        self._clock_s = 0.0
        self._left_s: float | None = None

    @property
    def expected_end_s(self) -> float:
        """On the runner's clock."""
        return math.inf if self._left_s is None else self._clock_s + self._left_s

    def say(self, text: str, *, notable: bool = True) -> None:
        begun, self._begun = tuple(self._begun), []
        words = printable(text[:1000])
        self._progress(Update(self._host, words, self._done, self._total, notable, begun, self._left_s))

    def tell(self, events: Iterable[tuple[float, Event]]) -> None:
        """Each comes with its time on the runner's clock."""
        current = None
        for elapsed_s, event in events:
            match event:
                case Started(devices=devices):
                    cases = enumerate(self._job.cases)
                    planned = [(n, d.name) for n, case in cases for d in devices if d.kind in case.kinds]
                    self._due = dict.fromkeys(planned, len(self._job.launches))
                    self._total, self._clock_s = sum(self._due.values()), elapsed_s
                    self.say("measuring " + ", ".join(f"{d.name} ({d.model})" for d in devices))
                case Measuring() | Measured() if not 0 <= event.case < len(self._job.cases):
                    # The audit of the log fails the job for it.
                    continue
                case Measuring():
                    current = event
                    self._begun.append(f"{self._name(event)}, launch {event.launch}")
                case Measured():
                    self._count(event)
                    self._time(event, elapsed_s)
                case Finished():
                    self._due = {}
                case Fault(device=device, reason=reason):
                    self.say(f"{device}: {reason}")
                case Notice(text=text):
                    self.say(text)
        self._left_s = self._estimate_s()
        if current is not None:
            self.say(self._name(current), notable=False)

    def _count(self, event: Measured) -> None:
        earlier = self._launches.setdefault((event.case, event.device), [])
        if is_settled(self._job, earlier):
            # It goes on for the sake of the devices beside it, and has been counted whole.
            self._done -= sum(launch >= event.launch for launch in self._job.launches)
        earlier.append(replace(event, output="", detail={}))
        if event.status == "ok" and not is_settled(self._job, earlier):
            self._done += 1
            return
        # Later launches leave the case out.
        self._done += sum(launch >= event.launch for launch in self._job.launches)
        if event.status not in ("ok", "unsupported", "cancelled"):
            self.say(f"{self._name(event)}: {event.status}: {event.reason}")

    def _time(self, event: Measured, elapsed_s: float) -> None:
        key, job = (event.case, event.device), self._job
        took_s, self._clock_s = elapsed_s - self._clock_s, elapsed_s
        if event.status != "ok":
            self._due[key] = 0
            return
        self._took_s[key], so_far = took_s, self._launches[key]
        # Launches that agree so far will likely go on to agree, and then stop early.
        agree = (
            job.fewest_launches and len(so_far) > 1 and is_settled(replace(job, fewest_launches=1), so_far)
        )
        expected = min(job.fewest_launches, len(job.launches)) if agree else len(job.launches)
        self._due[key] = max(expected - len(so_far), 0)

    def _estimate_s(self) -> float | None:
        """Each case is expected to take as long as its last launch, or else as long as the others."""
        if not self._took_s:
            return None
        usual_s = statistics.fmean(self._took_s.values())
        return sum(count * self._took_s.get(key, usual_s) for key, count in self._due.items())

    def _name(self, event: Measuring | Measured) -> str:
        case = self._job.cases[event.case]
        return f"{case.name} {case.provider} on {event.device}"
