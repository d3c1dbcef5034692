"""A file's content as text, lines or JSON, within stated limits."""

import gzip
import json
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from benchgate.errors import InputError

# Both hold before and after decompression. Only plain CSV may be larger than MAX_TEXT_BYTES.
MAX_BYTES = 2**30
MAX_TEXT_BYTES = 256 * 2**20
MAX_JSON_DEPTH = 100

_HEAD_BYTES = 2**16
# Left to guess among all, the library takes the µ of a lone µs for half of a Chinese character.
_ENCODINGS = ["utf_16", "utf_16_le", "cp1252"]
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_JSON_START = re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\[\]]|null|$))')
_JSON_STRINGS = re.compile(r'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)


class Document:
    """`name` is the file's name. Formats read `text`, `lines`, `json` or `json_lines`."""

    def __init__(self, content: bytes, name: str = "") -> None:
        self.name = name
        self.content = _as_utf8(content)
        if not self.content or self.content.isspace():
            raise InputError("it is empty")

    @classmethod
    def open(cls, path: Path) -> "Document":
        try:
            with path.expanduser().open("rb") as file:
                if file.peek(2).startswith(b"\x1f\x8b"):
                    content = gzip.GzipFile(fileobj=file).read(MAX_BYTES + 1)
                elif path.expanduser().stat().st_size > MAX_BYTES:
                    raise _too_large(MAX_BYTES)
                else:
                    content = file.read(MAX_BYTES + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"the gzip data is cut off or damaged: {error}") from None
        except OSError as error:
            raise InputError(error.strerror) from None
        if len(content) > MAX_BYTES:
            raise _too_large(MAX_BYTES)
        return cls(content, path.name)

    @cached_property
    def head(self) -> str:
        """The start of the text."""
        return self.content[:_HEAD_BYTES].decode(errors="ignore")

    @cached_property
    def text(self) -> str:
        """With plain line ends and spaces, and without terminal colours."""
        if len(self.content) > MAX_TEXT_BYTES:
            raise _too_large(MAX_TEXT_BYTES)
        text = self.content.decode().replace("\r\n", "\n").replace("\r", "\n").replace("\u00a0", " ")
        return _TERMINAL_CODES.sub("", text)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def json_lines(self) -> list[Any]:
        """Each JSON value in the file, in order; none when it does not start as JSON does."""
        return parse_json_values(self.text) if _JSON_START.match(self.head) else []

    @property
    def json(self) -> Any:
        """The file's one JSON value, or None."""
        return self.json_lines[0] if len(self.json_lines) == 1 else None

    @property
    def json_keys(self) -> set[str]:
        """The keys of the file's first JSON value, if that is an object."""
        first = self.json_lines[0] if self.json_lines else None
        return set(first) if isinstance(first, dict) else set()

    def why_unknown(self, tried: Sequence[str]) -> str:
        start = self.head.strip().splitlines()[0][:60] if self.head.strip() else ""
        return f"not in a known format (tried {', '.join(tried)}); it starts with {start!r}"


def parse_json_values(text: str) -> list[Any]:
    """JSON values that follow one another. Bare NaN and Infinity are read, as some tools write them."""
    brackets = re.sub(r"[^\[\]{}]+", "", _JSON_STRINGS.sub("", text))
    if any(depth > MAX_JSON_DEPTH for depth in accumulate(1 if b in "[{" else -1 for b in brackets)):
        raise InputError(f"JSON nested deeper than the limit of {MAX_JSON_DEPTH}")
    decoder, filled = json.JSONDecoder(), re.compile(r"\S")
    values, position = [], 0
    while start := filled.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            raise InputError(f"the JSON is cut off or not valid: {error}") from None
        values.append(value)
    return values


def _as_utf8(content: bytes) -> bytes:
    if content.isascii():
        return content
    try:
        return content.decode("utf-8-sig").encode()
    except UnicodeDecodeError:
        import charset_normalizer

        text = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS).best()
        if text is None:
            raise InputError(
                "not text in a known encoding; save a workbook as CSV, and text as UTF-8"
            ) from None
        return str(text).encode()


def _too_large(limit: int) -> InputError:
    return InputError(f"larger than the limit of {limit // 2**20} MiB")
