"""Starting, sharing and stopping a server, through the real runner."""

import dataclasses
import socket

import pytest

from benchgate.errors import InputError
from benchgate.suites import Selection, load_suite, plan_suites
from benchgate_runner.protocol import STOP_FILE, Job
from tests.support.cli import benchgate
from tests.support.gpus import gpus
from tests.support.jobs import JobFolder
from tests.support.serving import TIMED_SERVER, processes_with, running, started, wait_for, write_suite

# On a busy machine several tokens could arrive as one, in some launches only.
QUICK = {"requests": 8, "input_tokens": 32, "output_tokens": 1}


def job_of(folder, *entries, **fields):
    return plan_suites([load_suite(write_suite(folder, *entries, **fields))], Selection())[0].job


def with_worker(mark, *flags):
    return {"command": ["{python}", TIMED_SERVER, "{port}", "--worker", "--mark", str(mark), *flags]}


@pytest.mark.slow
def test_one_start_serves_a_launchs_cases_and_commands_and_its_key_stays_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("PASS_IT", "open-sesame")
    server = started("--worker", "--mark", str(tmp_path), "--key", "{secret:PASS_IT}", key="{secret:PASS_IT}")
    ask = (
        "import sys, http.client as h; c = h.HTTPConnection('127.0.0.1', {port}); c.request('GET', '/health')"
    )
    command = ["{python}", "-c", ask + "; print('status:', c.getresponse().status)"]
    (tmp_path / "own.txt").write_text("A prompt of five words\n")
    suite = write_suite(
        tmp_path,
        {"server": server, "set": QUICK | {"concurrency": [1, 4]}},
        {"server": server, "set": QUICK | {"prompts": "own.txt"}},
        {"name": "probe", "server": server, "command": command, "metrics": {"status": {"better": "lower"}}},
        launches=2,
    )
    done = benchgate("run", suite, "--json")
    assert (done.code, done.err.count("starting the server")) == (0, 2), done.out
    values = {(row["case"], row["metric"]): row["value"] for row in done.json["results"]}
    assert values["probe", "status"] == 200
    assert [value for (_, metric), value in values.items() if metric == "input_tokens"] == [32, 32, 9]
    assert min(value for (_, metric), value in values.items() if metric == "startup_time") > 0
    assert not processes_with(tmp_path)
    assert benchgate("artifacts", "latest", "-o", tmp_path / "out").code == 0
    logs = [log.read_text() for log in (tmp_path / "out").rglob("server-*.log")]
    assert ["--key ${PASS_IT}" in log for log in logs] == [True, True]
    report = benchgate("report", "latest", "-o", tmp_path / "report.html")
    assert (report.code, "1.2.3" in (page := (tmp_path / "report.html").read_text())) == (0, True)
    assert "Time to the first token" in page
    assert "open-sesame" not in page + done.out


@pytest.mark.slow
def test_each_way_to_fail_is_told_with_the_log_and_costs_no_other_case(tmp_path):
    with running() as live, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        servers = [
            {"command": ["{python}", "-c", "print('no weights'); exit(3)", "{port}"]},
            with_worker(tmp_path) | {"ready": "/never", "ready_s": 1},
            {"url": f"http://127.0.0.1:{deaf.getsockname()[1]}", "ready_s": 0.1},
            {"url": f"{live.url}/v1/"},
        ]
        entries = [{"server": one, "set": QUICK | {"label": f"s{at}"}} for at, one in enumerate(servers)]
        entries.append({"set": QUICK | {"provider": "tensorrt-llm", "model": "any"}})
        stuck = {"server": with_worker(tmp_path, "--fault", "hangs"), "options": {"timeout_s": 5}}
        entries.append(stuck | {"set": QUICK})
        folder = JobFolder(tmp_path, job_of(tmp_path, *entries).cases).run()
    results = [folder.measured(index)[0] for index in range(len(entries))]
    assert [r["status"] for r in results] == ["error", "error", "error", "ok", "unsupported", "timeout"]
    assert "exited with status 3 before it was ready" in results[0]["reason"]
    assert results[0]["reason"].endswith("server-0.cpu.0.log, ends: no weights")
    assert "not ready within 1 s" in results[1]["reason"]
    assert "refused" in results[2]["reason"]
    assert results[4]["reason"] == "trtllm-serve is not installed"
    assert not processes_with(tmp_path)


