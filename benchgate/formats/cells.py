"""Numbers and dates as people spell them. A column is read one way throughout, or refused as ambiguous."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchgate.errors import InputError

# By decimal mark: the marks that may group thousands.
_GROUPING = {".": "[,' \u00a0\u202f\u2019]", ",": "[.' \u00a0\u202f\u2019]"}
_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([/.-]) ?(\d\d?)\2 ?\d\d")


class CellError(InputError):
    """`position` is that of the cell among those given."""

    def __init__(self, position: int, cause: str) -> None:
        super().__init__(cause)
        self.position = position


def read_numbers(cells: pa.ChunkedArray, separator: str) -> NDArray[np.float64]:
    """A blank cell is NaN."""
    cells = pc.if_else(pc.equal(cells, ""), None, cells)
    try:
        # Spreadsheets separate with semicolons where 1.234 means a thousand, so there it needs a closer look.
        numbers = _spelled(cells, separator) if separator == ";" else cells.cast(pa.float64())
    except pa.ArrowInvalid:
        numbers = _spelled(cells, separator)
    return np.asarray(numbers.to_numpy(), dtype=np.float64)


def _spelled(cells: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    readings, misfits = {}, []
    for mark, group in _GROUPING.items():
        number = rf"^[+-]?((\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)(\{mark}\d*)?|\{mark}\d+)([eE][+-]?\d+)?$"
        misfits.append(pc.index(pc.match_substring_regex(cells, number), False).as_py())
        if misfits[-1] < 0:
            plain = pc.replace_substring(pc.replace_substring_regex(cells, group, ""), mark, ".")
            readings[mark] = plain.cast(pa.float64())
    if not readings:
        row = max(misfits)
        raise CellError(row, f"{cells[row].as_py()!r} is not a number, or not spelled like those above it")
    if len(readings) == 2 and (row := pc.index(pc.equal(*readings.values()), False).as_py()) >= 0:
        text = cells[row].as_py()
        if separator != ";" or "," not in text:
            raise CellError(
                row,
                f"{text!r} could be {readings['.'][row]} or {readings[','][row]}; save the file with commas "
                "between cells, decimal points and no thousands separators",
            )
    return readings.get(",", readings.get("."))


def read_times(texts: Sequence[str]) -> list[datetime | None]:
    """In UTC, which is also taken for a time that names no zone. A blank cell is None."""
    day_first = _day_comes_first(texts)
    times = []
    for position, text in enumerate(texts):
        try:
            times.append(_time(text, day_first) if text else None)
        except (ValueError, OverflowError):
            raise CellError(position, f"{text!r} is not a date; write it like 2026-01-31T02:00:00Z") from None
    return times


def _day_comes_first(texts: Sequence[str]) -> bool:
    dates = {position: m for position, text in enumerate(texts) if (m := _DAY_AND_MONTH.match(text))}
    day_first = [position for position, m in dates.items() if int(m[1]) > 12 or m[2] == "."]
    month_first = [position for position, m in dates.items() if int(m[3]) > 12]
    if day_first and month_first:
        raise CellError(month_first[0], "some dates start with the day, others with the month")
    for position, m in dates.items():
        if not day_first and not month_first and int(m[1]) != int(m[3]):
            cause = f"{texts[position]!r} could start with the day or the month; write it like 2026-01-31"
            raise CellError(position, cause)
    return bool(day_first)


def _time(text: str, day_first: bool) -> datetime:
    if re.fullmatch(r"1\d{9}(\.\d+)?|1\d{12}", text):
        return datetime.fromtimestamp(float(f"{text[:10]}.{text[10:].lstrip('.')}"), UTC)
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        time = _spelled_time(text, day_first and _DAY_AND_MONTH.match(text) is not None)
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _spelled_time(text: str, day_first: bool) -> datetime:
    from dateutil import parser

    def zone(name: str | None, offset: int | None) -> timezone:
        if name and offset is None:
            raise ValueError("a zone's abbreviation is ambiguous")
        return timezone(timedelta(seconds=offset or 0))

    # The parser fills in what a text leaves out, and reads GMT+1 as an hour behind.
    text = re.sub(r"(GMT|UTC)(?=[+-]\d)", "", text)
    first, second = (
        parser.parse(text, dayfirst=day_first, tzinfos=zone, default=datetime(2000 + 4 * n, n, n))
        for n in (1, 3)
    )
    if first != second:
        raise ValueError("not a whole date")
    return first
