"""`benchgate pr` in a CI job, from a real repository to the forge's server."""

import pytest

from benchgate.experiments import engine
from benchgate.experiments.pull_requests import PullSides
from benchgate.forges import current_forge
from benchgate.git import WORKING_TREE, Repository
from tests.support.cli import benchgate
from tests.support.forge import READ_ONLY, SUITE, TOKEN, taking
from tests.support.repository import PLUGIN


@pytest.fixture
def job(monkeypatch):
    def job(variables, *more):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return benchgate("pr", "suite.yaml", "--looks", 1, *more)

    return job


def state(server):
    assert server.statuses[-1]["sha"] == server.head
    return server.statuses[-1]["state"]


@pytest.mark.slow
def test_one_comment_follows_the_pushes(github, repo, job, tmp_path):
    base = repo.git("rev-parse", "main")
    # What the target branch has done since is not the pull request's doing.
    repo.git("switch", "main")
    target = repo.commit("Speed up", taking(50))
    repo.git("switch", "feature")

    def push(subject, files):
        return job(github.push(repo.commit(subject, files), target))

    assert push("Document", {"README": "words"}).code == 0
    assert (github.comments, state(github)) == ([], "success")
    assert "PASS: 1 same" in (tmp_path / "summary1.md").read_text()

    assert push("Slow down, @all <b>", taking(120)).code == 1
    [comment] = github.comments
    assert state(github) == "failure"
    assert "**Speed:** latency +20.0% (100.0 ms → 120.0 ms), regressed" in comment["body"]
    assert base[:10] in comment["body"]
    assert "@all" not in comment["body"]
    assert "<b>" not in comment["body"]
    assert comment["body"].endswith((tmp_path / "summary2.md").read_text().strip())

    assert job(github.push(github.head, target)).code == 1
    assert github.writes == ["POST"]

    assert push("Slow down more", taking(150)).code == 1
    assert "+50.0%" in comment["body"]

    assert (
        push("Allow it", {"suite.yaml": SUITE | {"tolerances": {"tolerance": "60%", "ceiling": "90%"}}}).code
        == 0
    )
    assert "**Review suite.yaml:**" in comment["body"]
    assert (github.comments, state(github)) == ([comment], "success")


