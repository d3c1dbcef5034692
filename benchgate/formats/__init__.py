"""Files of results, recognised by content.

A format is a module with `recognise(document) -> bool` and `read(document) -> list[Run]`. `read` leaves
ids empty and raises InputError with the cause; the ids and the file's name are added here.
Of a log, a format sees one job's output at a time, without launchers' prefixes.
"""

import hashlib
import reprlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from benchgate.errors import InputError, naming, suggest
from benchgate.formats import jobs, logs, unknown
from benchgate.formats.collect import with_params
from benchgate.formats.document import Document, parse_json_values
from benchgate.model import HostRecord, Result, Run

if TYPE_CHECKING:
    import pandas as pd

    from benchgate.formats.run_file import WholeRun
    from benchgate.model.tolerances import Tolerances

ENTRY_POINT_GROUP = "benchgate.formats"
_AT_ONCE = 1024

# In the order in which they are tried.
BUILT_IN = {
    "csv": "benchgate.formats.plain_csv",
    "benchgate": "benchgate.formats.run_file",
    "benchgate-json": "benchgate.formats.own_json",
    "google-benchmark": "benchgate.formats.google_benchmark",
    "pytest-benchmark": "benchgate.formats.pytest_benchmark",
    "hyperfine": "benchgate.formats.hyperfine",
    "nvbench": "benchgate.formats.nvbench",
    "nvbandwidth": "benchgate.formats.nvbandwidth",
    "vllm": "benchgate.formats.vllm",
    "aiperf": "benchgate.formats.aiperf",
    "guidellm": "benchgate.formats.guidellm",
    "flaggems": "benchgate.formats.flaggems",
    "cutlass": "benchgate.formats.cutlass",
    "trtexec": "benchgate.formats.trtexec",
    "nccl-tests": "benchgate.formats.nccl_tests",
    "perftest": "benchgate.formats.perftest",
    "superbench": "benchgate.superbench.reader",
}


class UnknownFormatError(InputError):
    """No format recognises the file."""


class _Found(NamedTuple):
    entry: EntryPoint
    # By the job's source.
    outputs: dict[str, Document]


def read_runs(path: Path) -> list[Run]:
    """The runs in a file, oldest first."""
    with naming(path):
        return parse(Document.open(path))


def read_history(path: Path) -> tuple["pd.DataFrame", "Tolerances"]:
    """A row for each run, series, host and device in a file, and the tolerances that its last run carries."""
    from benchgate.formats import csv_table, history, plain_csv
    from benchgate.model.tolerances import DEFAULT

    with naming(path):
        if plain_csv.is_bare(document := Document.open(path)):
            return history.from_table(csv_table.read_table(document, plain_csv.header_of(document))), DEFAULT
        wholes = parse_whole(document)
        return history.from_runs([whole.run for whole in wholes]), wholes[-1].tolerances or DEFAULT


def parse_whole(document: Document) -> list["WholeRun"]:
    """A document's runs, with the tolerances, verdicts and jobs that only a run file holds."""
    from benchgate.formats import run_file

    if not run_file.recognise(document):
        return [run_file.WholeRun(run=run) for run in parse(document)]
    # `import` takes whatever a store could hold, but these cannot be judged.
    wholes = run_file.read_whole(document)
    if not any(whole.run.results or whole.run.hosts for whole in wholes):
        raise InputError("the run file holds no results")
    if not all(result.case for whole in wholes for result in whole.run.results):
        raise InputError("the run file is damaged: a case has no name")
    return wholes


def parse(document: Document, format_name: str = "") -> list[Run]:
    """The runs in a document, which must be in the named format if one is named."""
    found, failed_hosts = _format_of(document, format_name)
    by_format = [_read_jobs(*each) for each in found]
    runs = by_format[0]
    if len(by_format) > 1:
        results = tuple(result for own in by_format for result in _only(own).results)
        runs = [replace(runs[0], id="", results=results)]
    if failed_hosts:
        runs[-1] = replace(runs[-1], id="", results=(*runs[-1].results, *failed_hosts))
    if not any(run.results or run.hosts for run in runs):
        raise InputError(f"it is in the {found[0].entry.name} format, but holds no results")
    return [run if run.id else identified(_with_hosts(_numbered(run))) for run in runs]


def is_known(document: Document) -> bool:
    try:
        _format_of(document, "")
    except UnknownFormatError:
        return False
    return True


