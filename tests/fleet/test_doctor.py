import platform

import numpy as np
import pytest

from benchgate.fleet.doctor import disk_check, gpu_checks
from benchgate.fleet.hosts import Host
from benchgate.fleet.launcher import Info
from benchgate_runner.protocol import Device
from tests.support.cli import benchgate
from tests.support.fleet import write_hosts
from tests.support.sshd import free_port

H100 = Device("gpu0", "gpu", "H100", "GPU-1")


def info(*devices, **processes):
    return Info(devices=devices, versions={}, system={}, gaps={}, processes=processes, error="")


@pytest.mark.ssh
def test_doctor_finds_each_hosts_fault_and_its_remedy(tmp_path, sshd):
    (tmp_path / "file").touch()
    hosts = {
        "good": sshd.host(tmp_path / "root"),
        "down": sshd.host(tmp_path, ssh=f"127.0.0.1:{free_port()}"),
        "no folder": sshd.host(tmp_path / "file/root"),
        "no python": sshd.host(tmp_path / "root", python="absent"),
        "no engine": sshd.host(tmp_path / "root", image="stack:1"),
        "resting": sshd.host(tmp_path / "file/root", quarantine={"reason": "fan", "until": "2999-01-01"}),
    }
    path = write_hosts(tmp_path, hosts)
    done = benchgate("doctor", "--hosts", path, "--json")
    failures = {
        host["host"]: [c["name"] for c in host["checks"] if c["status"] == "failed" and c["remedy"]]
        for host in done.json["hosts"]
    }
    assert done.code == 1
    assert failures == {
        "good": [],
        "down": ["ssh"],
        "no folder": ["disk"],
        "no python": ["python"],
        "no engine": ["docker"],
    }
    assert "resting is quarantined: fan" in done.err
    assert "cannot be written" in benchgate("doctor", "--hosts", path, "--only", "resting").out


@pytest.mark.ssh
def test_info_describes_the_hosts_that_answer(tmp_path, sshd):
    hosts = {"up": sshd.host(tmp_path / "root"), "down": sshd.host(tmp_path, ssh=f"127.0.0.1:{free_port()}")}
    done = benchgate("info", "--hosts", write_hosts(tmp_path, hosts), "--json")
    up, down = done.json["hosts"]
    assert done.code == 1
    assert up["versions"]["numpy"] == np.__version__
    assert "refused" in down["error"]
    assert platform.release() in benchgate("info").out


@pytest.mark.parametrize(
    ("host", "facts", "seen", "status", "words"),
    [
        (Host(), {}, info(H100, gpu0=[]), "ok", "gpu0 is free"),
        (Host(), {}, info(H100, gpu0=["python (pid 7)"]), "failed", "python (pid 7)"),
        (Host(), {}, info(H100), "warning", "cannot be seen"),
        (Host(devices=[0, 1]), {}, info(H100, gpu0=[]), "failed", "there is no GPU 1"),
        (Host(), {}, info(), "warning", "measure the CPU"),
        (Host(), {"gpu_card": "yes"}, info(), "failed", "reload the driver"),
        (Host(devices="gpu"), {}, info(), "failed", "reload the driver"),
        (Host(image="stack"), {"gpu_driver": "yes"}, info(), "failed", "Container Toolkit"),
    ],
)
def test_what_doctor_makes_of_a_hosts_gpus(host, facts, seen, status, words):
    worst = max(gpu_checks(host, facts, seen), key=lambda c: (c.status != "ok", c.name))
    assert worst.status == status
    assert words in worst.found + worst.remedy


@pytest.mark.parametrize(
    "settings",
    [{"devices": [1]}, {"quarantine": {"reason": "lent", "until": "2999-01-01", "devices": "GPU-1"}}],
)
def test_a_busy_gpu_that_no_job_would_use_is_no_fault(settings):
    gpus, processes = [H100, Device("gpu1", "gpu", "H100", "GPU-2")], {"gpu0": ["train"], "gpu1": []}
    seen = Info(devices=gpus, versions={}, system={}, gaps={}, processes=processes, error="")
    assert [check.status for check in gpu_checks(Host(**settings), {}, seen)] == ["ok", "ok"]


@pytest.mark.parametrize(("gib", "status"), [(0.5, "failed"), (5, "warning"), (50, "ok")])
def test_what_doctor_makes_of_free_space(gib, status):
    assert disk_check({"writable": "yes", "free_kib": str(int(gib * 2**20))}).status == status
