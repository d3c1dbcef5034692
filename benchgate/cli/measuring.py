"""What the commands that measure share."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from benchgate.errors import InputError

if TYPE_CHECKING:
    from benchgate.running import RunPlan
    from benchgate.store import Store

SuiteArgument = Annotated[str | None, typer.Argument(help="A built-in suite or a file. Default: core.")]
IncludeOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Only these cases.")]
ExcludeOption = Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Not these cases.")]
LevelOption = Annotated[str | None, typer.Option(help="core or comprehensive.")]
LaunchesOption = Annotated[int | None, typer.Option(help="Fresh processes that measure each case.")]
AxesOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="AXIS=V1,V2", help="Other values for a parameter.")
]
ProviderOption = Annotated[list[str] | None, typer.Option(help="Only these providers.")]
NoStoreFlag = Annotated[bool, typer.Option("--no-store", help="Print the results; keep nothing.")]


def pair(option: str, text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InputError(f"{option} takes NAME=VALUE, not {text!r}")
    return key, value


def sweeps(axes: Sequence[str] | None, providers: Sequence[str] | None) -> dict[str, list[str]] | None:
    found: dict[str, list[str]] = {}
    for text in [*(axes or ()), *(f"provider={names}" for names in providers or ())]:
        axis, values = pair("--set", text)
        found.setdefault(axis, []).extend(value.strip() for value in values.split(","))
    return found or None


def plan(fields: Mapping[str, Any]) -> RunPlan:
    """From the fields of a `RunRequest`, with None for an option that was not given."""
    from benchgate import running
    from benchgate.yamlfile import validate

    given = {key: value for key, value in fields.items() if value is not None}
    return running.plan_run(validate(given, running.RunRequest, "options"))


def require_addresses(plan: RunPlan) -> None:
    for name, (host, _) in plan.work.items():
        if host.connection and not host.ssh:
            raise InputError(f"{name}: only Airflow can read a `connection`; give the host `ssh` as well")


@contextlib.contextmanager
def open_store(*, keep: bool) -> Iterator[Store]:
    from benchgate.store import Store

    with (
        tempfile.TemporaryDirectory(prefix="benchgate-") as folder,
        Store.open(None if keep else f"sqlite:///{folder}/throwaway.db") as store,
    ):
        yield store
