"""Planning operators, and users' providers from their file to a result."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from benchgate.errors import InputError
from benchgate.suites import Selection, load_suite, plan_suites
from benchgate_runner import Inputs, catalog
from benchgate_runner.errors import Unsupported
from benchgate_runner.protocol import Device
from tests.support.cli import benchgate
from tests.support.fleet import write_hosts

TRITON = Path(__file__).parents[2] / "examples" / "operators" / "triton_add.py"
HEADER = "from benchgate_runner import provider\n"


def planned(suite="operators", **selection):
    (plan,) = plan_suites([load_suite(suite)], Selection(**selection))
    return [case for case in plan.job.cases if "gpu" in case.kinds]


def suite_of(folder, *plugins):
    (folder / "suite.yaml").write_text(json.dumps({"plugins": [str(plugin) for plugin in plugins]}))
    return folder / "suite.yaml"


def test_levels():
    core, comprehensive = planned(), planned(level="comprehensive")
    assert {case.provider for case in core} == {"torch"}
    assert {case.provider for case in comprehensive} == {"torch", "torch_compile", "flaggems"}
    assert {case.name for case in core} < {case.name for case in comprehensive}
    of_prod = {(c.provider, c.params["direction"]) for c in comprehensive if c.params["op"] == "prod"}
    assert (len(of_prod), ("torch_compile", "backward") in of_prod) == (5, False)
    dtypes = {"fp16", "fp32", "bf16", "int16", "int32", "bool", "complex64"}
    assert {case.params["dtype"] for case in core} == dtypes


def test_what_is_set_applies_where_it_makes_sense():
    given = {"op": ["bitwise_and", "gelu"], "dtype": ["bool", "bf16"], "shape": ["08x8", "4096"]}
    assert [case.name for case in planned(set=given | {"direction": ["forward"]})] == [
        "unary[direction=forward,dtype=bf16,op=gelu,shape=8x8]",
        "unary[direction=forward,dtype=bf16,op=gelu,shape=4096]",
        "binary[direction=forward,dtype=bool,op=bitwise_and,shape=8x8]",
        "binary[direction=forward,dtype=bool,op=bitwise_and,shape=4096]",
    ]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"op": ["mm", "mv"], "shape": ["8x8"]}, "mm has no such case.* like 4096x4096x4096"),
        ({"op": ["mm", "bmm"], "dtype": ["complex64"]}, "bmm has no such case. It takes fp16, fp32, bf16 in"),
    ],
)
def test_an_operator_that_is_named_is_not_left_out(tmp_path, given, cause):
    (tmp_path / "suite.yaml").write_text(json.dumps({"benchmarks": ["norm", {"name": "blas", "set": given}]}))
    with pytest.raises(InputError, match=cause):
        planned(tmp_path / "suite.yaml")
    with pytest.raises(InputError, match=cause):
        planned(set=given)


@pytest.mark.parametrize("shape", ["8x", "0x8", "8 by 8", "-1", "²x2", "9" * 5000])
def test_a_malformed_shape_is_refused(shape):
    with pytest.raises(InputError, match="shape"):
        planned(set={"shape": [shape]})


def test_a_triton_file_is_planned_where_neither_torch_nor_triton_is(tmp_path, monkeypatch):
    for library in ("torch", "triton"):
        monkeypatch.setitem(sys.modules, library, None)
    assert len(TRITON.read_text().splitlines()) <= 20
    assert {
        (case.params["op"], case.params["dtype"], case.provider)
        for case in planned(suite_of(tmp_path, TRITON))
    } == {("add", dtype, provider) for dtype in ("fp16", "fp32") for provider in ("torch", "my_triton")}
    assert "my_triton" not in catalog.builtin()["binary"].providers.all_values()


def test_a_provider_whose_library_a_host_lacks_is_unsupported(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    binary = catalog.load([TRITON])["binary"]
    inputs = Inputs(Device("cpu", "cpu", "cpu"), 0, {}, tmp_path)
    with pytest.raises(Unsupported, match="triton is not installed"):
        binary.function(inputs, "my_triton", "add", "forward", "fp32", "8").run()


def test_a_triton_kernel_is_unsupported_without_a_gpu(tmp_path):
    pytest.importorskip("triton")
    if pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a machine without a GPU")
    inputs = Inputs(Device("cpu", "cpu", "cpu"), 0, {}, tmp_path)
    with pytest.raises(Unsupported, match="needs a GPU"):
        catalog.load([TRITON])["binary"].function(inputs, "my_triton", "add", "forward", "fp32", "8").run()


def test_an_autograd_function_is_planned_with_its_backward_pass(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "mine.py").write_text(
        f"{HEADER}import torch\n"
        "class Gelu(torch.autograd.Function):\n"
        "    @staticmethod\n"
        "    def forward(ctx, x: torch.Tensor | None) -> tuple[torch.Tensor]: ...\n"
        "gelu = provider('gelu', name='mine', dtype='bf16', backward=True)(Gelu.apply)\n"
    )
    cases = planned(suite_of(tmp_path, "mine.py"))
    assert [case.params["direction"] for case in cases if case.provider == "mine"] == ["forward", "backward"]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("a = provider('sofmax')(abs)", "no operator called 'sofmax'. Did you mean softmax?"),
        ("a = provider('gelu', dtype='int32')(abs)", "gelu has no dtype int32"),
        ("a = provider('add', backward=True)(abs)", "add has no backward pass"),
        ("a = provider('add', name='torch')(abs)", "already has a provider called torch"),
        ("a, b = provider('add')(abs), provider('add')(abs)", "already has a provider called abs"),
        ("a = provider('add')(lambda x, y: x)", "with a `name`"),
        ("a = provider(abs)", "name the operator"),
        ("import tritton", "No module named 'tritton'"),
    ],
)
def test_a_provider_that_does_not_fit_is_refused(tmp_path, source, cause):
    (tmp_path / "mine.py").write_text(HEADER + source)
    with pytest.raises(InputError, match=r"mine\.py") as refusal:
        planned(suite_of(tmp_path, "mine.py"))
    assert cause in str(refusal.value)


@pytest.mark.ssh
@pytest.mark.slow
def test_a_triton_kernel_and_a_wrong_one_on_a_remote_host(tmp_path, sshd):
    pytest.importorskip("triton")
    (tmp_path / "wrong.py").write_text(
        HEADER + "@provider('add', dtype='fp32')\ndef wrong(x, y): return x - y"
    )
    hosts = write_hosts(tmp_path, {"far": sshd.host(tmp_path / "far", env={"TRITON_INTERPRET": "1"})})
    suite = suite_of(tmp_path, TRITON, "wrong.py")
    options = "--launches", 1, "--set", "dtype=fp32", "-O", "save=incorrect", "--json"
    outcome = benchgate("run", suite, "--hosts", hosts, *options)
    results = {(row["provider"], row["metric"]): row for row in outcome.json["results"]}
    assert outcome.code == 1
    assert results["torch", "time"]["value"] > 0
    base, time = results["my_triton", "time_base"]["value"], results["my_triton", "time"]["value"]
    assert results["my_triton", "speedup"]["value"] == pytest.approx(base / time)
    assert [row["status"] for row in results.values() if row["provider"] == "wrong"] == ["incorrect"]
    (file,) = tmp_path.rglob("*.npz")
    saved = np.load(file)
    assert np.array_equal(saved["output"], saved["input[0]"] - saved["input[1]"])
    assert np.allclose(saved["reference"], saved["input[0]"] + saved["input[1]"])
