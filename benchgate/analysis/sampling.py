"""Whether a server draws its tokens as the baseline did, at the load's temperature.

No two sampled answers need agree, but their tokens' ranks have one distribution. Ranks are the same whether
a server gives its probabilities from before or after the temperature, which differs between versions.
"""

import math
import statistics
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from benchgate.analysis import details
from benchgate.model import Result
from benchgate_runner.protocol import LAST_RANK, STRAY

# A clear gap past this fails. A temperature of 0.7 that is ignored makes one of about 9%.
LIMIT = 0.05
# In standard errors. A fleet makes thousands of these comparisons.
CLEARLY = 5


class Stories(BaseModel):
    # A checksum of each story that was asked for plainly.
    texts: list[int]
    # The ranks of each other story's tokens. Those with the same ranks are, but for chance, the same text.
    ranks: list[Annotated[str, Field(pattern=f"^[0-{STRAY}]+$")]]


class Gap(NamedTuple):
    """Between a share on one side and the same share on the other."""

    size: float
    error: float


_LAUNCHES = TypeAdapter(list[Stories])


def largest_clear_gap(base: Result, candidate: Result) -> Gap | None:
    """Of all the candidate's launches together, and of each, since only one may be broken."""
    theirs, ours = _launches(base), _launches(candidate)
    if not (theirs and ours):
        return None
    # Nothing tells which of the baseline's launches is right, so any will do.
    gaps = [min(_between_launches(old, new) for old in theirs) for new in ours]
    if _are_alike(theirs):
        # Repeats count only within a launch, since a server may draw the same seeds after each start.
        pools = [_pooled(ours), *(new.ranks for new in ours)]
        gaps += (largest_clear(_of_tokens(_pooled(theirs), pool)) for pool in pools)
    return gap if (gap := max(gaps)).size else None


def largest_clear(gaps: Iterable[Gap]) -> Gap:
    return max((gap for gap in gaps if gap.size > CLEARLY * gap.error), default=Gap(0, 0))


def blind_spots(base: Result, candidate: Result) -> Iterator[str]:
    if "sampled" not in base.detail and "sampled" not in candidate.detail:
        return
    theirs, ours = _launches(base), _launches(candidate)
    if not (theirs and ours):
        yield "its sampling was not compared, since a side has no sampled answers"
    elif not all(launch.ranks for launch in (*theirs, *ours)):
        yield "without log-probabilities for each token, only sampled answers that repeat would be seen"
    elif not _are_alike(theirs):
        yield "the baseline's own launches sample differently, so a fault in sampling may go unseen"
    elif _least_seen(_pooled(theirs), _pooled(ours)) > LIMIT and not largest_clear_gap(base, candidate):
        yield "it has too few different sampled answers, so a fault in sampling may go unseen"


def _launches(result: Result) -> list[Stories]:
    return details.listed(result, "sampled", _LAUNCHES)


def _pooled(launches: list[Stories]) -> list[str]:
    return [ranks for launch in launches for ranks in launch.ranks]


def _are_alike(launches: list[Stories]) -> bool:
    return not any(_between_launches(*both).size for both in combinations(launches, 2))


def _least_seen(theirs: list[str], ours: list[str]) -> float:
    return CLEARLY * max(gap.error for gap in _of_ranks(theirs, ours))


def _between_launches(old: Stories, new: Stories) -> Gap:
    repeats = (_of_repeats(*both) for both in ((old.texts, new.texts), (old.ranks, new.ranks)) if all(both))
    return largest_clear([*repeats, *_of_tokens(old.ranks, new.ranks)])


def _of_tokens(theirs: list[str], ours: list[str]) -> list[Gap]:
    return [_of_strays(theirs, ours), *_of_ranks(theirs, ours)] if theirs and ours else []


def _of_ranks(theirs: list[str], ours: list[str]) -> Iterator[Gap]:
    """In the share of tokens that were the likeliest, among the likeliest two, and so on."""
    for (old, old_error), (new, new_error) in zip(_shares(theirs), _shares(ours), strict=True):
        yield Gap(abs(new - old), math.hypot(old_error, new_error))


def _shares(stories: list[str]) -> Iterator[tuple[float, float]]:
    """With their standard errors. A story's tokens depend on each other, so stories are what is counted."""
    lengths = np.array([*map(len, stories)])
    counts = np.array([[story.count(str(rank)) for story in stories] for rank in range(LAST_RANK)])
    for shares in counts.cumsum(axis=0) / lengths:
        # A server with a fixed seed repeats itself, and is then no surer than one story's tosses of a coin.
        variance = max(shares.var(), (0.25 / lengths).mean())
        yield float(shares.mean()), math.sqrt(variance / len({*stories}))


def _of_strays(theirs: list[str], ours: list[str]) -> Gap:
    """In the share of stories that hold a stray token. One is enough to spoil a story."""
    sides = [[str(STRAY) in story for story in {*own}] for own in (theirs, ours)]
    (old, new), share = map(statistics.fmean, sides), statistics.fmean(sides[0] + sides[1])
    # The error of a rare event follows its expected count, which may be far below one in the smaller side.
    least = 1 / min(map(len, sides))
    return Gap(abs(new - old), math.sqrt(max(share * (1 - share), least) * sum(1 / len(s) for s in sides)))


def _of_repeats(theirs: Sequence[Hashable], ours: Sequence[Hashable]) -> Gap:
    """In the share of stories that are new. One story moves their number by at most one."""
    count = min(len(theirs), len(ours))
    return Gap(abs(len({*theirs[:count]}) - len({*ours[:count]})) / count, math.sqrt(0.5 / count))
