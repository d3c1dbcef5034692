"""The earlier values that a report draws beside each figure."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from benchgate.model import Run
from benchgate.report.cases import case_rows

if TYPE_CHECKING:
    import pandas as pd

# By series key: the median over devices in each earlier run, oldest first.
Trends = dict[str, list[float]]


def of_frame(history: pd.DataFrame) -> Trends:
    medians = history.groupby(["series", "run_index"], observed=True)["value"].median()
    by_series = medians.groupby(level="series", observed=True)
    return {str(key): values.tolist() for key, values in by_series}


def of_runs(runs: Sequence[Run]) -> Trends:
    trends: Trends = {}
    for run in runs:
        for row in case_rows(run):
            for figure in row.figures.values():
                trends.setdefault(figure.first.series_key, []).append(figure.value)
    return trends
