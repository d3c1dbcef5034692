"""Rows of nights that could hide a loss or raise a false alarm. P is a pass, F a failure, I inconclusive."""

import random

import pytest

from benchgate.analysis.findings import new_findings
from benchgate.experiments import notifications
from benchgate.experiments.notifications import News
from benchgate.model import Problem
from benchgate.store import verdicts
from tests.support.cli import benchgate
from tests.support.nights import Machine, decide


def test_launches_that_are_slow_now_and_then_block_until_they_are_fixed(nights):
    nights.launches = 8
    erratic = [100, 300, 100.1, 100.2, 300, 100, 300, 100.1]
    row = nights.row([100] * 4 + [erratic] * 9 + [100])
    assert "P" not in row[4:-1]
    assert row[:4] + row[-1] == "PPPPP"


def test_nights_that_could_not_be_judged_do_not_become_the_baseline(nights):
    assert nights.row([100] * 2) == "PP"
    assert nights.row([150] * 4, limits={"tolerance": "1GB/s"}) == "IIII"
    assert nights.row([150] * 9 + [100]) == "FFFFFFFFFP"


@pytest.mark.slow
def test_a_drift_that_has_failed_stays_failed(nights):
    row = nights.row([100 * 1.002**night for night in range(45)])
    assert "F" in row[:26]
    assert "P" not in row[row.index("F") :]


def test_history_follows_a_gpu_whose_host_is_renamed(nights):
    def night(host, value):
        return nights.play({host: Machine({"a": value}, name="card")})[0]

    assert [night("old", value) for value in (100, 100, 100, 150, 150)] == list("pppff")
    assert len(nights.told()) == 1
    assert [night("new", 150) for _ in range(9)] == ["f"] * 9
    assert nights.told() == []
    assert night("new", 100) == "p"


def test_excusing_a_vanished_gpu_accepts_no_loss_and_says_so(nights):
    assert nights.row([100] * 3, gpus="01") + nights.row([150], gpus="0") == "PPPF"
    said = decide("accept", "latest", "--host", "h")
    assert "No longer expected:\n  a torch time on h/gpu1" in said
    assert "It accepts no value" in said
    assert nights.row([150]) == "F"
    assert [(one.code, one.device) for one in nights.verdict.findings] == [("regressed", "gpu0")]
    assert nights.row([100]) == "P"


def test_a_decision_does_not_cover_what_came_after_it(nights):
    for a in (100, 100, 100, 100, 150):
        nights.play(a=a, b=100)
    assert "a torch time on h/gpu0: regressed" in decide("accept", "latest", "--match", "*")
    assert [nights.play(a=150, b=150) for _ in range(4)] == ["fail"] * 4
    assert {step.case: step.status for step in nights.verdict.changes.steps} == {"a": "accepted", "b": "open"}


def test_each_condition_of_a_case_has_findings_of_its_own(nights):
    def night(hot, cold):
        nights.play(a={"hot": hot, "cold": cold})
        return nights.told()

    assert night(100, 200) + night(100, 200) == []
    (first,), (second,) = night(110, 200), night(110, 300)
    assert ("cache=hot" in first, "cache=cold" in second) == (True, True)
    assert len({case.label for case in nights.verdict.comparison.cases}) == 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_restless_machine_raises_no_alarm_once_it_is_known_but_a_loss_still_fails(nights, seed):
    coin = random.Random(seed)
    nights.row([100, 104, 100, *(coin.choice([100, 104]) for _ in range(4))])
    assert nights.row([coin.choice([100, 104]) for _ in range(14)]) == "P" * 14
    assert nights.row([115]) == "F"


def test_a_quiet_machine_is_judged_finely(nights):
    assert nights.row([100, 100.1, 99.9, 100, 100.1, 99.9, 100, 103]) == "PPPPPPPF"


def test_a_loss_that_came_and_went_with_a_version_is_not_noise(nights):
    def night(value, torch):
        return nights.play({"h": Machine({"a": value}, versions={"torch": torch})})[0].upper()

    row = [(100, "1")] * 4 + [(104, "2"), (100, "1")] * 3 + [(104, "3")]
    assert "".join(night(*one) for one in row) == "PPPPFPFPFPF"


