"""Each provider on an NVIDIA GPU. The TensorRT tests need neither PyTorch nor ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from benchgate_runner.benchmarks.inference.outline import ModelError
from benchgate_runner.errors import Incorrect, Unmeasurable, Unsupported
from benchgate_runner.gpu import driver
from benchgate_runner.host import nvidia
from tests.support.inference import WIDTH, Bench, answered, dense, encoder, figures, save

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def gpu():
    found = nvidia.find_devices()
    if not found:
        pytest.skip("no NVIDIA GPU")
    driver.open_device()
    return found[0]


@pytest.fixture
def bench(provider, gpu, tmp_path):
    pytest.importorskip(provider)
    return Bench(tmp_path, gpu, provider)


def on(*providers):
    return pytest.mark.parametrize("provider", providers)


@on("onnxruntime", "tensorrt", "tvm")
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_model_with_several_inputs_and_outputs_gives_the_right_answers(bench, tmp_path, precision):
    measured = bench(encoder(tmp_path / "m.onnx"), precision=precision, **answered(tmp_path, encoder))
    found = figures(measured)
    assert measured.timer == "events"
    assert 0 < found["time"] < found["latency"]
    assert 0 < found["output_error"] < (1e-5 if precision == "fp32" else 1e-2)
    assert "peak_memory" in found


@on("onnxruntime", "tensorrt", "tvm")
def test_other_weights_are_incorrect(bench, tmp_path):
    with pytest.raises(Incorrect):
        bench(dense(tmp_path / "m.onnx", seed=1), precision="fp16", **answered(tmp_path, dense))


@on("onnxruntime", "tensorrt")
@pytest.mark.parametrize("captured", [True, False])
def test_the_cuda_graph_is_a_choice(bench, tmp_path, captured):
    measured = bench(dense(tmp_path / "m.onnx"), cuda_graph=captured, **answered(tmp_path, dense))
    assert measured.detail["cuda_graph"] is captured


@on("onnxruntime", "tensorrt", "tvm")
def test_an_unknown_operator_is_named(bench, tmp_path):
    model = dense(tmp_path / "m.onnx", activation="Frobnicate", domain="example")
    with pytest.raises(Unsupported, match=r"lacks an operator.*Frobnicate"):
        bench(model, **answered(tmp_path, dense))


@on("onnxruntime")
def test_nodes_on_the_cpu_are_refused_or_listed(bench, tmp_path):
    model = dense(tmp_path / "m.onnx", activation="Hardmax")
    with pytest.raises(Unmeasurable, match="fell back to the CPU: 1 Hardmax"):
        bench(model)
    assert bench(model, cpu_fallback=True).detail["fallback"] == {"CPUExecutionProvider": {"Hardmax": 1}}


@on("tensorrt")
def test_an_engine_is_built_once_for_each_set_of_options_and_again_if_damaged(bench, tmp_path):
    model, files = dense(tmp_path / "m.onnx"), answered(tmp_path, dense)
    assert bench(model, **files).detail["built"] == ["engine"]
    assert bench(model, **files).detail["built"] == []
    for (entry,) in (bench.entries("engine"), bench.entries("timings")):
        entry.write_bytes(entry.read_bytes()[:-9])
    assert bench(model, **files).detail["built"] == ["engine"]
    for change in (
        {"workspace_mb": 64},
        {"sparsity": True},
        {"tactic_sources": "none"},
        {"precision": "tf32"},
    ):
        assert bench(model, **files, **change).detail["built"] == ["engine"]


@on("tensorrt")
def test_one_engine_serves_its_whole_profile_and_can_be_given_prebuilt(bench, tmp_path):
    model, files = dense(tmp_path / "m.onnx"), answered(tmp_path, dense)
    profile = {"min_shapes": f"x:2x{WIDTH}", "opt_shapes": f"x:4x{WIDTH}", "max_shapes": f"x:8x{WIDTH}"}
    assert [bench(model, batch=n, **files, **profile).detail["built"] for n in (2, 8)] == [["engine"], []]
    engine = tmp_path / "m.engine"
    # Between the cache's checksum and the build's duration.
    engine.write_bytes(bench.entries("engine")[0].read_bytes()[32:-8])
    assert "build_time" not in figures(bench(engine, batch=3, **files))
    for source, options in ((model, profile), (engine, {})):
        with pytest.raises(ModelError, match="x is 9x32, outside the profile of 2x32 to 8x32"):
            bench(source, batch=9, **files, **options)
    engine.write_bytes(b"no engine" * 99)
    with pytest.raises(RuntimeError, match=r"could not load the engine of m\.engine"):
        bench(engine, **files)


@on("tensorrt")
def test_streams_all_count_and_layers_are_profiled(bench, tmp_path):
    measured = bench(dense(tmp_path / "m.onnx"), streams=3, layer_profile=True, **answered(tmp_path, dense))
    found = figures(measured)
    assert found["throughput"] == pytest.approx(3 * 4 / found["time"] * 1e6)
    assert measured.detail["layers_us"][0][1] > 0


@on("tensorrt")
def test_external_data_is_found(bench, tmp_path):
    nodes, shape = [helper.make_node("Add", ["x", "w"], ["y"])], [TensorProto.FLOAT, ["batch", 512]]
    constant = np.linspace(1, 2, 512, dtype=np.float32)[None]
    model = save(
        tmp_path / "m.onnx",
        nodes,
        [("x", *shape)],
        [("y", *shape)],
        {"w": constant},
        save_as_external_data=True,
        location="w.bin",
    )
    np.savez(tmp_path / "in.npz", x=constant)
    np.savez(tmp_path / "out.npz", y=2 * constant)
    (tmp_path / "w.bin").rename(bench.send(model).with_name("w.bin"))
    assert bench(model, data=tmp_path / "in.npz", reference=tmp_path / "out.npz").detail["error"] == 0
