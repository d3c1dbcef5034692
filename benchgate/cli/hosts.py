"""The options of commands that reach hosts."""

from pathlib import Path
from typing import Annotated

import typer

HostsOption = Annotated[
    Path | None, typer.Option("--hosts", metavar="FILE", help="A hosts file. Default: this machine.")
]
OnlyOption = Annotated[
    list[str] | None, typer.Option("--only", metavar="NAME", help="Only these hosts or groups of the file.")
]
