"""One benchmark of a SuperBench config, as the functions that map it see it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from benchgate.errors import InputError

Entry = dict[str, Any]


@dataclass
class Theirs:
    """The parameters that are not taken get listed as dropped."""

    name: str
    parameters: dict[str, Any]
    models: list[str]
    modes: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)

    def take(self, parameter: str, default: Any = None) -> Any:
        return self.parameters.pop(parameter, default)

    def take_list(self, parameter: str, default: str) -> list[str]:
        value = self.take(parameter, default)
        return list(map(str, value)) if isinstance(value, list) else str(value).split()

    def translate(self, what: str, values: list[str], ours: Mapping[str, str]) -> list[str]:
        """Our names for the values. Those that have none are noted, and at least one must have one."""
        if unknown := [value for value in values if value not in ours]:
            self.notes.append(f"{what} {', '.join(unknown)} dropped, since the counterpart has no such value")
        if len(unknown) == len(values):
            raise InputError(f"the counterpart has none of its {what} ({', '.join(values)})")
        return list(dict.fromkeys(ours[value] for value in values if value in ours))
