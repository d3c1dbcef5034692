"""Sending requests, at a fixed concurrency or as they fall due, and noticing when the client lags."""

from __future__ import annotations

import asyncio
import gc
import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.errors import Incorrect, Unmeasurable
from benchgate_runner.serving import api
from benchgate_runner.serving.http import Pool, Response

_PULSE_S = 0.025
# A client that is this far behind its requests gives up.
_HOPELESS_S = 5.0
# A lag matters if it is this share of the time to the first token, or a whole token's time.
_LAG_SHARE = 0.05
# Any program lags a little, and more where the CPU is shared. Past that, or this busy, it is the limit.
_USUAL_LAG_S, _SHARED_LAG_S, _SATURATED = 0.002, 0.1, 0.8


@dataclass(frozen=True)
class Traffic:
    """Without a `rate`, each of `concurrency` streams sends as soon as it has its last answer."""

    # With a rate, 0 is no limit.
    concurrency: int = 1
    rate: float = 0.0
    # The shape of the gaps' gamma distribution: 1 is Poisson, and less is burstier.
    burstiness: float = 1.0
    seed: int = 0
    # No request falls due later than this.
    duration_s: float = math.inf

    def offsets(self) -> Iterator[float]:
        """The seconds after which each request is due. A seed gives one pattern at every rate."""
        generator = np.random.default_rng(self.seed)
        gaps = (generator.gamma(self.burstiness) / self.burstiness / self.rate for _ in itertools.count())
        return itertools.takewhile(lambda at: at < self.duration_s, itertools.accumulate(gaps, initial=0.0))


@dataclass(frozen=True)
class Load:
    """What became of the requests, in the order in which they were sent."""

    answers: list[api.Answer]
    # From the first request to the last answer.
    seconds: float
    # How late the client was, on average, for whatever happened; and its time on the CPU meanwhile.
    lag_s: float
    cpu_s: float

    @property
    def largest_batch(self) -> int:
        """The most answers that were being written at once. Requests in a queue do not count."""
        spans = (((one.due + one.ttft, 1), (one.due + one.latency, -1)) for one in self.answers)
        steps = sorted(itertools.chain.from_iterable(spans))
        return max(itertools.accumulate(change for _, change in steps))

    def require_no_failure(self) -> None:
        """Leaving failed or short answers out would flatter the server."""
        if failed := [answer for answer in self.answers if answer.failure]:
            kind = Incorrect if all(answer.is_short for answer in failed) else Unmeasurable
            raise kind(f"{len(failed):,} of {len(self.answers):,} requests failed: {failed[0].failure}")

    def require_answers(self) -> None:
        self.require_no_failure()
        if not any(answer.text for answer in self.answers):
            raise Incorrect("no answer holds any text")

    def client_is_the_limit(self, *, shared_cpu: bool) -> bool:
        whole = [answer for answer in self.answers if not answer.failure]
        if not whole:
            return False
        ttft, tpot = (statistics.median(getattr(one, name) for one in whole) for name in ("ttft", "tpot"))
        matters = self.lag_s > min(_LAG_SHARE * ttft, tpot or math.inf)
        usual_s = _SHARED_LAG_S if shared_cpu else _USUAL_LAG_S
        return matters and (self.cpu_s / self.seconds > _SATURATED or self.lag_s > usual_s)


def send(endpoint: Endpoint, requests: Iterable[api.Request], traffic: Traffic) -> Load:
    """Until the requests or the duration run out, or one is refused or lost. Answers are read afterwards."""
    _allow_many_sockets()
    sender = _Sender(Pool(endpoint), iter(requests), traffic)
    gc.disable()
    try:
        cpu_s = asyncio.run(sender.run())
    finally:
        gc.enable()
    sent = sorted(sender.sent, key=lambda exchange: exchange[1].due)
    seconds = max(response.ended for _, response in sent) - sent[0][1].due
    lag_s = max(statistics.fmean(lags or [0]) for lags in (sender.pulse_lags, sender.send_lags))
    answers = [api.read(*exchange, endpoint.key) for exchange in sent]
    # An answer may begin with special tokens by chance. If all do, the server keeps its users waiting.
    if all(answer.before_text for answer in answers if not answer.failure):
        for answer in answers:
            del answer.arrivals[: answer.before_text]
    return Load(answers, seconds, lag_s, cpu_s)


class _Sender:
    def __init__(self, pool: Pool, requests: Iterator[api.Request], traffic: Traffic) -> None:
        self._pool, self._requests, self._traffic = pool, requests, traffic
        self.sent: list[tuple[api.Request, Response]] = []
        self.pulse_lags: list[float] = []
        self.send_lags: list[float] = []
        self._has_failed = False

    async def run(self) -> float:
        """Gives its time on the CPU."""
        # The thread that waits for us must exist before anything is due.
        await asyncio.to_thread(int)
        self._began, cpu_s = time.perf_counter(), time.thread_time()
        pulse = asyncio.create_task(self._pulse())
        with closing(self._pool):
            if self._traffic.rate:
                await self._open_loop()
            else:
                await asyncio.gather(*(self._stream() for _ in range(self._traffic.concurrency)))
        pulse.cancel()
        return time.thread_time() - cpu_s

    async def _stream(self) -> None:
        for request in self._requests:
            await self._send(request, time.perf_counter())
            if self._has_failed or time.perf_counter() - self._began >= self._traffic.duration_s:
                break

    async def _open_loop(self) -> None:
        room = asyncio.Semaphore(self._traffic.concurrency or sys.maxsize)

        async def send(request: api.Request, due: float) -> None:
            self.send_lags.append(time.perf_counter() - due)
            async with room:
                await self._send(request, due)

        tasks = []
        for offset, request in zip(self._traffic.offsets(), self._requests, strict=False):
            if self._has_failed:
                break
            if time.perf_counter() > self._began + offset + _HOPELESS_S:
                raise Unmeasurable(f"the client is the limit: it fell {_HOPELESS_S:g} s behind this rate")
            tasks.append(asyncio.create_task(send(request, await _at(self._began + offset))))
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)

    async def _send(self, request: api.Request, due: float) -> None:
        response = await self._pool.post(request.path, request.body, due)
        self._has_failed |= response.status != 200 or bool(response.failure)
        self.sent.append((request, response))

    async def _pulse(self) -> None:
        """On a fixed grid, so that a long stall counts for every beat that it swallows."""
        for beat in itertools.count(1):
            due = await _at(self._began + beat * _PULSE_S)
            self.pulse_lags.append(time.perf_counter() - due)


async def _at(moment: float) -> float:
    """Wait for it in a thread, since the loop's own timers round up to a millisecond."""
    if moment > time.perf_counter():
        await asyncio.to_thread(lambda: time.sleep(max(moment - time.perf_counter(), 0)))
    return moment


def _allow_many_sockets() -> None:
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
