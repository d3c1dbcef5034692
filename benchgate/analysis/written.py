"""Whether the answers to the load itself are the same kind of text as the baseline's.

Their words may all differ, since one near tie parts two texts for good. But a server that falls silent,
sticks on one sign or writes random tokens changes how many letters a token has, or how well they compress.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from benchgate.analysis.sampling import Gap, largest_clear
from benchgate.model import Result

# A clear gap past this fails.
LIMIT = 0.3
_Amount = Annotated[float, Field(ge=0, le=1e9)]
# For each of a launch's answers, the letters and the compressed bytes of a token.
_Profile = list[tuple[_Amount, _Amount]]
_LAUNCHES = TypeAdapter(list[_Profile])


def largest_clear_gap(base: Result, candidate: Result) -> Gap | None:
    """Launches get the same prompts, so pooling them would add nothing."""
    theirs, ours = _launches(base), _launches(candidate)
    if not (theirs and ours):
        return None
    gap = max(min(_between_launches(old, new) for old in theirs) for new in ours)
    return gap if gap.size else None


def _launches(result: Result) -> list[_Profile]:
    """A host wrote them, so they may have any shape."""
    try:
        return [own for own in _LAUNCHES.validate_python(result.detail.get("written", [])) if own]
    except ValidationError:
        return []


def _between_launches(old: _Profile, new: _Profile) -> Gap:
    """A faster server gets further, to prompts that may be of another kind."""
    count = min(len(old), len(new))
    return largest_clear(map(_of_means, zip(*old[:count], strict=True), zip(*new[:count], strict=True)))


def _of_means(theirs: Sequence[float], ours: Sequence[float]) -> Gap:
    """As a share of the larger one."""
    old, new, count = statistics.fmean(theirs), statistics.fmean(ours), len(ours)
    larger = max(old, new) or 1
    # A few answers may agree by chance, so each side counts as having one more that lies far off.
    variance = (statistics.pvariance(theirs) + statistics.pvariance(ours)) / larger**2 + 2 * 0.25 / count
    return Gap(abs(new - old) / larger, math.sqrt(variance / count))
