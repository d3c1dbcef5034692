"""A comparison whose controller is killed goes on to the verdict that it would have reached."""

import os
import signal
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

import pytest

from benchgate.experiments.comparing import Comparing
from benchgate.store import Store, schema
from tests.support.cli import benchgate
from tests.support.fleet import stored, wait_for

SLOW = "150 150.1 149.9"


def kill_at(controller, scripted, launches):
    """Kill it while that launch of the case `one` waits, and let the launch go on."""
    wait_for(lambda: len(scripted.launches("h", "one")) == launches, "the launch", 180)
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    scripted.release("h")
    with Store.open() as store:
        return store.header("latest").id.removesuffix("-a")


@pytest.mark.parametrize("launch", [2, 6], ids=["first round", "second round"])
@pytest.mark.slow
def test_a_killed_run_against_a_baseline_resumes_to_its_verdict(scripted, controllers, tmp_path, launch):
    assert benchgate("run", *scripted.hosts(h={}), "--name", "base").code == 0
    arguments = scripted.hosts(h={"one": SLOW, "HANG_AT": str(launch - 1)})
    run = kill_at(controllers(*arguments, "--against", "base"), scripted, launch)
    assert "PASSED" not in benchgate("show", run).out
    for _ in range(2):
        done = benchgate("run", "--resume", run, "--output", tmp_path / "junit.xml")
        assert (done.code, done.out.splitlines()[0]) == (1, "FAIL: 1 regressed, 1 same")
        assert ElementTree.parse(tmp_path / "junit.xml").find(".//failure") is not None
        assert len(scripted.launches("h", "one")) == 8


@pytest.mark.slow
def test_a_killed_ab_resumes_to_its_verdict(scripted, controllers):
    suite, *hosts = scripted.hosts(h={"HANG_AT": "2"})
    run = kill_at(controllers("one=100", "one=150", suite, *hosts, command="ab"), scripted, 3)
    done = benchgate("run", "--resume", run, "--json")
    assert (done.code, done.json["counts"]) == (1, {"regressed": 1, "same": 1})


@pytest.mark.slow
def test_a_killed_bisection_resumes_to_its_answer(scripted, controllers):
    suite, *hosts = scripted.hosts(h={"HANG_AT": "9"})
    sides = "one=100", "one=100.1", "one=150", "one=150.1"
    arguments = *sides, "--case", "one", "--suite", suite, *hosts, "--looks", 1
    run = kill_at(controllers(*arguments, command="bisect"), scripted, 10)
    done = benchgate("run", "--resume", run, "--json")
    assert (done.code, done.json["first_slow"]) == (1, "one=150")


@pytest.mark.slow
def test_latest_is_the_last_finished_run_of_the_suite(scripted, controllers, tmp_path):
    assert benchgate("run", *scripted.hosts(h={})).code == 0
    other = tmp_path / "other.yaml"
    other.write_text(scripted.suite.read_text().replace("name: one", "name: three"))
    assert benchgate("run", other, *scripted.hosts(h={})[1:]).code == 0
    controllers(*scripted.hosts(busy={"HANG_AT": "0"}))
    wait_for(lambda: scripted.launches("busy", "one"), "the other run")
    done = benchgate("run", *scripted.hosts(h={"one": "1000"}), "--against", "latest", "--json")
    assert (done.code, done.json["counts"]) == (1, {"regressed": 1, "same": 1})


@pytest.mark.parametrize("pattern", ["oen*=0.3%", "tmie=0.3%"])
@pytest.mark.parametrize("command", ["run", "ab", "bisect"])
@pytest.mark.slow
def test_a_misspelt_tolerance_never_passes(scripted, command, pattern):
    suite, *hosts = scripted.hosts(h={})
    sides = "SIDE=a", "SIDE=b"
    assert benchgate("run", suite, *hosts, "--launches", 1).code == 0
    own = {
        "run": (suite, "--against", "latest"),
        "ab": (*sides, suite),
        "bisect": (*sides, "--suite", suite, "--case", "one"),
    }[command]
    done = benchgate(command, *own, *hosts, "--tolerance", pattern)
    assert (done.code, pattern.partition("=")[0] in done.err) == (2, True)


@pytest.mark.parametrize("command", ["run", "ab"])
@pytest.mark.slow
def test_a_comparison_that_is_pruned_between_rounds_is_judged_on_what_it_has(scripted, monkeypatch, command):
    def die(_):
        raise KeyboardInterrupt

    assert benchgate("run", *scripted.hosts(h={}), "--name", "base").code == 0
    with monkeypatch.context() as killed:
        killed.setattr(Comparing, "plan_round", die)
        if command == "ab":
            benchgate("ab", "one=100", "one=150", *scripted.hosts(h={}))
        else:
            benchgate("run", *scripted.hosts(h={"one": SLOW}), "--against", "base")
    with Store.open() as store:
        run, then = store.runs()[0].id.removesuffix("-a"), datetime.now(UTC) - timedelta(days=30)
        with store.database.writing() as connection:
            connection.execute(schema.runs.update(), {"time": then, "sort_time": then})
    assert benchgate("prune", "--older-than", 1).code == 0
    done = benchgate("run", "--resume", run, "--json")
    assert done.code == 1, done.err
    assert (done.json["counts"], done.json["added_launches"]) == ({"regressed": 1, "same": 1}, 0)
    assert stored(run).hosts["h"].state == "complete"
