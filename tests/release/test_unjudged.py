"""What a release must not pass over in silence."""

from dataclasses import replace

import pytest

from benchgate.errors import InputError
from benchgate.release import report, tables
from benchgate.store import Store
from benchgate_runner.protocol import PYTHON, Finished
from tests.support import scripted as support
from tests.support.cli import benchgate
from tests.support.release import Project
from tests.support.scripted import ScriptedFleet, when

SUITE = {"name": "kernels", "plugins": ["plugin.py"], "launches": 4}


def failed_then_slow(baseline):
    return lambda host, device, stack, case: case == "scale" and ("error" if stack == baseline else 10_000)


def test_a_case_that_fails_in_the_baseline_is_held_against_its_signed_result(scripted):
    fleet = scripted(hosts=1, gpus=1)
    fleet.run()
    fleet.decide()
    fleet.freeze(name="1.2", baseline={}, candidate={"prepare": "install 1.2"})
    fleet.script = failed_then_slow("1.1")
    (finding,) = fleet.run().evidence.findings
    assert (finding.kind, finding.blocks, round(finding.loss_pct, -2)) == ("regressed", True, 9900)


def test_without_a_valid_result_the_headline_says_that_it_was_not_compared(scripted):
    fleet = scripted(hosts=1, gpus=1)
    fleet.script = failed_then_slow("baseline")
    for status in (fleet.run(), fleet.decide(), fleet.status()):
        assert "Not compared, for lack of a valid baseline: 1 result." in tables.headline(status)


def answering(text):
    return {"answers": [[{"text": text, "steps": []}]]}


@pytest.mark.parametrize("broken", range(3))
def test_wrong_answers_in_any_job_of_a_case_block(scripted, broken):
    def is_ours(stack):
        return stack != "baseline"

    def number():
        return sum(is_ours(stack) for _, stack, _, _ in fleet.jobs) - 1

    fleet = scripted(hosts=1, gpus=1)
    # The first job seems slow, so two more take its place.
    fleet.script = lambda host, device, stack, case: 1000 * (is_ours(stack) and number() == 0)
    fleet.detail = lambda host, device, stack, case: answering(str(is_ours(stack) and number() == broken))
    findings = fleet.run().evidence.findings
    assert (number(), {(one.kind, one.blocks) for one in findings}) == (2, {("output_drift", True)})


def test_a_baseline_job_that_answered_wrongly_excuses_nothing_once_it_is_measured_again(scripted):
    def is_first(stack):
        return sum(stack == other for _, other, _, _ in fleet.jobs) == 1

    fleet = scripted(hosts=1, gpus=1)
    fleet.script = lambda host, device, stack, case: 1000 * (stack != "baseline" and is_first(stack))
    fleet.detail = lambda host, device, stack, case: answering(str(stack != "baseline" or is_first(stack)))
    assert {(one.kind, one.blocks) for one in fleet.run().evidence.findings} == {("output_drift", True)}


def test_another_bug_bash_does_not_clear_wrong_answers(scripted):
    def is_broken(host, device, stack, case):
        return (host, case) == ("h0", "scale") and stack != "baseline"

    fleet = scripted(hosts=3, gpus=1)
    # The host is blamed for its slowness, so the case is swept again.
    fleet.script = lambda *launch: 150 * is_broken(*launch)
    fleet.detail = lambda *launch: answering(str(is_broken(*launch)))
    fleet.run()
    fleet.script, fleet.detail = lambda *_: None, lambda *_: answering("False")
    fleet.run("bug_bash")
    assert [one.kind for one in fleet.run().evidence.findings if one.blocks] == ["output_drift"]


def test_approvers_are_told_of_answers_that_were_not_compared(scripted):
    fleet = scripted(hosts=1, gpus=1)
    fleet.detail = lambda host, device, stack, case: {} if stack == "baseline" else answering("Paris")
    assert "its answers were not compared" in report.render(fleet.run(), "markdown")


def test_the_headline_counts_what_was_not_measured(scripted):
    fleet = scripted(coverage=2)
    fleet.script, fleet.trouble = when("unsupported", case="shift"), lambda host, _: host == "h2" and "lost"
    for style in ("html", "markdown"):
        assert "being unsupported: 4 results. Not covered: 1 host." in report.render(fleet.run(), style)


