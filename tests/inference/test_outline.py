import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper

from benchgate_runner.benchmarks.inference.outline import ModelError, Tensor, read_outline
from tests.support.inference import dense, encoder, save

names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)
shapes = st.lists(st.integers(1, 2**62) | names, max_size=4).map(tuple)
tensors = st.builds(Tensor, names, st.sampled_from(["float32", "float16", "int64", "uint8", "bool"]), shapes)
sides = st.lists(tensors, min_size=1, max_size=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("outline")


@given(sides, sides)
def test_it_reads_what_the_onnx_package_writes(folder, inputs, outputs):
    def values(side):
        return [(t.name, helper.np_dtype_to_tensor_dtype(np.dtype(t.dtype)), t.shape) for t in side]

    outline = read_outline(save(folder / "m.onnx", [], values(inputs), values(outputs), {}))
    assert (outline.inputs, outline.outputs) == (inputs, outputs)


@given(st.integers(0, 400), st.binary(min_size=1, max_size=8))
def test_damage_raises_nothing_but_a_model_error(folder, position, noise):
    path = encoder(folder / "m.onnx")
    content = path.read_bytes()
    path.write_bytes(content[:position] + noise + content[position + len(noise) :])
    with contextlib.suppress(ModelError):
        assert read_outline(path).outputs


@pytest.mark.parametrize("kept", [0, 1, 10, 2000, -1, -6])
def test_a_file_that_is_cut_short_is_refused(tmp_path, kept):
    path = dense(tmp_path / "m.onnx")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"m\.onnx is damaged or is no ONNX model"):
        read_outline(path)


def test_weights_listed_as_inputs_are_no_inputs(tmp_path):
    x, w = ((name, TensorProto.FLOAT16, [2]) for name in "xw")
    outline = read_outline(save(tmp_path / "m.onnx", [], [x, w], [x], {"w": np.ones(2, np.float16)}))
    assert ([tensor.name for tensor in outline.inputs], outline.precision) == (["x"], "fp16")


def test_external_data_is_found_in_the_constants_of_a_branch(tmp_path):
    y = ("y", TensorProto.FLOAT, [300])
    constant = helper.make_node("Constant", [], ["y"], value=numpy_helper.from_array(np.ones(300, "f"), "c"))
    branch = helper.make_graph([constant], "branch", [], [helper.make_tensor_value_info(*y)])
    node = helper.make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch)
    saving = {"save_as_external_data": True, "convert_attribute": True, "location": "side.bin"}
    outline = read_outline(
        save(tmp_path / "m.onnx", [node], [("x", TensorProto.BOOL, [])], [y], {}, **saving)
    )
    assert (outline.external_files, outline.operators) == ({"side.bin"}, {"If", "Constant"})
