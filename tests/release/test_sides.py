"""Sides that are virtual environments, and cases that several hosts run together."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from benchgate.store import Store
from tests.support.cli import acting_as, benchgate
from tests.support.ports import free_port
from tests.support.release import Project, day
from tests.support.repository import Repo
from tests.support.scripted import when

# Its figures are dictated: by the package that the interpreter has, and by a variable.
PLUGIN = """
import os
from benchgate_runner import Loop, benchmark

@benchmark(providers=["plain"])
def packaged(inputs):
    import library
    return Loop(lambda: [library.TIME], lambda times: [])

@benchmark(providers=["plain"], across=["group"])
def ring(inputs, across):
    time = sum(inputs.rank.share(float(os.environ.get("HOP", 50))))
    return Loop(lambda: [time], lambda times: [])
"""
PAIRS = PLUGIN.replace('"group"', '"pairs"')
SUITE = {"name": "kernels", "plugins": ["plugin.py"], "launches": 2}


def venv(folder, time):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    (packages / "library.py").write_text(f"TIME = {time}")
    (packages / "shared.pth").write_text("\n".join(filter(None, sys.path)))
    return str(folder / "bin" / "python")


def project_of(folder, sshd, hosts, case, **sides):
    project = Project(folder, hosts=hosts)
    (project.folder / "plugin.py").write_text(PLUGIN)
    project.write("suite.yaml", SUITE | {"include": [case]})
    for name in hosts:
        project.hosts[name] |= sshd.host(folder / name, address=f"127.0.0.1:{free_port()}")
    project.update(**sides)
    assert benchgate("release", "freeze", project.path).code == 0
    return project


@pytest.mark.ssh
@pytest.mark.slow
def test_two_virtual_environments_are_compared(tmp_path, sshd):
    old, new = ({"python": venv(tmp_path / name, time)} for name, time in (("old", 100.0), ("new", 150.0)))
    project_of(tmp_path, sshd, ["far"], "packaged", baseline=old, candidate=new)
    answer = benchgate("release", "sign-off", "1.1", "--json")
    assert (answer.code, [(f["kind"], f["loss_pct"]) for f in answer.json["findings"]]) == (
        1,
        [("regressed", 50)],
    )
    assert new["python"] in benchgate("release", "status", "1.1", "--format", "html").out


@pytest.mark.ssh
@pytest.mark.slow
def test_two_commits_are_compared_as_they_were_at_the_freeze(tmp_path, sshd):
    repo = Repo(tmp_path / "repo")
    repo.commit("Old", {"library.py": "TIME = 100.0"})
    repo.git("tag", "v1")
    frozen = repo.commit("New", {"library.py": "TIME = 150.0"})
    sides = {"baseline": "git:v1", "candidate": "git:main", "repository": str(repo.folder)}
    project_of(tmp_path, sshd, ["far"], "packaged", **sides)
    repo.commit("Later", {"library.py": "TIME = 100.0"})
    answer = benchgate("release", "sign-off", "1.1", "--json")
    assert (answer.code, [finding["loss_pct"] for finding in answer.json["findings"]]) == (1, [50])
    assert frozen in benchgate("release", "status", "1.1", "--format", "html").out


def test_approvers_are_told_of_a_command_that_may_not_measure_the_commits(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit("Old", {"library.py": "", "run.sh": "echo 'latency: 20 ms'"})
    repo.git("tag", "v1")
    repo.commit("New", {".gitignore": "local.sh", "local.sh": "echo 'latency: 20 ms'"})
    (link := tmp_path / "link").symlink_to(repo.folder)
    same = {"env": {"OMP_NUM_THREADS": "1"}}
    project = Project(tmp_path, baseline={"git": "v1", **same}, repository=str(link))
    entries = [
        {"name": "sent", "command": "sh run.sh", "files": str(link / "run.sh")},
        {"name": "ignored", "command": "sh local.sh", "files": str(link / "local.sh")},
        {"name": "named", "command": "sh {tree}/run.sh"},
        {"name": "installed", "command": ["sh", "-c", "echo 'latency: 20 ms'"]},
    ]
    project.write("suite.yaml", {"name": "kernels", "launches": 2, "benchmarks": entries})
    project.update(candidate={"git": "main", **same})
    assert benchgate("release", "freeze", project.path).code == 0
    assert benchgate("release", "sign-off", "1.1").code == 0
    report = " ".join(benchgate("release", "status", "1.1", "--format", "markdown").out.split())
    listed = report.partition("May not have measured the commits (2)")[2]
    assert "ignored" in listed
    assert "installed" in listed


@pytest.mark.ssh
@pytest.mark.slow
def test_a_case_across_two_hosts_is_signed_off(tmp_path, sshd):
    project_of(
        tmp_path, sshd, ["a", "b"], "ring", baseline={"env": {"HOP": 50}}, candidate={"env": {"HOP": 60}}
    )
    (finding,) = benchgate("release", "sign-off", "1.1", "--json").json["findings"]
    assert (finding["kind"], finding["loss_pct"], finding["hosts"]) == ("regressed", 20, ["a", "b"])
    with acting_as("user1"):
        waiver = ("--case", "ring", "--reason", "known", "--expires", day(3), "--max-slowdown", "21%")
        assert benchgate("release", "waive", "1.1", *waiver).code == 0
        seen = benchgate("release", "status", "1.1", "--json").json["evidence_hash"]
        assert "is signed" in benchgate("release", "approve", "1.1", "--evidence", seen).out
    with Store.open() as store:
        # Both hosts' shares are in the figure.
        assert {r.value for r in store.load_run(finding["run"]).results if r.metric == "time"} == {120}


def team(scripted, plugin=PLUGIN, **fields):
    fleet = scripted(gpus=1, **fields)
    (fleet.project.folder / "plugin.py").write_text(plugin)
    for name, host in fleet.project.hosts.items():
        host["address"] = f"{name}.example.com"
    fleet.freeze()
    return fleet


def test_a_pair_is_measured_again_with_its_peer_and_no_other_host(scripted):
    fleet = team(scripted, PAIRS)
    fleet.script = when(120, host="h0", stack="rc1", case="ring[across=pairs,peer=h2]")
    assert [f.cases for f in fleet.run().evidence.findings] == [["ring[across=pairs,peer=h2]"]]
    assert {(host, *cases) for host, _, cases, _ in fleet.jobs if len(cases) == 1} == {
        ("h0", "ring[across=pairs,peer=h2]"),
        ("h2", "ring[across=pairs,peer=h0]"),
    }


def test_a_case_does_not_count_if_a_peer_had_other_software(scripted):
    old, new = ({"versions": {"driver": v}, "prepare": f"install {v}"} for v in ("570", "580"))
    fleet = team(scripted, hosts=2, coverage=1, baseline=old, candidate_side=new)
    fleet.versions = lambda host, stack: {"driver": "580" if (host, stack) == ("h0", "rc1") else "570"}
    status = fleet.run()
    assert (status.state, status.evidence.coverage[0].hosts[0].note) == ("blocked", "1 case not measured")


def test_a_lost_peer_is_no_failure_of_the_release_and_a_smaller_team_is_measured_anew(scripted):
    fleet = team(scripted, coverage=2)
    fleet.trouble = lambda host, _: "lost" if host == "h2" else None
    fleet.script = when("error: h2 did not come", case="ring[across=group]")
    status = fleet.run()
    assert (status.state, [(f.kind, f.blame) for f in status.evidence.findings]) == (
        "blocked",
        [("unfinished", "host")],
    )
    fleet.trouble = fleet.script = lambda *_: None
    assert fleet.run().state == "ready"
    del fleet.project.hosts["h2"]
    fleet.freeze()
    assert fleet.run().state == "ready"
    assert {(stack, *cases) for _, stack, cases, _ in fleet.jobs} == {
        (stack, "ring[across=group]") for stack in ("rc1", "baseline")
    }


def test_another_interpreter_or_variable_is_a_new_candidate(scripted):
    fleet = scripted(
        hosts=1, gpus=1, baseline={"python": "/a/python"}, candidate_side={"python": "/a/python"}
    )
    assert "frozen alike" in fleet.run().evidence.blockers[0]
    assert fleet.freeze(candidate={"python": "/b/python"}).number == 2
    assert fleet.freeze(candidate={"python": "/b/python", "env": {"ALGO": "ring"}}).number == 3
    assert fleet.run().state == "ready"
