from typing import Annotated

import typer

from benchgate.cli.output import JsonFlag, console, print_json


def command(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many runs to list.")] = 20,
    suite: Annotated[str | None, typer.Option(help="Only runs of this suite.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """List stored runs, newest first."""
    from benchgate.report.rows import run_row
    from benchgate.report.terminal import print_runs
    from benchgate.store import Store

    with Store.open() as store:
        runs = store.runs(limit=limit, suite=suite)
    if as_json:
        print_json({"runs": [run_row(run) for run in runs]})
    else:
        print_runs(runs, console())
