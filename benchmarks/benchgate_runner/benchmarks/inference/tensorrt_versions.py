"""All that differs between TensorRT 8.5, 10 and 11."""

from __future__ import annotations

from typing import Any

import tensorrt as trt

from benchgate_runner.errors import Unsupported

# From 11 on the ONNX file's types decide the precision. Before, the builder chooses among those allowed.
STRONGLY_TYPED = not hasattr(trt.BuilderFlag, "FP16")
_FLAGS = {"fp16": ["FP16"], "bf16": ["BF16"], "int8": ["INT8", "FP16"], "fp8": ["FP8", "FP16"]}
_TYPES = {"bf16": "BF16", "fp8": "FP8"}
# 10 no longer uses these libraries unless asked. 8.5 goes without them too, so that the two compare.
_LIBRARY_TACTICS = ("CUBLAS", "CUBLAS_LT", "CUDNN")


def require_precision(precision: str) -> None:
    if not hasattr(trt.DataType, _TYPES.get(precision, "FLOAT")):
        raise Unsupported(f"TensorRT {trt.__version__} has no {precision}")


def graph_precision(precision: str, own: str) -> str:
    """The precision that the ONNX file must be in. Halves need no conversion where a flag will do."""
    by_flag = not STRONGLY_TYPED and precision in ("fp16", "bf16") and own == "fp32"
    return own if by_flag else precision


def create_network(builder: Any) -> Any:
    explicit_batch = getattr(trt.NetworkDefinitionCreationFlag, "EXPLICIT_BATCH", None)
    return builder.create_network(0 if explicit_batch is None else 1 << int(explicit_batch))


def allow_precision(config: Any, precision: str) -> None:
    if precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    for flag in () if STRONGLY_TYPED else _FLAGS.get(precision, ()):
        config.set_flag(getattr(trt.BuilderFlag, flag))


def set_optimization_level(config: Any, level: int) -> None:
    if not hasattr(config, "builder_optimization_level"):
        raise Unsupported(f"TensorRT {trt.__version__} has no optimization_level")
    config.builder_optimization_level = level


def set_tactic_sources(config: Any, names: str) -> None:
    bits = {name: 1 << int(source) for name, source in trt.TacticSource.__members__.items()}
    if not names:
        unwanted = sum(bits.get(name, 0) for name in _LIBRARY_TACTICS)
        config.set_tactic_sources(config.get_tactic_sources() & ~unwanted)
        return
    wanted = {name.strip().upper() for name in names.split(",")} - {"NONE"}
    if unknown := sorted(wanted - bits.keys()):
        known = ", ".join(bits).lower()
        raise Unsupported(
            f"TensorRT {trt.__version__} has no tactic source {unknown[0].lower()}, only {known}"
        )
    config.set_tactic_sources(sum(bits[name] for name in wanted))
