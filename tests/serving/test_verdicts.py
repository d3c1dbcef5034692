"""Verdicts on servers: their answers, their latencies and their starts."""

import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchgate import sources
from benchgate.analysis import answers
from benchgate.analysis.comparison import compare
from benchgate.experiments import repeats
from benchgate.model.tolerances import DEFAULT, from_flags
from benchgate.model.verdicts import Round
from benchgate.report.views.comparison import as_page
from benchgate.report.views.page import document
from tests.support.cli import benchgate
from tests.support.release import Project
from tests.support.served import USUAL, answered, run_of
from tests.support.serving import LENIENT, TIMED_SERVER, running, started, write_suite

SERVING = from_flags(DEFAULT, ["5%"], ["20%"])
WRONG, TIPPED = ["z", {"z": 0.3, "y": 0.01}], ["b", {"b": 0.455, "a": 0.445}]


@pytest.mark.parametrize(
    ("launches", "verdict", "drifted"),
    [
        ([answered(TIPPED, prompts=3)], "pass", False),
        ([answered(["b", {"b": 0.49, "a": 0.41}])], "pass", True),
        ([answered(WRONG)], "fail", True),
        # Only the long prompts, only one start in two, and only the choice among the right probabilities.
        ([answered(WRONG, prompts=4)], "fail", True),
        ([answered(), answered(WRONG)], "fail", True),
        ([answered(["z", {"a": 0.46, "b": 0.44}])], "fail", True),
        ([answered(TIPPED, prompts=2, steps=False)], "pass", True),
        ([answered(WRONG, steps=False)], "fail", True),
    ],
)
def test_other_answers_are_told_and_wrong_ones_fail(launches, verdict, drifted):
    sides = [run_of("a")], run_of("b", launches)
    found = compare(*sides)
    assert (found.verdict, bool(found.output_drift)) == (verdict, drifted)
    for flag in ("output_drift=100%", "output_drift=off"):
        assert compare(*sides, from_flags(DEFAULT, [flag])).verdict == "pass"


def test_a_fault_in_the_baselines_cache_excuses_no_wrong_answer_and_may_be_mended():
    def cached(first=None):
        return [one | {"again": True} for one in answered(first)]

    baseline = [run_of("a", [answered(), cached(WRONG)])]
    assert compare(baseline, run_of("b", [answered(WRONG), cached(WRONG)])).verdict == "fail"
    assert compare(baseline, run_of("b", [answered(), cached()])).verdict == "pass"


@pytest.mark.parametrize(("last", "verdict"), [(["x", {"x": 0.9}], "fail"), (TIPPED, "pass")])
def test_a_wrong_recall_counts_whole_however_late_it_comes_but_a_near_tie_does_not(last, verdict):
    def launch(step, recalled):
        steps = [["c", {"c": 0.9}]] * 11 + [step]
        return [*answered()[:4], *[{"text": "c" * 11 + step[0], "steps": steps, "recalled": recalled}] * 4]

    baseline = run_of("a", [launch(["a", {"a": 0.46, "b": 0.44}], True)])
    assert compare([baseline], run_of("b", [launch(last, False)])).verdict == verdict


def test_plain_answers_fail_unless_they_are_like_some_that_were_judged():
    def plain(first=None, **more):
        return [one | {"plain": True} for one in answered(first, steps=False, **more)]

    def judged(*launches):
        found = compare([run_of("a", [answered(), plain()])], run_of("b", [*launches]))
        return found.verdict, bool(found.output_drift or found.not_judged)

    assert judged(answered(), plain(), plain(WRONG)) == ("fail", True)
    assert judged(answered(), plain(TIPPED, prompts=2)) == ("pass", True)
    assert judged(answered(), plain()) == ("pass", False)
    assert judged(answered(TIPPED), plain(TIPPED))[0] == "pass"


