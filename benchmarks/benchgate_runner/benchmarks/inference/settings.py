"""The parameters of an inference case. The controller checks a suite's values against these annotations."""

import re
from dataclasses import dataclass, fields
from pathlib import PurePath
from typing import Literal

from benchgate_runner.benchmarks.inference import zoo
from benchgate_runner.benchmarks.inference.outline import ModelError

Precision = Literal["fp32", "tf32", "fp16", "bf16", "int8", "fp8"]
Shape = tuple[int, ...]
Shapes = dict[str, Shape]
# The least, the optimal and the largest shape of each input.
Profile = dict[str, tuple[Shape, Shape, Shape]]

# The options that only some providers have.
_OWN_OPTIONS = {
    "onnxruntime": {
        *("cuda_graph", "optimization_level", "library"),
        *("execution_provider", "provider_options", "cpu_fallback"),
    },
    "tensorrt": {
        *("cuda_graph", "optimization_level", "library", "streams", "layer_profile"),
        *("min_shapes", "opt_shapes", "max_shapes", "workspace_mb", "sparsity", "tactic_sources"),
    },
    "tvm": {"target", "trials", "tuning_s", "tracker"},
    "torch": {"compile"},
}
# Files that one provider has built, which stand in for an ONNX file.
_PREBUILT = {".engine": "tensorrt", ".plan": "tensorrt", ".trt": "tensorrt", ".so": "tvm"}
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
        if self.built_by and not (self.data and self.reference):
            raise ValueError(f"{PurePath(self.model).name} is prebuilt, so it needs `data` and `reference`")
        if self.reference and not self.data:
            raise ValueError("`reference` needs `data`: the inputs that gave those outputs")
        if self.tracker:
            parse_tracker(self.tracker)

    @property
    def built_by(self) -> str | None:
        return _PREBUILT.get(PurePath(self.model).suffix.lower())

    def profile(self, shapes: Shapes) -> Profile:
        """What an engine is built for. Whatever the suite leaves out is the shape that is measured."""
        least, best, most = map(parse_shapes, (self.min_shapes, self.opt_shapes, self.max_shapes))
        require_known([*least, *best, *most], list(shapes))
        profile = {
            n: (least.get(n, shape), best.get(n, shape), most.get(n, shape)) for n, shape in shapes.items()
        }
        for name, (low, optimal, high) in profile.items():
            require_within(name, shapes[name], low, high)
            require_within(f"the optimal shape of {name}", optimal, low, high)
        return profile

    def makes_sense(self) -> bool:
        """False where an option would change the case's name and nothing else."""
        changed = {field.name for field in fields(self) if getattr(self, field.name) != field.default}
        foreign = set().union(*_OWN_OPTIONS.values()) - _OWN_OPTIONS[self.provider]
        if self.model in zoo.MODELS and "sequence" not in zoo.MODELS[self.model].input.shape:
            foreign.add("sequence")
        return not changed & foreign and self.built_by in (None, self.provider)


def require_known(names: list[str], inputs: list[str]) -> None:
    if unknown := [name for name in names if name not in inputs]:
        raise ModelError(f"a shape is given for {unknown[0]}, but the model's inputs are {', '.join(inputs)}")


def require_within(name: str, shape: Shape, least: Shape, most: Shape) -> None:
    ranks_agree = len(least) == len(shape) == len(most)
    if not ranks_agree or not all(a <= b <= c for a, b, c in zip(least, shape, most, strict=True)):
        raise ModelError(
            f"{name} is {shape_text(shape)}, outside the profile of {shape_text(least)} to {shape_text(most)}"
        )


def parse_tracker(text: str) -> tuple[str, int, str]:
    match = re.fullmatch(r"(.+):(\d{1,5})/([^:]+)", text)
    if not match:
        raise ValueError(f"{text!r} is no tracker; write it like host:9190/key")
    return match[1], int(match[2]), match[3]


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
