"""Why a case regressed, from what each side's first launch has recorded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchgate import text
from benchgate.analysis import kernels, searches
from benchgate.analysis.columns import column, numbered_by
from benchgate.analysis.estimates import Ints
from benchgate.analysis.pairing import Pairs
from benchgate.model import Result, Run
from benchgate.model.verdicts import CaseVerdict, Cause, CauseKind, EnvironmentChange, KernelChange
from benchgate_runner.protocol import TAILS

Found = tuple[CauseKind, str]
_COPIES = ("memcpy", "memset", "peer memcpy")
# Fewer further calls than this share, or a smaller fall of the clock, explain nothing.
_MORE_CALLS, _LOWER_CLOCK = 1.2, 0.98


def explained(
    cases: Sequence[CaseVerdict], pairs: Pairs, environment: Sequence[EnvironmentChange]
) -> list[CaseVerdict]:
    """Each regression of what benchgate has measured gets a cause, which leads its reason."""
    found = list(cases)
    regressed = [at for at, c in enumerate(cases) if c.verdict == "regressed" and c.timer and not c.shown_by]
    names = {(cases[at].case, cases[at].host) for at in regressed}
    related = {(c.key, c.location): c for c in cases if (c.case, c.host) in names} if names else {}
    for at in regressed:
        case, pair = cases[at], pairs[at]
        time, ttft = (related.get((case.key._replace(metric=m), case.location)) for m in ("time", "ttft"))
        changes = [change for change in environment if case.host in change.hosts and not change.is_renaming]
        kind, words = _Sides(pair.partners[-1], pair.candidate, changes).cause(case, time or case, ttft)
        found[at] = replace(case, cause=kind, reason="; ".join(filter(None, [words, case.reason])))
    return found


def _number(detail: Any, *path: str) -> float:
    """A host wrote it, so whatever has another shape counts as 0."""
    for name in path:
        detail = detail.get(name) if isinstance(detail, Mapping) else None
    return float(detail) if isinstance(detail, int | float) and abs(detail) < 1e30 else 0.0


@dataclass(frozen=True)
class _Sides:
    old: Result
    new: Result
    environment: Sequence[EnvironmentChange]

    def cause(self, case: CaseVerdict, time: CaseVerdict, ttft: CaseVerdict | None) -> Found:
        found: Found | None = None
        if case.metric in ("peak_memory", "host_memory"):
            found = self._of_memory(case)
        elif case.metric == "kv_cache":
            found = "held memory", f"its cache has room for {case.lost:,.0f} fewer tokens"
        elif case.metric in TAILS or (case.metric == "throughput" and time.verdict != "regressed"):
            found = "stalls", "some runs stall, by more than the median shows"
        elif ttft and (case.metric == "ttft" or (case.metric == "time" and ttft.lost > case.lost / 2)):
            found = "first token", f"the first token comes {text.quantity(ttft.lost, ttft.unit)} later"
        elif ttft and case.metric in ("time", "tpot", "itl"):
            found = "further tokens", "the tokens after the first come more slowly"
        elif case.metric in ("wall_time", "latency") and time.lost < case.lost / 2:
            more = text.quantity(case.lost, case.unit)
            found = self._more_calls() or ("host", f"the host takes {more} longer")
        elif case.metric in ("time", "wall_time", "latency", "throughput"):
            found = self._on_device(time.lost) or self._clocks()
        changed = f"{self.environment[0]}" if self.environment else ""
        if found:
            return found[0], found[1] + (changed and f" ({changed})")
        return (
            ("library", f"the software changed: {changed}")
            if changed
            else ("not found", "no cause was found")
        )

    def _both(self, *path: str) -> tuple[float, float]:
        return _number(self.old.detail, *path), _number(self.new.detail, *path)

    def _of_memory(self, case: CaseVerdict) -> Found:
        (grew, grows), (was, now) = self._both(case.metric, "growth"), self._both(case.metric, "temporary")
        # Only the last runs' share of a leak is seen to grow.
        if grows - grew > case.lost / 5:
            steps = self._both(case.metric, "steps")[1] or 1
            return "leak", f"memory grows by {text.quantity(grows / steps, case.unit)} with each run"
        if now - was > case.lost / 2:
            return "workspace", f"a run needs {text.quantity(now - was, case.unit)} more temporary memory"
        return "held memory", f"it holds {text.quantity(case.lost, case.unit)} more between runs"

    def _more_calls(self) -> Found | None:
        was, now = self._both("launch_calls")
        if not was or now < _MORE_CALLS * was:
            return None
        old, new = (sum(kernel.calls for kernel in kernels.read(side)) for side in (self.old, self.new))
        graph = (
            ", as if a CUDA graph were lost" if old >= _MORE_CALLS * was and new < _MORE_CALLS * now else ""
        )
        return "launches", f"the host makes {now:,.0f} launches in place of {was:,.0f}{graph}"

    def _clocks(self) -> Found | None:
        was, now = self._both("sm_mhz")
        before, reasons = (side.detail.get("throttled") or [] for side in (self.old, self.new))
        if 0 < now < _LOWER_CLOCK * was:
            return "clocks", f"the GPU ran at {now:,.0f} MHz in place of {was:,.0f}"
        if isinstance(reasons, list) and reasons and not before:
            return "clocks", f"the GPU was throttled: {text.some(map(str, reasons))}"
        return None

    def _on_device(self, lost_us: float) -> Found | None:
        """Whichever accounts for most of the loss."""
        if search := searches.change(self.old, self.new):
            return "kernel", search
        if not (changes := _kernel_changes(self.old, self.new)):
            return None
        repeats = self._both("repeats")[1] or 1
        parts: dict[CauseKind, list[KernelChange]] = {"copies": [], "kernel": [], "slower": []}
        for one in changes:
            more = (one.calls or 0) > (one.base_calls or 0)
            same = one.calls == one.base_calls
            parts["copies" if one.name in _COPIES and more else "slower" if same else "kernel"].append(one)
        shares = {kind: sum(one.lost_us for one in own) / repeats for kind, own in parts.items()}
        shares["gaps"] = lost_us - sum(shares.values())
        kind = max(shares, key=lambda kind: shares[kind])
        amount = text.quantity(shares[kind], "us")
        if kind == "gaps":
            return self._more_calls() or (
                "gaps",
                f"the GPU idles {amount} longer between kernels, waiting for the host",
            )
        worst, best = (pick(parts[kind], key=lambda one: one.lost_us) for pick in (max, min))
        if kind == "copies":
            return kind, f"further copies take {amount}"
        if kind == "slower":
            change = text.percent(text.change_pct(worst.base_us or 0, worst.us or 0))
            return self._clocks() or (kind, f"the same kernel is slower, {change}: {worst.name}")
        instead = f" in place of {best.name}" if best.lost_us < 0 else ""
        return self._more_calls() or (kind, f"another kernel runs: {worst.name}{instead}")


def evidence(
    cases: Sequence[CaseVerdict], pairs: Pairs, worst_first: Ints, base: Sequence[Run], run: str
) -> tuple[Cause, ...]:
    """For each case, provider and model, of the device where it did worst, which comes first."""
    if not any(column(pairs.candidates, "detail")):
        return ()
    number = numbered_by(pairs.candidates, "case", "provider", "device_model").number[worst_first]
    found = []
    for at in worst_first[np.sort(np.unique(number, return_index=True)[1])].tolist():
        case, pair = cases[at], pairs[at]
        old, new = pair.partners[-1], pair.candidate
        search = searches.change(old, new)
        changes = _kernel_changes(old, new) if case.verdict == "regressed" else ()
        if search or changes:
            where = case.host, case.device, case.device_model
            traces = _traces(base, old, run, new) if changes else {}
            found.append(Cause(case.case, case.provider, *where, case.verdict, search, changes, traces))
    return tuple(found)


def _traces(base: Sequence[Run], old: Result, run: str, new: Result) -> dict[str, str]:
    # A stand-in for a pair of nodes is a copy under another name, which shares its detail.
    earlier = next(one.id for one in reversed(base) if any(r.detail is old.detail for r in one.results))
    sides = {earlier: old, run: new}
    return {run: f"{one.host}/{name}" for run, one in sides.items() if (name := one.detail.get("trace"))}


def _kernel_changes(before: Result, after: Result) -> tuple[KernelChange, ...]:
    old, new = ({name: (calls, us) for name, calls, us in kernels.read(side)} for side in (before, after))
    names = old | new if old and new else {}
    changes = [KernelChange(n, *old.get(n, (None, None)), *new.get(n, (None, None))) for n in names]
    return tuple(sorted(changes, key=lambda kernel: -abs(kernel.lost_us)))