@pytest.mark.parametrize(
    ("theirs", "ours", "text"), [("?bcd", "bcd", "bcd"), ("bd", "bc", "bcd"), ("?bcd", "bce", "bce")]
)
def test_a_step_that_is_missing_does_not_part_two_answers(theirs, ours, text):
    def answer(tokens, text):
        steps = [(one, {"d": 0.45, "e": 0.45} if one in "de" else {one: 0.9}) for one in tokens]
        return [answers.Answer(text=text, steps=steps)]

    assert answers.distance(answer(theirs, "bcd"), answer(ours, text)) == 0


def test_a_near_tie_that_leaves_a_word_out_is_no_missing_step():
    tie, rest = {" the": 0.46, " city": 0.45}, [(" city", {" city": 0.9}), (".", {".": 0.9})]
    longer = answers.Answer(text=" the city.", steps=[(" the", tie), *rest])
    shorter = answers.Answer(text=" city.", steps=[(" city", tie), rest[1]])
    assert answers.distance([longer], [shorter]) == pytest.approx(0.01)


STEADY_CACHE = [
    [one | {"again": True} for one in answered(["a", {"a": 0.46 + n / 1e4, "b": 0.44}])] for n in range(3)
]


@pytest.mark.parametrize(
    "theirs",
    [
        [answered(), answered(WRONG)],
        [answered(), answered(WRONG), *STEADY_CACHE],
        [[{"text": 3}]],
        [[one | {"recalled": False} for one in answered()]],
    ],
)
def test_answers_that_cannot_be_judged_say_so(theirs):
    found = compare([run_of("a", theirs)], run_of("b"))
    assert {one.metric for one in found.not_judged} == {"output_drift"}
    assert "output_drift was not judged" in document(as_page(found))


@pytest.mark.parametrize(("metrics", "told"), [(["peak_memory"], True), (["peak_memory", "kv_cache"], False)])
def test_memory_that_a_cache_may_hide_is_said_not_to_be_judged(metrics, told):
    def side(name):
        run = run_of(name)
        return replace(run, results=tuple(replace(run.results[0], metric=metric) for metric in metrics))

    assert [one.metric for one in compare([side("a")], side("b")).not_judged] == ["kv_cache"] * told


@pytest.mark.parametrize("starts", [1, 3])
def test_texts_have_their_own_limit_if_either_side_lacks_log_probabilities(starts):
    theirs = [answered(["a", {"a": 0.46 + at / 1e4, "b": 0.44}]) for at in range(starts)]
    found = compare([run_of("a", theirs)], run_of("b", [answered(TIPPED, prompts=2, steps=False)]))
    assert found.verdict == "pass"
    assert any("only the baseline gives log-probabilities" in problem.text for problem in found.not_judged)


STEPS = st.lists(
    st.tuples(st.sampled_from("abc"), st.dictionaries(st.sampled_from("abc"), st.floats(0, 0.33)))
)
ANSWERS = st.lists(st.builds(answers.Answer, text=st.text("ab"), steps=STEPS), min_size=1, max_size=2)


@given(ANSWERS, ANSWERS)
def test_the_distance_of_answers_is_a_chance(first, second):
    assert answers.distance(first, first) == 0
    assert 0 <= answers.distance(first, second) == answers.distance(second, first) <= 1


@pytest.mark.parametrize(
    ("factors", "cause", "named"),
    [
        ({"time": 2.9, "tpot": 3, "itl": 3, "output_throughput": 0.34}, "further tokens", "tpot +200"),
        ({"time": 1.3, "ttft": 5, "output_throughput": 0.77}, "first token", "ttft +400"),
    ],
)
def test_a_slower_server_is_one_finding_that_names_its_part_and_needs_no_further_start(factors, cause, named):
    found = compare([run_of("a")], run_of("b", **factors), round=Round(1, 3))
    leads = [case for case in found.cases if case.blocks and not case.shown_by]
    assert [(case.metric, case.cause, named in case.reason) for case in leads] == [("time", cause, True)] * 2
    assert repeats.has_failed(found)


