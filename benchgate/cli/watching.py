"""Live progress of jobs, on standard error."""

import contextlib
import time
from collections.abc import Iterator

from rich import progress as bars
from rich.table import Column

from benchgate.cli.output import console
from benchgate.running.progress import Progress, Update

LINE_EVERY_S = 10.0


@contextlib.contextmanager
def watching() -> Iterator[Progress]:
    """A bar for each host on a terminal; in a log, a line now and then."""
    screen = console(stderr=True)
    display = bars.Progress(
        bars.TextColumn("{task.fields[host]}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=screen,
        expand=True,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    tasks: dict[str, bars.TaskID] = {}
    printed_at: dict[str, float] = {}

    def show(update: Update) -> None:
        overdue = not screen.is_terminal and time.monotonic() - printed_at.get(update.host, 0) > LINE_EVERY_S
        if update.notable or overdue:
            printed_at[update.host] = time.monotonic()
            screen.print(str(update), soft_wrap=True)
        if update.total:
            if update.host not in tasks:
                tasks[update.host] = display.add_task("", host=update.host)
            display.update(
                tasks[update.host], description=update.text, completed=update.done, total=update.total
            )

    with display if screen.is_terminal else contextlib.nullcontext():
        yield show
