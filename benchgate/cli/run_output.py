"""How a run's progress and results reach the user: on the screen, and in files."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from benchgate import settings
from benchgate.cli import options
from benchgate.cli.output import say, warn
from benchgate.cli.watching import watching
from benchgate.config.textfile import expand_home
from benchgate.errors import InputError
from benchgate.model import Run
from benchgate.report import artifacts
from benchgate.running import RunPlan
from benchgate.running.progress import Progress, Update, quiet
from benchgate.store import Store
from benchgate.suites import Suite


@dataclass(frozen=True)
class RunOutput(options.Layout):
    output: Annotated[
        list[Path] | None,
        typer.Option("--output", "-o", metavar="FILE", help=f"Write this too. {options.FILE_HELP}"),
    ] = None
    append: options.AppendFlag = False
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="No progress, and of the results only what failed.")
    ] = False
    trace: Annotated[bool, typer.Option("--trace", help="Name each case as it starts.")] = False

    def over(self, plan: RunPlan) -> "RunOutput":
        """With the suites' `output` where the command line says nothing, and checked."""
        found = functools.reduce(RunOutput._over, (work.suite for work in plan.suites), self)
        found.check()
        return found

    def _over(self, suite: Suite) -> "RunOutput":
        own, chosen = suite.output, self.quiet or self.trace
        return RunOutput(
            sort=self.sort or own.sort,
            hide_unsupported=self.hide_unsupported or own.hide_unsupported,
            output=self.output or [suite.path.parent / expand_home(file) for file in own.files],
            append=self.append or (own.append and not self.output),
            quiet=self.quiet if chosen else own.quiet,
            trace=self.trace if chosen else own.trace,
        )

    def check(self) -> None:
        """Before anything is measured."""
        if self.quiet and self.trace:
            raise InputError("give either --quiet or --trace")
        if self.append and not self.output:
            raise InputError("--append needs --output")
        for file in self.output or ():
            # Arrow and pandas are slow to load, and most runs write no file.
            from benchgate.export import check_output

            check_output(file, append=self.append and self._appends_to(file))

    def _appends_to(self, file: Path) -> bool:
        """Beside a growing table there may be a file for each run, such as JUnit's."""
        growing = [other for other in self.output or () if other.suffix.lower() in (".csv", ".jsonl")]
        return file in growing or not growing

    @contextlib.contextmanager
    def progress(self, run_id: str | None) -> Iterator[Progress]:
        if self.quiet:
            yield quiet
            return
        if run_id:
            say(f"Run {run_id}", stderr=True)
        if self.trace:
            yield _trace
        else:
            with watching() as progress:
                yield progress

    def arranged(self, run: Run) -> Run:
        try:
            self.arrangement.require_key([run])
        except InputError as error:
            # The run is done, and must not be lost to this.
            warn(error)
        return self.arrangement.apply(run)

    def write_files(self, store: Store, run: Run) -> None:
        """Those asked for, and then the run's saved tensors and profiles."""
        for file in self.output or ():
            from benchgate.export import write_stored

            write_stored(store, run, file, append=self.append and self._appends_to(file))
        kept = artifacts.extract(store, run.id, artifacts.ASKED_FOR, settings.home() / "artifacts" / run.id)
        say(*(f"Saved: {file}" for file in kept), stderr=True)


def _trace(update: Update) -> None:
    say(*(f"{update.label}: {case}" for case in update.begun), stderr=True)
    if update.notable:
        say(str(update), stderr=True)
