"""Commits as sides of a comparison and of a bisection."""

import pytest

from benchgate.store import Store, verdicts
from tests.support.cli import benchgate
from tests.support.fleet import write_hosts
from tests.support.repository import PLUGIN, engine, project

pytestmark = pytest.mark.slow


@pytest.fixture
def begin(tmp_path, monkeypatch):
    def begin(**settings):
        repo = project(tmp_path / "repo", **settings)
        monkeypatch.chdir(repo.folder)
        return repo

    return begin


@pytest.fixture
def ab(tmp_path):
    def ab(a, b, *more, **host):
        hosts = write_hosts(tmp_path, {"here": {"workdir": str(tmp_path / "target"), **host}})
        return benchgate("ab", a, b, "suite.yaml", "--hosts", hosts, "--looks", 1, *more)

    return ab


def changes(outcome):
    return {c["case"]: round(c["change_pct"]) for c in outcome.json["cases"] if c["verdict"] != "same"}


def test_two_commits_are_compared_and_found_again(begin, ab, tmp_path):
    repo = begin(package="src/engine.py")
    old = repo.git("rev-parse", "HEAD")
    repo.git("switch", "--create", "feature")
    new = repo.commit("Slow down", engine(120.0, "src/engine.py"))
    # Neither the uncommitted change nor an installed copy may stand in for a side.
    repo.write(engine(999.0, "src/engine.py"))
    (tmp_path / "engine.py").write_text("TIME = 5.0")
    before = repo.snapshot()

    labels = "--name", "try", "--tag", "why=review"
    done = ab("git:main", "git:feature", "--json", *labels, env={"PYTHONPATH": str(tmp_path)})

    assert (done.code, changes(done)) == (1, {"step": 20})
    assert repo.snapshot() == before
    with Store.open() as store:
        candidate = store.header("try")
        assert candidate.tags == {"why": "review", "side": "git:feature", "commit": new, "branch": "feature"}
        assert store.header(new[:8]).id == store.header("git:feature").id == candidate.id
        assert store.header("git:main").tags["commit"] == old
    assert len(benchgate("runs", "--tag", "why=review", "--json").json["runs"]) == 2
    assert [run["id"] for run in benchgate("runs", "--commit", "HEAD", "--json").json["runs"]] == [
        candidate.id
    ]


def test_uncommitted_changes_are_a_side(begin, ab):
    repo = begin()
    repo.write({"engine.py": "from fresh import TIME", "fresh.py": "TIME = 150.0"})
    done = ab("git:HEAD", "git:.", "--json")
    assert (done.code, changes(done)) == (1, {"step": 50})
    with Store.open() as store:
        assert store.header("latest").commit.endswith("with uncommitted changes")
        assert store.header("git:HEAD").tags["side"] == "git:HEAD"


def test_a_commits_own_script_is_the_one_that_runs(begin, ab):
    repo = begin(plugins=[], benchmarks=[{"name": "own", "command": "sh run.sh", "files": "run.sh"}])
    repo.commit("Add", {"run.sh": "echo 'latency: 20 ms'"})
    repo.commit("Slow down", {"run.sh": "echo 'latency: 30 ms'"})
    assert changes(ab("git:HEAD~", "git:HEAD", "--json")) == {"own": 50}


def test_a_checkout_on_the_host_is_refused_or_else_noted(begin, ab, tmp_path):
    entry = {"name": "own", "command": "{python} -m engine", "cwd": str(tmp_path / "checkout")}
    repo = begin(package="engine/__init__.py", plugins=[], benchmarks=[entry])
    repo.commit("Add", {"engine/__main__.py": "print('latency: 20 ms')"})
    repo.git("clone", ".", entry["cwd"])
    repo.commit("Slow down", {"engine/__main__.py": "print('latency: 30 ms')"})
    done = ab("git:HEAD~", "git:HEAD")
    assert (done.code, "Write {tree}" in " ".join((done.out + done.err).split())) == (2, True)

    entry["command"] = ["sh", "-c", "{python} -m engine"]
    repo.write({"suite.yaml": {"benchmarks": [entry], "launches": 2}})
    hosts = write_hosts(tmp_path, {"here": {"workdir": str(tmp_path / "target")}})
    done = benchgate("bisect", "git:HEAD~..HEAD", "--suite", "suite.yaml", "--hosts", hosts, "--json")
    assert done.json["notes"][0].startswith("Check that own measured the commits")


