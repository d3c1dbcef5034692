import json
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from benchgate import sources
from benchgate.cli import options
from benchgate.cli.output import SOURCE_HELP, JsonFlag, answer, answer_table, warn
from benchgate.experiments.judging import load_baseline
from benchgate.model.decisions import Pin
from benchgate.store import Store, transfer
from benchgate.store.decisions import add_pin, all_pins
from benchgate.superbench import baselines, rulefiles
from benchgate.text import moment

command = typer.Typer(help="Pin, list and export named baselines.", no_args_is_help=True)


@command.command()
def pin(
    name: Annotated[str, typer.Argument(help="The baseline's name. Pinning it again moves it.")],
    source: Annotated[list[str], typer.Argument(help=f"{SOURCE_HELP} Several are pooled.")],
    reason: Annotated[str, typer.Option(help="Why.")] = "",
    by: options.AuthorOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Give a name to one run or a pool of runs. A file's run is stored."""
    files = {one: sources.whole_runs(Path(one))[-1] for one in source if sources.is_file(one)}
    runs = [files[one].run if one in files else sources.load_run(one) for one in source]
    ids = tuple(dict.fromkeys(run.id for run in runs))
    pinned = Pin(name=name, runs=ids, author=options.author(by), reason=reason, time=datetime.now(UTC))
    with Store.open() as store:
        transfer.put(store, files.values())
        add_pin(store, pinned)
    warn(*(f"run {run.id}: {problem}" for run in runs for problem in run.problems()))
    answer(as_json, asdict(pinned), f"The baseline {name} is now {', '.join(ids)}.")


@command.command("list")
def list_(as_json: JsonFlag = False) -> None:
    """Every pin, newest first, with those that were replaced."""
    with Store.open() as store:
        pins = all_pins(store)
    current = {pin.name: pin for pin in reversed(pins)}
    listed = [asdict(pin) | {"current": current[pin.name] is pin} for pin in pins]
    rows = [["Baseline", "Current", "Runs", "By", "When", "Why"]]
    for pin in pins:
        is_current = "yes" if current[pin.name] is pin else "no"
        rows.append([pin.name, is_current, ", ".join(pin.runs), pin.author, moment(pin.time), pin.reason])
    answer_table(as_json, {"baselines": listed}, rows)


@command.command()
def export(
    source: Annotated[str, typer.Argument(help=f"A pinned baseline. Or: {SOURCE_HELP}")],
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="SuperBench summary rules that choose the metrics.")
    ] = None,
) -> None:
    """Print a baseline as SuperBench's JSON, at full precision."""
    chosen = rulefiles.load_rules(rules, rulefiles.SummaryRule) if rules else None
    print(json.dumps(baselines.generate(load_baseline(source), chosen), indent=2))
