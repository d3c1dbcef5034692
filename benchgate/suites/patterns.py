"""Patterns over names. Only `*` and `?` are special, because case names are full of brackets."""

from collections.abc import Collection, Iterable

from benchgate.errors import InputError, suggest
from benchgate.verdicts import tolerances


def matches(pattern: str, case: str) -> bool:
    """Whether the pattern covers the case's whole name, or is the name of its benchmark."""
    return pattern == case.partition("[")[0] or tolerances.matches(pattern, case)


def selected(case: str, include: Collection[str], exclude: Collection[str]) -> bool:
    wanted = not include or any(matches(pattern, case) for pattern in include)
    return wanted and not any(matches(pattern, case) for pattern in exclude)


def require_matches(patterns: Iterable[str], cases: Collection[str]) -> None:
    for pattern in patterns:
        if not any(matches(pattern, case) for case in cases):
            raise InputError(f"the pattern {pattern!r} matches no case.{_nearest(pattern, cases)}")


def _nearest(pattern: str, cases: Collection[str]) -> str:
    if "[" in pattern:
        return suggest(pattern, cases)
    parts = [case.removesuffix("]").partition("[") for case in cases]
    if "=" in pattern:
        return suggest(pattern, {f"*{axis}*" for _, _, axes in parts for axis in axes.split(",") if axis})
    benchmarks = sorted({benchmark for benchmark, _, _ in parts})
    return suggest(pattern.strip("*"), benchmarks) or f" The benchmarks are {', '.join(benchmarks)}."
