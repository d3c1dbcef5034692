"""What kind of text a load got, which a comparison holds against the baseline's."""

from __future__ import annotations

import zlib

from benchgate_runner.serving.load import Load

_MOST_KEPT = 256


def profile(done: Load) -> list[tuple[float, float]]:
    """For each of the first answers: how many letters a token has, and how many bytes once compressed."""
    whole = [answer for answer in done.answers if answer.tokens and not answer.failure]
    return [
        (
            round(sum(map(str.isalpha, answer.text)) / answer.tokens, 2),
            round(len(zlib.compress(answer.text.encode(errors="replace"))) / answer.tokens, 2),
        )
        for answer in whole[:_MOST_KEPT]
    ]
