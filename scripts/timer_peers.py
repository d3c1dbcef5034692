"""Our timers' error and a sweep's wall time beside Triton's `do_bench` and nvbench, on one NVIDIA GPU.

    python scripts/timer_peers.py

Needs the `cuda` extra and nvbench's Python package, `cuda-bench`. The sweep takes each peer's defaults.
"""

import json
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cuda.bench as nvbench
import torch
from triton.testing import do_bench

from benchgate_runner import Inputs, Workload
from benchgate_runner.benchmarks.streaming import returning
from benchgate_runner.harness.measure import measure
from benchgate_runner.host import devices
from benchgate_runner.nvrtc import compile_module
from benchgate_runner.options import Options

SPIN = """
extern "C" __global__ void spin(float* done, unsigned long long nanoseconds) {
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    *done = 1;
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < nanoseconds);
}
"""
KNOWN_US = (1, 5, 20, 1000)
ELEMENTS = [2**14, 2**18, 2**22, 2**26]
# nvbench would sample a short spin for 15 s, which adds nothing to its reading.
SPIN_TIMEOUT_S = 1.5

# Given a stream, it returns what launches the work there.
Bind = Callable[[int], Callable[[], Any]]


def ours(inputs: Inputs, workload: Workload, timer: Any = None) -> float:
    return measure(workload, inputs.device, Options(timer=timer)).metrics[0].value


def by_do_bench(workload: Workload) -> float:
    return do_bench(workload.run, return_mode="median") * 1e3


def by_nvbench(cases: list[Bind], folder: Path) -> list[tuple[float, float]]:
    """Each case's cold time in microseconds, and the seconds that it took. A process can call this once."""
    walls = []

    def peer(state: Any) -> None:
        index = state.get_int64("case")
        if index < len(KNOWN_US):
            state.set_timeout(SPIN_TIMEOUT_S)
        run = cases[index](state.get_stream().addressof())
        started = time.perf_counter()
        state.exec(lambda _: run(), batched=False)
        walls.append(time.perf_counter() - started)

    nvbench.register(peer).add_int64_axis("case", range(len(cases)))
    nvbench.run_all_benchmarks(["nvbench", "--devices", "0", "--quiet", "--json", str(folder / "out.json")])
    states = json.loads((folder / "out.json").read_text())["benchmarks"][0]["states"]
    times = [s for state in states for s in state["summaries"] if s["tag"] == "nv/cold/time/gpu/mean"]
    return [(float(s["data"][0]["value"]) * 1e6, wall) for s, wall in zip(times, walls, strict=True)]


def spinning(inputs: Inputs, known_us: int) -> tuple[Workload, Bind]:
    done, module = inputs.empty(1), compile_module(inputs, SPIN)

    def bind(stream: int) -> Callable[[], Any]:
        return returning(done, module.bind("spin", 1, 1, done, known_us * 1000, stream=stream))

    return Workload(bind(0), lambda: torch.ones_like(done)), bind


def adding(inputs: Inputs, elements: int) -> tuple[Workload, Bind]:
    x, out = inputs.random(elements), inputs.empty(elements)
    run = partial(torch.add, x, x, out=out)
    run()

    def bind(stream: int) -> Callable[[], Any]:
        torch.cuda.set_stream(torch.cuda.ExternalStream(stream))
        return run

    return Workload(run, lambda: 2 * x), bind


def wall_s(action: Callable[[Workload], float], workloads: list[Workload]) -> float:
    action(workloads[0])
    started = time.perf_counter()
    for workload in workloads:
        action(workload)
    return time.perf_counter() - started


def compare(inputs: Inputs) -> None:
    spins, sums = [spinning(inputs, us) for us in KNOWN_US], [adding(inputs, count) for count in ELEMENTS]
    read = [(ours(inputs, w, "cupti"), ours(inputs, w, "events"), by_do_bench(w)) for w, _ in spins]
    sweep = [workload for workload, _ in sums]
    ours_s, do_bench_s = wall_s(partial(ours, inputs), sweep), wall_s(by_do_bench, sweep)
    theirs = by_nvbench([bind for _, bind in spins + sums], inputs.cache)
    torch.cuda.set_stream(torch.cuda.default_stream())
    for known, (cupti, events, triton), (cold, _) in zip(KNOWN_US, read, theirs, strict=False):
        print(f"spin {known} µs: cupti {cupti:.2f}, events {events:.2f}", end=", ")
        print(f"do_bench {triton:.2f}, nvbench {cold:.2f}")
    print(f"a sweep of {len(sweep)} sizes: ours with its checks {ours_s:.2f} s", end=", ")
    print(f"do_bench {do_bench_s:.2f} s, nvbench {sum(wall for _, wall in theirs[len(spins) :]):.2f} s")


def main() -> None:
    device = devices.find_gpus()[0]
    devices.bind(device, None)
    print(f"{device.model}, PyTorch {torch.__version__}, cuda-bench {nvbench.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        compare(Inputs(device, 0, {}, Path(folder)))


if __name__ == "__main__":
    main()
