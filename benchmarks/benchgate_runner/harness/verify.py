"""Checking a workload's output against its reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from benchgate_runner.errors import Incorrect
from benchgate_runner.harness import arrays
from benchgate_runner.workload import Run, Workload

# Room for rounding in a long sum, yet tight enough to catch the next lower precision. Other types are exact.
_TOLERANCES = {
    "float64": 1e-11,
    "complex128": 1e-11,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 4e-3,
    "bfloat16": 3e-2,
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
}


class Checker:
    def __init__(self, workload: Workload, synchronize: Callable[[], None]) -> None:
        self._workload = workload
        self._synchronize = synchronize
        reference = arrays.leaves(workload.reference())
        self._expected = {name: arrays.readable(array) for name, array in reference.items()}
        self.output_bytes = sum(array.nbytes for array in self._expected.values())

    def check(self, run: Run) -> float:
        """Run once and return the largest error, or raise Incorrect."""
        self._synchronize()
        returned = run()
        self._synchronize()
        try:
            return self._compare(self._workload.output(returned) if self._workload.output else returned)
        finally:
            if not self._workload.in_place:
                arrays.spoil(returned)
            self._synchronize()

    def _compare(self, output: Any) -> float:
        actual = arrays.leaves(output)
        if not actual or not self.output_bytes or any(array is None for array in actual.values()):
            raise Incorrect("the workload returned no output to check")
        if set(actual) != set(self._expected):
            raise Incorrect(f"got {', '.join(actual)}, but the reference has {', '.join(self._expected)}")
        return max(self._error(name, arrays.readable(array)) for name, array in actual.items())

    def _error(self, name: str, actual: Any) -> float:
        expected = self._expected[name]
        if tuple(actual.shape) != tuple(expected.shape):
            raise Incorrect(f"{name} has shape {tuple(actual.shape)}, the reference {tuple(expected.shape)}")
        if arrays.overlap(actual, expected):
            raise Incorrect(f"{name} and the reference are the same memory, so the check could not fail")
        tolerance = self._workload.tolerance
        if tolerance is None:
            tolerance = _TOLERANCES.get(arrays.type_name(actual), 0.0)
        error = arrays.largest_error(actual, expected)
        if math.isinf(error):
            raise Incorrect(
                f"{name} differs from the reference without bound: NaN, infinite or never written"
            )
        if error > tolerance:
            raise Incorrect(
                f"{name} differs from the reference by {error:.2g}; the tolerance is {tolerance:g}"
            )
        return error