def test_whatever_is_checked_out_only_the_pull_requests_change_is_measured(server, repo):
    base, head = repo.git("rev-parse", "main"), repo.commit("Slow down", taking(120))
    repo.git("switch", "main")
    target = repo.commit("Go on", {"other": ""})

    def sides(variables):
        found = PullSides.of(Repository(repo.folder), current_forge(variables).pull, None)
        return found.base.sha, found.candidate

    assert sides(server.push(head, base)) == (base, head)
    repo.git("switch", "--detach")
    repo.git("merge", "feature")
    merge = repo.git("rev-parse", "HEAD")
    merged = {"CI_MERGE_REQUEST_SOURCE_BRANCH_SHA": head, "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target}
    assert sides(server.push(head, base) | merged | {"CI_COMMIT_SHA": merge}) == (target, merge)


@pytest.mark.slow
def test_the_token_reaches_neither_the_code_nor_the_disk_nor_the_log(gitlab, repo, job, tmp_path):
    seen = tmp_path / "seen"
    look = f"import os\nprint(dict(os.environ), file=open({str(seen)!r}, 'a'))"
    build = f"env >> {seen}; echo TIME = $(cut -d' ' -f2 figure) > engine.py"
    suite = {"plugins": ["bench.py"], "launches": 2, "build": build}
    files = {"bench.py": look + PLUGIN, "suite.yaml": suite} | taking(120)
    variables = gitlab.push(repo.commit("Look around", files), repo.git("rev-parse", "main"))
    done = job(variables | {"REMOTE": f"https://x:{TOKEN}@forge", "HARMLESS": "inherited"})
    assert (done.code, state(gitlab)) == (1, "failed")
    assert "HARMLESS=inherited" in seen.read_text()
    assert "'HARMLESS': 'inherited'" in seen.read_text()
    assert "**Memory:** peak RAM" in gitlab.comments[0]["body"]
    assert TOKEN not in done.out + done.err + gitlab.comments[0]["body"]
    assert not [
        file for file in tmp_path.rglob("*") if file.is_file() and TOKEN.encode() in file.read_bytes()
    ]


NOISY = {
    "name": "step",
    "command": ["sh", "-c", "echo >> $COUNT; echo latency: 1$(($(wc -l < $COUNT) % 2))0 ms", "{tree}"],
}


@pytest.mark.parametrize(
    ("suite", "code", "cause"),
    [
        ({"build": "test ! -e new || no-such-tool"}, 2, "no-such-tool"),
        ({"build": "test -e new"}, 2, "side A"),
        ({"lanches": 3}, 2, "lanches"),
        ({"benchmarks": [NOISY]}, 3, "too noisy to tell"),
    ],
    ids=["it does not build", "the base does not build", "a bad suite", "noise"],
)
@pytest.mark.slow
def test_not_knowing_is_no_success(github, repo, job, monkeypatch, tmp_path, suite, code, cause):
    monkeypatch.setenv("COUNT", str(tmp_path / "count"))
    files = {"suite.yaml": SUITE | suite, "new": ""}
    done = job(github.push(repo.commit("Change", files), repo.git("rev-parse", "main")))
    assert (done.code, state(github)) == (code, "error")
    assert cause in github.comments[0]["body"]
    assert "PASS" not in github.comments[0]["body"]


def test_a_secret_in_a_plugins_error_is_not_posted(github, repo, job):
    plugin = "import os\nraise ValueError(os.environ['HUB_TOKEN'])"
    head = repo.commit("Change", {"bench.py": plugin, "suite.yaml": {"plugins": ["bench.py"]}})
    assert job(github.push(head, repo.git("rev-parse", "main")) | {"HUB_TOKEN": "opensesame"}).code == 2
    assert "ValueError" in github.comments[0]["body"]
    assert "opensesame" not in github.comments[0]["body"]


@pytest.mark.slow
def test_a_change_to_the_hosts_or_the_list_of_cases_is_told(github, repo, job):
    head = repo.commit("Choose", {"hosts.yaml": "hosts: {here: {}}", "cases.txt": "step"})
    variables = github.push(head, repo.git("rev-parse", "main"))
    assert job(variables, "--hosts", "hosts.yaml", "--cases", "cases.txt").code == 0
    assert "**Review cases.txt, hosts.yaml:**" in github.comments[0]["body"]


def test_a_cancelled_job_blames_nothing_on_the_pull_request(github, repo, job, monkeypatch):
    def drive(store, policy, _):
        store.close_job(engine.next_jobs(store, policy)[0].id, "cancelled", "stopped")
        engine.cancel(store, policy)
        return False

    monkeypatch.setattr("benchgate.experiments.terminal.drive", drive)
    done = job(github.push(repo.commit("Change"), repo.git("rev-parse", "main")))
    assert (done.code, state(github)) == (130, "error")
    assert "was stopped" in github.comments[0]["body"]


def test_a_crash_is_no_success(github, repo, job, monkeypatch):
    monkeypatch.setattr("benchgate.experiments.terminal.drive", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        job(github.push(repo.commit("Change"), repo.git("rev-parse", "main")))
    assert state(github) == "error"


def test_a_shallow_clone_is_told_how_to_fetch(server, repo, job, tmp_path, monkeypatch):
    variables = server.push(repo.commit("Change"), repo.git("rev-parse", "main"))
    repo.git("clone", "--depth=1", repo.folder.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    done = job(variables)
    assert (done.code, state(server)) == (2, server.error)
    assert "fetch-depth: 0" in done.err


def test_nothing_of_a_fork_runs_until_it_is_allowed(server, repo, job, tmp_path):
    ran = tmp_path / "ran"
    plugin = f"open({str(ran)!r}, 'w').close()\nraise ValueError"
    head = repo.commit("Change", {"bench.py": plugin, "suite.yaml": {"plugins": ["bench.py"]}})
    variables = server.push(head, repo.git("rev-parse", "main"), fork=True)
    refused = job(variables)
    assert (refused.code, state(server), ran.exists()) == (2, server.error, False)
    assert "--allow-fork" in refused.err
    job(variables, "--allow-fork")
    assert ran.exists()


@pytest.mark.slow
def test_without_rights_the_summary_and_the_exit_status_hold_the_verdict(github, repo, job, tmp_path):
    variables = github.push(repo.commit("Slow down", taking(120)), repo.git("rev-parse", "main"))
    done = job(variables | {"GITHUB_TOKEN": READ_ONLY})
    assert done.code == 1
    assert "pull-requests: write" in done.err
    assert "FAIL: 1 regressed" in (tmp_path / "summary1.md").read_text()


@pytest.mark.slow
def test_outside_ci_it_takes_a_branch_and_the_working_tree(repo, job, tmp_path):
    assert "--base" in job({}).err
    assert "no commit that the target branch lacks" in job({}, "--base", "main").err
    repo.write(taking(80))
    assert job({}, "--base", "main", "--summary", tmp_path / "comment.md").code == 0
    comment = (tmp_path / "comment.md").read_text()
    assert "-20.0% (100.0 ms → 80.00 ms), improved" in comment
    assert "with uncommitted changes" in comment


def test_outside_ci_a_new_file_is_measured_too(repo):
    repo.commit("Begin a change")
    repo.write({"sitecustomize.py": ""})
    assert PullSides.of(Repository(repo.folder), None, "main").candidate == WORKING_TREE
