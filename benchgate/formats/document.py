"""A file's content as text, lines or JSON, within stated limits."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from benchgate.config.textfile import decode, read_bytes, within
from benchgate.errors import InputError
from benchgate.formats.logs import without_terminal_codes
from benchgate.text import encodable

# Only plain CSV may be larger than MAX_TEXT_BYTES.
MAX_BYTES = 2**30
MAX_TEXT_BYTES = 256 * 2**20

_HEAD_BYTES = 2**16
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|null|$))')


class BrokenJsonError(InputError):
    """It may be whole once other output is taken out."""


class Document:
    """`name` is the file's name. Formats read `text`, `lines`, `json` or `json_lines`."""

    def __init__(self, content: bytes, name: str = "") -> None:
        self.name = name
        # In UTF-8. A gigabyte of ASCII is not copied for nothing.
        self.content = without_terminal_codes(content if content.isascii() else decode(content).encode())
        if not self.content or self.content.isspace():
            raise InputError("it is empty")

    @classmethod
    def open(cls, path: Path) -> "Document":
        return cls(read_bytes(path, MAX_BYTES), path.name)

    @property
    def original(self) -> "Document":
        """The file with its launchers' prefixes and other programs' lines."""
        # As an attribute it would be a cycle, and keep a large file in memory long after it is read.
        return self

    @cached_property
    def head(self) -> str:
        """The start of the text."""
        return self.content[:_HEAD_BYTES].decode(errors="ignore")

    @cached_property
    def text(self) -> str:
        """With plain line ends and spaces."""
        text = within(MAX_TEXT_BYTES, self.content).decode()
        return text.replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def json_lines(self) -> list[Any]:
        """Each JSON value in the file, in order; none when it does not start as JSON does."""
        return parse_json_values(self.text) if self.starts_as_json else []

    @property
    def starts_as_json(self) -> bool:
        return _JSON_START.match(self.head) is not None

    @cached_property
    def is_json(self) -> bool:
        try:
            return bool(self.json_lines)
        except BrokenJsonError:
            return False

    @property
    def json(self) -> Any:
        """The file's one JSON value, or None."""
        return self.json_lines[0] if len(self.json_lines) == 1 else None

    @property
    def json_keys(self) -> set[str]:
        """The keys of the file's first JSON value, if that is an object."""
        first = self.json_lines[0] if self.json_lines else None
        return set(first) if isinstance(first, dict) else set()


class Excerpt(Document):
    """One program's part of a log: text, or the JSON values that stood in it."""

    def __init__(self, text: str, original: Document, values: Sequence[Any] = ()) -> None:
        self.name, self._original, self.content = original.name, original, text.encode()
        self.text, self.json_lines = text, list(values)

    @property
    def original(self) -> Document:
        return self._original


def parse_json_values(text: str) -> list[Any]:
    """JSON values that follow one another."""
    values, position, filled = [], 0, re.compile(r"\S")
    while start := filled.search(text, position):
        try:
            value, position = decode_json(text, start.start())
        except json.JSONDecodeError as error:
            raise BrokenJsonError(f"the JSON is cut off or not valid: {error}") from None
        values.append(value)
    return values


def decode_json(text: str, start: int) -> tuple[Any, int]:
    """A value and its end. Bare NaN and Infinity are read, as some tools write them."""
    try:
        value, end = _DECODER.raw_decode(text, start)
        # JSON can spell half a character, which nothing could store or export.
        if _HALF_CHARACTER.search(text, start, end):
            value = json.loads(encodable(json.dumps(value, ensure_ascii=False)))
    except RecursionError:
        raise InputError("the JSON is nested too deeply") from None
    except json.JSONDecodeError:
        raise
    except ValueError as error:
        raise InputError(f"the JSON is not valid: {error}") from None
    return value, end


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Of two entries with one key, a parser would drop the first. A repeated setting does no harm."""
    if len(found := dict(pairs)) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        for key, value in pairs:
            if counts[key] > 1 and value != found[key] and (isinstance(value, dict | list) or "/" in key):
                raise InputError(f"the JSON has two entries called {key[:80]!r}")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)
_HALF_CHARACTER = re.compile(r"\\u[dD]")
