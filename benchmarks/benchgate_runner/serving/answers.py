"""A server's greedy answers to fixed prompts, which a comparison holds against the baseline's."""

from __future__ import annotations

import itertools
import math
import random
from typing import Any

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.errors import Incorrect
from benchgate_runner.protocol import ANSWER_TOKENS
from benchgate_runner.serving import load, prompts
from benchgate_runner.serving.api import Answer, Api

# Raise the benchmark's version with any change to these two.
PROMPTS = (
    "The capital of France is",
    "one, two, three, four,",
    "def fibonacci(n):\n    if n",
    "Water boils at a temperature of",
    "Monday, Tuesday, Wednesday,",
    "Once upon a time, there was a",
    "import numpy as",
    "The quick brown fox jumps over",
)
# The most that every server gives.
LIKELIEST = 5

_REFUSED = (400, 422, 500, 501)
_PROMPT_TOKENS = 12


def ask(endpoint: Endpoint, api: Api, streams: int, input_tokens: int, output_tokens: int) -> list[Any]:
    """In batches as large as the load's, and every other prompt as long, since kernels differ with both.

    Gives the last answer to each prompt and, if the same prompt got others, a second set of the least alike.
    """
    filler = prompts.words(random.Random(0), max(input_tokens - _PROMPT_TOKENS, 0)) + "\n\n"
    texts = [filler * (number % 2) + prompt for number, prompt in enumerate(PROMPTS)]
    count = len(texts) * math.ceil(streams / len(texts))

    def asked(logprobs: int) -> load.Load:
        requests = [api.request(text, min(ANSWER_TOKENS, output_tokens), logprobs) for text in texts]
        return load.send(endpoint, itertools.islice(itertools.cycle(requests), count), load.Traffic(streams))

    done = asked(LIKELIEST)
    # A server that gave some has not refused log-probabilities: it has failed.
    if all(answer.status in _REFUSED for answer in done.answers):
        done = asked(0)
    done.require_answers()
    copies = [[*map(_kept, done.answers[at :: len(texts)])] for at in range(len(texts))]
    last, odd = [own[-1] for own in copies], [*map(_least_like_the_last, copies)]
    return [last] if odd == last else [last, odd]


def _least_like_the_last(copies: list[dict[str, Any]]) -> dict[str, Any]:
    """A fault may spoil only some places in a batch."""
    last = copies[-1]

    def alike(one: dict[str, Any]) -> int:
        pairs = zip(one["text"], last["text"], strict=False)
        return len([*itertools.takewhile(lambda both: both[0] == both[1], pairs)])

    others = (one for one in copies if one["text"] != last["text"])
    return min(others, key=alike, default=last)


def _kept(answer: Answer) -> dict[str, Any]:
    steps = [[token, {name: _chance(value) for name, value in own.items()}] for token, own in answer.steps]
    return {"text": answer.text, "steps": steps if all(own for _, own in steps) else []}


def _chance(logprob: object) -> float:
    if not isinstance(logprob, (int, float)) or not logprob < 1e-3:
        raise Incorrect(f"a token's log-probability is {logprob}")
    return round(math.exp(logprob), 4)