def test_a_benchmark_that_a_commit_lacks_comes_from_the_working_folder(begin, ab):
    repo = begin(plugins=["later.py"])
    repo.commit("Slow down", engine(110.0))
    repo.write({"later.py": PLUGIN})
    assert changes(ab("git:HEAD~", "git:HEAD", "--json")) == {"step": 10}


def test_a_benchmark_that_a_commit_renames_is_still_compared(begin, ab):
    repo = begin()
    added = "\n@benchmark(providers=['plain'])\ndef added(inputs):\n    time = engine.ADDED\n"
    added += "    return Loop(lambda: [time], lambda times: [])"
    files = {"bench.py": PLUGIN.replace("def step", "def walk") + added}
    repo.commit("Rename", files | {"engine.py": "TIME = 110.0\nADDED = 1.0"})
    cases = ab("git:HEAD~", "git:HEAD", "--json").json["cases"]
    found = {case["case"]: case["verdict"] for case in cases if case["metric"] == "time"}
    assert found == {"walk": "regressed", "added": "new"}


def test_a_commit_is_built_once_for_each_environment(begin, ab, tmp_path):
    count = tmp_path / "builds"
    build = f'echo "TIME = $(cat time) * $SCALE" > engine.py; echo >> {count}'
    repo = begin(build=build)
    repo.commit("One", {"time": "100"})
    repo.commit("Two", {"time": "130"})
    assert changes(ab("git:HEAD~", "git:HEAD", "--json", env={"SCALE": "1"})) == {"step": 30}
    assert count.read_text() == "\n" * 2
    assert changes(ab("git:HEAD", "git:HEAD SCALE=2", "--json", env={"SCALE": "1"})) == {"step": 100}
    assert count.read_text() == "\n" * 3


@pytest.mark.parametrize("sides", [("git:HEAD~", "git:HEAD"), ("git:HEAD", "git:HEAD~")])
def test_a_side_that_does_not_build_is_no_regression(begin, ab, sides):
    repo = begin(build="sh make.sh\ntrue")
    repo.commit("Good", {"make.sh": "true"})
    repo.commit("Broken", {"make.sh": "echo no compiler >&2; false"})
    done = ab(*sides)
    assert done.code == 2
    assert "(git:HEAD) could not be set up: the build exited with status 1: no compiler" in done.err
    with Store.open() as store:
        assert verdicts.load(store, store.header("latest").id.removesuffix("-a")).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("side", "cause"),
    [
        ("git:nowhere", "has no commit 'nowhere'"),
        ("git:", "names no commit"),
        ("git:HEAD~..HEAD", "only `bisect` takes"),
        ("git:--all", "has no commit '--all'"),
    ],
)
def test_a_side_that_names_no_commit_is_refused(begin, ab, side, cause):
    begin()
    done = ab("git:main", side)
    assert (done.code, cause in done.err) == (2, True), done.err


def test_a_branch_that_was_taken_for_an_image_is_told(begin, ab, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    begin().git("branch", "feature")
    done = ab("main", "feature")
    assert (done.code, "for the commit, write git:main" in done.err) == (2, True), done.err


@pytest.mark.ssh
def test_the_slow_one_of_32_commits_is_found_past_a_broken_one(begin, sshd, tmp_path):
    repo = begin(build="python engine.py")
    commits = [repo.git("rev-parse", "HEAD")]
    for number in range(1, 32):
        files = {"engine.py": "TIME = ("} if number == 15 else engine(110.0 if number >= 22 else 100.0)
        commits.append(repo.commit(f"Change {number}", files | {"number": str(number)}))
    hosts = write_hosts(tmp_path, {"far": sshd.host(tmp_path / "target")})

    done = benchgate("bisect", f"git:{commits[0]}..main", "--suite", "suite.yaml", "--hosts", hosts, "--json")

    assert done.code == 1, done.err
    assert done.json["summary"] == f'the first slow commit is {commits[22][:10]} "Change 22" by user1'
    assert len(done.json["probes"]) <= 8
    (broken,) = (probe for probe in done.json["probes"] if probe["outcome"] == "cannot run")
    assert (broken["image"], "SyntaxError" in broken["reason"]) == (f"git:{commits[15]}", True)
