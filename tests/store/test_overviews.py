import pytest

from benchgate.model import HostRecord
from benchgate.store import overviews
from tests.support import logs
from tests.support.verdicts import night, result, run, stopped


def test_an_outline_has_the_problems_of_the_whole_run(store):
    hosts = {
        "a": HostRecord(faults=("Xid 79",)),
        "b": HostRecord(),
        "c": HostRecord(state="lost", reason="gone"),
    }
    failures = [stopped("error", f"copy[n={n}]", host="b") for n in range(3)]
    whole = [run(result(), *failures, id="bad", hosts=hosts), run(result(), id="good"), run(id="empty")]
    for one in whole:
        store.save_run(one)
    outlines = overviews.outlines(store, [store.header(one.id) for one in whole])
    assert [sorted(one.problems()) for one in outlines] == [sorted(one.problems()) for one in whole]
    assert [len(one.problems()) for one in outlines] == [4, 0, 1]


def test_readings_hold_derived_values_only_when_asked(store):
    time, rate = result((2.0,)), result((5.0,), metric="rate", gated=False)
    store.save_run(run(time, rate, stopped("error", "copy"), id="run"))
    assert overviews.readings(store, "run").frame["status"].tolist() == ["ok", "error"]
    assert overviews.readings(store, "run", derived=True).frame["value"].dropna().tolist() == [2, 5]
    assert overviews.find_series(store, overviews.series_id(time)).series_key == time.series_key


def test_earlier_runs_start_behind_the_one_named(store):
    for number in range(5):
        store.save_run(night(number, result(), in_history=number != 2))
    assert [one.id for one in overviews.earlier_runs(store, "n4", 2)] == ["n3", "n2"]
    assert [one.id for one in overviews.earlier_runs(store, "n4", 2, in_history=True)] == ["n3", "n1"]


def test_a_log_is_found_only_through_its_own_run(store):
    log = logs.log_of(logs.started(), logs.timed(0, 5.0), logs.COMPLETE)
    logs.store_job(store, logs.job_of(), log)
    store.save_run(run(id="other"))
    assert overviews.job_log(store, "run", "job") == log
    with pytest.raises(overviews.NotStoredError):
        overviews.job_log(store, "other", "job")
