import csv
import gzip
import statistics
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchgate.errors import InputError
from benchgate.formats import document, history, parse, read_history, read_runs
from benchgate.formats.document import Document
from benchgate.model.units import better_for, conversion

CLEAN = """run,time,case,metric,unit,value
b,2026-01-14T02:00:00Z,größe,time,ms,1234.5
a,2026-01-13T02:00:00Z,größe,time,ms,0.25
a,2026-01-13T02:00:00Z,copy,rate,GB/s,12
"""
SEMICOLONS = CLEAN.replace(",", ";").replace("0.25", "0,25")


def runs_of(text):
    return parse(Document(text if isinstance(text, bytes) else text.encode()))


def with_dates(pattern):
    text = CLEAN
    for day in (13, 14):
        text = text.replace(f"2026-01-{day}T02:00:00Z", pattern.format(day))
    return text


def test_runs_come_oldest_first_with_directions_from_units():
    first, last = runs_of(CLEAN)
    assert (first.name, first.time, last.name) == ("a", datetime(2026, 1, 13, 2, tzinfo=UTC), "b")
    assert [(r.case, r.better, r.value) for r in first.results] == [
        ("größe", "lower", 0.25),
        ("copy", "higher", 12),
    ]


def test_rows_of_a_launch_are_its_samples_and_otherwise_launches():
    rows = ["x,t,s,1,9", "x,t,s,5,10", "x,t,s,2,9", "x,t,s,30,9"]
    [result] = runs_of("\n".join(["case,metric,unit,value,launch", *rows]))[0].results
    assert (result.launches, result.samples) == ((2, 5), ((1, 2, 30), (5,)))
    [result] = runs_of("\n".join(["case,metric,unit,value,note", *rows]))[0].results
    assert result.launches == (1, 5, 2, 30)


