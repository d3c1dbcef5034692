"""Jobs over a real sshd."""

import asyncio
import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchgate import running
from benchgate.fleet import launcher, ssh
from benchgate.running import follower
from benchgate.store import Store
from tests.support.cli import benchgate
from tests.support.fleet import (
    job_ids,
    processes_of,
    statuses,
    stored,
    wait_for,
    witnessed,
    write_hosts,
    write_suite,
)
from tests.support.ports import free_port
from tests.support.sshd import Relay, make_key, serving

pytestmark = pytest.mark.ssh


@pytest.fixture(autouse=True)
def ssh_folder(tmp_path, monkeypatch):
    """The user's own SSH settings and agent stay out of these tests."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / "user/.ssh").mkdir(parents=True)
    return tmp_path / "user/.ssh"


def test_a_host_that_is_down_or_silent_delays_no_other(tmp_path, sshd, monkeypatch):
    monkeypatch.setattr(ssh, "CONNECT_TIMEOUT_S", 300)
    with socket.create_server(("127.0.0.1", 0)) as silent, Store.open() as store:
        hosts = {
            "silent": sshd.host(tmp_path / "a", ssh=f"127.0.0.1:{silent.getsockname()[1]}"),
            "down": sshd.host(tmp_path / "b", ssh=f"127.0.0.1:{free_port()}"),
            "up": sshd.host(tmp_path / "c"),
        }
        request = running.RunRequest(
            suite=str(write_suite(tmp_path, "first")), hosts=write_hosts(tmp_path, hosts)
        )
        jobs = running.begin_run(store, "run-1", running.plan_run(request))

        async def run_all():
            waiting, *others = (asyncio.create_task(running.run_job(store, job)) for job in jobs)
            assert await asyncio.gather(*others) == ["lost", "complete"]
            assert not waiting.done()
            waiting.cancel()
            monkeypatch.setattr(ssh, "CONNECT_TIMEOUT_S", 0.2)
            assert await running.run_job(store, jobs[0]) == "lost"

        asyncio.run(run_all())
    run = stored()
    assert {r.host: r.status for r in run.results} == {"silent": "missing", "down": "missing", "up": "ok"}
    assert "no answer" in run.hosts["silent"].reason
    assert "refused" in run.hosts["down"].reason


def test_host_keys_and_logins_are_checked(tmp_path, sshd):
    stranger = make_key(tmp_path / "stranger")
    (tmp_path / "changed").write_text(f"[127.0.0.1]:{sshd.port} {Path(f'{stranger}.pub').read_text()}")
    (tmp_path / "empty").write_text("")
    root = tmp_path / "root"
    hosts = {
        "changed": sshd.host(root, known_hosts="changed"),
        "unknown": sshd.host(root, known_hosts="empty"),
        "no file": sshd.host(root, known_hosts=None),
        "wrong key": sshd.host(root, key="stranger"),
        "locked key": sshd.host(root, key=str(make_key(tmp_path / "locked", "open sesame"))),
        "lost key": sshd.host(root, key="nowhere"),
    }
    done = benchgate("run", write_suite(tmp_path, "first"), "--hosts", write_hosts(tmp_path, hosts))
    assert done.code == 1
    reasons = {name: host.reason for name, host in stored().hosts.items()}
    assert all("host key is unknown" in reasons[name] for name in ("changed", "unknown", "no file"))
    assert "login was refused" in reasons["wrong key"]
    assert "ssh-agent" in reasons["locked key"]
    assert "nowhere" in reasons["lost key"]
    assert not root.exists()


def test_the_config_may_name_absent_files_but_not_waive_the_host_key(tmp_path, sshd, ssh_folder):
    def doctor(known_hosts):
        settings = f"IdentityFile ~/.ssh/gone\nIdentityFile {sshd.key}\nUserKnownHostsFile {known_hosts}\n"
        (ssh_folder / "config").write_text(settings)
        return benchgate("doctor", "--hosts", hosts)

    hosts = write_hosts(tmp_path, {"box": sshd.host(tmp_path / "root", key=None, known_hosts=None)})
    assert doctor(f"{sshd.known_hosts} ~/.ssh/known_hosts2").code == 0
    for nothing in ("none", "/dev/null"):
        assert "host key is unknown" in doctor(nothing).out


def test_the_users_config_agent_and_jump_host_are_used(tmp_path, sshd, ssh_folder, monkeypatch):
    agent = subprocess.Popen(["ssh-agent", "-D", "-a", "agent"], cwd=tmp_path, stdout=subprocess.DEVNULL)
    with agent, Relay(sshd.port) as gateway:
        try:
            monkeypatch.chdir(tmp_path)
            monkeypatch.setenv("SSH_AUTH_SOCK", "agent")
            wait_for((tmp_path / "agent").exists, "ssh-agent")
            subprocess.run(["ssh-add", "-q", sshd.key], check=True)
            (ssh_folder / "config").write_text(
                f"Host box\n  Port {sshd.port}\n  ProxyJump gateway\n"
                f"Host gateway\n  Port {gateway.port}\n"
                f"Host *\n  HostName 127.0.0.1\n  User {sshd.user}\n  UserKnownHostsFile {sshd.known_hosts}\n"
            )
            hosts = write_hosts(tmp_path, {"box": {"ssh": "box", "workdir": str(tmp_path / "root")}})
            assert benchgate("doctor", "--hosts", hosts).code == 0
            gateway.cut()
            monkeypatch.setattr(launcher, "RECONNECT_S", 0)
            assert benchgate("doctor", "--hosts", hosts).code == 1
        finally:
            agent.terminate()


@pytest.mark.parametrize("jumps", ["gateway", "first,gateway"])
def test_a_jump_host_is_held_to_the_same_rules(tmp_path, sshd, ssh_folder, jumps):
    def doctor(gateway):
        (ssh_folder / "config").write_text(
            f"Host box\n  ProxyJump {jumps}\nHost gateway\n  {gateway}\n"
            f"Host *\n  HostName 127.0.0.1\n  Port {sshd.port}\n  User {sshd.user}\n"
            f"  IdentityFile {sshd.key}\n  UserKnownHostsFile {sshd.known_hosts}\n"
        )
        return benchgate("doctor", "--hosts", hosts, "--json").json["hosts"][0]["checks"][0]

    hosts = write_hosts(tmp_path, {"box": {"ssh": "box", "workdir": str(tmp_path / "root")}})
    assert "at the jump host gateway: its host key is unknown" in doctor("UserKnownHostsFile none")["found"]
    assert doctor("IdentityFile ~/.ssh/gone")["status"] == "ok"
    assert doctor(f"UserKnownHostsFile ~/.ssh/gone {sshd.known_hosts}")["status"] == "ok"
    if jumps == "gateway":
        assert "through itself" in doctor("ProxyJump box")["found"]


def test_damaged_lines_of_known_hosts_are_skipped_and_a_revoked_key_is_not(tmp_path, sshd, ssh_folder):
    good = sshd.known_hosts.read_bytes()
    damaged = b"word\n@marker box key\n\xff\xfe\n|1|cut " + good.partition(b" ")[2]
    for settings in ({"known_hosts": None}, {"known_hosts": str(ssh_folder / "known_hosts")}):
        hosts = write_hosts(tmp_path, {"box": sshd.host(tmp_path / "root", **settings)})
        (ssh_folder / "known_hosts").write_bytes(damaged + good)
        assert benchgate("doctor", "--hosts", hosts).code == 0
        (ssh_folder / "known_hosts").write_bytes(damaged + good + b"@revoked " + good)
        assert "host key is unknown" in benchgate("doctor", "--hosts", hosts).out


def test_what_a_login_shell_prints_when_it_starts_and_ends_is_ignored(tmp_path):
    (tmp_path / ".bashrc").write_text('echo 0 welcome; echo running; trap "echo Session ended" EXIT')
    with serving({"HOME": tmp_path}) as server:
        hosts = write_hosts(tmp_path, {"chatty": server.host(tmp_path / "root")})
        assert benchgate("run", write_suite(tmp_path, "first"), "--hosts", hosts).code == 0
        assert benchgate("doctor", "--hosts", hosts).code == 0


def test_names_paths_and_tags_stay_text_and_secrets_stay_out(tmp_path, sshd, home):
    odd = f"""a b'c"d $(touch {tmp_path}/ran) `touch {tmp_path}/ran`; & é,\\"""
    secret = f"hunter2 {odd}"
    folder = tmp_path / odd.replace("/", "_")
    data = """in put'"$(false).bin"""
    suite = write_suite(folder, {"name": "witness", "set": {"data": data}})
    (folder / data).write_text("weights")
    hosts = write_hosts(folder, {odd: sshd.host(tmp_path / "root" / odd, env={"NOTE": secret})})
    done = benchgate("run", suite, "--hosts", hosts, "--tag", f"note={odd}", "--name", odd, "--json")
    assert statuses(done.json) == {(odd, f"witness[data={data}]"): "ok"}
    assert stored(odd).tags["note"] == odd
    assert witnessed(odd, odd)["note"] == secret
    assert (tmp_path / "root" / odd / "made").exists()
    assert not (tmp_path / "ran").exists()

    with Store.open() as store:
        kept = [store.artifact(odd, name) for name in store.artifacts(odd) if not name.endswith("seen.json")]
    kept += [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    everything = b"".join(kept) + (done.out + done.err + repr(stored())).encode()
    assert b"hunter2" not in everything
    assert sshd.key.read_bytes().splitlines()[2] not in everything


@pytest.mark.parametrize("command", ["doctor", "info", "prune", "run"])
def test_a_login_that_is_dropped_is_tried_again(tmp_path, sshd, command):
    arguments = {"prune": ["--older-than", 1], "run": [write_suite(tmp_path, "first")]}.get(command, [])
    with Relay(sshd.port) as relay, ThreadPoolExecutor() as pool:
        host = sshd.host(tmp_path / "root", ssh=f"{sshd.user}@127.0.0.1:{relay.port}")
        relay.cut()
        mended = pool.submit(lambda: wait_for(lambda: relay.refused >= 2) and relay.mend())
        assert benchgate(command, *arguments, "--hosts", write_hosts(tmp_path, {"busy": host})).code == 0
        mended.result()


def test_a_cut_connection_loses_and_repeats_nothing(tmp_path, sshd, controllers):
    root = tmp_path / "root"
    with Relay(sshd.port) as relay:
        hosts = write_hosts(tmp_path, {"far": sshd.host(root, ssh=f"{sshd.user}@127.0.0.1:{relay.port}")})
        controller = controllers(write_suite(tmp_path, "first", "held", "last", launches=2), "--hosts", hosts)
        wait_for((root / "waiting").exists, "the held case")
        relay.cut()
        wait_for(lambda: relay.refused, "an attempt to reconnect")
        (root / "gate").touch()
        wait_for(lambda: not processes_of(job_ids("latest")["far"]), "the job to end by itself")
        relay.mend()
        assert controller.outcome()[0] == 0
    assert_whole(root)


@pytest.mark.slow
def test_a_killed_controllers_run_can_be_resumed(tmp_path, sshd, controllers):
    root = tmp_path / "root"
    hosts = write_hosts(tmp_path, {"far": sshd.host(root)})
    controller = controllers(write_suite(tmp_path, "first", "held", "last", launches=2), "--hosts", hosts)
    wait_for((root / "waiting").exists, "the held case")
    wait_for(lambda: any(result.launches for result in stored().results), "results of the running job")
    os.killpg(controller.pid, signal.SIGKILL)
    controller.wait()
    assert stored().problems()
    (root / "gate").touch()
    assert benchgate("run", "--resume", "latest").code == 0
    assert_whole(root)


def test_a_host_that_was_given_up_is_collected_once_it_is_back(tmp_path, sshd, monkeypatch):
    monkeypatch.setattr(follower, "PATIENCE_S", 0)
    monkeypatch.setattr(launcher, "RECONNECT_S", 0)
    root = tmp_path / "root"
    with Relay(sshd.port) as relay, Store.open() as store:
        hosts = write_hosts(tmp_path, {"far": sshd.host(root, ssh=f"{sshd.user}@127.0.0.1:{relay.port}")})
        suite = write_suite(tmp_path, "first", "held", "last", launches=2)
        plan = running.plan_run(running.RunRequest(suite=str(suite), hosts=hosts))
        (job,) = running.begin_run(store, "run-1", plan)
        assert asyncio.run(running.run_job(store, job, progress=lambda _: relay.cut())) == "lost"
        assert "missing" in {result.status for result in stored().results}
        (root / "gate").touch()
        relay.mend()
        assert benchgate("run", "--resume", "run-1").code == 0
    assert_whole(root)


def assert_whole(root):
    launches = {result.case: len(result.launches) for result in stored().results}
    assert launches == {"first": 2, "held": 2, "last": 2}
    assert (root / "calls").read_text() == "first\n" * 2
    assert list((root / "jobs").iterdir()) == []
