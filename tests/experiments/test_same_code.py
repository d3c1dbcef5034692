"""Ways in which two sides could run the same code, or the wrong thing could be blamed. No job is started."""

import importlib.util
import os
import shutil
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from benchgate.analysis.comparison import compare
from benchgate.errors import InputError
from benchgate.experiments.bisection import _probe
from benchgate.experiments.comparing import AB
from benchgate.experiments.experiment import Experiment
from benchgate.model import Result, Run
from benchgate.model.bisections import Bisection
from benchgate.release.spec.file import ReleaseFile
from benchgate.release.spec.plan import resolve
from benchgate.report.views.bisection import as_page
from benchgate.running import RunRequest, plan_run
from benchgate.running.destination import Destination
from benchgate.running.revisions import beside_the_tree
from benchgate.store import Store
from benchgate.store.runs import called
from benchgate_runner import job_files, masking
from benchgate_runner.errors import Unmeasurable
from benchgate_runner.protocol import Case, Command, Device, Job
from benchgate_runner.supervisor import checkouts, trees
from benchgate_runner.supervisor.assignment import Assignment
from benchgate_runner.supervisor.command import Program
from benchgate_runner.supervisor.log import EventLog
from benchgate_runner.supervisor.session import Ended, Session
from tests.support.repository import Repo


@pytest.fixture
def repo(tmp_path, monkeypatch):
    repo = Repo(tmp_path / "repo")
    repo.commit("Begin", {".gitignore": "bench\n", "run.py": ""})
    monkeypatch.chdir(repo.folder)
    return repo


