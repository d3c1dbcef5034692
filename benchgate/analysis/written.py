"""Whether the answers to the load itself are the same kind of text as the baseline's.

Their words may all differ, since one near tie parts two texts for good. But a server that falls silent,
sticks on one sign or writes random tokens changes how many letters a token has, or how well they compress.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter

from benchgate.analysis import details
from benchgate.analysis.sampling import CLEARLY, Gap, largest_clear
from benchgate.model import Result

# A clear gap past this fails.
LIMIT = 0.3
_Amount = Annotated[float, Field(ge=0, le=1e9)]
# For each of a launch's answers: the letters and the compressed bytes of a token, and a checksum.
_Profile = list[tuple[_Amount, _Amount, int]]
_LAUNCHES = TypeAdapter(list[_Profile])


def largest_clear_gap(base: Result, candidate: Result) -> Gap | None:
    """Launches get the same prompts, so pooling them would add nothing."""
    theirs, ours = _launches(base), _launches(candidate)
    if not (theirs and ours):
        return None
    gap = max(min(largest_clear(_gaps(old, new)) for old in theirs) for new in ours)
    return gap if gap.size else None


def blind_spots(base: Result, candidate: Result) -> Iterator[str]:
    if "written" not in base.detail and "written" not in candidate.detail:
        return
    theirs, ours = _launches(base), _launches(candidate)
    if not (theirs and ours):
        yield "the text of its load was not compared, as for a `url` whose prompts begin alike"
    elif CLEARLY * min(gap.error for gap in _gaps(theirs[0], ours[0])) > LIMIT:
        yield "its load has too few different answers, so a fault late in an answer may go unseen"


def _launches(result: Result) -> list[_Profile]:
    return [own for own in details.listed(result, "written", _LAUNCHES) if own]


def _gaps(old: _Profile, new: _Profile) -> list[Gap]:
    # A faster server gets further, to prompts that may be of another kind.
    old, new = old[: len(new)], new[: len(old)]
    # One near tie changes all the answers that were alike, so they count once.
    count = len({checksum for *_, checksum in old})
    return [_of_means([one[at] for one in old], [one[at] for one in new], count) for at in (0, 1)]


def _of_means(theirs: Sequence[float], ours: Sequence[float], count: int) -> Gap:
    """As a share of the larger one."""
    old, new = statistics.fmean(theirs), statistics.fmean(ours)
    larger = max(old, new) or 1
    # A few answers may agree by chance, so each side counts as having one more that lies far off.
    variance = sum(
        statistics.pvariance([one / larger for one in own]) + 0.25 / count for own in (theirs, ours)
    )
    return Gap(abs(new - old) / larger, math.sqrt(variance / count))
