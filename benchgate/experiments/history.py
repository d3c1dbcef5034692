"""A suite's history as series: its recent runs whole, and a stored summary of older ones."""

import hashlib
import io
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd

from benchgate.analysis.baselines import baseline_of, worth_keeping
from benchgate.analysis.environment import environment_changes
from benchgate.analysis.estimates import Ints
from benchgate.analysis.locations import Fleet
from benchgate.analysis.noise import Noises, noises_of
from benchgate.analysis.pools import pooled_series
from benchgate.analysis.series import Series, measured_as, split
from benchgate.grouping import grouped
from benchgate.model import Run
from benchgate.model.decisions import Decision
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import Changes
from benchgate.store import Store, summaries
from benchgate.store.decisions import standing_decisions
from benchgate.store.runs import RECENT_RUNS
from benchgate_runner.protocol import TAILS

# Runs join the summary this many at a time.
SUMMARY_EVERY = 7
# Bounds the memory of catching up with a long history.
RUNS_A_READ = 56
# Raising it has every stored summary made again.
SUMMARY_FORMAT = 5


@dataclass(frozen=True)
class History:
    store: Store
    # By `run_index`.
    runs: list[str]
    frame: pd.DataFrame
    series: list[Series]
    decisions: list[Decision]
    # Of earlier runs than this, a series has only the values that verdicts still need.
    whole_from: int = 0

    @classmethod
    def until(cls, store: Store, run: Run, *, named: bool, whole: int = 0) -> Self:
        """The runs of its suite's history, and then the run itself, whose values join if it was `named`."""
        also = _metrics(run)
        earlier = [
            other.id for other in store.runs(in_history=True, before=run.id) if other.shares_suite(run)
        ][::-1]
        decisions = standing_decisions(store)
        count = max(len(earlier) - max(whole, RECENT_RUNS), 0) // SUMMARY_EVERY * SUMMARY_EVERY
        old = _summary(store, run, earlier[:count], decisions, also, keep=run.in_history and not named)
        frame = _extended(store, old, runs := [*earlier, run.id], count, also)
        frame.loc[frame["run_index"] == len(earlier), "in_baseline"] = named
        series = _from_the_start(store, runs, frame, decisions, Fleet.of(run))
        return cls(store, runs, frame, series, decisions, count)

    @classmethod
    def of(cls, store: Store, runs: Sequence[str], like: Run, keys: Iterable[str]) -> Self:
        """Some series of these runs, with the devices named as in `like`."""
        frame, decisions = store.history_of(runs, set(keys), _metrics(like)), standing_decisions(store)
        return cls(store, list(runs), frame, split(frame, decisions, Fleet.of(like)), decisions)

    def has_joined(self, series: Series) -> bool:
        """Whether any value is in its baseline for a better reason than being the first."""
        return bool(
            series.accepted or series.joined[1:].any() or self.frame["in_baseline"].iat[series.rows[0]]
        )

    def noises(self, tolerances: Tolerances, before: int) -> Noises:
        recent = self.series
        if self.whole_from or before < len(self.runs):
            recent = [one[one.position(self.whole_from) : one.position(before)] for one in recent]
        return noises_of(recent, tolerances, cache(self._unchanged))

    @cached_property
    def _environment(self) -> Callable[[int], Run]:
        return cache(lambda index: self.store.environment(self.runs[index]))

    @cached_property
    def _later_names(self) -> dict[str, str]:
        """Of the hosts whose series have gone on under another name."""
        hosts, current = self.frame["host"].cat, {series.subject.host for series in self.series}
        names, codes = hosts.categories.tolist(), hosts.codes.to_numpy()
        if current.issuperset(names):
            return {}
        return {
            names[code]: series.subject.host
            for series in self.series
            for code in set(codes[series.rows].tolist())
            if names[code] not in current
        }

    def name_in(self, index: int, host: str) -> str:
        """What a host was called in one of the runs."""
        names = self._environment(index).hosts if self._later_names else ()
        return next((name for name in names if self._later_names.get(name) == host), host)

    def continued(self, base: Run, tonight: Run) -> Run:
        """A named baseline, in which a host that is gone has the name of the one that took its place."""
        if len(base.hosts) < 2 and len(tonight.hosts) < 2:
            # A comparison pairs these by itself.
            return base
        # Two of its hosts cannot both have become one.
        earlier = {
            new: old for old in base.hosts if (new := self._later_names.get(old, old)) not in base.hosts
        }
        base = _renamed(base, {old: new for new, old in earlier.items()})
        kinds = {
            host: {frozenset((result.device, result.device_model) for result in results)}
            for run in (base, tonight)
            for host, results in grouped(run.results, lambda result: result.host).items()
            if host not in run.pools
        }
        own_history = {series.subject.host for series in self.series}
        gone = [host for host in base.hosts if host in kinds and host not in own_history]
        names = Fleet.of(base).succeeded(Fleet.of(tonight), gone, kinds, gone)
        return _renamed(base, {host: names[host] for host in gone})

    def _unchanged(self, host: str, first: int, second: int) -> bool:
        def software(run: Run) -> object:
            record = run.hosts.get(host) or next(
                (own for name, own in run.hosts.items() if self._later_names.get(name) == host), None
            )
            return run.tags, record and (
                record.image,
                record.image_digest,
                record.versions,
                record.sources,
                record.devices,
            )

        return software(self._environment(first)) == software(self._environment(second))

    def excerpts(self, chosen: Iterable[tuple[Series, Sequence[int]]]) -> list[Run]:
        """The results behind these positions of each series, as runs that hold only those, oldest first."""
        names, hosts, devices = (self.frame[name].to_numpy() for name in ("series", "host", "device"))
        keys: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        wanted = set()
        for series, positions in chosen:
            for index, row in zip(
                series.run_index[positions].tolist(), series.rows[positions].tolist(), strict=True
            ):
                keys[index][hosts[row]].add(names[row])
                wanted.add((self.runs[index], names[row], hosts[row], devices[row]))
        return [
            _renamed(replace(run, results=tuple(results)), self._later_names)
            for index, own in sorted(keys.items())
            for run in [
                self.store.load_run(self.runs[index], hosts=[*own], series=set().union(*own.values()))
            ]
            for results in [(r for r in run.results if (run.id, r.series_key, r.host, r.device) in wanted)]
        ]

    def baselines(
        self,
        chosen: Iterable[tuple[Series, Sequence[int]]],
        borrowing: Iterable[Series],
        tolerances: Tolerances,
    ) -> list[Run]:
        """As `excerpts`, with the baselines of the predecessors of the series that are `borrowing`."""
        runs = self.excerpts(chosen)
        lent = ((series.predecessor, series.subject) for series in borrowing if series.predecessor)
        for (old, new), own in grouped(lent, lambda one: (one[0].subject.host, one[1].host)).items():
            uuids = {subject.device: subject.device_uuid for _, subject in own}
            for run in self.excerpts((series, baseline_of(series, tolerances)) for series, _ in own):
                results = (replace(r, device_uuid=uuids.get(r.device, "")) for r in run.results)
                runs.append(_renamed(replace(run, results=tuple(results)), {old: new}))
        return sorted(runs, key=lambda run: self.runs.index(run.id))


