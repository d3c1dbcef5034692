"""What every launcher must do. A new one joins these tests in `tests/support/sites.py`."""

import os
import signal

import pytest
import yaml

from benchgate.store import Store
from tests.support.cli import acting_as, benchgate
from tests.support.fleet import stored, wait_for, witnessed, write_hosts, write_suite
from tests.support.release import Project, day
from tests.support.sites import CLUSTERS

on_clusters = pytest.mark.parametrize("site", CLUSTERS, indirect=True)

PLUGIN = """
import os, time
from benchgate_runner import Loop, Workload, benchmark

@benchmark(providers=["numpy"])
def paced(inputs):
    return Loop(lambda: [1000 * float(os.environ["PACE_MS"])], lambda times: [])

@benchmark(providers=["numpy"])
def greedy(inputs):
    hoard = b"x" * 600_000_000
    time.sleep(60)
    return Workload(lambda: len(hoard), reference=lambda: len(hoard))
"""


def files(tmp_path, site, *cases, **changes):
    return (
        write_suite(tmp_path, *cases),
        "--hosts",
        write_hosts(tmp_path, {"one": site.host(tmp_path, **changes)}),
    )


def own_suite(tmp_path, case):
    (tmp_path / "own.py").write_text(PLUGIN)
    suite = {
        "plugins": ["own.py"],
        "benchmarks": [case],
        "launches": 3,
    }
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(suite))
    return tmp_path / "own.yaml"


def only_job(run="latest"):
    with Store.open() as store:
        (job,) = store.jobs(store.load_run(run).id)
    return job


def by_case(answer):
    return {row["case"]: row["status"] for row in answer["results"]}


@pytest.fixture
def held(tmp_path, site, controllers):
    """A run that has measured `first`, and waits in `held`."""
    controller = controllers(*files(tmp_path, site, "first", "held", "last"))
    wait_for((tmp_path / "waiting").exists, "the held case")
    return controller


def test_a_job_gets_its_files_and_variables_and_leaves_only_results(tmp_path, site):
    (tmp_path / "data.txt").write_text("sent along")
    case = {"name": "witness", "set": {"data": "data.txt"}}
    done = benchgate("run", *files(tmp_path, site, case, env={"NOTE": "it's $HOME; `id`"}), "--json")
    assert (done.code, set(by_case(done.json).values())) == (0, {"ok"}), done.err
    job = only_job()
    seen = witnessed(job.run_id, job.host)
    assert (seen["data"], seen["note"]) == ("sent along", "it's $HOME; `id`")
    wait_for(lambda: site.is_rid_of(job), "the job to go")
    assert not list(tmp_path.glob("target/*/" + "?" * 24))


def test_a_stop_keeps_what_was_measured_and_leaves_nothing_running(site, held):
    job = only_job()
    assert not site.is_rid_of(job)
    os.killpg(held.pid, signal.SIGINT)
    wait_for(lambda: site.is_rid_of(job), "the job to go")
    code, answer = held.outcome()
    assert (code, by_case(answer)) == (130, {"first": "ok", "held": "cancelled", "last": "cancelled"})


def test_a_job_outlives_its_controller_and_is_stored_by_the_next(tmp_path, site, held):
    os.killpg(held.pid, signal.SIGKILL)
    held.wait()
    (tmp_path / "gate").touch()
    done = benchgate("run", "--resume", stored().id, "--json")
    assert (done.code, by_case(done.json)) == (0, {"first": "ok", "held": "ok", "last": "ok"}), done.err
    assert (tmp_path / "calls").read_text() == "first\n"
    wait_for(lambda: site.is_rid_of(only_job()), "the job to go")


@pytest.mark.slow
def test_a_lost_node_fails_the_run_and_keeps_what_it_measured(site, held):
    wait_for(lambda: any(result.status == "ok" for result in stored().results), "the first result")
    site.lose_node(job := only_job())
    code, answer = held.outcome()
    found = by_case(answer)
    assert (code, found["first"], found["last"]) == (1, "ok", "missing")
    host = stored().hosts[job.host]
    assert (host.state, bool(host.reason)) == ("lost", True)
    wait_for(lambda: site.is_rid_of(job), "the job to go")


@pytest.mark.docker
def test_a_missing_image_fails_the_run_by_its_name(tmp_path, site):
    done = benchgate("run", *files(tmp_path, site, "first", **site.with_image("no-such-stack")), "--json")
    assert (done.code, by_case(done.json)) == (1, {"first": "missing"})
    (host,) = stored().hosts.values()
    assert "no-such-stack" in host.reason
    wait_for(lambda: site.is_rid_of(only_job()), "the job to go")


@on_clusters
def test_a_job_over_its_memory_fails_and_says_so(tmp_path, site):
    hosts = write_hosts(tmp_path, {"one": site.host(tmp_path, **site.little_memory)})
    done = benchgate("run", own_suite(tmp_path, "greedy"), "--hosts", hosts, "--launches", 1, "--json")
    run = stored()
    assert (done.code, "ok" in by_case(done.json).values()) == (1, False)
    assert "memory" in " ".join(it.reason for it in (*run.hosts.values(), *run.results)).lower()
    assert "queued again" not in done.err


def test_doctor_finds_the_host_fit(tmp_path, site):
    done = benchgate("doctor", "--hosts", write_hosts(tmp_path, {"one": site.host(tmp_path)}), "--json")
    checks = {check["name"]: check["status"] for check in done.json["hosts"][0]["checks"]}
    assert (done.code, checks["python"]) == (0, "ok"), done.out


@on_clusters
def test_a_night_catches_a_planted_regression(tmp_path, site):
    def night(pace_ms):
        hosts = write_hosts(tmp_path, {"one": site.host(tmp_path, env={"PACE_MS": pace_ms})})
        done = benchgate("nightly", own_suite(tmp_path, "paced"), "--hosts", hosts, "--json")
        return done.code, [case["verdict"] for case in done.json["cases"] if case["metric"] == "time"]

    assert night("4") == (0, [])
    assert night("60") == (1, ["regressed"])


@on_clusters
def test_a_release_is_blocked_by_a_regression_then_waived_and_signed(tmp_path, site):
    project = Project(tmp_path, hosts=())
    project.hosts = {"one": site.host(tmp_path)}
    project.update(
        baseline={"env": {"PACE_MS": "4"}},
        candidate={"env": {"PACE_MS": "60"}},
        groups={"one": {"suites": [str(own_suite(tmp_path, "paced"))]}},
    )
    with acting_as("user1"):
        frozen = benchgate("release", "freeze", project.path)
        assert frozen.code == 0, frozen.err
        blocked = benchgate("release", "sign-off", "1.1", "--json")
        found = [(finding["kind"], finding["cases"]) for finding in blocked.json["findings"]]
        assert (blocked.code, found) == (1, [("regressed", ["paced"])])
        waiver = ("--case", "paced", "--reason", "known", "--expires", day(3), "--max-slowdown", "5000%")
        assert benchgate("release", "waive", "1.1", *waiver).code == 0
        seen = benchgate("release", "status", "1.1", "--json").json["evidence_hash"]
        assert "is signed" in benchgate("release", "approve", "1.1", "--evidence", seen).out
