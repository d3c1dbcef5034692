import csv
import gzip
import json
from dataclasses import replace

import openpyxl
import pandas as pd
import pytest

from benchgate import api
from benchgate.formats import read_runs
from benchgate.model import HostRecord, Result, Run
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.fleet import stored, write_hosts, write_suite


def write_csv(path, *values, case="gemm"):
    path.parent.mkdir(exist_ok=True)
    path.write_text("case,metric,unit,value\n" + "".join(f"{case},time,ms,{value}\n" for value in values))
    return path


def test_a_folder_is_stored_once_with_host_time_and_tags(tmp_path):
    write_csv(tmp_path / "in" / "monday.csv", 1)
    write_csv(tmp_path / "in" / "deep" / "tuesday.csv", 2)
    (tmp_path / "in" / ".DS_Store").write_bytes(b"\0")
    options = ["--host", "a", "--time", "2026-03-01T02:00+01:00", "--tag", "driver=580=b", "--json"]
    assert [run["new"] for run in benchgate("import", tmp_path / "in", *options).json["runs"]] == [True, True]
    run = stored("monday")
    assert (run.time.isoformat(), run.tags, run.in_history) == (
        "2026-03-01T01:00:00+00:00",
        {"driver": "580=b"},
        False,
    )
    assert [(r.host, r.value) for r in run.results] == [("a", 1)]
    assert [
        run["new"] for run in benchgate("import", tmp_path / "in", *options, "--history").json["runs"]
    ] == [False, False]
    assert list(api.runs()["in_history"]) == [True, True]
    assert benchgate("import", tmp_path / "in", "--host", "b").code == 0
    assert len(api.runs()) == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"context": {}, "benchmarks": [', "cut off"),
        (b"Dear all,", "not in a known format"),
    ],
)
def test_one_bad_file_stores_nothing(tmp_path, content, cause):
    write_csv(tmp_path / "in" / "a.csv", 1)
    (tmp_path / "in" / "b.log").write_bytes(content)
    outcome = benchgate("import", tmp_path / "in")
    assert (outcome.code, "b.log" in outcome.err, cause in outcome.err) == (2, True, True)
    assert api.runs().empty
    assert benchgate("import", tmp_path / "in", "--skip-unknown").code == (0 if "known" in cause else 2)


def test_options_that_do_not_fit_the_file_are_refused(tmp_path):
    file = tmp_path / "two.csv"
    file.write_text("run,host,case,metric,unit,value\n1,a,x,t,s,1\n1,b,y,t,s,1\n2,a,x,t,s,1\n")
    for option, value in [
        ("--host", "c"),
        ("--time", "2026-01-01"),
        ("--time", "soon"),
        ("--benchmark", "z"),
        ("--tag", "x"),
    ]:
        outcome = benchgate("import", file, option, value)
        assert (outcome.code, option in outcome.err) == (2, True)


def test_benchmark_names_what_a_file_does_not(tmp_path):
    benchgate("import", write_csv(tmp_path / "a.csv", 1, case="nccl[size=8]"), "--benchmark", "all_reduce")
    assert [(r.benchmark, r.case) for r in stored().results] == [("all_reduce", "all_reduce[size=8]")]


@pytest.fixture
def run():
    time = Result(
        benchmark="b", case="=1+1", provider="p", host="h", device="gpu0", device_model="G", device_uuid="u"
    )
    time = replace(
        time, metric="time", unit="us", better="lower", timer="cupti", version=2, launches=(0.1 + 0.2, 2.0)
    )
    results = (
        time,
        replace(time, conditions={"cache": "hot", "ranks": 2}),
        replace(time, metric="error", unit="", better=None, gated=False, launches=(-1.0,)),
        Result(benchmark="b", case='\'@x, "y"', host="h", status="incorrect", reason="{=A1}\nsecond line"),
    )
    made = Run(
        id="r1",
        name="-night",
        time=pd.Timestamp("2026-01-01T02:00Z").to_pydatetime(),
        hosts={"h": HostRecord()},
        results=results,
    )
    with Store.open() as store:
        store.save_run(made)
    return made


