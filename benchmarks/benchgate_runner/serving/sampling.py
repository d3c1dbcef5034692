"""How a server draws its tokens at a temperature, which a comparison holds against the baseline's way."""

from __future__ import annotations

from typing import Any

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.protocol import LIKELIEST
from benchgate_runner.serving import answers, load
from benchgate_runner.serving.api import Api

# It leaves a model much choice, through either API. Raise the benchmark's version with any change to it.
PROMPT = "Write a strange story about anything you like, with no title.\n\nOnce upon a time,"
COUNT, TOKENS = 128, 32
_MOST_KEPT = 256
# A slow server gives fewer answers, and the verdict says if they are too few.
_LONGEST_S = 60


def ranks(endpoint: Endpoint, api: Api, streams: int) -> list[str]:
    """For each answer, a digit for each token: how many of the listed ones were likelier."""
    requests = [api.request(PROMPT, TOKENS, LIKELIEST)] * max(COUNT, streams)
    done = load.send(endpoint, requests, load.Traffic(streams, duration_s=_LONGEST_S))
    answers.require_answers(done)
    found = ["".join(str(_rank(*step)) for step in one.steps if step[1]) for one in done.answers]
    return [*filter(None, found[:: 1 + (len(found) - 1) // _MOST_KEPT])]


def _rank(token: str, listed: dict[str, Any]) -> int:
    chances = {name: answers.chance(logprob) for name, logprob in listed.items()}
    if token not in chances:
        return LIKELIEST
    return min(sum(other > chances[token] for other in chances.values()), LIKELIEST)