def test_a_server_that_outlives_its_engine_is_started_again_for_the_other_cases(tmp_path):
    """Long prompts kill this one's. vLLM's API goes on for seconds, with 503 at /health."""
    entry = {"server": with_worker(tmp_path, "--fault", "engine_dies")}
    cases = job_of(tmp_path, entry | {"set": QUICK | {"input_tokens": [512, 32]}}).cases
    folder = JobFolder(tmp_path, cases).run()
    assert [folder.measured(index)[0]["status"] for index in range(2)] == ["error", "ok"]
    assert not processes_with(tmp_path)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_nothing_is_left_when_the_runner_is_stopped_or_killed(tmp_path, end):
    folder = JobFolder(
        tmp_path, job_of(tmp_path, {"server": with_worker(tmp_path), "set": {"duration": 300}}).cases
    )
    runner = folder.start()
    wait_for(lambda: folder.events("measuring") and len(processes_with(tmp_path)) == 2)
    (folder.path / STOP_FILE).touch() if end == "stop" else runner.kill()
    runner.wait(60)
    assert wait_for(lambda: not processes_with(tmp_path))


def test_a_suite_of_servers_starts_each_twice_unless_it_says_otherwise(tmp_path):
    job = plan_suites([load_suite("serving")], Selection())[0].job
    assert (job.launches, {case.provider for case in job.cases}) == ((0, 1), {"vllm"})
    assert Job.from_json(job.to_json()) == job
    own = job_of(
        tmp_path, {"server": {"args": "--tp 2"}, "set": {"model": "m", "provider": "sglang"}}, launches=5
    )
    assert (len(own.launches), own.cases[0].server.command.arguments[-2:]) == (5, ("--tp", "2"))
    search = dataclasses.replace(own.cases[0], params={"rate": "max", "duration": 100})
    assert search.timeout_s > 16 * 100


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ([{}], "set `model`, for vllm to serve"),
        ([{"set": {"provider": "openai"}}], "needs a `command` or a `url`"),
        ([{"server": {"command": "serve"}}], "must listen on {port}"),
        ([{"server": {"command": "serve {port} {modle}"}, "set": {"model": "m"}}], "Did you mean"),
        ([{"server": {"command": "serve {port}", "url": "http://a"}}], "only one of"),
        ([{"server": {"url": "a:8000"}}], "must be like http://HOST:PORT"),
        ([{"server": {"url": "http://me:word@a"}}], "no password"),
        ([{"server": {"url": "http://a", "key": "sk-123456"}}], "put the key in the host's `env`"),
        ([{"server": {"url": "http://a"}}, {"server": {"url": "http://b"}}], "a `label`"),
        ([{"name": "gemm", "server": {"url": "http://a"}}], "only `serving` and commands"),
        ([{"server": {"url": "http://a"}, "set": {"rate": "max"}}], "needs max_ttft_ms"),
        ([{"server": {"url": "http://a"}, "set": {"prompts": "absent.txt"}}], "no file absent.txt"),
        ([{"server": {"url": "http://a"}, "set": {"concurrency": -1}}], "cannot be negative"),
        ([{"server": {"url": "http://a"}, "set": {"concurrency": 8, "requests": 4}}], "8 streams busy"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(tmp_path, entries, words):
    with pytest.raises(InputError) as raised:
        job_of(tmp_path, *entries)
    assert words in str(raised.value)
    assert "sk-123456" not in str(raised.value)


def test_a_servers_processes_are_no_strangers_on_its_gpus(tmp_path, uuids):
    """Injected GPUs: while the server lives, one lists a process and has the memory of a further one."""
    hidden, listed = tmp_path / "hidden", tmp_path / "pid"
    start = f'echo sees $CUDA_VISIBLE_DEVICES; ln -s /proc/$$ {hidden}; printf $$ > {listed}; exec "$@"'
    server = {"command": ["sh", "-c", start, "sh", "{python}", TIMED_SERVER, "{port}"]}
    cases = job_of(tmp_path, {"server": server, "set": QUICK | {"requests": 0, "duration": 1.5}}).cases
    own = {"stranger": str(hidden), "pid_file": str(listed), "figures": {"memory_used_bytes": 2**30}}
    folder = JobFolder(tmp_path, cases, devices="gpu").run(gpus({uuids[0]: own, uuids[1]: {}}))
    covered, result = folder.measured(0)
    assert (covered["reason"], result["status"], result["disturbed"]) == ("runs once, under gpu0", "ok", "")
    assert {m["name"]: m["value"] for m in result["metrics"]}["peak_memory"] == 1024
    assert (folder.path / "artifacts/server-0.gpu0.0.log").read_text().count(
        f"sees {uuids[0]},{uuids[1]}"
    ) == 1

    # One that runs already is not waited for.
    with running() as live:
        cases = job_of(tmp_path, {"server": {"url": live.url}, "set": QUICK}).cases
        folder = JobFolder(tmp_path, cases, id="url", devices="gpu", gpu_wait_s=0)
        [result] = folder.run(gpus({uuids[0]: {"processes": ["vllm"]}})).measured(0)
    assert (result["status"], result["disturbed"]) == ("ok", "")
