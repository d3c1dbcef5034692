"""Choosing among candidates: drop the wrong ones, then race the rest."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchgate_runner.candidates import Candidates
from benchgate_runner.errors import Incorrect, Unmeasurable, Unsupported, describe
from benchgate_runner.workload import Run

# Places and samples. Each heat times the faster part of the field again, so that luck decides nothing.
_HEATS = ((8, 4), (3, 4), (3, 4))
# One this many times slower than the leader, and by this many microseconds, is timed no further.
_HOPELESS, _HOPELESS_US = 3.0, 100.0
# Once the budget is spent, neither is one this many times slower.
_HOPELESS_LATE = 1.25
# The host's clock times a pilot, so a pause of the host may explain up to this much.
_HOST_PAUSE_US = 20_000.0
# A run this long varies so little that one sample at a time will do.
_LONG_US = 2000.0
# The default keeps its place unless it is slower by more, so that equal plans do not take turns at winning.
_TIE = 1.005
_VARIED_LEADERS = 3
_RECORDED = 50


def choose(
    candidates: Candidates,
    check: Callable[[Run], float],
    time_us: Callable[[Run, int], list[float]],
    earlier_winner: str | None,
) -> tuple[Run, dict[str, Any]]:
    """The fastest correct candidate, and a record of the search. The caller checks and times it afresh."""
    record: dict[str, Any] = {}
    if earlier_winner is not None:
        winner, run = earlier_winner, _replay(candidates, earlier_winner)
    elif candidates.race:
        winner, run, record = _Search(candidates, check, time_us).run()
    else:
        winner, run = first_possible(candidates)
    if description := candidates.describe(winner):
        record["description"] = description
    return candidates.finish(run), {"winner": winner, **record}


def first_possible(candidates: Candidates) -> tuple[str, Run]:
    """Unchecked: if the library's own choice is wrong, that is the result."""
    refusals = []
    for name in candidates.names():
        try:
            return name, candidates.build(name)
        except Unsupported as refusal:
            refusals.append(refusal)
    raise _gravest(refusals)


def _replay(candidates: Candidates, name: str) -> Run:
    try:
        return candidates.build(name)
    except Unsupported as refusal:
        # An error, since a plan that has gone is news and `unsupported` fails no run.
        raise Unmeasurable(f"the earlier winner {name} cannot be replayed: {refusal}") from None


def _gravest(failures: Iterable[Exception]) -> Exception:
    ordered = sorted(failures, key=lambda e: (not isinstance(e, Incorrect), isinstance(e, Unsupported)))
    return ordered[0] if ordered else Unsupported("there is no candidate to search")