def test_starts_are_added_only_for_doubt_that_blocks_or_a_loss_that_is_near_the_tolerance():
    def wanted(spread, **factors):
        found = compare(
            [run_of("a", spread=spread)], run_of("b", spread=spread, **factors), round=Round(1, 3)
        )
        return {case.metric for case in repeats.worth_repeating(found)}

    assert [wanted(0.005), wanted(0.0005, ttft=1.04), wanted(0.05)] == [set(), {"ttft"}, set(USUAL)]


@pytest.mark.parametrize(
    ("spread", "factor", "number", "both_sides", "added"),
    [
        (0.072, 1, 2, True, 1),
        # Too noisy, perhaps past the tolerance, not the last round, and against a stored baseline.
        (0.1, 1, 2, True, 4),
        (0.072, 1.06, 2, True, 4),
        (0.072, 1, 1, True, 4),
        (0.072, 1, 2, False, 4),
    ],
)
def test_the_last_round_adds_only_the_starts_that_should_suffice(spread, factor, number, both_sides, added):
    def found(starts, round):
        def side(name, **factors):
            own = run_of(name, spread=spread, **factors)
            results = (replace(r, launches=(r.launches * 4)[:starts]) for r in own.results)
            return replace(own, results=tuple(results))

        return compare([side("a")], side("b", ttft=factor), SERVING, round=round)

    doubts = repeats.doubts_in(found(4, Round(number, 3)), both_sides=both_sides)
    assert max(doubt.launches for doubt in doubts) == added
    assert found(4 + added, Round(3, 3)).verdict == "pass"


def test_a_gross_loss_that_two_starts_cannot_confirm_gets_one_more():
    """vLLM's `tpot` at 1 and 64 streams, with CUDA graphs and without."""
    sides = (
        [(1640, 1646, 1810), (2812, 3083, 3651)],
        [(15167, 13691, 13955), (17537, 15385, 16148)],
    )

    def found(starts, number):
        def side(name, tpots):
            own = run_of(name, spread=0.05)
            slow = iter(tpots)
            results = (
                replace(r, launches=next(slow)[:starts]) if r.metric == "tpot" else r for r in own.results
            )
            return replace(own, results=tuple(results))

        return compare([side("a", sides[0])], side("b", sides[1]), SERVING, round=Round(number, 3))

    assert not repeats.has_failed(found(2, 1))
    assert {doubt.launches for doubt in repeats.doubts_in(found(2, 1), both_sides=True)} == {1}
    assert repeats.has_failed(found(3, 2))


def test_the_page_draws_both_sides_curves():
    page = as_page(compare([run_of("a")], run_of("b", tpot=2, output_throughput=0.5)))
    curves = {name: [(p.x, p.y) for p in points] for name, points in page.charts[1].lines.items()}
    assert curves == {
        "baseline": [pytest.approx((640, 6)), pytest.approx((5120, 48))],
        "candidate": [pytest.approx((320, 12)), pytest.approx((2560, 96))],
    }
    assert "Time for each further token: model=&lt;m&gt; by concurrency" in document(page)


ENTRY = {"server": started(), "set": {"requests": 2, "output_tokens": 1}}


def test_the_budget_counts_a_whole_start_where_one_of_its_cases_is_repeated(tmp_path):
    server = {"command": ["sh", "-c", f"sleep 1; exec {sys.executable} {TIMED_SERVER} {{port}}"]}
    suite = write_suite(tmp_path, {"server": server, "set": ENTRY["set"] | {"concurrency": [1, 2]}})
    done = benchgate("run", suite, "--json")
    with sources.existing_store() as store:
        run, jobs = store.load_run(done.json["run"]), store.jobs(done.json["run"])
    case = compare([run], run).cases[0]
    own = next(result.detail for result in run.results if result.case == case.case)
    whole_s = own["wall_s"] + own["start_s"]
    assert own["start_s"] > 0.5
    [repeat] = repeats.repeats_of([repeats.Doubt(case, 1000)], run, jobs, 100.5 * whole_s).values()
    assert (len(repeat.cases), repeat.launches) == (1, 100)


