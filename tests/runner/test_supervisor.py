import signal
from dataclasses import replace

import psutil
import pytest

from benchgate.eventlog import events
from benchgate_runner.options import Options
from benchgate_runner.protocol import STOP_FILE, Case, Notice
from benchgate_runner.supervisor.log import EventLog
from tests.support.fleet import wait_for
from tests.support.jobs import JobFolder, leaping_clock

PLUGIN = """
def note(inputs, name, text):
    inputs.cache.mkdir(exist_ok=True)
    with open(inputs.cache / name, "a") as file:
        print(text, file=file)

@benchmark(providers=["numpy"], fault=["none"])
def planted(inputs, fault):
    note(inputs, "pids", os.getpid())
    x = inputs.random_array(100)
    if fault == "segfault":
        ctypes.string_at(0)
    if fault in ("hang", "hang apart"):
        worker = subprocess.Popen(["sleep", "600"], start_new_session=fault == "hang apart")
        note(inputs, "hanging", f"{os.getpid()} {worker.pid}")
        time.sleep(600)
    if fault == "memory":
        np.empty(2**60, np.uint8)
    if fault == "killed":
        os.kill(os.getpid(), 9)
    if fault == "exit":
        sys.exit(0)
    if fault == "absent":
        import no_such_library
    if fault == "broken":
        import numpy.no_such_part
    if fault == "lacking":
        (inputs.cache / "half_installed.py").write_text("import its_dependency")
        sys.path.append(str(inputs.cache))
        import half_installed
    if fault == "declined":
        raise Unsupported("not on a Tuesday")
    return Workload(lambda: x + x + (fault == "wrong"), lambda: 2 * x)

class Plan:
    __str__ = lambda self: "plan 7"

@benchmark(providers=["numpy"])
def annotated(inputs):
    loss = Metric("loss", "ratio", "lower", np.float32(0.5), gated=False)
    return Workload(lambda: np.ones(3), lambda: np.ones(3), metrics=[loss], detail={"plan": Plan()})

@benchmark(providers=["numpy"])
def searched(inputs):
    def build(name, pause):
        note(inputs, "built", name)
        return lambda: time.sleep(pause) or np.ones(3)
    field = {"slow": lambda: build("slow", 0.03), "fast": lambda: build("fast", 0)}
    return Workload(best_of(field), lambda: np.ones(3))
"""


def planted(fault, **options):
    return Case("planted", "numpy", {"fault": fault}, options=Options(max_samples=10, **options))


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def hanging_pids(root):
    file = root / "cache" / "hanging"
    return wait_for(lambda: file.exists() and file.read_text().split())


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_a_fault_costs_its_own_case_only(tmp_path, start_method):
    expected = {
        "wrong": ("incorrect", "differs from the reference"),
        "segfault": ("error", "SIGSEGV"),
        "hang": ("timeout", "no result within 2 s"),
        "memory": ("error", "MemoryError"),
        "killed": ("error", "for want of memory"),
        "exit": ("error", "exited with status 0"),
        "absent": ("unsupported", "no_such_library is not installed"),
        "broken": ("error", "numpy.no_such_part"),
        "lacking": ("error", "its_dependency"),
        "declined": ("unsupported", "not on a Tuesday"),
    }
    cases = [planted(fault, timeout_s=2 if fault == "hang" else 60) for fault in expected] + [planted("none")]
    prelude = f"from benchgate_runner.supervisor import child; child.START_METHOD = {start_method!r}"
    folder = JobFolder(tmp_path, cases, PLUGIN, launches=(0, 1)).run(prelude)

    for index, (status, cause) in enumerate(expected.values()):
        (result,) = folder.measured(index)
        assert (result["status"], result["metrics"]) == (status, [])
        assert cause in result["reason"]
    assert [result["status"] for result in folder.measured(len(expected))] == ["ok", "ok"]
    assert folder.ending == ("complete", "")
    assert "in planted" in (folder.path / "artifacts" / "cpu.log").read_text()


