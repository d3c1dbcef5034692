"""Outside programs as benchmarks."""

import json
import signal

import pytest
import yaml

from benchgate.model import Run
from benchgate.store import Store
from benchgate_runner.commands import fill
from benchgate_runner.protocol import Case, Command, Device, Finished, Job, Started
from benchgate_runner.supervisor.log import EventLog
from benchgate_runner.supervisor.session import Session
from benchgate_runner.supervisor.worker_pool import WorkerPool
from tests.support.cli import benchgate
from tests.support.fleet import processes_of, stored, wait_for, write_hosts

PYTEST_TREE = {
    "benchmarks/conftest.py": """
import os, pytest

@pytest.fixture
def pause():
    return float(os.environ["PAUSE"])
""",
    # Its clock counts only the naps, so the machine's load does not decide.
    "benchmarks/helpers/naps.py": """
naps = []
sleep = naps.append

def clock():
    return sum(naps)
""",
    "benchmarks/test_sleep.py": """
import pytest
from helpers.naps import clock, sleep

@pytest.mark.benchmark(timer=clock)
def test_sleep(benchmark, pause):
    benchmark.pedantic(sleep, [pause], rounds=5)
""",
    "latency.py": """
import os
print("Loading 3 shards...")
print(f"latency: {2010 * float(os.environ['PAUSE']):.1f} ms")
""",
    "suite.yaml": """
benchmarks:
  - name: naps
    command: pytest benchmarks --benchmark-json={output}
    files: benchmarks
  - name: script
    command: python latency.py
    files: latency.py
""",
}


def write_suite(folder, *entries, launches=2):
    (folder / "suite.yaml").write_text(yaml.safe_dump({"launches": launches, "benchmarks": list(entries)}))
    return folder / "suite.yaml"


def local(folder):
    return write_hosts(folder, {"here": {"workdir": str(folder / "target")}})


def script(name, text, *arguments, **settings):
    return {"name": name, "command": ["sh", "-c", text, "sh", *arguments], "format": "csv", **settings}


@pytest.mark.ssh
@pytest.mark.slow
def test_a_teams_tests_and_script_get_a_verdict_on_an_ssh_host(sshd, tmp_path):
    for name, text in PYTEST_TREE.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    # The other plugins of this environment only make it slow to start.
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "pytest_benchmark.plugin"}
    for name, pause in (("base", 0.01), ("slow", 0.1)):
        host = sshd.host(tmp_path / "target", env={"PAUSE": str(pause), **alone})
        hosts = write_hosts(tmp_path, {"far": host})
        outcome = benchgate("run", tmp_path / "suite.yaml", "--hosts", hosts, "--name", name, "--launches", 2)
        assert outcome.code == 0, outcome.out + outcome.err

    outcome = benchgate("compare", "base", "slow", "--json")
    cases = {case["case"]: case for case in outcome.json["cases"]}
    assert cases.keys() == {"naps/benchmarks/test_sleep.py::test_sleep", "script"}
    assert {(outcome.code, c["verdict"], c["host"]) for c in cases.values()} == {(1, "regressed", "far")}
    assert (cases["script"]["metric"], cases["script"]["base"]) == ("latency", 20.1)
    with Store.open() as store:
        result = store.load_run("slow", samples=True).results[0]
        kept = [
            json.loads(store.artifact("slow", n)) for n in store.artifacts("slow") if n.endswith(".output")
        ]
    assert list(result.launches) == [report["benchmarks"][0]["stats"]["median"] for report in kept]
    assert [len(samples) for samples in result.samples] == [5, 5]


