"""`benchgate run` on this machine."""

import asyncio
import os
import signal
import sys
from pathlib import Path

import pytest

from benchgate import running
from benchgate.fleet.launcher import UnreachableError
from benchgate.fleet.launchers.shell import artifacts
from benchgate.fleet.launchers.shell.launcher import ShellLauncher
from benchgate.running import follower
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.fleet import (
    job_ids,
    processes_of,
    start_unfollowed,
    statuses,
    stored,
    wait_for,
    witnessed,
    write_hosts,
    write_suite,
)


@pytest.fixture
def store():
    with Store.open() as opened:
        yield opened


def begin(store, suite, **request):
    return running.begin_run(
        store, "run-1", running.plan_run(running.RunRequest(suite=str(suite), **request))
    )


def test_a_run_is_stored_with_its_report_and_leaves_no_job_folder(tmp_path, home):
    suite = write_suite(tmp_path, "first", "last")
    done = benchgate("run", suite, "--launches", 3, "--name", "try", "--tag", "driver=580=x", "--json")
    assert done.code == 0
    assert statuses(done.json) == {("local", "first"): "ok", ("local", "last"): "ok"}
    assert done.json["results"] == benchgate("show", "try", "--json").json["results"]
    assert "local: complete" in done.err
    assert done.json["run"] in Path(done.json["report"]).read_text()
    run = stored("try")
    assert (run.tags["driver"], run.in_history, run.suite) == ("580=x", False, "suite")
    assert {len(result.launches) for result in run.results} == {3}
    assert list((home / "target/jobs").iterdir()) == []


def test_planted_faults_cost_only_their_own_cases(tmp_path):
    sound = {"name": "faulty", "set": {"fault": ["wrong", "segfault"]}}
    hang = {"name": "faulty", "set": {"fault": "hang"}, "options": {"timeout_s": 1}}
    done = benchgate("run", write_suite(tmp_path, "first", sound, hang, "last"), "--launches", 2, "--json")
    assert done.code == 1
    results = {result.case: result for result in stored().results}
    assert {case: result.status for case, result in results.items()} == {
        "first": "ok",
        "faulty[fault=wrong]": "incorrect",
        "faulty[fault=segfault]": "error",
        "faulty[fault=hang]": "timeout",
        "last": "ok",
    }
    assert "reference" in results["faulty[fault=wrong]"].reason
    assert "SIGSEGV" in results["faulty[fault=segfault]"].reason
    assert "1 s" in results["faulty[fault=hang]"].reason
    assert len(results["last"].launches) == 2


def test_no_store_prints_results_and_keeps_none(tmp_path, home):
    done = benchgate("run", write_suite(tmp_path, "first"), "--no-store")
    assert done.code == 0
    assert "first" in done.out
    assert [path.name for path in home.iterdir()] == ["target"]


def test_hosts_that_cannot_start_the_runner_say_why_and_cost_no_other(tmp_path):
    bare = tmp_path / "bare-python"
    bare.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S -E "$@"\n')
    bare.chmod(0o755)
    hosts = {
        "good": {},
        "no numpy": {"python": "./bare-python"},
        "no python": {"python": "python-that-is-absent"},
        "no folder": {"workdir": "bare-python/below"},
    }
    done = benchgate("run", write_suite(tmp_path, "first"), "--hosts", write_hosts(tmp_path, hosts), "--json")
    assert done.code == 1
    assert statuses(done.json) == {(name, "first"): "ok" if name == "good" else "missing" for name in hosts}
    records = stored().hosts
    assert records["no numpy"].state == records["no python"].state == "lost"
    assert "needs NumPy" in records["no numpy"].reason
    assert "python-that-is-absent: not found" in records["no python"].reason
    assert records["no folder"].state == "failed"
    assert "Not a directory" in records["no folder"].reason