def test_csv_reads_back_as_the_same_run_and_holds_no_formula(run, tmp_path):
    assert benchgate("export", "r1", "-o", tmp_path / "out.csv").code == 0
    [back] = read_runs(tmp_path / "out.csv")
    assert (back.name, back.time) == (run.name, run.time)
    assert tuple(replace(result, samples=()) for result in back.results) == run.results
    with (tmp_path / "out.csv").open(newline="") as file:
        cells = {cell for row in csv.reader(file) for cell in row}
    assert {cell for cell in cells if cell.startswith(("=", "@", "-", "+"))} == {"-1.0"}


def test_a_hardware_fault_still_fails_as_a_table(run, tmp_path):
    with Store.open() as store:
        store.save_run(
            replace(run, id="r2", results=run.results[:1], hosts={"h": HostRecord(faults=("Xid 79",))})
        )
    benchgate("export", "r2", "-o", tmp_path / "out.csv")
    assert api.compare(tmp_path / "out.csv", tmp_path / "out.csv").verdict == "fail"


def test_other_tables_hold_the_same_rows_and_excel_keeps_text(run, tmp_path):
    readers = {
        "jsonl": lambda f: pd.read_json(f, lines=True),
        "parquet": pd.read_parquet,
        "xlsx": pd.read_excel,
    }
    for extension, read in readers.items():
        benchgate("export", "latest", "-o", tmp_path / f"out.{extension}")
        frame = read(tmp_path / f"out.{extension}")
        assert list(frame["value"].dropna()) == pytest.approx([0.3, 2, 0.3, 2, -1])
        assert (frame["case"][0], frame["status"][5]) == ("=1+1", "incorrect")
    assert "f" not in {
        cell.data_type for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row
    }
    for output in ("out.pdf", "absent/out.csv"):
        assert benchgate("export", "latest", "-o", tmp_path / output).code == 2


# How Python holds an argument that was typed in Windows-1252.
NOT_UTF8 = b"caf\xe9".decode(errors="surrogateescape")


@pytest.mark.parametrize(
    "option", ["run --tag", "run --name", "import --tag", "import --host", "import --benchmark"]
)
def test_a_label_that_is_not_utf8_is_refused_when_it_is_given(tmp_path, option):
    command, flag = option.split()
    given = write_csv(tmp_path / "a.csv", 1) if command == "import" else "--dry-run"
    outcome = benchgate(command, given, flag, f"key={NOT_UTF8}")
    assert (outcome.code, flag in outcome.err, "is not UTF-8" in outcome.err) == (2, True, True)
    assert api.runs().empty
    assert benchgate(command, given, flag, "key=café").code == 0


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet", "xlsx", "xml", "benchgate"])
def test_a_run_or_file_that_holds_such_text_exports(run, tmp_path, extension):
    with Store.open() as store:
        store.save_run(replace(run, id="r2", name=NOT_UTF8, tags={NOT_UTF8: NOT_UTF8}))
    file, output = tmp_path / "theirs.json", tmp_path / f"out.{extension}"
    file.write_text(json.dumps({"context": {}, "benchmarks": [{"name": f"{NOT_UTF8}🚀", "real_time": 1}]}))
    assert benchgate("export", "r2", file, "-o", output).code == 0
    if extension == "benchgate":
        first, second = read_runs(output)
        assert (first.name, first.tags, second.results[0].case) == ("caf?", {"caf?": "caf?"}, "caf?🚀")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
def test_appending_keeps_the_text_of_a_file_that_a_spreadsheet_saved(tmp_path, encoding):
    output = tmp_path / "all.csv"
    benchgate("export", write_csv(tmp_path / "a.csv", 1, case="größe"), "-o", output, "--append")
    output.write_bytes(output.read_bytes().decode().encode(encoding))
    benchgate("export", write_csv(tmp_path / "b.csv", 2, case="maß"), "-o", output, "--append")
    assert [(r.case, r.value) for run in read_runs(output) for r in run.results] == [("größe", 1), ("maß", 2)]


