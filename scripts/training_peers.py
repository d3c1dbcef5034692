"""Set the step time of `training` beside that of a minimal PyTorch loop, on one GPU.

    python scripts/training_peers.py [--models resnet50 gpt2] [--precisions bf16 fp16 tf32 fp32] [--rounds 10]

The minimal loop trains the same model on as many batches, marks the end of each step and checks nothing. In a
round both warm up and take the same number of steps, and they take turns at going first. A difference is the
median of the rounds' own, with their range. The median step is `time`. The loop's mean step is the wall time
of all steps over their number, so it owes nothing to the marks.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchgate_runner import Inputs
from benchgate_runner.benchmarks.inference import zoo
from benchgate_runner.benchmarks.workloads import training
from benchgate_runner.host import devices

SEQUENCE, BATCHES = 128, 8
MIXED = {"fp16": torch.float16, "bf16": torch.bfloat16}


class Steps(NamedTuple):
    """In microseconds."""

    median: float
    mean: float


def minimal_loop(name: str, precision: str, batch: int, device: str) -> Callable[[int], Steps]:
    """A function that takes so many steps."""
    model = zoo.build(name).to(device).requires_grad_().train()
    if name in ("resnet50", "vgg16"):
        xs, head = [torch.randn(batch, 3, 224, 224, device=device) for _ in range(BATCHES)], None
        if precision != "fp32":
            model, *xs = (each.to(memory_format=torch.channels_last) for each in (model, *xs))
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)
    else:
        shape = BATCHES, batch, SEQUENCE
        xs = list((torch.randn(*shape, 256) if name == "lstm" else torch.randint(30_000, shape)).to(device))
        head = torch.nn.Linear(1024 if name == "lstm" else 768, 1000).to(device)
        weights = [*model.parameters(), *head.parameters()]
        optimizer = torch.optim.AdamW(weights, lr=1e-5, weight_decay=0, fused=True)
    # One batch would be learnt by heart, and a GPU's power, and so its clock, depends on the data.
    batches = itertools.cycle([(x, torch.randint(1000, [batch], device=device)) for x in xs])
    scaler = torch.amp.GradScaler(device, 1024.0, enabled=precision == "fp16")

    def step(x: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device, MIXED.get(precision), enabled=precision in MIXED):
            loss = torch.nn.functional.cross_entropy(head(model(x).mean(1)) if head else model(x), labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    def train(steps: int) -> Steps:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
        torch.cuda.synchronize()
        began = time.perf_counter()
        marks[0].record()
        for mark in marks[1:]:
            step(*next(batches))
            mark.record()
        torch.cuda.synchronize()
        mean = (time.perf_counter() - began) / steps * 1e6
        return Steps(1e3 * statistics.median(a.elapsed_time(b) for a, b in itertools.pairwise(marks)), mean)

    return train


def difference(ours: Sequence[float], theirs: Sequence[float]) -> str:
    each = [our / their - 1 for our, their in zip(ours, theirs, strict=True)]
    return f"{statistics.median(each):+.1%} ({min(each):+.1%} to {max(each):+.1%})"


def compare(inputs: Inputs, name: str, precision: str, batch: int, rounds: int, seconds: float) -> None:
    # As `training` does, this turns TF32 on or off.
    inputs.torch_dtype(precision)
    torch.backends.cudnn.benchmark = True
    train = minimal_loop(name, precision, batch, inputs.torch_device)
    train(2)
    # A count, since a duration is neared in ever shorter stretches, each of which starts on an idle GPU.
    steps = max(round(seconds * 1e6 / train(3).mean), 3)
    warmup = max(steps // 3, 2)
    loop = training.function(inputs, name, precision, batch, steps=steps, duration=0, warmup_steps=warmup)
    ours: list[list[float]] = []
    theirs: list[Steps] = []

    def our_turn() -> None:
        ours.append(list(loop.steps()))

    def their_turn() -> None:
        train(warmup)
        theirs.append(train(steps))

    for number in range(rounds):
        for turn in (their_turn, our_turn) if number % 2 else (our_turn, their_turn):
            turn()
    loop.check(ours[-1])
    medians, means = ([of(times) for times in ours] for of in (statistics.median, statistics.fmean))
    their_medians, their_means = zip(*theirs, strict=True)
    our_ms, their_ms = statistics.median(medians) / 1e3, statistics.median(their_medians) / 1e3
    print(
        f"| {name} | {precision} | {steps} | {our_ms:.2f} | {their_ms:.2f} "
        f"| {difference(medians, their_medians)} | {difference(means, their_means)} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", nargs="+", choices=zoo.MODELS, default=list(zoo.MODELS))
    parser.add_argument("--precisions", nargs="+", choices=[*MIXED, "tf32", "fp32"], default=["bf16"])
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.4, help="that each is timed for in a round")
    arguments = parser.parse_args()
    device = next(iter(devices.find_gpus()), None) or parser.error("there is no GPU")
    devices.bind(device, None)
    print(f"{device.model}, PyTorch {torch.__version__}\n")
    print("| Model | Precision | Steps | `time`, ms | Minimal loop, ms | Median step | Mean step |")
    print("|-|-|-|-|-|-|-|")
    with tempfile.TemporaryDirectory() as cache:
        for precision, name in itertools.product(arguments.precisions, arguments.models):
            inputs = Inputs(device, 0, {}, Path(cache))
            compare(inputs, name, precision, arguments.batch, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