@pytest.mark.docker
def test_a_script_travels_into_a_container(docker, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", docker.url)
    (tmp_path / "probe.sh").write_text('#!/bin/sh\nprintf "case,metric,unit,value\\n$PWD,t,s,1" > "$1"\n')
    entry = {"name": "probe", "command": ["./probe.sh", "{output}"], "format": "csv", "files": "probe.sh"}
    hosts = write_hosts(tmp_path, {"boxed": {"image": docker.image, "workdir": str(tmp_path / "target")}})
    outcome = benchgate("run", write_suite(tmp_path, entry), "--hosts", hosts)
    assert outcome.code == 0, outcome.out + outcome.err
    [result] = stored().results
    assert (result.case.startswith("probe//benchgate/"), result.launches) == (True, (1, 1))


def test_axes_are_filled_in_without_a_shell_and_every_failure_is_named(tmp_path):
    header = "echo case,metric,unit,value,status;"
    suite = write_suite(
        tmp_path,
        script(
            "echo", header + 'echo "$1,t,s,1,"; echo "$1,t,s,3,"', "{word}", set={"word": ["a", "$(id); b"]}
        ),
        script("wrong", header + "echo x,t,s,1,incorrect; echo y,t,s,1,ok"),
        script("flaky", header + 'echo y,t,s,1,; mkdir "$1" && echo x,t,s,1,; true', str(tmp_path / "once")),
        script("fails", header + "echo x,t,s,1,; echo no licence >&2; exit 3"),
        script("chatty", "echo hello"),
        script("silent", "true", "{output}"),
        script("hangs", "sleep 600 & wait", options={"timeout_s": 0.5}),
        {"name": "absent", "command": ["./no-such-program"], "format": "csv"},
    )
    assert benchgate("run", suite, "--hosts", local(tmp_path)).code == 1
    results = {result.case: result for result in stored().results}
    assert results["echo[word=a]/a"].launches == results["echo[word=$(id); b]/$(id); b"].launches == (2, 2)
    assert (results["wrong/x"].status, results["wrong/y"].status, results["hangs"].status) == (
        "incorrect",
        "ok",
        "timeout",
    )
    for case, cause in {
        "flaky/x": "only some of the command's launches",
        "fails": "exited with status 3: no licence",
        "chatty": "not in the format csv",
        "silent": "wrote nothing to {output}",
        "absent": "no-such-program",
    }.items():
        assert (results[case].status, cause in results[case].reason) == ("error", True), results[case]


def test_a_stop_ends_the_program_and_its_children(tmp_path, controllers):
    marker = str(tmp_path / "started")
    suite = write_suite(
        tmp_path, script("long", 'sh -c \'touch "$0"; while :; do sleep 1; done\' "$1" & wait', marker)
    )
    controller = controllers(suite, "--hosts", local(tmp_path))
    wait_for((tmp_path / "started").exists, "the program to start")
    assert processes_of(marker)
    controller.send_signal(signal.SIGINT)
    code, answer = controller.outcome()
    assert (code, [row["status"] for row in answer["results"]]) == (130, ["cancelled"])
    wait_for(lambda: not processes_of(marker), "its children to end")


@pytest.mark.parametrize(
    ("each_gpu", "expected"), [(False, {"gpu0": "c/U0+U1"}), (True, {"gpu0": "c/U0", "gpu1": "c/U1"})]
)
def test_a_command_runs_once_a_host_or_once_a_gpu(tmp_path, each_gpu, expected):
    """The GPUs are made up; what the program is shown of them, and how that is stored, is real."""
    text = "echo case,metric,unit,value; echo $(echo ${CUDA_VISIBLE_DEVICES} | tr , +),t,s,1"
    job = Job("j", (Case("c", "command", command=Command(("sh", "-c", text), "csv", each_gpu=each_gpu)),))
    gpus = tuple(Device(f"gpu{n}", "gpu", "G", f"U{n}", {"vendor": "NVIDIA"}) for n in range(2))
    folder = tmp_path / "jobs" / "j"
    folder.mkdir(parents=True)
    log = EventLog(folder / "events.jsonl")
    log.write(Started(gpus, {}, {}, {}))
    for gpu in gpus:
        WorkerPool(Session(job, folder, log), [gpu], gpus).run(dict(enumerate(job.cases)))
    log.write(Finished("complete"))
    log.close()
    with Store.open() as store:
        store.create_run(Run(id="r"))
        store.add_job("r", "h", job)
        store.record("j", (folder / "events.jsonl").read_bytes())
    assert {result.device: result.case for result in stored().results} == expected
    assert stored().problems() == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"command": ["x", "{sise}"], "set": {"size": 1}}, "Did you mean 'size'?"),
        ({"set": {"size": 1}}, "the command has no {size}"),
        ({"format": "nccl"}, "Did you mean 'nccl-tests'?"),
        ({"command": "x | tee log"}, "'|' needs a shell"),
        ({"metrics": "latency"}, "give `format`, or else `metrics`"),
        ({"format": "", "metrics": {"t": "(a"}}, "not a regular expression"),
        ({"env": {"HF_TOKEN": "hf_0123456789abcdef"}}, "cannot hold a secret"),
        ({"files": "absent.py"}, "absent.py does not exist"),
        ({"name": "gemm"}, "another benchmark called gemm"),
    ],
)
def test_a_mistaken_entry_is_refused_before_anything_runs(tmp_path, change, cause):
    suite = write_suite(tmp_path, {"name": "mine", "command": ["x"], "format": "csv", **change})
    outcome = benchgate("run", suite, "--dry-run")
    assert (outcome.code, cause in outcome.err) == (2, True), outcome.err


def test_only_placeholders_are_filled_and_only_once():
    arguments = ["{a}{b}", "{{a}}", "${a}", '{"k": {b}}']
    assert fill(arguments, {"a": "{b}", "b": True}) == ["{b}true", "{a}", "${a}", '{"k": true}']


def test_a_command_has_its_folder_variables_set_up_and_tear_down(tmp_path):
    diary = tmp_path / "diary"
    entry = {
        "setup": ["sh", "-c", f"mkdir -p out; echo $SIZE > out/size; echo up >> {diary}"],
        "teardown": ["sh", "-c", f"echo down >> {diary}"],
        "cwd": "out",
        "env": {"SIZE": "{size}"},
        "set": {"size": 7},
        "format": "",
    }
    entries = (
        script("good", 'echo "latency: $(cat size) ms"', **entry),
        script("crashes", "exit 3", **entry),
        script("hangs", "sleep 60", **entry, options={"timeout_s": 2}),
        script("unready", "echo 'latency: 1 ms'", **entry | {"setup": "false"}),
    )
    found = benchgate(
        "run", write_suite(tmp_path, *entries, launches=1), "--hosts", local(tmp_path), "--json"
    )
    assert {row["benchmark"]: (row["status"], row["value"]) for row in found.json["results"]} == {
        "good": ("ok", 7),
        "crashes": ("error", None),
        "hangs": ("timeout", None),
        "unready": ("error", None),
    }
    assert sorted(diary.read_text().split()) == ["down"] * 4 + ["up"] * 3
