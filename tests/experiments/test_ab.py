import signal
import subprocess
import sys

import pytest

from benchgate.experiments import repeats
from benchgate.store import Store
from tests.support.cli import BENCHGATE, benchgate
from tests.support.dictated import Scripted, verdicts
from tests.support.fleet import wait_for, write_hosts

# Sleeps for as long as its environment says.
NAP = """
import os, time
from benchgate_runner import Workload, benchmark

@benchmark(providers=["numpy"])
def nap(inputs):
    x, seconds = inputs.random_array(10, dtype="fp32"), float(os.environ.get("NAP_S", 0.002))
    return Workload(lambda: time.sleep(seconds) or x + x, reference=lambda: 2 * x)
"""


def nap_suite(folder):
    (folder / "nap.py").write_text(NAP)
    (folder / "nap.yaml").write_text(
        "{plugins: nap.py, launches: 4, options: {min_samples: 3, duration_s: 0.01}}"
    )
    return folder / "nap.yaml"


@pytest.mark.slow
def test_sides_take_turns_so_that_drift_cancels_and_both_are_measured_again(tmp_path):
    scripted = Scripted(tmp_path, cases=["one"])
    drifting = " ".join(str(100 + n) for n in range(16))
    done = benchgate("ab", "SIDE=A", "SIDE=B", *scripted.hosts(h={"one": drifting}), "--looks", 2, "--json")
    assert "".join(scripted.launches("h", "one")) == "AABBBBAA" + "BBAAAABB"
    [case] = done.json["cases"]
    assert abs(case["change_pct"]) < 0.2
    assert (done.code, case["base_launches"], case["launches"], done.json["added_launches"]) == (0, 8, 8, 8)


@pytest.mark.parametrize(("affordable", "turns"), [(1, "BA"), (3, "BBAAAB")])
@pytest.mark.slow
def test_a_further_round_has_no_more_launches_than_the_budget_allows(
    tmp_path, monkeypatch, affordable, turns
):
    plan = repeats.repeats_of
    monkeypatch.setattr(
        repeats, "repeats_of", lambda *given: {"h": plan(*given)["h"]._replace(launches=affordable)}
    )
    scripted = Scripted(tmp_path, cases=["one"])
    drifting = " ".join(str(100 + n) for n in range(16))
    benchgate("ab", "SIDE=A", "SIDE=B", *scripted.hosts(h={"one": drifting}), "--looks", 2)
    assert "".join(scripted.launches("h", "one")) == "AABBBBAA" + turns


@pytest.mark.slow
def test_two_interpreters_and_a_command_that_prepares_the_host(tmp_path):
    slow = tmp_path / "slow python"
    slow.write_text(f'#!/bin/sh\nNAP_S=0.15 exec {sys.executable} "$@"\n')
    slow.chmod(0o755)
    a = f"python={sys.executable} prepare='echo $WHO >> {tmp_path}/prepared' WHO=A"
    b = f"python='{slow}' prepare='echo B >> {tmp_path}/prepared'"
    hosts = write_hosts(tmp_path, {"h": {}})
    done = benchgate("ab", a, b, nap_suite(tmp_path), "--hosts", hosts, "--looks", 1, "--json")
    assert (done.code, verdicts(done.json)) == (1, {("h", "nap"): "regressed"})
    assert (tmp_path / "prepared").read_text().split() == list("ABBA")


@pytest.mark.slow
def test_what_the_baseline_side_cannot_measure_does_not_pass(tmp_path):
    done = benchgate("ab", "two=", "SIDE=B", *Scripted(tmp_path).hosts(h={}), "--json")
    assert (done.code, done.json["verdict"]) == (3, "inconclusive")


@pytest.mark.slow
def test_ctrl_c_leaves_no_job_open(scripted):
    command = [BENCHGATE, "ab", "SIDE=A", "SIDE=B", *scripted.hosts(h={"HANG_AT": "1"})]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: len(scripted.launches("h", "one")) == 2, "the second launch", 180)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    with Store.open() as store:
        assert [job.state for run in store.runs() for job in store.jobs(run.id)] == ["cancelled"] * 4


@pytest.mark.parametrize(
    ("side", "cause"),
    [
        ("", "a side is empty"),
        ("/opt/bin/python", "write python=/opt/bin/python"),
        ("a:1 b:2", "gives image twice"),
        ("A='open", "no closing quotation"),
        ("my-var=1", "environment variable"),
        ("a;b", "expected an image"),
    ],
)
def test_a_bad_side_is_refused(side, cause):
    done = benchgate("ab", "stack:1", side)
    assert done.code == 2
    assert cause in done.err


@pytest.mark.docker
def test_bisecting_real_images_passes_over_one_that_cannot_run(tmp_path, scripted, docker, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker.url)
    container = docker("create", docker.image, "true")
    for number, time in {1: 100, 2: 100.1, 4: 105}.items():
        docker("commit", "--change", f"ENV one={time}", container, f"stack:{number}")
    docker("rm", container)
    images = ["stack:1", "stack:2", "stack:absent", "stack:4"]
    hosts = write_hosts(tmp_path, {"h": {"workdir": str(tmp_path / "target"), "env": {"STATE": "/tmp"}}})
    arguments = "--suite", scripted.suite, "--hosts", hosts, "--looks", 1, "--launches", 2
    done = benchgate("bisect", *images, "--case", "one", *arguments, "--json")
    outcomes = {probe["image"]: probe["outcome"] for probe in done.json["probes"]}
    assert outcomes == {"stack:4": "slow", "stack:2": "not slow", "stack:absent": "cannot run"}
    assert (done.code, done.json["first_slow"], done.json["suspects"]) == (3, None, images[2:])
    assert docker.containers() == []


def test_measuring_begins_without_pandas_and_arrow_which_are_slow_to_load():
    code = "import sys, benchgate.cli.commands.measure; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "benchgate.running" in modules
    assert not {"pandas", "pyarrow"} & set(modules)
