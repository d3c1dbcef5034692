"""What stands for each SuperBench benchmark here. To map another, add a function to COUNTERPARTS."""

import copy
import re
from collections.abc import Callable
from typing import Any

from benchgate.migrate import programs
from benchgate.migrate.theirs import Entry, Theirs
from benchgate_runner.benchmarks.inference import zoo

_DTYPES = {
    **{name: name for name in ("fp64", "fp32", "fp16", "bf16", "int8")},
    **{f"{name}_tc": name for name in ("fp64", "tf32", "fp16", "bf16", "int8")},
    **{f"{name}_xdlops": name for name in ("fp32", "fp16", "bf16", "int8")},
    **{"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "fp8e4m3": "fp8"},
}


def _entry(name: str, **values: Any) -> Entry:
    given = {
        key: v[0] if isinstance(v, list) and len(v) == 1 else v for key, v in values.items() if v is not None
    }
    # A list that two entries share would be written as a YAML alias.
    return {"name": name, "set": copy.deepcopy(given)} if given else {"name": name}


def _gemm(theirs: Theirs, precisions: str, default_size: int) -> list[Entry]:
    sizes = [theirs.take(side, default_size) for side in "mnk"]
    square = all(isinstance(size, int) and size == sizes[0] for size in sizes)
    if not square:
        theirs.notes.append(f"m, n, k = {', '.join(map(str, sizes))} dropped, since gemm is square")
    dtypes = theirs.translate("precision", theirs.take_list("precision", precisions), _DTYPES)
    return [_entry("gemm", dtype=dtypes, size=sizes[0] if square else None)]


def _gemm_flops(theirs: Theirs) -> list[Entry]:
    theirs.notes.append(
        "measures the library's own choice of kernel for each precision, not CUTLASS's kernels"
    )
    return _gemm(theirs, "fp64 fp32 tf32_tc fp16 bf16_tc int8", 16384)


def _matmul(theirs: Theirs) -> list[Entry]:
    theirs.parameters = {"n": 12288, "k": 12288, "m": 16000} | theirs.parameters
    return _gemm(theirs, "fp32", 0)


def _cublaslt_gemm(theirs: Theirs) -> list[Entry]:
    shapes = theirs.take_list("shapes", "2048,2048,2048 4096,4096,4096 8192,8192,8192")
    squares = {shape: found[1] for shape in shapes if (found := re.fullmatch(r"(\d+),\1,\1", shape))}
    sizes = [int(size) for size in theirs.translate("shapes", shapes, squares)]
    return [
        _entry(
            "gemm",
            dtype=theirs.translate("in_types", theirs.take_list("in_types", "fp8e4m3"), _DTYPES),
            size=sizes,
        )
    ]


def _mem_bw(theirs: Theirs) -> list[Entry]:
    kinds = theirs.take_list("mem_type", "htod dtoh dtod")
    directions = theirs.translate("mem_type", kinds, {"htod": "h2d", "dtoh": "d2h", "dtod": "d2d"})
    memory = theirs.translate(
        "memory", theirs.take_list("memory", "pinned"), {"pinned": "pinned", "unpinned": "pageable"}
    )
    return [_entry("copy", direction=directions, memory=[*memory, "device"], engine="dma")]


def _gpu_copy_bw(theirs: Theirs) -> list[Entry]:
    routes = {"htod": "h2d", "dtoh": "d2h", "dtod": "p2p"}
    directions = theirs.translate("mem_type", theirs.take_list("mem_type", "htod dtoh dtod"), routes)
    if "p2p" in directions:
        directions.append("d2d")
        theirs.notes.append("each GPU copies to its neighbour, not to every other GPU")
    if theirs.take("bidirectional"):
        directions = [
            *(d for d in directions if d in ("p2p", "d2d")),
            *(["both"] if {"h2d", "d2h"} & {*directions} else []),
        ]
    engines = theirs.translate(
        "copy_type", theirs.take_list("copy_type", "sm dma"), {"sm": "kernel", "dma": "dma"}
    )
    # Outputs are always checked.
    theirs.take("check_data")
    return [
        _entry(
            "copy",
            direction=directions,
            memory=["pinned", "device"],
            engine=engines,
            bytes=theirs.take("size"),
        )
    ]


def _inference(theirs: Theirs, provider: str, models: str, precision: str, **more: Any) -> list[Entry]:
    ours = {name: name for name in zoo.MODELS} | {"gpt2-small": "gpt2"}
    chosen = theirs.translate("pytorch_models", theirs.take_list("pytorch_models", models), ours)
    precisions = theirs.translate("precision", theirs.take_list("precision", precision), _DTYPES)
    shared = {"provider": provider, "precision": precisions, "batch": theirs.take("batch_size", 32), **more}
    length = theirs.take("seq_length", 512)
    lengths = {model: length if "sequence" in zoo.MODELS[model].input.shape else None for model in chosen}
    return [_entry("inference", model=model, **shared, sequence=lengths[model]) for model in chosen]


def _ort_inference(theirs: Theirs) -> list[Entry]:
    models = "resnet50 resnet101 resnet152 densenet169 densenet201 vgg11 vgg13 vgg16 vgg19"
    return _inference(
        theirs, "onnxruntime", models, "float16", optimization_level=theirs.take("graph_opt_level")
    )


COUNTERPARTS: dict[str, Callable[[Theirs], list[Entry]]] = {
    "kernel-launch": lambda _: [_entry("kernel_launch")],
    "gemm-flops": _gemm_flops,
    "cublaslt-gemm": _cublaslt_gemm,
    "hipblaslt-gemm": _cublaslt_gemm,
    "matmul": _matmul,
    "mem-bw": _mem_bw,
    "gpu-copy-bw": _gpu_copy_bw,
    "gpu-stream": lambda _: [_entry("memory_bandwidth")],
    "ort-inference": _ort_inference,
    "tensorrt-inference": lambda theirs: _inference(theirs, "tensorrt", "resnet50", "int8"),
    "nccl-bw": programs.nccl_bw,
    "nccl-lat": programs.nccl_bw,
    "rccl-bw": programs.nccl_bw,
    "nvbandwidth": programs.nvbandwidth,
}

_NEEDS_PERFTEST = (
    "perftest needs a server and a client; start both from a script, as a `command` with `format: perftest`"
)
NO_COUNTERPART = {
    "cublas-function": "benchgate has no benchmark of single cuBLAS calls; gemm covers square products",
    "cudnn-function": "benchgate has no convolution benchmark",
    "model-benchmarks": "benchgate has no training benchmark",
    "gpu-burn": "benchgate has no stress test",
    **dict.fromkeys(["ib-loopback", "ib-traffic"], _NEEDS_PERFTEST),
    **dict.fromkeys(
        ["sharding-matmul", "computation-communication-overlap", "dist-inference"],
        "benchgate has no benchmark that spreads a computation over GPUs",
    ),
}