@pytest.fixture
def planned(repo, tmp_path):
    """Side A's job, with its files where a host would have them."""

    def planned(entry, sides=("git:HEAD", "git:."), **suite):
        repo.write({"suite.yaml": {"benchmarks": [{"name": "own", **entry}], **suite}})
        plan = plan_run(RunRequest(suite="suite.yaml"))
        with Store.open() as store:
            policy = AB(store, Experiment.of(plan, kind="ab", sides=sides)).begin(plan)
            stored = store.jobs(policy.runs()[0])[0]
        for upload in Destination.of(stored).uploads:
            (target := tmp_path / "host/files" / upload.target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(upload.source, target)
        (tmp_path / "host/jobs" / stored.job.id / "artifacts").mkdir(parents=True)
        return stored.job

    return planned


@pytest.fixture
def build(tmp_path, monkeypatch):
    def build(job):
        folder = tmp_path / "host/jobs" / job.id
        log = EventLog(folder / "events.jsonl", go_on=(folder / "events.jsonl").exists())
        with closing(log), closing(Session(job, folder, log)) as session:
            monkeypatch.setenv(job_files.TREE_VARIABLE, str(tree := trees.built(session, folder)))
        return tree

    return build


def program(job, root):
    (root / "jobs" / job.id / "artifacts").mkdir(parents=True, exist_ok=True)
    device = Device("cpu", "cpu", "any")
    return Program(
        job.cases[0], Assignment(job=job, root=root, number=0, device=device, peer=None, together=False)
    )


def test_a_program_that_was_compiled_in_the_working_folder_stands_for_no_commit(planned, build, tmp_path):
    shutil.copy("/bin/true", "bench")
    entry = {"command": "./bench", "files": "bench"}
    with pytest.raises(InputError, match="bench is compiled and not in the commit"):
        planned(entry)
    build(job := planned(entry, build="printf '#!/bin/sh\\necho built' > bench"))
    assert program(job, tmp_path / "host").measure() == b"built\n"
    build(job := planned(entry, build="true"))
    with pytest.raises(FileNotFoundError):
        program(job, tmp_path / "host").measure()


@pytest.mark.parametrize(("link", "named"), [("{}/run.sh", "now"), ("{}", "now/run.sh")])
def test_a_link_leads_where_it_did_in_the_commit(repo, planned, build, tmp_path, link, named):
    Path("now").symlink_to(link.format("v1"))
    repo.commit("One", {"v1/run.sh": "echo 1", "v2/run.sh": "echo 2"})
    Path("now").unlink()
    Path("now").symlink_to(link.format("v2"))
    build(job := planned({"command": ["sh", Path(named).name], "files": named}))
    assert program(job, tmp_path / "host").measure() == b"1\n"


def test_a_command_may_not_reach_into_the_working_folder(repo, planned):
    with pytest.raises(InputError, match=r"Write \{tree\}/run.py"):
        planned({"command": f"python {repo.folder}/run.py"})
    with pytest.raises(InputError, match=r"Write \{tree\}$"):
        planned({"command": "python run.py", "cwd": str(repo.folder)})
    assert planned({"command": f"/bin/sh {{tree}}/run.py --data={repo.folder}/bench"}).tree


def test_built_in_benchmarks_alone_compare_no_commits(repo, planned):
    with pytest.raises(InputError, match="use nothing of these commits"):
        planned({"name": "gemm"})
    server = {"command": ["python", "-m", "own", "{port}"]}
    assert planned({"name": "serving", "server": server, "set": {"model": "m"}}).tree
    repo.write({"src/flag_gems/__init__.py": ""})
    assert planned({"name": "gemm"}).tree


def test_nor_does_a_program_of_the_hosts_if_the_commits_hold_no_python(repo, planned):
    repo.git("mv", "run.py", "run.cu")
    with pytest.raises(InputError, match="commands name nothing of these commits"):
        planned({"command": "/opt/checkout/build/bench"})
    assert planned({"command": "{tree}/bench"}).tree


@pytest.mark.parametrize(
    ("entry", "noted"),
    [
        ({"command": "bench"}, True),
        ({"command": "pytest tests", "cwd": "~/another-checkout"}, True),
        ({"command": "python -m engine.bench"}, False),
        ({"command": "python -Im engine.bench"}, True),
        ({"command": "bench {tree} /data"}, False),
        ({"command": "/bin/sh run.py", "files": "run.py"}, False),
    ],
)
def test_a_command_that_may_not_reach_the_commit_gets_a_note(planned, entry, noted):
    assert bool(beside_the_tree([planned(entry)])) == noted


@pytest.mark.parametrize("suite", [{}, {"build": "true"}])
def test_so_does_a_script_that_git_ignores(repo, planned, suite):
    repo.write({"bench": "echo 1"})
    assert beside_the_tree([planned({"command": "sh bench", "files": "bench"}, **suite)])


@pytest.mark.parametrize("sides", [("git:HEAD", "git:."), ("git:.", "git:HEAD")])
def test_a_program_that_the_build_makes_gets_none(repo, planned, sides):
    shutil.copy("/bin/true", repo.folder / "bench")
    job = planned({"command": "./bench", "files": "bench"}, sides, build="cp /bin/true bench")
    assert not beside_the_tree([job])


def test_a_checkout_on_the_host_may_not_come_before_the_tree(repo, planned, build, tmp_path):
    files = {
        "engine/__init__.py": "print(__file__)",
        "bench.py": "import engine",
        "tools/b.py": "import engine",
    }
    repo.commit("Add", files)
    repo.git("clone", ".", checkout := tmp_path / "checkout")
    for entry, is_first in [
        ({"command": f"{{python}} -u {checkout}/bench.py"}, True),
        ({"command": "{python} -m bench", "cwd": str(checkout)}, True),
        ({"command": "{python} tools/b.py", "cwd": str(checkout)}, False),
        ({"command": "{python} -m bench"}, False),
    ]:
        tree = build(job := planned(entry, ("git:HEAD", "git:HEAD")))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(tree))
            assert (str(checkout).encode() in program(job, tmp_path / "host").measure()) == is_first
        with pytest.raises(Ended, match="takes engine from") if is_first else nullcontext():
            checkouts.require_none_first(job)


@pytest.mark.parametrize("shared", [{}, {"env": {"THREADS": "4"}, "images": {"cuda": "stack:1"}}])
def test_built_in_ones_do_not_sign_off_a_commit(repo, shared):
    sides = {"baseline": {"git": "HEAD~", **shared}, "candidate": {"git": "HEAD", **shared}}
    repo.write({"quick.yaml": {"benchmarks": ["gemm"]}})
    groups = {"all": {"suites": "quick.yaml"}}
    dates = dict.fromkeys(["freeze", "bug_bash", "release"], "2027-01-11")
    people = {"manager": "user1", "approvers": ["user1"]}
    file = ReleaseFile.model_validate({"name": "1.1", "dates": dates, "groups": groups, **people, **sides})
    with pytest.raises(InputError, match="use nothing of these commits"):
        resolve(file, repo.folder, None, {})


def test_a_commands_env_may_not_undo_a_side(planned):
    with pytest.raises(InputError, match="own sets THREADS in its `env`"):
        planned({"command": "true", "env": {"THREADS": "4"}}, ("THREADS=1", "THREADS=8"))


