"""A suite whose job measures one case and then waits at a gate, so that a test can act in mid-job."""

from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.fleet import write_hosts

BENCHMARK = """
import os, pathlib, time
from benchgate_runner import Workload, benchmark

@benchmark(providers=["numpy"], step=[1, 2])
def stepped(inputs, step):
    if step == 2:
        time.sleep(float(os.environ.get("WAIT_S", 0)))
    if step == 2 and "GATE" in os.environ:
        gate = pathlib.Path(os.environ["GATE"])
        with (gate / "arrivals").open("a") as arrivals:
            arrivals.write("x")
        while not (gate / "open").exists():
            time.sleep(0.05)
    x = inputs.random_array(1000, dtype="fp32")
    return Workload(lambda: x + x, reference=lambda: float(os.environ.get("FACTOR", 2)) * x)
"""
BOTH_OK = {"stepped[step=1]": "ok", "stepped[step=2]": "ok"}
STOPPED_AT_GATE = {"stepped[step=1]": "ok", "stepped[step=2]": "cancelled"}


def write_form(folder, hosts):
    """The suite and a hosts file, as `nightly`'s form names them."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "stepped.py").write_text(BENCHMARK)
    # These hosts share one busy processor, so their speed beside each other says nothing.
    lenient = "tolerances: {tolerance: 1000000%, ceiling: 1000000%}"
    (folder / "suite.yaml").write_text(f"{{plugins: stepped.py, launches: 1, deadline_s: 900, {lenient}}}")
    return {"suite": str(folder / "suite.yaml"), "hosts": str(write_hosts(folder, hosts))}


def statuses(run, host):
    return {result.case: result.status for result in run.results if result.host == host}


@dataclass(frozen=True)
class Gate:
    folder: Path

    @property
    def settings(self):
        """What makes a host of a hosts file wait here, bare or in a container."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return {"env": {"GATE": str(self.folder)}, "mounts": [str(self.folder)]}

    def arrivals(self):
        path = self.folder / "arrivals"
        return len(path.read_text()) if path.exists() else 0

    def open(self):
        (self.folder / "open").touch()

    def processes(self):
        """Those of the jobs that use this gate, in containers too."""
        everyone = psutil.process_iter(["environ"])
        return [p for p in everyone if (p.info["environ"] or {}).get("GATE") == str(self.folder)]
