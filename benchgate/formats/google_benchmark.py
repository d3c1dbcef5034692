"""Google Benchmark's JSON. Repetitions share a process, so they are the samples of one launch."""

import re
from typing import Any

from benchgate.formats.collect import Collector, time_of
from benchgate.formats.document import Document
from benchgate.model import Result, Run

_RATES = {"bytes_per_second": "B/s", "items_per_second": "items/s"}
_BOOKKEEPING = {
    "family_index",
    "per_family_instance_index",
    "repetitions",
    "repetition_index",
    "threads",
    "iterations",
}


def recognise(document: Document) -> bool:
    return {"context", "benchmarks"} <= document.json_keys


def read(document: Document) -> list[Run]:
    collector = Collector()
    for report in document.json_lines:
        collector.next_launch()
        for name, records in _by_case(report["benchmarks"]).items():
            host = report["context"].get("host_name") or ""
            _add(collector, Result(benchmark=name.partition("/")[0], case=name, host=host), records)
    return collector.runs(time=time_of(document.json_lines[0]["context"].get("date")))


def _by_case(records: list[dict[str, Any]]) -> dict[str, list[dict[str, Any]]]:
    """Each case's repetitions or, where only aggregates were reported, their median or else their mean."""
    names = {record["name"] for record in records}
    kinds: dict[str, dict[str, list[dict[str, Any]]]] = {}
    for record in records:
        name, aggregate = _name_and_aggregate(record, names)
        if aggregate in ("", "median", "mean"):
            kinds.setdefault(name, {}).setdefault(aggregate, []).append(record)
    return {name: found.get("") or found.get("median") or found["mean"] for name, found in kinds.items()}


def _name_and_aggregate(record: dict[str, Any], names: set[str]) -> tuple[str, str]:
    name = record["name"]
    if record.get("run_type") == "iteration":
        return name, ""
    if "aggregate_name" in record:
        return record.get("run_name") or name.rpartition("_")[0], record["aggregate_name"]
    # Old files mark aggregates only by a suffix, which a benchmark's own name may have too.
    base, _, suffix = name.rpartition("_")
    repeated = {f"{base}_mean", f"{base}_stddev"} <= names and (
        base in names or re.fullmatch("mean|median|stddev|cv", suffix)
    )
    is_aggregate = repeated or record.get("run_type") == "aggregate" or suffix in ("BigO", "RMS")
    return (base, suffix) if is_aggregate else (name, "")


def _add(collector: Collector, case: Result, records: list[dict[str, Any]]) -> None:
    for record in records:
        if record.get("error_occurred"):
            collector.fail(case, "error", record.get("error_message") or "an error occurred")
        elif record.get("skipped"):
            collector.fail(case, "unsupported", record.get("skip_message") or "skipped")
        else:
            time_unit = record.get("time_unit", "ns")
            collector.add(case, "real_time", time_unit, record["real_time"], gated=True)
            for name, value in record.items():
                if type(value) in (int, float) and name != "real_time" and name not in _BOOKKEEPING:
                    collector.add(
                        case, name, time_unit if name == "cpu_time" else _RATES.get(name, ""), value
                    )
