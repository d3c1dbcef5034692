"""Writing runs out: as a table for other programs, or whole for another benchgate."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from benchgate import sources
from benchgate.errors import InputError, naming
from benchgate.export import appending, junit, prometheus, table, writers
from benchgate.formats import run_file
from benchgate.formats.run_file import WholeRun
from benchgate.grouping import grouped
from benchgate.model import Run
from benchgate.report.arranging import AS_MEASURED, Arrangement

if TYPE_CHECKING:
    from benchgate.store import Store

RUN_FILE = "benchgate"
JUNIT = "xml"
PROMETHEUS = "prom"


def export(
    references: Sequence[str], output: Path, *, append: bool = False, arrangement: Arrangement = AS_MEASURED
) -> int:
    """Write every run of the sources in the format that the file's extension names, and count them.

    Without a source it is the newest run of each suite.
    """
    kind = check_output(output, append=append)
    if kind == RUN_FILE and arrangement != AS_MEASURED:
        raise InputError(f"{output} takes whole runs, which cannot be sorted or cut")
    read = {source: _read(source, kind) for source in references or _newest_stored()}
    found = [*{whole.run.id: whole for own in read.values() for whole in own}.values()]
    if kind == PROMETHEUS:
        if len(unnamed := [source for source, own in read.items() if not own[-1].run.suite]) > 1:
            raise InputError(
                f"{unnamed[0]} and {unnamed[1]} name no suite, so one would replace the other in {output}"
            )
        # A series has one value.
        found.sort(key=lambda whole: whole.run.time or datetime.min.replace(tzinfo=UTC))
        found = [*{whole.run.suite: whole for whole in found}.values()]
    arrangement.require_key([whole.run for whole in found])
    _write(
        [whole.model_copy(update={"run": arrangement.apply(whole.run)}) for whole in found], output, append
    )
    return len(found)


def write_stored(store: Store, run: Run, output: Path, *, append: bool) -> None:
    """A table holds the results of `run`, which may be sorted or cut."""
    _write([_stored(store, run.id, check_output(output, append=append), run)], output, append)


def check_output(output: Path, *, append: bool) -> str:
    """The file's format. What can be wrong with the file is found here, before a run that would fill it."""
    kind = output.suffix.lower().removeprefix(".")
    if kind not in (known := (*writers.BY_EXTENSION, JUNIT, PROMETHEUS, RUN_FILE)):
        listed = ", ".join(f".{name}" for name in known)
        raise InputError(f"{output}: the extension chooses the format, and must be one of {listed}")
    if append and kind not in appending.KINDS:
        raise InputError(f"{output}: only .csv and .jsonl files can be appended to")
    if not output.parent.is_dir() or output.is_dir():
        raise InputError(f"{output}: {os.strerror(errno.EISDIR if output.is_dir() else errno.ENOENT)}")
    if append and kind == "csv":
        appending.columns_of(output)
    return kind


def _newest_stored() -> list[str]:
    """Neither an experiment nor a run that is still going may take the place of last night's verdict."""
    with sources.existing_store() as store:
        found: list[str] = []
        for runs in grouped(store.runs() if store else (), lambda run: run.suite).values():
            preferred = sorted(runs, key=lambda run: not run.in_history)
            found += islice((run.id for run in preferred if store and not _is_running(store, run)), 1)
    if not found:
        raise InputError("no finished run is stored; name a SOURCE")
    return found


def _is_running(store: Store, run: Run) -> bool:
    from benchgate.store import verdicts

    verdict = verdicts.load(store, run.id)
    return bool(store.unfinished([run.id]) or (verdict and verdict.has("pending")))


def _read(source: str, kind: str) -> list[WholeRun]:
    if not sources.is_file(source):
        with sources.store_of(source) as store:
            return [_stored(store, source, kind)]
    return sources.whole_runs(Path(source))


def _stored(store: Store, reference: str, kind: str, run: Run | None = None) -> WholeRun:
    from benchgate.store import transfer, verdicts

    if kind == RUN_FILE:
        return transfer.take(store, reference)
    verdict = verdicts.load(store, reference, whole=kind == PROMETHEUS)
    return WholeRun(run=run or store.load_run(reference), verdict=verdict)


def _write(wholes: Sequence[WholeRun], output: Path, append: bool) -> None:
    kind, runs = check_output(output, append=append), [whole.run for whole in wholes]
    if kind == RUN_FILE:
        _replace(output, run_file.pack(wholes))
    elif writer := {JUNIT: junit.document, PROMETHEUS: prometheus.document}.get(kind):
        _replace(output, writer(runs, {whole.run.id: whole.verdict for whole in wholes}))
    elif append:
        # Earlier runs in the file may have had the same names.
        with naming(output):
            appending.append(table.launch_table(runs, by_id=True), output, kind, _replace)
    else:
        _replace(output, writers.BY_EXTENSION[kind](table.launch_table(runs)))


def _replace(path: Path, content: bytes) -> None:
    """A full disk must not cost the file that was there."""
    with naming(path), tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(content)
        draft.replace(path)
