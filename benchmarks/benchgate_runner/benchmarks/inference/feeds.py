"""A model's input arrays: seeded ones, or the user's from an .npz file."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchgate_runner.benchmarks.inference.outline import ModelError, Tensor
from benchgate_runner.benchmarks.inference.settings import Settings, parse_shapes, require_known, shape_text
from benchgate_runner.errors import Unsupported

Arrays = dict[str, NDArray[Any]]

# Small enough for nearly any table of embeddings.
_TOKEN_IDS = 100


def seeded(tensors: Sequence[Tensor], settings: Settings, seed: int) -> Arrays:
    stated = parse_shapes(settings.shapes)
    require_known(list(stated), [tensor.name for tensor in tensors])
    generator = np.random.default_rng(seed)
    shapes = {tensor: stated.get(tensor.name) or _shape(tensor, settings) for tensor in tensors}
    return conform({t.name: _draw(t, shape, generator) for t, shape in shapes.items()}, tensors)


def _shape(tensor: Tensor, settings: Settings) -> tuple[int, ...]:
    """The first axis is the batch, and one more dynamic axis is the sequence."""
    dynamic = [axis for axis, size in enumerate(tensor.shape) if isinstance(size, str)]
    if sum(axis > 0 for axis in dynamic) > 1:
        raise ModelError(f"{tensor.name} is {shape_text(tensor.shape)}: give its size in `shapes`, or `data`")
    sizes = {axis: settings.sequence if axis else settings.batch for axis in dynamic}
    return tuple(int(sizes.get(axis, size)) for axis, size in enumerate(tensor.shape))


def _draw(tensor: Tensor, shape: tuple[int, ...], generator: np.random.Generator) -> NDArray[Any]:
    if "mask" in tensor.name:
        return np.ones(shape, np.uint8)
    if "type_ids" in tensor.name or tensor.dtype == "bool":
        return generator.integers(0, 2, shape)
    if "float" not in tensor.dtype:
        return generator.integers(0, _TOKEN_IDS, shape)
    # Pooling makes all plain noise look alike, so each sample and channel gets its own level and contrast.
    coarse = shape[:2] + (1,) * (len(shape) - 2)
    level, contrast = generator.uniform(-1, 1, (2, *coarse)).astype(np.float32)
    return np.asarray(level + contrast * (2 * generator.random(shape, np.float32) - 1))


def conform(arrays: Arrays, tensors: Sequence[Tensor]) -> Arrays:
    """The arrays in the model's order and types, if they are what it takes."""
    require_same("the data", arrays, [tensor.name for tensor in tensors])
    for tensor in tensors:
        array = arrays[tensor.name]
        if tensor.dtype in ("", "bfloat16", "float8"):
            raise Unsupported(f"NumPy has no type for the input {tensor.name}")
        if array.dtype.kind == "f" and "float" not in tensor.dtype:
            raise ModelError(f"{tensor.name} is {array.dtype}, but the model takes {tensor.dtype}")
        fits = all(
            isinstance(s, str) or s == size for s, size in zip(tensor.shape, array.shape, strict=False)
        )
        # An input of unknown rank reads as a scalar.
        if tensor.shape and not (fits and array.ndim == len(tensor.shape)):
            raise ModelError(
                f"{tensor.name} is {shape_text(array.shape)}, but the model takes {shape_text(tensor.shape)}"
            )
    return {tensor.name: np.asarray(arrays[tensor.name], tensor.dtype, order="C") for tensor in tensors}


def sample_count(arrays: Arrays) -> int:
    return next((len(array) for array in arrays.values() if array.ndim), 1)


def take(arrays: Arrays, samples: int, first: int, count: int) -> Arrays:
    """`count` samples from `first` on, going round. An array of another length is not by sample."""
    rows = np.arange(first, first + count) % samples
    return {name: a[rows] if a.ndim and len(a) == samples else a for name, a in arrays.items()}


def require_same(what: str, names: Mapping[str, Any], wanted: Sequence[str]) -> None:
    if set(names) != set(wanted):
        raise ModelError(f"{what} holds {', '.join(names)}, but the model has {', '.join(wanted)}")


def load(path: Path) -> Arrays:
    try:
        arrays = unpack(path.read_bytes())
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ModelError(f"{path.name} is no .npz file of plain arrays: {error}") from None
    if not arrays or not sample_count(arrays):
        raise ModelError(f"{path.name} holds no samples")
    return arrays


def unpack(content: bytes) -> Arrays:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        read = np.lib.format.read_array
        return {name.removesuffix(".npy"): read(archive.open(name)) for name in archive.namelist()}


def pack(arrays: Arrays) -> bytes:
    """As numpy.savez, which would take an array called `file` for its own argument."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return content.getvalue()
