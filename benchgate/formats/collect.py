"""Gathering the figures that a tool printed into results, launch by launch."""

import hashlib
import math
import re
import statistics
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from benchgate.errors import InputError
from benchgate.formats.cell_times import read_times
from benchgate.grouping import grouped
from benchgate.model import STATUSES, Result, Run
from benchgate.model.units import better_for, is_time
from benchgate_runner.protocol import Better, Scalar, Status, case_name

INTERLEAVED = (
    "the lines of several jobs are interleaved. Give each job a file of its own, "
    "or let the launcher label the lines, as pdsh, `srun --label` and `mpirun --tag-output` do"
)
# What Docker, GitHub Actions and GitLab call a machine that lives for one job.
_THROWAWAY_HOST = re.compile(
    r"[0-9a-f]{12}|fv-az\d+-\d+|(runner|pkr)vm\w+|runner-[\w-]+-project-\d+-concurrent-[\w-]+"
)

_CaseKey = tuple[str, str, str, frozenset[tuple[str, Scalar]]]


def case_of(benchmark: str, params: Mapping[str, Scalar], **fields: Any) -> Result:
    """A case and where it was measured, to add figures to."""
    return Result(benchmark=benchmark, case=case_name(benchmark, params), params=params, **fields)


def with_params(case: Result, more: Mapping[str, Scalar], **fields: Any) -> Result:
    params = {**case.params, **more}
    by_params = case.case == case_name(case.benchmark, case.params)
    name = case_name(case.benchmark, params) if by_params else case_name(case.case, more)
    return replace(case, case=name, params=params, **fields)


def with_traits(case: Result, traits: Mapping[str, Any] | None) -> Result:
    """A trait joins the case's name only where it tells two entries of a file apart, the earlier ones first.

    So a test still pairs with its baseline after it has moved to other nodes, or to another folder.
    """
    known = {name: value for name, value in (traits or {}).items() if value not in (None, "")}
    return replace(case, detail={**case.detail, **known})


def listed(names: Sequence[str]) -> str:
    """Hosts or devices as a trait."""
    whole = "+".join(names)
    digest = hashlib.sha256(whole.encode()).hexdigest()[:6]
    return whole if len(names) <= 4 else f"{names[0]}..{names[-1]}#{digest}"


def lasting_hosts(names: Sequence[str]) -> Sequence[str]:
    """The hosts of a file's launches. CI jobs that each had a name of their own count as one host."""
    throwaway = len(set(names)) > 1 and all(map(_THROWAWAY_HOST.fullmatch, names))
    return [""] * len(names) if throwaway else names


def time_of(text: str | None) -> datetime | None:
    """When a tool says that it ran, if that can be read. Results do not depend on it."""
    try:
        return read_times([text or ""])[0]
    except InputError:
        return None


class Collector:
    """What a case repeats before `next_launch` is samples: one process says little about the next."""

    def __init__(self) -> None:
        self._launch = 0
        self._figures: dict[_CaseKey, dict[tuple[str, str], tuple[Result, dict[int, list[float]]]]] = {}
        self._failed: dict[_CaseKey, Result] = {}
        self._entries: Counter[Hashable] = Counter()

    def next_launch(self) -> None:
        self._launch += 1
        self._entries.clear()

    def entry(self, case: Result, among: Hashable = None) -> Result:
        """Call it for each entry. One that repeats a name in its launch is other work, and is numbered."""
        self._entries[key := (_key(case), among)] += 1
        return with_params(case, {"entry": self._entries[key]}) if self._entries[key] > 1 else case

    def add(
        self,
        case: Result,
        metric: str,
        unit: str,
        values: float | Iterable[float],
        *,
        gated: bool = False,
        better: Better | None = None,
    ) -> None:
        """A gated figure that is no measurement fails its case; any other is left out."""
        numbers = [float(value) for value in (values if isinstance(values, Iterable) else [values])]
        wrong = [n for n in numbers if not math.isfinite(n) or (gated and n < 0)]
        if gated and (wrong or (is_time(unit) and statistics.median(numbers) == 0)):
            self.fail(case, "error", f"{metric} is {wrong[0] if wrong else 0}, which is no measurement")
        elif not wrong:
            figures = self._figures.setdefault(_key(case), {})
            result = replace(case, metric=metric, unit=unit, better=better or better_for(unit), gated=gated)
            figures.setdefault((metric, unit), (result, {}))[1].setdefault(self._launch, []).extend(numbers)

    def fail(self, case: Result, status: Status, reason: str) -> None:
        """A case that failed once has no figures, whatever its other launches gave."""
        self._figures.setdefault(_key(case), {})
        earlier = self._failed.get(_key(case))
        if earlier is None or STATUSES.index(status) < STATUSES.index(earlier.status):
            self._failed[_key(case)] = replace(case, status=status, reason=reason)

    def results(self) -> tuple[Result, ...]:
        found = []
        for key, figures in self._figures.items():
            if key in self._failed:
                found.append(self._failed[key])
            else:
                found += [
                    _with_values(result, list(launches.values())) for result, launches in figures.values()
                ]
        telling = {name: _telling_traits(own) for name, own in grouped(found, lambda r: r.benchmark).items()}
        return tuple(_named(result, telling[result.benchmark]) for result in found)

    def runs(self, **header: Any) -> list[Run]:
        """What a format's `read` returns. `header` holds fields of Run."""
        return [Run(id="", results=self.results(), **header)]


def _key(case: Result) -> _CaseKey:
    return case.series_key, case.host, case.device, frozenset(case.detail.items())


def _telling_traits(results: Sequence[Result]) -> list[str]:
    def kinds(names: Sequence[str]) -> int:
        return len({(r.case, r.provider, r.location, *map(r.detail.get, names)) for r in results})

    telling: list[str] = []
    for name in dict.fromkeys(name for result in results for name in result.detail):
        if kinds([*telling, name]) > kinds(telling):
            telling.append(name)
    return telling


def _named(result: Result, telling: Sequence[str]) -> Result:
    if not result.detail:
        return result
    return with_params(result, {n: result.detail[n] for n in telling if n in result.detail}, detail={})


def _with_values(result: Result, launches: list[list[float]]) -> Result:
    samples = tuple(map(tuple, launches)) if any(len(launch) > 1 for launch in launches) else ()
    return replace(result, launches=tuple(map(statistics.median, launches)), samples=samples)
