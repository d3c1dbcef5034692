"""Appending to a job's events.jsonl."""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from pathlib import Path

from benchgate_runner import masking
from benchgate_runner.protocol import Event, Started


class EventLog:
    """Raises FileExistsError if the job has had a runner: a job runs once, however often it is started."""

    def __init__(self, path: Path, *, go_on: bool = False) -> None:
        """`go_on` is for a runner that has replaced itself."""
        earlier = path.read_bytes().splitlines() if go_on else []
        # Unbuffered, so that a crash loses no finished result and a forked child inherits no pending one.
        self._file = path.open("ab" if go_on else "xb", buffering=0)
        self._started = time.monotonic() - (json.loads(earlier[-1])["elapsed_s"] if earlier else 0)
        self._count = len(earlier)

    @property
    def elapsed_s(self) -> float:
        return time.monotonic() - self._started

    def write(self, event: Event) -> None:
        header = {
            "type": type(event).__name__.lower(),
            "seq": self._count,
            "elapsed_s": round(self.elapsed_s, 3),
        }
        fields = asdict(event)
        # Devices and versions are read from the machine, and must stay as they are.
        if (mask := masking.current()) and not isinstance(event, Started):
            fields = {name: mask.values(value) for name, value in fields.items()}
        text = json.dumps(header | fields, ensure_ascii=False, default=str, separators=(",", ":"))
        # A file's name that is not UTF-8 has lone surrogates, for which the controller would refuse the line.
        line = f"{text}\n".encode(errors="replace")
        if self._file.write(line) != len(line):
            raise OSError("the disk that holds the job is full")
        self._count += 1

    def close(self) -> None:
        self._file.close()
