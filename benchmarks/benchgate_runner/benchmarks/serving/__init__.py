"""Serving a language model: latencies and throughput under load, and the answers to fixed prompts."""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

from benchgate_runner.benchmarks.serving import figures, presets
from benchgate_runner.benchmarks.serving.figures import Bounds
from benchgate_runner.benchmarks.serving.resources import Resources
from benchgate_runner.benchmarks.workloads.stepping import require_positive
from benchgate_runner.definition import Levels, benchmark
from benchgate_runner.endpoint import Endpoint
from benchgate_runner.errors import Unmeasurable
from benchgate_runner.inputs import Inputs
from benchgate_runner.loop import Loop
from benchgate_runner.protocol import ANSWER_TOKENS, CLIENT_TIMER, Metric
from benchgate_runner.serving import answers, load, rate_search, sampling, written
from benchgate_runner.serving import prompts as prompting
from benchgate_runner.serving.api import Api, Kind, Request
from benchgate_runner.serving.load import Load, Traffic

MAX_TOKENS, MAX_CONCURRENCY = 10_000_000, 10_000
# A queue needs time to grow. A trial this many times as long as the bound shows a rate a tenth too high.
_TRIAL_BOUNDS = 10
_TRIES = 2


def _makes_sense(
    input_tokens: int,
    output_tokens: int,
    prefix_tokens: int,
    temperature: float,
    top_p: float,
    concurrency: int,
    rate: float | Literal["max"],
    burstiness: float,
    duration: float,
    requests: int,
    max_ttft_ms: float,
    max_tpot_ms: float,
    max_latency_ms: float,
    attainment: float,
) -> bool:
    for name, value in dict(locals()).items():
        if value != "max" and value < 0:
            raise ValueError(f"{name} cannot be negative")
    require_positive(input_tokens=input_tokens, output_tokens=output_tokens)
    require_positive(burstiness=burstiness, duration=duration, attainment=attainment)
    if max(input_tokens, output_tokens) > MAX_TOKENS or concurrency > MAX_CONCURRENCY:
        raise ValueError(f"the limits are {MAX_TOKENS:,} tokens and a concurrency of {MAX_CONCURRENCY:,}")
    if prefix_tokens >= input_tokens:
        raise ValueError("prefix_tokens are part of input_tokens, so they must be fewer")
    if 0 < requests < concurrency and not rate:
        raise ValueError(f"{requests} requests cannot keep {concurrency} streams busy; raise `requests`")
    if not 0 < top_p <= 1:
        raise ValueError("top_p is a probability above 0, such as 0.9")
    if attainment > 1:
        raise ValueError("attainment is a share of the requests, such as 0.99")
    if rate == "max":
        # A queue that grows does not show in the time for each token.
        wait_ms = min(filter(None, [max_ttft_ms, max_latency_ms]), default=0)
        if not wait_ms or requests:
            raise ValueError("rate=max needs max_ttft_ms or max_latency_ms, and cannot take `requests`")
        if duration < (least := _TRIAL_BOUNDS * wait_ms / 1e3):
            raise ValueError(f"with these bounds rate=max needs a duration of {least:g}, for a queue to show")
    return True


