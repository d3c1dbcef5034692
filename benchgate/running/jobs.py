"""Starting, following and stopping one stored job. Nothing here blocks the event loop."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from benchgate.errors import InputError
from benchgate.fleet.launcher import Launcher
from benchgate.fleet.transport import Connect, DisconnectedError, HostError, UnreachableError, connect_ssh
from benchgate.model import HostState
from benchgate.running.destination import Destination
from benchgate.running.follower import Follower, state_of
from benchgate.running.progress import Progress, quiet
from benchgate.store import Store, StoredJob

ATTEMPTS = 3


async def start_job(store: Store, job: StoredJob, *, connect: Connect = connect_ssh) -> None:
    """Start the job, unless it runs already or has ended. Raises HostError, and may then be called again."""
    async with _attach(store, job, connect, quiet) as (destination, launcher, _):
        await _start(store, job, destination, launcher)


async def follow_job(
    store: Store, job: StoredJob, *, connect: Connect = connect_ssh, progress: Progress = quiet
) -> HostState:
    """Store the job's results as they come, until it ends. Cancelling this leaves the job running."""
    async with _attach(store, job, connect, progress) as (_, _, follower):
        return await follower.settled() or await follower.follow()


async def stop_job(
    store: Store, job: StoredJob, *, connect: Connect = connect_ssh, progress: Progress = quiet
) -> HostState:
    """Stop the job and store what it finished. One that has not started never will."""
    async with _attach(store, job, connect, progress) as (_, _, follower):
        return await follower.settled() or await follower.stop()


async def run_job(
    store: Store,
    job: StoredJob,
    *,
    connect: Connect = connect_ssh,
    progress: Progress = quiet,
    stop: asyncio.Event | None = None,
) -> HostState:
    """Start the job or attach to it, and follow it. If it cannot start, its results show as missing.

    Setting `stop` stops the job over the connection that is open, which spares a fleet many logins at once.
    """
    async with _attach(store, job, connect, progress) as (destination, launcher, follower):

        async def run() -> HostState:
            try:
                await _start(store, job, destination, launcher)
            except HostError as error:
                return await follower.close(
                    "lost" if isinstance(error, UnreachableError) else "failed", str(error)
                )
            return await follower.settled() or await follower.follow()

        work, stopped = asyncio.create_task(run()), asyncio.create_task((stop or asyncio.Event()).wait())
        try:
            await asyncio.wait([work, stopped], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel()
            stopped.cancel()
            await asyncio.wait([work, stopped])
        return await follower.stop() if work.cancelled() else work.result()


@contextlib.asynccontextmanager
async def _attach(
    store: Store, job: StoredJob, connect: Connect, progress: Progress
) -> AsyncIterator[tuple[Destination, Launcher, Follower]]:
    destination = await asyncio.to_thread(Destination.load, store, job)
    with Launcher(destination.host, connect) as launcher:
        yield destination, launcher, Follower(store, job, launcher, progress)


async def _start(store: Store, job: StoredJob, destination: Destination, launcher: Launcher) -> None:
    if await state_of(store, job) != "running":
        return
    for attempt in range(1, ATTEMPTS + 1):
        try:
            # Meanwhile another follower may have stored the job and removed its folder.
            if not (await launcher.poll(job.id, 0)).started and await state_of(store, job) == "running":
                env = await asyncio.to_thread(destination.env, job.host)
                if destination.prepare:
                    await launcher.prepare(destination.prepare, env)
                await launcher.start(job.run_id, job.job, destination.uploads, env)
            return
        except InputError as error:
            raise HostError(str(error)) from None
        except DisconnectedError:
            if attempt == ATTEMPTS:
                raise
