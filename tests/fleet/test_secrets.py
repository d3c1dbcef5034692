"""What is secret stays out of everything that benchgate keeps or shows. All tokens here are made up."""

import gzip
import json
import os
import pwd
import shlex
import signal
import stat
import zipfile
import zlib
from pathlib import Path

import pytest

from benchgate import running, settings
from benchgate.experiments.sides import Side
from benchgate.store import Store, schema
from benchgate_runner.commands import unpack
from tests.support.cli import benchgate
from tests.support.fleet import start_unfollowed, stored, wait_for, write_hosts, write_suite
from tests.support.release import Project

TOKEN, UNNAMED, PASSWORD = "made-up-token-for-tests", "Zq7x9K2mW4vB8nR3tY6u", "made-up-password"
ENV = {
    "HF_TOKEN": TOKEN,
    "LICENCE": UNNAMED,
    "INDEX": f"https://bench:{PASSWORD}@example.com/simple",
    "NCCL_ALGO": "Ring",
    "NCCL_IB_DISABLE": "1",
}
SAID = "$HF_TOKEN $LICENCE $INDEX $NCCL_ALGO $NCCL_IB_DISABLE"
MASKED = "${HF_TOKEN} ${LICENCE} https://bench:${INDEX}@example.com/simple Ring 1"
CSV = "printf 'case,metric,unit,value,note\\na,t,us,1,%s\\n'"

PLUGIN = f"""
import os, sys, time
from pathlib import Path
from benchgate_runner import benchmark

@benchmark(providers=["numpy"])
def raises(inputs):
    said = os.path.expandvars({SAID!r})
    Path(sys.argv[-1], "artifacts", "own.txt").write_text(said)
    raise RuntimeError(said)

@benchmark(providers=["numpy"])
def waits(inputs):
    print(os.path.expandvars({SAID!r}))
    time.sleep(300)
"""


def suite_of(folder, *benchmarks):
    suite = write_suite(folder, *benchmarks)
    (folder / "plugin.py").write_text(PLUGIN)
    return suite


def command(name, script, *arguments):
    return {"name": name, "command": ["sh", "-c", script, *arguments], "format": "csv"}


def content_of(*folders):
    """Of every file, and of what is packed in it."""
    found = []
    for file in (file for folder in folders for file in folder.rglob("*") if file.is_file()):
        found.append(content := file.read_bytes())
        if content.startswith(b"\x1f\x8b"):
            found.append(gzip.decompress(content))
        elif zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                found += map(archive.read, archive.namelist())
    return b"".join(found)


def content_of_tables():
    found = []
    with Store.open() as store, store.database.reading() as connection:
        for table in schema.metadata.sorted_tables:
            found += [repr(row).encode() for row in connection.execute(table.select())]
        for table in (schema.logs, schema.documents):
            found += [zlib.decompress(row.content) for row in connection.execute(table.select())]
        for row in connection.execute(schema.logs.select()):
            events = map(json.loads, zlib.decompress(row.content).splitlines())
            found += [unpack(event["output"]) for event in events if event.get("output")]
    return b"".join(found)


def assert_absent(content):
    # Nor the half of one that a cut would leave.
    for secret in (TOKEN, UNNAMED, PASSWORD):
        assert secret[:10].encode() not in content
        assert secret[-10:].encode() not in content


@pytest.fixture(
    params=[
        "local",
        pytest.param("ssh", marks=pytest.mark.ssh),
        pytest.param("image", marks=pytest.mark.docker),
    ]
)
def host(request, tmp_path, monkeypatch):
    if request.param == "ssh":
        return request.getfixturevalue("sshd").host(tmp_path / "root", env=ENV)
    settings = {"workdir": str(tmp_path / "root"), "env": ENV}
    if request.param == "image":
        docker = request.getfixturevalue("docker")
        monkeypatch.setenv("DOCKER_HOST", docker.url)
        settings["image"] = docker.image
    return settings


