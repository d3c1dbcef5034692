"""Bringing a job's log from its host into the store. Several followers of one job do no harm."""

import asyncio
import contextlib
import math
import time
from pathlib import Path

import tenacity

from benchgate.errors import InputError
from benchgate.eventlog import events
from benchgate.fleet.launcher import POLL_BYTES, HostError, Interruption, Launcher, Poll, last_words, retried
from benchgate.model import HostState
from benchgate.running.placement import team_interruption
from benchgate.running.progress import Progress, ProgressReporter
from benchgate.running.teams import needs_peers
from benchgate.store import Store, StoredJob
from benchgate_runner.masking import Mask
from benchgate_runner.protocol import Fault, Finished, Job, Measured, Started

STORE_EVERY_S = 5.0
# How long a host may stay out of reach before its job counts as lost.
PATIENCE_S = 900.0
# How long past its deadline a runner may take to end by itself.
OVERTIME_S = 120.0
# How long a runner may go on after its scheduler's signal.
SIGNAL_S = 30.0
_GLANCE_S = 0.05


class LogError(Exception):
    """The job's log cannot be used."""


def find_job(store: Store, run_id: str, job_id: str) -> StoredJob:
    for job in store.jobs(run_id):
        if job.id == job_id:
            return job
    raise InputError(f"the run {run_id} has no job {job_id}")


def has_failed(job: Job, log: bytes) -> bool:
    """Whether the log has a failure that the loss of a node cannot explain, which no second try may wipe out.

    A scheduler's signal crashes the cases that it finds running, but nothing is measured after it.
    """
    crashed: dict[str, float] = {}
    for elapsed_s, event in events.read(log).events:
        if isinstance(event, Fault) or elapsed_s - min(crashed.values(), default=elapsed_s) > SIGNAL_S:
            return True
        if not isinstance(event, Measured):
            continue
        if event.status == "incorrect" or (event.status == "ok" and event.device in crashed):
            return True
        is_joint = job.team and any(map(needs_peers, job.cases[event.case :][:1]))
        if event.status in ("error", "timeout") and not is_joint:
            crashed.setdefault(event.device, elapsed_s)
    return False


async def state_of(store: Store, job: StoredJob) -> HostState:
    return await asyncio.to_thread(store.job_state, job.id)


