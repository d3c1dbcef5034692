"""Which rows of plain CSV make a run, and in which order the runs were measured."""

import graphlib
import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from benchgate.errors import CellError, InputError
from benchgate.formats.cell_times import read_times
from benchgate.formats.sheet import Codes, Sheet
from benchgate.text import natural


def runs_of(sheet: Sheet, series: Codes, launch: Codes) -> tuple[list[tuple[str, datetime | None]], Codes]:
    """The runs, and each row's position among them. They go by their earliest time, else by names or rows."""
    time, texts = sheet.column("time")
    try:
        times = read_times(texts)
    except CellError as error:
        raise sheet.error(int((time == error.position).argmax()), f"the time {error}") from None
    run, names = sheet.column("run", never_blank=True)
    if names == [""] and len(texts) > 1 and _each_time_is_a_run(time, series, launch):
        run, names = sheet.column("time", never_blank=True)
    starts: list[datetime | None] = [None] * len(names)
    for one, at in _distinct(run, time).tolist():
        starts[one] = min(filter(None, [starts[one], times[at]]), default=None)
    if all(starts):
        order = sorted(range(len(names)), key=lambda one: starts[one] or datetime.min)
    else:
        order = _by_name(names) or _by_rows(run, series)
    return [(names[one], starts[one]) for one in order], np.argsort(order).astype(np.int32)[run]


def _distinct(*columns: Codes) -> Codes:
    """Each combination once, in order of appearance."""
    return pd.DataFrame(dict(enumerate(columns)), copy=False).drop_duplicates().to_numpy()


def _each_time_is_a_run(time: Codes, series: Codes, launch: Codes) -> bool:
    """Without a run column, times either tell runs apart or say when each case or launch was measured."""
    pairs, count = len(_distinct(time, series)), int(series.max()) + 1
    if pairs == count or pairs == len(_distinct(launch, series)) == len(_distinct(launch, series, time)):
        return False
    if pairs > count * (int(time.max()) + 1) / 2:
        return True
    raise InputError("the times do not show which rows belong to one run; add a column `run`")


def _by_name(names: Sequence[str]) -> list[int] | None:
    """The positions of the names in order, if they are ISO dates or differ in just one number."""
    if len({re.sub(r"\d+", "0", name) for name in names}) > 1:
        return None
    keys = [natural(name) for name in names]
    varying = sum(len(set(parts)) > 1 for parts in zip(*keys, strict=False))
    dates = all(re.match(r"\D*\d{4}-\d\d-\d\d", name) for name in names)
    return sorted(range(len(names)), key=keys.__getitem__) if dates or varying <= 1 else None


def _by_rows(run: Codes, series: Codes) -> list[int]:
    """The order in which all series list the runs."""
    pairs = _distinct(run, series)
    run, series = pairs[np.argsort(pairs[:, 1], kind="stable")].T
    follows = np.diff(series) == 0
    earlier, later, runs = run[:-1][follows], run[1:][follows], range(run.max() + 1)
    if (earlier < later).all():
        return list(runs)
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(runs, ()))
    for one, other in sorted(_distinct(earlier, later).tolist()):
        sorter.add(other, one)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        raise InputError("its cases list the runs in different orders; give every run a `time`") from None