@benchmark(
    providers=Levels(core=["vllm"], on_request=[*presets.COMMANDS, presets.OWN_SERVER]),
    input_tokens=Levels(core=[512], cpu=[32]),
    output_tokens=Levels(core=[128], cpu=[16]),
    files=["prompts"],
    where=_makes_sense,
    version=3,
)
def serving(
    inputs: Inputs,
    input_tokens: int,
    output_tokens: int,
    model: str = "",
    api: Kind = "completions",
    ignore_eos: bool = True,
    temperature: float = 0,
    top_p: float = 1,
    prefix_tokens: int = 0,
    prompts: str = "",
    concurrency: int = 0,
    rate: float | Literal["max"] = 0,
    burstiness: float = 1,
    duration: float = 10,
    requests: int = 0,
    max_ttft_ms: float = 0,
    max_tpot_ms: float = 0,
    max_latency_ms: float = 0,
    attainment: float = 0.99,
    label: str = "",
) -> Loop:
    """A language model's server under load, through OpenAI's completions or chat API."""
    case = repr([(name, value) for name, value in locals().items() if name != "inputs"])
    if (server := inputs.server) is None:
        raise Unmeasurable("the case was planned without a server")
    speaking = _accepted(server, Api(api, model or _first_model(server), ignore_eos))
    # Answers of any length are not to be compared with those of a set one.
    conditions: dict[str, Any] = {"ignore_eos": False} if speaking.ignore_eos != ignore_eos else {}
    # No prompt may be cached: from another case or, in a server that we did not start, from an earlier run.
    generator = random.Random(f"{inputs.seed} {case}" if server.pid else None)
    if prompts:
        own = prompting.read(inputs.files[prompts], output_tokens)
        source, period = prompting.cycled(generator, own), len(own)
        input_tokens, longest = prompting.lengths(own)
        # The answers that are checked depend on them.
        conditions |= {"median_prompt": input_tokens, "longest_prompt": longest}
        # A file's prompts may well begin alike.
        prefix_tokens = input_tokens // 2
    else:
        source, period = prompting.made_up(generator, input_tokens, prefix_tokens, output_tokens), 1
        longest = input_tokens
    bounds = Bounds(max_ttft_ms, max_tpot_ms, max_latency_ms)
    traffic = Traffic(concurrency, 0, burstiness, inputs.seed, math.inf if requests else duration)
    drawing = replace(speaking, temperature=temperature, top_p=top_p)
    session = _Session(server, itertools.starmap(drawing.request, source), period, bounds)

    def steps() -> list[float]:
        if rate == "max":
            done = session.search(traffic, attainment)
        else:
            done = session.measure(
                replace(traffic, rate=rate, concurrency=concurrency or int(not rate)), requests
            )
        return [1e6 * answer.latency for answer in done.answers if not answer.failure]

    def check(_: object) -> list[Metric]:
        streams = concurrency or (max(session.largest_batch, answers.COUNT) if rate else 1)
        # The server may have room for no more tokens than the load's requests take.
        extra = max(ANSWER_TOKENS - output_tokens, 0)
        batches = [(streams, answers.mixed(input_tokens - extra))]
        if prefix_tokens:
            batches.append((streams, answers.sharing(input_tokens - extra, prefix_tokens)))
        if longest > input_tokens:
            # The server may have no room for several.
            batches.append((1, answers.mixed(longest - extra, "longest")))
        sets = [own for batch in batches for own in answers.ask(server, speaking, *batch)]
        session.detail["answers"] = sets
        if not server.pid and (prompts or prefix_tokens):
            # All prompts begin with words that are drawn anew for each launch, and move all answers at once.
            session.detail["written"] = [[]]
        if temperature:
            ranked = any(answer["steps"] for answer in sets[0])
            stories = sampling.stories(server, drawing, streams, output_tokens, ranked=ranked)
            session.detail["sampled"] = [stories]
        # A server that writes or reads less must not pass for a faster one. How far a load gets through
        # the user's file depends on its speed, and so would the prompts' mean length.
        judged = {"output_tokens": not speaking.ignore_eos, "input_tokens": bool(requests) or not prompts}
        return [replace(m, gated=True) if judged.get(m.name) and m.value else m for m in session.metrics]

    return Loop(steps, check, CLIENT_TIMER, conditions=conditions, detail=session.detail, gated=rate != "max")


def _accepted(server: Endpoint, api: Api) -> Api:
    """`ignore_eos` is no part of OpenAI's API, and a strict server refuses it by name."""
    [answer] = load.send(server, [api.request(answers.SHORT_PROMPTS[0], 1)], Traffic()).answers
    refused = answer.status in (400, 422) and "ignore_eos" in answer.failure
    return replace(api, ignore_eos=False) if refused else api


