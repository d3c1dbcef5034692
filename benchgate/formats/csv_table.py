"""The rows of plain CSV as columns of codes and values, and those as runs."""

import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise, starmap
from typing import Any, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import NonNegativeInt, TypeAdapter, ValidationError

from benchgate.errors import CellError, InputError
from benchgate.formats.cell_numbers import read_numbers
from benchgate.formats.csv_columns import require_one_kind_of_work
from benchgate.formats.csv_header import Header
from benchgate.formats.csv_runs import runs_of
from benchgate.formats.document import Document
from benchgate.formats.sheet import Codes, Sheet
from benchgate.model import Result, Run
from benchgate.model.records import copies
from benchgate.model.units import better_for, conversion, is_time
from benchgate_runner.protocol import Scalar, Status

_WHAT = ("benchmark", "case", "provider", "metric", "unit", "better", "status", "reason")
_WHERE = ("host", "device", "device_model", "device_uuid")
_RESULT_COLUMNS = (*_WHAT, *_WHERE, "gated", "definition", "timer", "conditions")
_PLACE = ("host", "device", "device_uuid")
_TEXT_COLUMNS = (*_RESULT_COLUMNS, "run", "time", "launch")

_WHOLE, _CONDITIONS = TypeAdapter(NonNegativeInt), TypeAdapter(dict[str, Scalar])
_KEYWORDS: dict[str, dict[str, Any]] = {
    "better": {"lower": "lower", "higher": "higher", "": None},
    "gated": {"true": True, "false": False, "": True},
    "status": {
        **{status: status for status in (*get_args(Status), "missing")},
        **dict.fromkeys(["", "pass", "passed", "success"], "ok"),
        **dict.fromkeys(["fail", "failed"], "error"),
    },
}


@dataclass(frozen=True)
class Series:
    """Each is a kind of result in a place. A fleet's devices share their kinds."""

    kinds: list[Result]
    kind: Codes
    places: dict[str, NDArray[np.object_]]

    def __len__(self) -> int:
        return len(self.kind)

    def each(self, rule: Callable[[Result], bool]) -> NDArray[np.bool_]:
        return np.array([*map(rule, self.kinds)], bool)[self.kind]

    def results(self, chosen: Codes | slice, **columns: Iterable[Any]) -> list[Result]:
        places = {name: texts[chosen] for name, texts in self.places.items()}
        return copies([*map(self.kinds.__getitem__, self.kind[chosen].data)], **places, **columns)


@dataclass(frozen=True)
class Table:
    """Each row's position in `runs` and in `series`, its launch and its value."""

    runs: list[tuple[str, datetime | None]]
    series: Series
    run: Codes
    result: Codes
    launch: Codes | None
    value: NDArray[np.float64]


def to_runs(table: Table) -> list[Run]:
    cell = table.run.astype(np.int64) * len(table.series) + table.result
    rows = cell.argsort(kind="stable") if table.launch is None else np.lexsort((table.launch, cell))
    cell, launches = cell[rows], table.value[rows]
    samples: tuple[tuple[float, ...], ...] = ()
    if table.launch is not None:
        first = np.flatnonzero(np.diff(cell, prepend=-1) | np.diff(table.launch[rows], prepend=-1))
        values = tuple(launches.tolist())
        samples = tuple(map(values.__getitem__, _stretches(first, len(values))))
        cell = cell[first]
        if len(samples) < len(values):
            launches = np.fromiter(map(statistics.median, samples), np.float64)
    first = np.flatnonzero(np.diff(cell, prepend=-1))
    run, result = np.divmod(cell[first], len(table.series))
    is_ok = table.series.each(lambda kind: kind.status == "ok")[result]
    ends = np.where(is_ok, np.append(first[1:], len(cell)), first)
    doubles = launches.astype("<f8", copy=False).data
    results = table.series.results(
        result,
        launches=(doubles[start:end].tobytes() for start, end in zip(first.data, ends.data, strict=True)),
        samples=(samples[start:end] for start, end in zip(first.data, ends.data, strict=True)),
    )
    by_run = _stretches(run.searchsorted(np.arange(len(table.runs))), len(run))
    return [
        Run(id="", name=name, time=time, results=tuple(results[at]))
        for (name, time), at in zip(table.runs, by_run, strict=True)
    ]


def _stretches(first: Codes, end: int) -> Iterator[slice]:
    return starmap(slice, pairwise([*first.tolist(), end]))


def read_table(document: Document, header: Header) -> Table:
    table = _table_of(Sheet(document, header, _TEXT_COLUMNS, "value"))
    # Arrow would keep the cells' memory for itself.
    pa.default_memory_pool().release_unused()
    return table