def _renamed(run: Run, names: Mapping[str, str]) -> Run:
    """A comparison sees only two runs, and could not tell which host has taken whose place."""
    return replace(
        run,
        hosts={names.get(name, name): host for name, host in run.hosts.items()},
        results=tuple(replace(r, host=names[r.host]) if r.host in names else r for r in run.results),
    )


def with_environments(store: Store, changes: Changes, most: int | None = None) -> Changes:
    """With what each run changed at which a series moved. That reads every host, so `most` can limit it."""
    excluded, environment, found = _excluded(changes.decisions), cache(store.environment), {}
    open_first = sorted(changes.steps, key=lambda step: (step.status != "open", -step.run_index))
    for index in list(dict.fromkeys(step.run_index for step in open_first))[:most]:
        if earlier := [run for other, run in changes.runs.items() if other < index and run not in excluded]:
            found[index] = tuple(
                environment_changes(environment(earlier[-1]), environment(changes.runs[index]))
            )
    moved = {step.run for step in changes.steps}
    commits = {
        run.id: run.commit for run in (store.runs() if moved else ()) if run.id in moved and run.commit
    }
    return replace(changes, environments=found, commits=commits)


def _from_the_start(
    store: Store, runs: Sequence[str], frame: pd.DataFrame, decisions: Sequence[Decision], fleet: Fleet
) -> list[Series]:
    found = split(frame, decisions, fleet)
    found = [*_with_predecessors(found, frame, fleet, cache(lambda at: store.environment(runs[at]).hosts))]
    firsts, excluded = [series for series in _beginning(found) if not series.joined[0]], _excluded(decisions)
    since = next((index for index, run in enumerate(runs) if run in excluded), len(runs))
    if later := {series.subject.benchmark for series in firsts if series.run_index[0] > since}:
        # A value does not become the first by the exclusion of the one that it failed against.
        part = frame[frame["benchmark"].isin(later)]
        whole = split(part, [decision for decision in decisions if decision.action != "exclude"], fleet)
        rows = {part.index[series.rows[0]] for series in _beginning(whole)}
        firsts = [series for series in firsts if series.run_index[0] <= since or series.rows[0] in rows]
    for series in firsts:
        series.joined[0] = True
    return found


def _beginning(everything: Sequence[Series]) -> Iterator[Series]:
    """Those whose first value had nothing that it could fail against. In a pool, a new GPU has the others."""
    yield from (series for series in everything if not series.pool and not series.predecessor)
    drawn = (series for series in everything if series.pool)
    for own in grouped(drawn, lambda one: (one.pool, measured_as(one.subject))).values():
        began = min(series.run_index[0] for series in own)
        yield from (series for series in own if series.run_index[0] == began)


def _excluded(decisions: Iterable[Decision]) -> set[str]:
    """The runs that have excluded values."""
    return {decision.run for decision in decisions if decision.action == "exclude"}


