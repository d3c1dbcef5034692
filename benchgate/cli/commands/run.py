from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from benchgate.cli import gating, judging, measuring
from benchgate.cli.hosts import HostsOption, OnlyOption
from benchgate.cli.output import Exit, JsonFlag, console, print_json
from benchgate.errors import InputError

if TYPE_CHECKING:
    from benchgate.running import RunPlan
    from benchgate.store import Store, StoredJob


def command(
    suite: measuring.SuiteArgument = None,
    hosts: HostsOption = None,
    only: OnlyOption = None,
    include: measuring.IncludeOption = None,
    exclude: measuring.ExcludeOption = None,
    level: measuring.LevelOption = None,
    launches: measuring.LaunchesOption = None,
    axes: measuring.AxesOption = None,
    provider: measuring.ProviderOption = None,
    timer: Annotated[str | None, typer.Option(help="cupti, events or host.")] = None,
    cache: Annotated[str | None, typer.Option(help="cold or hot.")] = None,
    tag: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Label the run.")] = None,
    name: Annotated[str, typer.Option(help="A name to find the run by.")] = "",
    no_store: measuring.NoStoreFlag = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the cases; run nothing.")] = False,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Attach to a run whose controller went away.")
    ] = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="BASE", help="Judge it by a run, file or pinned baseline. Repeat to pool."),
    ] = None,
    last: Annotated[int, typer.Option(min=1, help="Pool this many runs of history, ending with BASE.")] = 1,
    tolerance: judging.ToleranceOption = None,
    ceiling: gating.CeilingOption = None,
    looks: gating.LooksOption = gating.LOOKS,
    budget: gating.BudgetOption = gating.BUDGET_S,
    style: judging.FormatOption = judging.Format.TEXT,
    as_json: JsonFlag = False,
) -> None:
    """Measure a suite on this machine or on a fleet."""
    from benchgate import running

    fields = {
        "suite": suite,
        "hosts": hosts,
        "only": only,
        "include": include,
        "exclude": exclude,
        "level": level,
        "launches": launches,
        "set": measuring.sweeps(axes, provider),
        "options": {"timer": timer, "cache": cache} if timer or cache else None,
        "tags": dict(measuring.pair("--tag", text) for text in tag or ()) or None,
        "name": name or None,
    }
    judged = tolerance or ceiling or style != judging.Format.TEXT
    if not against and (judged or (last, looks, budget) != (1, gating.LOOKS, gating.BUDGET_S)):
        raise InputError("--last, --tolerance, --ceiling, --looks, --budget and --format need --against")
    if resume is not None:
        if no_store or dry_run or against or any(value is not None for value in fields.values()):
            raise InputError("--resume goes on with a run as it was planned, and takes no option but --json")
        with measuring.open_store(keep=True) as store:
            run_id = store.load_run(resume).id
            raise typer.Exit(_measure(store, run_id, store.jobs(run_id), keep=True, as_json=as_json))
    plan = measuring.plan(fields)
    if dry_run:
        _print_plan(plan, as_json)
        return
    measuring.require_addresses(plan)
    if against:
        from benchgate.cli.watching import watching
        from benchgate.gate.against import run_against
        from benchgate.gate.settling import Budget
        from benchgate.verdicts.inputs import load_baseline

        gating.require_one_format(as_json, style)
        limits = gating.tolerances_for(plan, tolerance, ceiling)
        # Before the run begins, so that `latest` is the one before it.
        base = [run for source in against for run in load_baseline(source, last).runs]
        with measuring.open_store(keep=not no_store) as store:
            run_id = running.new_run_id()
            console(stderr=True).print(f"Run {run_id}")
            with watching() as progress:
                settled, partial = run_against(
                    store, run_id, plan, base, limits, Budget(looks, budget), progress
                )
            more = {"partial": partial}
            raise gating.conclude(store, settled, more, keep=not no_store, as_json=as_json, style=style)
    with measuring.open_store(keep=not no_store) as store:
        run_id = running.new_run_id()
        jobs = running.begin_run(store, run_id, plan)
        raise typer.Exit(_measure(store, run_id, jobs, keep=not no_store, as_json=as_json))


def _measure(store: Store, run_id: str, jobs: Sequence[StoredJob], *, keep: bool, as_json: bool) -> Exit:
    from benchgate.cli.watching import watching
    from benchgate.running.foreground import run_jobs

    console(stderr=True).print(f"Run {run_id}")
    with watching() as progress:
        uninterrupted = run_jobs(store, jobs, progress)
    # Whoever interrupts a run wants the terminal back, and a fleet's report takes seconds.
    problems = _print_outcome(store, run_id, with_report=keep and uninterrupted, as_json=as_json)
    if not uninterrupted:
        return Exit.INTERRUPTED
    return Exit.FAILED if problems else Exit.PASSED


def _print_outcome(store: Store, run_id: str, *, with_report: bool, as_json: bool) -> list[str]:
    from benchgate.report import write_report
    from benchgate.report.rows import result_rows
    from benchgate.report.terminal import print_run

    run = store.load_run(run_id)
    report = write_report(store, run_id) if with_report else None
    if as_json:
        print_json({"run": run_id, "problems": run.problems(), "report": report, "results": result_rows(run)})
    else:
        print_run(run, console())
        if report:
            console().print(f"Report: {report}", soft_wrap=True)
    return run.problems()


def _print_plan(plan: RunPlan, as_json: bool) -> None:
    from rich.table import Table

    cases = [
        {"host": host, "case": case.name, "provider": case.provider, "kinds": case.kinds}
        | {"launches": len(work.job.launches)}
        for host, (_, work) in plan.work.items()
        for case in work.job.cases
    ]
    if as_json:
        print_json({"cases": cases, "quarantined": plan.quarantined})
        return
    table = Table("Host", "Case", "Provider", "On", "Launches", box=None, pad_edge=False)
    for host, (_, work) in plan.work.items():
        for case in work.job.cases:
            table.add_row(host, case.name, case.provider, ", ".join(case.kinds), str(len(work.job.launches)))
    console().print(table)
    for host, reason in plan.quarantined.items():
        console().print(f"{host} is quarantined: {reason}")