def test_groups_choose_suites_and_a_quarantined_host_is_left_alone(tmp_path):
    write_suite(tmp_path / "a", "first")
    write_suite(tmp_path / "b", "last")
    out = {"reason": "fan", "until": "2999-01-01"}
    hosts = {
        "one": {"group": "a", "quarantine": out | {"until": "2020-01-01"}},
        "two": {"group": "b"},
        "three": {"group": "b", "quarantine": out, "workdir": "untouched"},
    }
    groups = {"a": {"suite": "a/suite.yaml"}, "b": {"suite": "b/suite.yaml"}}
    done = benchgate("run", "--hosts", write_hosts(tmp_path, hosts, groups=groups), "--json")
    assert done.code == 0
    assert statuses(done.json) == {("one", "first"): "ok", ("two", "last"): "ok"}
    assert stored().hosts["three"].reason == "fan (until 2999-01-01 23:59 UTC)"
    assert not (tmp_path / "untouched").exists()


def test_a_fleet_that_is_all_quarantined_does_not_pass(tmp_path):
    hosts = write_hosts(tmp_path, {"one": {"quarantine": {"reason": "fan", "until": "2999-01-01"}}})
    assert benchgate("run", write_suite(tmp_path, "first"), "--hosts", hosts).code == 1


def test_a_hosts_devices_and_quarantined_gpus_reach_its_job(tmp_path, store):
    out = {"reason": "Xid 79", "until": "2999-01-01", "devices": 1}
    hosts = write_hosts(tmp_path, {"one": {"devices": [0, "gpu1"], "together": True, "quarantine": out}})
    (job,) = begin(store, write_suite(tmp_path, "first"), hosts=hosts)
    assert (job.job.devices, job.job.skip_devices, job.job.together) == (("0", "1"), ("1",), True)


def test_every_step_can_be_repeated_at_once_and_measures_once(tmp_path, store, home):
    suite = write_suite(tmp_path, "first")
    (job,) = begin(store, suite)
    assert begin(store, suite) == [job]

    async def thrice():
        return await asyncio.gather(*(running.run_job(store, job) for _ in range(3)))

    assert asyncio.run(thrice()) == asyncio.run(thrice()) == ["complete"] * 3
    assert asyncio.run(running.stop_job(store, job)) == "complete"
    assert (home / "target/calls").read_text() == "first\n"


def test_a_later_round_adds_launches_to_some_cases(tmp_path, store):
    (job,) = begin(store, write_suite(tmp_path, "first", "last"), launches=2)
    asyncio.run(running.run_job(store, job))
    for _ in range(2):
        assert running.repeat_jobs(
            store, job.run_id, {job.host: running.Repeat(job.job.cases[1:], 3)}, round=1
        )
    _, again = store.jobs(job.run_id)
    assert again.job.launches == (2, 3, 4)
    assert asyncio.run(running.run_job(store, again)) == "complete"
    assert {result.case: len(result.launches) for result in stored().results} == {"first": 2, "last": 5}


def test_a_job_stopped_before_its_start_never_runs(tmp_path, store, home):
    (job,) = begin(store, write_suite(tmp_path, "first"))
    assert asyncio.run(running.stop_job(store, job)) == "cancelled"
    # As a start that had already looked at the store would.
    start_unfollowed(store, job)
    assert [path.name for path in (home / "target/jobs" / job.id).iterdir()] == ["stop"]
    assert [result.status for result in stored().results] == ["cancelled"]


def test_a_host_that_goes_away_during_a_stop_keeps_what_was_read(tmp_path, store, home, monkeypatch):
    async def gone(*_):
        raise UnreachableError("no route")

    (job,) = begin(store, write_suite(tmp_path, "first", "held"))
    start_unfollowed(store, job)
    wait_for((home / "target/waiting").exists, "the held case")
    monkeypatch.setattr(ShellLauncher, "collect", gone)
    assert asyncio.run(running.stop_job(store, job)) == "cancelled"
    assert {result.case: result.status for result in stored().results} == {"first": "ok", "held": "cancelled"}


def test_a_killed_runner_is_lost_and_keeps_what_it_finished(tmp_path, store, home):
    (job,) = begin(store, write_suite(tmp_path, "first", "held"))
    start_unfollowed(store, job)
    wait_for((home / "target/waiting").exists, "the held case")
    os.kill(int((home / "target/waiting").read_text()), signal.SIGKILL)
    assert asyncio.run(running.run_job(store, job)) == "lost"
    assert {result.case: result.status for result in stored().results} == {"first": "ok", "held": "missing"}
    assert "exit status 137" in stored().hosts["local"].reason
    wait_for(lambda: not processes_of(job.id), "the job's processes to end")


