"""A bisection, with its answer first."""

from dataclasses import asdict
from typing import Any

from benchgate import text
from benchgate.git import short
from benchgate.model.bisections import Bisection, Probe
from benchgate.model.verdicts import CaseVerdict
from benchgate.report.views.page import Page, Table
from benchgate.text import percent

_MORE = 1.2


def as_json(found: Bisection) -> dict[str, Any]:
    suspects = [found.images[index] for index in found.suspects]
    return {
        "verdict": found.verdict,
        "first_slow": suspects[0] if len(suspects) == 1 else None,
        "suspects": suspects,
        "commits": [asdict(found.commits[index]) for index in found.suspects if found.commits],
        "summary": _headline(found),
        "notes": [*found.doubts],
        "probes": [
            {"image": found.images[probe.index], "outcome": probe.outcome, "reason": probe.reason}
            | {"run": probe.run, "case": probe.case and asdict(probe.case)}
            for probe in found.probes
        ],
    }


def as_page(found: Bisection) -> Page:
    probes = {probe.index: probe for probe in found.probes}
    # A range may have thousands of commits.
    shown = sorted({0, *probes}) if found.commits else range(len(found.images))
    rows = [[found.label(index), *_cells(probes.get(index))] for index in shown]
    rows[0][1] = "the reference"
    kind = _kind(found)
    columns = [kind.capitalize(), "Outcome", "Change", "Interval", "Case", "Note"]
    notes = [*["Interrupted."] * found.interrupted, *found.doubts]
    if len(found.suspects) == 1:
        own, last = probes[found.suspects[0]].case, found.probes[0].case
        # The two were measured minutes apart, and a large loss magnifies the machine's drift.
        if own and last and _MORE * max(abs(own.low_pct or 0), abs(own.high_pct or 0)) < _least(last):
            notes.append(f"The last {kind} measured slower still. To find a next step, bisect from this one.")
        if others := sorted(found.probes[0].slow_cases - probes[found.suspects[0]].slow_cases):
            notes.append(f"It does not explain {text.some(others)}: bisect again from this {kind}.")
        if found.commits and (commit := found.commits[found.suspects[0]]).is_merge:
            merge = short(commit.sha)
            notes.append(
                f"It is a merge. To look inside, bisect git:$(git merge-base {merge}^ {merge}^2)..{merge}^2"
            )
    table = Table(f"Against the first {kind}", columns, rows, ["Change", "Interval"])
    return Page("Bisection", found.verdict, _headline(found), [table], notes)


def _kind(found: Bisection) -> str:
    return "commit" if found.commits else "image"


def _least(case: CaseVerdict) -> float:
    return min(abs(case.low_pct or 0), abs(case.high_pct or 0))


def _headline(found: Bisection) -> str:
    suspects = [found.label(index) for index in found.suspects]
    if len(suspects) == 1:
        return f"the first slow {_kind(found)} is {suspects[0]}"
    if suspects:
        return f"the first slow {_kind(found)} is one of {text.some(suspects)}"
    first, last = found.label(0), found.label(-1)
    if not found.probes:
        return "the ends were not measured"
    ends = found.probes[0]
    if ends.outcome == "not slow":
        return f"{last} was not found slower than {first}, so there is nothing to look for"
    return f"it is not known whether {last} is slower than {first}: {ends.reason}"


def _cells(probe: Probe | None) -> list[str]:
    if probe is None:
        return ["not measured", "", "", "", ""]
    if (case := probe.case) is None:
        return [probe.outcome, "", "", "", probe.reason]
    interval = f"{percent(case.low_pct)} to {percent(case.high_pct)}"
    return [probe.outcome, percent(case.change_pct), interval, str(case.key), probe.reason]
