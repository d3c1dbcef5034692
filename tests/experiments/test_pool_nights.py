"""Nights on a pool, whose scheduler draws other nodes each time."""

from dataclasses import replace

import pytest

from benchgate.analysis.comparison import compare
from benchgate.experiments import history
from benchgate.model import HostRecord, Result, Run
from benchgate_runner.protocol import Device, Team
from scripts.simulate_pools import simulate
from tests.support.cli import benchgate
from tests.support.logs import COMPLETE, job_of, log_of, started, store_job, timed
from tests.support.nights import Machine, decide

# Healthy nodes, up to 4% apart.
TIMES = dict(zip("abcdefghijklmnop", [100, 102, 98, 101, 99, 102, 98, 100] * 2, strict=True))


def row(nights, draws, factor=1.0, arguments=None, **machine):
    """A night for each word, whose letters are its nodes. Gives their outcomes as letters."""
    outcomes = ""
    for draw in draws.split():
        machines = {node: Machine({"a": factor * TIMES[node]}, pool="p", **machine) for node in draw}
        outcomes += nights.play(machines, **arguments or {})[0]
    return outcomes


def cases(nights):
    return {case.host: (case.verdict, case.stand_ins) for case in nights.verdict.comparison.cases}


def test_a_known_gpu_has_its_own_baseline_and_a_new_one_the_pools(nights):
    assert row(nights, "b c b") == "ppp"
    assert cases(nights) == {"b": ("same", 0)}
    assert row(nights, "cf") == "p"
    assert cases(nights) == {"c": ("same", 0), "f": ("inconclusive", 2)}
    assert nights.verdict.comparison.left_out == 0
    # Still faster than the other nodes.
    assert row(nights, "c", 1.03) == "f"


def test_a_loss_on_all_nodes_never_becomes_a_new_nodes_first_value(nights):
    assert row(nights, "ab cd", versions={"driver": "1"}) == "pp"
    assert row(nights, "ef", 1.12, versions={"driver": "2"}) == "f"
    assert [str(change) for change in nights.verdict.comparison.environment] == ["driver: 1 → 2"]
    assert row(nights, "ef gh", 1.12) == "ff"
    # A node that is left out for a night is still one of its pool.
    assert nights.play({"e": "quarantined", "i": Machine({"a": 112}, pool="p")}) == "fail"
    assert [case.stand_ins for case in nights.verdict.comparison.cases] == [4]
    assert nights.play({"a": "quarantined", "g": Machine({"a": 98}, pool="p")}) == "pass"
    assert cases(nights) == {"g": ("inconclusive", 4)}


def test_a_loss_that_hides_in_the_spread_does_not_join_while_known_gpus_show_it(nights):
    assert row(nights, "abcd") + row(nights, "ag", 1.04) + row(nights, "k", 1.04) == "pfp"
    assert row(nights, "agk") == "p"
    assert cases(nights) == {"a": ("same", 0), "g": ("inconclusive", 4), "k": ("inconclusive", 4)}
    assert row(nights, "gk", 1.04) == "f"


def test_a_lasting_loss_shows_as_the_pools_step_where_no_node_comes_twice(nights):
    def play(night, time):
        return nights.play({f"n{night}": Machine({"a": time + night % 2 / 5}, pool="p")})[0]

    assert "".join(play(night, 100 if night < 6 else 103) for night in range(9)) == "ppppppppf"
    assert [(one.code, one.host) for one in nights.verdict.findings] == [("step", "p")]
    assert [(one["run"], one["host"]) for one in benchgate("changes", "--json").json["changes"]] == [
        ("night7", "p")
    ]
    decide("accept", "night7")
    assert play(9, 103) == "p"