def test_two_entries_of_one_name_may_not_read_different_figures(repo):
    entries = [{"name": "own", "command": "true", "metrics": metric} for metric in "ab"]
    repo.write({"suite.yaml": {"benchmarks": entries}})
    with pytest.raises(InputError, match="another benchmark called own"):
        plan_run(RunRequest(suite="suite.yaml"))


def test_a_tool_of_another_python_does_not_stand_in_for_the_sides(planned, tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(sys.executable)
    (tool := tmp_path / "tool").write_text(f"#!{tmp_path}/python3\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    job = planned({"command": "tool"}, (f"python={sys.executable}", "python=/other/python"))
    with pytest.raises(Unmeasurable, match=r"Write `\{python\} -m tool`"):
        program(job, tmp_path / "host").measure()
    tool.write_text(f"#!{sys.executable} -S\nprint(1)")
    assert program(job, tmp_path / "host").measure() == b"1\n"


def test_a_build_is_made_anew_with_other_flags_and_stays_in_its_tree(planned, build, tmp_path, monkeypatch):
    job = planned({"command": "true"}, build="true")
    first = build(job)
    assert build(job) == first
    monkeypatch.setenv("CXXFLAGS", "-O0 -DOTHER")
    assert build(job) != first
    with pytest.raises(Ended, match="which every commit would then run"):
        build(planned({"command": f"{tmp_path}/bench"}, build=f"cp /bin/true {tmp_path}/bench"))


def test_an_installed_project_of_a_monorepo_comes_from_the_tree(repo):
    for project, package in (("libs/a", "src/yaml"), ("third_party/b", "numpy"), ("c", "not_installed")):
        repo.write({f"{project}/pyproject.toml": "", f"{project}/{package}/__init__.py": ""})
    assert job_files.python_path(repo.folder, "rest") == f"{repo.folder}:{repo.folder}/libs/a/src:rest"


def test_an_editable_installation_may_not_come_before_the_tree(repo, tmp_path, monkeypatch):
    repo.write({"own_engine/__init__.py": ""})
    monkeypatch.syspath_prepend(repo.folder)
    trees.require_first(repo.folder)
    spec = importlib.util.spec_from_file_location("own_engine", tmp_path / "work/own_engine/__init__.py")
    hook = SimpleNamespace(find_spec=lambda name, *_: spec if name == "own_engine" else None)
    monkeypatch.setattr(sys, "meta_path", [hook, *sys.meta_path])
    with pytest.raises(Ended, match="takes own_engine from"):
        trees.require_first(repo.folder)


@pytest.mark.parametrize("to", ["", " >> {output}"])
def test_a_second_attempt_has_none_of_the_firsts_figures(tmp_path, monkeypatch, to):
    monkeypatch.setenv("API_TOKEN", "0123456789abcdef")
    assert masking.current()
    job = Job("j", (Case("c", "command", command=Command(("sh", "-c", f"echo 1{to}"), "")),))
    assert [program(job, tmp_path).measure() for _ in range(2)] == [b"1\n"] * 2


def test_a_commit_means_its_plain_runs_first():
    sides = ["git:main SLOW=1", "git:.", "stack:2", "git:main"]
    runs = [Run(id=side, tags={"commit": "a" * 40, "side": side}) for side in sides]
    assert [run.id for run in called("a" * 8, runs)] == ["git:main"]
    assert called("a" * 8, runs[:1]) == called("side=git:main SLOW=1", runs) == runs[:1]


def test_a_bisection_follows_only_those_cases_of_a_command_that_are_slow_at_the_end():
    def step(index, sought=(), **times):
        case = Result(case="", command="tests", metric="time", unit="us", better="lower", launches=(100,) * 8)
        base = Run(id="a", results=tuple(replace(case, case=name) for name in "xyz"))
        run = Run(
            id="b", results=tuple(replace(r, launches=(times.get(r.case, 100),) * 8) for r in base.results)
        )
        found = compare([base], run)
        return _probe(index, found, [base, run], sought), [c for c in found.cases if c.verdict == "regressed"]

    last, sought = step(3, x=150, y=150)
    probes = [last, step(1, sought, z=150)[0], step(2, sought, x=150)[0]]
    assert [probe.outcome for probe in probes] == ["slow", "not slow", "slow"]
    assert as_page(Bisection("abcd", probes)).notes == [
        "It does not explain y: bisect again from this image."
    ]
