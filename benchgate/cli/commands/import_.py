from pathlib import Path
from typing import Annotated

import typer

from benchgate import text
from benchgate.cli import bars, options
from benchgate.cli.output import (
    JsonFlag,
    answer,
)
from benchgate.errors import naming
from benchgate.formats.cell_times import read_times
from benchgate.importing import Facts, import_files
from benchgate.report.rows import run_row


def import_(
    paths: Annotated[list[Path], typer.Argument(help="Files of results, or folders of them.")],
    host: Annotated[
        str | None, typer.Option(help="Where they were measured.", callback=options.require_utf8)
    ] = None,
    time: Annotated[
        str | None, typer.Option(help="When, such as 2026-01-31T02:00Z; in UTC unless it says.")
    ] = None,
    benchmark: Annotated[
        str | None,
        typer.Option(help="What, where they do not say: old nccl-tests logs.", callback=options.require_utf8),
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="Label the runs.", callback=options.require_utf8),
    ] = None,
    history: Annotated[bool, typer.Option("--history", help="Let the runs feed history.")] = False,
    skip_unknown: Annotated[
        bool, typer.Option("--skip-unknown", help="Pass over files in no known format.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Store other tools' results as runs: all of the files, or none."""
    with naming("--time"):
        when = read_times([time or ""])[0]
    facts = Facts(host=host, time=when, benchmark=benchmark, tags=options.tags(tag), in_history=history)
    imported, skipped = import_files(paths, facts, skip_unknown=skip_unknown, counted=bars.counted)
    lines = [f"{file}: skipped, in no known format" for file in skipped]
    for item in imported:
        outcome = "stored as" if item.is_new else "stored before as"
        count = text.count(len(item.run.results), "result")
        problems = "".join(f"; {problem}" for problem in item.run.problems())
        lines.append(f"{item.file}: {outcome} {item.run.id} ({item.run.name}), {count}{problems}")
    runs = [{**run_row(item.run), "file": str(item.file), "new": item.is_new} for item in imported]
    answer(as_json, {"runs": runs, "skipped": list(map(str, skipped))}, *lines)
