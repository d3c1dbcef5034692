"""A value becomes a baseline only by passing, by being the first, or by someone's decision."""

import gzip
from dataclasses import replace
from datetime import timedelta

import pytest

from benchgate.errors import InputError
from benchgate.experiments.baselines import Baseline, pooled
from benchgate.model import Run
from benchgate.model.verdicts import Verdict
from benchgate.store import Store, transfer, verdicts
from tests.support.cli import benchgate
from tests.support.nights import Machine, decide


def latest(nights, name="latest"):
    return Baseline.named(name, like=nights.store.header("night1"))


@pytest.mark.parametrize("name", ["latest", "nightly"])
def test_the_last_night_is_a_baseline_once_all_of_its_values_are_good(nights, name):
    for value in (100, 150):
        nights.play(a=value, b=value)
    decide("accept", "night2", "--match", "a")
    assert latest(nights, name).runs == ("night1",)
    decide("accept", "night2", "--match", "b")
    assert latest(nights, name).runs == ("night2",)
    assert nights.play(a=200, b=150, scheduled=False) == "fail"
    assert latest(nights, name).runs == ("night2",)
    assert benchgate("promote", "night3").code == 0
    assert latest(nights, name).runs == ("night3",)
    decide("exclude", "night3")
    assert latest(nights, name).runs == ("night2",)


@pytest.mark.parametrize("judged", [True, False])
def test_a_side_of_ab_or_of_a_release_is_no_baseline_by_itself(nights, judged):
    """B passes against an A that is as slow, and a blocked release's runs have no verdict."""
    nights.play(a=100, b=100)
    nights.play(a=100, scheduled=False)
    slow = [replace(r, launches=(150.0,) * 3) for r in nights.store.load_run("night1").results]
    side = Run(id="side", suite="core", time=nights.time + timedelta(hours=1), tags={"side": "rc1"})
    nights.store.save_run(replace(side, results=tuple(slow), hosts=nights.store.environment("night1").hosts))
    if judged:
        verdicts.save(nights.store, "side", Verdict(outcome="pass"), {})
    base, _ = pooled(nights.store, [latest(nights)], replace(nights.store.load_run("side"), id="next"))
    assert {(r.case, round(r.value)) for run in base for r in run.results} == {("a", 100), ("b", 100)}


def test_latest_is_refused_while_no_run_has_passed(nights):
    assert nights.play(a=100, limits={"overrides": [{"metric": "time", "at_most": "50us"}]}) == "fail"
    with pytest.raises(InputError, match="--against night1"):
        latest(nights)


def test_what_latest_lacks_has_its_last_good_value_and_none_that_was_never_judged(nights):
    nights.play(a=100)
    nights.play(a=150, b=100, scheduled=False)
    nights.begin(a=150, b=300, scheduled=False)
    nights.answer(*nights.store.jobs(nights.run))
    baseline = latest(nights)
    nights.play(a=150, b=300, scheduled=False)
    base, _ = pooled(nights.store, [baseline], nights.store.load_run(nights.run))
    assert {(r.case, round(r.value)) for run in base for r in run.results} == {("a", 100), ("b", 100)}


@pytest.mark.parametrize("pool", ["", "p"])
def test_excluding_the_only_good_night_leaves_no_baseline_until_one_is_accepted(nights, pool):
    def row(*values):
        # No node of the pool comes twice.
        hosts = ({f"n{nights.count}" if pool else "h": Machine({"a": v}, pool=pool)} for v in values)
        return "".join(nights.play(one)[0].upper() for one in hosts)

    assert row(100, 150) == "PF"
    decide("exclude", "night1")
    assert row(150, 150) == "II"
    assert "it has no baseline" in decide("accept", "latest")
    assert row(150, 200) == "PF"


def test_nor_does_a_failed_value_join_the_good_ones_after_it(nights):
    assert nights.row([100, 300, 100]) == "PFP"
    decide("exclude", "night1")
    assert nights.row([200, 100]) == "FP"


