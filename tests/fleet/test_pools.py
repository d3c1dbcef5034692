"""Pools, whichever scheduler serves them."""

import asyncio

import pytest

from benchgate import running
from benchgate.errors import InputError
from benchgate.experiments.comparing import AB
from benchgate.experiments.experiment import Experiment
from benchgate.fleet.hosts import load_hosts
from benchgate.fleet.launcher import Interruption, Queued
from benchgate.fleet.launchers import open_launcher
from benchgate.release import events, freezing
from benchgate.running import placement
from benchgate.running.destination import Destination
from benchgate.store import Store
from benchgate_runner.host import devices
from benchgate_runner.host.devices import NoDevice
from benchgate_runner.protocol import GRANTED_GPUS, Device, Job
from tests.support.cli import benchgate
from tests.support.fleet import statuses, stored, write_hosts, write_suite
from tests.support.nights import Machine
from tests.support.release import Project
from tests.support.rota import RotaLauncher
from tests.support.sites import cut_power


def pool(nodes, **settings):
    return {"launcher": {"name": "rota", "nodes": nodes, **settings}}


def run(tmp_path, hosts, *more, command="run"):
    suite, file = write_suite(tmp_path, "first"), write_hosts(tmp_path, hosts)
    return benchgate(command, *more, suite, "--hosts", file, "--json")


def test_each_result_has_the_node_that_measured_it(rota, tmp_path):
    done = run(tmp_path, {"hopper": pool(2, exclude="n1") | {"env": {"NOTE": "x"}}})
    assert (done.code, statuses(done.json)) == (0, {("n2", "first"): "ok", ("n3", "first"): "ok"})
    assert {host.pool for host in stored().hosts.values()} == {"hopper"}
    assert len(rota.granted) == 1


def test_a_queued_job_shows_its_reason_and_keeps_its_whole_deadline(rota, tmp_path):
    rota.waits["n1"] = "Resources"
    suite, hosts = write_suite(tmp_path, "first"), write_hosts(tmp_path, {"hopper": pool(1)})
    seen = []

    def progress(update):
        if update.text.startswith("queued"):
            seen.append(str(update))

    async def scenario(store, job):
        task = asyncio.create_task(running.run_job(store, job, progress=progress))
        while not (reason := store.environment("r").hosts["hopper#1"].reason):
            await asyncio.sleep(0.02)
        assert store.jobs("r")[0].seconds == 0
        rota.waits.clear()
        return reason, await task

    with Store.open() as store:
        plan = running.plan_run(running.RunRequest(suite=str(suite), hosts=hosts))
        (job,) = running.begin_run(store, "r", plan)
        assert asyncio.run(scenario(store, job)) == ("queued: Resources", "complete")
    assert seen == ["hopper#1: queued: Resources"]
    assert {name: host.reason for name, host in stored().hosts.items()} == {"n1": ""}


def test_a_job_that_waits_too_long_is_lost_with_the_reason(rota, tmp_path):
    rota.waits["n1"] = "Priority"
    done = run(tmp_path, {"hopper": pool(1, queue_s=0.1)})
    assert (done.code, statuses(done.json)) == (1, {("hopper#1", "first"): "missing"})
    assert stored().hosts["hopper#1"].reason == "still queued after 0.1 s (`queue_s`): Priority"


def test_a_sweep_reports_the_nodes_that_it_did_not_cover(rota, tmp_path):
    rota.unavailable |= {"n2": "allocated", "n3": "drained: bad fan"}
    rota.waits["n4"] = "Resources"
    done = run(tmp_path, {"hopper": pool("all", exclude=["n5"], queue_s=0.1)})
    assert (done.code, statuses(done.json)) == (0, {("n1", "first"): "ok"})
    left = {name: host.reason for name, host in stored().hosts.items() if host.state == "uncovered"}
    assert left.pop("n4").endswith("Resources")
    assert left == rota.unavailable
    assert "n3 was not covered: drained: bad fan" in benchgate("show", "latest").out


def test_a_sweep_whose_nodes_never_come_free_fails_beside_a_host_that_works(rota, tmp_path):
    rota.waits |= dict.fromkeys(rota.names, "Resources")
    done = run(tmp_path, {"hopper": pool("all", queue_s=0.1), "here": {}})
    assert (done.code, statuses(done.json)) == (1, {("here", "first"): "ok"})
    assert "no node of the pool hopper came free" in benchgate("show", "latest").out


