"""A server's greedy answers to fixed prompts, which a comparison holds against the baseline's."""

from __future__ import annotations

import itertools
import math
import random
import uuid
from collections.abc import Collection
from typing import Any

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.errors import Incorrect
from benchgate_runner.protocol import ANSWER_TOKENS
from benchgate_runner.serving import load, prompts
from benchgate_runner.serving.api import Answer, Api

# Raise the benchmark's version with any change to what is asked.
SHORT_PROMPTS = (
    "The capital of France is",
    "def fibonacci(n):\n    if n",
    "Monday, Tuesday, Wednesday,",
    "import numpy as",
)
# Each is hidden in a long prompt, which ends by asking for it.
_PASSWORDS = ("violin rocket", "pepper monkey", "silver garden", "castle window")
COUNT = len(SHORT_PROMPTS) + len(_PASSWORDS)
# The most that every server gives.
LIKELIEST = 5

# vLLM shares a prefix only between requests with the same salt, and llama.cpp has a switch. A strict server
# refuses those that it does not know, as it may log-probabilities.
_CACHE_FIELDS = (("cache_salt", "cache_prompt"), ("cache_salt",), ())
_REFUSED = (400, 422, 500, 501)
# Room in a long prompt for the password and the question.
_OWN_TOKENS = 24


def ask(endpoint: Endpoint, api: Api, streams: int, input_tokens: int, output_tokens: int) -> list[Any]:
    """In batches as large as the load's, and every other prompt as long, since kernels differ with both.

    All are asked twice, since a fault may lie in reading a prompt or in taking it from the cache. Gives the
    distinct sets of answers.
    """
    texts = [text for at, short in enumerate(SHORT_PROMPTS) for text in (short, _long(at, input_tokens))]
    texts *= math.ceil(streams / COUNT)
    tokens, traffic = min(ANSWER_TOKENS, output_tokens), load.Traffic(streams)
    salts = [uuid.uuid4().hex for _ in texts]

    def send(logprobs: int, fields: Collection[str], *, cached: bool) -> load.Load:
        offered = ({"cache_salt": salt, "cache_prompt": cached} for salt in salts)
        further = ({name: own[name] for name in fields} for own in offered)
        requests = [
            api.request(text, tokens, logprobs, **own) for text, own in zip(texts, further, strict=True)
        ]
        return load.send(endpoint, requests, traffic)

    for logprobs, fields in itertools.product((LIKELIEST, 0), _CACHE_FIELDS):
        first = send(logprobs, fields, cached=False)
        # A server that answered some has refused nothing: it has failed.
        if not all(answer.status in _REFUSED for answer in first.answers):
            break
    again = _sets(send(logprobs, fields, cached=True))
    sets = [*_sets(first), *([one | {"again": True} for one in own] for own in again)]
    return [own for at, own in enumerate(sets) if own not in sets[:at]]


def _long(number: int, tokens: int) -> str:
    """Its answer depends on words far back, so a server that loses or mixes up its context gets it wrong."""
    generator, filler = random.Random(number), max(tokens - _OWN_TOKENS, 0)
    early = filler * number // len(_PASSWORDS)
    before, after = prompts.words(generator, early), prompts.words(generator, filler - early)
    return f"{before}\nThe secret password is {_PASSWORDS[number]}.\n{after}\n\nThe secret password is"


def _sets(done: load.Load) -> list[list[dict[str, Any]]]:
    """The last answer to each prompt, and the one that is least like it."""
    done.require_answers()
    copies = [[*map(_kept, done.answers[at::COUNT])] for at in range(COUNT)]
    return [[own[-1] for own in copies], [*map(_least_like_the_last, copies)]]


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
