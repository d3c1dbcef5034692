"""Refusing a command for which Python would import a checkout on the host, and not the job's tree."""

from __future__ import annotations

import os
import re
from pathlib import Path

from benchgate_runner import job_files
from benchgate_runner.commands import placeholders
from benchgate_runner.protocol import Command, Job
from benchgate_runner.supervisor.session import Ended


def require_none_first(job: Job) -> None:
    """A tool may share one name with the tree by chance, so only a folder with all of its packages counts."""
    names = [
        name for own in job_files.import_folders(job_files.tree()) for name in job_files.packages_in(own)
    ]
    for case in (case for case in job.cases if names and "tree" not in placeholders(case.texts)):
        for folder in filter(None, map(_before_pythonpath, case.commands)):
            if all((folder / name / "__init__.py").exists() for name in names):
                raise Ended(
                    "failed",
                    f"for {case.benchmark}, Python takes {names[0]} from {folder} and not from the commit, "
                    "so every commit would run the same code. Write {tree} in place of the host's checkout",
                )


def _before_pythonpath(command: Command) -> Path | None:
    """The folder of the host's that Python searches first: its script's, or the working one for a module."""
    program, first, *_ = (*(word for word in command.arguments if word != "-u"), "")
    is_python = re.fullmatch(r"\{python\}|python[\d.]*(\.exe)?", Path(program).name)
    if not is_python or "PYTHONSAFEPATH" in {**os.environ, **command.env}:
        return None
    cwd = Path(os.path.expanduser(command.cwd))  # noqa: PTH111 - leaves an unknown user alone
    if first in ("-m", "-c"):
        return cwd if cwd.is_absolute() else None
    script = cwd / first
    return script.resolve().parent if script.is_absolute() and os.path.isfile(script) else None  # noqa: PTH113
