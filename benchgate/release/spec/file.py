"""The release file. This module is light, because DAGs read release files while they are parsed."""

import os
from datetime import date
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from benchgate import settings
from benchgate.config.yamlfile import FileModel, load_model
from benchgate.fleet.fields import Line
from benchgate.fleet.hosts import Image, Variable
from benchgate.git import PREFIX, WORKING_TREE
from benchgate.suites.schema import DEFAULT_SUITE, Count, OneOrMany

# The group that every host is in, unless the hosts file has its own of that name.
EVERY_HOST = "all"


def _as_written(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("put it in quotes: as a number, 1.10 would be the same as 1.1")
    return value.isoformat() if isinstance(value, date) else value


def _not_a_number(value: Any) -> Any:
    if isinstance(value, int | float):
        raise ValueError("expected a date, such as 2027-01-31")
    return value


def _not_relative(path: str) -> str:
    if "/" in path and not (path[0] in "/~" or PureWindowsPath(path).is_absolute()):
        raise ValueError("give the interpreter's whole path, as it is on the hosts")
    return path


def _ref(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("put it in quotes: as a number, a tag or a hash would lose its zeros")
    if value.removeprefix(PREFIX) == WORKING_TREE:
        raise ValueError("a release needs a commit, since a working tree cannot be pinned")
    return value.removeprefix(PREFIX)


Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]{0,79}$"), BeforeValidator(_as_written)]
Version = Annotated[Line, BeforeValidator(_as_written)]
Day = Annotated[date, BeforeValidator(_not_a_number)]
Lines = Annotated[list[Line], OneOrMany]


class Dates(FileModel):
    freeze: Day
    bug_bash: Day
    release: Day

    @model_validator(mode="after")
    def _in_order(self) -> "Dates":
        if not self.freeze <= self.bug_bash <= self.release:
            raise ValueError("expected freeze, bug_bash and release in that order")
        return self


class Side(FileModel):
    # By a label, which pairs an image of the candidate with one of the baseline.
    images: dict[Line, Image] = Field(default_factory=dict)
    # What hosts must report, such as `driver: "580.65.06"`. A `*` stands for anything.
    versions: dict[Line, Version] = Field(default_factory=dict)
    # A shell command that makes a host ready for this side.
    prepare: Annotated[str, Field(pattern=r"^[^\x00]*$")] = ""
    # An interpreter in place of each host's own, and variables on top of its `env`.
    python: Annotated[str, AfterValidator(_not_relative)] = ""
    env: dict[Variable, Version] = Field(default_factory=dict)
    # A commit, whose tree the jobs take along. The freeze pins it.
    git: Annotated[str, BeforeValidator(_ref)] = ""

    @property
    def setup(self) -> tuple[object, ...]:
        """All that makes it what it is, apart from its commit."""
        return self.images, self.versions, self.prepare, self.python, self.env

    @model_validator(mode="before")
    @classmethod
    def _commit_alone(cls, value: Any) -> Any:
        return {"git": value} if isinstance(value, str) and value.startswith(PREFIX) else value

    @model_validator(mode="after")
    def _images_are_no_commits(self) -> Self:
        if commits := [image for image in self.images.values() if image.startswith(PREFIX)]:
            raise ValueError(f"{commits[0]} is no image; write `git: {commits[0].removeprefix(PREFIX)}`")
        return self


class Build(FileModel):
    platform: Literal["cpu", "cuda", "rocm", "windows"]
    arguments: dict[Line, Version] = Field(default_factory=dict)


class CandidateSide(Side):
    name: Name | None = None
    # The images that `build_images` makes at the freeze, by label.
    build: dict[Line, Build] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_source(self) -> "CandidateSide":
        if both := sorted(self.images.keys() & self.build.keys()):
            raise ValueError(f"{both[0]!r} is under both `images` and `build`")
        return self

    @property
    def labels(self) -> list[str]:
        return [*self.images, *self.build]


class BaselineSide(Side):
    # A signed release. A baseline that says nothing at all is the one that was signed last.
    release: Name | None = None


class Requirement(FileModel):
    suites: Annotated[Lines, Field(min_length=1)] = Field(default=[DEFAULT_SUITE])
    # Labels. By default a host runs the one that it names as its `image`, or else all of them.
    images: Lines = Field(default_factory=list)
    # Every host of the group, or how many of them.
    coverage: Literal["all"] | Count = "all"


class ReleaseFile(FileModel):
    name: Name
    manager: Line
    dates: Dates
    candidate: CandidateSide
    baseline: BaselineSide = BaselineSide()
    # The hosts file, from this file's folder. Without it there is one host, `local`.
    hosts: Line | None = None
    # Where the sides' commits are, from this file's folder. Without it, the working folder's.
    repository: Line | None = None
    # By a group or a host of the hosts file, or `all`.
    groups: Annotated[dict[Line, Requirement], Field(min_length=1)] = Field(
        default={EVERY_HOST: Requirement()}
    )
    approvers: Annotated[Lines, Field(min_length=1)]
    checklist: Lines = Field(default_factory=list)

    @property
    def people(self) -> list[str]:
        """Those who may waive, tick and reject."""
        return list(dict.fromkeys([*self.approvers, self.manager]))

    @model_validator(mode="after")
    def _consistent(self) -> "ReleaseFile":
        for key, items in (("approvers", self.approvers), ("checklist", self.checklist)):
            if len(set(items)) < len(items):
                raise ValueError(f"{key}: an entry is repeated")
        if self.name == "latest":
            raise ValueError(
                "name: a signed release is a baseline, and `latest` already means the newest run"
            )
        if self.baseline.release == self.name:
            raise ValueError("baseline.release: a release cannot be its own baseline")
        return self


def load_release(path: Path) -> ReleaseFile:
    return load_model(path, ReleaseFile)


def release_files() -> list[Path]:
    """Those in $BENCHGATE_RELEASES. Hosts files and suites belong outside it, or in a folder below it."""
    folder = Path(os.environ.get("BENCHGATE_RELEASES") or settings.home() / "releases").expanduser()
    return sorted(path for path in folder.glob("[!.]*") if path.suffix in (".yaml", ".yml"))