class Follower:
    def __init__(
        self, store: Store, job: StoredJob, launcher: Launcher, progress: Progress, mask: Mask
    ) -> None:
        self._store = store
        self._launcher = launcher
        # For what did not pass through the runner: Docker's messages, and files that a benchmark wrote.
        self._mask = mask
        self._progress = progress
        self.begin(job)

    def begin(self, job: StoredJob) -> None:
        """Follow the job from its start. Time in a queue comes before that."""
        self._job = job
        self._reporter = ProgressReporter(job.host, job.job, self._progress)
        self._found_error = self._cut_short = False
        self._log = bytearray()
        self._parsed = 0
        self._digest = ""
        self._status_file: Path | None = None
        self._stored = (self._parsed, self._digest)
        self._finished: Finished | None = None
        self._began = time.monotonic()
        # When the runner's clock began, at the latest.
        self._clock_began = math.inf
        self._store_at = self._ask_team_at = self._began
        self._deadline_s = job.job.deadline_s
        self._due = self._began + self._deadline_s + OVERTIME_S

    def say(self, text: str) -> None:
        self._reporter.say(text)

    async def follow(self) -> HostState:
        """Raises Interruption if the job is to be run again."""
        patiently = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(HostError)
            & tenacity.retry_if_not_exception_type(Interruption),
            stop=tenacity.stop_after_delay(PATIENCE_S),
            wait=tenacity.wait_random_exponential(0.25, min=0.1, max=15),
            before_sleep=self._note_outage,
            reraise=True,
        )
        try:
            while (state := await patiently.wraps(self._step)()) is None:
                await self._pause()
        except Interruption:
            raise
        except LogError as error:
            return await self._abandon("failed", str(error))
        except HostError as error:
            await self._record()
            return await self.close("lost", str(error))
        return state

    async def _pause(self) -> None:
        until = time.monotonic() + self._pause_s()
        while (left_s := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left_s, _GLANCE_S) if self._status_file else left_s)
            if self._status_file and self._status_file.exists():
                return

    def _pause_s(self) -> float:
        """A long job is disturbed little, but for the moments around its expected end."""
        now = time.monotonic()
        from_end_s = abs(self._clock_began + self._reporter.expected_end_s - now)
        return max(min((now - self._began) / 10, from_end_s / 2, 2), 0.1)

    async def _note_outage(self, attempt: tenacity.RetryCallState) -> None:
        if attempt.attempt_number == 1 and attempt.outcome:
            self._reporter.say(f"trying again: {attempt.outcome.exception()}")
            await self._record_so_far()

    async def settled(self) -> HostState | None:
        """The job's state, if nothing is left to do for it."""
        state = await state_of(self._store, self._job)
        if state not in ("running", "complete"):
            # A job that was given up may still be on a host that has come back.
            with contextlib.suppress(HostError, LogError):
                if (await retried(self._read)).started:
                    return None
        return None if state == "running" else state

    async def stop(self) -> HostState:
        try:
            return await retried(lambda: self._conclude("cancelled", "stopped"))
        except LogError as error:
            return await self.close("failed", str(error))
        except HostError as error:
            await self._record()
            return await self.close("cancelled", f"if the job is running, it ends at its deadline: {error}")

    async def _interrupted(self, interruption: Interruption) -> HostState:
        if interruption.again and not await asyncio.to_thread(has_failed, self._job.job, bytes(self._log)):
            raise interruption
        # The runner took the scheduler's signal for someone's wish to stop, or for a case's own crash.
        self._cut_short = True
        return await self._conclude("lost", str(interruption))

    async def _step(self) -> HostState | None:
        poll = await self._read()
        if poll.running and not self._finished:
            if time.monotonic() > self._due:
                return await self._conclude("deadline", "the runner did not end at its deadline")
            if time.monotonic() >= self._store_at:
                await self._record_so_far()
            if time.monotonic() >= self._ask_team_at:
                self._ask_team_at = time.monotonic() + STORE_EVERY_S
                if interruption := await team_interruption(
                    self._store, self._job, self._launcher, ended=False
                ):
                    return await self._interrupted(interruption)
            return None
        if poll.stop_asked:
            return await self._conclude("cancelled", "stopped")
        # The scheduler's signal may end the last case's process before it reaches the runner.
        complete = self._finished and self._finished.ending == "complete" and not self._found_error
        if not complete and (
            interruption := await self._launcher.interruption(self._job.id)
            or await team_interruption(self._store, self._job, self._launcher, ended=True)
        ):
            return await self._interrupted(interruption)
        if not poll.started:
            return await self.close("lost", "the job's folder is not on the host")
        return await self._conclude("lost", "the runner ended without finishing")

    async def _read(self) -> Poll:
        while True:
            poll = await self._launcher.poll(self._job.id, len(self._log))
            self._log += poll.events
            self._digest = poll.image_digest or self._digest
            self._status_file = poll.status_file
            if len(self._log) > events.MAX_LOG_BYTES:
                raise LogError(f"the job's log is over {events.MAX_LOG_BYTES // 2**20} MiB")
            if len(poll.events) < POLL_BYTES:
                break
        end = self._log.rfind(b"\n") + 1
        if end > self._parsed:
            new = (await asyncio.to_thread(events.read, bytes(self._log[self._parsed : end]))).events
            self._parsed = end
            self._reporter.tell(new)
            statuses = {event.status for _, event in new if isinstance(event, Measured)}
            self._found_error |= bool(statuses - {"ok", "unsupported"})
            for elapsed_s, event in new:
                if isinstance(event, Started):
                    self._deadline_s = self._job.job.deadline_with(len(event.devices))
                self._due = time.monotonic() + self._deadline_s - elapsed_s + OVERTIME_S
                self._clock_began = min(self._clock_began, time.monotonic() - elapsed_s)
                if isinstance(event, Finished):
                    self._finished = event
        return poll

    async def _record_so_far(self) -> None:
        # Nobody looks again at a job that is stored as complete, so that waits until the artifacts are in.
        # Any other ending of a pool's job may yet turn out to be a preemption.
        if not self._finished or (self._finished.ending != "complete" and not self._job.job.pool):
            await self._record()

    async def _record(self) -> None:
        if (self._parsed, self._digest) != self._stored:
            began = time.monotonic()
            log = bytes(self._log[: self._parsed])
            if self._cut_short and self._finished and self._finished.ending in ("cancelled", "complete"):
                log = log[: log.rfind(b"\n", 0, -1) + 1]
            await asyncio.to_thread(self._store.record, self._job.id, log, image_digest=self._digest)
            self._stored = (len(log), self._digest)
            # The whole log is stored each time, so a long one is stored less often.
            self._store_at = time.monotonic() + max(STORE_EVERY_S, 10 * (time.monotonic() - began))

    async def _conclude(self, state: HostState, reason: str) -> HostState:
        """End the job and store all of it. State and reason are for a runner that did not give its own."""
        await self._launcher.stop(self._job.id)
        poll = await self._read()
        if not poll.started:
            return await self.close(state, reason)
        await self._record_so_far()
        collected = await self._launcher.collect(self._job.id)
        files = {f"artifacts/{name}": content for name, content in collected.artifacts.items()}
        for name, content in (files | {"runner.log": collected.log}).items():
            if content or not name.endswith(".log"):
                path = f"jobs/{self._job.id}/{name}"
                masked = await asyncio.to_thread(self._mask.data, content)
                await asyncio.to_thread(self._store.put_artifact, self._job.run_id, path, masked)
        await self._record()
        if state == "lost":
            status = f" (exit status {poll.exit_status})" if poll.exit_status else ""
            said = last_words(self._mask.data(collected.log)) or (
                "" if self._cut_short else "it printed nothing"
            )
            reason = ": ".join(filter(None, [reason + status, said]))
        state = await self.close(state, reason)
        if collected.left_behind:
            self._reporter.say(
                f"{collected.left_behind} artifacts past the limits stay in {collected.folder}"
            )
        try:
            await self._launcher.release(self._job.id, keep_files=collected.left_behind > 0)
        except HostError as error:
            self._reporter.say(f"the job's folder was not removed: {error}")
        return state

    async def _abandon(self, state: HostState, reason: str) -> HostState:
        """Stop the job and leave its folder as evidence."""
        try:
            await self._launcher.stop(self._job.id)
            await self._launcher.release(self._job.id, keep_files=True)
        except HostError as error:
            reason += f"; it was not stopped: {error}"
        return await self.close(state, reason)

    async def close(self, state: HostState, reason: str) -> HostState:
        if (stored := await state_of(self._store, self._job)) == "running":
            await asyncio.to_thread(self._store.close_job, self._job.id, state, reason)
        else:
            state = stored
            reason = self._finished.reason if self._finished else ""
        self._reporter.say(f"{state}: {reason}" if reason else state)
        return state
