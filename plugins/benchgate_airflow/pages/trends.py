"""The sparklines of a page, which reach less far back the more results a night has."""

from collections.abc import Collection

from benchgate.report import HISTORY_RUNS, trends
from benchgate.store import Store

MAX_VALUES = 100_000
MIN_RUNS = 5


def trends_before(
    store: Store, run_id: str, values_a_run: int, series: Collection[str] | None = None
) -> trends.Trends:
    window = min(max(MAX_VALUES // max(values_a_run, 1), MIN_RUNS), HISTORY_RUNS)
    history = store.history(until=run_id, window=window, series=series)
    return trends.of_frame(history[history["run"] != run_id])
