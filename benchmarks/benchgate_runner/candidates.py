"""Several ways to do the same work, for the harness to choose among."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_Run = Callable[[], Any]


@dataclass(frozen=True)
class Candidates:
    """A name says all about its candidate, so that another process can build the winner without a search."""

    names: Callable[[], Iterable[str]]
    # Raises Unsupported for one that cannot or may not run.
    build: Callable[[str], _Run]
    # Without a race, the first that can be built is taken.
    race: bool = True
    # Set where the first name is the library's own choice, which is then held against the winner.
    first_is_default: bool = False
    # What else to try near a fast candidate, until the search has taken `budget_s`.
    variants: Callable[[str], Iterable[str]] = lambda name: ()
    budget_s: float = 0.0
    # Whether building it runs a compiler. Those are built side by side, and outside the budget.
    compiles: Callable[[str], bool] = lambda name: False
    # The candidate on a small part of the work, or None. It returns the least microseconds that this took.
    # A candidate that is hopeless even there never runs in full.
    pilot: Callable[[str], Callable[[], float] | None] = lambda name: None
    describe: Callable[[str], str] = lambda name: ""
    # Turns the winner into the run that is timed.
    finish: Callable[[_Run], _Run] = lambda run: run


def best_of(builders: Mapping[str, Callable[[], _Run]]) -> Candidates:
    """Let the harness choose among ways to do the work. Each builder, when called, returns its `run`."""
    return Candidates(lambda: builders, lambda name: builders[name]())
