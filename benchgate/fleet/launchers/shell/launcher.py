"""Each step of a launcher as commands, which `Posix` or `Windows` writes and a transport runs."""

import asyncio
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchgate import settings
from benchgate.fleet import containers
from benchgate.fleet.access import Access
from benchgate.fleet.bundle import bundle, bundle_path
from benchgate.fleet.hosts import Host
from benchgate.fleet.launcher import (
    POLL_BYTES,
    Claim,
    Collected,
    HostError,
    Info,
    Interruption,
    Node,
    Poll,
    Queued,
    UnreachableError,
    last_words,
)
from benchgate.fleet.launchers.shell import artifacts
from benchgate.fleet.launchers.shell.posix import Posix
from benchgate.fleet.launchers.shell.transport import (
    END_MARK,
    MARK,
    Command,
    LocalTransport,
    Transport,
)
from benchgate.fleet.launchers.shell.windows import Windows
from benchgate.suites.uploads import Upload, file_hash
from benchgate_runner.masking import Mask
from benchgate_runner.protocol import MAX_ARTIFACT_BYTES, Job

REMOTE_ROOT = "~/.benchgate/target"
LOG_BYTES = 2**20
# For a command that goes through a folder, and for one that may pull an image or install a driver.
_FOLDER_S, _INSTALL_S = 600, 1800


