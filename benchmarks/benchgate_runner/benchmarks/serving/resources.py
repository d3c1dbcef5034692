"""What a server that benchgate has started takes: time to start, memory and energy."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from benchgate_runner.endpoint import SGLANG_PAGES, Endpoint
from benchgate_runner.harness.collectors.energy import Energy
from benchgate_runner.host import cpu
from benchgate_runner.host.reading import file_text
from benchgate_runner.host.sensors import open_sensor, other_users
from benchgate_runner.protocol import Metric

_CACHE = re.compile(rb'^vllm:cache_config_info\{.*\bkv_cache_size_tokens="(\d+)"', re.MULTILINE)
# Where llama.cpp and SGLang tell it: a page, and the keys that lead there.
_CACHE_FIELDS = (
    ("/props", "default_generation_settings", "n_ctx"),
    *((page, "max_total_num_tokens") for page in SGLANG_PAGES),
)


class Resources:
    """Make it just before the load."""

    def __init__(self, server: Endpoint) -> None:
        self._server = server
        sensors = [*filter(None, map(open_sensor, server.devices))]
        # It sees all of the host's GPUs, and may use only some.
        self._sensors = [sensor for sensor in sensors if other_users(sensor)] or sensors
        self._energies = [Energy(sensor) for sensor in self._sensors]
        for energy in self._energies:
            energy.warm()

    def metrics(self, tokens: int, seconds: float) -> Iterator[Metric]:
        for energy in self._energies:
            energy.stopped(tokens, seconds / tokens)
        joules = [metric.value for energy in self._energies for metric in energy.metrics({})]
        if joules and len(joules) == len(self._sensors):
            yield Metric("energy", "J", "lower", sum(joules), gated=False)
        if used := sum(sensor.read().figures.get("memory_used_bytes", 0) for sensor in self._sensors):
            yield Metric("peak_memory", "MiB", "lower", round(used / 2**20, 1))
        if self._server.pid:
            # Beside a GPU it mostly tells whether this start had to compile.
            if resident := sum(map(_resident_kib, cpu.descendants(self._server.pid))):
                yield Metric(
                    "host_memory", "MiB", "lower", round(resident / 1024, 1), gated=not self._sensors
                )
            if room := cache_tokens(self._server):
                yield Metric("kv_cache", "tokens", "higher", room)
            yield Metric("startup_time", "s", "lower", self._server.startup_s, gated=False)

    def close(self) -> None:
        for energy in self._energies:
            energy.close()


def cache_tokens(server: Endpoint) -> int:
    """A server fits its cache into what is left of the GPU, so whatever else grows shows only here."""
    with suppress(OSError):
        if found := _CACHE.search(server.read("/metrics")[1]):
            return int(found[1])
    for page, *keys in _CACHE_FIELDS:
        with suppress(OSError, LookupError, TypeError, ValueError):
            told: Any = server.get(page)[1]
            return int(reduce(getitem, keys, told))
    return 0


def _resident_kib(pid: int) -> int:
    found = re.search(r"VmRSS:\s*(\d+)", file_text(f"/proc/{pid}/status"))
    return int(found[1]) if found else 0