def test_a_printed_token_is_in_no_file_table_page_or_export(tmp_path, home, host):
    suite = suite_of(
        tmp_path,
        "raises",
        command("fails", f'echo "{SAID}"; echo "{SAID}" >&2; exit 3'),
        command("encodes", 'printf "me:%s" "$HF_TOKEN" | base64 >&2; exit 3'),
        command("cut", 'printf "%s%0290d" "$HF_TOKEN" 0 >&2; exit 3'),
        command("prints", f'{CSV} "$0"', "{secret:HF_TOKEN}"),
        command("writes", f'{CSV} "$HF_TOKEN" >"$0"', "{output}"),
    )
    done = benchgate("run", suite, "--hosts", write_hosts(tmp_path, {"one": host}))
    results = {result.benchmark: result for result in stored().results}
    assert results["raises"].reason == f"RuntimeError: {MASKED}"
    assert results["fails"].reason == f"sh exited with status 3: {MASKED}"
    assert results["encodes"].reason == "sh exited with status 3: bWU6${HF_TOKEN}"
    assert (results["prints"].status, results["writes"].status) == ("ok", "ok")

    (out := tmp_path / "out").mkdir()
    for kind in ("csv", "jsonl", "xlsx", "xml", "benchgate"):
        assert benchgate("export", "latest", "-o", out / f"run.{kind}").code == 0
    with Store.open() as store:
        artifacts = {Path(name).name: store.artifact("latest", name) for name in store.artifacts("latest")}
    assert b"Traceback" in artifacts["cpu.log"]
    assert MASKED.encode() in artifacts["cpu.log"]
    assert artifacts["own.txt"] == MASKED.encode()
    assert b"Ring 1" in artifacts["report.html"]
    assert_absent((done.out + done.err + benchgate("show", "latest", "--json").out).encode())
    assert_absent(
        content_of(home, out, tmp_path / "root") + content_of_tables() + b"".join(artifacts.values())
    )


def test_the_hosts_disk_holds_no_token_while_a_job_runs_or_once_it_is_killed(tmp_path, host):
    suite = suite_of(tmp_path, command("fails", f'echo "{SAID}"; exit 3'), "waits")
    request = running.RunRequest(suite=str(suite), hosts=write_hosts(tmp_path, {"one": host}))
    with Store.open() as store:
        (job,) = running.begin_run(store, "run-1", running.plan_run(request))
        start_unfollowed(store, job)
    folder = tmp_path / "root/jobs" / job.id
    try:
        log = folder / "artifacts/cpu.log"
        wait_for(lambda: log.exists() and MASKED in log.read_text(), "the benchmark's words")
        assert_absent(content_of(folder))
    finally:
        os.killpg(int((folder / "pid").read_text()), signal.SIGKILL)
        (folder / "stop").touch()
        assert benchgate("run", "--resume", "run-1").code != 0
    assert_absent(content_of_tables())


def test_what_fails_before_the_runner_is_masked_too(tmp_path):
    (broken := tmp_path / "python").write_text(f'#!/bin/sh\necho "{SAID}" >&2; exit 1\n')
    broken.chmod(0o755)
    hosts = write_hosts(tmp_path, {"one": {"python": str(broken), "env": ENV}})
    assert MASKED in benchgate("doctor", "--hosts", hosts, "--json").out
    assert benchgate("run", write_suite(tmp_path, "first"), "--hosts", hosts).code == 1
    assert MASKED in stored().hosts["one"].reason
    benchgate("ab", f"prepare={broken}", "A=1", tmp_path / "suite.yaml", "--hosts", hosts)
    with Store.open() as store:
        reasons = [store.load_run(run.id).hosts["one"].reason for run in store.runs()]
    assert f"the command that prepares the host failed: {MASKED}" in reasons
    assert_absent(content_of_tables())


@pytest.mark.parametrize(
    "side",
    [
        {"env": {"HF_TOKEN": TOKEN}},
        {"env": {"AUTH_HEADER": UNNAMED}},
        {"env": {"INDEX": ENV["INDEX"]}},
        {"prepare": f"pip install -i {ENV['INDEX']} stack"},
        {"prepare": f"fetch --token='{TOKEN}'"},
    ],
)
def test_a_side_with_a_secret_is_refused_before_anything_is_stored(tmp_path, side):
    project, suite = Project(tmp_path), write_suite(tmp_path, "first")
    project.update(candidate={"prepare": "true"} | side)
    word = shlex.join(f"{name}={value}" for name, value in side.get("env", side).items())
    for arguments in (
        ("ab", "A=1", word, suite),
        ("bisect", "A=1", word, "--case", "first", "--suite", suite),
        ("release", "freeze", project.path),
    ):
        done = benchgate(*arguments)
        assert (done.code, "cannot hold a secret" in done.err) == (2, True)
        assert_absent((done.out + done.err).encode() + content_of_tables())


def test_a_side_may_hold_settings_and_refer_to_secrets():
    settings = "TOKEN_DISPATCHER=alltoall MAX_TOKENS=1000000 REF=3f9a1c7e5b2d8f4a API_KEY=/run/key"
    prepare = 'fetch --token="$HF_TOKEN" https://bench:${PASSWORD}@example.com'
    assert Side.parse(f"{settings} prepare='{prepare}'").prepare == prepare


