"""A job's cases that need a server. In each launch, one start serves all the cases that share it."""

from __future__ import annotations

import os
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from benchgate_runner.agreement import is_settled
from benchgate_runner.commands import start_of
from benchgate_runner.endpoint import Endpoint
from benchgate_runner.host import cpu
from benchgate_runner.protocol import Device, Measured, Measuring, Notice
from benchgate_runner.supervisor import command, placement, server, worker
from benchgate_runner.supervisor.assignment import Assignment, Request
from benchgate_runner.supervisor.attempts import Attempts, Busy
from benchgate_runner.supervisor.child import Child, Died, last_words
from benchgate_runner.supervisor.server import Down
from benchgate_runner.supervisor.session import Session

# A client sees its connections break a moment before the server is seen to have ended.
_DYING_S = 1.0


def measure_served(session: Session, devices: Sequence[Device]) -> None:
    job = session.job
    shared: dict[Hashable, list[int]] = {}
    for index, case in enumerate(job.cases):
        if case.server and devices[0].kind in case.kinds:
            shared.setdefault(start_of(case), []).append(index)
    groups = []
    for indices in shared.values():
        own = job.cases[indices[0]].server
        if own and own.command and own.command.each_gpu:
            groups += [_Group(session, indices, [device]) for device in devices]
            continue
        groups.append(_Group(session, indices, devices))
        reason = f"runs once, under {devices[0].name}"
        for index, device in ((index, device) for index in indices for device in devices[1:]):
            session.record(
                Measured(index, device.name, job.launches[0], "unsupported", reason, detail={"covered": True})
            )
    for number in job.launches:
        for group in groups:
            group.launch(number)


class _Group:
    """The cases of one server, which sees `devices`. Their results stand under the first of those."""

    def __init__(self, session: Session, indices: Sequence[int], devices: Sequence[Device]) -> None:
        self._session, self._due, self._devices = session, list(indices), devices
        self._case, self._device = session.job.cases[indices[0]], devices[0]
        self._is_ours = bool(self._case.server and self._case.server.command)
        self._launches: dict[int, list[Measured]] = {index: [] for index in indices}
        self._number = 0

    def launch(self, number: int) -> None:
        if not self._due:
            return
        self._number = number
        try:
            # Nobody can tell a server's processes from strangers, so the GPUs are looked at before and after.
            attempts = Attempts(self._session, lambda: None)
            if self._is_ours:
                results = attempts.measure(self._case, self._devices, self._attempt, fresh=True)
            else:
                results = self._attempt()
        except Busy as busy:
            results = [self._failure(index, Down("error", str(busy))) for index in self._due]
        for measured in results:
            self._session.record(measured)
            self._launches[measured.case].append(measured)
        well = (measured.case for measured in results if measured.status == "ok")
        self._due = [index for index in well if not is_settled(self._session.job, self._launches[index])]

    def _attempt(self) -> list[Measured]:
        """A case that kills the server, or leaves it stuck, does not take the later ones along."""
        results: list[Measured] = []
        while left := self._due[len(results) :]:
            results += self._with_one_start(left)
        return results

    def _with_one_start(self, indices: Sequence[int]) -> list[Measured]:
        session, began = self._session, time.monotonic()
        name = f"server-{indices[0]}.{self._device.name}.{self._number}"
        if self._is_ours:
            session.log.write(Notice(f"starting the server of {self._case.name}"))
        env = placement.environment(self._case.options)
        keeper = session.start(name, server.keep, self._case, self._assignment(), self._devices, env=env)
        results: list[Measured] = []
        down = None
        try:
            while (endpoint := _heard(keeper)) is None:
                session.pause([keeper])
            waited_s = (time.monotonic() - began) / len(indices)
            if isinstance(endpoint, Down):
                results, down = [self._failure(index, endpoint) for index in indices], endpoint
            while isinstance(endpoint, Endpoint) and not down and len(results) < len(indices):
                measured, down = self._measure(indices[len(results)], keeper, endpoint)
                # What further launches would cost is planned from this.
                wall_s = measured.detail.get("wall_s", 0) + waited_s
                costs = {"wall_s": round(wall_s, 4), "start_s": round(waited_s, 4)}
                results.append(replace(measured, detail=measured.detail | costs))
                if measured.status == "error" and not down and self._is_ours and self._is_broken(endpoint):
                    break
        finally:
            if not down or down.status == "timeout":
                keeper.send("stop")
                keeper.pipe.poll(server.STOP_S)
            session.end(keeper)
        return [self._with_log(measured, keeper) for measured in results]

    def _is_broken(self, endpoint: Endpoint) -> bool:
        """vLLM's API outlives its engine."""
        assert self._case.server
        return bool(server.why_unready(endpoint, self._case.server.ready))

    def _measure(self, index: int, keeper: Child, endpoint: Endpoint) -> tuple[Measured, Down | None]:
        """Also why the server is of no further use, if so."""
        session, job = self._session, self._session.job
        case, device = job.cases[index], self._device
        session.log.write(Measuring(index, device.name, self._number))
        body = partial(command.serve, usable=self._devices) if case.command else worker.serve
        watched = self._is_ours and device.kind == "cpu" and job.watch_cpu
        contention = cpu.Contention(os.getpid()) if watched else None
        client = session.start(device.name, body, self._assignment(endpoint))
        try:
            measured, down = self._await(index, client, keeper)
            disturbed = contention.disturbance() if contention else ""
        finally:
            session.end(client)
            if case.command and case.command.teardown:
                command.finish(session, case, self._assignment(endpoint))
        if down:
            return self._failure(index, down), down
        assert measured
        loaded: dict[str, tuple[str, ...]] = {"server": (endpoint.version,)} if endpoint.version else {}
        return replace(measured, loaded=loaded, disturbed=disturbed), None

    def _await(self, index: int, client: Child, keeper: Child) -> tuple[Measured | None, Down | None]:
        timeout_s = self._session.job.cases[index].timeout_s
        give_up = time.monotonic() + timeout_s
        client.send(Request(index, None))
        while time.monotonic() < give_up:
            self._session.pause([keeper, client])
            try:
                measured = client.receive()
            except Died as death:
                measured = self._failure(index, Down("error", str(death)))
            if measured and measured.status != "ok":
                keeper.pipe.poll(_DYING_S)
            if isinstance(down := _heard(keeper), Down):
                return None, down
            if measured:
                return measured, None
        return None, Down("timeout", f"no result within {timeout_s:g} s")

    def _assignment(self, endpoint: Endpoint | None = None) -> Assignment:
        session = self._session
        return Assignment(session.job, session.root, self._number, self._device, None, False, server=endpoint)

    def _failure(self, index: int, down: Down) -> Measured:
        return Measured(index, self._device.name, self._number, down.status, down.reason)

    def _with_log(self, measured: Measured, keeper: Child) -> Measured:
        if measured.status not in ("error", "timeout") or not self._is_ours:
            return measured
        said = " ".join(last_words(keeper.log).split()) if keeper.log.is_file() else ""
        ends = f"ends: {said}" if said else "is empty"
        return replace(measured, reason=f"{measured.reason}. The server's log, {keeper.log.name}, {ends}")


def _heard(keeper: Child) -> Endpoint | Down | None:
    try:
        message: Endpoint | Down | None = keeper.receive()
    except Died as death:
        return Down("error", f"the server was lost: {death}")
    return message
