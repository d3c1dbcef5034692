"""Keeping the secrets among a job's variables out of what it writes. Each becomes `${NAME}`."""

from __future__ import annotations

import base64
import bisect
import functools
import json
import os
import re
import select
import sys
import threading
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote, quote_plus, unquote

# Lists the variables that are secret whatever they look like. Child processes inherit it.
_DECLARED = "BENCHGATE_SECRET_NAMES"
# Masking a shorter value would garble numbers and words, and show what it is.
SHORTEST = 6
# `KEY` also names things such as a column to sort by.
_SHORTEST_KEY = 12
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL)S?\d*(_|$)"
    r"|(^|_)(PASS|PAT|AUTH|AUTHORIZATION|COOKIE|WEBHOOK)(_|$)|(API|ACCESS|PRIVATE)_?KEY|_PWD$"
)
_KEY_NAME = re.compile(r"(^|_)KEYS?(_|$)")
# Such values look random, but results must show them.
_PUBLIC_NAME = re.compile(r"(^|_)(VERSION|COMMIT|REVISION|SHA\d*|HASH|BUILD|ID|UUID|HOSTNAME|DEVICES)$")
_PATH = re.compile(r"(~|\.{0,2})/|[A-Za-z]:[\\/]")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_SURE_NAME = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(API|ACCESS|PRIVATE)[_-]?KEY)$"
)
_ASSIGNMENT = re.compile(r"""([\w-]+)=["']?([^\s"']+)""")
_PIPE_BYTES = 2**20


class Mask:
    def __init__(self, variables: Mapping[str, str], declared: Iterable[str] = ()) -> None:
        declared = {*declared, *variables.get(_DECLARED, "").split()}
        self._labels = {
            os.fsencode(form): os.fsencode(f"${{{name}}}")
            for name, value in variables.items()
            for secret in ([value] if name in declared else _secrets(name.upper(), value))
            # A value that was read from a file ends in a newline, which programs drop.
            if len(secret.strip()) >= SHORTEST and name != _DECLARED
            for form in _forms(secret.strip())
        }
        self._ordered = sorted(self._labels)
        self._pattern = re.compile(b"|".join(map(_pattern_of, sorted(self._labels, key=len, reverse=True))))

    def __bool__(self) -> bool:
        return bool(self._labels)

    def data(self, content: bytes) -> bytes:
        return self._pattern.sub(lambda found: self._labels[found[0]], content) if self else content

    def text(self, text: str) -> str:
        return self.data(text.encode(errors="surrogatepass")).decode(errors="surrogatepass")

    def values(self, value: Any) -> Any:
        """Every text in what is about to become JSON."""
        if isinstance(value, dict):
            return {self.values(key): self.values(item) for key, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self.values(item) for item in value]
        return value if value is None or isinstance(value, (int, float)) else self.text(str(value))

    def file(self, path: Path) -> None:
        if self and path.is_file() and (masked := self.data(content := path.read_bytes())) != content:
            # It may be a hard link to a file of the user's.
            path.unlink()
            path.write_bytes(masked)

    @contextmanager
    def appending_to(self, path: Path) -> Iterator[Path]:
        """A path for other processes to write to, whose content reaches `path` masked."""
        if sys.platform == "win32" or not self:
            # Windows has no such pipes, so there a file is masked once it is closed.
            try:
                yield path
            finally:
                self.file(path)
            return
        pipe = path.with_name(f".{uuid.uuid4().hex}.pipe")
        os.mkfifo(pipe, 0o600)
        # Also open for writing, so that it does not end before the first writer comes.
        source = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)
        done, tell_done = os.pipe()
        failures: list[OSError] = []
        try:
            with path.open("ab", buffering=0) as sink:
                relay = threading.Thread(target=self._relay, args=(source, done, sink, failures), daemon=True)
                relay.start()
                try:
                    yield pipe
                finally:
                    os.write(tell_done, b".")
                    relay.join()
        finally:
            pipe.unlink(missing_ok=True)
            for descriptor in (source, done, tell_done):
                os.close(descriptor)
        if failures:
            raise failures[0]

    def _relay(self, source: int, done: int, sink: IO[bytes], failures: list[OSError]) -> None:
        held, last = b"", False
        while not last:
            ready = select.select([source, done], [], [])[0]
            last = done in ready
            held += os.read(source, _PIPE_BYTES) if source in ready else b""
            masked, held = (self.data(held), b"") if last else self.split(held)
            # It goes on reading after a failure, or the writer would hang.
            try:
                while masked and not failures:
                    masked = masked[sink.write(masked) :]
            except OSError as error:
                failures.append(error)

    def split(self, content: bytes) -> tuple[bytes, bytes]:
        """A stream's content so far: masked, and the end that must wait, since a secret may go on from it."""
        starts = range(max(0, len(content) - max(map(len, self._labels))), len(content))
        end = next((at for at in starts if self._begins_a_secret(content[at:])), len(content))
        end = next((it.start() for it in self._pattern.finditer(content) if it.start() < end < it.end()), end)
        return self.data(content[:end]), content[end:]

    def _begins_a_secret(self, start: bytes) -> bool:
        at = bisect.bisect_left(self._ordered, start)
        return at < len(self._ordered) and self._ordered[at].startswith(start)


