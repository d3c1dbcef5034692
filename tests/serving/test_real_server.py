"""llama.cpp's server with SmolLM2's real weights, on the CPU."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli import BENCHGATE, benchgate
from tests.support.parts import absent
from tests.support.serving import LENIENT, processes_with, wait_for, write_suite

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("llama")]


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    if not (shutil.which("llama-server") or Path(BENCHGATE).with_name("llama-server").exists()):
        absent("needs llama.cpp's llama-server")
    from tests.support import llama

    folder, source = tmp_path_factory.mktemp("weights"), llama.download()
    llama.convert(source, folder / "good.gguf")
    # As if a loader had read one matrix of 210 from the wrong offset.
    damaged = "model.layers.11.mlp.down_proj.weight"
    llama.convert(source, folder / "damaged.gguf", lambda name, t: t.roll(1, 0) if name == damaged else t)
    yield folder
    shutil.rmtree(folder)


def suite_for(folder, model, **load):
    server = {"args": ["--threads", "1", "--ctx-size", "1024", "--parallel", "2"]}
    axes = {"provider": "llama.cpp", "model": str(model), "concurrency": 2, "input_tokens": 16, **load}
    return write_suite(folder, {"server": server, "set": axes}, tolerances=LENIENT)


def test_a_night_passes_and_damaged_weights_are_caught_by_their_answers(tmp_path, weights):
    model = tmp_path / "model.gguf"
    suite, nights = suite_for(tmp_path, model, output_tokens=6, requests=2), []
    for name in ("good", "good", "damaged", "damaged"):
        model.unlink(missing_ok=True)
        model.symlink_to(weights / f"{name}.gguf")
        nights.append(benchgate("nightly", suite, "--json"))
    assert [night.code for night in nights] == [0, 0, 1, 1], [night.out for night in nights]
    assert {"ttft", "tpot", "itl", "output_throughput"} <= {
        case["metric"] for case in nights[1].json["cases"]
    }
    assert [finding["code"] for finding in nights[2].json["findings"] if finding["outcome"] == "fail"] == [
        "output_drift"
    ]
    row = benchgate("show", nights[0].json["run"], "--json").json["results"][0]
    short, long, *_ = row["detail"]["answers"][0]
    assert ("Paris" in short["text"], long["recalled"]) == (True, True)
    assert not processes_with(model)


def test_a_server_that_no_longer_samples_and_has_less_context_fails_for_both(tmp_path, weights):
    server = {"args": ["--threads", "1", "--parallel", "2"]}
    load = {"concurrency": 2, "input_tokens": 16, "output_tokens": 8, "requests": 2, "temperature": 0.7}
    axes = {"provider": "llama.cpp", "model": str(weights / "good.gguf"), **load}
    suite = write_suite(tmp_path, {"server": server, "set": axes})
    sides = "LLAMA_ARG_CTX_SIZE=1024", "LLAMA_ARG_CTX_SIZE=512 LLAMA_ARG_TOP_K=1"
    done = benchgate("ab", *sides, suite, "--looks", 1, "--json")
    [drift], [room] = done.json["output_drift"], [c for c in done.json["cases"] if c["metric"] == "kv_cache"]
    assert (done.code, drift["sampled"], drift["difference"] > 0.5) == (1, True, True)
    assert (room["verdict"], room["value"]) == ("regressed", 256)


def test_a_server_that_is_killed_in_mid_load_gives_an_error_with_its_log_and_leaves_no_process(
    tmp_path, weights
):
    model = weights / "good.gguf"
    command = [BENCHGATE, "run", suite_for(tmp_path, model, output_tokens=2, duration=300), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        # One request tries the API and two warm it up, so the fourth is part of the load.
        wait_for(
            lambda: any(
                log.read_text().count("stop processing") > 3 for log in tmp_path.rglob("server-*.log")
            )
        )
        [server] = processes_with(model)
        server.kill()
        [result] = json.load(run.stdout)["results"]
    assert (run.returncode, result["status"]) == (1, "error")
    assert "the server was killed by SIGKILL" in result["reason"]
    assert "The server's log, server-0.cpu.0.log, ends: " in result["reason"]
    assert benchgate("artifacts", "latest", "-o", tmp_path / "out").code == 0
    assert "model loaded" in next((tmp_path / "out").rglob("server-*.log")).read_text()
    assert not processes_with(model)