def test_ab_fails_a_server_that_got_faster_by_answering_wrongly(tmp_path):
    suite = write_suite(tmp_path, ENTRY, tolerances=LENIENT)
    done = benchgate("ab", "TTFT_MS=20", "TTFT_MS=1 FAULT=wrong", suite, "--json")
    assert (done.code, done.json["added_launches"]) == (1, 0)
    assert [drift["difference"] for drift in done.json["output_drift"]] == [pytest.approx(0.7)]


@pytest.mark.slow
def test_ab_fails_a_server_that_reads_only_part_of_each_prompt(tmp_path):
    suite = write_suite(tmp_path, ENTRY)
    done = benchgate("ab", "FAULT=none", "FAULT=truncates", suite, "--json")
    verdicts = {case["metric"]: case["verdict"] for case in done.json["cases"]}
    assert (done.code, verdicts.get("input_tokens")) == (1, "regressed")
    assert not done.json["output_drift"]


@pytest.mark.slow
def test_ab_fails_a_server_that_has_less_room_for_its_cache(tmp_path):
    suite = write_suite(tmp_path, ENTRY)
    done = benchgate("ab", "CACHE_TOKENS=900000", "CACHE_TOKENS=300000", suite, "--looks", 1, "--json")
    [case] = (case for case in done.json["cases"] if case["metric"] == "kv_cache")
    assert (done.code, case["verdict"], case["value"]) == (1, "regressed", 300_000)
    assert case["reason"].startswith("its cache has room for 600,000 fewer tokens")


@pytest.mark.parametrize("url", ["http://127.0.0.1:9", "${SERVER}"])
def test_two_sides_that_would_load_one_running_server_are_refused(tmp_path, url):
    project = Project(tmp_path)
    suite = write_suite(project.folder, {"server": {"url": url}})
    sides = "BUILD=old SERVER=http://127.0.0.1:9", "BUILD=new SERVER=http://127.0.0.1:9"
    refused, shared = [benchgate("ab", *sides, suite)], {"SERVER": "http://127.0.0.1:9"}
    for baseline, candidate in (
        ({"env": {"BUILD": "old"}}, {"env": {"BUILD": "new"}}),
        ({"env": {"BUILD": "old", **shared}}, {"env": {"BUILD": "new", **shared}}),
        ({"prepare": "sync", "python": "a"}, {"prepare": "sync", "python": "b"}),
    ):
        project.update(baseline=baseline, candidate=candidate)
        refused.append(benchgate("release", "freeze", project.path))
    for done in refused:
        assert (done.code, "both sides would load the one server" in done.err) == (2, True)


@pytest.mark.slow
def test_each_side_may_name_its_own_running_server(tmp_path):
    suite = write_suite(tmp_path, ENTRY | {"server": {"url": "${SERVER}"}}, tolerances=LENIENT)
    with running() as good, running("--fault", "wrong") as bad:
        done = benchgate("ab", f"SERVER={good.url}", f"SERVER={bad.url}", suite, "--json")
    assert (done.code, len(done.json["output_drift"])) == (1, 1)


@pytest.mark.slow
def test_wrong_answers_block_a_release(tmp_path):
    project = Project(tmp_path)
    write_suite(project.folder, ENTRY, tolerances=LENIENT, launches=2)
    project.update(baseline={"env": {"FAULT": "none"}}, candidate={"env": {"FAULT": "wrong"}})
    for step in ("freeze", "bug-bash"):
        assert benchgate("release", step, project.path).code == 0
    blocked = benchgate("release", "sign-off", "1.1", "--json")
    assert (blocked.code, [finding["kind"] for finding in blocked.json["findings"]]) == (1, ["output_drift"])