def current() -> Mask:
    """For this process's variables."""
    return _mask_of(frozenset(os.environ.items()))


def evident_secret(variables: Mapping[str, str], command: str = "") -> str:
    """What in these must not be stored, by its name. A value that only looks random may be a commit."""
    given = [*variables.items(), *_ASSIGNMENT.findall(command)]
    for name, value in ((name, value) for name, value in given if not value.startswith("$")):
        sure = _SURE_NAME.search(name.upper()) or (_SECRET_NAME.search(name.upper()) and _looks_random(value))
        if sure and Mask({"SECRET": value}):
            return str(name)
    passwords = (word for text in (*variables.values(), command) for word in _URL_PASSWORD.findall(text))
    return "the password of a URL" if any("$" not in word[:2] for word in passwords) else ""


def declare(names: Iterable[str]) -> None:
    os.environ[_DECLARED] = " ".join(names)


@functools.lru_cache(maxsize=1)
def _mask_of(variables: frozenset[tuple[str, str]]) -> Mask:
    return Mask(dict(sorted(variables)))


def _secrets(name: str, value: str) -> Iterator[str]:
    for password in _URL_PASSWORD.findall(value):
        yield from (password, unquote(password))
    # A key in base64 may begin with a slash too.
    if _PATH.match(value) and not (_SECRET_NAME.search(name) and _looks_random(value)):
        return
    named = _SECRET_NAME.search(name) or (_KEY_NAME.search(name) and len(value) >= _SHORTEST_KEY)
    if named and not (value.isdigit() and re.search(r"TOKENS(_|$)", name)):
        yield value
    if named or not _PUBLIC_NAME.search(name):
        # Of `Bearer abc` or `--key=abc`, a program may print only the part that counts.
        words = re.split(r"[\s,;&?]+|=(?=[^=])", value)
        for word in (word for word in words if not _PATH.match(word)):
            yield from filter(_looks_random, [word, *re.split(r"""[:@/"']""", word)])


def _looks_random(text: str) -> bool:
    """Whether it has a long run that goes back and forth between digits, capitals and small letters."""
    return any(
        len(re.findall(r"[0-9]+|[A-Z]+[a-z]*|[a-z]+", run)) >= max(5, len(run) / 4)
        for run in re.findall(r"[A-Za-z0-9]{12,}", text)
    )


def _pattern_of(secret: bytes) -> bytes:
    """Digits are no secret where they are part of a figure."""
    return rb"(?<![\d.])%b(?!\.?\d)" % secret if secret.isdigit() else re.escape(secret)


def _escaped(text: str) -> set[str]:
    """As it is, and as Python, JSON, URLs and `sh -x` write it."""
    raw = os.fsencode(text)
    # Python escapes an apostrophe only beside a quotation mark, and JavaScript leaves more of a URL alone.
    forms = {text, repr(text)[1:-1], repr(raw)[2:-1], repr(f'"{text}')[2:-1], repr(b'"' + raw)[3:-1]}
    forms |= {quote_plus(raw), *(quote(raw, safe) for safe in ("", "/", "!'()*")), text.replace("'", r"'\''")}
    for own in (json.dumps(text, ensure_ascii=plain)[1:-1] for plain in (True, False)):
        # PHP also escapes slashes, and Go what HTML would read.
        forms |= {own, own.replace("/", r"\/"), re.sub("[<>&]", lambda it: rf"\u{ord(it[0]):04x}", own)}
    return forms


def _forms(secret: str) -> set[str]:
    """Escaped up to twice, as in a request's body that a log quotes, and in base64."""
    raw = os.fsencode(secret)
    forms = {twice for once in _escaped(secret) for twice in _escaped(once)}
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        whole = encode(raw).decode()
        # The programs `base64` and `openssl` break long lines, and `echo` changes the last group.
        for text in (whole, whole[: len(raw) * 4 // 3]):
            forms |= {text, *("\n".join(re.findall(f".{{1,{width}}}", text)) for width in (64, 76))}
        # Within a longer text, as after `user:`, it may begin at any of a group's three bytes.
        for lead, mixed in enumerate((0, 2, 3)):
            forms.add(encode(bytes(lead) + raw).decode()[mixed : (lead + len(raw)) * 4 // 3])
    return forms
