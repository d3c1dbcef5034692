"""Made-up runs of the benchmark `serving`."""

from benchgate.model import HostRecord, Result, Run

USUAL = {"time": 400e3, "ttft": 30e3, "tpot": 3e3, "itl": 3e3, "output_throughput": 320}


def answered(first=None, *, prompts=8, steps=True):
    """One launch's answers. `first` replaces the first step of so many prompts."""
    usual = [["a", {"a": 0.46, "b": 0.44}]] + [["c", {"c": 0.9, "d": 0.05}]] * 11
    each = [[first, *usual[1:]] if first and at < prompts else usual for at in range(8)]
    return [
        {"text": "".join(token for token, _ in own), "steps": own * steps, "recalled": True} for own in each
    ]


def run_of(name, launches=None, spread=0.002, **factors):
    results = tuple(
        Result(
            benchmark="serving",
            case=f"serving[concurrency={streams},model=<m>]",
            metric=metric,
            unit="tokens/s" if "throughput" in metric else "us",
            better="higher" if "throughput" in metric else "lower",
            timer="client",
            host="h",
            launches=tuple(
                value * streams * factors.get(metric, 1) * (1 + side * spread) for side in (-1, 1)
            ),
            detail={"answers": launches or [answered()]},
        )
        for streams in (2, 16)
        for metric, value in USUAL.items()
    )
    return Run(id=name, hosts={"h": HostRecord()}, results=results)