def test_a_command_gets_the_secret_that_it_refers_to_whatever_its_name(tmp_path):
    suite = suite_of(
        tmp_path,
        command("gets", '[ "$0" = "--word=$WORD" ] && echo "got $0" >&2; exit 3', "--word={secret:WORD}"),
        command("lacks", "true", "{secret:ABSENT}"),
        command("short", 'echo "got $0" >&2; exit 3', "{secret:PIN}"),
    )
    benchgate(
        "run", suite, "--hosts", write_hosts(tmp_path, {"one": {"env": {"WORD": "sesame", "PIN": "x-y-z"}}})
    )
    reasons = {result.benchmark: result.reason for result in stored().results}
    assert reasons["gets"].endswith("got --word=${WORD}")
    assert reasons["lacks"] == "the command has {secret:ABSENT}, but the host's `env` has no ABSENT"
    assert reasons["short"] == "{secret:PIN} is too short to be masked: it needs 6 characters or more"
    assert b"sesame" not in content_of_tables()


def test_the_output_of_a_command_that_was_killed_is_masked_too(tmp_path):
    script = 'echo "got $1" >"$0"; kill -s KILL $PPID'
    suite = suite_of(tmp_path, command("dies", script, "{output}", "{secret:WORD}"))
    benchgate("run", suite, "--hosts", write_hosts(tmp_path, {"one": {"env": {"WORD": "sesame"}}}))
    with Store.open() as store:
        outputs = {store.artifact("latest", it) for it in store.artifacts("latest") if it.endswith(".output")}
    assert outputs == {b"got ${WORD}\n"}


def test_a_local_job_inherits_settings_but_no_way_into_the_database(tmp_path, monkeypatch):
    own = {"BENCHGATE_DB": f"sqlite:///{tmp_path}/db", "AIRFLOW_CONN_X": "x", "PGPASSWORD": "x"}
    for name, value in (own | {"OMP_NUM_THREADS": "3", "HF_TOKEN": TOKEN}).items():
        monkeypatch.setenv(name, value)
    script = f'echo "[{"".join(f"${name}" for name in own)}] $OMP_NUM_THREADS $HF_TOKEN"; exit 1'
    benchgate("run", suite_of(tmp_path, command("shows", script)))
    assert stored().results[0].reason.endswith("[] 3 ${HF_TOKEN}")


def test_an_inherited_token_is_masked_in_what_does_not_pass_through_the_runner(tmp_path, home, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    (broken := tmp_path / "python").write_text('#!/bin/sh\necho "$HF_TOKEN" >&2; exit 1\n')
    broken.chmod(0o755)
    hosts = write_hosts(tmp_path, {"one": {}, "two": {"python": str(broken)}})
    done = benchgate("run", suite_of(tmp_path, "raises"), "--hosts", hosts)
    assert stored().hosts["two"].reason.endswith("${HF_TOKEN}")
    with Store.open() as store:
        artifacts = b"".join(store.artifact("latest", name) for name in store.artifacts("latest"))
    assert_absent((done.out + done.err).encode() + artifacts + content_of(home) + content_of_tables())


def test_no_other_account_can_read_what_a_default_run_leaves(tmp_path, home):
    home.mkdir(0o755)
    before = os.umask(0o022)
    try:
        with Store.open():
            report = Path(benchgate("run", write_suite(tmp_path, "first"), "--json").json["report"])
            modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in (*home.iterdir(), report)}
    finally:
        os.umask(before)
    files = dict.fromkeys(["benchgate.db", "benchgate.db-wal", "benchgate.db-shm", report.name], 0o600)
    assert modes == files | {"target": 0o700, "reports": 0o700}


def test_a_decision_is_recorded_under_the_accounts_name_whatever_the_variables_say(tmp_path, monkeypatch):
    for name in ("USER", "LOGNAME", "LNAME", "USERNAME"):
        monkeypatch.setenv(name, "qa")
    real = pwd.getpwuid(os.getuid()).pw_name
    benchgate("run", write_suite(tmp_path, "first"))
    with Store.open() as store:
        store.promote("latest")
    assert benchgate("history", "exclude", "latest", "--reason", "noisy").code == 0
    assert f'"{real}"' in benchgate("history", "decisions", "--json").out
    assert settings.account_name() == real
    monkeypatch.setattr(os, "getuid", lambda: 54329)
    assert settings.account_name() == "uid-54329"
