"""A server's greedy answers to fixed prompts, which a comparison holds against the baseline's."""

from __future__ import annotations

import itertools
import math
import random
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.errors import Incorrect, Unmeasurable
from benchgate_runner.protocol import ANSWER_TOKENS, LIKELIEST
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
_QUESTION = "\n\nThe secret password is"
COUNT = len(SHORT_PROMPTS) + len(_PASSWORDS)

# vLLM shares a prefix only between requests with the same salt, and llama.cpp has a switch. A strict server
# refuses those that it does not know, as it may log-probabilities.
_CACHE_FIELDS = (("cache_salt", "cache_prompt"), ("cache_salt",), ())
_REFUSED = (400, 422, 500, 501)
# Room in a long prompt for the password and the question.
_OWN_TOKENS = 24


@dataclass(frozen=True)
class Prompts:
    """Only answers of one `form` are compared."""

    form: str
    texts: Sequence[str]
    # What each one's answer should hold, if anything.
    passwords: Sequence[str]
    share_cache: bool = False


def mixed(tokens: int, form: str = "") -> Prompts:
    """Every other one is this long, and its answer depends on words far back."""
    texts, passwords = [], []
    for number, (short, password) in enumerate(zip(SHORT_PROMPTS, _PASSWORDS, strict=True)):
        filler = max(tokens - _OWN_TOKENS, 0)
        early = filler * number // len(_PASSWORDS)
        texts += [short, _hiding(password, random.Random(number), early, filler - early) + _QUESTION]
        passwords += ["", password]
    return Prompts(form, texts, passwords)


def sharing(tokens: int, prefix_tokens: int) -> Prompts:
    """All begin alike and go on differently, and their answers depend on what they share."""
    generator, password = random.Random(COUNT), _PASSWORDS[0]
    own = max(tokens - prefix_tokens, 1)
    filler = max(tokens - own - _OWN_TOKENS, 0)
    prefix = _hiding(password, generator, filler // 2, filler - filler // 2)
    texts = [prefix + prompts.words(generator, own) + _QUESTION for _ in range(COUNT)]
    return Prompts("shared prefix", texts, [password] * COUNT, share_cache=True)


def _hiding(password: str, generator: random.Random, early: int, late: int) -> str:
    before, after = prompts.words(generator, early), prompts.words(generator, late)
    return f"{before}\nThe secret password is {password}.\n{after}"


def ask(endpoint: Endpoint, api: Api, streams: int, asked: Prompts) -> list[Any]:
    """In batches as large as the load's, since kernels differ with their size. Gives the distinct sets.

    All are asked twice, since a fault may lie in reading a prompt or in taking it from the cache.
    The usual ones are then asked plainly, since a request for log-probabilities may take another path.
    """
    texts = [*asked.texts] * math.ceil(streams / COUNT)
    traffic, salt = load.Traffic(streams), uuid.uuid4().hex

    def send(logprobs: int, fields: Collection[str], *, cached: bool) -> load.Load:
        requests = []
        for number, text in enumerate(texts):
            offered = {"cache_salt": salt if asked.share_cache else f"{salt}{number}", "cache_prompt": cached}
            further = {name: offered[name] for name in fields}
            requests.append(api.request(text, ANSWER_TOKENS, logprobs, **further))
        return load.send(endpoint, requests, traffic)

    for logprobs, fields in itertools.product((LIKELIEST, 0), _CACHE_FIELDS):
        first = send(logprobs, fields, cached=False)
        # A server that answered some has refused nothing: it has failed.
        if not all(answer.status in _REFUSED for answer in first.answers):
            break
    sets = [*_sets(first, asked, again=False), *_sets(send(logprobs, fields, cached=True), asked, again=True)]
    if logprobs and not asked.form:
        salt = uuid.uuid4().hex
        sets += _sets(send(0, fields, cached=False), asked, again=False, plain=True)
    return [own for at, own in enumerate(sets) if own not in sets[:at]]


def require_answers(done: load.Load) -> None:
    try:
        done.require_answers()
    except (Incorrect, Unmeasurable) as error:
        raise type(error)(f"in the check of its answers, {error}") from None


def _sets(done: load.Load, asked: Prompts, **marks: bool) -> list[list[dict[str, Any]]]:
    """The last answer to each prompt, and the one that is least like it."""
    require_answers(done)
    copies = [
        [_kept(one, password) | {"form": asked.form, **marks} for one in done.answers[at::COUNT]]
        for at, password in enumerate(asked.passwords)
    ]
    return [[own[-1] for own in copies], [*map(_least_like_the_last, copies)]]


def _least_like_the_last(copies: list[dict[str, Any]]) -> dict[str, Any]:
    """A fault may spoil only some places in a batch."""
    last = copies[-1]

    def alike(one: dict[str, Any]) -> int:
        pairs = zip(one["text"], last["text"], strict=False)
        return len([*itertools.takewhile(lambda both: both[0] == both[1], pairs)])

    others = (one for one in copies if one["text"] != last["text"])
    return min(others, key=alike, default=last)


def _kept(answer: Answer, password: str) -> dict[str, Any]:
    steps = [[token, {name: chance(value) for name, value in own.items()}] for token, own in answer.steps]
    recalled = bool(password) and password in answer.text.lower()
    return {"text": answer.text, "steps": steps if answer.has_all_steps else [], "recalled": recalled}


def chance(logprob: object) -> float:
    if not isinstance(logprob, (int, float)) or not logprob < 1e-3:
        raise Incorrect(f"a token's log-probability is {logprob}")
    return round(math.exp(logprob), 4)
