import signal
from pathlib import Path

import pytest

from benchgate.model import HostRecord, Result, Run
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.dictated import Scripted, verdicts
from tests.support.fleet import wait_for

WILD = "85 115 88 112"


def pin(*hosts):
    """A baseline of steady results, pinned as `base`."""
    results = [
        Result(
            benchmark=case,
            case=f"{case}/it",
            provider="command",
            host=host,
            device="cpu",
            metric="time",
            unit="us",
            better="lower",
            launches=(100, 100.1, 99.9, 100),
        )
        for host in hosts
        for case in ("one", "two")
    ]
    with Store.open() as store:
        store.save_run(Run(id="old", hosts=dict.fromkeys(hosts, HostRecord()), results=tuple(results)))
    assert benchgate("baseline", "pin", "base", "old", "--by", "me").code == 0


@pytest.mark.slow
def test_launches_go_only_to_the_case_and_host_in_doubt(scripted):
    assert benchgate("run", *scripted.hosts(a={}, b={})).code == 0
    done = benchgate(
        "run", *scripted.hosts(a={}, b={"two": "95 105 96 104"}), "--against", "latest", "--json"
    )
    counts = {(host, case): len(scripted.launches(host, case)) for host in "ab" for case in ("one", "two")}
    assert counts == {("a", "one"): 4, ("a", "two"): 4, ("b", "one"): 4, ("b", "two"): 16}
    assert (done.json["added_launches"], done.json["partial"]) == (12, False)
    assert (done.code, done.json["verdict"]) == (0, "pass")
    assert done.json["base"][0]["id"] != done.json["run"]
    assert len(done.json["results"]) == 4


def test_a_regression_is_confirmed_fails_and_leads_every_view(scripted):
    pin("a")
    done = benchgate("run", *scripted.hosts(a={"two": "105 105.1 104.9"}), "--against", "base")
    assert done.code == 1
    lines = done.out.splitlines()
    assert lines[0] == "FAIL: 1 regressed, 1 same"
    assert lines[4].startswith("two/it")
    assert "Added 4 launches on 1 host, for two." in lines
    report = Path(lines[-1].removeprefix("Report: ")).read_text()
    assert "<title>Failed" in report
    assert "Passed" not in report
    assert report.index("Regressed (1)") < report.index("<nav")
    assert "FAILED by its verdict" in benchgate("show", "latest").out


@pytest.mark.slow
def test_a_failing_command_fails_again_until_its_run_is_named(scripted):
    def run(base):
        return benchgate("run", *scripted.hosts(a={"two": "150"}), "--against", base, "--looks", 1, "--json")

    good = benchgate("run", *scripted.hosts(a={}), "--json").json["run"]
    first, second = run("latest"), run("latest")
    assert (first.code, second.code, second.json["base"][0]["id"]) == (1, 1, good)
    assert any(f"--against {first.json['run']}" in note for note in second.json["notes"])
    assert (run(first.json["run"]).code, run("latest").code) == (0, 0)


def test_a_loss_that_one_job_alone_shows_does_not_fail(scripted):
    pin("a")
    first_job_slow = "104 " * 4 + "100 " * 12
    done = benchgate("run", *scripted.hosts(a={"two": first_job_slow}), "--against", "base", "--json")
    assert done.code == 0, done.json["cases"]


def test_doubt_that_outlasts_the_budget_is_inconclusive_and_nothing_need_be_stored(scripted):
    pin("a")
    arguments = "--against", "base", "--budget", 0, "--no-store", "--json"
    done = benchgate("run", *scripted.hosts(a={"two": WILD}), *arguments)
    assert (done.code, done.json["added_launches"], done.json["report"]) == (3, 0, None)
    assert "The 0 s for further launches ran out." in done.json["notes"]
    with Store.open() as store:
        assert [run.id for run in store.runs()] == ["old"]


@pytest.mark.slow
def test_only_what_was_left_out_on_purpose_is_excused(scripted, tmp_path):
    pin("a", "b")
    arguments = "--against", "base", "--json"
    done = benchgate("run", *scripted.hosts(a={}, b={}), "--include", "one", "--only", "a", *arguments)
    assert (done.code, done.json["partial"], verdicts(done.json)) == (0, True, {("a", "one"): "same"})
    assert done.json["notes"][0].startswith("Partial comparison: 3 ")

    shrunk = Scripted(tmp_path, cases=["one"])
    done = benchgate("run", *shrunk.hosts(a={"one": WILD}, b={}), *arguments)
    assert (done.code, verdicts(done.json)["a", "two"]) == (1, "missing")
    assert done.json["added_launches"] == 0


@pytest.mark.slow
def test_ctrl_c_in_a_further_round_exits_130(scripted, controllers):
    pin("a")
    controller = controllers(*scripted.hosts(a={"two": WILD, "HANG_AT": "5"}), "--against", "base")
    wait_for(lambda: len(scripted.launches("a", "two")) == 6, "the second round", 180)
    controller.send_signal(signal.SIGINT)
    code, answer = controller.outcome()
    assert (code, answer["verdict"]) == (130, "fail")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--against", "nowhere"], "nowhere"),
        (["--against", "base", "--tolerance", "much"], "not an amount"),
        (["--against", "base", "--json", "--format", "html"], "either --json or --format"),
        (["--tolerance", "3%"], "need --against"),
    ],
)
def test_bad_input_is_refused_before_anything_is_measured(scripted, arguments, cause):
    pin("a")
    done = benchgate("run", *scripted.hosts(a={}), *arguments)
    assert (done.code, scripted.launches("a", "one")) == (2, [])
    assert cause in done.err
