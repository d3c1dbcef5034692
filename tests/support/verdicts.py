"""Small runs and histories for the verdicts' tests."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import yaml

from benchgate.model import HostRecord, Result, Run


def launches(centre, noise=0.002, count=8, seed=0):
    return tuple((centre * (1 + noise * np.random.default_rng(seed).standard_normal(count))).tolist())


def result(values=100, case="gemm[size=8]", **fields):
    """`values` is the launches, or the centre of eight quiet ones."""
    values = tuple(values) if isinstance(values, tuple | list) else launches(values)
    defaults = {"metric": "latency", "unit": "us", "better": "lower", "host": "a", "device": "gpu0"}
    return Result(benchmark=case.partition("[")[0], case=case, launches=values, **defaults | fields)


def stopped(status, case="gemm[size=8]", **fields):
    return result((), case, **{"status": status, "metric": "", "unit": "", "better": None} | fields)


def run(*results, id=None, **fields):
    hosts = {one.host: HostRecord() for one in results}
    return Run(id=id or f"run{hash(repr(results))}", results=results, **{"hosts": hosts} | fields)


def night(number, *results, driver="570", **fields):
    time = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=number)
    hosts = {"a": HostRecord(versions={"driver": driver})}
    return run(*results, id=f"n{number}", time=time, hosts=hosts, **{"in_history": True} | fields)


def write_csv(path, rows, header="case,metric,unit,value"):
    path.write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def write_nodes(path, **nodes):
    path.write_text("".join(json.dumps({"node": name, **values}) + "\n" for name, values in nodes.items()))
    return path


def write_rules(path, **rules):
    rules = {name: {"categories": "Test", **rule} for name, rule in rules.items()}
    path.write_text(yaml.safe_dump({"version": "v0.9", "superbench": {"rules": rules}}, sort_keys=False))
    return path
