"""benchgate's own file: whole runs with their samples, jobs and artifacts, for another to import."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC
from math import isfinite
from typing import Literal

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from benchgate.errors import InputError
from benchgate.formats import first_version
from benchgate.formats.document import MAX_TEXT_BYTES, Document
from benchgate.grouping import grouped
from benchgate.model import Run
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import Verdict
from benchgate_runner.protocol import Job

VERSION = 2


class _Part(BaseModel):
    model_config = ConfigDict(
        frozen=True, ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )


class JobRecord(_Part):
    job: Job
    host: str
    round: int
    turn: int = 0
    destination: str | None = None
    log: bytes
    image_digest: str
    # How the controller said that the job ended, if it did.
    closed: tuple[Literal["cancelled", "deadline", "failed", "lost"], str] | None


class WholeRun(_Part):
    run: Run
    jobs: list[JobRecord] = []
    artifacts: dict[str, bytes] = {}
    tolerances: Tolerances | None = None
    verdict: Verdict | None = None
    # By host: the positions of the results that may not join a baseline, or None if they were never judged.
    withheld: dict[str, list[int] | None] = {}


class _RunFile(_Part):
    benchgate_run_file: int
    runs: list[WholeRun]


def recognise(document: Document) -> bool:
    return '"benchgate_run_file"' in document.head and "benchgate_run_file" in document.json_keys


def read(document: Document) -> list[Run]:
    return [whole.run for whole in read_whole(document)]


def read_whole(document: Document) -> list[WholeRun]:
    if (version := document.json_lines[0]["benchgate_run_file"]) not in (1, VERSION):
        raise InputError(f"it is a run file of version {version!r}, and this benchgate reads up to {VERSION}")
    try:
        runs = _RunFile.model_validate_json(document.text).runs
        runs = [*map(_from_version_1, runs)] if version == 1 else runs
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(
            f"the run file is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}"
        ) from None
    if not runs:
        raise InputError("the run file holds no runs")
    return [whole.model_copy(update={"run": checked(whole.run)}) for whole in runs]


def _from_version_1(whole: WholeRun) -> WholeRun:
    run, state = whole.run, first_version.State.of(whole.artifacts)
    results = [
        replace(
            r,
            command=first_version.command_of(r.benchmark, r.case, r.provider),
            reported=not r.reason.startswith(first_version.UNREPORTED),
        )
        for r in run.results
    ]
    return WholeRun(
        run=replace(run, suites=first_version.suites_of(run.suite), results=tuple(results)),
        jobs=[r.model_copy(update={"destination": state.destinations.get(r.job.id)}) for r in whole.jobs],
        artifacts={
            name: content for name, content in whole.artifacts.items() if not first_version.is_state(name)
        },
        tolerances=Tolerances.model_validate_json(state.tolerances) if state.tolerances else None,
        verdict=TypeAdapter(Verdict).validate_python(state.verdict) if state.verdict else None,
        withheld={
            host: [
                at for at, r in enumerate(own) if (host, r.device, r.case, r.provider, r.metric) in state.held
            ]
            for host, own in grouped(results, lambda result: result.host).items()
        },
    )


def checked(run: Run) -> Run:
    if not run.id:
        raise InputError("the run file is damaged: a run has no id")
    for result in run.results:
        if result.status == "ok" and not (result.launches and all(map(isfinite, result.launches))):
            raise InputError(f"the run file is damaged: {result.case} is ok, but has no finite value")
        try:
            json.dumps(
                [result.launches, result.limit, result.params, result.conditions, result.detail],
                allow_nan=False,
            )
        except ValueError:
            raise InputError(
                f"the run file is damaged: {result.case} has a number that is not finite"
            ) from None
    return replace(run, time=run.time.replace(tzinfo=UTC)) if run.time and not run.time.tzinfo else run


def pack(runs: Sequence[WholeRun]) -> bytes:
    content = _RunFile(benchgate_run_file=VERSION, runs=list(runs)).model_dump_json().encode()
    if len(content) > MAX_TEXT_BYTES:
        raise InputError(
            f"the runs take more than the {MAX_TEXT_BYTES // 2**20} MiB that a run file can hold"
        )
    return gzip.compress(content, 6, mtime=0)
