"""From what a library offers for one problem, and a case's choice, to the harness's candidates."""

from __future__ import annotations

import ctypes
import functools
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from benchgate_runner.arrays import spoil
from benchgate_runner.candidates import Candidates
from benchgate_runner.errors import Unmeasurable, Unsupported
from benchgate_runner.plans.choice import COMPILED, Choice, Plan
from benchgate_runner.workload import Run

_MIB = 2**20
# A range longer than this is an amount, such as the parts of a split sum, and is scaled rather than stepped.
_MOST_STEPS = 32
_SCALES = (2, 1 / 2, 3 / 2, 2 / 3, 4, 1 / 4, 6 / 5, 5 / 6)


class Offer(Protocol):
    """A library's plans for one problem. Each method raises Unsupported with the library's own refusal."""

    knob_names: Mapping[int, str]

    def suggestions(self) -> Iterator[Plan]:
        """What its heuristics propose, their favourite first."""

    def knobs(self, engine: int) -> Mapping[int, Sequence[int]]:
        """The values that each knob of the engine can take."""

    def notes(self, plan: Plan) -> set[str]: ...

    def prepare(self, plan: Plan) -> tuple[int, Callable[[Any], Run]]:
        """The bytes of workspace that it needs, and what makes its run from such a tensor."""


def load_library(name: str, major: int | str) -> ctypes.CDLL:
    """By the name that PyTorch has loaded it under, which gives that very copy."""
    file = f"{name}64_{major}.dll" if sys.platform == "win32" else f"lib{name}.so.{major}"
    try:
        return ctypes.CDLL(file)
    except OSError as error:
        raise Unsupported(f"this PyTorch does not bring {name} as a shared library: {error}") from None


def candidates(
    torch: Any, offer: Offer, choice: Choice, never: frozenset[str] = frozenset(), part: Offer | None = None
) -> Candidates:
    """`never` holds the notes that the problem itself rules out. `part` is a small part of the problem."""
    plans = _Plans(torch, offer, choice, never)
    return Candidates(
        plans.matching if choice.algorithm == "matching" else lambda: map(str, offer.suggestions()),
        plans.build,
        race=choice.algorithm == "best",
        first_is_default=True,
        variants=plans.variants,
        budget_s=choice.search_s,
        compiles=plans.compiles,
        pilot=functools.partial(plans.pilot, part),
        describe=plans.describe,
    )


def nearby(now: int, values: Sequence[int]) -> list[int]:
    """The other values of a knob that are worth a try, the likeliest first."""
    if isinstance(values, range) and len(values) > _MOST_STEPS:
        places = (round((max(now, 1) * scale - values.start) / values.step) for scale in _SCALES)
        ordered = [values[min(max(place, 0), len(values) - 1)] for place in places]
    else:
        ordered = sorted(values, key=lambda value: abs(value - now))
    return [value for value in dict.fromkeys(ordered) if value != now]


class _Plans:
    def __init__(self, torch: Any, offer: Offer, choice: Choice, never: frozenset[str]) -> None:
        self._allocate = functools.partial(torch.empty, dtype=torch.uint8, device="cuda")
        self._out_of_memory = torch.cuda.OutOfMemoryError
        self._synchronize = torch.cuda.synchronize
        self._offer = offer
        self._choice = choice
        self._unwanted = choice.unwanted | never
        self._needs: dict[str, int] = {}
        self._workspace = self._allocate(_MIB)

    def matching(self) -> Iterator[str]:
        """A stored winner never comes here, since the harness builds that by its name."""
        if not self._choice.listed:
            raise Unmeasurable(
                "algorithm=matching has nothing to replay: no run holds a winner of this case on this model "
                "of GPU. Run it with algorithm=best first, or set `engines`"
            )
        for plan in self._choice.listed:
            if not plan.knobs:
                yield from (str(other) for other in self._offer.suggestions() if other.engine == plan.engine)
            yield str(plan)

    def build(self, name: str) -> Run:
        plan = Plan.parse(name)
        if barred := self._offer.notes(plan) & self._unwanted:
            raise Unsupported(f"{name} has the note {', '.join(sorted(barred))}")
        size, bind = self._offer.prepare(plan)
        if size > self._choice.max_workspace_mib * _MIB:
            raise Unsupported(f"{name} needs {size / _MIB:,.1f} MiB of workspace, above the limit")
        self._needs[name] = size
        # Plans share a workspace. It grows by powers of two, since earlier plans keep theirs.
        workspace = self._workspace
        if size > len(workspace):
            try:
                workspace = self._workspace = self._allocate(1 << (size - 1).bit_length())
            except self._out_of_memory:
                raise Unsupported(f"there is no memory for the {size / _MIB:,.0f} MiB of {name}") from None
        return bind(workspace)

    def pilot(self, part: Offer | None, name: str) -> Callable[[], float] | None:
        if part is None or self.compiles(name):
            return None
        try:
            size, bind = part.prepare(Plan.parse(name))
        except Unsupported:
            return None
        if size > len(self._workspace):
            return None
        run = bind(self._workspace)

        def waited_us() -> float:
            output = run()
            # From here, since launching may have had to load the plan's code.
            started = time.perf_counter()
            self._synchronize()
            ended = time.perf_counter()
            # Or the full run could pass its check on what this one has written.
            spoil(output)
            return (ended - started) * 1e6

        return waited_us

    def compiles(self, name: str) -> bool:
        try:
            return COMPILED in self._offer.notes(Plan.parse(name))
        except Unsupported:
            return False

    def variants(self, name: str) -> Iterator[str]:
        """One knob turned at a time, the smallest turns first."""
        plan = Plan.parse(name)
        try:
            knobs = self._offer.knobs(plan.engine)
        except Unsupported:
            # The plans found so far still count.
            knobs = {}
        turns = [
            [plan.with_knob(knob, value) for value in nearby(dict(plan.knobs).get(knob, 0), values)]
            for knob, values in knobs.items()
        ]
        return (str(turned) for step in itertools.zip_longest(*turns) for turned in step if turned)

    def describe(self, name: str) -> str:
        plan = Plan.parse(name)
        knobs = [f"{self._offer.knob_names.get(knob, f'knob {knob}')} {value}" for knob, value in plan.knobs]
        parts = [
            ", ".join([f"engine {plan.engine}", *knobs]),
            ", ".join(sorted(self._offer.notes(plan))),
            f"{self._needs[name] / _MIB:,.1f} MiB of workspace",
        ]
        return "; ".join(filter(None, parts))
