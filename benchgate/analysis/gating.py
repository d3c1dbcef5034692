"""Which of a run's metrics a verdict judges."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter

from benchgate.model import Location, Problem, Result, Run, Subject
from benchgate.model.tolerances import Tolerances
from benchgate_runner.protocol import CLIENT_TIMER, TAIL_SAMPLES, TAILS

_TOO_FEW = f"fewer than {TAIL_SAMPLES} samples; {{}} takes more"
_NO_CACHE = "the server does not tell it, so a cache that fills the GPU would hide a growth in memory"


def gated(run: Run, tolerances: Tolerances) -> Run:
    """With the metrics that tolerances name, and without those that they turn off."""
    rules = [rule for rule in tolerances.overrides if rule.gates is not None]

    @cache
    def said(benchmark: str, case: str, metric: str, host: str) -> bool | None:
        subject = Subject(benchmark=benchmark, case=case, metric=metric, host=host)
        return next((rule.gates for rule in reversed(rules) if rule.names(subject)), None)

    def own(result: Result) -> Result:
        wanted = said(result.benchmark, result.case, result.metric, result.host) if rules else None
        # A series has one flag, but one run of it may have samples enough for a tail and the next not.
        if wanted is None and result.metric in TAILS:
            wanted = _tails(result).get(result.metric)
        if wanted is None or wanted == result.gated or result.disturbed or result.status != "ok":
            return result
        return replace(result, gated=wanted)

    if not rules and {*map(attrgetter("metric"), run.results)}.isdisjoint(TAILS):
        return run
    return replace(run, results=tuple(map(own, run.results)))


def _tails(result: Result) -> dict[str, bool]:
    tails = result.detail.get("tails")
    return {str(name): bool(enough) for name, enough in tails.items()} if isinstance(tails, dict) else {}


def lacking(result: Result) -> dict[str, str]:
    """The metrics that its case could not give, and why."""
    why = _TOO_FEW.format("a longer `duration`" if result.timer == CLIENT_TIMER else "the option `samples`")
    return {name: why for name, enough in _tails(result).items() if not enough}


def not_judged(given: Run, judged: Run, gone: Sequence[Subject]) -> list[Problem]:
    """Once for each case and metric, whatever its devices. `gone` are those that only the baseline has."""

    def reasons() -> Iterator[tuple[Subject, str]]:
        yield from ((subject, "only the baseline has it") for subject in gone)
        for was, now in zip(given.results, judged.results, strict=True):
            if was.gated and not now.gated and now.metric not in lacking(now):
                yield now, "it is turned off"
            elif now.metric == "time" and now.detail:
                for metric, why in lacking(now).items():
                    yield now.with_metric(metric), why
        served = [result for result in judged.results if result.timer == CLIENT_TIMER]
        told = {result.key for result in served if result.metric == "kv_cache"}
        for room in (result.with_metric("kv_cache") for result in served if result.metric == "peak_memory"):
            if room.key not in told:
                yield room, _NO_CACHE

    found = {subject.key: (subject, why) for subject, why in reasons()}
    # A tolerance may have named a tail, however few its samples.
    named = {r.key for r in judged.results if r.gated and r.metric in TAILS and r.metric in lacking(r)}
    return [not_judged_note(subject, why) for key, (subject, why) in found.items() if key not in named]


def not_judged_note(subject: Subject, why: str) -> Problem:
    return Problem(**subject.about(Location("")), code="not_judged", outcome="pass", text=why)
