"""The search's decisions, on candidates whose times and faults are dictated."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from benchgate_runner import Unsupported, Workload, best_of
from benchgate_runner.candidates import Candidates
from benchgate_runner.errors import Incorrect, Unmeasurable
from benchgate_runner.harness.measure import measure
from benchgate_runner.harness.search import choose
from benchgate_runner.harness.timers.base import HostTimer
from benchgate_runner.options import Options
from benchgate_runner.plans import offer
from benchgate_runner.plans.choice import Choice, Plan
from tests.support.logs import CPU


class Field:
    """`times` holds each name's microseconds, or the exception with which it fails."""

    def __init__(self, times, listed=None, **settings):
        self.times, self.built, self.samples = times, [], Counter()
        self.candidates = Candidates(lambda: listed or times, self.build, **settings)

    def build(self, name):
        self.built.append(name)
        if name not in self.times or isinstance(self.times[name], Unsupported):
            raise Unsupported(f"no {name}")
        return lambda: name

    def check(self, run):
        if isinstance(self.times[run()], Exception):
            raise self.times[run()]

    def time_us(self, run, count):
        self.samples[run()] += count
        return [self.times[run()]] * count

    def choose(self, earlier=None):
        run, record = choose(self.candidates, self.check, self.time_us, earlier)
        assert run() == record["winner"]
        return record


def test_the_default_is_held_against_the_winner_and_a_hopeless_plan_is_timed_once():
    times = {"barred": Unsupported(), "first": 130.0, "wrong": Incorrect("off"), "fast": 100.0, "slow": 9e3}
    field = Field(times | {f"other{n}": 150.0 + n for n in range(8)}, first_is_default=True)
    record = field.choose()
    assert (record["winner"], record["default"], record["default_ratio"]) == ("fast", "first", 1.3)
    assert (record["rejected"], record["declined"]) == ({"wrong": "off"}, {"barred": "no barred"})
    assert record["ranking"][-1] == ["slow", 9e3]
    assert (field.samples["slow"], field.samples["wrong"]) == (1, 0)


def test_a_wrong_default_is_named_and_gets_no_ratio():
    record = Field({"first": Incorrect("off"), "right": 5.0}, first_is_default=True).choose()
    assert (record["winner"], record["default"], "default_ratio" in record) == ("right", "first", False)


@pytest.mark.parametrize(("budget_s", "winner"), [(60.0, "3"), (0.0, "0")])
def test_variants_are_climbed_within_the_budget_and_a_wrong_one_never_wins(budget_s, winner):
    times = {"0": 40.0, "1": 30.0, "2": 20.0, "3": 10.0, "4": Incorrect("off"), "5": 1.0}
    field = Field(times, ["0"], budget_s=budget_s, variants=lambda n: [str(int(n) - 1), str(int(n) + 1)])
    record = field.choose()
    assert (record["winner"], record["declined"]) == (winner, {})
    assert len(field.built) == len(set(field.built))


def test_without_a_race_the_first_possible_is_taken_even_if_wrong():
    field = Field({"barred": Unsupported(), "first": Incorrect("off"), "right": 1.0}, race=False)
    assert field.choose() == {"winner": "first"}
    assert (field.built, field.samples) == (["barred", "first"], {})


def test_a_replay_lists_and_times_nothing_and_a_plan_that_has_gone_is_an_error():
    field = Field({"slow": 9.0, "fast": 1.0})
    field.candidates = replace(field.candidates, names=pytest.fail)
    assert field.choose("slow") == {"winner": "slow"}
    assert (field.built, field.samples) == (["slow"], {})
    with pytest.raises(Unmeasurable, match="gone cannot be replayed"):
        field.choose("gone")


def test_plans_that_compile_are_built_once_and_fail_alone():
    field = Field({"a": 2.0, "b": Unsupported(), "c": 1.0}, compiles=lambda name: name != "a")
    assert [name for name, _ in field.choose()["ranking"]] == ["c", "a"]
    assert sorted(field.built) == ["a", "b", "c"]


