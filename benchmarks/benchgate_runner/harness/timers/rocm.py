"""Timers for AMD GPUs, through a ROCm build of PyTorch."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from benchgate_runner.harness.timers.base import HostTimer, Timer
from benchgate_runner.workload import Run

# Twice the largest last-level cache, the 256 MiB of an MI300.
_FLUSH_BYTES = 2**29


class _RocmTimer(Timer):
    @cached_property
    def _torch(self) -> Any:
        import torch

        return torch

    @cached_property
    def _flush_buffer(self) -> Any:
        return self._torch.empty(_FLUSH_BYTES, dtype=self._torch.uint8, device="cuda")

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()

    def _flush(self) -> None:
        if self.cold:
            self._flush_buffer.zero_()


class RocmHostTimer(_RocmTimer, HostTimer):
    def _prepare(self) -> None:
        self._flush()
        self.synchronize()


class RocmEventTimer(_RocmTimer):
    name = "events"

    def sample(self, run: Run, count: int) -> list[float]:
        samples = []
        start, end = (self._torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(count):
            self._flush()
            start.record()
            run()
            end.record()
            self.synchronize()
            samples.append(start.elapsed_time(end) * 1e3)
            self._rest()
        return samples
