"""What a unit says about the direction in which a figure is better."""

import re

from benchgate_runner.protocol import Better

_TIME = r"([pnuµμm]?s(ecs?)?|(pico|nano|micro|milli)?seconds?|min(utes?)?|h(ours?)?)"
_SIZE = r"([kmgt]i?)?b(ytes?)?"
_COST = rf"({_TIME}|{_SIZE}|cycles|instructions|allocs|m?j|joules)"
_LOWER = re.compile(rf"{_COST}|{_COST} ?(/|per) ?(?!{_TIME}(/|$))[a-z]+")
_HIGHER = re.compile(
    rf"(?!{_TIME} ?/)[^/]* ?(/|per) ?{_TIME}(/\w+)?|[kmgtp]?(fl|i)?ops|[kmgt]?(fps|qps|rps|tps|ips|i?bps|hz)"
)


def better_for(unit: str) -> Better | None:
    """Lower for times, sizes and other costs, higher for rates, and None where the unit does not say."""
    unit = unit.strip().lower()
    if _LOWER.fullmatch(unit):
        return "lower"
    return "higher" if _HIGHER.fullmatch(unit) else None


def is_time(unit: str) -> bool:
    return re.fullmatch(_TIME, unit.strip().lower()) is not None