SAME = {
    "byte-order mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without its mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "windows line ends": CLEAN.replace("\n", "\r\n"),
    "mac line ends": CLEAN.replace("\n", "\r"),
    "decimal commas": SEMICOLONS.replace("1234.5", "1234,5"),
    "thousands points": SEMICOLONS.replace("1234.5", "1.234,5"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("copy", '"copy"'),
    "header case": CLEAN.replace("case,metric", "Case ,METRIC"),
    "title": "Nightly results, by case\n\n" + CLEAN,
    "blank rows": CLEAN.replace("\na", "\n  \n,,,,,\na") + ",,,,,\n",
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "day first": with_dates("{}/01/2026 02:00"),
    "month first": with_dates("1/{}/2026 2:00 AM"),
    "dotted date": with_dates("{}.01.2026 02:00"),
    "named month": with_dates("{} Jan 2026 03:00 GMT+1"),
    "offset": with_dates("2026-01-{} 07:30:00+05:30"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_spreadsheets_spelling_reads_as_the_clean_file(name):
    assert runs_of(SAME[name]) == runs_of(CLEAN)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("0.25", "n/a"), "line 3: the value 'n/a' is not a number"),
        (CLEAN.replace("0.25", "nan"), "line 3: the value 'nan' is not a number"),
        ("title\n\n" + CLEAN.replace("0.25", ""), "line 5: the value '' is not a number"),
        (CLEAN.replace("0.25", "-1"), "line 3: the value '-1' is a negative time"),
        (CLEAN.replace("0.25", "1.7e308"), "line 3: the value '1.7e308' is too large"),
        ('case,metric,unit,value\nx,t,s,"1,234"', "'1,234' could be 1234.0 or 1.234"),
        ("case;metric;unit;value\nx;t;s;1.234", "'1.234' could be 1.234 or 1234.0"),
        (CLEAN.replace("2026-01-14T02:00:00Z", "01/02/2026"), "could start with the day or the month"),
        (with_dates("2026-01-{} 02:00 CST"), "is not a date"),
        (with_dates("{}"), "is not a date"),
        (CLEAN.replace("GB/s", "points"), "line 4: the unit 'points' does not say"),
        (CLEAN.replace("copy", ""), "line 4: the case is blank"),
        (CLEAN.replace("\nb", "\n"), "line 2: the run is blank"),
        (CLEAN.replace("unit", "units"), "needs a column called unit"),
        (CLEAN.replace("time,case", "value,case"), "two columns called value"),
        (CLEAN[:-10], "is the file cut off"),
        (CLEAN.splitlines()[0], "no rows"),
        ("case,metric,unit,value,better\nx,t,s,1,lower\nx,t,s,1,higher", "both lower and higher"),
        (
            "time,case,metric,unit,value\n"
            + "".join(f"2026-01-0{n + 1},{c},t,s,1\n" for n, c in enumerate("aabb")),
            "add a column `run`",
        ),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        runs_of(text)


def test_microseconds_as_excel_on_windows_saves_them():
    [run] = runs_of("case;metric;unit;value\r\ngemm;latency;µs;1,25\r\n".encode("cp1252"))
    assert (run.results[0].unit, run.results[0].value) == ("µs", 1.25)


def test_without_a_run_column_times_make_runs_only_if_cases_repeat():
    header = "time,case,metric,unit,value\n"
    assert len(runs_of(header + "2026-01-01,a,t,s,1\n2026-01-02,a,t,s,1")) == 2
    assert len(runs_of(header + "2026-01-01,a,t,s,1\n2026-01-02,b,t,s,1")) == 1


def test_a_run_keeps_its_id_when_the_file_grows():
    grown = runs_of(CLEAN + "c,2026-01-15,copy,rate,GB/s,11\n")
    assert [run.id for run in grown[:2]] == [run.id for run in runs_of(CLEAN)]
    assert runs_of(CLEAN.replace("0.25", "0.26"))[0].id != grown[0].id


def test_directions_of_units():
    for better, units in {
        "lower": "ns µs ms seconds B MiB ns/op ms/token J",
        "higher": "GB/s Gb/sec GFLOP/s TFLOPS qps images/s IOPS MiB/s/rank 1/s MB/hr",
        None: "% ratio W score ms/s bytes/cycle instructions/cycle GB/J J/s",
    }.items():
        assert {unit: better_for(unit) for unit in units.split()} == dict.fromkeys(units.split(), better)


@pytest.mark.parametrize(
    ("source", "target", "factor"),
    [
        ("ms", "µs", 1000),
        ("mJ", "J", 0.001),
        ("J/token", "mJ/token", 1000),
        ("GiB/s", "MB/sec", 1073.741824),
        ("Gb/s", "Mb/s", 1000),
        ("ops/ms", "ops/s", 1000),
        ("TFLOPS", "GFLOP/s", 1000),
        ("Gb/s", "GB/s", None),
        ("J", "W", None),
        ("ms/op", "ms", None),
    ],
)
def test_units_convert_only_within_their_kind(source, target, factor):
    assert conversion(source, target) == pytest.approx(factor)


def test_limits_hold_after_decompression_and_for_nesting(tmp_path, monkeypatch):
    file = tmp_path / "results"
    file.write_bytes(gzip.compress(CLEAN.encode()))
    assert read_runs(file) == runs_of(CLEAN)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="gzip data is cut off"):
        read_runs(file)
    monkeypatch.setattr(document, "MAX_BYTES", 2**20)
    file.write_bytes(gzip.compress(CLEAN.encode() + b"\n" * 2**20))
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_runs(file)
    with pytest.raises(InputError, match="nested too deeply"):
        runs_of('{"a": ' + "[" * 100_000)


NAMES = st.text('ab,;"é\n[=', min_size=1, max_size=4).map("x{}x".format)
ROWS = st.lists(
    st.tuples(st.sampled_from(["r1", "r2", "r3"]), NAMES, st.integers(0, 2), st.floats(0, 1e12)), min_size=1
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow], max_examples=25)
@given(rows=ROWS)
def test_runs_and_history_both_give_the_median_of_launch_medians(tmp_path, rows):
    file = tmp_path / "rows.csv"
    expected = {}
    with file.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out).writerows(
            [("run", "case", "launch", "value", "metric", "unit"), *((*row, "t", "s") for row in rows)]
        )
    for run, case, launch, value in rows:
        expected.setdefault((run, case), {}).setdefault(launch, []).append(value)
    medians = {key: statistics.median(map(statistics.median, by.values())) for key, by in expected.items()}
    order = sorted({row[0] for row in rows})
    for frame in (read_history(file)[0], history.from_runs(read_runs(file))):
        assert {(row.run, row.case): row.value for row in frame.itertuples()} == pytest.approx(medians)
        assert [order[index] for index in frame["run_index"]] == list(frame["run"])


