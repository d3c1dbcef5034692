"""What the commands that measure share: running an experiment to its end, and telling how it ended."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from benchgate.cli.output import Exit, console, print_json, say, warn
from benchgate.cli.run_output import RunOutput
from benchgate.cli.verdict_output import Format, VerdictOutput, exit_status
from benchgate.errors import InputError
from benchgate.experiments import terminal
from benchgate.experiments.bisection import Bisecting
from benchgate.experiments.engine import Policy
from benchgate.experiments.experiment import Experiment
from benchgate.experiments.policies import policy_of
from benchgate.model import Run
from benchgate.model.verdicts import Verdict
from benchgate.report import cases, write_report
from benchgate.report.rows import host_rows, result_rows
from benchgate.report.terminal import print_failures, print_run
from benchgate.report.views import bisection as bisection_view
from benchgate.report.views import verdict as view
from benchgate.store import Store

T = TypeVar("T")


def carry_out(
    store: Store, experiment: Experiment, output: RunOutput, printing: VerdictOutput, *, keep: bool
) -> Exit:
    """From wherever it stands, so this both runs a new experiment and resumes an old one."""
    policy = policy_of(store, experiment)
    if isinstance(policy, Bisecting):
        found, stopped = _drive(store, policy, policy.conclude, experiment.run, output)
        status = printing.judge(bisection_view, found)
        return Exit.INTERRUPTED if stopped else status

    def conclude(stopped: bool) -> tuple[Verdict | None, Run, Path | None]:
        verdict = policy.conclude(stopped)
        report = write_report(store, experiment.run) if keep and (verdict or not stopped) else None
        return verdict, store.load_run(experiment.run), report

    (verdict, run, report), stopped = _drive(store, policy, conclude, experiment.run, output)
    status = _tell(store, experiment, output.arranged(run), verdict, report, output, printing)
    return Exit.INTERRUPTED if stopped else status


def _drive(
    store: Store, policy: Policy, conclude: Callable[[bool], T], run_id: str, output: RunOutput
) -> tuple[T, bool]:
    """The policy's conclusion, and whether a signal stopped it."""
    with output.progress(run_id) as progress:
        stopped = not terminal.patiently(lambda: terminal.drive(store, policy, progress), progress, run_id)
        return terminal.patiently(lambda: conclude(stopped), progress, run_id), stopped


def _tell(
    store: Store,
    experiment: Experiment,
    run: Run,
    verdict: Verdict | None,
    path: Path | None,
    output: RunOutput,
    printing: VerdictOutput,
) -> Exit:
    def as_json() -> Mapping[str, Any]:
        judged = view.as_json(verdict) if verdict else {"problems": [*map(str, run.problems())]}
        return {**judged, "run": run.id, "report": path, "hosts": host_rows(run), "results": result_rows(run)}

    is_night = experiment.kind == "night" and printing.style == Format.TEXT
    if verdict and is_night and not (printing.as_json or output.quiet):
        from benchgate.cli.night_output import print_night

        print_night(run, verdict)
    elif verdict and (experiment.kind != "limited" or printing.as_json):
        printing.show(as_json, lambda: (view.briefly if is_night else view.as_pages)(verdict))
    elif printing.as_json:
        print_json(as_json())
    else:
        (print_failures if output.quiet else print_run)(run, console(), verdict)
    if path and not printing.as_json and (verdict or not output.quiet):
        say(f"Report: {path}", stderr=printing.style != Format.TEXT)
    output.write_files(store, run)
    if verdict is None:
        warn(*experiment.check_patterns(run))
        return {"passed": Exit.PASSED, "inconclusive": Exit.INCONCLUSIVE}.get(cases.outcome(run), Exit.FAILED)
    if unjudged := [problem.text for problem in verdict.problems if problem.code == "bad_input"]:
        raise InputError(unjudged[0])
    if verdict.outcome != "fail" and verdict.has("not_set_up"):
        raise InputError(next(str(problem) for problem in verdict.problems if problem.code == "not_set_up"))
    return exit_status(verdict.outcome)


def require_alone(other_options: object) -> None:
    if other_options:
        raise InputError("--resume goes on with a run as it was planned, and takes no option but for output")


def resume(reference: str, output: RunOutput, printing: VerdictOutput) -> Exit:
    output.check()
    with Store.open() as store:
        experiment = Experiment.load(store, reference)
        with output.progress(None) as progress:
            terminal.patiently(
                lambda: terminal.reattach(store, experiment, progress), progress, experiment.run
            )
        return carry_out(store, experiment, output, printing, keep=True)
