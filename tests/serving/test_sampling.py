"""Verdicts on how a server draws its tokens at a temperature."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.analysis import sampling
from benchgate.analysis.comparison import compare
from benchgate.model.tolerances import DEFAULT, from_flags
from benchgate_runner.serving import api
from benchgate_runner.serving import sampling as asking
from benchgate_runner.serving.http import Response
from tests.support.served import answered, run_of

# How often llama.cpp takes SmolLM2's likeliest token, the next one, and so on, at a temperature of 0.7.
USUAL = (70, 15, 6, 3, 6, 0)
GREEDY = {"texts": [0] * asking.PLAIN, "ranks": ["0" * 32] * asking.RANKED}


def drawn(seed, weights=USUAL):
    generator = random.Random(seed)
    ranks = ["".join(generator.choices("012345", weights, k=32)) for _ in range(asking.RANKED)]
    return {"texts": [generator.getrandbits(32) for _ in range(asking.PLAIN)], "ranks": ranks}


def with_one_seed(seed):
    return {name: own[:1] * len(own) for name, own in drawn(seed).items()}


def side(name, *launches, first=None):
    run = run_of(name)
    detail = {"answers": [answered(first)], "sampled": [*launches]}
    return replace(run, results=tuple(replace(result, detail=detail) for result in run.results))


BASELINE = [side("a", drawn(1), drawn(2))]


@pytest.mark.parametrize("weights", [USUAL, (70, 15, 6, 3, 6, 0.02), (70, 15, 6, 3, 5, 1)])
def test_an_unchanged_sampler_passes_without_a_remark(weights):
    for seed in range(0, 40, 4):
        launches = [drawn(seed + at, weights) for at in range(4)]
        found = compare([side("a", *launches[:2])], side("b", *launches[2:]))
        assert (found.verdict, found.output_drift, found.not_judged) == ("pass", (), ())


@pytest.mark.parametrize("starts", [(0, 0, 0, 0), (0, 300, 64, 64), (0, 3, 128, 500)])
def test_so_does_one_that_draws_the_same_seeds_after_each_start(starts):
    """As vLLM does. Where a launch's stories begin among them depends on how far its load came."""
    endless = {name: [own for seed in range(5) for own in drawn(seed)[name]] for name in GREEDY}
    launches = [{name: endless[name][at:][: len(own)] for name, own in GREEDY.items()} for at in starts]
    found = compare([side("a", *launches[:2])], side("b", *launches[2:]))
    assert (found.verdict, found.output_drift, found.not_judged) == ("pass", (), ())


BROKEN = {
    "greedy": [GREEDY],
    "greedy unless log-probabilities are asked for": [drawn(3) | {"texts": GREEDY["texts"]}],
    "greedy and without log-probabilities": [GREEDY | {"ranks": []}],
    "one token in a hundred is stray": [drawn(3, (70, 15, 6, 3, 5, 1))],
    "only two tokens": [drawn(3, (80, 20, 0, 0, 0, 0))],
    "no temperature": [drawn(seed, (62, 17, 7, 4, 10, 0)) for seed in (3, 4)],
    "one seed for all": [with_one_seed(3)],
    "one start in eight": [*map(drawn, range(3, 10)), drawn(10, (50, 15, 6, 3, 26, 0))],
}


@pytest.mark.parametrize("fault", BROKEN)
def test_a_broken_sampler_fails(fault):
    sides = BASELINE, side("b", *BROKEN[fault])
    found = compare(*sides)
    assert (found.verdict, {drift.sampled for drift in found.output_drift}) == ("fail", {True})
    assert any("its sampled answers differ" in problem.text for problem in found.problems)
    assert compare(*sides, from_flags(DEFAULT, ["output_drift=off"])).verdict == "pass"


def test_greedy_answers_within_their_wider_limit_do_not_hide_it():
    launches = [drawn(seed, (64, 17, 7, 4, 8, 0)) for seed in (3, 4)]
    found = compare(BASELINE, side("b", *launches, first=["b", {"b": 0.49, "a": 0.41}]))
    greedy, sampled = found.output_drift[:2]
    assert (found.verdict, sampled.difference < greedy.difference < greedy.limit) == ("fail", True)


