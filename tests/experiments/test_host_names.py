"""CI gives each job a machine with a new name, or one from a pool of runners."""

import pytest

from benchgate.experiments import history
from benchgate.experiments.history import History
from benchgate.model.tolerances import DEFAULT
from tests.support.cli import benchgate
from tests.support.nights import Machine, decide
from tests.support.verdicts import launches, write_csv

NAMES = {
    "always new": [[f"runner{n}"] for n in range(12)],
    "after a pool": [[f"runner{n}"] for n in "010123456789"],
    "after a run of two": [["a", "b"], *([f"runner{n}"] for n in range(11))],
    "beside a fixed host": [["fixed", f"runner{n}"] for n in range(12)],
}
each_naming = pytest.mark.parametrize("names", NAMES.values(), ids=NAMES)


@each_naming
def test_a_loss_fails_each_night_under_whatever_name(nights, names):
    row = ""
    for hosts, value in zip(names, [100, 100, 100, 100, 150, 150], strict=False):
        machines = {host: Machine({"b": 100} if host == "fixed" else {"a": value}, gpus="") for host in hosts}
        row += nights.play(machines)[0]
    assert row == "ppppff"
    assert [one.verdict for one in nights.verdict.comparison.cases if one.blocks] == ["regressed"]


def beside_fixed(nights, value, gpus="0", **arguments):
    """A night on a runner with a new name."""
    hosts = {"fixed": Machine({"b": 100}, gpus="012"), f"runner{nights.count}": Machine({"a": value}, gpus)}
    return nights.play(hosts, **arguments)[0]


@pytest.fixture
def early_summary(monkeypatch):
    monkeypatch.setattr(history, "RECENT_RUNS", 2)
    monkeypatch.setattr(history, "SUMMARY_EVERY", 1)


def test_a_loss_that_failed_on_a_new_runner_fails_there_again_once_the_old_one_is_back(nights):
    def play(runners, value):
        return "".join(nights.play({n: {"a": value} for n in names})[0] for names in runners.split())

    assert play("x x", 100) + play("y x y z xy", 150) == "ppfffff"
    assert {case.host: case.verdict for case in nights.verdict.comparison.cases} == dict.fromkeys(
        "xy", "regressed"
    )
    assert play("y", 100) + play("y", 104) == "pf"


@pytest.mark.parametrize("left", ["0", ""])
def test_a_new_runner_that_lacks_a_gpu_does_not_start_afresh(nights, left):
    assert beside_fixed(nights, 100, "01") + beside_fixed(nights, 100, left) == "pf"
    assert beside_fixed(nights, 150, "01") + beside_fixed(nights, 100, "01") == "fp"


@pytest.mark.slow
def test_a_gpu_that_was_excused_stays_so_under_new_names(nights, early_summary):
    def play(gpus):
        return nights.play({f"runner{nights.count}": Machine({"a": 100}, gpus)})[0]

    assert "".join(map(play, ["01"] * 8 + ["0"])) == "p" * 8 + "f"
    decide("accept", "night9", "--host", "runner8")
    assert "".join(map(play, "0" * 12)) == "p" * 12


def test_a_pinned_baseline_holds_a_runner_with_a_new_name(nights):
    beside_fixed(nights, 100, scheduled=False)
    assert benchgate("baseline", "pin", "v1", "night1", "--reason", "released", "--by", "me").code == 0
    assert beside_fixed(nights, 150, baseline="v1") + beside_fixed(nights, 100, baseline="v1") == "fp"


def test_a_host_keeps_its_baseline_through_a_long_quarantine_beside_a_new_one(nights, early_summary):
    assert nights.row([150, 100, 100]) == "PPP"
    for value in [99] * 4 + [90] * 8:
        nights.play({"h": "quarantined", "new": {"a": value}})
    nights.play({"h": {"a": 150}, "new": {"a": 90}})
    assert [(one.host, one.verdict) for one in nights.verdict.comparison.cases if one.blocks] == [
        ("h", "regressed")
    ]


def test_a_new_host_of_another_kind_starts_afresh(nights):
    nights.play({"fixed": {"a": 100}, "plain": Machine({"a": 100}, gpus="")})
    nights.play({"fixed": {"a": 100}, "small": {"a": 150}})
    assert {one.verdict for one in nights.verdict.comparison.cases if one.host == "small"} == {"new"}


def test_what_other_software_did_on_earlier_hosts_is_not_taken_for_noise(nights):
    for night, value in enumerate([100, 95, 95]):
        nights.play({f"runner{night}": Machine({"a": value}, gpus="", versions={"lib": str(value)})})
    history = History.until(nights.store, nights.store.load_run(nights.run), named=False)
    assert [noise.variance for noise in history.noises(DEFAULT, 2).values()] == [0]


@each_naming
def test_a_file_of_jobs_is_one_series(tmp_path, names):
    rows = [
        (f"job{n}", host, "a", "time", "us", launches(100 if host == "fixed" or n < 8 else 150, seed=n)[0])
        for n, hosts in enumerate(names)
        for host in hosts
    ]
    path = write_csv(tmp_path / "jobs.csv", rows, "run,host,case,metric,unit,value")
    found = benchgate("changes", path, "--json").json["changes"]
    assert [(one["run"], one["host"]) for one in found] == [("job8", names[-1][-1])]
