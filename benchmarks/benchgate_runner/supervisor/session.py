"""A running job's children and its waiting: every wait here also heeds a stop and the deadline."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from benchgate_runner.protocol import ARTIFACTS_FOLDER, STOP_FILE, Device, Ending, Job
from benchgate_runner.supervisor import monitor
from benchgate_runner.supervisor.child import Child, Died
from benchgate_runner.supervisor.log import EventLog

_TICK_S = 0.2
# For a child that only asks the driver.
_ANSWER_S = 120


class Ended(Exception):
    def __init__(self, ending: Ending, reason: str) -> None:
        super().__init__(reason)
        self.ending = ending


class Session:
    def __init__(self, job: Job, folder: Path, log: EventLog) -> None:
        self.job = job
        self.root = folder.parents[1]
        self.log = log
        self.stop_reason = ""
        self._folder = folder
        self._children: list[Child] = []
        self._monitor: Child | None = None
        self._usage: monitor.Usage | None = None
        (folder / ARTIFACTS_FOLDER).mkdir(exist_ok=True)

    def start(self, name: str, body: Callable[..., None], *arguments: Any) -> Child:
        child = Child(body, *arguments, log=self._folder / ARTIFACTS_FOLDER / f"{name}.log")
        self._children.append(child)
        return child

    def end(self, child: Child) -> None:
        self._children.remove(child)
        child.kill()

    def close(self) -> None:
        for child in self._children[::-1]:
            self.end(child)

    def pause(self, children: Sequence[Child] = ()) -> None:
        """Wait a moment, or until one of `children` has something to say."""
        if self.stop_reason or (self._folder / STOP_FILE).exists():
            raise Ended("cancelled", self.stop_reason or "the run was stopped")
        if self.log.elapsed_s > self.job.deadline_s:
            raise Ended("deadline", f"the job reached its deadline of {self.job.deadline_s:g} s")
        wait({child.pipe for child in (*children, self._monitor) if child}, _TICK_S)
        self._hear_monitor()

    def answer_of(self, child: Child) -> Any:
        return self._await(child, child.receive)

    def watch(self, devices: Sequence[Device]) -> None:
        self._monitor = self.start("monitor", monitor.watch, devices)

    def gpu_users(self) -> dict[str, str]:
        """Who uses each watched GPU now. By the time this returns, all faults so far are logged."""
        if self._monitor is None:
            return {}
        self._usage = None
        self._monitor.send("usage")
        return dict(self._await(self._monitor, lambda: self._usage).by_device)

    def _await(self, child: Child, look: Callable[[], Any]) -> Any:
        give_up = time.monotonic() + _ANSWER_S
        while (answer := look()) is None:
            if time.monotonic() > give_up:
                raise Ended("failed", f"the GPU driver did not answer within {_ANSWER_S} s")
            self.pause([child])
        return answer

    def _hear_monitor(self) -> None:
        try:
            while self._monitor and (message := self._monitor.receive()):
                if isinstance(message, monitor.Usage):
                    self._usage = message
                else:
                    self.log.write(message)
        except Died as death:
            raise Ended("failed", f"the GPU monitor stopped, so faults would go unseen: {death}") from None