@pytest.mark.parametrize("pinned", [False, True])
def test_accepting_a_loss_covers_the_nodes_that_were_not_drawn(nights, pinned):
    assert row(nights, "abcd") == "p"
    assert benchgate("baseline", "pin", "v1", "night1", "--reason", "released", "--by", "me").code == 0
    arguments = {"baseline": "v1" if pinned else None}
    assert row(nights, "ae", 1.2, arguments) == "f"
    decide("accept", "night2", "--match", "a", "--host", "a")
    assert row(nights, "b", 1.2, arguments) == "f"
    decide("accept", "night2", "--match", "a")
    assert row(nights, "bf", 1.2, arguments) + row(nights, "c", 1.4, arguments) == "pf"
    for number in (1, 2):
        decide("withdraw", number)
    assert row(nights, "f b", 1.2, arguments) == "ff"


def test_accepting_one_slow_node_leaves_the_others_their_baselines(nights):
    assert row(nights, "abcd") == "p"
    assert (
        nights.play({n: Machine({"a": t}, pool="p") for n, t in {"a": 100, "b": 102, "z": 130}.items()})
        == "fail"
    )
    decide("accept", "night2")
    assert row(nights, "c", 1.03) == "f"


@pytest.mark.parametrize("others", ["e", "ef"])
def test_nor_does_it_if_the_others_of_its_night_were_new(nights, others):
    assert row(nights, "abcd") == "p"
    hosts = {n: Machine({"a": 130 if n == "a" else TIMES[n]}, pool="p") for n in "a" + others}
    assert nights.play(hosts) == "fail"
    decide("accept", "night2")
    assert row(nights, "c", 1.03) == "f"


def test_nor_does_it_free_the_others_from_a_pinned_baseline(nights):
    assert row(nights, "abcd") == "p"
    assert benchgate("baseline", "pin", "v1", "night1", "--reason", "released", "--by", "me").code == 0
    pinned = {"baseline": "v1"}
    assert row(nights, "c c c", 1.015, pinned) == "ppp"
    hosts = {n: Machine({"a": 130 if n == "a" else TIMES[n]}, pool="p") for n in "aef"}
    assert nights.play(hosts, **pinned) == "fail"
    decide("accept", nights.run)
    assert row(nights, "c", 1.03, pinned) == "f"


def links(nights, draws, time=100, **machine):
    def cases(node, draw):
        return {f"link[across=pairs,peer={peer}]": time for peer in draw if peer != node}

    return "".join(
        nights.play({node: Machine(cases(node, draw), pool="p", **machine) for node in draw})[0]
        for draw in draws.split()
    )


def test_a_new_pair_is_held_against_the_pools_other_pairs(nights):
    fast, slow = ({"conditions": {"transport": name}} for name in ("IB", "Socket"))
    assert links(nights, "ab ac cde", **fast) == "ppp"
    assert {case.stand_ins for case in nights.verdict.comparison.cases} == {2}
    assert nights.verdict.comparison.left_out == 0
    assert links(nights, "ad ad fg", 130, **fast) + links(nights, "bd", "unsupported") == "ffff"
    assert links(nights, "be be", **slow) + links(nights, "ad", **fast) == "ffp"
    assert links(nights, "ad", 104, **fast) + links(nights, "gh", 130, **fast) == "ff"
    decide("accept", nights.run)
    assert links(nights, "ab ij", 130, **fast) == "pp"
    assert benchgate("compare", "night1", "night2").code == 0
    assert benchgate("compare", "night1", "night4").code == 1


def test_accepting_one_slow_pair_leaves_the_others_their_baselines(nights):
    assert links(nights, "ab cd") == "pp"
    hosts = {
        n: Machine({f"link[across=pairs,peer={p}]": t}, pool="p")
        for n, p, t in [("a", "b", 130), ("b", "a", 100)]
    }
    assert nights.play(hosts) == "fail"
    decide("accept", nights.run, "--match", "link[across=pairs,peer=b]")
    assert links(nights, "cd", 104) == "f"


def test_a_new_timer_is_told_once_and_new_conditions_until_they_are_accepted(nights):
    assert row(nights, "ab cd") + row(nights, "ae cf b", timer="events") == "ppfpp"
    changed = {"timer": "events", "conditions": {"power": 300}}
    assert row(nights, "g g h", **changed) == "fff"
    decide("accept", nights.run)
    assert row(nights, "ai", **changed) == "p"


