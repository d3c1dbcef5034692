"""Starting, following and stopping one stored job. Nothing here blocks the event loop."""

import asyncio
from collections.abc import Awaitable, Callable

from benchgate.errors import InputError
from benchgate.fleet.launcher import Launcher
from benchgate.fleet.transport import Connect, DisconnectedError, HostError, UnreachableError, connect_ssh
from benchgate.model import HostState
from benchgate.running.destination import Destination
from benchgate.running.follower import Follower, state_of
from benchgate.running.progress import Narrator, Progress, quiet
from benchgate.store import Store, StoredJob

ATTEMPTS = 3


async def start_job(store: Store, job: StoredJob, *, connect: Connect = connect_ssh) -> None:
    """Start the job, unless it runs already or has ended. Raises HostError, and may then be called again."""
    if await state_of(store, job) != "running":
        return
    destination = await asyncio.to_thread(Destination.load, store, job)
    try:
        host = await asyncio.to_thread(destination.host_with_env, job.host)
    except InputError as error:
        raise HostError(str(error)) from None
    with Launcher(host, connect) as launcher:
        for attempt in range(1, ATTEMPTS + 1):
            try:
                # Meanwhile another follower may have stored the job and removed its folder.
                if not (await launcher.poll(job.id, 0)).started and await state_of(store, job) == "running":
                    await launcher.start(job.run_id, job.job, destination.uploads)
                return
            except DisconnectedError:
                if attempt == ATTEMPTS:
                    raise


async def follow_job(
    store: Store, job: StoredJob, *, connect: Connect = connect_ssh, progress: Progress = quiet
) -> HostState:
    """Store the job's results as they come, until it ends. Cancelling this leaves the job running."""
    return await _attach(store, job, connect, progress, Follower.follow)


async def stop_job(
    store: Store, job: StoredJob, *, connect: Connect = connect_ssh, progress: Progress = quiet
) -> HostState:
    """Stop the job and store what it finished. One that has not started never will."""
    return await _attach(store, job, connect, progress, Follower.stop)


async def run_job(
    store: Store, job: StoredJob, *, connect: Connect = connect_ssh, progress: Progress = quiet
) -> HostState:
    """Start the job or attach to it, and follow it. If it cannot start, its results show as missing."""
    try:
        await start_job(store, job, connect=connect)
    except HostError as error:
        state: HostState = "lost" if isinstance(error, UnreachableError) else "failed"
        await asyncio.to_thread(store.close_job, job.id, state, str(error))
        Narrator(job.host, job.job, progress).say(f"{state}: {error}")
        return state
    return await follow_job(store, job, connect=connect, progress=progress)


async def _attach(
    store: Store,
    job: StoredJob,
    connect: Connect,
    progress: Progress,
    action: Callable[[Follower], Awaitable[HostState]],
) -> HostState:
    state = await state_of(store, job)
    if state == "complete":
        return state
    destination = await asyncio.to_thread(Destination.load, store, job)
    with Launcher(destination.host, connect) as launcher:
        follower = Follower(store, job, launcher, progress)
        # A job that was given up may still be on a host that has come back.
        return await action(follower) if state == "running" or await follower.is_on_host() else state
