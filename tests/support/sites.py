"""What the tests that every launcher must pass need to know of one. Each has a fixture `NAME_site`."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.support.fleet import processes_of

CLUSTERS = ["slurm", "kubernetes"]
SITES = ["local", "ssh", *CLUSTERS]


@dataclass
class Site:
    """Its jobs must see the test's `tmp_path` under that name."""

    # Of the hosts file, for one host or node that has Python and NumPy.
    entry: dict
    # Each takes a stored job. The second tells what the scheduler still has of it, queued or running.
    lose_node: Callable
    left_of: Callable = lambda job: None
    # Changes to the entry: for an image of this name, and for a limit of about 300 MB.
    with_image: Callable = lambda name: {"image": name}
    little_memory: dict = field(default_factory=dict)

    def host(self, signals, **changes):
        signals.mkdir(parents=True, exist_ok=True)
        env = self.entry.get("env", {}) | {"SIGNALS": str(signals)} | changes.get("env", {})
        return {"devices": "cpu"} | self.entry | changes | {"env": env}

    def is_rid_of(self, job):
        return not self.left_of(job) and not processes_of(job.id)


@pytest.fixture(params=SITES)
def site(request):
    return request.getfixturevalue(f"{request.param}_site")


@pytest.fixture
def local_site(request, tmp_path, monkeypatch):
    def with_image(name):
        monkeypatch.setenv("DOCKER_HOST", request.getfixturevalue("docker").url)
        return {"image": name}

    entry = {"python": sys.executable, "workdir": str(tmp_path / "target")}
    return Site(entry, cut_power, with_image=with_image)


@pytest.fixture
def ssh_site(request, tmp_path, sshd):
    root = tmp_path / "target"
    return Site(
        sshd.host(root),
        cut_power,
        with_image=lambda name: request.getfixturevalue("docker_sshd").host(root, image=name),
    )


def cut_power(job, below=""):
    """End the job's script and runner at once, as a restart of the machine would.

    Tests that name their runs alike have the same job ids, so `below` spares the jobs of other folders.
    """
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            line = path.read_bytes()
            if (
                job.id.encode() in line
                and os.fsencode(below) in line + path.with_name("environ").read_bytes()
            ):
                os.kill(int(path.parent.name), signal.SIGKILL)