def test_each_launch_is_one_fresh_process_for_all_its_cases(tmp_path):
    folder = JobFolder(tmp_path, [planted("none"), planted("none", seed=1)], PLUGIN, launches=(4, 5, 6)).run()
    pids = (tmp_path / "cache" / "pids").read_text().split()
    assert pids[0::2] == pids[1::2]
    assert len(set(pids)) == 3
    assert [result["launch"] for result in folder.measured(1)] == [4, 5, 6]


def test_a_case_that_must_be_alone_shares_no_process(tmp_path):
    JobFolder(
        tmp_path, [planted("none"), replace(planted("none"), alone=True), planted("none")], PLUGIN
    ).run()
    assert len(set((tmp_path / "cache" / "pids").read_text().split())) == 3


def test_a_benchmarks_own_types_reach_the_log_as_plain_values(tmp_path):
    (result,) = JobFolder(tmp_path, [Case("annotated", "numpy")], PLUGIN).run().measured(0)
    assert (result["metrics"][-2]["value"], result["detail"]["plan"]) == (0.5, "plan 7")


def test_a_name_that_is_not_utf8_does_not_damage_the_log(tmp_path):
    log = EventLog(tmp_path / "log")
    log.write(Notice("cannot read caf\udce9 or café\u2028🙂"))
    log.close()
    found = events.read((tmp_path / "log").read_bytes())
    assert (found.damage, found.events[0][1]) == ([], Notice("cannot read caf? or café\u2028🙂"))


def test_only_the_first_launch_searches(tmp_path):
    folder = JobFolder(tmp_path, [Case("searched", "numpy")], PLUGIN, launches=(0, 1)).run()
    assert [result["detail"]["search"]["winner"] for result in folder.measured(0)] == ["fast", "fast"]
    assert (tmp_path / "cache" / "built").read_text().split() == ["slow", "fast", "fast"]


@pytest.mark.parametrize("how", ["file", "signal", "deadline"])
def test_a_stop_keeps_finished_results_and_leaves_no_process(tmp_path, how):
    folder = JobFolder(tmp_path, [planted("none"), planted("hang apart")], PLUGIN, deadline_s=600)
    runner = folder.start(leaping_clock(tmp_path / "late", 600))
    pids = hanging_pids(tmp_path)
    if how == "file":
        (folder.path / STOP_FILE).touch()
    if how == "signal":
        runner.send_signal(signal.SIGTERM)
    if how == "deadline":
        (tmp_path / "late").touch()
    assert runner.wait(120) == 0

    assert folder.ending[0] == ("deadline" if how == "deadline" else "cancelled")
    assert [result["case"] for result in folder.events("measured")] == [0]
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_launch_and_its_children_die_with_a_killed_runner(tmp_path):
    runner = JobFolder(tmp_path, [planted("hang")], PLUGIN).start()
    pids = hanging_pids(tmp_path)
    runner.kill()
    runner.wait()
    wait_for(lambda: not any(map(is_running, pids)))


def test_a_job_started_twice_runs_once(tmp_path):
    folder = JobFolder(tmp_path, [planted("none")], PLUGIN).run().run()
    assert len(folder.events("measured")) == 1


def test_a_file_that_cannot_be_loaded_spares_the_built_in_cases(tmp_path):
    gemm = Case("gemm", "numpy", {"dtype": "fp32", "size": 32})
    folder = JobFolder(tmp_path, [planted("none"), gemm], "raise OSError('no licence')").run()
    assert "job.py could not be loaded: OSError: no licence" in folder.measured(0)[0]["reason"]
    assert folder.measured(1)[0]["status"] == "ok"


def test_a_job_of_another_format_fails_with_the_reason(tmp_path):
    folder = JobFolder(tmp_path, [])
    (folder.path / "job.json").write_text('{"version": 99}')
    ending, reason = folder.run().ending
    assert ending == "failed"
    assert "job format 99" in reason
