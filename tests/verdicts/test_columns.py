"""Working on many results at once must give what working on each would."""

import gc
import json
import random
import statistics
import struct
import weakref
from dataclasses import asdict, replace

import numpy as np
import pytest

from benchgate import formats
from benchgate.analysis import cases, columns
from benchgate.analysis.comparison import compare
from benchgate.analysis.estimates import Groups
from benchgate.analysis.slots import Slots
from benchgate.formats.document import Document
from benchgate.model import HostRecord
from benchgate.model.records import copies, in_bulk
from benchgate.model.rows import Records, json_parts
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import CaseVerdict
from benchgate_runner.protocol import Device
from tests.support.verdicts import result, run, stopped

ODDITIES = [
    {"unit": "ms"},
    {"unit": "B"},
    {"version": 2},
    {"timer": "host"},
    {"better": "higher"},
    {"device_model": "B"},
    {"gated": False},
    {"conditions": {"cache": "hot"}},
    {"conditions": {"peer": 1}},
    {"conditions": {"disturbed": True}, "gated": False},
    *({"launches": own} for own in [(), (0.0, 1.0), (-1.0,), (float("inf"),), (100.0,)]),
]


def fleet(chance, name):
    results = []
    for host in "abcdef":
        for case in ("x", "y", "z"):
            if chance.random() < 0.03:
                results.append(stopped(chance.choice(["error", "unsupported"]), case, host=host))
                continue
            for metric in chance.sample(["time", "wall_time"], chance.choice([1, *[2] * 15])):
                values = [chance.gauss(100, 3) for _ in range(4)]
                one = result(values, case, host=host, metric=metric, timer="cupti", device_model="A")
                results.append(replace(one, **chance.choice(ODDITIES)) if chance.random() < 0.1 else one)
    return run(*results, id=name)


def test_slots_that_follow_an_example_pair_as_they_would_alone(monkeypatch):
    chance = random.Random(1)
    sides = [
        ([fleet(chance, f"base{n}") for n in range(1 + trial % 2)], fleet(chance, "new"))
        for trial in range(30)
    ]
    together = [compare(*both) for both in sides]
    assert {"same", "missing", "new", "incorrect"} <= {kind for found in together for kind in found.counts}

    monkeypatch.setattr(Slots, "shapes", lambda slots: columns.numbered(range(len(slots.locations))))
    monkeypatch.setattr(columns, "BLOCK", 7)
    assert [compare(*both) for both in sides] == together


def test_medians_of_groups_of_any_sizes_and_in_any_order():
    rng = np.random.default_rng(1)
    values, group = rng.normal(size=200), rng.permutation(np.r_[:40, rng.integers(40, size=160)])
    expected = [statistics.median(values[group == number]) for number in range(40)]
    assert Groups.by(values, group).median().tolist() == expected


@pytest.mark.parametrize("limit", ["2%", "0.3ms", "3abs"])
def test_a_column_of_limits_is_each_amounts_own(limit):
    # The wait and the tail also have floors, which count for small values.
    results = [result(metric=name, timer="events") for name in ("time", "wall_time", "time_p99")] * 5
    base = np.repeat([-1e5, 0, 1, 300, 1e5], 3)
    metrics = cases._Metrics.of(results, Tolerances(tolerance=limit))
    limits = [tolerance for tolerance, _ in metrics.limits]
    assert [bool(own.floors) for own in limits] == [False, True, True]
    expected = [limits[kind].absolute(value, "us") for kind, value in zip(metrics.kind, base, strict=True)]
    assert metrics.absolute(limits, base) == pytest.approx(expected + cases.ROUNDING * np.abs(base))


def test_a_result_with_packed_launches_is_the_same_result():
    plain = result([1.5, 2.5, 4.0])
    (packed,) = copies([plain], launches=[struct.pack("<3d", 1.5, 2.5, 4)])
    assert (packed, repr(packed), packed.value) == (plain, repr(plain), 2.5)
    assert packed.packed_launches == plain.packed_launches
    assert replace(packed, host="b").launches == (1.5, 2.5, 4.0)


def test_the_garbage_collector_comes_back_after_an_error():
    with pytest.raises(KeyError), in_bulk():
        raise KeyError
    assert gc.isenabled()


def test_a_file_is_freed_without_the_garbage_collector():
    with in_bulk():
        document = Document(b"case,metric,unit,value\nx,time,us,1\n")
        assert formats.parse(document)[0].results[0].launches == (1,)
        alive = weakref.ref(document)
        del document
        assert alive() is None


@pytest.mark.parametrize("count", [0, 1, 1300])
def test_json_in_pieces_is_the_same_json(count):
    chance = random.Random(count)
    texts = ["100%s", 'a\n"b", c', "\x1b", ""]
    conditions = [{}, {"a": 1}, {"a": True, "b": "x\ny"}]
    records = [
        CaseVerdict(
            verdict="same",
            blocks=False,
            case={600: "µ", 1200: "\ud800"}.get(n, chance.choice(texts)),
            unit="%",
            conditions=chance.choice(conditions[: 2 + n // 1000]),
            value=chance.choice([None, 1e-7, chance.random()]),
        )
        for n in range(count)
    ]
    table, rows = Records(records), [*map(asdict, records)]
    written = "".join(json_parts({"verdict": "pass", "cases": table, "within": [table]}))
    assert written.isascii()
    assert json.dumps(json.loads(written)) == json.dumps({"verdict": "pass", "cases": rows, "within": [rows]})


def test_a_new_pair_of_nodes_that_regressed_names_the_trace_of_its_stand_in():
    def drawn(name, first, second, value):
        detail = {"kernels": [["copy", 1, value]], "trace": "trace.json"}
        own = {"metric": "time", "timer": "cupti", "device_model": "A", "detail": detail}
        ends = ((first, second), (second, first))
        results = [
            result(value, f"link[across=pairs,peer={b}]", host=a, device_uuid=a, **own) for a, b in ends
        ]
        hosts = {a: HostRecord(pool="p", devices=(Device("gpu0", "gpu", "A", a),)) for a, _ in ends}
        return run(*results, id=name, hosts=hosts)

    found = compare([drawn("base", "a", "b", 100)], drawn("new", "c", "d", 200))
    assert found.verdict == "fail"
    assert found.causes[0].traces.keys() == {"base", "new"}
