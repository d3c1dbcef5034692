"""The parameters of an inference case. The controller checks a suite's values against these annotations."""

from dataclasses import dataclass, fields
from typing import Literal

from benchgate_runner.benchmarks.inference import zoo

Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8"]
Shapes = dict[str, tuple[int, ...]]

# The options that only some providers have.
_OWN_OPTIONS = {
    "onnxruntime": {
        *("cuda_graph", "optimization_level", "library"),
        *("execution_provider", "provider_options", "cpu_fallback"),
    },
    "tensorrt": {
        *("cuda_graph", "optimization_level", "library", "prebuilt", "streams", "layer_profile"),
        *("min_shapes", "opt_shapes", "max_shapes", "workspace_mb", "sparsity", "tactic_sources"),
    },
    "tvm": {"prebuilt", "target", "trials", "tuning_s", "tracker"},
    "torch": {"compile"},
}
_LEAST = {
    **{"batch": 1, "sequence": 1, "streams": 1},
    **{"tolerance": 0, "workspace_mb": 0, "trials": 0, "tuning_s": 1, "optimization_level": -1},
}


@dataclass(frozen=True)
class Settings:
    provider: str
    model: str
    batch: int
    precision: Precision

    sequence: int = 128
    shapes: str = ""
    data: str = ""
    reference: str = ""
    calibration: str = ""
    tolerance: float = 0.0
    transfers: bool = True

    cuda_graph: bool = True
    optimization_level: int = -1
    library: str = ""
    prebuilt: str = ""

    execution_provider: Literal["auto", "cuda", "tensorrt", "migraphx", "cpu"] = "auto"
    provider_options: str = ""
    cpu_fallback: bool = False

    min_shapes: str = ""
    opt_shapes: str = ""
    max_shapes: str = ""
    workspace_mb: int = 0
    sparsity: bool = False
    tactic_sources: str = ""
    streams: int = 1
    layer_profile: bool = False

    target: str = ""
    trials: int = 0
    tuning_s: float = 300.0
    tracker: str = ""

    compile: bool = False

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if getattr(self, name) < least:
                raise ValueError(f"{name} must be at least {least}, not {getattr(self, name)}")
        for text in (self.shapes, self.min_shapes, self.opt_shapes, self.max_shapes):
            parse_shapes(text)
        parse_pairs(self.provider_options)

    def makes_sense(self) -> bool:
        """False where an option would change the case's name and nothing else."""
        changed = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        foreign = set().union(*_OWN_OPTIONS.values()) - _OWN_OPTIONS[self.provider]
        if self.model in zoo.MODELS and "sequence" not in zoo.MODELS[self.model].input.shape:
            foreign.add("sequence")
        return not changed & foreign


def parse_shapes(text: str) -> Shapes:
    """As trtexec writes them: `ids:8x128,mask:8x128`."""
    shapes = {}
    for part in filter(None, map(str.strip, text.split(","))):
        name, _, sizes = part.rpartition(":")
        if not name or not all(size.isdecimal() and int(size) > 0 for size in sizes.split("x")):
            raise ValueError(f"{part!r} is no shape; write it like image:8x3x224x224")
        shapes[name] = tuple(map(int, sizes.split("x")))
    return shapes


def parse_pairs(text: str) -> dict[str, str]:
    """`name=value;name=value`, since values may hold commas."""
    pairs = {}
    for part in filter(None, map(str.strip, text.split(";"))):
        name, equals, value = part.partition("=")
        if not equals:
            raise ValueError(f"{part!r} is no option; write it like prefer_nhwc=0")
        pairs[name.strip()] = value.strip()
    return pairs


def shape_text(shape: tuple[int | str, ...]) -> str:
    return "x".join(str(size) or "?" for size in shape) or "a scalar"