def test_a_sweep_that_covers_nothing_fails_beside_a_host_that_works(rota, tmp_path):
    rota.unavailable |= dict.fromkeys(rota.names, "down")
    done = run(tmp_path, {"hopper": pool("all"), "here": {}})
    assert (done.code, statuses(done.json)) == (1, {("hopper", "first"): "missing", ("here", "first"): "ok"})


def test_two_pools_never_share_a_node(rota, tmp_path):
    rota.names[:] = ["n1", "n2"]
    rota.allocate, allocate = lambda claim: (rota.names.sort(), allocate(claim))[1], rota.allocate
    done = run(tmp_path, {"a": pool(1), "b": pool(1)})
    assert statuses(done.json) == {("n1", "first"): "ok", ("n2", "first"): "ok"}
    clash = run(tmp_path, {"a": pool(["n1"]), "b": pool("all")})
    assert (clash.code, "both a and b would measure n1" in clash.err) == (2, True)


@pytest.mark.slow
def test_both_sides_of_a_comparison_run_on_the_same_nodes(rota, tmp_path):
    suite, hosts = write_suite(tmp_path, "first"), write_hosts(tmp_path, {"hopper": pool(2)})
    done = benchgate("ab", "SIDE=a", "SIDE=b", suite, "--hosts", hosts, "--looks", 1, "--json")
    assert {case["host"] for case in done.json["cases"]} == {"n1", "n2"}
    assert not {case["verdict"] for case in done.json["cases"]} & {"new", "missing"}
    assert {node.name for nodes in rota.granted.values() for node in nodes} == {"n1", "n2"}


@pytest.mark.parametrize(("gpu", "outcome"), [("0", "pass"), ("1", "inconclusive")])
def test_sides_that_were_granted_different_gpus_of_a_node_do_not_pass(rota, tmp_path, gpu, outcome):
    hosts = write_hosts(tmp_path, {"hopper": pool(["n1"]) | {"devices": "gpu"}})
    suite = write_suite(tmp_path, "kernel_launch", launches=8)
    plan = running.plan_run(running.RunRequest(suite=str(suite), hosts=hosts))
    with Store.open() as store:
        policy = AB(store, Experiment.of(plan, kind="ab", sides=("SIDE=a", "SIDE=b"))).begin(plan)
        for run_id, gpus in zip(policy.runs(), ("0", gpu), strict=True):
            for job in store.jobs(run_id):
                machine = Machine({case.name: 100 for case in job.job.cases}, gpus)
                store.record(job.id, machine.log(job.host, job.job))
        verdict = policy.conclude()
    assert verdict.outcome == outcome, [*map(str, verdict.findings)]


def test_a_node_that_is_granted_but_never_starts_its_job_fails_a_sweep(rota, tmp_path):
    rota.names[:] = ["n1", "n2"]
    rota.waits["n2"] = Queued("no space left on device", stalled=True)
    done = run(tmp_path, {"hopper": pool("all", queue_s=0.1)})
    assert (done.code, statuses(done.json)) == (1, {("n1", "first"): "ok", ("n2", "first"): "missing"})


@pytest.mark.parametrize("command", ["run", "nightly"])
def test_a_pools_own_suite_keeps_its_limits_on_the_node_that_it_gets(rota, tmp_path, command):
    limit = {"overrides": [{"metric": "time", "at_most": "0.001us", "host": "n2"}]}
    strict = write_suite(tmp_path / "strict", "first", name="strict", tolerances=limit)
    lax = write_suite(tmp_path / "lax", "first", name="lax")
    hosts = {"hopper": pool(2) | {"suite": str(strict)}, "here": {"suite": str(lax)}}
    done = benchgate(command, "--hosts", write_hosts(tmp_path, hosts))
    assert (done.code, "n2" in done.out, "0.001" in done.out) == (1, True, True), done.out + done.err
    with Store.open() as store:
        assert [rule.host for rule in store.tolerances("latest").overrides if rule.is_limit] == ["n2"]


def begun(store, tmp_path, nodes, *cases):
    hosts = write_hosts(tmp_path, {"hopper": pool(nodes) | {"env": {"SIGNALS": str(tmp_path)}}})
    request = running.RunRequest(suite=str(write_suite(tmp_path, *cases)), hosts=hosts)
    return running.begin_run(store, "r", running.plan_run(request))