def test_the_candidate_that_faults_the_device_is_named():
    class Faulting(Field):
        def check(self, run):
            if "culprit" in self.built:
                raise RuntimeError("illegal address")

    with pytest.raises(Unmeasurable, match=r"culprit left the device .* unusable.*illegal address"):
        Faulting({"fine": 1.0, "culprit": 1.0, "bystander": 1.0}).choose()


def test_the_candidate_that_overwrites_the_inputs_is_named():
    class Trampled(Field):
        def check(self, run):
            if "culprit" in self.built:
                raise Incorrect("off")

    with pytest.raises(Unmeasurable, match=r"culprit left .* the inputs unusable"):
        Trampled({"fine": 2.0, "culprit": 1.0, "bystander": 1.0}).choose()


def test_a_plan_that_is_hopeless_on_a_part_of_the_work_never_runs_in_full():
    readings = {"slow": iter([500.0, 400.0]), "crawling": iter([9e5]), "disturbed": iter([5e3, 5.0])}
    times = {"first": 20.0, "slow": Incorrect("it ran"), "crawling": Incorrect("it ran"), "disturbed": 10.0}
    record = Field(times, pilot=lambda name: readings[name].__next__).choose()
    assert (record["winner"], record["rejected"]) == ("disturbed", {})
    assert record["declined"] == {
        "slow": "too slow: 400 µs for a part of what another does in 20 µs",
        "crawling": "too slow: 900,000 µs for a part of what another does in 20 µs",
    }


def test_a_plan_cannot_pass_on_what_its_pilot_wrote_and_unknown_knobs_end_no_search():
    out = np.zeros(4)

    def knobs(engine):
        raise Unsupported("it does not say")

    def library(written):
        def prepare(plan):
            def run():
                out[written[plan.engine]] = 1
                return out

            return 0, lambda workspace: run

        suggestions = [Plan(engine) for engine in written]
        return SimpleNamespace(
            suggestions=lambda: suggestions,
            notes=lambda _: set(),
            prepare=prepare,
            knob_names={},
            knobs=knobs,
        )

    cuda = SimpleNamespace(OutOfMemoryError=MemoryError, synchronize=lambda: None)
    torch = SimpleNamespace(empty=lambda size, **_: bytes(size), uint8=None, cuda=cuda)
    whole, part = library({0: slice(4), 1: slice(1, 4)}), library({0: slice(1), 1: slice(1)})
    workload = Workload(offer.candidates(torch, whole, Choice(), part=part), lambda: np.ones(4))
    assert list(measure(workload, CPU, Options(max_samples=1)).detail["search"]["rejected"]) == ["eng1"]


def test_candidates_race_with_the_flush_for_their_own_output_and_not_for_a_wider_reference(monkeypatch):
    sizes = set()
    monkeypatch.setattr(HostTimer, "_prepare", lambda timer: sizes.add(timer.output_bytes))
    ways = best_of(dict.fromkeys("ab", lambda: lambda: np.ones(8, np.float16)))
    measure(Workload(ways, lambda: np.ones(8, np.float64)), CPU, Options(max_samples=1))
    assert sizes == {16}


@pytest.mark.parametrize(("rival_us", "winner"), [(99.7, "first"), (99.0, "rival")])
def test_the_default_wins_a_tie(rival_us, winner):
    record = Field({"first": 100.0, "rival": rival_us}, first_is_default=True).choose()
    assert (record["winner"], record["ranking"][0][0]) == (winner, winner)


@pytest.mark.parametrize(("budget_s", "samples"), [(60.0, 3), (1e-9, 1)])
def test_past_the_budget_only_close_plans_are_timed_again(budget_s, samples):
    field = Field({f"close{n}": 100.0 + n for n in range(8)} | {"far": 150.0}, budget_s=budget_s)
    field.choose()
    assert field.samples["far"] == samples