class ShellLauncher:
    def __init__(self, host: Host, access: Access) -> None:
        if host.is_local and not host.image and not host.python:
            host = host.model_copy(update={"python": sys.executable})
        self._host = host
        self._root = host.workdir or (str(settings.home() / "target") if host.is_local else REMOTE_ROOT)
        self.dialect: Windows | Posix = (Windows if host.is_windows else Posix)(host, self._root)
        self._transport: Transport = _transport_to(host, access)

    async def aclose(self) -> None:
        self._transport.close()

    async def nodes(self) -> list[Node]:
        raise HostError("this host is no pool")

    async def allocate(self, job_id: str, claim: Claim) -> Queued | list[Node]:
        raise HostError("this host is no pool")

    async def interruption(self, job_id: str) -> Interruption | None:
        return None

    async def drain(self, node: str, reason: str) -> None:
        raise HostError("this host is no pool")

    async def prepare(self, command: str, env: Mapping[str, str]) -> None:
        try:
            await self.ask(self.dialect.prepare(command, env), _INSTALL_S, env)
        except UnreachableError:
            raise
        except HostError as error:
            raise HostError(f"the command that prepares the host failed: {error}") from None

    async def start(self, run_id: str, job: Job, uploads: Sequence[Upload], env: Mapping[str, str]) -> None:
        runner = await self._send(uploads)
        await self.ask(self.dialect.start(job.id, await asyncio.to_thread(job.to_json), env, runner, run_id))

    async def poll(self, job_id: str, offset: int) -> Poll:
        *lines, events = (await self.ask(self.dialect.poll(job_id, offset, POLL_BYTES))).split(b"\n", 4)
        if len(lines) != 4:
            raise HostError("the host's answer was cut short")
        phase, status, stop_asked, image = (line.decode(errors="replace")[:4096] for line in lines)
        digest = containers.digest(self._pinned(image))
        awaited = None if status else self._status_file(job_id)
        return Poll(
            phase != "absent", phase == "running", status, stop_asked == "yes", digest, events, awaited
        )

    async def stop(self, job_id: str) -> None:
        await self.ask(self.dialect.stop(job_id))

    async def collect(self, job_id: str) -> Collected:
        log = await self.ask(self.dialect.runner_log(job_id, LOG_BYTES))
        answer = await self.ask(self.dialect.artifacts(job_id, MAX_ARTIFACT_BYTES), _FOLDER_S)
        count, _, archives = answer.partition(b"\n")
        if not count.strip().isdigit():
            raise HostError("the host's answer was cut short")
        files = await asyncio.to_thread(artifacts.unpack, archives)
        return Collected(log, files, int(count) - len(files), f"{self._root}/jobs/{job_id}")

    async def release(self, job_id: str, *, keep_files: bool) -> None:
        if keep_files:
            await self._upload(f"jobs/{job_id}/released", b"", 0)
        else:
            await self.ask(self.dialect.remove(job_id))

    async def prune(self, older_than_days: float) -> tuple[int, list[str]]:
        answer = await self.ask(self.dialect.prune(int(older_than_days * 24 * 60)), _FOLDER_S)
        lines = answer.decode(errors="replace").splitlines()
        return lines.count(""), [f"{self._root}/{line}" for line in lines if line]

    async def image(self) -> str:
        return self._pinned(await self._text(self.dialect.image(), _INSTALL_S))

    async def info(self) -> Info:
        command = self.dialect.info(await self._send([]))
        lines = (await self._text(command, _INSTALL_S if self._host.image else 120)).split("\n")
        try:
            info = Info.model_validate_json(lines[-1])
        except ValueError:
            said = last_words(Mask(self._host.env).data("\n".join(lines).encode()))
            raise HostError(f"the runner did not describe the host: {said}") from None
        info.image_digest = containers.digest(self._pinned(lines[0]))
        return info

    async def facts(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in (await self._text(self.dialect.facts())).split("\n"))

    async def engine_version(self) -> str:
        return await self._text(self.dialect.docker_version())

    async def ask(self, command: Command, timeout_s: float = 60, env: Mapping[str, str] = {}) -> bytes:
        """`env` holds further secrets that a failing command may print."""
        output = await self._transport.run(command, timeout_s)
        before, _, answer = output.stdout.partition(f"{MARK}\n".encode())
        answer = answer.rsplit(f"{END_MARK}\n".encode(), 1)[0]
        if output.status != 0:
            mask = Mask({**os.environ, **self._host.env, **env})
            cause = last_words(mask.data(output.stderr or before + answer))
            raise HostError(cause or f"a command ended with status {output.status}")
        return answer

    async def _text(self, command: Command, timeout_s: float = 60) -> str:
        return (await self.ask(command, timeout_s)).decode(errors="replace").rstrip()

    def _status_file(self, job_id: str) -> Path | None:
        # A pool's folder is on a shared disk, which many jobs must not keep asking.
        if not self._host.is_local or self._host.scheduler:
            return None
        return Path.home() / self._root.removeprefix("~/") / "jobs" / job_id / "status"

    def _pinned(self, inspected: str) -> str:
        return containers.pinned(self._host.image or "", inspected)

    async def _send(self, uploads: Sequence[Upload]) -> str:
        """Send the runner and the files that the host lacks. Returns the runner's path."""
        runner = await asyncio.to_thread(bundle_path)
        paths = [runner, *(f"files/{upload.target}" for upload in uploads)]
        missing = (await self.ask(self.dialect.missing(paths))).split()
        if b"0" in missing:
            content = await asyncio.to_thread(bundle)
            await self._upload(runner, content, len(content))
        for position, upload in enumerate(uploads, 1):
            if b"%d" % position in missing:
                size = await asyncio.to_thread(_unchanged_size, upload)
                await self._upload(paths[position], Path(upload.source), size)
        return runner

    async def _upload(self, path: str, content: bytes | Path, size: int) -> None:
        await self.ask(self.dialect.upload(path, content, size), 60 + size / 100_000)


def _transport_to(host: Host, access: Access) -> Transport:
    if host.is_local:
        return LocalTransport()
    from benchgate.fleet.launchers.shell.ssh_transport import SshTransport

    return SshTransport(host, access.ssh)


def _unchanged_size(upload: Upload) -> int:
    source = Path(upload.source)
    if not source.is_file() or file_hash(source) != upload.sha256:
        raise HostError(f"{source} has changed or gone since the run was planned")
    return source.stat().st_size
