"""A night reads a bounded part of history, and nothing passes for having outlasted it."""

import numpy as np
import pytest

from benchgate.experiments.history import History
from benchgate.model.verdicts import Verdict
from benchgate.store import Store, summaries
from benchgate.store import verdicts as stored_verdicts
from benchgate.store.decisions import withdraw_decision
from tests.support import verdicts
from tests.support.nights import decide


def skip_ahead(nights, count, failed=(), series=None, **cases):
    """Nights as their verdicts would have left them."""
    fields = {"provider": "torch", "metric": "time", "timer": "cupti", "host": "h", "device_model": "G"}
    results = [verdicts.result(value, case, **fields | (series or {})) for case, value in cases.items()]
    withheld = {"h": [position for position, case in enumerate(cases) if case in failed]}
    with nights.store.database.atomically():
        for _ in range(count):
            nights.count += 1
            run = verdicts.run(
                *results, id=f"night{nights.count}", suite="core", time=nights.time, in_history=True
            )
            nights.store.save_run(run)
            stored_verdicts.save(nights.store, run.id, Verdict(outcome="pass"), withheld)


def recalled(store):
    history = History.until(store, store.header("latest"), named=False)
    return {series.subject.case: series for series in history.series}


@pytest.mark.slow
def test_old_losses_and_slow_drift_stay_open_in_a_history_of_bounded_length(nights):
    night = np.arange(400)
    # 0.008% a night: the recent nights alone show nothing.
    creep = 1 + night * 8e-5
    shapes = {
        "steady": np.full(len(night), 100.0),
        "old loss": np.where(night < 90, 100.0, 105),
        "mended": np.where((night >= 90) & (night < 200), 105.0, 100),
        "drift": 100 * creep,
        "a gain drifts away": np.where(night < 20, 100, 90 * creep),
        "drift after acceptance": np.where(night < 20, 90, 100 * creep),
        "accepted": np.where(night < 20, 90.0, 100),
    }
    noise = np.random.default_rng(0).normal(1, 0.002, (len(night), len(shapes)))
    for n in night[:-1]:
        values = dict(zip(shapes, [shape[n] for shape in shapes.values()] * noise[n], strict=True))
        skip_ahead(nights, 1, [name for name in shapes if shapes[name][n] > 104], **values)
    decide("accept", "night21", "--match", "*accept*")
    nights.play(**{name: shape[-1] for name, shape in shapes.items()})
    assert shapes.keys() - {finding.case for finding in nights.verdict.findings} == {
        "steady",
        "mended",
        "accepted",
    }
    assert [step.run for step in nights.verdict.changes.steps if step.case == "old loss"] == ["night91"]
    assert max(len(series.values) for series in recalled(nights.store).values()) < 60


def test_nothing_passes_by_outlasting_the_recent_nights(nights, monkeypatch):
    skip_ahead(nights, 25, a=100, b=100)
    skip_ahead(nights, 40, failed="a", a=105)

    def headlines():
        nights.play(a=105, b="unsupported")
        return {page.title: page.headline for page in nights.pages}

    failing = {"Comparison": "1 regressed, 1 missing", "Changes": "1 open regression in 1 series"}
    assert headlines() == failing

    read, history_of = set(), Store.history_of

    def noting(self, ids, series=None, also=()):
        read.update([] if series else ids)
        return history_of(self, ids, series, also)

    monkeypatch.setattr(Store, "history_of", noting)
    assert headlines() == failing
    assert read == {f"night{number}" for number in range(36, 68)}

    # A decision on a summarised night counts, and so does its withdrawal.
    decide("accept", "night30", "--match", "a")
    assert headlines()["Comparison"] == "1 missing, 1 same"
    withdraw_decision(nights.store, 1, "me", "it was a fault after all")
    assert headlines()["Comparison"] == failing["Comparison"]


def test_a_summary_forgets_neither_an_excluded_first_value_nor_what_an_acceptance_was_about(nights):
    skip_ahead(nights, 1, a=100, b=100, b2=100)
    skip_ahead(nights, 2, failed="a", a=150, b=100, b2=100)
    skip_ahead(nights, 2, failed="ab", a=150, b=110, b2=99)
    skip_ahead(nights, 45, failed="a", a=150, b=110, b2=100)
    decide("exclude", "night1", "--match", "a")
    decide("accept", "night4", "--match", "b*")
    decide("accept", "night5", "--match", "b")
    series = recalled(nights.store)
    assert (series["a"].joined.any(), series["b2"].accepted) == (False, {})


def test_a_replaced_definition_is_read_only_if_it_returns_and_other_conditions_stay_expected(nights):
    for series in ({"conditions": {"cache": "hot"}}, {}, {"version": 2}, {"version": 3}):
        skip_ahead(nights, 1, series=series, a=100)
    nights.play(a=110)
    assert nights.verdict.baseline == ("night1", "night2", "night4")
    assert nights.pages[0].headline == "1 regressed, 1 missing"


def test_a_summary_that_grew_night_by_night_equals_one_made_anew(nights):
    def kept():
        return {case: series.run_index.tolist() for case, series in recalled(nights.store).items()}

    for week in range(16):
        skip_ahead(
            nights, 7, failed="a" if week > 9 else "", a=105 if week > 9 else 100, b=100 + week % 3 / 10
        )
        before = kept()
    decide("exclude", f"night{before['b'][0] + 1}", "--match", "b")
    mended = kept()
    assert before["b"][0] not in mended["b"]
    skip_ahead(nights, 7, failed="a", a=105, b=100)
    grown = kept()
    summaries.save(nights.store, "core", b"")
    assert kept() == grown


def test_a_summary_follows_a_late_promotion_and_an_old_night_that_is_judged_again(nights):
    nights.play(a=90, scheduled=False)
    skip_ahead(nights, 45, a=100)
    assert round(recalled(nights.store)["a"].values[0]) == 100
    nights.store.promote("night1")
    assert round(recalled(nights.store)["a"].values[0]) == 90
    assert summaries.load(nights.store, "core")
    stored_verdicts.save(nights.store, "night2", Verdict(outcome="fail"), {"h": [0]})
    assert summaries.load(nights.store, "core") is None
