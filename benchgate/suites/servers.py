"""The server that a suite's entry gives to its cases."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from string import Template
from typing import Any

from benchgate.errors import InputError, suggest
from benchgate.suites import commands
from benchgate.suites.programs import ServerSettings
from benchgate.suites.schema import Entry
from benchgate_runner.benchmarks.serving import presets, serving
from benchgate_runner.commands import SERVER_PLACEHOLDERS, placeholders
from benchgate_runner.definition import Benchmark
from benchgate_runner.protocol import Case, Job, Scalar, Server

# One that is said to run already is not waited for as long as one that must load its model.
URL_READY_S = 30.0
_FILLED = ("python", "tree", *SERVER_PLACEHOLDERS)


def providers(entry: Entry) -> dict[str, list[Scalar]]:
    """What takes the place of the default provider, which is a preset."""
    is_own = entry.name == serving.name and entry.server and (entry.server.command or entry.server.url)
    return {"provider": [presets.OWN_SERVER]} if is_own else {}


def server_of(
    entry: Entry, folder: Path, provider: str
) -> tuple[Server | None, tuple[tuple[str, Path], ...]]:
    """Also what is to be sent for it."""
    if entry.name != serving.name and entry.server is None:
        return None, ()
    if entry.name != serving.name and not entry.command:
        raise InputError(f"{entry.name}: only `serving` and commands take a `server`")
    own = entry.server or ServerSettings()
    if own.url:
        return Server(url=own.url, key=own.key, ready=own.ready, ready_s=own.ready_s or URL_READY_S), ()
    if not own.command and provider not in presets.COMMANDS:
        raise InputError(f"{entry.name}: its `server` needs a `command` or a `url`")
    program: dict[str, Any] = own.model_dump(include={"cwd", "env", "files"}) | {
        "each_gpu": own.each_gpu or entry.each_gpu
    }
    arguments = own.command or [*presets.COMMANDS[provider], *own.args]
    command, sent = commands.command_of(Entry(name=entry.name, command=arguments, **program), folder)
    if {*SERVER_PLACEHOLDERS}.isdisjoint(placeholders(command.texts)):
        raise InputError(f"{entry.name}: the server must listen on {{port}}, which its command does not name")
    ready_s = own.ready_s or Server.ready_s
    return Server(command, key=own.key, ready=own.ready, ready_s=ready_s, is_preset=not own.command), sent


def check(
    case: Case, benchmark: Benchmark, files: Collection[str], served: dict[tuple[str, str], Server]
) -> None:
    """`served` has the servers of the cases so far, and gets this one's."""
    if case.server is None:
        return
    if absent := {str(case.params[name]) for name in benchmark.files if name in case.params} - {*files}:
        raise InputError(f"{case.benchmark}: there is no file {min(absent)}")
    filled = _FILLED if case.server.command else ()
    for name in sorted(placeholders(case.server.texts) - {*filled, *case.params}):
        if case.server.is_preset and name == "model":
            raise InputError(f"{case.benchmark}: set `model`, for {case.provider} to serve")
        if name in benchmark.defaults:
            raise InputError(
                f"{case.benchmark}: the server has {{{name}}}, so set it to other than its default"
            )
        hint = suggest(name, [*filled, *case.params]) or f" To keep the braces, write {{{{{name}}}}}."
        raise InputError(f"{case.benchmark}: the server has {{{name}}}, which nothing fills in.{hint}")
    if served.setdefault((case.name, case.provider), case.server) != case.server:
        advice = "a name" if case.command else "a `label` in `set`"
        raise InputError(f"two servers would both give {case.name}; give each entry {advice} of its own")


# A side's `prepare` and `env`.
Setup = tuple[str, Mapping[str, str]]


def require_one_for_each_side(jobs: Iterable[Job], first: Setup, second: Setup) -> None:
    """A server that runs already passes whatever the sides are, unless their `prepare` or `env` choose it."""
    (prepare, env), (other_prepare, other_env) = first, second
    variables = {name for name, _ in env.items() ^ other_env.items()}
    if prepare != other_prepare or (prepare and variables):
        return
    for case in (case for job in jobs for case in job.cases if not case.command):
        url = case.server.url if case.server else ""
        if url and {*Template(url).get_identifiers()}.isdisjoint(variables):
            raise InputError(
                f"both sides would load the one server at {url}. Write `url: ${{SERVER}}` and set SERVER on "
                "each side, replace the server in a `prepare` that differs, "
                "or let benchgate start it by a `command`"
            )
