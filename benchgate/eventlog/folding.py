"""Folding the jobs of one run and host into results: one for each metric, with every launch packed in."""

import hashlib
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from benchgate.eventlog import outputs
from benchgate.eventlog.audit import LARGEST, Audit
from benchgate.model import STATUSES, HostRecord, HostState, Result, ResultStatus
from benchgate_runner.protocol import (
    ANSWER_LISTS,
    DISTURBED,
    LOADED,
    TAILS,
    Case,
    Command,
    Device,
    Job,
    Measured,
    Metric,
    Started,
)

MAX_FAULTS = 50
MAX_DETAIL_DEPTH = 8
MAX_FINGERPRINTS = 6
# A launch gives up to 14.
MAX_ANSWER_SETS = 14 * 32

# Worst first.
_STATES = ("running", "failed", "lost", "deadline", "cancelled", "uncovered", "complete")

_UNREPORTED: dict[HostState, tuple[ResultStatus, str]] = {
    "running": ("missing", "the job has not reported it yet"),
    "cancelled": ("cancelled", "the job was cancelled"),
    "deadline": ("timeout", "the job reached its deadline"),
    "lost": ("missing", "the job was lost"),
    "failed": ("missing", "the job failed"),
}


@dataclass
class _Planned:
    name: str
    case: Case
    device: Device
    first_job: Audit
    launches: list[Measured] = field(default_factory=list)


def fold(host: str, audits: Sequence[Audit]) -> tuple[HostRecord, list[Result]]:
    """`audits` are in the order of their rounds."""
    record = _host_record(audits)
    planned: dict[Hashable, _Planned] = {}
    for job in (job for job in audits if job.state != "uncovered"):
        unnamed = Device("", "cpu" if job.job.devices == "cpu" else "gpu", "")
        names = [case.name for case in job.job.cases]
        for position, device in job.planned(job.devices or record.devices or [unnamed]):
            case = job.job.cases[position]
            measured_as = (names[position], case.provider, case.version, case.options.variant)
            key = (*measured_as, device.name, device.uuid, device.model)
            entry = planned.setdefault(key, _Planned(names[position], case, device, job))
            entry.launches += job.measured.get((position, device.name), ())
    return record, [result for entry in planned.values() for result in _evidence(host, entry)]


def _host_record(audits: Sequence[Audit]) -> HostRecord:
    worst = min(audits, key=lambda job: _STATES.index(job.state))
    started = next((job.started for job in audits if job.started), Started((), {}, {}, {}))
    devices = {(device.name, device.uuid): device for job in audits for device in job.devices}
    loaded: dict[str, set[str]] = {}
    for launch in (
        launch for job in audits for own in job.measured.values() for launch in own if launch.loaded
    ):
        for name, versions in launch.loaded.items():
            loaded.setdefault(name, set()).update(versions)
    libraries = {name: ", ".join(sorted(loaded[name])) for name in sorted(loaded)}
    return HostRecord(
        state=worst.state,
        reason=worst.reason,
        devices=tuple(devices.values()),
        versions=started.versions,
        system=started.system | ({LOADED: libraries} if libraries else {}),
        gaps=started.gaps,
        skipped=audits[0].job.skip_devices,
        sources=_sources(audits[0].job),
        pool=audits[0].job.pool,
        faults=tuple(dict.fromkeys(fault for job in audits for fault in job.faults))[:MAX_FAULTS],
    )


def _sources(job: Job) -> dict[str, str]:
    """A file is sent into a folder that is named for its content."""
    commands = {case.benchmark: case.command for case in job.cases if case.command}
    for case in job.cases:
        if case.server and case.server.command:
            label = case.benchmark if case.command else case.params.get("label", case.provider)
            commands[f"the server {label}"] = case.server.command
    needed = (name for command in commands.values() for name in (*command.files, *command.folders))
    sent = {PurePosixPath(path).name: path for path in job.plugins}
    sent |= {name: job.files.get(name, name) for name in needed}
    own = {at: digest for at, (_, digest) in job.tree.own.items()} if job.tree else {}
    digests = {name: own.get(at) or PurePosixPath(at).parent.name for name, at in sent.items()}
    digests |= {name: _digest(command) for name, command in commands.items()}
    return {name: digest[:12] for name, digest in digests.items()}


def _digest(command: Command) -> str:
    settings = (command.setup, command.teardown, command.cwd, command.env, command.metrics)
    return hashlib.sha256((repr(command.arguments) + repr(settings) * any(settings)).encode()).hexdigest()


def _evidence(host: str, entry: _Planned) -> Iterator[Result]:
    """Disturbed launches do not count. If there are no others, their figures are shown, but never judged."""
    undisturbed = [launch for launch in entry.launches if not launch.disturbed]
    for result in _results(host, entry, undisturbed or entry.launches):
        if result.status == "ok" and not undisturbed:
            conditions = {**result.conditions, DISTURBED: True}
            yield replace(result, gated=False, conditions=conditions, reason=entry.launches[0].disturbed)
        else:
            yield result


