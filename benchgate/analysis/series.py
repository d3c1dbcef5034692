"""A history frame as short arrays for each series and device, under the decisions that people made."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchgate.analysis.estimates import Floats, Ints
from benchgate.analysis.locations import Fleet, Kind
from benchgate.model import Location, Subject
from benchgate.model.decisions import Decision
from benchgate.model.keys import any_peer
from benchgate.model.runs import canonical
from benchgate.model.tolerances import matches
from benchgate_runner.protocol import LATER_CONDITIONS

_DESCRIBING = ["series", "benchmark", "case", "provider", "metric", "command", "unit", "better"]
_LOCATING = ["host", "device", "device_uuid"]


@dataclass(frozen=True, slots=True)
class Series:
    # `Result.series_key`.
    key: str
    # At the device's latest location.
    subject: Subject
    # By `run_index`.
    accepted: Mapping[int, Decision]
    # The frame's rows, in the order of their runs.
    rows: Ints
    run_index: Ints
    values: Floats
    # Whether each value may be part of a baseline: it passed, was the first, or someone decided so.
    joined: NDArray[np.bool_]
    # That of its node. The series of a pool's model has those of its GPUs as `members`, the latest last.
    pool: str = ""
    members: tuple["Series", ...] = ()
    # The runs whose acceptance cost the pool's other GPUs their baselines, pinned ones too.
    moved_pool: Sequence[int] = ()
    # That of a host whose place this one had when its first value did not pass, and which has come back.
    predecessor: "Series | None" = None

    def position(self, run_index: int) -> int:
        return int(self.run_index.searchsorted(run_index))

    def __getitem__(self, part: slice) -> Self:
        indices = self.run_index[part]
        accepted = {index: decision for index, decision in self.accepted.items() if index in indices}
        arrays = {name: getattr(self, name)[part] for name in ("rows", "values", "joined")}
        return replace(self, run_index=indices, accepted=accepted, **arrays)

    def before(self, run_index: int) -> Self:
        return self[: self.position(run_index)]


def run_labels(history: pd.DataFrame) -> dict[int, str]:
    first = history.drop_duplicates("run_index").sort_values("run_index")
    return dict(zip(first["run_index"].tolist(), map(str, first["run"]), strict=True))


def split(
    history: pd.DataFrame, decisions: Sequence[Decision] = (), fleet: Fleet | None = None
) -> list[Series]:
    """Devices are followed from run to run, and then into `fleet`. Excluded runs keep their numbers."""
    if history.empty:
        return []
    run_index = history["run_index"].to_numpy(np.intp)
    what, described = _numbered(history, ["series"], _DESCRIBING)
    where, places = _numbered(history, _LOCATING, _LOCATING)
    subjects, locations = [_subject(*row) for row in described], [Location(*row) for row in places]

    passed = history["in_baseline"].to_numpy(bool)
    kept, joined = np.ones(len(history), bool), passed.copy()
    acceptances: dict[int, Decision] = {}
    moves_pool = np.zeros(len(history), bool)
    pools = _pools(history, locations)
    numbers = {label: index for index, label in run_labels(history).items()}
    for decision in (d for d in decisions if d.run in numbers and d.action != "excuse"):
        own = np.flatnonzero(run_index == numbers[decision.run])
        cases = np.array([decision.covers_case(subject) for subject in subjects])
        whole = np.array([bool(pool) and matches(decision.host, pool) for pool in pools])
        hosts = whole | np.array([decision.covers_place(location) for location in locations])
        rows = own[cases[what[own]] & hosts[where[own]]].tolist()
        if decision.action == "exclude":
            kept[rows] = False
        else:
            joined[rows] = True
            # A loss on one host must not cost those that passed their baselines, unless they are named.
            failed = [row for row in rows if not passed[row]] if decision.host == "*" else []
            acceptances |= dict.fromkeys(failed or rows, decision)
            if of_pools := [row for row in rows if whole[where[row]]]:
                # One slow node must not cost the others their baselines, unless the pool is named.
                named = decision.host != "*"
                losing = of_pools if named else _losing(history, of_pools, subjects, what, pools, where)
                moved = _moved(losing, losing if named else own.tolist(), subjects, what, pools, where)
                series = what.astype(np.int64) * len(pools) + where
                kept[moved & ~np.isin(series, series[of_pools]) & (run_index < numbers[decision.run])] = False
                moves_pool[of_pools] |= moved[of_pools]

    kinds = _kinds(subjects, what, locations, where)
    latest = _latest_locations(locations, where, run_index, fleet, pools, kinds)
    pool_of = {location.host: pool for location, pool in zip(locations, pools, strict=True)}
    devices = list(dict.fromkeys(latest))
    device = pd.Index(devices, tupleize_cols=False).get_indexer(pd.Index(latest, tupleize_cols=False))[where]
    what = _continued([row[0] for row in described], subjects, what, device)
    number = what.astype(np.int64) * len(devices) + device
    order = np.lexsort((run_index, number))
    order = order[kept[order]]
    cuts = np.flatnonzero(np.diff(number[order])) + 1
    indices, values, joined = run_index[order], history["value"].to_numpy(np.float64)[order], joined[order]
    accepted: dict[int, dict[int, Decision]] = {}
    for row in sorted((row for row in acceptances if kept[row]), key=lambda row: run_index[row]):
        accepted.setdefault(int(number[row]), {})[int(run_index[row])] = acceptances[row]
    found = []
    for span in map(slice, [0, *cuts], [*cuts, len(order)]) if len(order) else ():
        row = order[span][-1]
        subject = Subject(**subjects[what[row]].about(latest[where[row]]))
        decided = accepted.get(int(number[row]), {})
        arrays = order[span], indices[span], values[span], joined[span]
        pool = pool_of.get(subject.host, pools[where[row]])
        moving = indices[span][moves_pool[order[span]]].tolist() if decided else ()
        found.append(Series(described[what[row]][0], subject, decided, *arrays, pool, moved_pool=moving))
    return found


def measured_as(subject: Subject) -> tuple[str, ...]:
    """What stays the same in a pool when a series gets another definition or other conditions."""
    return any_peer(subject.case), subject.provider, subject.metric, subject.device_model


def _losing(
    history: pd.DataFrame,
    accepted: list[int],
    subjects: Sequence[Subject],
    what: Ints,
    pools: Sequence[str],
    where: Ints,
) -> list[int]:
    """The rows that showed a loss. A new GPU that is within its pool's range was only held back."""
    passed, run_index = history["in_baseline"].to_numpy(bool), history["run_index"].to_numpy()
    earlier = passed & (run_index < run_index[accepted[0]])
    cost = history["value"].to_numpy(np.float64) * np.array([subject.sign for subject in subjects])[what]
    kind, series = _in_pools(what, pools, where), what.astype(np.int64) * len(pools) + where
    worst = pd.Series(cost[earlier]).groupby(kind[earlier]).max().reindex(kind[accepted]).to_numpy()
    usual = (cost[accepted] <= worst) & ~np.isin(series[accepted], series[earlier])
    return [*compress(accepted, ~passed[accepted] & ~usual)]


