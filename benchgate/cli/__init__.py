"""The `benchgate` command. A command's module is imported once it is chosen, to keep `--help` quick."""

import atexit
import gc
import importlib
import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from benchgate.errors import InputError

# Each command's function or `typer.Typer` below `benchgate.cli.commands`, and its line in `--help`.
COMMANDS = {
    "init": ("init:init", "Write a suite and a hosts file to start from."),
    "list": ("list:list_", "List the benchmarks, with their providers and parameters."),
    "run": ("measure:run", "Measure a suite on this machine or on a fleet."),
    "nightly": ("nightly:nightly", "Measure and judge one night of a suite."),
    "ui": ("ui:ui", "Serve the pages without Airflow."),
    "profile": ("profile:profile", "Run one case under a profiler."),
    "info": ("hosts:info", "Describe each host's hardware and software."),
    "doctor": ("hosts:doctor", "Check that each host can run jobs."),
    "selftest": ("selftest:selftest", "Try every pair of GPUs, NCCL, TensorRT and the container."),
    "runs": ("runs:runs", "List stored runs."),
    "show": ("runs:show", "Show a run's results."),
    "report": ("runs:report", "Write a run's report as one HTML file."),
    "artifacts": ("runs:artifacts", "List or save a run's logs, tensors and profiles."),
    "promote": ("runs:promote", "Let a run feed history, as scheduled runs do."),
    "prune": ("hosts:prune", "Delete the raw samples of old runs."),
    "compare": ("verdicts:compare", "Say whether one run is slower than another."),
    "changes": ("verdicts:changes", "Find the runs at which series moved."),
    "diagnose": ("verdicts:diagnose", "Find bad hosts and GPUs."),
    "summary": ("verdicts:summary", "Statistics over the hosts of a run."),
    "ab": ("measure:ab", "Measure and compare two images, environments or commits."),
    "bisect": ("measure:bisect", "Find the first image in which a case is slow."),
    "pr": ("pr:pr", "Compare a pull request with its merge base, and comment on it."),
    "baseline": ("baseline:command", "Pin, list and export named baselines."),
    "history": ("history:command", "Accept a loss, exclude a run, quarantine a host, or follow up."),
    "image": ("image:image", "Build an image to measure in."),
    "release": ("release:command", "Freeze, bug bash and sign off a release."),
    "import": ("import_:import_", "Store other tools' results as runs."),
    "export": ("export:export", "Write runs to a file."),
    "migrate": ("migrate:migrate", "Turn a SuperBench set-up into a suite and a hosts file."),
    "schema": ("schema:schema", "Print the JSON Schema of a kind of file."),
}


def load_command(name: str) -> Any:
    from benchgate.cli.options import with_groups
    from benchgate.model.records import in_bulk

    module, _, attribute = COMMANDS[name][0].partition(":")
    with in_bulk():
        command = getattr(importlib.import_module(f"{__name__}.commands.{module}"), attribute)
    parent = typer.Typer(rich_markup_mode=None)
    if isinstance(command, typer.Typer):
        parent.add_typer(command, name=name)
    else:
        parent.command(name)(with_groups()(command))
    return typer.main.get_group(parent).commands[name]


class _LazyGroup(TyperGroup):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.commands = {name: TyperCommand(name, help=line) for name, (_, line) in COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, _, rest = super().resolve_command(ctx, args)
        return name, name and load_command(name), rest


_app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print("benchgate", version("benchgate"))
        raise typer.Exit


@_app.callback(cls=_LazyGroup)
def _benchgate(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Nightly GPU benchmarks and release sign-off."""


def main(app: typer.Typer = _app, name: str = "benchgate") -> None:
    # Into a file or pipe, Windows would write its code page, which lacks even an arrow.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    # Else Python would search all that was imported for garbage before it exits.
    atexit.register(gc.freeze)
    try:
        app(prog_name=name)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
