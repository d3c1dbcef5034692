"""TVM on the CPU, with a real tracker and servers on loopback."""

import contextlib
import importlib.util
import os
import shutil
import socket

import numpy as np
import pytest

from benchgate_runner.benchmarks.inference.outline import ModelError
from benchgate_runner.errors import Incorrect, Unsupported
from tests.support.fleet import wait_for
from tests.support.inference import answered, dense, encoder, figures

LOOPBACK = "127.0.0.1"

pytestmark = pytest.mark.skipif(
    not importlib.util.find_spec("tvm") and not os.environ.get("CI"), reason="the tvm extra is not installed"
)
needs_compiler = pytest.mark.skipif(not shutil.which("g++") and not os.environ.get("CI"), reason="needs g++")


@needs_compiler
@pytest.mark.slow
def test_a_compiled_module_is_checked_cached_and_can_be_given_prebuilt(cpu, tmp_path):
    model, files = encoder(tmp_path / "m.onnx"), answered(tmp_path, encoder)
    assert [cpu(model, provider="tvm", **files).detail["built"] for _ in range(2)] == [["module"], []]
    data = np.load(files["data"])
    np.savez(files["data"], ids=data["ids"], x=data["x"].astype(np.float32))
    # Between the cache's checksum and the build's duration.
    (tmp_path / "m.so").write_bytes(cpu.entries("module")[0].read_bytes()[32:-8])
    found = figures(cpu(tmp_path / "m.so", provider="tvm", **files))
    assert found["output_error"] < 1e-5
    assert "build_time" not in found


def test_a_host_without_a_compiler_says_so(cpu, tmp_path, monkeypatch):
    for name in ("PATH", "CC", "CXX"):
        monkeypatch.setenv(name, "")
    with pytest.raises(Unsupported, match=r"needs a C\+\+ compiler"):
        cpu(dense(tmp_path / "m.onnx"), provider="tvm", **answered(tmp_path, dense))


@needs_compiler
def test_what_tvm_cannot_do_says_why(cpu, tmp_path):
    files = answered(tmp_path, dense)
    with pytest.raises(Unsupported, match=r"TVM lacks an operator.*Frobnicate"):
        cpu(dense(tmp_path / "m.onnx", activation="Frobnicate", domain="example"), provider="tvm", **files)
    model = dense(tmp_path / "m.onnx", seed=1)
    with pytest.raises(Incorrect):
        cpu(model, provider="tvm", **files)
    with pytest.raises(Unsupported, match="vulkan is not for a CPU"):
        cpu(model, provider="tvm", target="vulkan")
    with pytest.raises(ModelError, match="does not know the target abacus"):
        cpu(model, provider="tvm", target="abacus")


def ports():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return {"port": probe.getsockname()[1], "port_end": 65535}


@needs_compiler
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_tuning_on_a_pool_outlives_a_server_and_its_records_are_reused(cpu, tmp_path, monkeypatch):
    from tvm import rpc
    from tvm.rpc.tracker import Tracker
    from tvm.s_tir import meta_schedule

    model, tuning = dense(tmp_path / "m.onnx"), {"provider": "tvm", "trials": 2}
    with contextlib.ExitStack() as stack:
        tracker = Tracker(LOOPBACK, **ports(), silent=True)
        stack.callback(tracker.terminate)
        tuning["tracker"] = f"{LOOPBACK}:{tracker.port}/pool"
        with pytest.raises(RuntimeError, match="no server is registered"):
            cpu(model, **tuning)
        servers = []
        for _ in range(2):
            servers.append(rpc.Server(LOOPBACK, **ports(), tracker_addr=(LOOPBACK, tracker.port), key="pool"))
            stack.callback(servers[-1].terminate)
        pool = meta_schedule.runner.RPCConfig(LOOPBACK, tracker.port, "pool")
        wait_for(lambda: pool.count_num_servers() == 2, "both servers")
        tune_tasks = meta_schedule.tune_tasks

        def tune_without_a_server(**arguments):
            servers[0].terminate()
            return tune_tasks(**arguments)

        monkeypatch.setattr(meta_schedule, "tune_tasks", tune_without_a_server)
        tuned = cpu(model, **tuning).detail
    assert tuned["built"] == ["tuning", "module", "reference"]
    assert tuned["tuning_records"] > 0

    # The tracker is gone, so tuning again would fail.
    shutil.rmtree(cpu.cache / "inference" / "module")
    later = cpu(model, **tuning).detail
    assert (later["built"], later["tuning_records"]) == (["module"], tuned["tuning_records"])
    cpu(model, provider="tvm")
    with_records, without = (entry.read_bytes()[32:-8] for entry in cpu.entries("module"))
    assert with_records != without
