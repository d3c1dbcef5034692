from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli.output import SOURCE_HELP, JsonFlag, print_json


def command(
    source: Annotated[str, typer.Argument(help=SOURCE_HELP)] = "latest",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="Write it here, not in the state folder."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a run's report as one HTML file, and print its path."""
    from benchgate.report import report_source

    path = report_source(source, output)
    if as_json:
        print_json({"report": str(path)})
    else:
        print(path)
