"""Dates as people spell them. A column is read one way throughout, or refused as ambiguous."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone

from benchgate.errors import CellError

_DAY_AND_MONTH = re.compile(r"(?:[A-Za-z]+,? )?(\d\d?)([/.-]) ?(\d\d?)\2 ?\d\d")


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
