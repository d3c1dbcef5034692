"""What `nightly` is asked for, by its form or on the command line. Nothing here imports Airflow."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from benchgate.errors import InputError

if TYPE_CHECKING:
    from benchgate.running import RunRequest


def defaults() -> dict[str, str | None]:
    """What a scheduled run measures, unless its DAG file says."""
    return {name: os.environ.get(f"BENCHGATE_{name.upper()}") or None for name in ("suite", "hosts")}


def filled(form: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in form.items() if value not in (None, "", [])}


def request(form: Mapping[str, Any], *, scheduled: bool, images: Mapping[str, str]) -> RunRequest:
    from benchgate.running import RunRequest
    from benchgate.yamlfile import validate

    fields = filled(form)
    fields["tags"] = dict(_tag(line) for line in fields.get("tags", ()))
    return validate({**fields, "in_history": scheduled, "images": images}, RunRequest, "nightly")


def _tag(line: str) -> tuple[str, str]:
    name, equals, value = line.partition("=")
    if not name or not equals:
        raise InputError(f"a tag is NAME=VALUE, not {line!r}")
    return name, value
