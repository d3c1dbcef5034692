"""Verdicts on how a server draws its tokens at a temperature."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.analysis import sampling
from benchgate.analysis.comparison import compare
from benchgate.model.tolerances import DEFAULT, from_flags
from tests.support.served import answered, run_of

# How often llama.cpp takes SmolLM2's likeliest token, the next one, and so on, at a temperature of 0.7.
USUAL = (70, 15, 6, 3, 2, 4)


def drawn(seed, weights=USUAL, count=128):
    generator = random.Random(seed)
    return ["".join(generator.choices("012345", weights, k=32)) for _ in range(count)]


def side(name, *launches, first=None):
    run = run_of(name)
    detail = {"answers": [answered(first)], "sampled": [*launches]}
    return replace(run, results=tuple(replace(result, detail=detail) for result in run.results))


BASELINE = [side("a", drawn(1), drawn(2))]


def test_an_unchanged_sampler_passes_without_a_remark():
    for seed in range(10, 50, 2):
        found = compare(BASELINE, side("b", drawn(seed), drawn(seed + 1)))
        assert (found.verdict, found.output_drift, found.not_judged) == ("pass", (), ())


@pytest.mark.parametrize(
    "launches",
    [
        pytest.param([["0" * 32] * 128], id="greedy"),
        pytest.param([drawn(3, (10, 5, 5, 5, 5, 70))], id="any token"),
        pytest.param([drawn(3, (80, 20, 0, 0, 0, 0))], id="only two tokens"),
        pytest.param([drawn(seed, (62, 17, 7, 4, 3, 7)) for seed in (3, 4)], id="no temperature"),
        pytest.param([drawn(3, count=1) * 128], id="one seed for all"),
        pytest.param([*map(drawn, range(3, 10)), drawn(10, (50, 12, 6, 4, 2, 26))], id="one start in eight"),
    ],
)
def test_a_broken_sampler_fails(launches):
    sides = BASELINE, side("b", *launches)
    found = compare(*sides)
    assert (found.verdict, {drift.sampled for drift in found.output_drift}) == ("fail", {True})
    assert not found.not_judged
    assert any("its sampled answers differ" in problem.text for problem in found.problems)
    assert compare(*sides, from_flags(DEFAULT, ["output_drift=off"])).verdict == "pass"


def test_greedy_answers_within_their_wider_limit_do_not_hide_it():
    launches = [drawn(seed, (64, 17, 7, 4, 3, 5)) for seed in (3, 4)]
    found = compare(BASELINE, side("b", *launches, first=["b", {"b": 0.49, "a": 0.41}]))
    greedy, sampled = found.output_drift[:2]
    assert (found.verdict, sampled.difference < greedy.difference < greedy.limit) == ("fail", True)


def test_two_servers_with_fixed_seeds_raise_no_alarm_but_are_not_judged():
    for seed in range(0, 40, 2):
        found = compare([side("a", drawn(seed, count=1) * 128)], side("b", drawn(seed + 1, count=1) * 128))
        assert (found.verdict, found.output_drift) == ("pass", ())
        assert "too few different sampled answers" in found.not_judged[0].text


@pytest.mark.parametrize("launch", [[], ["0x"], [3], "0"])
def test_sampling_that_cannot_be_compared_says_so(launch):
    assert "its sampling was not compared" in compare(BASELINE, side("b", launch)).not_judged[0].text


LAUNCHES = st.lists(st.lists(st.text("012345", min_size=1), min_size=1, max_size=4), min_size=1, max_size=3)


@given(LAUNCHES, LAUNCHES)
def test_a_gap_is_a_share_and_none_parts_a_launch_from_itself(theirs, ours):
    base, candidate = side("a", *theirs).results[0], side("b", *ours).results[0]
    gap = sampling.largest_clear_gap(base, candidate)
    assert gap is None or 0 < gap.error < gap.size <= 1
    assert sampling.largest_clear_gap(*[side("a", theirs[0]).results[0]] * 2) is None