def identified(run: Run) -> Run:
    """The run with an id that follows from what it holds, so that storing it twice stores it once."""
    header = (run.name, run.time and run.time.isoformat(), sorted(run.hosts))
    # The text of the header with a list of the results at its end, piece by piece.
    digest = hashlib.sha256(f"{repr(header)[:-1]}, [".encode())
    for start in range(0, len(run.results), _AT_ONCE):
        some = run.results[start : start + _AT_ONCE]
        listed = repr([(r.series_key, r.host, r.device, r.status, r.launches) for r in some])
        digest.update(f"{', ' if start else ''}{listed[1:-1]}".encode())
    digest.update(b"])")
    return replace(run, id=digest.hexdigest()[:16])


def check_format_name(name: str) -> None:
    known = [entry.name for entry in _formats()]
    if name not in known:
        raise InputError(f"unknown format {name!r}.{suggest(name, known, 'Known:')}")


def _formats() -> Iterator[EntryPoint]:
    """Lazy, since looking through the installed packages takes longer than reading most files."""
    yield from (EntryPoint(name, module, ENTRY_POINT_GROUP) for name, module in BUILT_IN.items())
    yield from entry_points(group=ENTRY_POINT_GROUP)


def _format_of(document: Document, wanted: str) -> tuple[list[_Found], list[Result]]:
    """A log may hold the output of several tools. Also gives its hosts that failed."""
    if not jobs.is_bare(document) and (found := _in_log(log := jobs.Log(document), document, wanted)):
        return found, log.failed_hosts()
    for entry in (entry for entry in _formats() if wanted in ("", entry.name)):
        if _recogniser(entry)(document):
            return [_Found(entry, {"": document})], []
    start = (document.head.strip().splitlines() or [""])[0][:60]
    what = f"the format {wanted}" if wanted else "a known format"
    advice = unknown.advice(logs.clean(document.head))
    raise UnknownFormatError(f"not in {what}; it starts with {start!r}. {advice}")


def _in_log(log: jobs.Log, document: Document, wanted: str) -> list[_Found]:
    formats, found = _formats(), []
    for entries in (islice(formats, len(BUILT_IN)), formats):
        for entry in (entry for entry in entries if wanted in ("", entry.name)):
            for reading in (jobs.Output.as_text, jobs.Output.as_json):
                if outputs := log.jobs(reading, _recogniser(entry)):
                    found.append(_Found(entry, outputs))
                    # nccl-tests may write a table and JSON of the same figures.
                    break
        if found:
            break
    for output in log.outputs.values():
        output.require_whole()
    if document.starts_as_json and not found:
        parse_json_values(document.text)
    return found


def _recogniser(entry: EntryPoint) -> jobs.Recognise:
    try:
        recognise: jobs.Recognise = entry.load().recognise
    except Exception as error:
        raise InputError(f"the installed format {entry.name} could not be loaded: {error}") from error
    return recognise


def _read_jobs(entry: EntryPoint, outputs: dict[str, Document]) -> list[Run]:
    if len(outputs) == 1:
        return _read(entry, outputs[""])
    by_source = {}
    for source, output in outputs.items():
        with naming(source or "the lines without a prefix"):
            by_source[source] = _only(_read(entry, output))
    return [jobs.side_by_side(by_source)]


def _only(runs: list[Run]) -> Run:
    if len(runs) > 1:
        raise InputError(f"one part of the log holds {len(runs)} runs; give it a file of its own")
    return runs[0]


def _read(entry: EntryPoint, document: Document) -> list[Run]:
    try:
        runs: list[Run] = entry.load().read(document)
        for result in (result for run in runs for result in run.results):
            _check_texts(result)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"not laid out as {entry.name} files are: {cause}") from error
    return runs


def _numbered(run: Run) -> Run:
    """Whatever the format, no two values of a run share a series and a device."""
    if len({*map(attrgetter("series_key", "host", "device", "device_uuid"), run.results)}) == len(
        run.results
    ):
        return run
    counts: Counter[tuple[str, ...]] = Counter()
    results = []
    for result in run.results:
        counts[key := (result.series_key, *result.location)] += result.status == "ok"
        results.append(with_params(result, {"entry": counts[key]}) if counts[key] > 1 else result)
    return replace(run, results=tuple(results))


def _check_texts(result: Result) -> None:
    """JSON can hold anything where a name belongs."""
    for text in (result.benchmark, result.case, result.host, result.device_model, result.unit, result.reason):
        if not isinstance(text, str):
            raise TypeError(f"{reprlib.repr(text)} stands where a text belongs")
    if result.params and any(isinstance(value, list | dict) for value in result.params.values()):
        raise TypeError("a parameter has several values")
    if not result.case:
        raise ValueError("a case has no name")


def _with_hosts(run: Run) -> Run:
    named = dict.fromkeys((result.host for result in run.results), HostRecord())
    return replace(run, hosts={**named, **run.hosts})
