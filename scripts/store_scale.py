"""Time the store on a tenth of a year's history and on all of it.

    python scripts/store_scale.py [--nights 365] [--url EMPTY_DATABASE]

A night is 100 hosts × 300 results of 8 launches. The timed nights go in as event logs; the ones between are
copies made in SQL, without logs, as if pruned.
"""

import argparse
import json
import random
import resource
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from benchgate.model import Run
from benchgate.report import render_run
from benchgate.store import Store, runs, schema
from benchgate_runner.protocol import Case, Device, Event, Finished, Job, Measured, Metric, Started

HOSTS, CASES, LAUNCHES, SAMPLES = 100, 150, 8, 20


def night(number: int) -> Run:
    return Run(id=f"n{number}", time=datetime(2025, 1, 1, tzinfo=UTC) + timedelta(number), in_history=True)


def make_log() -> bytes:
    noise = random.Random(0)
    events: list[Event] = [Started((Device("gpu0", "gpu", "A GPU", "GPU-" + "0" * 36),), {}, {}, {})]
    for launch in range(LAUNCHES):
        for case in range(CASES):
            samples = tuple(round(noise.gauss(100, 1), 3) for _ in range(SAMPLES))
            rate = Metric("bandwidth", "GB/s", "higher", 3e5 / samples[0], gated=False, limit=3352)
            metrics = (Metric("time", "us", "lower", samples[0], samples), rate)
            events.append(Measured(case, "gpu0", launch, "ok", metrics=metrics, timer="cupti"))
    events.append(Finished("complete"))
    lines = (
        {"type": type(event).__name__.lower(), "seq": seq, "elapsed_s": seq, **asdict(event)}
        for seq, event in enumerate(events)
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def store_night(store: Store, run: Run, log: bytes) -> None:
    cases = tuple(Case(f"b{n // 10}", "torch", {"bytes": 2 ** (20 + n % 10)}) for n in range(CASES))
    store.create_run(run)
    for host in range(HOSTS):
        job = Job(f"{run.id}-{host}", cases, launches=tuple(range(LAUNCHES)))
        store.add_job(run.id, f"node{host}", job)
        store.record(job.id, log)


def copy_first_night(store: Store, run: Run) -> None:
    hosts, results, copy = schema.hosts, schema.results, schema.hosts.alias()
    with store.database.writing() as connection:
        first, new = runs.find(connection, night(0).id).pk, runs.create(connection, run)
        kept = [column for column in hosts.c if column.name not in ("pk", "run_pk")]
        rows = sa.select(sa.literal(new), *kept).where(hosts.c.run_pk == first)
        connection.execute(sa.insert(hosts).from_select([hosts.c.run_pk, *kept], rows))
        rows = (
            sa.select(copy.c.pk, *list(results.c)[1:])
            .join_from(hosts, results)
            .join(copy, (copy.c.name == hosts.c.name) & (copy.c.run_pk == new))
            .where(hosts.c.run_pk == first)
        )
        connection.execute(sa.insert(results).from_select(list(results.c), rows))


def timed(what: str, work: Callable[[], object]) -> None:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    print(
        f"  {what:34}{time.perf_counter() - wall:7.2f} s  ({time.process_time() - cpu:.2f} s of CPU)",
        flush=True,
    )


def measure(store: Store, number: int, log: bytes) -> None:
    print(f"{(number + 1) * HOSTS * CASES * 2:,} results")
    timed("store a night", lambda: store_night(store, night(number), log))
    timed("load a run", lambda: store.load_run("latest"))
    timed("history: 30 runs, every series", lambda: store.history(window=30))
    key = store.load_run("latest").results[0].series_key
    timed("history: 30 runs, one series", lambda: store.history(window=30, series=[key]))
    timed("report", lambda: render_run(store, "latest"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--url", help="an empty database; by default a temporary SQLite file")
    arguments = parser.parse_args()
    log = make_log()
    with (
        tempfile.TemporaryDirectory() as folder,
        Store.open(arguments.url or f"sqlite:///{folder}/db") as store,
    ):
        if store.runs(limit=1):
            parser.error("the database holds runs already")
        store_night(store, night(0), log)
        store.history(window=1)
        for number in range(1, arguments.nights):
            if number in (arguments.nights // 10, arguments.nights - 1):
                measure(store, number, log)
            else:
                copy_first_night(store, night(number))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB")


if __name__ == "__main__":
    main()
