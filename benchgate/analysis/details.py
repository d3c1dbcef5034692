"""Reading the lists in a result's `detail`."""

from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from benchgate.model import Result

T = TypeVar("T")


def listed(result: Result, name: str, shape: TypeAdapter[list[T]]) -> list[T]:
    """A host wrote it, so it may have any shape. Then it counts as empty."""
    try:
        return shape.validate_python(result.detail.get(name, []))
    except ValidationError:
        return []