async def placed(store, job):
    async with open_launcher(Destination.of(job).host) as launcher:
        return await placement.allocated(store, job, launcher, print)


def preempted(rota, store, tmp_path, jobs):
    """Takes the first job's node away while it is in the case `held`. Gives each job's state."""

    async def scenario():
        runs = asyncio.gather(*(running.run_job(store, job) for job in jobs))
        while not (tmp_path / "waiting").exists() or not store.jobs("r")[0].seconds:
            await asyncio.sleep(0.05)
        rota.interruptions[jobs[0].id] = Interruption("preempted", again=True)
        cut_power(jobs[0], below=tmp_path)
        (tmp_path / "gate").touch()
        return await asyncio.wait_for(runs, 120)

    return asyncio.run(scenario())


def test_a_crash_before_a_preemption_is_not_run_again(rota, tmp_path):
    with Store.open() as store:
        jobs = begun(store, tmp_path, 1, {"name": "faulty", "set": {"fault": "segfault"}}, "first", "held")
        assert preempted(rota, store, tmp_path, jobs) == ["lost"]
    assert {result.case: result.status for result in stored().results}["faulty[fault=segfault]"] == "error"


@pytest.mark.slow
def test_a_team_that_loses_one_node_is_run_again_as_a_whole(rota, tmp_path):
    joint = {"name": "collective", "set": {"across": "group", "op": "all_reduce", "bytes": 4096, "steps": 5}}
    with Store.open() as store:
        jobs = begun(store, tmp_path, 2, "first", "held", joint)
        assert preempted(rota, store, tmp_path, jobs) == ["complete", "complete"]
        assert [Destination.of(job).requeues for job in store.jobs("r")] == [1, 1]
    assert {result.status for result in stored().results} == {"ok"}


def test_a_job_that_ends_while_its_peer_is_between_node_and_queue_is_run_again_too(rota, tmp_path):
    joint = {"name": "collective", "set": {"across": "group", "op": "all_reduce", "bytes": 4096}}

    async def scenario(store, jobs):
        lost, ended = [await placed(store, job) for job in jobs]
        async with open_launcher(Destination.of(ended).host) as launcher:
            asking = asyncio.create_task(placement.team_interruption(store, ended, launcher, ended=True))
            await asyncio.wait([asking], timeout=1)
            placement.requeue(store, lost)
            return await asking

    with Store.open() as store:
        assert asyncio.run(scenario(store, begun(store, tmp_path, 2, joint))).again


def test_a_late_job_does_not_move_one_of_its_claim_back_to_the_node_that_it_lost(rota, tmp_path):
    with Store.open() as store:
        early, late = begun(store, tmp_path, 2, "first")
        moved = asyncio.run(placed(store, placement.requeue(store, asyncio.run(placed(store, early)))))
        assert (moved.host, asyncio.run(placed(store, late)).host) == ("n3", "n2")
        assert [job.host for job in store.jobs("r")] == ["n3", "n2"]


def test_a_claim_that_its_scheduler_has_forgotten_asks_for_the_same_nodes(rota, tmp_path):
    with Store.open() as store:
        finished, resumed = begun(store, tmp_path, 2, "first")
        assert asyncio.run(running.run_job(store, finished)) == "complete"
        rota.granted.clear()
        rota.released.clear()
        assert asyncio.run(running.run_job(store, resumed)) == "complete"
    assert (set(stored().hosts), rota.released) == ({"n1", "n2"}, [finished.id, resumed.id])


@pytest.mark.parametrize("waits", [{}, {"n1": "Resources"}])
def test_a_job_that_is_stopped_just_before_its_submission_gives_its_node_back(rota, tmp_path, waits):
    rota.waits, allocate = waits, rota.allocate
    with Store.open() as store:
        (job,) = begun(store, tmp_path, 1, "first")
        rota.allocate = lambda claim: (store.close_job(job.id, "cancelled", "stopped"), allocate(claim))[1]
        assert asyncio.run(asyncio.wait_for(running.run_job(store, job), 30)) == "cancelled"
    assert (rota.released, (tmp_path / "calls").exists()) == ([job.id], False)


