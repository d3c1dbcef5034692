"""PyTorch, eager or compiled: the baseline."""

from __future__ import annotations

import time
from typing import Any

from benchgate_runner.benchmarks.inference import zoo
from benchgate_runner.benchmarks.inference.model import Model
from benchgate_runner.benchmarks.inference.prepared import Prepared
from benchgate_runner.benchmarks.inference.settings import Settings
from benchgate_runner.errors import Unsupported
from benchgate_runner.inputs import Inputs


def prepare(inputs: Inputs, model: Model, settings: Settings) -> Prepared:
    if not model.built_in:
        raise Unsupported("PyTorch does not run ONNX files")
    if settings.precision in ("int8", "fp8"):
        raise Unsupported(f"the PyTorch baseline is not quantised to {settings.precision}")
    torch, dtype, on_gpu = inputs.torch, inputs.torch_dtype(settings.precision), inputs.device.kind == "gpu"
    (array,) = model.feeds.values()
    layout = torch.channels_last if array.ndim == 4 else torch.preserve_format
    module = zoo.build(model.name).to(inputs.torch_device, dtype, memory_format=layout)
    inputs.cleanup.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
    torch.backends.cudnn.benchmark = True

    def forward(tensor: Any) -> Any:
        # In and out as fp32, like the other providers.
        return module(
            tensor.to(dtype, memory_format=layout) if tensor.is_floating_point() else tensor
        ).float()

    if settings.compile:
        inputs.cleanup.callback(torch.compiler.reset)
        forward = torch.compile(forward, dynamic=False)
    host_in = torch.from_numpy(array).pin_memory() if on_gpu else torch.from_numpy(array)
    device_in = host_in.to(inputs.torch_device)

    def run() -> Any:
        with torch.inference_mode():
            return [{zoo.OUTPUT: forward(device_in)}]

    started = time.perf_counter()
    host_out = run()[0][zoo.OUTPUT].cpu().clone()
    build_s = time.perf_counter() - started
    if not on_gpu:
        return Prepared(run, run, build_s)
    host_out = host_out.pin_memory()

    def run_with_transfers() -> None:
        device_in.copy_(host_in, non_blocking=True)
        host_out.copy_(run()[0][zoo.OUTPUT], non_blocking=True)

    return Prepared(run, run_with_transfers, build_s)