def test_a_job_that_nobody_follows_ends_at_its_deadline(tmp_path, store):
    (job,) = begin(store, write_suite(tmp_path, "held", deadline_s=1))
    start_unfollowed(store, job)
    wait_for(lambda: not processes_of(job.id), "the deadline")
    assert asyncio.run(running.run_job(store, job)) == "deadline"


def test_the_end_of_a_job_on_this_machine_is_seen_between_two_polls(tmp_path, store, monkeypatch):
    (job,) = begin(store, write_suite(tmp_path, "first"))
    monkeypatch.setattr(follower.Follower, "_pause_s", lambda _: 3600)
    assert asyncio.run(asyncio.wait_for(running.run_job(store, job), 120)) == "complete"


def test_a_frozen_runner_is_killed_after_its_deadline(tmp_path, store, home, monkeypatch):
    (job,) = begin(store, write_suite(tmp_path, {"name": "held", "set": {"stubborn": True}}))
    start_unfollowed(store, job)
    wait_for((home / "target/waiting").exists, "the held case")
    monkeypatch.setattr(follower, "OVERTIME_S", -job.job.deadline_s)
    assert asyncio.run(running.run_job(store, job)) == "deadline"
    wait_for(lambda: not processes_of(job.id), "the job's processes to end")


def test_a_daemon_that_a_command_started_ends_with_the_job(tmp_path):
    daemon = f"setsid sh -c ': >ready; sleep 600; :' {tmp_path.name}-daemon &"
    script = (
        f"{daemon} until [ -e ready ]; do sleep 0.05; done; printf 'case,metric,unit,value\\na,t,us,1\\n'"
    )
    command = {"name": "starter", "command": ["sh", "-c", script], "format": "csv"}
    assert benchgate("run", write_suite(tmp_path, command), "--json").code == 0
    wait_for(lambda: not processes_of(f"{tmp_path.name}-daemon"), "the daemon to end")


def test_a_file_that_changed_since_planning_is_not_sent(tmp_path, store):
    (job,) = begin(store, write_suite(tmp_path, "first"))
    (tmp_path / "plugin.py").write_text("changed")
    assert asyncio.run(running.run_job(store, job)) == "failed"
    assert "plugin.py has changed" in stored().hosts["local"].reason


def test_input_files_reach_the_job_and_artifacts_come_back(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/net.bin").write_text("weights")
    done = benchgate(
        "run", write_suite(tmp_path, {"name": "witness", "set": {"data": "models/net.bin"}}), "--json"
    )
    assert statuses(done.json) == {("local", "witness[data=net.bin]"): "ok"}
    assert witnessed("latest", "local")["data"] == "weights"


def test_artifacts_past_the_limit_stay_on_the_host(tmp_path, home, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_ARTIFACT_BYTES", 50)
    done = benchgate("run", write_suite(tmp_path, "witness"))
    assert done.code == 0
    assert "past the limits" in done.err
    assert (home / "target/jobs" / job_ids("latest")["local"] / "artifacts/seen.json").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tag", "x"], "NAME=VALUE"),
        (["--launches", "0"], "launches: Input should be greater"),
        (["--level", "full"], "'core' or 'comprehensive'"),
        (["--timer", "wall"], "'cupti', 'events' or 'host'"),
        (["--name", "latest"], "newest run"),
        (["--only", "locl"], "Did you mean 'local'?"),
        (["--resume", "latest"], "takes no option"),
    ],
)
def test_bad_options_exit_2_before_anything_is_stored(tmp_path, home, arguments, message):
    done = benchgate("run", write_suite(tmp_path, "first"), *arguments)
    assert (done.code, done.out) == (2, "")
    assert message in done.err
    assert not home.exists()


def test_an_airflow_connection_alone_is_refused(tmp_path):
    hosts = write_hosts(tmp_path, {"one": {"connection": "bench"}})
    done = benchgate("run", write_suite(tmp_path, "first"), "--hosts", hosts)
    assert done.code == 2
    assert "give the host `ssh`" in done.err
