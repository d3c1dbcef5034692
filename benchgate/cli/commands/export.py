from pathlib import Path
from typing import Annotated

import typer

from benchgate.cli.output import SOURCE_HELP, JsonFlag, console, print_json


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=SOURCE_HELP)],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A table (.csv, .jsonl, .parquet, .xlsx), or whole runs (.benchgate)."
        ),
    ],
    as_json: JsonFlag = False,
) -> None:
    """Write runs to a file, for other programs or another benchgate."""
    from benchgate.export import export

    count = export(sources, output)
    if as_json:
        print_json({"file": str(output), "runs": count})
    else:
        console().print(f"Wrote {count} {'run' if count == 1 else 'runs'} to {output}")