@pytest.mark.parametrize(("rule", "hint"), [({"match": "sclae"}, "'scale'"), ({"host": "locl"}, "'local'")])
def test_a_misspelt_tolerance_is_refused(tmp_path, rule, hint):
    project = Project(tmp_path)
    project.write("suite.yaml", SUITE | {"tolerances": {"overrides": [rule | {"tolerance": "0.3%"}]}})
    answer = benchgate("release", "freeze", project.path)
    assert (answer.code, f"Did you mean {hint}" in answer.err) == (2, True)


@pytest.mark.parametrize("key", ["metric", "match"])
def test_a_misspelt_metric_is_refused_once_the_metrics_are_known(scripted, key):
    def edit(metric):
        fleet.project.write(
            "suite.yaml", SUITE | {"tolerances": {"overrides": [{key: metric, "tolerance": "1%"}]}}
        )
        fleet.freeze()

    fleet = scripted(hosts=1, gpus=1)
    fleet.run()
    edit("tmie")
    fleet.freeze(manager="user2")
    with pytest.raises(InputError, match=r"cannot be approved.*'tmie'"):
        fleet.decide()
    with pytest.raises(InputError, match="Did you mean 'time'"):
        fleet.run()
    edit("time")
    assert fleet.run().state == "ready"


def test_one_case_under_two_conditions_gives_two_findings(tmp_path):
    class Caches(ScriptedFleet):
        def launches(self, job, position, device, question):
            cache = job.job.cases[position].options.cache
            launches = super().launches(job, position, device, (*question[:3], cache))
            return (replace(launch, conditions={"cache": cache}) for launch in launches)

    with Store.open() as store:
        fleet = Caches(store, tmp_path, hosts=1, gpus=1)
        entries = [{"name": "scale", "options": {"cache": cache}} for cache in ("hot", "cold")]
        fleet.project.write("suite.yaml", SUITE | {"benchmarks": entries})
        fleet.freeze()
        fleet.script = lambda host, device, stack, cache: stack == "rc1" and {"hot": 110, "cold": 150}[cache]
        fleet.run()
        fleet.waive(max_slowdown_pct=12)
        assert [(f.state, f.title.partition(" is ")[0]) for f in fleet.status().evidence.findings] == [
            ("open", "scale numpy (cache=cold)"),
            ("waived", "scale numpy (cache=hot)"),
        ]


def test_a_case_that_the_deadline_cut_off_is_not_measured_and_has_not_failed(scripted, monkeypatch):
    fleet = scripted(hosts=1, gpus=1)
    launches = fleet.launches
    fleet.launches = lambda job, position, *rest: (
        () if rest[1][3] == "shift" else launches(job, position, *rest)
    )
    monkeypatch.setattr(support, "COMPLETE", Finished("deadline", "in any words"))
    status = fleet.run()
    assert (status.state, [f.kind for f in status.evidence.findings]) == ("blocked", ["unfinished"])


@pytest.mark.parametrize("side", ["baseline", "rc1"])
def test_a_case_that_is_disturbed_on_either_side_blocks_until_it_is_measured_in_peace(scripted, side):
    fleet = scripted(hosts=1, gpus=1)
    launches = fleet.launches
    fleet.launches = lambda *asked: (
        replace(launch, disturbed="by a build" * (asked[3][2:] == (side, "scale")))
        for launch in launches(*asked)
    )
    status = fleet.run()
    assert status.state != "ready"
    assert "every launch of scale was disturbed: by a build" in report.render(status, "markdown")
    fleet.launches = launches
    assert fleet.run().state == "ready"


def test_a_library_that_only_one_case_loads_is_shown_after_another_was_measured_again(scripted):
    fleet = scripted(hosts=1, gpus=1)
    fleet.script, launches = when(110, stack="rc1", case="scale"), fleet.launches
    fleet.launches = lambda *asked: (
        replace(launch, loaded={"libcudnn": (asked[3][2],)} if asked[3][3] == "shift" else {})
        for launch in launches(*asked)
    )
    changes = fleet.run().evidence.environment
    assert fleet.jobs[-1][2] == ["scale"]
    assert [(c.name, c.before, c.after) for c in changes] == [("loaded.libcudnn", "baseline", "rc1")]


@pytest.mark.parametrize("recorded", [["rc1"], ["rc1", "baseline"]])
def test_libraries_are_called_the_same_only_if_both_sides_recorded_them_all(scripted, recorded):
    fleet = scripted(hosts=1, gpus=1)
    fleet.system = lambda host, stack: {PYTHON: {"packages": "9"}} if stack in recorded else {}
    page = report.render(fleet.run(), "html")
    assert ("the same drivers, libraries" in page) == ("baseline" in recorded)
    assert ("Not every library was compared on h0" in page) != ("baseline" in recorded)
