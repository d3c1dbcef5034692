"""Tuning with TVM's MetaSchedule, on this device or on a pool behind an RPC tracker."""

from __future__ import annotations

import hashlib
import importlib
import itertools
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tvm import driver, relax, s_tir
from tvm.s_tir import meta_schedule
from tvm.s_tir.meta_schedule import relax_integration

from benchgate_runner.benchmarks.inference.settings import Settings, parse_tracker

# The records are these files of a MetaSchedule database, as one JSON object.
_FILES = ("database_workload.json", "database_tuning_record.json")
# What the database holds as the time of a trial that failed.
_FAILED_S = 1e9
# Each round starts new worker processes, so a very short one would be mostly that.
_FEWEST_IN_ROUND, _MOST_IN_ROUND = 8, 32
_TRIAL_TIMEOUT_S = 180


def tune(module: Any, target: Any, settings: Settings) -> bytes:
    """Give each kernel a round of trials in turn, the heaviest first, until trials or time run out."""
    deadline = time.monotonic() + settings.tuning_s
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        runner = _pool_runner(settings.tracker) if settings.tracker else meta_schedule.runner.LocalRunner()
        # Its workers would otherwise stay on the GPU while the model is timed.
        stack.callback(runner.pool.shutdown)
        shared = {
            "work_dir": str(folder),
            "runner": runner,
            "builder": _builder(),
            "database": open_database(folder, b""),
            "cost_model": meta_schedule.cost_model.XGBModel(),
        }
        tasks = _tasks(module, target, folder, settings.trials)
        each = max(_FEWEST_IN_ROUND, min(settings.trials // max(len(tasks), 1), _MOST_IN_ROUND))
        for done, task in zip(range(0, settings.trials, each), itertools.cycle(tasks)):
            if done and time.monotonic() > deadline:
                break
            if settings.tracker:
                _servers(settings.tracker)
            trials = min(each, settings.trials - done)
            meta_schedule.tune_tasks(
                tasks=[task.clone()],
                task_weights=[1],
                max_trials_global=trials,
                num_trials_per_iter=trials,
                **shared,
            )
        records = json.dumps({name: (folder / name).read_text() for name in _FILES}).encode()
    if not count(records):
        raise RuntimeError("no tuning trial succeeded; the device's log says why")
    return records


def _builder() -> Any:
    """TVM's own build function first parses every tensor intrinsic, which takes longer than the build."""
    return meta_schedule.builder.LocalBuilder(
        timeout_sec=_TRIAL_TIMEOUT_S,
        # A lambda is sent to the workers whole; they could not import this module from the runner's zip.
        f_build=lambda kernel, target, _: driver.build(
            s_tir.transform.RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(kernel), target=target
        ),
    )


def _tasks(module: Any, target: Any, folder: Path, trials: int) -> list[Any]:
    with target:
        kernels = relax.get_pipeline("zero")(module)
    found = relax_integration.extract_tasks(kernels, target)
    heaviest = sorted(
        found, key=lambda task: -task.weight * s_tir.analysis.estimate_tir_flops(task.dispatched[0])
    )
    # Evolving the default of 512 schedules for each round would outlast a small budget's trials.
    search = meta_schedule.search_strategy.EvolutionarySearch(
        population_size=min(8 * trials, 512), init_min_unmeasured=min(trials, 50)
    )
    return list(relax_integration.extracted_tasks_to_tune_contexts(heaviest, str(folder), strategy=search)[0])


def _pool(tracker: str) -> Any:
    return meta_schedule.runner.RPCConfig(*parse_tracker(tracker), session_timeout_sec=_TRIAL_TIMEOUT_S // 2)


def _servers(tracker: str) -> int:
    try:
        servers = int(_pool(tracker).count_num_servers())
    except (ValueError, OSError):
        raise RuntimeError(f"the RPC tracker {tracker} does not answer") from None
    if not servers:
        raise RuntimeError(f"no server is registered at the RPC tracker {tracker}")
    return servers


def _pool_runner(tracker: str) -> Any:
    from tvm.support.popen_pool import PopenPoolExecutor

    servers = _servers(tracker)
    runner = meta_schedule.runner.RPCRunner(_pool(tracker), max_workers=servers)
    # TVM's own workers would wait for ever on a server that died without closing its connection.
    runner.pool.shutdown()
    runner.pool = PopenPoolExecutor(servers, timeout=_TRIAL_TIMEOUT_S)
    return runner


def open_database(folder: Path, records: bytes) -> Any:
    if records:
        # Their schedules may name tensor intrinsics, which this registers.
        importlib.import_module("tvm.s_tir.tensor_intrin")
    for name, text in json.loads(records or "{}").items():
        (folder / name).write_text(text)
    return meta_schedule.database.JSONDatabase(work_dir=str(folder))


def count(records: bytes) -> int:
    """The trials that succeeded. Each line is [workload, [trace, seconds, target, arguments]]."""
    lines = json.loads(records or "{}").get(_FILES[1], "").splitlines()
    return sum(min(json.loads(line)[1][1]) < _FAILED_S for line in lines)


def digest(records: bytes) -> str:
    return hashlib.sha256(records).hexdigest()
