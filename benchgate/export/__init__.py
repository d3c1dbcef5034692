"""Writing runs out: as a table for other programs, or whole for another benchgate."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchgate import sources
from benchgate.errors import InputError
from benchgate.export import table, writers
from benchgate.formats import naming, run_file
from benchgate.formats.document import Document
from benchgate.formats.run_file import WholeRun

RUN_FILE = "benchgate"


def export(references: Sequence[str], output: Path) -> int:
    """Write every run of the sources in the format that the file's extension names, and count them."""
    kind = output.suffix.lower().removeprefix(".")
    if kind == RUN_FILE:
        wholes = [whole for reference in references for whole in _whole_runs(reference)]
        _replace(output, run_file.pack(wholes))
        return len(wholes)
    if kind not in writers.BY_EXTENSION:
        known = ", ".join(f".{name}" for name in (*writers.BY_EXTENSION, RUN_FILE))
        raise InputError(f"{output}: the extension chooses the format, and must be one of {known}")
    runs = {run.id: run for reference in references for run in sources.load_runs(reference)}
    _replace(output, writers.BY_EXTENSION[kind](table.launch_table(list(runs.values()))))
    return len(runs)


def _whole_runs(source: str) -> list[WholeRun]:
    if not sources.is_file(source):
        from benchgate.store import transfer

        with sources.store_of(source) as store:
            return [transfer.take(store, source)]
    with naming(Path(source)):
        if run_file.recognise(document := Document.open(Path(source))):
            return run_file.read_whole(document)
    return [WholeRun(run=run) for run in sources.load_runs(source)]


def _replace(path: Path, content: bytes) -> None:
    """A full disk must not cost the file that was there."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
