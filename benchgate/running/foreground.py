"""Running jobs side by side from a terminal, where Ctrl+C and SIGTERM stop them."""

import asyncio
import signal
import time
from collections.abc import Awaitable, Iterable, Sequence

from benchgate.running.jobs import run_job, stop_job
from benchgate.running.progress import Progress
from benchgate.store import Store, StoredJob

# An impatient second Ctrl+C must not leave jobs running.
INSIST_S = 10.0


def run_jobs(store: Store, jobs: Sequence[StoredJob], progress: Progress) -> bool:
    """Run the jobs to their end. False if a signal stopped them instead."""
    return asyncio.run(_run_jobs(store, jobs, progress))


async def _run_jobs(store: Store, jobs: Sequence[StoredJob], progress: Progress) -> bool:
    work = asyncio.create_task(_all(run_job(store, job, progress=progress) for job in jobs))
    heed_from = 0.0

    def interrupt() -> None:
        nonlocal heed_from
        if time.monotonic() >= heed_from:
            heed_from = time.monotonic() + INSIST_S
            work.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, interrupt)
    await asyncio.wait([work])
    interrupted = work.cancelled()
    if interrupted:
        work = asyncio.create_task(_all(stop_job(store, job, progress=progress) for job in jobs))
        await asyncio.wait([work])
    if not work.cancelled():
        work.result()
    return not interrupted


async def _all(steps: Iterable[Awaitable[object]]) -> None:
    """An error for one host waits until the others are done."""
    for outcome in await asyncio.gather(*steps, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