def _in_pools(number: Ints, pools: Sequence[str], where: Ints) -> NDArray[np.int64]:
    """For each row, one number for its `number` and its pool."""
    return np.asarray(number.astype(np.int64) * len(pools) + pd.factorize(np.array(pools))[0][where])


def _moved(
    losing: list[int],
    among: list[int],
    subjects: Sequence[Subject],
    what: Ints,
    pools: Sequence[str],
    where: Ints,
) -> NDArray[np.bool_]:
    """All of a pool's rows of each measurement for which more than half of those `among` are `losing`."""
    measurement = pd.factorize(np.array([repr(measured_as(subject)) for subject in subjects]))[0][what]
    kind = _in_pools(measurement, pools, where)
    share = pd.Series(np.isin(among, losing)).groupby(kind[among]).mean()
    return np.isin(kind, share.index[share > 0.5])


def _pools(history: pd.DataFrame, locations: Sequence[Location]) -> list[str]:
    """Of each location's host, as last recorded."""
    if "pool" not in history or not history["pool"].ne("").any():
        return [""] * len(locations)
    last = history.drop_duplicates("host", keep="last")
    pools = dict(zip(last["host"], last["pool"], strict=True))
    return [pools[location.host] for location in locations]


def _numbered(history: pd.DataFrame, by: list[str], columns: list[str]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Each row's group, and the `columns` of each group's last row."""
    number = np.asarray(history.groupby(by, observed=True, sort=False).ngroup(), np.intp)
    last = np.zeros(number.max() + 1, np.intp)
    last[number] = np.arange(len(number))
    return number, [tuple(map(str, row)) for row in history.iloc[last][columns].itertuples(index=False)]


def _continued(keys: Sequence[str], subjects: Sequence[Subject], what: Ints, device: Ints) -> Ints:
    """A series from before a condition was recorded goes on as the first on its device that has it."""
    numbers, continued = {key: number for number, key in enumerate(keys)}, what.copy()
    for number, subject in enumerate(subjects):
        if not LATER_CONDITIONS.isdisjoint(subject.conditions):
            earlier = {name: v for name, v in subject.conditions.items() if name not in LATER_CONDITIONS}
            if (
                old := numbers.get(canonical(json.loads(keys[number]) | {"conditions": earlier}))
            ) is not None:
                continued[(continued == old) & np.isin(device, device[what == number])] = number
    return continued


def _subject(key: str, *texts: Any) -> Subject:
    fields, known = dict(zip(_DESCRIBING[1:], texts, strict=True)), json.loads(key)
    fields["better"] = fields["better"] if fields["better"] in ("lower", "higher") else None
    return Subject(
        **fields, **{name: known[name] for name in known.keys() & {"conditions", "device_model", "timer"}}
    )


def _kinds(
    subjects: Sequence[Subject], what: Ints, locations: Sequence[Location], where: Ints
) -> dict[str, Kind]:
    example = np.zeros(len(locations), np.intp)
    example[where] = what
    kinds: dict[str, set[tuple[str, str]]] = {}
    for location, number in zip(locations, example.tolist(), strict=True):
        kinds.setdefault(location.host, set()).add((location.device, subjects[number].device_model))
    return {host: frozenset(kind) for host, kind in kinds.items()}


def _latest_locations(
    locations: Sequence[Location],
    where: Ints,
    run_index: Ints,
    last: Fleet | None,
    pools: Sequence[str],
    kinds: Mapping[str, Kind],
) -> list[Location]:
    """Where each device is in the end, through every renaming, renumbering and replacement."""
    seen = np.zeros((run_index.max() + 1, len(locations)), bool)
    seen[run_index, where] = True
    # A pool's GPUs come and go, and none takes another's place. They are followed by their UUIDs alone.
    drawn = [locations[number] for number in np.argsort(seen[::-1].argmax(axis=0))[::-1] if pools[number]]
    seen[:, [bool(pool) for pool in pools]] = False
    if last and last.nodes:
        drawn += [device for device in last.devices if device.host in last.nodes]
        fixed = {host for host in last.hosts if host not in last.nodes}
        last = Fleet([device for device in last.devices if device.host in fixed], fixed)
    by_uuid = {device.uuid: device for device in drawn if device.uuid}
    changed = np.r_[True, (seen[1:] != seen[:-1]).any(axis=1)] & seen.any(axis=1)
    layouts = ([locations[number] for number in np.flatnonzero(row).tolist()] for row in seen[changed])
    fleets = [Fleet(devices, {device.host for device in devices}) for devices in layouts]
    fleets += [last] if last else []
    last_seen = {host: number for number, fleet in enumerate(fleets) for host in fleet.hosts}
    latest: dict[Location, Location] = {}
    for number, fleet in enumerate(fleets):
        known = {now.host for now in latest.values()}
        # A host that comes back was away, and not renamed.
        hosts = {*fleet.hosts, *(host for host in known if last_seen[host] > number)}
        before, after = Fleet(set(latest.values()), known), Fleet(fleet.devices, hosts)
        # In CI, each job may have a host with a new name.
        newest_first = sorted(known, key=lambda host: (-last_seen[host], host))
        been = {host: {kinds[host]} for host in fleet.hosts if host in kinds}
        for then, now in latest.items():
            been.setdefault(now.host, set()).add(kinds[then.host])
        names = before.succeeded(after, newest_first, been, fleets[number - 1].hosts)
        moves = before.counterparts(after, names)
        latest = {then: moves[now] for then, now in latest.items()} | {now: now for now in fleet.devices}
    return [by_uuid.get(location.uuid) or latest.get(location, location) for location in locations]
