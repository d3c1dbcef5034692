"""A signal stops this run on every host, and no other run."""

import os
import signal

import pytest

from tests.support.fleet import job_ids, processes_of, statuses, wait_for, write_hosts, write_suite

pytestmark = pytest.mark.ssh


def interrupt_one_of_two_runs(tmp_path, controllers, server, number, stubborn, **settings):
    roots = [tmp_path / "near", tmp_path / "far"]
    fleet = {"near": {"workdir": str(roots[0]), **settings}, "far": server.host(roots[1], **settings)}
    hosts = write_hosts(tmp_path, fleet)

    def start(name, held):
        controller = controllers(
            write_suite(tmp_path / name, "first", held, "last"), "--hosts", hosts, "--name", name
        )
        for root in roots:
            wait_for((root / "waiting").exists, f"the {name} run in {root}")
            (root / "waiting").unlink()
        return controller

    other = start("other", "held")
    victim = start("victim", {"name": "held", "set": {"stubborn": stubborn}})
    stopped = job_ids("victim").values()
    assert all(map(processes_of, stopped))

    os.killpg(victim.pid, number)
    code, answer = victim.outcome()
    assert (code, answer["report"]) == (130, None)
    assert len({(row["host"], row["case"]) for row in answer["results"]}) == 6
    assert all(
        status == ("ok" if case == "first" else "cancelled") for (_, case), status in statuses(answer).items()
    )
    wait_for(lambda: not any(map(processes_of, stopped)), "the stopped run's processes to end")

    assert all(map(processes_of, job_ids("other").values()))
    for root in roots:
        (root / "gate").touch()
    code, answer = other.outcome()
    assert (code, list(statuses(answer).values())) == (0, ["ok"] * 6)


# A stubborn job's runner is frozen, and has a worker that ignores signals in a session of its own.
WAYS = pytest.mark.parametrize(("number", "stubborn"), [(signal.SIGINT, False), (signal.SIGTERM, True)])


@WAYS
@pytest.mark.slow
def test_bare_jobs(tmp_path, controllers, sshd, number, stubborn):
    interrupt_one_of_two_runs(tmp_path, controllers, sshd, number, stubborn)


@WAYS
@pytest.mark.docker
def test_containers(tmp_path, controllers, docker, docker_sshd, monkeypatch, number, stubborn):
    monkeypatch.setenv("DOCKER_HOST", docker.url)
    interrupt_one_of_two_runs(tmp_path, controllers, docker_sshd, number, stubborn, image=docker.image)
    assert docker.containers() == []
