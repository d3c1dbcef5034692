"""The commands that judge what is already measured."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from benchgate import sources
from benchgate.analysis import peers
from benchgate.cli import options
from benchgate.cli.output import SOURCE_HELP, warn
from benchgate.cli.verdict_output import VerdictOutput
from benchgate.errors import InputError
from benchgate.experiments.baselines import Baseline
from benchgate.experiments.judging import Limits, changes_of, compare_sources, load_baseline
from benchgate.grouping import grouped
from benchgate.model.records import in_bulk
from benchgate.model.tolerances import Amount, Tolerances
from benchgate.report.views import changes as changes_view
from benchgate.report.views import comparison as comparison_view
from benchgate.report.views import diagnosis as diagnosis_view
from benchgate.report.views.page import Page, Table, run_text
from benchgate.superbench import baselines, rulefiles
from benchgate.superbench.rules import diagnose_by_rules
from benchgate.superbench.summary import summarise


@in_bulk()
def compare(
    base: Annotated[str, typer.Argument(help=f"{SOURCE_HELP} Or a pinned baseline.")],
    candidate: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    pool: Annotated[
        list[str] | None, typer.Option(metavar="SOURCE", help="A further run to pool into the baseline.")
    ] = None,
    last: options.LastOption = 1,
    tolerance: options.ToleranceOption = None,
    ceiling: options.CeilingOption = None,
    tolerances: options.TolerancesOption = None,
    include: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Compare only these cases.")
    ] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Leave these cases out.")] = None,
    *,
    printing: VerdictOutput,
) -> None:
    """Say whether CANDIDATE is slower than BASE, case by case."""
    bases = [*map(Baseline.named, pool or ()), Baseline.named(base, last)]
    asked = bases, candidate, Limits(tolerances, tolerance, ceiling), include or (), exclude or ()
    raise typer.Exit(printing.judge(comparison_view, compare_sources(*asked)))


def changes(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)] = "latest",
    baseline: Annotated[
        str | None,
        typer.Option(metavar="SOURCE", help="Also look for drift from this pinned baseline or run."),
    ] = None,
    tolerance: options.ToleranceOption = None,
    tolerances: options.TolerancesOption = None,
    *,
    printing: VerdictOutput,
) -> None:
    """Find the runs at which series moved, in a file or in the stored history up to a run."""
    found = changes_of(source, Limits(tolerances, tolerance), baseline)
    if not sources.is_file(source):
        with sources.store_of(source) as store:
            if not store.header(source).in_history:
                warning = f"{source} does not feed history, so only the runs before it were judged"
                warn(f"{warning}; `benchgate promote` adds it")
    raise typer.Exit(printing.judge(changes_view, found))


def diagnose(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)] = "latest",
    rules: Annotated[Path | None, typer.Option(metavar="FILE", help="SuperBench diagnosis rules.")] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A JSON file of baselines, a pinned baseline or a stored run."),
    ] = None,
    tolerance: options.ToleranceOption = None,
    *,
    printing: VerdictOutput,
) -> None:
    """Find bad hosts and GPUs: by rules, or else by how far each is behind its peers (by default 5%)."""
    if rules and tolerance:
        raise InputError("rules hold their own limits; give either --rules or --tolerance")
    (run, stored), values = sources.run_and_tolerances(source), None
    if baseline is not None and sources.is_file(baseline):
        values = rulefiles.load_baseline(Path(baseline))
    elif baseline is not None:
        values = baselines.generate(load_baseline(baseline))
    if values == {} and not rules:
        raise InputError(f"{baseline}: the baseline is empty")
    if rules:
        found = diagnose_by_rules(run, rulefiles.load_rules(rules, rulefiles.Rule), values)
    else:
        default = Tolerances(tolerance=peers.FLOOR) if tolerance else stored
        limits = Limits(tolerance=tolerance).on(default, run.results)
        floor = Amount(0) if tolerance else peers.FLOOR
        if values is None:
            found = peers.diagnose_by_peers(run, limits, floor)
        else:
            found = baselines.diagnose_by_baseline(run, values, limits, floor)
    raise typer.Exit(printing.judge(diagnosis_view, found))


def summary(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)],
    rules: Annotated[Path, typer.Option(metavar="FILE", help="SuperBench summary rules.")],
    *,
    printing: VerdictOutput,
) -> None:
    """Statistics over the hosts of a run, by SuperBench's summary rules."""
    run, _ = sources.run_and_tolerances(source)
    rows = summarise(run, rulefiles.load_rules(rules, rulefiles.SummaryRule))
    tables = [
        Table(
            category,
            ["Metric", "Statistic", "Value"],
            [[row.metric, row.statistic, "" if row.value is None else f"{row.value:.7g}"] for row in own],
            figures=["Value"],
        )
        for category, own in grouped(rows, lambda row: row.category).items()
    ]
    page = Page("Summary", "", f"Run {run_text(run)}", tables)
    printing.show(lambda: {"summary": list(map(asdict, rows))}, lambda: [page])
