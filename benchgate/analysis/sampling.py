"""Whether a server draws its tokens as the baseline did, at the load's temperature.

No two sampled answers need agree, but their tokens' ranks have one distribution. Ranks are the same whether
a server gives its probabilities from before or after the temperature, which differs between versions.
"""

import math
import statistics
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from benchgate.model import Result
from benchgate_runner.protocol import LIKELIEST

# A clear gap past this fails. A temperature of 0.7 that is ignored makes one of about 8%.
LIMIT = 0.05
# In standard errors. A fleet makes thousands of these comparisons.
_CLEARLY = 5
# The ranks of an answer's tokens. Answers with the same ranks are, but for chance, the same text.
Ranks = Annotated[str, Field(pattern=f"^[0-{LIKELIEST}]+$")]
_LAUNCHES = TypeAdapter(list[list[Ranks]])


class Gap(NamedTuple):
    """Between a share on one side and the same share on the other."""

    size: float
    error: float


def largest_clear_gap(base: Result, candidate: Result) -> Gap | None:
    gaps = _gaps(_launches(base), _launches(candidate))
    return max((gap for gap in gaps if gap.size > _CLEARLY * gap.error), default=None)


def blind_spots(base: Result, candidate: Result) -> Iterator[str]:
    if "sampled" not in base.detail and "sampled" not in candidate.detail:
        return
    theirs, ours = _joined(_launches(base)), _joined(_launches(candidate))
    if not (theirs and ours):
        yield "its sampling was not compared, since a side has no sampled answers with log-probabilities"
    elif not largest_clear_gap(base, candidate) and _least_seen(theirs, ours) > LIMIT:
        yield "it has too few different sampled answers, so a fault in sampling may go unseen"


def _gaps(theirs: list[list[str]], ours: list[list[str]]) -> Iterator[Gap]:
    """Of all the candidate's launches together, and of each, since only one may be broken."""
    if theirs and ours:
        for own in (_joined(ours), *ours):
            yield from _of_ranks(_joined(theirs), own)
        yield from (min(_of_repeats(old, new) for old in theirs) for new in ours)


def _least_seen(theirs: list[str], ours: list[str]) -> float:
    return _CLEARLY * max(gap.error for gap in _of_ranks(theirs, ours))


def _launches(result: Result) -> list[list[str]]:
    """A host wrote them, so they may have any shape."""
    try:
        return [*filter(None, _LAUNCHES.validate_python(result.detail.get("sampled", [])))]
    except ValidationError:
        return []


def _joined(launches: list[list[str]]) -> list[str]:
    return [answer for launch in launches for answer in launch]


def _of_ranks(theirs: list[str], ours: list[str]) -> Iterator[Gap]:
    """In the share of tokens that were the likeliest, among the likeliest two, and so on."""
    for rank in range(LIKELIEST):
        (old, old_error), (new, new_error) = _share(theirs, str(rank)), _share(ours, str(rank))
        yield Gap(abs(new - old), math.hypot(old_error, new_error))


def _share(answers: list[str], rank: str) -> tuple[float, float]:
    """With its standard error. An answer's tokens depend on each other, so answers are what is counted."""
    shares = [sum(own <= rank for own in answer) / len(answer) for answer in answers]
    # A server with a fixed seed repeats itself, and is then no surer than one answer's tosses of a coin.
    variance = max(statistics.pvariance(shares), statistics.fmean(0.25 / len(answer) for answer in answers))
    return statistics.fmean(shares), math.sqrt(variance / len({*answers}))


def _of_repeats(theirs: list[str], ours: list[str]) -> Gap:
    """In the share of answers that are new. One answer moves their number by at most one."""
    count = min(len(theirs), len(ours))
    return Gap(abs(len({*theirs[:count]}) - len({*ours[:count]})) / count, math.sqrt(0.5 / count))
