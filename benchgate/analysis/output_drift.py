"""Whether two sides' outputs differ by more than one side's launches do, although both pass their check."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import combinations, product

from benchgate.analysis import answers
from benchgate.analysis.columns import column, numbered_by
from benchgate.analysis.pairing import Pairs
from benchgate.model import Problem
from benchgate.model.tolerances import OUTPUT_DRIFT, Amount, Tolerances
from benchgate.model.verdicts import OutputDrift

# Fingerprints have 12 digits.
_ROUNDING = 1e-10
# Distances that are estimated from 16 sums are each unsure by a fifth.
_CLEARLY = 2.0
# For each array of an output, its norm and then its sums.
Fingerprint = list[list[float]]


def drifts(pairs: Pairs, tolerances: Tolerances) -> Iterator[OutputDrift]:
    """Outputs are held against the last run of the baseline, so an old drift cannot pass for scatter."""
    results = pairs.candidates
    if not any("fingerprints" in detail or "answers" in detail for detail in column(results, "detail")):
        return
    # Each metric of a case has them, and `time` may be turned off.
    timed = sorted(
        (at for at, r in enumerate(results) if r.timer), key=lambda at: results[at].metric == "time"
    )
    case = numbered_by(results, "case", "provider", "conditions", "host", "device", "device_uuid").number
    for pair in map(pairs.__getitem__, dict(zip(case[timed].tolist(), timed, strict=True)).values()):
        old, new = pair.partners[-1].detail, pair.candidate.detail
        yield from answers.drifts(pair, partial(_excess, tolerances=tolerances))
        if (theirs := old.get("fingerprints")) == (ours := new.get("fingerprints")):
            continue
        sides = _read(theirs), _read(ours)
        between = min((_distance(*both) for both in product(*sides)), default=0.0)
        within = max((_distance(*both) for side in sides for both in combinations(side, 2)), default=0.0)
        if between > max(_CLEARLY * within, _ROUNDING):
            references = _read([side.get("reference_fingerprint") for side in (old, new)])
            moved = len(references) == 2 and _distance(*references) > between / _CLEARLY
            yield OutputDrift(
                **pair.candidate.about(), difference=between, scatter=within, reference_moved=moved
            )


def past_tolerance(found: Iterable[OutputDrift], tolerances: Tolerances) -> Iterator[Problem]:
    """An output that has passed its check fails only where a tolerance names its drift."""
    for drift in found:
        if (limit := _limit(drift, tolerances)) and drift.difference > limit.absolute(1, "ratio"):
            words = (
                f"its {drift.answers} differ from the baseline's by {drift.difference:.1%}"
                if drift.limit
                else f"its output differs from the baseline's by {drift.difference:.2g}"
            )
            yield Problem(**drift.about(), code="output_drift", text=f"{words}, which is past {limit}")


def _limit(drift: OutputDrift, tolerances: Tolerances) -> Amount | None:
    subject = drift.with_metric(OUTPUT_DRIFT)
    rules = [rule for rule in tolerances.overrides if rule.gates is not None and rule.names(subject)]
    own = Amount(100 * drift.limit) if drift.limit else None
    return (rules[-1].tolerance or (own if rules[-1].judged else None)) if rules else own


def _excess(drift: OutputDrift, tolerances: Tolerances) -> float:
    limit = _limit(drift, tolerances)
    return drift.difference / max(limit.absolute(1, "ratio") if limit else drift.limit or 1, _ROUNDING)


def _read(given: object) -> list[Fingerprint]:
    """A host wrote them, so whatever has another shape is passed over."""

    def is_print(numbers: object) -> bool:
        return isinstance(numbers, list) and all(
            isinstance(n, int | float) and abs(n) < 1e300 for n in numbers
        )

    listed = given if isinstance(given, list) else []
    return [one for one in listed if isinstance(one, list) and all(map(is_print, one)) and all(one)]


def _distance(first: Fingerprint, second: Fingerprint) -> float:
    """The norm of the difference over that of the output, for the array that differs most."""
    if [*map(len, first)] != [*map(len, second)]:
        return 1.0
    return max(
        (math.dist(a[1:], b[1:]) / (max(a[0], b[0]) or 1) for a, b in zip(first, second, strict=True)),
        default=0.0,
    )
