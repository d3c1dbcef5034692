import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchgate.experiments import engine
from benchgate.experiments.bisection import Bisecting
from benchgate.experiments.experiment import Experiment, Search
from benchgate.model.bisections import Bisection, Probe
from benchgate.report.views import bisection as view
from benchgate.running import RunRequest, plan_run
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.fleet import write_suite
from tests.support.nights import Machine

FAST, SLOW, SLOWER = ((level, level + 0.1, level - 0.1) for level in (100, 106, 150))
# Its bound is within the usual ceiling, but not within half of SLOW's loss.
VAGUE = (98, 101, 104)
BROKEN = ()


def bisected(*images):
    """Through the engine, with event logs in place of a host."""
    sides = tuple(f"v{n}" for n in range(len(images)))
    with tempfile.TemporaryDirectory() as folder, Store.open(f"sqlite:///{folder}/db") as store:
        search = Search(id="search", sides=sides, folder=folder)
        plan = plan_run(RunRequest(suite=str(write_suite(Path(folder), "last", launches=6))))
        experiment = Experiment.of(
            plan, kind="ab", run=search.run_of(len(images) - 1), search=search, rounds=1
        )
        policy = Bisecting(store, experiment, search)
        while jobs := engine.next_jobs(store, policy):
            for job in jobs:
                values = list(images[sides.index(store.header(job.run_id).tags["side"])]) or "error"
                store.record(job.id, Machine({"last": values}).log(job.host, job.job))
        return policy.conclude()


@given(st.integers(1, 20), st.integers(1, 20))
def test_the_first_slow_image_is_found_in_few_steps(fast, slow):
    found = Bisection([f"v{n}" for n in range(fast + slow)])
    while (index := found.next_index()) is not None:
        found.probes.append(Probe(index, "slow" if index >= fast else "not slow", None, "", ""))
    assert list(found.suspects) == [fast]
    assert len(found.probes) <= 1 + math.ceil(math.log2(fast + slow - 1))


@settings(max_examples=10)
@given(st.lists(st.sampled_from([BROKEN, VAGUE, None]), max_size=8), st.integers(0, 8))
@pytest.mark.slow
def test_images_without_an_answer_never_hide_the_culprit(middle, good):
    good = min(good, len(middle))
    images = [odd if odd is not None else FAST if n < good else SLOW for n, odd in enumerate(middle)]
    found = bisected(FAST, *images, SLOW)
    assert good + 1 in found.suspects
    assert all(middle[index - 1] is not None for index in found.suspects[:-1])
    assert (found.verdict == "fail") == (len(found.suspects) == 1)


@pytest.mark.parametrize(
    ("images", "heading"),
    [
        ((FAST, SLOW, FAST), "PASS: v2 was not found slower than v0"),
        ((FAST, FAST, (80, 100, 130)), "INCONCLUSIVE: it is not known whether v2 is slower than v0: a loss"),
        ((BROKEN, FAST, SLOW), "slower than v0: the first image: last: error: so it is"),
        ((FAST, VAGUE, SLOW), "INCONCLUSIVE: the first slow image is one of v1, v2"),
    ],
)
def test_it_says_when_it_has_no_single_answer(images, heading):
    found = bisected(*images)
    assert heading in view.as_page(found).heading
    assert view.as_json(found)["first_slow"] is None


def test_a_second_step_is_pointed_out():
    assert "slower still" in view.as_page(bisected(FAST, SLOW, SLOWER)).notes[0]
    assert view.as_page(bisected(FAST, SLOW, SLOW)).notes == []


@pytest.mark.slow
def test_environments_are_bisected_on_one_host(scripted):
    suite, *hosts = scripted.hosts(h={}, other={})
    arguments = "one=100", "one=120", "one=120.1", "--case", "one", "--suite", suite, *hosts, "--looks", 1
    assert "name it with --only" in benchgate("bisect", *arguments).err
    done = benchgate("bisect", *arguments, "--only", "h", "--no-store")
    assert (done.code, done.out.splitlines()[0]) == (1, "FAIL: the first slow image is one=120")
    assert scripted.launches("h", "two") == []
