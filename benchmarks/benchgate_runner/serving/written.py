"""What kind of text a load got, which a comparison holds against the baseline's."""

from __future__ import annotations

import zlib

from benchgate_runner.serving.api import Answer
from benchgate_runner.serving.load import Load

_MOST_KEPT = 256


def profile(done: Load) -> list[tuple[float, float, int]]:
    whole = [answer for answer in done.answers if answer.tokens and not answer.failure]
    return [*map(_of_answer, whole[:_MOST_KEPT])]


def _of_answer(answer: Answer) -> tuple[float, float, int]:
    """How many letters a token has, how many bytes once compressed, and a checksum of the text."""
    encoded = answer.text.encode(errors="replace")
    letters, size = sum(map(str.isalpha, answer.text)), len(zlib.compress(encoded))
    return round(letters / answer.tokens, 2), round(size / answer.tokens, 2), zlib.crc32(encoded)
