"""Real jobs on the CPU, in which something other than the median gets worse."""

import pytest
import yaml

from tests.support.cli import benchgate

PLUGIN = """
import itertools, os, time
import numpy as np
from benchgate_runner import Metric, Workload, benchmark

WORSE, KEPT, x = os.environ.get("WORSE") == "1", [], np.arange(1000.0)

@benchmark(providers=["numpy"], how=["stall", "held", "global", "temporary", "leak", "drift", "build"])
def felt(inputs, how):
    count, size, bad = itertools.count(), (150 if WORSE else 40) * 2**17, WORSE and how
    held = np.ones(size * (how == "held"))
    KEPT.append(np.ones(size * (how == "global")))
    def run():
        # The baseline stalls too, or the machine's own hiccups would be its tail.
        time.sleep((0.3 if bad else 0.05) if how == "stall" and next(count) % 50 == 49 else 0.0005)
        KEPT.append(np.ones(2**17 * (bad == "leak")))
        scratch = np.ones(size * (how == "temporary")), held
        return x * (2 + 1e-5 * (bad == "drift"))
    metrics = [Metric("build_time", "s", "lower", 2.0 + (bad == "build"), gated=False)]
    return Workload(run, lambda: x + x, tolerance=1e-3, metrics=metrics)
"""


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """The machine's load must not decide, so only a large change of time counts."""
    (tmp_path / "felt.py").write_text(PLUGIN)

    def measure(command, how, *arguments, worse=False, rule=""):
        wide = [{"metric": "time", "tolerance": "1s"}, {"metric": "time_p99", "tolerance": "100ms"}]
        overrides = [*({**one, "ceiling": "1s"} for one in wide), *filter(None, [yaml.safe_load(rule)])]
        options = {"samples": 100} if how in ("stall", "leak") else {}
        entry = {"name": "felt", "set": {"how": how}, "options": options}
        fields = {"plugins": "felt.py", "launches": 3, "benchmarks": [entry]}
        (suite := tmp_path / "suite.yaml").write_text(
            yaml.safe_dump({**fields, "tolerances": {"overrides": overrides}})
        )
        monkeypatch.setenv("WORSE", str(int(worse)))
        return benchgate(command, suite, *arguments)

    return measure


@pytest.mark.parametrize(
    ("how", "metric", "cause"),
    [
        ("stall", "time_p99", "stalls"),
        ("held", "host_memory", "held memory"),
        ("global", "host_memory", "held memory"),
        ("temporary", "host_memory", "workspace"),
        ("leak", "host_memory", "leak"),
    ],
)
@pytest.mark.slow
def test_it_fails_with_its_cause(measure, how, metric, cause):
    assert measure("run", how).code == 0
    done = measure("run", how, "--against", "latest", "--looks", 1, "--json", worse=True)
    regressed = [
        (case["metric"], case["cause"]) for case in done.json["cases"] if case["verdict"] == "regressed"
    ]
    assert (done.code, regressed, done.json["output_drift"]) == (1, [(metric, cause)], [])


@pytest.mark.parametrize(
    ("how", "rule"),
    [
        ("build", "{metric: build_time, tolerance: 10%}"),
        ("drift", "{metric: output_drift, tolerance: 0.0001%}"),
    ],
)
@pytest.mark.slow
def test_a_metric_that_a_tolerance_names_fails_each_night_until_it_is_accepted(measure, how, rule):
    def night(worse):
        return measure("nightly", how, "--looks", 1, worse=worse, rule=rule).code

    assert [night(False), night(True), night(True)] == [0, 1, 1]
    assert benchgate("history", "accept", "latest", "--reason", "known", "--json").json["losses"]
    assert night(True) == 0


@pytest.mark.parametrize("command", ["run", "nightly"])
def test_a_limit_judges_a_first_run(measure, command):
    rule = "{metric: host_memory, at_most: 100MiB}"
    done = measure(command, "held", worse=True, rule=rule)
    assert (done.code, "must be at most 100.0 MiB" in done.out) == (1, True)
    assert "FAILED" in benchgate("show", "latest").out
    assert measure(command, "held", rule=rule).code == 0


@pytest.mark.parametrize(
    ("command", "rule", "code"),
    [
        ("run", "{metric: latency_p99, at_most: 1us}", 3),
        ("nightly", "{metric: latency_p99, at_most: 1us}", 3),
        ("run", "{match: felt, metric: latency_p99, at_most: 1us}", 3),
        ("run", "{metric: output_drift, at_most: 0.1%}", 2),
    ],
)
def test_a_limit_that_applies_to_nothing_does_not_pass(measure, command, rule, code):
    done = measure(command, "build", rule=rule)
    assert (done.code, "cannot be checked" in done.out) == (code, code == 3)