def test_nor_is_a_gain_that_did(nights):
    row = [(100, "1")] * 4 + [(93, "2")] + [(100, "1")] * 2 + [(104, "3")]
    outcomes = [nights.play({"h": Machine({"a": value}, versions={"torch": torch})}) for value, torch in row]
    assert outcomes[-3:] == ["pass", "pass", "fail"]


def test_another_fault_of_the_same_gpu_is_news():
    first, second = (Problem(code="fault", host="h", text=f"gpu0: Xid {number}") for number in (48, 79))
    assert new_findings([first, second], [first]) == [second]


@pytest.mark.parametrize("broken", [1, 3, 12])
def test_the_night_of_a_fix_passes(nights, broken):
    assert nights.row([100] * 5 + [150] * broken + [100] * 4) == "P" * 5 + "F" * broken + "PPPP"


def test_a_comparison_with_recent_nights_starts_at_an_accepted_level(nights):
    nights.row([100] * 5 + [150])
    decide("accept", "latest")
    nights.row([150])
    nights.play(a=1000, suite="other")
    for value, code in ((150, 0), (160, 1)):
        nights.play(a=value, scheduled=False)
        assert benchgate("compare", "night7", "latest", "--last", 7).code == code


def test_one_message_that_is_refused_holds_up_no_other(nights, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    cases = {f"{'long' * 60}{number}": 100 for number in range(40)}
    nights.play(**cases, b=100)
    nights.play(**dict.fromkeys(cases, 150), b=100)
    nights.play(**dict.fromkeys(cases, 150), b=150)
    taken = []

    def send(news: News):
        assert len(news.subject + news.text) < 2000
        if news.run == "night2":
            raise ConnectionError("refused")
        taken.append(news)

    assert len(notifications.deliver(nights.store, {"mail": send})) == 1
    assert [news.run for news in taken] == ["night3"]
    assert list(verdicts.waiting(nights.store, "mail")) == ["night2"]
    assert notifications.deliver(nights.store, {"mail": taken.append}) == []
    assert taken[-1].text.endswith("more")


def test_a_change_of_timer_is_told_even_if_its_first_night_was_never_judged(nights):
    changed = {"h": Machine({"a": 150}, timer="host")}
    nights.row([100] * 2)
    nights.begin(changed)
    nights.answer(*nights.store.jobs(nights.run))
    assert nights.play(changed) == "fail"
    assert "the timer changed" in nights.told()[0]
    assert nights.play(changed) == "pass"


def test_changed_conditions_fail_until_they_are_undone_or_accepted(nights):
    def row(*limits):
        machines = (Machine({"a": 100}, conditions={"power_limit": watts}) for watts in limits)
        return "".join(nights.play({"h": machine})[0].upper() for machine in machines)

    assert row(700, 700, 300, 300, 700, 300) == "PPFFPF"
    decide("accept", "latest")
    assert row(300) == "P"


def test_a_metric_that_was_turned_off_keeps_its_baseline(nights):
    off = {"overrides": [{"match": "a", "metric": "time", "judged": False}]}
    outcomes = [nights.play(a=100, b=100), *(nights.play(a=150, b=100, limits=off) for _ in range(7))]
    assert (set(outcomes), nights.play(a=150, b=100), nights.play(a=100, b=100)) == ({"pass"}, "fail", "pass")


def test_a_loss_fails_again_once_its_acceptance_is_withdrawn(nights):
    assert nights.row([100, 100, 150]) == "PPF"
    decide("accept", "latest")
    assert nights.row([150] * 5) == "PPPPP"
    decide("withdraw", 1)
    assert nights.row([150, 100]) == "FP"


def test_nights_that_overlap_tell_a_finding_once(nights):
    nights.row([100] * 2)
    nights.begin(a=150)
    slower = nights.run
    assert nights.row([150]) == "F"
    nights.run = slower
    assert (nights.finish(), len(nights.told())) == ("fail", 1)
