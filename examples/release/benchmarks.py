"""Benchmarks of the `kernels` library that is installed on the host."""

import importlib

import numpy as np

from benchgate_runner import Inputs, Workload, benchmark


def measured(name: str, x: np.ndarray, expected: np.ndarray) -> Workload:
    # Only the host has the library; the controller reads this file too.
    kernel = getattr(importlib.import_module("kernels"), name)
    return Workload(lambda: kernel(x), reference=lambda: expected, tolerance=1e-3, cache="hot")


@benchmark(providers=["numpy"], rows=[128])
def gelu(inputs: Inputs, rows: int) -> Workload:
    x = inputs.random_array(rows, 128)
    exact = x.astype(np.float64)
    return measured("gelu", x, exact / 2 * (1 + np.tanh(0.7978845608 * (exact + 0.044715 * exact**3))))


@benchmark(providers=["numpy"], rows=[128])
def softmax(inputs: Inputs, rows: int) -> Workload:
    x = inputs.random_array(rows, 128)
    powers = np.exp(x.astype(np.float64))
    return measured("softmax", x, powers / powers.sum(axis=1, keepdims=True))


@benchmark(providers=["numpy"], rows=[128])
def layer_norm(inputs: Inputs, rows: int) -> Workload:
    x = inputs.random_array(rows, 128)
    centred = x.astype(np.float64) - x.mean(axis=1, keepdims=True)
    return measured("layer_norm", x, centred / centred.std(axis=1, keepdims=True))