def test_a_metric_whose_unit_changes_stays_one_series(tmp_path):
    path = tmp_path / "history.csv"
    path.write_text("run,case,metric,unit,value\na,x,t,us,100\nb,x,t,ms,0.2\nb,x,t,us,200\nb,y,t,ms,3\n")
    frame = read_history(path)[0]
    assert (frame["value"].tolist(), frame["unit"].tolist()) == ([100, 200, 3], ["us", "us", "ms"])


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("r10,x r9,x r1,x", "r1 r9 r10"),
        ("2026-02-01,x 2026-01-31,x", "2026-01-31 2026-02-01"),
        ("old,x new,x old,x", "old new"),
        ("f3a1,late 9c2e,x f3a1,x", "9c2e f3a1"),
    ],
)
def test_runs_without_times_go_by_their_numbers_or_else_by_the_rows_of_each_case(rows, expected):
    text = "run,case,metric,unit,value\n" + "".join(f"{row},t,us,1\n" for row in rows.split())
    assert [run.name for run in runs_of(text)] == expected.split()


def test_shuffled_runs_without_times_are_refused():
    with pytest.raises(InputError, match="different orders"):
        runs_of("run,case,metric,unit,value\nold,x,t,s,1\nnew,x,t,s,1\nnew,y,t,s,1\nold,y,t,s,1\n")


def test_a_time_for_each_launch_does_not_make_runs_of_them():
    def rows(*launches):
        lines = [f"x,t,s,{day},2026-01-0{day},{launch}" for day, launch in enumerate(launches, 1)]
        return "\n".join(["case,metric,unit,value,time,launch", *lines])

    assert [run.results[0].launches for run in runs_of(rows(0, 1, 2))] == [(1, 2, 3)]
    assert len(runs_of(rows(0, 0, 0))) == 3


def with_column(name, cells, values):
    rows = (f"net,time,ms,{value},{cell}" for cell, value in zip(cells.split(), values, strict=True))
    return "\n".join([f"case,metric,unit,value,{name}", *rows])


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("batch", "1 8 64", (1, 1.01, 1.02)),
        ("Max Batch Size", "1 8", (1, 8)),
        ("gpu_index", "0 1", (1, 1)),
        ("flavour", "a b c", (1, 4, 30)),
        ("flavour", "a a b b c c d d", (10, 10.1, 11, 11.1, 12, 12.1, 14, 14.1)),
    ],
)
def test_rows_that_a_further_column_tells_apart_are_not_merged(name, cells, values):
    with pytest.raises(InputError, match=rf"line \d: the rows of net differ in the column {name.lower()} "):
        runs_of(with_column(name, cells, values))
    assert runs_of(with_column(f"{name}_note", cells, values))[0].results[0].launches == values


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        *(
            (name, "1 2 3", (1, 4, 30))
            for name in ("iteration", "note", "timestamp", "gpu_temp", "tag:size", "")
        ),
        ("batch", "8 8 8", (1, 4, 30)),
        ("fan", "61 63 62", (1, 1.05, 3)),
    ],
)
def test_other_further_columns_are_ignored(name, cells, values):
    assert runs_of(with_column(name, cells, values))[0].results[0].launches == values


def test_a_further_column_may_differ_between_cases_and_runs():
    rows = ["a,x,t,s,1,1", "a,y,t,s,9,8", "", "a,x,t,s,1,1", "b,x,t,s,5,2"]
    assert len(runs_of("\n".join(["run,case,metric,unit,value,batch", *rows]))) == 2