def test_another_gpu_of_a_shared_node_is_a_draw_but_a_lost_one_is_missing(nights):
    assert row(nights, "a", gpus="01") + row(nights, "a", 1.03, gpus="23") == "pp"
    assert {case.stand_ins for case in nights.verdict.comparison.cases} == {1}
    assert row(nights, "a", gpus="0") == "f"
    # New nodes whose GPUs do not work are measured on their CPUs.
    assert row(nights, "b c", gpus="") == "ff"
    assert row(nights, "b", gpus="01") == "p"


def test_a_case_that_new_nodes_cannot_run_is_missing(nights):
    nights.play({"a": Machine({"a": 100, "b": 100}, pool="p")})
    assert nights.play({"b": Machine({"a": 100, "b": "unsupported"}, pool="p")}) == "fail"
    assert nights.play({"c": Machine({"a": 100}, pool="p")}) == "pass"


def test_a_loss_does_not_pass_once_the_pools_first_night_is_only_in_the_summary(nights, monkeypatch):
    monkeypatch.setattr(history, "RECENT_RUNS", 2)
    monkeypatch.setattr(history, "SUMMARY_EVERY", 1)
    assert row(nights, "a", 1.01) + row(nights, "e", 1.3) + row(nights, "a " * 11) == "pf" + "p" * 11
    assert row(nights, "e", 1.3) == "f"


def test_one_slow_node_is_no_majority_once_its_night_is_only_in_the_summary(nights, monkeypatch):
    monkeypatch.setattr(history, "RECENT_RUNS", 2)
    monkeypatch.setattr(history, "SUMMARY_EVERY", 1)
    assert row(nights, "abcd") == "p"
    hosts = {n: Machine({"a": 130 if n == "a" else TIMES[n]}, pool="p") for n in "abc"}
    assert nights.play(hosts) == "fail"
    decide("accept", "night2")
    # Their best and their last values come later, so only the decision needs those of that night.
    assert row(nights, "bc " * 4) + row(nights, "bc " * 8, 0.997) == "p" * 12
    assert row(nights, "d", 1.03) == "f"


def test_a_case_that_spans_nodes_is_one_series_whichever_are_drawn(nights):
    def conditions(run, *nodes):
        job = job_of(run, pool="p", team=Team(nodes[0], dict.fromkeys(nodes, ""), {}), launches=(0,))
        measured = replace(timed(0, 100), conditions={"hosts": ",".join(nodes)})
        return (
            store_job(nights.store, job, log_of(started(), measured, COMPLETE), run=run).results[0].conditions
        )

    assert conditions("1", "a", "b") == conditions("2", "a", "c") == {"hosts": "2 of p"}


def drawn(name, pool="p", **times):
    hosts = {node: HostRecord(devices=(Device("gpu0", "gpu", "G", node),), pool=pool) for node in times}
    one = Result(case="a", metric="time", unit="us", better="lower", device="gpu0", device_model="G")
    results = (replace(one, host=n, device_uuid=n, launches=(t, t + 0.1, t + 0.2)) for n, t in times.items())
    return Run(id=name, hosts=hosts, results=tuple(results))


def test_two_runs_on_other_nodes_are_compared_with_the_spread():
    for pool in ("p", "renamed"):
        assert compare([drawn("1", a=100)], drawn("2", pool, b=103)).verdict == "pass"
        assert compare([drawn("1", a=100)], drawn("2", pool, b=112)).verdict == "fail"


def test_a_gain_is_not_taken_for_spread():
    base = [drawn(str(n), **{f"n{n}": (100 if n < 5 else 50) + n % 3 / 2}) for n in range(10)]
    (case,) = compare(base, drawn("new", new=50.5)).cases
    assert (case.verdict, case.blocks) == ("improved", False)


def test_simulated_pools_pass_unchanged_and_fail_with_a_loss():
    outcomes, findings = simulate(range(3), nights=8)
    assert (outcomes["unchanged", "pass"], findings) == (24, {})
    assert outcomes["10% slower on night 2", "fail"] == outcomes["10% slower on a random night", "fail"] == 3
