"""How a server draws its tokens at a temperature, which a comparison holds against the baseline's way."""

from __future__ import annotations

import math
import zlib
from typing import Any

from benchgate_runner.endpoint import Endpoint
from benchgate_runner.protocol import LAST_RANK, LIKELIEST, STRAY
from benchgate_runner.serving import answers, load
from benchgate_runner.serving.api import Answer, Api

# It leaves a model much choice, through either API. Raise the benchmark's version with any change to it.
PROMPT = "Write a strange story about anything you like, with no title.\n\nOnce upon a time,"
# One launch must suffice, since vLLM draws the same seeds after each start.
PLAIN, RANKED, TOKENS = 128, 256, 32
_MOST_KEPT = 256
# A slow server gives fewer stories, and the verdict says if they are too few.
_STORIES_A_SECOND = 4
# A token is stray if the likeliest one is a million times as likely.
_STRAY_LOG_RATIO = math.log(1e6)


def stories(endpoint: Endpoint, api: Api, streams: int, tokens: int, *, ranked: bool) -> dict[str, list[Any]]:
    """Some are asked for plainly, since a request for log-probabilities may take another sampler."""

    def written(count: int, logprobs: int) -> list[Answer]:
        requests = [api.request(PROMPT, min(TOKENS, tokens), logprobs)] * max(count, streams)
        done = load.send(endpoint, requests, load.Traffic(streams, duration_s=count / _STORIES_A_SECOND))
        answers.require_answers(done)
        return done.answers[:: math.ceil(len(done.answers) / _MOST_KEPT)]

    return {
        "texts": [zlib.crc32(ascii(story.text).encode()) for story in written(PLAIN, 0)],
        "ranks": [*filter(None, map(_ranks, written(RANKED, LIKELIEST)))] if ranked else [],
    }


def _ranks(story: Answer) -> str:
    """A digit for each token: how many others were likelier."""
    if not story.has_all_steps or max(len(listed) for _, listed in story.steps) < LIKELIEST:
        return ""
    return "".join(str(_rank(*step)) for step in story.steps)


def _rank(token: str, listed: dict[str, Any]) -> int:
    chances = {name: answers.chance(logprob) for name, logprob in listed.items()}
    if token not in chances:
        return LAST_RANK
    if max(listed.values()) - listed[token] > _STRAY_LOG_RATIO:
        return STRAY
    return min(sum(other > listed[token] for other in listed.values()), LAST_RANK)
