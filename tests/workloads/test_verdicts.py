"""Cases of several hosts in diagnosis, at the gate, in a night and after a controller's death."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from benchgate import running
from benchgate.experiments import engine
from benchgate.experiments.nightly import begin_night
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.fleet import job_ids, processes_of, stored, wait_for
from tests.support.ranks import team_files

BAD_END = {"env": {"BAD_END": "yes"}}
QUARANTINED = {"quarantine": {"reason": "fan", "until": "2999-01-01"}}


def files(folder, across, **hosts):
    placed = {name: {} for name in "abc"} | hosts
    suite, hosts = team_files(folder, placed, {"name": "chorus", "set": {"across": across}}, launches=2)
    return suite, "--hosts", hosts


def blocking(outcome):
    return {(c["host"], c["case"], c["verdict"]) for c in outcome.json["cases"] if c["blocks"]}


def diagnosed(run):
    return {host["host"]: host for host in benchgate("diagnose", run, "--json").json["hosts"]}


@pytest.mark.slow
def test_both_ends_of_a_bad_link_are_named_and_measured_again(tmp_path):
    assert benchgate("run", *files(tmp_path, "pairs"), "--name", "base").code == 0
    gated = benchgate("run", *files(tmp_path, "pairs", b=BAD_END, c=BAD_END), "--against", "base", "--json")
    assert gated.code == 1
    assert blocking(gated) == {
        ("b", "chorus[across=pairs,fault=none,peer=c]", "regressed"),
        ("c", "chorus[across=pairs,fault=none,peer=b]", "regressed"),
    }
    run = stored()
    launches = {r.host + r.params["peer"]: len(r.launches) for r in run.results if r.gated}
    assert launches == {"ab": 2, "ba": 2, "ac": 2, "ca": 2, "bc": 4, "cb": 4}
    assert not run.problems()
    assert not processes_of(*job_ids(run.id).values())

    verdicts = diagnosed(run.id)
    assert [verdicts[name]["verdict"] for name in "abc"] == ["pass", "fail", "fail"]
    assert ["peer=c" in reason for reason in verdicts["b"]["reasons"]] == [True]
    assert ["peer=b" in reason for reason in verdicts["c"]["reasons"]] == [True]


@pytest.mark.slow
def test_a_smaller_group_does_not_pass_for_the_whole_and_ranks_are_not_each_others_peers(tmp_path):
    both = ["group", "pairs"]
    assert benchgate("run", *files(tmp_path, both), "--name", "base").code == 0
    gated = benchgate("run", *files(tmp_path, both, c=QUARANTINED), "--against", "base", "--json")
    assert gated.code == 1
    # The pairs that are left still count, and those with the quarantined host are not expected.
    assert blocking(gated) == {(host, "chorus[across=group,fault=none]", "missing") for host in "ab"}
    assert "ranks=3" in gated.json["cases"][0]["reason"]
    assert [diagnosed("latest")[name]["verdict"] for name in "ab"] == ["incomplete"] * 2


@pytest.mark.slow
def test_a_night_whose_tasks_each_follow_one_host_confirms_a_loss_on_the_whole_group(tmp_path):
    def measure(store, jobs):
        with ThreadPoolExecutor() as tasks:
            states = tasks.map(lambda job: asyncio.run(running.run_job(store, job)), jobs)
            assert list(states) == ["complete"] * 2

    def night(store, name, host):
        suite, hosts = team_files(tmp_path, dict.fromkeys("ab", host), "chorus", launches=2)
        plan = running.plan_run(running.RunRequest(suite=str(suite), hosts=hosts, in_history=True))
        policy = begin_night(store, plan, None, run=name)
        measure(store, engine.next_jobs(store, policy))
        return policy

    with Store.open() as store:
        assert night(store, "first", {}).conclude().outcome == "pass"
        second = night(store, "second", BAD_END)
        again = engine.next_jobs(store, second)
        assert engine.next_jobs(store, second) == again
        measure(store, again)
        assert engine.next_jobs(store, second) == []
        assert second.conclude().outcome == "fail"
    assert [len(result.launches) for result in stored("second").results if result.metric == "time"] == [4, 4]


@pytest.mark.slow
def test_ranks_go_on_without_their_controller_and_the_run_can_be_resumed(tmp_path, controllers):
    placed = {name: {"env": {"GATE": str(tmp_path)}} for name in "ab"}
    suite, hosts = team_files(tmp_path, placed, {"name": "chorus", "set": {"fault": "held"}}, launches=2)
    controller = controllers(suite, "--hosts", hosts)
    wait_for(lambda: len(list(tmp_path.glob("waiting?"))) == 2, "both ranks")
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    assert stored().problems()
    (tmp_path / "gate").touch()
    assert benchgate("run", "--resume", "latest").code == 0
    assert [len(result.launches) for result in stored().results if result.metric == "time"] == [2, 2]