def test_an_acceptance_leaves_what_passed_its_baseline(nights):
    def play(slow, other, **arguments):
        return nights.play({"h": {"a": slow}, "i": {"a": other, "b": other}}, **arguments)

    assert [play(100, 100) for _ in range(3)] + [play(104, 101.5)] == ["pass"] * 3 + ["fail"]
    assert benchgate("baseline", "pin", "v1", "night1", "--by", "me").code == 0
    assert "It covers 1 series. 2 that passed keep their baselines" in decide("accept", "night4")
    for arguments in ({}, {"baseline": "v1"}):
        assert play(104, 103, **arguments) == "fail"
        assert {(one.case, one.host) for one in nights.verdict.findings} == {("a", "i"), ("b", "i")}
    decide("accept", "night4", "--match", "*", "--host", "i")
    assert play(104, 103) == "pass"


def test_so_does_accepting_only_an_absence(nights):
    assert nights.row([100] * 3, gpus="01") + nights.row([101.5], gpus="0") == "PPPF"
    decide("accept", "latest")
    assert nights.row([103, 100]) == "FP"


def test_and_accepting_one_slow_node_leaves_its_pool_the_pinned_baseline(nights):
    def play(*times, **arguments):
        return nights.play(
            {n: Machine({"a": t}, pool="p") for n, t in zip("abc", times, strict=True)}, **arguments
        )

    play(100, 100, 100, scheduled=False)
    assert [play(103, 103, 103), play(103, 103, 107)] == ["pass", "fail"]
    assert benchgate("baseline", "pin", "v1", "night1", "--by", "me").code == 0
    decide("accept", "night3")
    assert play(103, 103, 107, baseline="v1") == "fail"
    assert {one.host for one in nights.verdict.findings} == {"a", "b"}


@pytest.mark.parametrize(
    ("value", "limits", "code"),
    [
        (101.8, {"tolerance": "0.5%"}, 1),
        (100, {"overrides": [{"metric": "time", "at_most": "50us"}]}, 1),
        (104, {"tolerance": "8%"}, 0),
    ],
)
def test_a_run_file_is_judged_by_its_suites_tolerances_as_the_stored_run_is(
    nights, tmp_path, value, limits, code
):
    nights.play(a=100)
    nights.play(a=value, limits=limits)
    file = tmp_path / "night.benchgate"
    assert benchgate("export", "night2", "-o", file).code == 0
    (renamed := tmp_path / "night.benchgate.gz").write_bytes(file.read_bytes())
    (unpacked := tmp_path / "night.json").write_bytes(gzip.decompress(file.read_bytes()))
    for source in ("night2", file, renamed, unpacked):
        assert benchgate("compare", "night1", source).code == code


def test_so_are_the_steps_in_it(nights, tmp_path):
    for night in range(8):
        nights.play(a=100 + night % 2 / 100 + 1.5 * (night > 3), limits={"tolerance": "0.5%"})
    file = tmp_path / "nights.benchgate"
    assert benchgate("export", *(f"night{n + 1}" for n in range(8)), "-o", file).code == 0
    assert benchgate("changes", file.rename(tmp_path / "download")).code == 1


def test_pinning_a_run_file_stores_all_that_importing_it_would(nights, tmp_path, monkeypatch):
    nights.play(a=100)
    assert nights.play(a=101.8, limits={"tolerance": "0.5%"}) == "fail"
    files = [tmp_path / f"{night}.benchgate" for night in ("night1", "night2")]
    assert [benchgate("export", file.stem, "-o", file).code for file in files] == [0, 0]
    monkeypatch.setenv("BENCHGATE_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.delenv("BENCHGATE_DB", raising=False)
    assert benchgate("baseline", "pin", "v1", *files, "--by", "me").code == 0
    assert benchgate("compare", "night1", "night2").code == 1
    with Store.open() as store:
        assert transfer.take(store, "night2") == transfer.take(nights.store, "night2")
