"""What else changed in a case: the winner of its search and, if it regressed, its kernels."""

import shlex
from collections.abc import Iterator, Sequence

from benchgate import text
from benchgate.model.keys import Location
from benchgate.model.verdicts import Cause, KernelChange, OutputDrift
from benchgate.report.views.page import Table
from benchgate.text import change_pct, percent
from benchgate_runner.harness.kernels import OTHERS


def kernel_table(found: Sequence[Cause]) -> Table:
    return Table(
        "Kernels of the regressed cases, in one launch a side",
        ["Case", "Where", "Change", "Baseline", "Candidate", "Kernel"],
        [row for cause in found for row in _rows(cause)],
        figures=["Change", "Baseline", "Candidate"],
    )


def search_table(found: Sequence[Cause], *, regressed: bool) -> Table:
    rows = [
        [
            f"{cause.case} {cause.provider}",
            str(Location(cause.host, cause.device)),
            cause.verdict,
            cause.search,
        ]
        for cause in found
        if cause.search and (cause.verdict == "regressed") == regressed
    ]
    title = f"Winning plans that changed in {'regressed' if regressed else 'other'} cases ({len(rows):,})"
    return Table(title, ["Case", "Where", "Verdict", "Note"], rows, folded=not regressed)


def drift_table(drifts: Sequence[OutputDrift]) -> Table:
    rows = [
        [
            f"{one.case} {one.provider}",
            str(one.location),
            f"{one.difference:.2g}",
            f"{one.scatter:.2g}",
            _drift_note(one),
        ]
        for one in drifts
    ]
    columns = ["Case", "Where", "Between the sides", "Within a side", "Note"]
    return Table(f"Outputs that drifted ({len(rows):,})", columns, rows, figures=columns[2:4])


def _drift_note(drift: OutputDrift) -> str:
    if drift.sampled:
        return "It samples otherwise: these are a change in a share, and its standard error."
    if drift.of_load:
        return "It writes another kind of text: these are a change in a mean, and its standard error."
    if drift.limit:
        return "Its answers differ: these are chances of another token."
    return "Its reference moved too, so the inputs may differ." * drift.reference_moved


def trace_notes(found: Sequence[Cause]) -> list[str]:
    """Of the worst cases only: `causes` in the JSON has them all."""
    return [
        f"Traces of {cause.case} for Perfetto: "
        + "; ".join(
            shlex.join(["benchgate", "artifacts", run, "--include", name, "-o", run])
            for run, name in cause.traces.items()
        )
        for cause in [cause for cause in found if cause.traces][:3]
    ]


def _rows(cause: Cause) -> Iterator[list[str]]:
    rest = next((k for k in cause.kernels if k.name == OTHERS), KernelChange(OTHERS, None, None, None, None))
    label = [f"{cause.case} {cause.provider}", str(Location(cause.host, cause.device))]
    for kernel in cause.kernels:
        if kernel.base_us is not None and kernel.us is not None:
            change = percent(change_pct(kernel.base_us, kernel.us))
        elif kernel.us is None:
            # A list that was cut may hide it among the others.
            change = "gone" if rest.us is None else "not listed"
        else:
            change = "new" if rest.base_us is None else "not listed"
        times = _spent(kernel.base_calls, kernel.base_us), _spent(kernel.calls, kernel.us)
        yield [*label, change, *times, kernel.name]
        label = ["", ""]


def _spent(calls: int | None, time_us: float | None) -> str:
    if calls is None or time_us is None:
        return ""
    return text.quantity(time_us, "us") + (f" in {calls:,} calls" if calls != 1 else "")