def _table_of(sheet: Sheet) -> Table:
    series, result, scale = _series(sheet)
    launch, launch_names = sheet.column("launch", never_blank=True)
    runs, run = runs_of(sheet, result, launch)
    values = _values(sheet, series, result) * scale
    if others := [name for name in sheet.header.names if name not in (*_TEXT_COLUMNS, "value")]:
        require_one_kind_of_work(sheet, others, run.astype(np.int64) * len(series) + result, values)
    return Table(runs, series, run, result, launch if any(launch_names) else None, values)


def _series(sheet: Sheet) -> tuple[Series, Codes, NDArray[np.float64]]:
    """Also each row's position among them, and what takes its value to the first unit of its metric."""
    labels = sheet.labels.filter(_RESULT_COLUMNS)
    kind = _numbered(labels, [name for name in labels.columns if name not in _PLACE])
    kinds: list[Result] = []
    units: dict[tuple[str, str], str] = {}
    scales = []
    rows = _first_rows(kind)
    for row, cells in zip(rows.tolist(), labels.iloc[rows].to_dict("records"), strict=True):
        try:
            one = _result(cells)
        except InputError as error:
            raise sheet.error(row, str(error)) from None
        unit = units.setdefault((one.case, one.metric), one.unit)
        scale = None if unit == one.unit else conversion(one.unit, unit)
        kinds.append(replace(one, unit=unit) if scale else one)
        scales.append(scale or 1.0)
    series = pd.factorize(pd.Series([(one.series_key, one.status) for one in kinds]))[0]
    places = [name for name in _PLACE if name in labels]
    result = pd.factorize(_numbered(labels, places).astype(np.int64) * len(kinds) + series[kind])[0]
    rows = _first_rows(result)
    better = pd.factorize(pd.Series([str(one.better) for one in kinds]))[0].astype(np.int8)[kind]
    if (differs := better != better[rows][result]).any():
        row = int(differs.argmax())
        raise sheet.error(row, f"{kinds[kind[row]].case} is better both lower and higher")
    texts = {name: labels[name].cat for name in places}
    where = {name: own.categories.to_numpy(object)[own.codes.to_numpy()[rows]] for name, own in texts.items()}
    return Series(kinds, kind[rows], where), result.astype(np.int32), np.array(scales)[kind]


def _numbered(labels: pd.DataFrame, names: Sequence[str]) -> Codes:
    """Rows that agree in these columns share a number. Numbers go by appearance."""
    number: Codes = np.zeros(len(labels), np.int64)
    for column in (labels[name].cat for name in names):
        if len(column.categories) > 1:
            number = pd.factorize(number * len(column.categories) + column.codes.to_numpy())[0]
    return number


def _first_rows(number: Codes) -> Codes:
    return np.flatnonzero(np.diff(np.maximum.accumulate(number), prepend=-1))


def _result(cells: dict[Any, Any]) -> Result:
    for name, meanings in _KEYWORDS.items():
        if (word := cells.get(name, "").lower()) not in meanings:
            raise InputError(
                f"{name} is {cells[name]!r}, but must be one of {', '.join(filter(None, meanings))}"
            )
        cells[name] = meanings[word]
    for name in ("case", "metric") if cells["status"] == "ok" else ("case",):
        if not cells[name]:
            raise InputError(f"the {name} is blank")
    cells["benchmark"] = cells.get("benchmark") or cells["case"].partition("[")[0] or cells["case"]
    try:
        version = _WHOLE.validate_python(cells.pop("definition", "") or 1)
        conditions = _CONDITIONS.validate_json(cells.pop("conditions", "") or "{}")
    except ValidationError:
        raise InputError("definition must be a whole number, and conditions a flat JSON object") from None
    if cells["status"] != "ok":
        cells |= {
            "metric": "",
            "unit": "",
            "better": None,
            "reason": cells.get("reason") or "so marked in the file",
        }
    elif cells["gated"]:
        cells["better"] = cells["better"] or better_for(unit := cells["unit"])
        if not cells["better"]:
            raise InputError(
                f"the unit {unit!r} does not say whether lower or higher is better; add a column `better`"
            )
    return Result(**cells, version=version, conditions=conditions)


def _values(sheet: Sheet, series: Series, result: Codes) -> NDArray[np.float64]:
    try:
        values = read_numbers(sheet.numbers, sheet.header.separator)
    except CellError as error:
        raise sheet.error(error.position, f"the value {error}") from None
    ok = series.each(lambda kind: kind.status == "ok")[result]
    time = series.each(lambda kind: is_time(kind.unit))[result]
    for wrong, cause in (
        (ok & ~np.isfinite(values), "is not a number"),
        # Sums of such values would overflow.
        (ok & (np.abs(values) > 1e300), "is too large to be a measurement"),
        (time & (values < 0), "is a negative time"),
    ):
        if wrong.any():
            row = int(wrong.argmax())
            text = sheet.numbers[row].as_py()
            raise sheet.error(row, f"the value {text!r} {cause}; leave out what was not measured")
    return values