def night(number, likeliest):
    weights = (likeliest, 100 - likeliest, 0, 0, 0, 0)
    return side(f"n{number}", drawn(2 * number, weights), drawn(2 * number + 1, weights))


def test_a_fault_cannot_come_in_small_steps_or_behind_a_night_without_log_probabilities():
    assert compare([night(2, 64)], night(3, 61)).verdict == "pass"
    assert compare([night(0, 70), night(1, 67), night(2, 64)], night(3, 61)).verdict == "fail"
    blind = side("blind", drawn(9) | {"ranks": []})
    assert compare([night(0, 70), blind], night(3, 61)).verdict == "fail"
    assert not compare([night(0, 70), blind], night(3, 70)).not_judged


@pytest.mark.parametrize(("flags", "step"), [([], 0.07), (["output_drift=2%"], 0.018)])
def test_nor_can_wrong_greedy_answers(flags, step):
    nights = [run_of(f"n{n}", [[{"text": "a", "steps": [["a", {"a": 0.9 - n * step}]]}]]) for n in range(3)]
    tolerances = from_flags(DEFAULT, flags)
    assert [compare(nights[at:2], nights[2], tolerances).verdict for at in (1, 0)] == ["pass", "fail"]


@pytest.mark.parametrize(
    ("theirs", "ours", "why"),
    [
        *(([with_one_seed(n)], [with_one_seed(n + 1)], "too few different") for n in range(0, 10, 2)),
        ([drawn(1), GREEDY], [drawn(2), drawn(3)], "own launches sample differently"),
        ([drawn(1), drawn(2)], [drawn(3), drawn(4) | {"ranks": []}], "only sampled answers that repeat"),
        ([drawn(1)], [drawn(2) | {"ranks": ["0x"]}], "was not compared"),
        ([drawn(1)], [3], "was not compared"),
    ],
)
def test_what_cannot_be_judged_raises_no_alarm_and_says_so(theirs, ours, why):
    found = compare([side("a", *theirs)], side("b", *ours))
    assert (found.verdict, found.output_drift) == ("pass", ())
    assert why in found.not_judged[0].text


TOP = {"a": -0.5, "b": -2, "c": -3, "d": -4, "e": -5}


def story(steps, tokens):
    def entry(token, logprob):
        return {"token": token, "logprob": logprob}

    content = [entry(*own) | {"top_logprobs": [entry(*one) for one in top.items()]} for own, top in steps]
    event = {"choices": [{"text": "a", "logprobs": {"content": content}, "finish_reason": "length"}]}
    line = f"data: {json.dumps(event | {'usage': {'completion_tokens': tokens}})}\n".encode()
    return api.read(api.Request("", b"", 0), Response(due=0, status=200, pieces=[(1, line)]))


@pytest.mark.parametrize(
    ("steps", "tokens", "ranks"),
    [
        ([(one, TOP) for one in [("a", -0.5), ("c", -3), ("f", -9), ("g", -15)]], 4, "0245"),
        # vLLM's chat API lists the sampled token in place of the fifth.
        ([(("f", -9), {"f": -9} | dict([*TOP.items()][:4]))], 1, "4"),
        # llama.cpp leaves out what its draft model guessed.
        ([(("a", -0.5), TOP)], 4, ""),
        ([(("c", -3), dict([*TOP.items()][:2]))], 1, ""),
    ],
)
def test_ranks_do_not_depend_on_how_a_server_lists_tokens(steps, tokens, ranks):
    assert asking._ranks(story(steps, tokens)) == ranks


STORIES = st.fixed_dictionaries(
    {"texts": st.lists(st.integers(0, 3)), "ranks": st.lists(st.text("012345", min_size=1), max_size=4)}
)
LAUNCHES = st.lists(STORIES, min_size=1, max_size=3)


@given(LAUNCHES, LAUNCHES)
def test_a_gap_is_a_share_and_none_parts_a_launch_from_itself(theirs, ours):
    base, candidate = side("a", *theirs).results[0], side("b", *ours).results[0]
    gap = sampling.largest_clear_gap(base, candidate)
    assert gap is None or 0 < gap.error < gap.size <= 1
    assert len([*sampling.blind_spots(base, candidate)]) <= 1
    assert sampling.largest_clear_gap(*[side("a", theirs[0]).results[0]] * 2) is None
