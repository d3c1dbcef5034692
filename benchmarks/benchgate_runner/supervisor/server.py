"""The child that starts a server, waits until it is ready, and says so if it ends."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from urllib.parse import urlsplit

from benchgate_runner.commands import fill
from benchgate_runner.endpoint import SGLANG_PAGES, Endpoint
from benchgate_runner.errors import Unmeasurable, Unsupported, describe
from benchgate_runner.host import devices as host_devices
from benchgate_runner.protocol import Case, Device, Server, Status
from benchgate_runner.supervisor import placement
from benchgate_runner.supervisor.assignment import Assignment
from benchgate_runner.supervisor.child import adopt_descendants, ending
from benchgate_runner.supervisor.command import Program

# For a server to free its shared memory and the like, before it is killed.
STOP_S = 5
_POLL_S = 0.1
# Where vLLM and TensorRT-LLM, llama.cpp and SGLang tell their versions.
_VERSIONS = {"/version": "version", "/props": "build_info", **dict.fromkeys(SGLANG_PAGES, "version")}


@dataclass(frozen=True)
class Down:
    status: Status
    reason: str


def keep(pipe: Connection, case: Case, assignment: Assignment, devices: Sequence[Device]) -> None:
    """Sends an Endpoint once the server is ready, and Down once it is not. Any message stops the server."""
    assert case.server
    try:
        key = fill([case.server.key], {})[0].strip()
        url = _url(case.server, case) if case.server.url else f"http://127.0.0.1:{_free_port()}"
        endpoint = Endpoint(url, key, shared_cpu=not assignment.job.watch_cpu)
        if case.server.url:
            pipe.send(_ready(endpoint, case.server, None, pipe))
            pipe.poll(None)
        else:
            _run(pipe, case, replace(assignment, server=endpoint), devices)
        pipe.send(Down("cancelled", "the server was stopped"))
    except Unsupported as error:
        pipe.send(Down("unsupported", describe(error)))
    except (OSError, ValueError, Unmeasurable) as error:
        pipe.send(Down("error", describe(error)))
    # The supervisor ends this process, and with it whatever the server left running.
    while True:
        pipe.recv()


def _url(server: Server, case: Case) -> str:
    url = os.path.expandvars(fill([server.url], case.params)[0]).strip().rstrip("/").removesuffix("/v1")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or "$" in url or "@" in parts.netloc:
        raise Unmeasurable(f"the server's `url` is {url}, and must be like http://HOST:PORT")
    return url


def _run(pipe: Connection, case: Case, assignment: Assignment, devices: Sequence[Device]) -> None:
    server, endpoint = case.server, assignment.server
    assert server
    assert server.command
    assert endpoint
    if server.is_preset:
        # A package's programs lie beside the interpreter, also where its environment is not activated.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        if not shutil.which(name := server.command.arguments[0]):
            raise Unsupported(f"{name} is not installed")
    placement.take_place(case.options)
    host_devices.show_only(devices)
    adopt_descendants()
    began, program = time.monotonic(), Program(case, assignment, of_server=True)
    process = program.start()
    try:
        endpoint = _ready(endpoint, server, process, pipe)
        startup_s = round(time.monotonic() - began, 2)
        pipe.send(replace(endpoint, pid=os.getpid(), devices=tuple(devices), startup_s=startup_s))
        while not pipe.poll(_POLL_S):
            if process.poll() is not None:
                raise Unmeasurable(f"the server {ending(process.returncode)}")
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_S)
        program.tear_down()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _ready(
    endpoint: Endpoint, server: Server, process: subprocess.Popen[bytes] | None, pipe: Connection
) -> Endpoint:
    give_up = time.monotonic() + server.ready_s
    while why := why_unready(endpoint, server.ready):
        if process and process.poll() is not None:
            raise Unmeasurable(f"the server {ending(process.returncode)} before it was ready")
        if time.monotonic() > give_up or pipe.poll(_POLL_S):
            raise Unmeasurable(f"the server was not ready within {server.ready_s:g} s (ready_s): {why}")
    return replace(endpoint, version=_version(endpoint))


def why_unready(endpoint: Endpoint, page: str) -> str:
    """Unless a page is named, a server that has no /health is ready once it can say so."""
    try:
        status, _ = endpoint.get(page or "/health")
    except OSError as error:
        return str(error)
    is_ready = status == 200 if page else status < 500 or status == 501
    return "" if is_ready else f"{page or '/health'} gives HTTP {status}"


def _version(endpoint: Endpoint) -> str:
    for path, name in _VERSIONS.items():
        with suppress(OSError):
            if version := endpoint.get(path)[1].get(name):
                return str(version)[:100]
    return ""