def _first_model(server: Endpoint) -> str:
    status, listing = server.get("/v1/models")
    try:
        return str(listing["data"][0]["id"])
    except (LookupError, TypeError):
        raise Unmeasurable(f"the server lists no model (HTTP {status}); set `model`") from None


class _Session:
    """One case's loads."""

    def __init__(self, server: Endpoint, requests: Iterator[Request], period: int, bounds: Bounds) -> None:
        """Requests that are `period` apart are alike."""
        self._server, self._period, self._bounds = server, period, bounds
        self._requests, self._taken = self._counted(requests), 0
        self.largest_batch = 0
        self.metrics: list[Metric] = []
        self.detail: dict[str, Any] = {}

    def _counted(self, requests: Iterator[Request]) -> Iterator[Request]:
        for request in requests:
            self._taken += 1
            yield request

    def measure(self, traffic: Traffic, count: int) -> Load:
        self._warm_up(traffic.concurrency or answers.COUNT)
        done, used = self._load(traffic, count)
        self._keep(done, used)
        return done

    def search(self, traffic: Traffic, attainment: float) -> Load:
        """The latencies are not judged: a better server has the same latencies at a higher one."""
        warm = self._warm_up(traffic.concurrency or answers.COUNT)
        kept, trials = {}, []

        def keeps_bounds(rate: float) -> bool:
            done, used = self._load(replace(traffic, rate=rate), 0)
            # Under too much load a server may refuse requests, but not cut its answers short.
            if any(answer.is_short for answer in done.answers):
                done.require_answers()
            trials.append([round(rate, 3), share := self._bounds.kept_by(done) / len(done.answers)])
            # A load ends early at its first failure.
            if share >= attainment and not any(answer.failure for answer in done.answers):
                kept[rate] = done, used
            return rate in kept

        rate = rate_search.highest_rate(
            keeps_bounds, len(warm.answers) / warm.seconds, 1 / traffic.duration_s
        )
        self._keep(*kept[rate])
        described = (replace(metric, gated=False) for metric in self.metrics)
        self.metrics = [Metric("max_rate", "requests/s", "higher", rate), *described]
        self.detail["trials"] = trials
        return kept[rate][0]

    def _warm_up(self, streams: int) -> Load:
        done = load.send(self._server, itertools.islice(self._requests, streams), Traffic(streams))
        # It may be a single answer, and one can well be all special tokens, which have no text.
        done.require_no_failure()
        self._taken = 0
        return done

    def _load(self, traffic: Traffic, count: int) -> tuple[Load, list[Metric]]:
        """One stall of the host can make the client late, so that load is sent again."""
        for _ in range(_TRIES):
            # Another part of the user's file would be other work.
            while self._taken % self._period:
                next(self._requests)
            with closing(Resources(self._server)) as resources:
                done = load.send(self._server, itertools.islice(self._requests, count or None), traffic)
                used = [*resources.metrics(figures.tokens_of(done) or 1, done.seconds)]
            if not done.client_is_the_limit(shared_cpu=self._server.shared_cpu):
                return done, used
            # A server that has failed gets no second chance, and the client not the blame.
            done.require_no_failure()
            self.detail["loads_sent_again"] = self.detail.get("loads_sent_again", 0) + 1
        raise Unmeasurable(
            f"the client is the limit: it was {done.lag_s * 1e3:.1f} ms late on average, and had "
            f"{done.cpu_s / done.seconds:.0%} of a CPU. Lower the load, or leave the client a CPU of its own"
        )

    def _keep(self, done: Load, used: list[Metric]) -> None:
        done.require_answers()
        self.largest_batch = done.largest_batch
        self.metrics = [*figures.metrics(done, self._bounds), *used]
        client = {"lag_us": round(1e6 * done.lag_s), "cpu_pct": round(100 * done.cpu_s / done.seconds, 1)}
        self.detail.update(requests=len(done.answers), client=client, written=[written.profile(done)])
