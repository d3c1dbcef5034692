"""What commands call a SOURCE: a stored run's id or name, `latest`, or a file of results."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from benchgate import settings
from benchgate.errors import InputError, naming
from benchgate.model import Run
from benchgate.model.records import in_bulk

if TYPE_CHECKING:
    import pandas as pd

    from benchgate.formats.run_file import WholeRun
    from benchgate.model.tolerances import Tolerances
    from benchgate.model.verdicts import Verdict
    from benchgate.store import Store


def is_file(source: str) -> bool:
    """A file comes before a run of the same name, and a folder after it; `latest` is always the run."""
    # Unlike Path's, these calls do not raise on a name that is too long for a file.
    return source != "latest" and os.path.exists(source) and not os.path.isdir(source)  # noqa: PTH110, PTH112


def load_run(source: str) -> Run:
    """A file with several runs gives its last."""
    return load_runs(source)[-1]


def load_runs(source: str) -> list[Run]:
    """Oldest first, and never none."""
    if not is_file(source):
        with store_of(source) as store:
            return [store.load_run(source)]
    from benchgate.formats import read_runs

    with in_bulk():
        return read_runs(Path(source))


def whole_runs(path: Path) -> list[WholeRun]:
    """A file's runs, oldest first, with the tolerances, verdicts and jobs that it holds."""
    from benchgate.formats import parse_whole
    from benchgate.formats.document import Document

    with naming(path), in_bulk():
        return parse_whole(Document.open(path))


def load_verdict(source: str) -> Verdict | None:
    """None for a file, and for a run that is not judged."""
    if is_file(source):
        return None
    from benchgate.store import verdicts

    with store_of(source) as store:
        return verdicts.load(store, source)


def load_history(source: str) -> pd.DataFrame:
    """A file's runs, or the stored history up to that run."""
    return history_and_tolerances(source)[0]


def run_and_tolerances(source: str) -> tuple[Run, Tolerances]:
    """With those that the run carries, from its suites."""
    if not is_file(source):
        with store_of(source) as store:
            return store.load_run(source), store.tolerances(source)
    from benchgate.model.tolerances import DEFAULT

    last = whole_runs(Path(source))[-1]
    return replace(last.run, name=last.run.name or source), last.tolerances or DEFAULT


def history_and_tolerances(source: str) -> tuple[pd.DataFrame, Tolerances]:
    """With those that its last run carries."""
    if not is_file(source):
        with store_of(source) as store:
            return store.history(until=source), store.tolerances(source)
    from benchgate.formats import read_history

    return read_history(Path(source))


@contextmanager
def existing_store() -> Iterator[Store | None]:
    """Judging files must not create a database."""
    url = settings.database_url()
    if url.startswith("sqlite:///") and not Path(url.removeprefix("sqlite:///")).expanduser().exists():
        yield None
        return
    from benchgate.store import Store

    with Store.open() as store:
        yield store


@contextmanager
def store_of(source: str) -> Iterator[Store]:
    """The store in which to look for a source that is no file."""
    from benchgate.store import Store, UnknownRunError

    try:
        with Store.open() as store:
            yield store
    except UnknownRunError as error:
        what = "is a folder, not a file" if os.path.isdir(source) else "is no file"  # noqa: PTH112
        raise InputError(str(error) if source == "latest" else f"{source} {what}, and {error}") from None
