import json
import platform
import subprocess
import sys

import numpy as np
import pytest

from benchgate.fleet.doctor import disk_check, gpu_checks
from benchgate.fleet.hosts import Host
from benchgate.fleet.launcher import Info
from benchgate_runner.host import locks
from benchgate_runner.protocol import Device
from tests.support.cli import BENCHGATE, benchgate
from tests.support.fleet import write_hosts, write_suite
from tests.support.ports import free_port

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


@pytest.mark.parametrize(
    ("versions", "refused"),
    [
        ({"cuda_driver": "12.4", "nvidia-cuda-runtime": "13.0.96"}, True),
        ({"cuda_driver": "12.8", "libcudart": "13.0.96"}, True),
        ({"cuda_driver": "13.0", "nvidia-cuda-runtime": "13.2.1"}, False),
        ({"cuda_driver": "12.4", "nvidia-cuda-runtime-cu12": "12.8.90", "libcudart": "13.0.96"}, False),
        ({"cuda_driver": "12.4"}, False),
    ],
)
def test_a_driver_must_run_the_cuda_of_the_packages(versions, refused):
    seen = Info(devices=[H100], versions=versions, system={}, gaps={}, processes={"gpu0": []}, error="")
    remedies = [check.remedy for check in gpu_checks(Host(), {}, seen) if check.status == "failed"]
    assert ["580" in remedy for remedy in remedies] == [True] * refused


@pytest.mark.parametrize(("gib", "status"), [(0.5, "failed"), (5, "warning"), (50, "ok")])
def test_what_doctor_makes_of_free_space(gib, status):
    assert disk_check({"writable": "yes", "free_kib": str(int(gib * 2**20))}).status == status


def with_mount(options, folder, *command):
    """Run a command that alone sees an empty disk, mounted with those options, at the folder."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode != 0:
        pytest.skip("needs a mount namespace")
    script = f'mkdir -p -m 1777 "$0" && mount -t tmpfs -o {options} none "$0" && exec "$@"'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, folder, *command], capture_output=True, text=True
    )
    return done.stdout + done.stderr


def failed_checks(output):
    return [
        check["found"] for check in json.loads(output)["hosts"][0]["checks"] if check["status"] == "failed"
    ]


@pytest.mark.slow
def test_a_disk_mounted_noexec_is_named_by_doctor_and_by_the_job(tmp_path):
    hosts, root = write_hosts(tmp_path, {"one": {"workdir": "root"}}), tmp_path / "root"
    output = with_mount("noexec", root, BENCHGATE, "doctor", "--hosts", hosts, "--json")
    assert failed_checks(output) == [f"no program can be run in {root}"]
    (tmp_path / "own.sh").write_text("#!/bin/sh\n")
    suite = write_suite(
        tmp_path, {"name": "own", "command": ["./own.sh"], "files": ["own.sh"], "format": "csv"}
    )
    assert "is mounted noexec" in with_mount(
        "noexec", root, BENCHGATE, "run", suite, "--hosts", hosts, "--json"
    )


def test_a_lock_folder_that_cannot_be_written_is_named_by_doctor_and_by_the_job(tmp_path):
    hosts = write_hosts(tmp_path, {"one": {"devices": "auto"}})
    output = with_mount("ro", locks.FOLDER, BENCHGATE, "doctor", "--hosts", hosts, "--json")
    assert failed_checks(output) == ["/tmp/benchgate-locks cannot be written"]
    program = "from benchgate_runner.host import locks; locks.try_lock(['GPU-1'])"
    output = with_mount("ro", locks.FOLDER, sys.executable, "-c", program)
    assert "a GPU cannot be locked in /tmp/benchgate-locks (Read-only file system)" in output
