"""Checking the values that a suite or the command line gives to a benchmark's parameters."""

import contextlib
import functools
import inspect
import math
import operator
import re
import reprlib
import typing
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from benchgate.errors import InputError, suggest
from benchgate_runner.definition import Benchmark
from benchgate_runner.protocol import BYTE_UNITS, Scalar

_SIZE_UNITS = {**BYTE_UNITS, "B": 1, "KB": 10**3, "MB": 10**6, "GB": 10**9}
_SIZE = re.compile(rf"(\d{{1,15}}(?:\.\d+)?) ?({'|'.join(_SIZE_UNITS)})")


def parameters(benchmark: Benchmark) -> list[str]:
    return [*benchmark.axes, *benchmark.defaults, "provider"]


def checked(benchmark: Benchmark, parameter: str, values: Sequence[Any]) -> list[Scalar]:
    """The values in the parameter's own type, without repeats."""
    known = parameters(benchmark)
    if parameter not in known:
        hint = suggest(parameter, known) or f" It has {', '.join(known)}."
        raise InputError(f"{benchmark.name} has no parameter {parameter!r}.{hint}")
    if parameter == "provider":
        return list(dict.fromkeys(_provider(benchmark, value) for value in values))
    levels = benchmark.axes.get(parameter)
    declared = levels.all_values() if levels else [benchmark.defaults[parameter]]
    adapter = _adapter(benchmark, parameter, declared)
    converted = [_convert(benchmark.name, parameter, adapter, value) for value in values]
    # 2 and 2.0 must name one case.
    spelling = {value: value for value in declared}
    return list(dict.fromkeys(spelling.get(value, value) for value in converted))


def _provider(benchmark: Benchmark, value: Any) -> str:
    known = [str(provider) for provider in benchmark.providers.all_values()]
    if value not in known:
        hint = suggest(str(value), known) or f" It has {', '.join(known)}."
        raise InputError(f"{benchmark.name} has no provider {reprlib.repr(value)}.{hint}")
    return str(value)


def _adapter(benchmark: Benchmark, parameter: str, declared: Sequence[Scalar]) -> TypeAdapter[Any]:
    """By the annotation; where there is none that the controller can read, by the declared values."""
    function = inspect.unwrap(benchmark.function)
    # One annotation at a time: the others may name libraries that only the target has.
    with contextlib.suppress(KeyError, NameError, AttributeError, PydanticUserError):
        holder = SimpleNamespace(__annotations__={parameter: function.__annotations__[parameter]})
        hints = typing.get_type_hints(holder, function.__globals__, include_extras=True)
        return TypeAdapter(hints[parameter])
    types = {type(value) for value in declared if value is not None}
    return TypeAdapter(functools.reduce(operator.or_, types) if types else Scalar)


def _convert(benchmark: str, parameter: str, adapter: TypeAdapter[Any], value: Any) -> Scalar:
    cause = "Input should be a finite number, text, true or false"
    for reading in [_read(parameter, value), value] if isinstance(value, str) else [value]:
        if isinstance(reading, int | str) or (isinstance(reading, float) and math.isfinite(reading)):
            try:
                return typing.cast(Scalar, adapter.validate_python(reading, strict=True))
            except ValidationError as error:
                cause = error.errors()[0]["msg"]
    choices = [choice for choice in adapter.json_schema().get("enum", ()) if isinstance(choice, str)]
    raise InputError(
        f"{benchmark}: {parameter} cannot be {reprlib.repr(value)}. {cause}.{suggest(str(value), choices)}"
    )


def _read(parameter: str, text: str) -> Scalar:
    """What else a text may mean: the command line has only text, and YAML takes 1e-3 for text too."""
    if parameter == "bytes" and (size := _SIZE.fullmatch(text)):
        return round(float(size[1]) * _SIZE_UNITS[size[2]])
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text
