"""What a night is held against: a pinned baseline, and for the rest each series' last good nights."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from benchgate.gate.scope import keeping, planned_name
from benchgate.model import Result, Run
from benchgate.store import Store, StoredJob
from benchgate.store.decisions import standing_decisions
from benchgate.verdicts.cases import CaseVerdict
from benchgate.verdicts.decisions import Decision
from benchgate.verdicts.inputs import Baseline
from benchgate.verdicts.pairing import host_names
from benchgate.verdicts.series import Identity, Series, located, run_labels, split
from benchgate.verdicts.tolerances import matches

POOLED_NIGHTS = 7
# The results of a night that were too slow to be anyone's baseline.
HELD_ARTIFACT = "held.json"

Slot = tuple[str, ...]


@dataclass(frozen=True)
class NightlyBaseline:
    # Oldest first, each with only the results that count.
    runs: list[Run]
    # Cases of the pinned baseline or of the last night that tonight's plan does not ask for.
    left_out: int
    # Whether a baseline was named, and has none of the planned cases.
    unrelated: bool


def slot(item: Result | Identity | CaseVerdict) -> Slot:
    return item.host, item.device, item.case, item.provider, item.metric


def hold(store: Store, run_id: str, cases: Iterable[CaseVerdict]) -> None:
    store.put_artifact(run_id, HELD_ARTIFACT, json.dumps(sorted(map(slot, cases))).encode())


def related_history(store: Store, run: Run) -> pd.DataFrame:
    """Up to the run, over the runs that share a suite with it."""
    suites = set(run.suite.split(", "))
    related = [h.id for h in store.runs(in_history=True) if not suites.isdisjoint(h.suite.split(", "))]
    history = store.history(until=run.id)
    return history[history["run"].isin(related)]


def nightly_baseline(
    store: Store, run: Run, history: pd.DataFrame, pinned: Baseline | None
) -> NightlyBaseline:
    plan = _Plan(store.jobs(run.id))
    decisions = standing_decisions(store)
    pin = _PinnedPart.of(pinned, run, plan, decisions) if pinned else _PinnedPart([], set(), set(), False)
    earlier = history[history["run"] != run.id]
    labels = run_labels(earlier)
    good_nights = _good_nights(store, labels, decisions)
    chosen: dict[int, set[tuple[str, str, str]]] = defaultdict(set)
    left_out, last = set(pin.left_out), max(labels, default=None)
    for series in split(earlier, labels, decisions):
        who = series.identity
        if not plan.has(who, who.host):
            if last in series.run_index[-1:]:
                left_out.add((who.host, who.case, who.provider))
        elif slot(who) not in pin.slots:
            for index in good_nights(series):
                chosen[index].add((who.series, who.host, who.device))
    nights = [_only(store.load_run(labels[index]), chosen[index], plan) for index in sorted(chosen)]
    return NightlyBaseline(_merged([*pin.runs, *nights]), len(left_out), pin.unrelated)


class _Plan:
    def __init__(self, jobs: Sequence[StoredJob]) -> None:
        self._jobs = {job.host: job.job for job in jobs if job.round == 0}
        self._cases = {
            (host, case.name, None if case.command else case.provider)
            for host, job in self._jobs.items()
            for case in job.cases
        }

    def has(self, item: Result | Identity, host: str) -> bool:
        name = planned_name(item.benchmark, item.case)
        return (host, name, item.provider) in self._cases or (host, name, None) in self._cases

    def owes(self, result: Result, host: str) -> bool:
        """A device that is no longer listed for its host owes nothing."""
        if not self.has(result, host):
            return False
        job, names = self._jobs[host], {result.device.removeprefix("gpu"), result.device_uuid}
        if isinstance(job.devices, tuple):
            listed = not names.isdisjoint(job.devices)
        else:
            listed = job.devices == "auto" or result.device.startswith(job.devices)
        return listed or not result.device


@dataclass(frozen=True)
class _PinnedPart:
    """What of a named baseline is planned tonight, and has not been replaced by an accepted level since."""

    runs: list[Run]
    slots: set[Slot]
    left_out: set[Slot]
    unrelated: bool

    @classmethod
    def of(cls, pinned: Baseline, run: Run, plan: _Plan, decisions: Sequence[Decision]) -> "_PinnedPart":
        hosts = {base.id: host_names(base, run) for base in pinned.runs}
        planned, dropped = keeping(pinned.runs, lambda base, r: plan.owes(r, hosts[base.id][r.host]))
        at = pinned.pinned_at
        since = [d for d in decisions if d.action == "accept" and at and d.time >= at]
        runs = keeping(planned, lambda _, r: not any(_covers(d, r) for d in since))[0]
        slots = {(hosts[b.id][r.host], *slot(r)[1:]) for b in runs for r in b.results if r.status == "ok"}
        left_out: set[Slot] = {(r.host, r.case, r.provider) for r in dropped}
        return cls(runs, slots, left_out, unrelated=not any(base.results for base in planned))


def _covers(decision: Decision, result: Result) -> bool:
    named = matches(decision.match, result.benchmark, result.case, result.metric)
    return named and matches(decision.host, result.host)


def _good_nights(
    store: Store, labels: dict[int, str], decisions: Sequence[Decision]
) -> Callable[[Series], list[int]]:
    held = {
        run: set(map(tuple, json.loads(kept))) for run, kept in store.artifacts_named(HELD_ARTIFACT).items()
    }
    accepted = located(decisions, "accept", labels)

    def of(series: Series) -> list[int]:
        own = slot(series.identity)
        start = max((index for index, d in accepted if series.identity.covered_by(d)), default=-1)
        found = []
        for index in series.run_index[series.run_index >= start][::-1].tolist():
            if index == start or own not in held.get(labels[index], ()):
                found.append(index)
                if len(found) == POOLED_NIGHTS:
                    break
        return found

    return of


def _only(night: Run, wanted: set[tuple[str, str, str]], plan: _Plan) -> Run:
    def counts(_: Run, result: Result) -> bool:
        return (result.series_key, result.host, result.device) in wanted and plan.owes(result, result.host)

    return keeping([night], counts)[0][0]


def _merged(runs: Sequence[Run]) -> list[Run]:
    """A pinned run may also be one of the last nights."""
    by_id: dict[str, Run] = {}
    for run in runs:
        if known := by_id.get(run.id):
            by_id[run.id] = replace(
                known, hosts={**known.hosts, **run.hosts}, results=known.results + run.results
            )
        elif run.results:
            by_id[run.id] = run
    return list(by_id.values())
