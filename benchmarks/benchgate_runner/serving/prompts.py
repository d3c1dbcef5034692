"""Prompts that no earlier request has put into the server's cache: made of common words, or from a file."""

from __future__ import annotations

import json
import random
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchgate_runner.errors import Unmeasurable

# So common that a tokenizer has one token for each, with the space before it.
_COMMON = """
the of and to in is you that it he was for on are as with his they at be this have from or one had by word
but not what all were we when your can said there use an each which she do how their if will up other about
out many then them these so some her would make like him into time has look two more write go see number no
way could people my than first water been call who oil its now find long down day did get come made may part
over new sound take only little work know place year live me back give most very after thing our just name
good man think say great where help through much before line right too mean old any same tell boy follow
came want show also around form three small set put end does another well large must big even such because
turn here why ask went men read need land different home us move try kind hand picture again change off play
air away animal house point page letter mother answer found study still learn should world high every near
add food between own below country plant last school father keep tree never start city earth eye light head
"""
WORDS = _COMMON.split()
MAX_FILE_BYTES = 256 * 2**20
_TAG_WORDS = 4
# A prompt, and how many tokens to ask for.
Prompt = tuple[str, int]


def words(generator: random.Random, count: int) -> str:
    return "".join(f" {word}" for word in generator.choices(WORDS, k=count))


def made_up(
    generator: random.Random, tokens: int, prefix_tokens: int, output_tokens: int
) -> Iterator[Prompt]:
    prefix = words(generator, prefix_tokens)
    while True:
        yield prefix + words(generator, tokens - prefix_tokens), output_tokens


def cycled(generator: random.Random, prompts: Sequence[Prompt]) -> Iterator[Prompt]:
    """Each pass begins with words of its own, so that prompts share only the prefixes that the file has."""
    while True:
        tag = words(generator, _TAG_WORDS)
        yield from ((f"{tag}\n{text}", tokens) for text, tokens in prompts)


def lengths(prompts: Sequence[Prompt]) -> tuple[int, int]:
    """At most the tokens of the median and the longest: powers of two, which few edits of a file move."""
    # Not every script has spaces between its words.
    counts = [max(len(text.split()), len(text.encode(errors="replace")) // 8, 1) for text, _ in prompts]
    rounded = [1 << (count.bit_length() - 1) for count in counts]
    return statistics.median_low(rounded), max(rounded)


def read(file: Path, output_tokens: int) -> list[Prompt]:
    """A prompt on each line: as it stands or, in a `.jsonl` file, as an object with a `prompt`."""
    if file.stat().st_size > MAX_FILE_BYTES:
        raise Unmeasurable(f"{file.name} is over the limit of {MAX_FILE_BYTES // 2**20} MiB")
    content = file.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise Unmeasurable(f"{file.name} is not UTF-8 text: {error}") from None
    lines = enumerate(text.replace("\r\n", "\n").split("\n"), 1)
    is_json = file.suffix.lower() == ".jsonl"
    found = [
        _from_json(line, output_tokens, f"{file.name}, line {number}") if is_json else (line, output_tokens)
        for number, line in lines
        if line.strip()
    ]
    if not found:
        raise Unmeasurable(f"{file.name} holds no prompt")
    return found


def _from_json(line: str, output_tokens: int, place: str) -> Prompt:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise Unmeasurable(f"{place}: not JSON: {error}") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("prompt"), str):
        raise Unmeasurable(f"{place}: it needs a `prompt` that is text")
    tokens = fields.get("output_tokens", output_tokens)
    if type(tokens) is not int or tokens < 1:
        raise Unmeasurable(f"{place}: `output_tokens` must be a whole number above 0")
    return fields["prompt"], tokens