def test_a_release_keeps_the_nodes_that_it_may_and_draws_with_an_image_that_exists(
    rota, tmp_path, monkeypatch
):
    project, images, allocate = Project(tmp_path, hosts=["hopper"]), set(), RotaLauncher.allocate
    monkeypatch.setattr(
        RotaLauncher, "allocate", lambda it, *a: images.add(it._host.image) or allocate(it, *a)
    )

    def nodes(count, **settings):
        project.hosts["hopper"] |= pool(count, **settings) | {"image": "stack"}
        project.update(baseline={"images": {"stack": "stack:1"}}, candidate={"images": {"stack": "stack:2"}})
        with Store.open() as store:
            return list(events.read(store, freezing.register(store, project.path, "me")).plan.targets)

    assert nodes(2) == nodes(2, queue_s=5) == ["n1", "n2"]
    assert (nodes(2, exclude="n1"), images) == (["n2", "n3"], {"stack:1"})


@pytest.mark.parametrize(
    ("scheduler", "change", "counts"),
    [
        ("slurm", {"queue_s": 9, "qos": "high", "time_limit": 30, "exclude": "n9"}, True),
        ("slurm", {"gpus": 2}, False),
        ("slurm", {"exclusive": False}, False),
        ("kubernetes", {"kubeconfig": "other", "keep_s": 9, "selector": {"a": "b"}}, True),
        ("kubernetes", {"volumes": {"/models": {"emptyDir": {}}}}, False),
    ],
)
def test_a_releases_results_stop_counting_when_its_pool_gives_them_other_means(
    tmp_path, scheduler, change, counts
):
    project, setups = Project(tmp_path, hosts=["hopper"]), set()
    for settings in ({}, change):
        project.hosts["hopper"] |= {scheduler: {"nodes": ["n1"], **settings}, "image": "stack:1"}
        project.update()
        with Store.open() as store:
            plan = events.read(store, freezing.register(store, project.path, "me")).plan
        setups |= {plan.setup(cell) for cell in plan.jobs}
    assert len(setups) == (1 if counts else 2)


@pytest.mark.parametrize(("granted", "cause"), [("1", "granted only 1"), ("3", "finds 2 of the 3")])
def test_a_job_refuses_other_gpus_than_were_granted(monkeypatch, granted, cause):
    monkeypatch.setenv(GRANTED_GPUS, granted)
    with pytest.raises(NoDevice, match=cause):
        devices.select(Job(id="a", cases=()), [Device(f"gpu{number}", "gpu", "H100") for number in (0, 1)])


def test_info_leaves_an_excluded_node_alone(rota, tmp_path):
    hosts = write_hosts(tmp_path, {"hopper": pool(["n1", "n2"], exclude="n1")})
    assert [host["host"] for host in benchgate("info", "--hosts", hosts, "--json").json["hosts"]] == ["n2"]


def test_doctor_looks_at_a_node_of_the_pool(rota, tmp_path):
    done = benchgate("doctor", "--hosts", write_hosts(tmp_path, {"hopper": pool(3)}), "--json")
    checks = {check["name"]: check for check in done.json["hosts"][0]["checks"]}
    assert (checks["scheduler"]["found"], checks["python"]["status"]) == ("it granted n1", "ok")


def test_an_unknown_launcher_is_refused(rota, tmp_path):
    done = run(tmp_path, {"hopper": {"launcher": {"name": "rotas"}}})
    assert (done.code, "no installed package has a launcher 'rotas'" in done.err) == (2, True)


def test_a_tolerance_cannot_name_a_pool_in_place_of_its_nodes(rota, tmp_path):
    suite = write_suite(tmp_path, "first", tolerances={"overrides": [{"host": "hopper", "tolerance": "9%"}]})
    done = benchgate("run", suite, "--hosts", write_hosts(tmp_path, {"hopper": pool(1)}))
    assert (done.code, "hopper is a pool" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (pool(0), "expected all, a number"),
        (pool(True), "expected all, a number"),
        (pool([]), "expected all, a number"),
        (pool(["n[1-4]"]), "each node's name"),
        (pool(1) | {"devices": [0]}, "the scheduler chooses"),
        (pool(1) | {"address": "a"}, "neither `address`"),
        ({"node": "n1"}, "scheduler's `nodes`"),
        ({"launcher": None}, "give a value"),
    ],
)
def test_a_bad_pool_is_refused(tmp_path, entry, cause):
    with pytest.raises(InputError, match=cause):
        load_hosts(write_hosts(tmp_path, {"hopper": entry}))
