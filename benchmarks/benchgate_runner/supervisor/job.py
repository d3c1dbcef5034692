"""A job from start to end: survey the host, claim its GPUs, measure, and say how it ended."""

from __future__ import annotations

import gc
import importlib
import signal
import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from benchgate_runner import bytecode, catalog, commands, job_files, masking
from benchgate_runner.errors import NoDevice, describe
from benchgate_runner.host import locks
from benchgate_runner.host.survey import survey
from benchgate_runner.protocol import (
    EVENTS_FILE,
    JOB_FILE,
    Case,
    Device,
    Fault,
    Finished,
    Job,
    Measured,
    Notice,
)
from benchgate_runner.supervisor import checkouts, trees
from benchgate_runner.supervisor.child import START_METHOD
from benchgate_runner.supervisor.log import EventLog
from benchgate_runner.supervisor.rank_group import rank_groups
from benchgate_runner.supervisor.served import measure_served
from benchgate_runner.supervisor.session import Ended, Session
from benchgate_runner.supervisor.worker_pool import WorkerPool

# Libraries that start no thread and touch no GPU when imported, by the providers that use them.
_FORK_SAFE = {
    **{provider: ["torch"] for provider in ("torch", "torch_compile", "triton", "flaggems")},
    "cuda": ["torch", "cuda.bindings.nvrtc"],
}


def run_job(folder: Path, *, in_tree: bool = False) -> None:
    try:
        log = EventLog(folder / EVENTS_FILE, go_on=in_tree)
    except FileExistsError:
        return
    with closing(log):
        outcome = _attempt(folder, log, in_tree)
        if isinstance(outcome, Finished):
            log.write(outcome)
            return
    trees.restart_in(outcome)


def _attempt(folder: Path, log: EventLog, in_tree: bool) -> Finished | Path:
    """How the job ended, or the tree that it has built and must go on in."""
    try:
        with closing(Session(Job.from_json((folder / JOB_FILE).read_bytes()), folder, log)) as session:
            masking.declare(commands.secret_names(session.job))
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(
                    number, lambda *_: setattr(session, "stop_reason", "the runner was told to stop")
                )
            if session.job.tree and not in_tree:
                return trees.built(session, folder)
            if session.job.tree:
                trees.require_first(job_files.tree())
                checkouts.require_none_first(session.job)
            _run(session)
    except Ended as end:
        return Finished(end.ending, str(end))
    except Exception as error:
        traceback.print_exc()
        return Finished("failed", describe(error))
    return Finished("complete")


def _run(session: Session) -> None:
    bytecode.keep_in(session.root / "cache" / "bytecode")
    surveyor = session.start("survey", _survey, session.job)
    _preload(session.job)
    surveyed = session.answer_of(surveyor)
    session.end(surveyor)
    if isinstance(surveyed, str):
        raise Ended("failed", surveyed)
    started, findings = surveyed
    session.log.write(started)
    session.deadline_s = session.job.deadline_with(len(started.devices))
    for finding in findings:
        if finding.status == "failed":
            session.log.write(Fault(finding.device, f"{finding.text}. {finding.remedy}"))
        else:
            session.log.write(Notice(finding.line))

    session.connections.open()
    if any(case.across == "device" for case in session.job.cases):
        _measure_each(session, started.devices)
    # Last, so that the other hosts have had all that time to start.
    for ranks in rank_groups(session, started.devices):
        ranks.run()


def _measure_each(session: Session, chosen: Sequence[Device]) -> None:
    gpus = [device for device in chosen if device.kind == "gpu"]
    with _lock(session, gpus), session.watching(gpus):
        # A server that already runs may rightly be on the GPUs, so its cases do not wait for them.
        if own := {i: c for i, c in enumerate(session.job.cases) if c.across == "device" and not c.server}:
            _in_workers(session, _wait_until_free(session, chosen), own)
        measure_served(session, chosen)


def _in_workers(session: Session, usable: Sequence[Device], own: Mapping[int, Case]) -> None:
    together = session.job.together
    at_once = {i: c for i, c in own.items() if (c.is_device_local if together == "local" else together)}
    WorkerPool(session, usable, usable).run(at_once)
    for device in usable:
        WorkerPool(session, [device], usable).run({i: c for i, c in own.items() if i not in at_once})


def _survey(pipe: Connection, job: Job) -> None:
    try:
        pipe.send(survey(job))
    except NoDevice as error:
        pipe.send(str(error))
    except Exception as error:
        traceback.print_exc()
        pipe.send(f"the host's devices could not be read: {describe(error)}")


def _preload(job: Job) -> None:
    """Import once what every launch would import again."""
    if START_METHOD != "fork":
        return
    catalog.builtin()
    for library in sorted({name for case in job.cases for name in _FORK_SAFE.get(case.provider, ())}):
        # The cases that need a library report why it cannot be loaded.
        with suppress(Exception):
            importlib.import_module(library)
    # Children then neither scan nor copy these objects when they collect garbage.
    gc.freeze()


def _lock(session: Session, gpus: Sequence[Device]) -> ExitStack:
    if not gpus:
        return ExitStack()
    uuids = [gpu.uuid or gpu.name for gpu in gpus]
    if (held := locks.try_lock(uuids)) is None:
        session.log.write(Notice("waiting for another benchgate job to release the GPUs"))
    while held is None:
        session.pause()
        held = locks.try_lock(uuids)
    return held


def _wait_until_free(session: Session, chosen: Sequence[Device]) -> list[Device]:
    """The devices that nobody else uses. The cases of the others are reported as errors."""
    job = session.job
    busy = session.wait_for_gpus(chosen)
    for name, reason in busy.items():
        for index, case in enumerate(job.cases):
            if "gpu" in case.kinds and case.across == "device" and not case.server:
                session.log.write(Measured(index, name, job.launches[0], "error", reason))
    return [device for device in chosen if device.name not in busy]
