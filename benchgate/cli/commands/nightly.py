"""`benchgate nightly`."""

import contextlib
from dataclasses import replace
from typing import Annotated

import typer

from benchgate import running, settings
from benchgate.cli import experiments, measuring, options, project
from benchgate.cli.output import warn
from benchgate.cli.run_output import RunOutput
from benchgate.cli.verdict_output import VerdictOutput
from benchgate.errors import InputError
from benchgate.experiments import notifications
from benchgate.experiments.baselines import NIGHTLY
from benchgate.experiments.nightly import begin_night, fail_night
from benchgate.fleet.draining import parse_share
from benchgate.settings import ROUNDS
from benchgate.store import Store, StoreError


def nightly(
    suite: Annotated[
        str | None,
        typer.Argument(
            help="A built-in suite, a suite file or a Python file. Default: core. "
            f"With neither this nor --hosts: {project.SUITE} and {project.HOSTS} of the working folder."
        ),
    ] = None,
    *,
    choice: measuring.Choice,
    baseline: Annotated[
        str | None,
        typer.Option(
            envvar="BENCHGATE_BASELINE", help="A pinned baseline, run or file. Default: recent nights."
        ),
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="Send new findings to this webhook or Apprise URL. Default: BENCHGATE_NOTIFY."
        ),
    ] = None,
    drain: Annotated[
        str | None,
        typer.Option(
            metavar="SHARE", help="Drain nodes that are bad twice, up to this share of a pool: 10%."
        ),
    ] = None,
    tag: options.TagOption = None,
    looks: options.LooksOption = ROUNDS,
    budget: options.BudgetOption = settings.NIGHTLY_BUDGET_S,
    resume: options.ResumeOption = None,
    output: RunOutput,
    printing: VerdictOutput,
) -> None:
    """Measure and judge one night of a suite, as the nightly DAG does. It feeds the suite's history."""
    channels = notifications.channels_of(notify or settings.notify_urls())
    with Store.open() as store:
        try:
            if resume is not None:
                experiments.require_alone(suite or tag or drain or choice != measuring.Choice())
                raise typer.Exit(experiments.resume(resume, output, printing))
            run_id = running.new_run_id()
            try:
                if suite is None and choice.hosts is None:
                    suite, hosts = project.found_files()
                    choice = replace(choice, hosts=hosts)
                    project.require_one_suite(suite, hosts)
                plan = choice.plan(suite, tags=options.tags(tag), name=NIGHTLY, in_history=True)
                measuring.require_addresses(plan)
                output = output.over(plan)
                fields = {"run": run_id, "rounds": looks, "budget_s": budget, "channels": tuple(channels)}
                fields |= {} if drain is None else {"drain_pct": parse_share(drain)}
                experiment = begin_night(store, plan, (baseline or "").strip(), **fields).experiment
            except InputError as error:
                if not isinstance(error, StoreError):
                    fail_night(store, run_id, suite, str(error), list(channels))
                raise
            raise typer.Exit(experiments.carry_out(store, experiment, output, printing, keep=True))
        finally:
            with contextlib.suppress(StoreError):
                warn(*notifications.deliver(store, channels))
