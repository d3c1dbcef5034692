"""The commands that run an experiment."""

from typing import Annotated

import typer

from benchgate import running
from benchgate.cli import experiments, measuring, options
from benchgate.cli.output import console, print_json, say
from benchgate.cli.run_output import RunOutput
from benchgate.cli.verdict_output import Format, VerdictOutput
from benchgate.errors import InputError
from benchgate.experiments.baselines import Baseline
from benchgate.experiments.comparing import AB, Against, Limited
from benchgate.experiments.experiment import Experiment, Search
from benchgate.experiments.sides import Side
from benchgate.report.terminal import option_text, print_columns
from benchgate.running import RunPlan
from benchgate.settings import BUDGET_S, ROUNDS
from benchgate_runner.options import Options


def run(
    suite: options.SuiteArgument = None,
    *,
    choice: measuring.Choice,
    tag: options.TagOption = None,
    name: options.NameOption = "",
    no_store: options.NoStoreFlag = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List the cases and their options; run nothing.")
    ] = False,
    resume: options.ResumeOption = None,
    output: RunOutput,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="BASE", help="Judge it by a run, file or pinned baseline. Repeat to pool."),
    ] = None,
    last: options.LastOption = 1,
    tolerance: options.ToleranceOption = None,
    ceiling: options.CeilingOption = None,
    looks: options.LooksOption = ROUNDS,
    budget: options.BudgetOption = BUDGET_S,
    printing: VerdictOutput,
) -> None:
    """Measure a suite on this machine or on a fleet."""
    judged = tolerance or ceiling or (last, looks, budget) != (1, ROUNDS, BUDGET_S)
    if resume is not None:
        experiments.require_alone(
            suite or tag or name or no_store or dry_run or against or judged or choice != measuring.Choice()
        )
        raise typer.Exit(experiments.resume(resume, output, printing))
    if not against and (judged or printing.style != Format.TEXT):
        raise InputError("--last, --tolerance, --ceiling, --looks, --budget and --format need --against")

    plan = choice.plan(suite, tags=options.tags(tag), name=name)
    output = output.over(plan)
    baselines = tuple(
        Baseline.named(source, last, plan.header("")) for source in against or () if not dry_run
    )
    fields = {
        "kind": "against" if against else "limited" if plan.tolerances.has_limits else "run",
        "baselines": baselines,
        "rounds": looks,
        "budget_s": budget,
    }
    experiment = Experiment.of(plan, tolerance, ceiling, **fields)
    if dry_run:
        _print_plan(plan, printing.as_json)
        return
    measuring.require_addresses(plan)
    with measuring.open_store(keep=not no_store) as store:
        if experiment.kind != "run":
            (Against if against else Limited)(store, experiment).begin(plan)
        else:
            running.begin_run(store, experiment.run, plan, experiment.to_json())
        raise typer.Exit(experiments.carry_out(store, experiment, output, printing, keep=not no_store))


def _print_plan(plan: RunPlan, as_json: bool) -> None:
    planned = [
        (name, host, work, case) for name, (host, work) in plan.work.items() for case in work.job.cases
    ]
    if as_json:
        cases = [
            {"host": name, "case": case.name, "provider": case.provider, "kinds": case.kinds}
            | {"devices": host.devices, "launches": len(work.job.launches), "options": vars(case.options)}
            for name, host, work, case in planned
        ]
        print_json({"cases": cases, "quarantined": plan.quarantined, "uncovered": plan.uncovered})
        return
    lines = [["Host", "Case", "Provider", "On", "Launches", "Options"]]
    for name, host, work, case in planned:
        gpus = "gpu" + (f" {','.join(host.devices)}" if isinstance(host.devices, tuple) else "")
        kinds = ", ".join(gpus if kind == "gpu" else kind for kind in case.kinds)
        changed = " ".join(f"{key}={option_text(value)}" for key, value in case.options.changed().items())
        lines.append([name, case.name, case.provider, kinds, str(len(work.job.launches)), changed])
    print_columns(lines, console())
    defaults = (
        f"{key}={option_text(value)}" for key, value in vars(Options()).items() if value not in (None, ())
    )
    say("", f"Options that a case does not show: {' '.join(defaults)}")
    say(*(f"{name} is quarantined: {reason}" for name, reason in plan.quarantined.items()))
    say(*(f"{name} is not covered: {reason}" for name, reason in (plan.uncovered | plan.lost).items()))


def ab(
    a: Annotated[str, typer.Argument(help=f"The baseline. {options.SIDE_HELP}")],
    b: Annotated[str, typer.Argument(help="The candidate, written the same way.")],
    suite: options.SuiteArgument = None,
    *,
    choice: measuring.Choice,
    tag: options.TagOption = None,
    name: options.NameOption = "",
    tolerance: options.ToleranceOption = None,
    ceiling: options.CeilingOption = None,
    looks: options.LooksOption = ROUNDS,
    budget: options.BudgetOption = BUDGET_S,
    no_store: options.NoStoreFlag = False,
    printing: VerdictOutput,
) -> None:
    """Measure two images, environments or commits in turn on the same hosts, and say if B is worse."""
    sides = Side.parse(a).text, Side.parse(b).text
    plan = choice.plan(suite, tags=options.tags(tag), name=name)
    measuring.require_addresses(plan)
    experiment = Experiment.of(
        plan, tolerance, ceiling, kind="ab", sides=sides, rounds=looks, budget_s=budget
    )
    with measuring.open_store(keep=not no_store) as store:
        AB(store, experiment).begin(plan)
        raise typer.Exit(experiments.carry_out(store, experiment, RunOutput(), printing, keep=not no_store))


@options.with_groups(without=["include", "cases"])
def bisect(
    images: Annotated[
        list[str], typer.Argument(help=f"A range git:OLD..NEW, or sides, oldest first. {options.SIDE_HELP}")
    ],
    *,
    case: Annotated[str, typer.Option(metavar="GLOB", help="The case that got slower.")] = "*",
    suite: options.SuiteOption = None,
    choice: measuring.Choice,
    tolerance: options.ToleranceOption = None,
    looks: options.LooksOption = ROUNDS,
    budget: options.BudgetOption = BUDGET_S,
    no_store: options.NoStoreFlag = False,
    printing: VerdictOutput,
) -> None:
    """Find the first of some images or commits in which a case is slower than in the first."""
    search = Search.of(images)
    plan = choice.plan(suite, include=[case])
    measuring.require_addresses(plan)
    if len(plan.work) != 1:
        raise InputError(f"a bisection takes one host, not {len(plan.work)}; name it with --only")
    fields = {
        "run": search.run_of(len(search.sides) - 1),
        "search": search,
        "rounds": looks,
        "budget_s": budget,
    }
    experiment = Experiment.of(plan, tolerance, None, kind="ab", **fields)
    with measuring.open_store(keep=not no_store) as store:
        raise typer.Exit(experiments.carry_out(store, experiment, RunOutput(), printing, keep=not no_store))
