"""Dense matrix products."""

from __future__ import annotations

from typing import Any, Literal, get_args

import numpy as np

from benchgate_runner.definition import Levels, benchmark
from benchgate_runner.errors import Unsupported
from benchgate_runner.inputs import Inputs
from benchgate_runner.workload import Run, Workload

Precision = Literal["fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8"]

_NEEDS_CAPABILITY = {"tf32": 8.0, "bf16": 8.0, "fp8": 8.9, "int8": 7.5}
# Inputs are rounded to ten bits, while the output's type says fp32.
_TF32_TOLERANCE = 4e-3


@benchmark(
    providers=Levels(core=["torch"], cpu=["numpy", "torch"]),
    dtype=get_args(Precision),
    size=Levels(core=[8192], comprehensive=[512, 1024, 2048, 4096, 8192, 16384], cpu=[128]),
    where=lambda provider, dtype: provider != "numpy" or dtype in ("fp64", "fp32"),
)
def gemm(inputs: Inputs, provider: str, dtype: Precision, size: int) -> Workload:
    """Square matrix product in bursts, laid out as in a linear layer: A by rows, B by columns."""
    run, reference = (_numpy if provider == "numpy" else _torch)(inputs, dtype, size)
    tolerance = _TF32_TOLERANCE if dtype == "tf32" else None
    return Workload(run, reference, tolerance=tolerance, flops=2 * size**3, precision=dtype, rest=1.0)


def _numpy(inputs: Inputs, dtype: Precision, size: int) -> tuple[Run, Run]:
    if inputs.device.kind != "cpu":
        raise Unsupported("NumPy does not run on a GPU")
    a, b = inputs.random_array(size, size, dtype=dtype), inputs.random_array(size, size, dtype=dtype).T
    # einsum has loops of its own, so the BLAS is not checked against itself.
    return lambda: a @ b, lambda: np.einsum("ik,kj->ij", a, b, dtype=np.float64)


def _torch(inputs: Inputs, dtype: Precision, size: int) -> tuple[Run, Run]:
    if dtype in ("fp8", "int8"):
        inputs.require_gpu()
    if float(inputs.device.properties.get("compute_capability", "inf")) < _NEEDS_CAPABILITY.get(dtype, 0):
        raise Unsupported(f"{dtype} needs compute capability {_NEEDS_CAPABILITY[dtype]}")
    torch = inputs.torch
    a, b = inputs.random(size, size, dtype=dtype), inputs.random(size, size, dtype=dtype).T
    one = torch.ones((), device=a.device)
    special = {
        "fp8": lambda: torch._scaled_mm(a, b, one, one, out_dtype=torch.bfloat16),
        "int8": lambda: torch._int_mm(a, b),
    }
    return special.get(dtype, lambda: a @ b), lambda: _exact_product(a, b)


def _exact_product(a: Any, b: Any) -> Any:
    """In fp64 and in two halves, so that not even the fp64 case is checked against its own call."""
    half = len(b) // 2
    return (a[:, :half].double() @ b[:half].double()).addmm_(a[:, half:].double(), b[half:].double())