def _with_predecessors(
    everything: Sequence[Series],
    frame: pd.DataFrame,
    fleet: Fleet,
    hosts_of: Callable[[int], Collection[str]],
) -> Iterator[Series]:
    """A host gets a history of its own once the one whose place it took is back.

    Its first value has been held against the other's baseline, and must not join now for being the first.
    """
    ends = {series.subject.host: series.run_index[-1] for series in sorted(everything, key=_last_run)}
    alike = grouped((one for one in everything if not one.pool), lambda one: (one.key, one.subject.device))

    def was_away(other: Series, index: int) -> bool:
        host = other.subject.host
        if other.run_index[0] >= index or not (ends[host] > index or host in fleet.hosts):
            return False
        return host not in hosts_of(index) and {*frame["host"].iloc[other.rows]}.isdisjoint(hosts_of(index))

    for series in everything:
        first = int(series.run_index[0])
        others = (
            () if series.pool or series.joined[0] or not first else alike[series.key, series.subject.device]
        )
        away = [other for other in others if was_away(other, first)]
        # The oldest of them has at least its first value.
        best = max(away, key=lambda one: (one.joined.any(), -one.run_index[0]), default=None)
        yield replace(series, predecessor=best) if best else series


def _last_run(series: Series) -> int:
    return int(series.run_index[-1])


def _cut_down(
    frame: pd.DataFrame, everything: Sequence[Series], decisions: Sequence[Decision]
) -> pd.DataFrame:
    """A host that has another name by now keeps a row of each device, by which it is followed there."""
    kept = np.zeros(len(frame), bool)
    kept[np.concatenate([*_worth_keeping(everything), np.empty(0, np.intp)])] = True
    decided = frame["run"].isin({decision.run for decision in decisions})
    # These tell what an acceptance was about, and that a series began with a value that is now excluded.
    kept |= (decided & ~frame["in_baseline"]).to_numpy()
    if "pool" in frame:
        # Without the GPUs that passed, one slow node would be most of its night.
        kept |= (decided & frame["pool"].ne("")).to_numpy()
    if (excluded := frame["run"].isin(_excluded(decisions))).any():
        kept |= (excluded & ~frame.duplicated(["series", "host", "device", "device_uuid"])).to_numpy()
    needed = frame["host"].isin({*frame["host"][kept | decided]})
    renamed = needed & ~frame["host"].isin({series.subject.host for series in everything})
    kept |= (renamed & ~frame.duplicated(["host", "device"])).to_numpy()
    return frame[kept].reset_index(drop=True)


def _worth_keeping(everything: Sequence[Series]) -> Iterator[Ints]:
    """Rows of the frame. Of a pool also its first run, or a later value would pass for the first."""
    yield from (series.rows[worth_keeping(series)] for series in everything)
    for pool in pooled_series(everything):
        runs = pool.run_index[[0, *worth_keeping(pool)]]
        yield from (series.rows[np.isin(series.run_index, runs)] for series in pool.members)


def _metrics(run: Run) -> list[str]:
    """Those that are judged in it, since a tolerance may have named one that is stored as ungated."""
    return sorted({*TAILS, *(r.metric for r in run.results if r.gated and not r.supplementary)} - {"time"})


def _extended(
    store: Store, frame: pd.DataFrame | None, runs: Sequence[str], start: int, also: Sequence[str]
) -> pd.DataFrame:
    later = store.history_of(runs[start:], also=also)
    later["run_index"] += start
    if frame is None:
        return later
    texts = dict.fromkeys(later.select_dtypes("category").columns, "category")
    both = pd.concat([frame, later], ignore_index=True).astype(texts)
    if "pool" in both:
        both["pool"] = both["pool"].astype(object).fillna("").astype("category")
    return both


def _summary(
    store: Store,
    tonight: Run,
    runs: Sequence[str],
    decisions: Sequence[Decision],
    also: Sequence[str],
    *,
    keep: bool,
) -> pd.DataFrame | None:
    """The stored one is brought up to date, or made again if its runs or their decisions have changed."""

    def origin(count: int) -> str:
        own = set(runs[:count])
        facts = [
            SUMMARY_FORMAT,
            also,
            runs[:count],
            [repr(decision) for decision in decisions if decision.run in own],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()

    packed = summaries.load(store, tonight.suite) if runs else None
    frame = pd.read_parquet(io.BytesIO(packed)) if packed else None
    covered = frame.attrs["runs"] if frame is not None else 0
    if frame is None or covered > len(runs) or frame.attrs["origin"] != origin(covered):
        frame, covered = None, 0
    for start in range(covered, len(runs), RUNS_A_READ):
        frame = _extended(store, frame, runs[: start + RUNS_A_READ], start, also)
        # Tonight's hosts include those that are only away, whose places no other has taken.
        everything = _from_the_start(store, runs, frame, decisions, Fleet.of(tonight))
        frame = _cut_down(frame, everything, decisions)
    if keep and frame is not None and covered < len(runs):
        frame.attrs = {"runs": len(runs), "origin": origin(len(runs))}
        summaries.save(store, tonight.suite, frame.to_parquet(compression="zstd"))
    return frame