def _results(host: str, entry: _Planned, launches: list[Measured]) -> Iterator[Result]:
    case, device = entry.case, entry.device
    result = partial(
        Result,
        benchmark=case.benchmark,
        case=entry.name,
        params=case.params,
        version=case.version,
        command=entry.name if case.command else "",
        provider=case.provider,
        host=host,
        device=device.name,
        device_model=device.model,
        device_uuid=device.uuid,
    )
    if not launches:
        status, why = _UNREPORTED.get(entry.first_job.state, ("missing", "the job never reported it"))
        yield result(
            status=status, reason=": ".join(filter(None, [why, entry.first_job.reason])), reported=False
        )
        return
    failed = [launch for launch in launches if launch.status != "ok"]
    if failed:
        worst = min(failed, key=lambda launch: STATUSES.index(launch.status))
        # One that is covered ran once for the whole host, under another device.
        if not (worst.status == "unsupported" and case.is_outside and worst.detail.get("covered")):
            yield result(
                status=worst.status, reason=worst.reason or "no reason given", detail=_detail([worst])
            )
    elif case.command:
        yield from outputs.fold(result(detail=_detail(launches)), case.command, launches)
    elif difference := _disagreement(launches, by_metric := _by_metric(launches)):
        yield result(status="error", reason=f"its launches differ in their {difference}")
    else:
        detail, conditions = _detail(launches), launches[0].conditions
        if (job := entry.first_job.job).pool and job.team and "hosts" in conditions:
            # Each draw has other names, and would begin a new series.
            conditions = {**conditions, "hosts": f"{len(job.team.addresses)} of {job.pool}"}
        by_metric = [own for metrics in by_metric if (own := _usable(metrics, len(launches)))]
        if isinstance(tails := detail.get("tails"), dict):
            detail["tails"] = {name: any(m.name == name and m.gated for m, *_ in by_metric) for name in tails}
        for metrics in by_metric:
            yield result(
                metric=metrics[0].name,
                unit=metrics[0].unit,
                better=metrics[0].better,
                gated=metrics[0].gated,
                limit=metrics[0].limit,
                timer=launches[0].timer,
                conditions=conditions,
                launches=tuple([metric.value for metric in metrics]),
                samples=tuple([metric.samples for metric in metrics]),
                detail=detail,
            )


def _by_metric(launches: Sequence[Measured]) -> list[list[Metric]]:
    found: dict[str, list[Metric]] = defaultdict(list)
    for launch in launches:
        for metric in launch.metrics:
            found[metric.name].append(metric)
    return list(found.values())


def _usable(metrics: list[Metric], launches: int) -> list[Metric]:
    """A case near the limit has samples enough for a tail in some launches only. Half of them will do."""
    if metrics[0].name not in TAILS:
        return metrics
    enough = [metric for metric in metrics if metric.gated]
    return enough if 2 * len(enough) >= launches else [metric for metric in metrics if not metric.gated]


def _disagreement(launches: Sequence[Measured], by_metric: list[list[Metric]]) -> str:
    """What keeps these launches from being repeats of one measurement."""
    for launch in launches:
        if launch.timer != launches[0].timer:
            return "timer"
    for launch in launches:
        if launch.conditions != launches[0].conditions:
            return "conditions"
    for first, *others in by_metric:
        if first.name in TAILS:
            continue
        if first.gated and 1 + len(others) < len(launches):
            return "metrics"
        for other in others:
            if other.unit != first.unit or other.better != first.better or other.gated != first.gated:
                return "metrics"
    return ""


def _detail(launches: Sequence[Measured]) -> dict[str, Any]:
    """The first launch's detail, but with the errors, clocks, throttling, totals and outputs of all."""
    if not any(launch.detail for launch in launches):
        return {}
    combined = ("error", "throttled", "wall_s", "before", "after")
    detail = {name: _plain(value) for name, value in launches[0].detail.items() if name not in combined}
    if errors := _numbers(launches, "error"):
        detail["error"] = max(errors)
    for name in ("wall_s", "start_s", "loads_sent_again"):
        if amounts := _numbers(launches, name):
            detail[name] = sum(amounts)
    if clocks := _numbers(launches, "sm_mhz"):
        detail["sm_mhz"] = statistics.median(clocks)
    if prints := _distinct(launches, "fingerprints"):
        detail["fingerprints"] = prints[:MAX_FINGERPRINTS]
    for name in ANSWER_LISTS:
        if answers := _distinct(launches, name):
            detail[name] = answers[:MAX_ANSWER_SETS]
    if throttled := sorted({str(reason) for reason in _distinct(launches, "throttled")}):
        detail["throttled"] = throttled
    return detail


def _distinct(launches: Sequence[Measured], name: str) -> list[Any]:
    """The items of each launch's list of this name, each once."""
    lists = (_plain(own) for launch in launches if isinstance(own := launch.detail.get(name), list))
    return [*{repr(item): item for own in lists for item in own}.values()]


def _numbers(launches: Sequence[Measured], name: str) -> list[float]:
    values = (launch.detail.get(name) for launch in launches)
    return [value for value in values if isinstance(value, int | float) and abs(value) <= LARGEST]


def _plain(value: Any, depth: int = 0) -> Any:
    """The value as strict JSON can hold it."""
    if depth > MAX_DETAIL_DEPTH or (isinstance(value, float) and not math.isfinite(value)):
        return None
    if isinstance(value, dict):
        return {name: _plain(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1) for item in value]
    return value
