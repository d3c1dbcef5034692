"""Event logs as a runner writes them, for tests of whatever reads them."""

import json
from dataclasses import asdict

from benchgate.model import Run
from benchgate_runner.protocol import Case, Device, Finished, Job, Measured, Metric, Started

GPU = Device("gpu0", "gpu", "Test GPU", "GPU-0")
CPU = Device("cpu", "cpu", "Test CPU")
COMPLETE = Finished("complete")


def log_of(*events):
    lines = (
        {"type": type(event).__name__.lower(), "seq": seq, "elapsed_s": seq / 2, **asdict(event)}
        for seq, event in enumerate(events)
    )
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def started(*devices, versions=None, system=None):
    return Started(devices or (GPU,), versions or {}, system or {}, {})


def timed(case, value, *, launch=0, device="gpu0", extra=(), **detail):
    metrics = (Metric("time", "us", "lower", value, samples=(value, value * 2)), *extra)
    return Measured(case, device, launch, "ok", metrics=metrics, timer="cupti", detail=detail)


def job_of(job_id="job", cases=1, **fields):
    return Job(job_id, tuple(Case("gemm", "torch", {"size": 64 << n}) for n in range(cases)), **fields)


def store_job(store, job, log, *, run="run", host="host", **header):
    """Store a run of this job, and load it again."""
    store.create_run(Run(id=run, **header))
    store.add_job(run, host, job)
    store.record(job.id, log)
    return store.load_run(run)
