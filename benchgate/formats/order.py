"""The order of runs that do not say when they were measured."""

import graphlib
import re
from collections.abc import Sequence

import numpy as np

from benchgate.errors import InputError
from benchgate.formats.sheet import Codes


def natural(name: str) -> list[str]:
    """A sort key that puts run2 before run10."""
    return [part.zfill(40) if n % 2 else part for n, part in enumerate(re.split(r"(\d+)", name))]


def by_name(names: Sequence[str]) -> list[int] | None:
    """The positions of the names in order, if they are ISO dates or differ in just one number."""
    keys = [natural(name) for name in names]
    if len(set(map(len, keys))) > 1:
        return None
    varying = [n for n, parts in enumerate(zip(*keys, strict=True)) if len(set(parts)) > 1]
    dates = all(re.match(r"\D*\d{4}-\d\d-\d\d", name) for name in names)
    if all(n % 2 for n in varying) and (dates or len(varying) <= 1):
        return sorted(range(len(names)), key=keys.__getitem__)
    return None


def by_rows(count: int, run: Codes, series: Codes) -> list[int]:
    """The order in which all series list the runs. The arrays hold each pair once, in the file's order."""
    rows = np.argsort(series, kind="stable")
    run, follows = run[rows], np.diff(series[rows]) == 0
    earlier, later = run[:-1][follows], run[1:][follows]
    if (earlier < later).all():
        return list(range(count))
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(range(count), ()))
    for one, other in sorted(set(zip(earlier.tolist(), later.tolist(), strict=True))):
        sorter.add(other, one)
    try:
        return list(sorter.static_order())
    except graphlib.CycleError:
        raise InputError("its cases list the runs in different orders; give every run a `time`") from None