def everything(reference):
    with Store.open() as store:
        artifacts = {
            name: store.artifact(reference, name)
            for name in store.artifacts(reference)
            if name != "report.html"
        }
        return (
            store.load_run(reference, samples=True),
            store.jobs(reference),
            store.telemetry(reference),
            artifacts,
        )


def test_whole_runs_move_to_another_store_without_loss(run, tmp_path, monkeypatch):
    suite = write_suite(tmp_path, "first", {"name": "faulty", "set": {"fault": "wrong"}})
    hosts = write_hosts(tmp_path, {"here": {"workdir": str(tmp_path / "target")}})
    measured = benchgate("run", suite, "--hosts", hosts, "--json").json["run"]
    before = [everything(measured), everything("r1")]
    assert before[0][0].results[0].samples[0]
    file = tmp_path / "out.benchgate"
    benchgate("export", measured, "r1", "-o", file)

    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "other"))
    damaged = json.loads(gzip.decompress(file.read_bytes()))
    damaged["runs"][1]["jobs"] = damaged["runs"][0]["jobs"]
    (tmp_path / "damaged").write_text(json.dumps(damaged))
    assert benchgate("import", tmp_path / "damaged").code == 2
    assert api.runs().empty
    damaged["runs"][0]["run"]["results"][0]["detail"]["error"] = float("nan")
    (tmp_path / "damaged").write_text(json.dumps(damaged))
    assert "not finite" in benchgate("show", tmp_path / "damaged", "--json").err
    damaged["runs"][0]["run"]["results"][0] |= {"case": "", "detail": {}}
    (tmp_path / "damaged").write_text(json.dumps(damaged))
    assert "a case has no name" in benchgate("compare", file, tmp_path / "damaged").err
    damaged["runs"] = [{"run": damaged["runs"][1]["run"] | {"results": [], "hosts": {}}}]
    (tmp_path / "damaged").write_text(json.dumps(damaged))
    assert "holds no results" in benchgate("compare", file, tmp_path / "damaged").err
    damaged["runs"][0]["run"] |= {"id": "empty", "name": "empty"}
    (tmp_path / "damaged").write_text(json.dumps(damaged))
    assert benchgate("import", tmp_path / "damaged").code == 0

    assert benchgate("import", file).code == 0
    assert [everything(measured), everything("r1")] == before
    assert read_runs(file) == [before[0][0], run]


def test_the_api_gives_frames_and_verdicts(tmp_path):
    base, slow = (
        write_csv(tmp_path / "base.csv", 10, 10.01, 9.99),
        write_csv(tmp_path / "slow.csv", 11, 11.01, 10.99),
    )
    assert api.results(slow)[["case", "value"]].to_numpy().tolist() == [["gemm", 11]]
    found = api.compare(base, slow)
    assert (found.verdict, found.cases["verdict"][0], round(found.cases["change_pct"][0])) == (
        "fail",
        "regressed",
        10,
    )
    assert api.compare(base, slow, tolerance="20%").verdict == "pass"
    nights = tmp_path / "nights.csv"
    nights.write_text(
        "run,case,metric,unit,value\n"
        + "".join(f"n{n},x,t,s,{10 + n % 3 / 100 + (n >= 20)}\n" for n in range(30))
    )
    assert len(api.history(nights)) == 30
    assert api.changes(nights)[["run", "run_index"]].to_numpy().tolist() == [["n20", 20]]
    with pytest.raises(api.InputError, match="no runs are stored"):
        api.results()


def test_files_without_times_enter_history_by_the_numbers_in_their_names(tmp_path):
    for night in range(14):
        write_csv(tmp_path / "in" / f"night{night}.csv", (100 if night < 10 else 110) + night / 100)
    benchgate("import", tmp_path / "in", "--history")
    assert [(c["run_index"], c["status"]) for c in benchgate("changes", "--json").json["changes"]] == [
        (10, "open")
    ]
