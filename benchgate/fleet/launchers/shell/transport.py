"""Running one command on a target, and doing so as a subprocess where that is this machine."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from benchgate.fleet.launcher import DisconnectedError, HostError

if TYPE_CHECKING:
    from asyncssh import SSHClientProcess

# A command prints this first. Whatever a login script prints comes before it.
MARK = "--benchgate--"
# And this last, since a login shell may also print when it ends.
END_MARK = "--benchgate-end--"
STOP_GRACE_S = 4
MAX_OUTPUT_BYTES = 160 * 2**20
_CHUNK_BYTES = 2**20
# What leads to the controller's databases and to Airflow, which a job on this machine does not inherit.
_CONTROLLERS_OWN = re.compile(
    r"BENCHGATE_(?!HOME$)|_?AIRFLOW_|PG(PASS|SERVICE|HOST|USER|DATABASE|SSL)|POSTGRES_"
)


@dataclass(frozen=True)
class Command:
    line: str
    stdin: bytes | Path = b""
    # Sent ahead of `stdin`.
    preamble: bytes = b""


@dataclass(frozen=True)
class Output:
    status: int
    stdout: bytes
    stderr: bytes


class Transport(Protocol):
    async def run(self, command: Command, timeout_s: float) -> Output: ...

    def close(self) -> None: ...


class LocalTransport:
    async def run(self, command: Command, timeout_s: float) -> Output:
        # A session of its own keeps the terminal's Ctrl+C away: the controller decides what stops.
        pipe = asyncio.subprocess.PIPE
        if sys.platform == "win32":
            apart: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        else:
            apart: dict[str, Any] = {"start_new_session": True}
        env = {name: value for name, value in os.environ.items() if not _CONTROLLERS_OWN.match(name)}
        process = await asyncio.create_subprocess_shell(
            command.line, env=env, stdin=pipe, stdout=pipe, stderr=pipe, **apart
        )
        try:
            async with asyncio.timeout(timeout_s):
                stdout, stderr = await exchange(process, command)
                return Output(await process.wait(), stdout, stderr)
        except TimeoutError:
            raise DisconnectedError(f"no answer in {timeout_s:.0f} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    if sys.platform == "win32":
                        subprocess.run(
                            ["taskkill", "/f", "/t", "/pid", str(process.pid)], capture_output=True
                        )
                    else:
                        os.killpg(process.pid, signal.SIGKILL)
                await process.communicate()

    def close(self) -> None:
        """Nothing stays open between commands."""


async def exchange(
    process: "asyncio.subprocess.Process | SSHClientProcess[bytes]", command: Command
) -> tuple[bytes, bytes]:
    readers = [asyncio.ensure_future(_read(stream)) for stream in (process.stdout, process.stderr)]
    try:
        # A command that fails early stops reading; its status and message tell more than the broken pipe.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            await _write(process.stdin, command)
        stdout, stderr = await asyncio.gather(*readers)
    finally:
        for reader in readers:
            reader.cancel()
        await asyncio.gather(*readers, return_exceptions=True)
    return stdout, stderr


async def _write(stream: Any, command: Command) -> None:
    stream.write(command.preamble)
    async for chunk in chunks(command.stdin):
        stream.write(chunk)
        await stream.drain()
    stream.write_eof()


async def chunks(source: bytes | Path) -> AsyncIterator[bytes]:
    if isinstance(source, bytes):
        yield source
        return
    with await asyncio.to_thread(source.open, "rb") as file:
        while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
            yield chunk


async def _read(stream: Any) -> bytes:
    content = bytearray()
    while chunk := await stream.read(_CHUNK_BYTES):
        content += chunk
        if len(content) > MAX_OUTPUT_BYTES:
            raise HostError(f"the host's answer is larger than the limit of {MAX_OUTPUT_BYTES // 2**20} MiB")
    return bytes(content)
