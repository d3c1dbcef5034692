"""Verdicts on the text that a load itself got."""

import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate.analysis import written
from benchgate.analysis.comparison import compare
from benchgate_runner.serving.api import Answer
from benchgate_runner.serving.load import Load
from benchgate_runner.serving.prompts import words
from benchgate_runner.serving.written import profile
from tests.support.cli import benchgate
from tests.support.served import answered, run_of
from tests.support.serving import LENIENT, started, write_suite


def launch(seed, count=64, spoil=lambda text: text):
    generator = random.Random(seed)
    texts = (words(generator, generator.choice([8, 32, 128])) * 16 for _ in range(count))
    answers = [Answer(0, text=spoil(" ".join(text.split()[:128])), tokens=128) for text in texts]
    return profile(Load(answers, 1, 0, 0))


def side(name, *launches):
    run, detail = run_of(name), {"answers": [answered()], "written": [*launches]}
    return replace(run, results=tuple(replace(result, detail=detail) for result in run.results))


@pytest.mark.parametrize("count", [1, 2, 3, 8, 64])
def test_other_words_of_the_same_kind_raise_no_alarm(count):
    for seed in range(0, 40, 2):
        sides = (side("a", launch(own, count)).results[0] for own in (seed, seed + 1))
        assert written.largest_clear_gap(*sides) is None


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[: len(text) // 2] + "!" * 64,
        lambda text: text[: len(text) // 2],
        lambda text: "".join(random.Random(text).sample(text, len(text))),
    ],
    ids=["sticks", "falls silent", "garbage"],
)
def test_one_start_that_writes_another_kind_of_text_fails(spoil):
    found = compare([side("a", launch(1))], side("b", launch(2), launch(3, spoil=spoil)))
    assert (found.verdict, {drift.of_load for drift in found.output_drift}) == ("fail", {True})
    assert any("its answers to the load differ" in problem.text for problem in found.problems)


def test_a_faster_server_is_not_blamed_for_the_prompts_that_only_it_reached():
    further = launch(1) + launch(2, 192, spoil=lambda text: "1 2 3")
    assert not compare([side("a", launch(1))], side("b", further)).output_drift


@pytest.mark.parametrize(
    ("theirs", "ours", "why"),
    [
        (launch(1, 2), launch(2, 2, spoil=lambda text: "!"), "too few different answers"),
        (launch(1, 1) * 100, launch(2, 1, spoil=lambda text: "1 2 3") * 100, "too few different answers"),
        ([], [], "was not compared"),
    ],
)
def test_what_cannot_be_judged_raises_no_alarm_and_says_so(theirs, ours, why):
    found = compare([side("a", theirs)], side("b", ours))
    assert (found.verdict, found.output_drift) == ("pass", ())
    assert why in found.not_judged[0].text


LAUNCHES = st.lists(st.lists(st.tuples(st.floats(0, 9), st.floats(), st.integers()), max_size=5), max_size=2)


@given(LAUNCHES, LAUNCHES)
def test_a_gap_is_a_share_whatever_a_host_wrote(theirs, ours):
    gap = written.largest_clear_gap(side("a", *theirs).results[0], side("b", *ours).results[0])
    assert gap is None or 0 < gap.error < gap.size <= 1


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "of_load"), [("sticks", True), ("plain_wrong", False)])
def test_ab_fails_a_server_that_is_right_only_early_or_only_with_log_probabilities(tmp_path, fault, of_load):
    entry = {"server": started(), "set": {"requests": 32, "concurrency": 8, "output_tokens": 48}}
    suite = write_suite(tmp_path, entry, tolerances=LENIENT)
    done = benchgate("ab", "FAULT=none", f"FAULT={fault}", suite, "--json")
    assert (done.code, [drift["of_load"] for drift in done.json["output_drift"]]) == (1, [of_load])