class _Search:
    def __init__(
        self,
        candidates: Candidates,
        check: Callable[[Run], float],
        time_us: Callable[[Run, int], list[float]],
    ) -> None:
        self._candidates = candidates
        self._check = check
        self._time_us = time_us
        self._runs: dict[str, Run] = {}
        self._times: dict[str, list[float]] = {}
        self._failures: dict[str, Exception] = {}
        self._started = time.perf_counter()
        self._compiling_s = 0.0

    def run(self) -> tuple[str, Run, dict[str, Any]]:
        listed = list(dict.fromkeys(self._candidates.names()))
        builders = self._compile(listed)
        for name in listed:
            self._enter(name, builders[name], piloted=True)
        if not self._runs:
            raise _gravest(self._failures.values())
        self._vary()
        ranking = self._race()
        record: dict[str, Any] = {}
        if self._candidates.first_is_default:
            default = record["default"] = next(name for name in listed if not self._declined(name))
            if default in self._runs:
                ratio = self._duel(default, ranking[0])
                if ratio <= _TIE:
                    ratio, ranking = 1.0, list(dict.fromkeys([default, *ranking]))
                record["default_ratio"] = ratio
        record["ranking"] = [[name, round(self._median(name), 3)] for name in ranking[:_RECORDED]]
        record["raced"] = len(ranking)
        record["rejected"] = self._reasons(name for name in self._failures if not self._declined(name))
        # Most variants are no valid plans, which is of no interest.
        record["declined"] = self._reasons(filter(self._declined, listed))
        record["seconds"] = round(self._spent_s(), 3)
        record["compile_s"] = round(self._compiling_s, 3)
        return ranking[0], self._runs[ranking[0]], record

    def _compile(self, names: list[str]) -> dict[str, Callable[[], Run]]:
        builders: dict[str, Callable[[], Run]] = {n: partial(self._candidates.build, n) for n in names}
        if slow := list(filter(self._candidates.compiles, names)):
            started = time.perf_counter()
            with ThreadPoolExecutor() as pool:
                builders.update({name: pool.submit(builders[name]).result for name in slow})
            self._compiling_s = time.perf_counter() - started
        return builders

    def _enter(self, name: str, build: Callable[[], Run], *, piloted: bool = False) -> None:
        leader_us = min(map(self._median, self._runs), default=math.inf)
        try:
            run = build()
            if piloted and self._runs:
                self._try_pilot(name, leader_us)
            self._check(run)
        except Exception as error:
            # Without its traceback, which would keep the candidate's device memory alive.
            self._failures[name] = error.with_traceback(None)
            if not isinstance(error, Unsupported):
                self._require_no_damage(name, error)
            return
        times = self._time_us(run, 1)
        late = 0 < self._candidates.budget_s < self._spent_s()
        hopeless_us = _HOPELESS_LATE * leader_us if late else _HOPELESS * leader_us + _HOPELESS_US
        if times[0] < min(hopeless_us, _LONG_US):
            times = self._time_us(run, 2)
        self._runs[name], self._times[name] = run, times

    def _try_pilot(self, name: str, leader_us: float) -> None:
        """A kernel cannot be stopped, and some take seconds where the leader takes microseconds."""
        if (pilot := self._candidates.pilot(name)) is None:
            return
        time_us, hopeless_us = pilot(), leader_us + _HOPELESS_US
        if hopeless_us < time_us < hopeless_us + _HOST_PAUSE_US:
            time_us = pilot()
        if time_us > hopeless_us:
            raise Unsupported(
                f"too slow: {time_us:,.0f} µs for a part of what another does in {leader_us:,.0f} µs"
            )

    def _require_no_damage(self, name: str, error: Exception) -> None:
        """After a fault on the device or a stray write all others fail, and only now is the culprit known."""
        try:
            for run in itertools.islice(self._runs.values(), 1):
                self._check(run)
        except Exception:
            raise Unmeasurable(
                f"candidate {name} left the device or the inputs unusable: {describe(error)}"
            ) from None

    def _vary(self) -> None:
        """Try the leaders' variants in turn. One that takes the lead is varied too."""
        untried: dict[str, Iterator[str]] = {}
        while True:
            leaders = sorted(self._runs, key=self._median)[:_VARIED_LEADERS]
            for leader in leaders:
                if leader not in untried:
                    untried[leader] = filter(self._is_new, self._candidates.variants(leader))
            names = dict.fromkeys(name for leader in leaders if (name := next(untried[leader], None)))
            if not names:
                return
            for name in names:
                if self._spent_s() >= self._candidates.budget_s:
                    return
                started = time.perf_counter()
                self._enter(name, partial(self._candidates.build, name))
                # The last one may be long in compiling, which is no part of the search's time.
                if self._candidates.compiles(name) and self._spent_s() >= self._candidates.budget_s:
                    self._compiling_s += time.perf_counter() - started
                    return

    def _race(self) -> list[str]:
        ranking = sorted(self._runs, key=self._median)
        for places, samples in _HEATS:
            for name in ranking[:places]:
                self._times[name] += self._sample(name, samples)
            ranking[:places] = sorted(ranking[:places], key=self._median)
        return ranking

    def _duel(self, default: str, winner: str) -> float:
        """How many times slower the default is, by fresh samples, since the winner's own were lucky."""
        if default == winner:
            return 1.0
        times: dict[str, list[float]] = {default: [], winner: []}
        for name in (default, winner, winner, default):
            times[name] += self._sample(name, 3)
        return round(statistics.median(times[default]) / statistics.median(times[winner]), 3)

    def _sample(self, name: str, count: int) -> list[float]:
        return self._time_us(self._runs[name], count if self._median(name) < _LONG_US else 1)

    def _median(self, name: str) -> float:
        return statistics.median(self._times[name])

    def _is_new(self, name: str) -> bool:
        return name not in self._runs and name not in self._failures

    def _declined(self, name: str) -> bool:
        return isinstance(self._failures.get(name), Unsupported)

    def _reasons(self, names: Iterable[str]) -> dict[str, str]:
        return {name: describe(self._failures[name]) for name in itertools.islice(names, _RECORDED)}

    def _spent_s(self) -> float:
        return time.perf_counter() - self._started - self._compiling_s
