"""Whether a server answers fixed prompts as the baseline did.

A difference is the chance that the next token is another, given the same text so far. It is averaged over
each answer up to the first token that differs, and then over the prompts. Batching may tip a near tie between
two tokens, after which the texts part for good; by their probabilities that is a small difference.
"""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, takewhile
from typing import Annotated

from pydantic import BaseModel, Field, TypeAdapter

from benchgate.analysis import details, sampling, written
from benchgate.analysis.gating import not_judged_note
from benchgate.analysis.pairing import Pair, Pairs
from benchgate.grouping import grouped
from benchgate.model import Problem, Result
from benchgate.model.tolerances import OUTPUT_DRIFT
from benchgate.model.verdicts import OutputDrift
from benchgate_runner.protocol import ANSWER_LISTS, ANSWER_TOKENS

# A smaller difference is not told, and a larger one than the limit fails. Texts alone say less.
FLOOR, LIMIT, TEXT_LIMIT = 0.01, 0.1, 0.3
_CLEARLY = 2.0
# A token, and the probabilities of the likeliest ones in its place.
Step = tuple[str, dict[str, Annotated[float, Field(ge=0, le=1.01)]]]


class Answer(BaseModel):
    text: str
    steps: list[Step]
    # Whether the same request was sent before, so that the server may have had its prompt in the cache.
    again: bool = False
    # Whether it was asked for without log-probabilities, after the same prompt with them.
    plain: bool = False
    # Which prompts were asked, where a case has several kinds.
    form: str = ""
    # Whether it holds the words that its prompt asked it to recall.
    recalled: bool = False


_LAUNCHES = TypeAdapter(list[Annotated[list[Answer], Field(min_length=1)]])


def drifts(pair: Pair, excess: Callable[[OutputDrift], float]) -> Iterator[OutputDrift]:
    """The worst of each kind, since one start in several may be the broken one. `excess` is 1 at the limit.

    Earlier runs of the baseline count past the limit, or a fault could come in steps that each pass.
    """
    *earlier, last = pair.partners
    found = [*_drifts(last, pair.candidate)]
    found += (drift for old in earlier for drift in _drifts(old, pair.candidate) if excess(drift) > 1)
    for own in grouped(found, lambda drift: drift.answers).values():
        yield max(own, key=excess)


def _drifts(base: Result, candidate: Result) -> Iterator[OutputDrift]:
    (theirs, their_plain), (ours, our_plain) = _launches(base), _launches(candidate)
    drift = partial(OutputDrift, **candidate.about(), reference_moved=False)
    for usable, own in _alike(theirs, ours):
        between, within = max(min(distance(old, new) for old in usable) for new in own), _scatter(usable)
        if between > max(_CLEARLY * within, FLOOR):
            yield drift(difference=between, scatter=within, limit=_limit(theirs, ours))
    if (between := _from_nearest(our_plain, [*theirs, *their_plain, *ours])) > FLOOR:
        yield drift(difference=between, scatter=_scatter(their_plain), limit=TEXT_LIMIT)
    if gap := sampling.largest_clear_gap(base, candidate):
        yield drift(difference=gap.size, scatter=gap.error, limit=sampling.LIMIT, sampled=True)
    if gap := written.largest_clear_gap(base, candidate):
        yield drift(difference=gap.size, scatter=gap.error, limit=written.LIMIT, of_load=True)


def _from_nearest(plain: list[list[Answer]], others: list[list[Answer]]) -> float:
    """A plain answer may be like any other to its prompt, since those are judged themselves."""
    found = [0.0]
    for own in plain:
        if alike := [old for old in others if (old[0].form, len(old)) == (own[0].form, len(own))]:
            nearest = (min(_of_answers(old[at], new) for old in alike) for at, new in enumerate(own))
            found.append(statistics.fmean(nearest))
    return max(found)


def not_judged(pairs: Pairs) -> list[Problem]:
    """Where a difference past the limit could go unseen. Once for each case and reason."""
    served = (pairs[at] for at, result in enumerate(pairs.candidates) if "answers" in result.detail)
    cases = {(p.candidate.key._replace(metric=""), p.candidate.location): p for p in served}
    found = {
        (key, why): pair.candidate.with_metric(OUTPUT_DRIFT)
        for (key, _), pair in cases.items()
        for why in _fewest_blind_spots(pair)
    }
    return [not_judged_note(subject, why) for (_, why), subject in found.items()]


def _fewest_blind_spots(pair: Pair) -> list[str]:
    """Against any run of the baseline, since each of them counts. The last one usually leaves none."""
    found = []
    for old in reversed(pair.partners):
        if not (spots := [*_blind_spots(old, pair.candidate)]):
            return []
        found.append(spots)
    return min(found, key=len)


def _blind_spots(base: Result, candidate: Result) -> Iterator[str]:
    (theirs, _), (ours, _) = _launches(base), _launches(candidate)
    if not (scatters := [_scatter(usable) for usable, _ in _alike(theirs, ours)]):
        yield "its answers were not compared, since a side has none"
    elif _CLEARLY * (within := max(scatters)) > _limit(theirs, ours):
        yield f"the baseline's own answers differ by {within:.0%}, so wrong ones may go unseen"
    elif _has_steps(theirs) != _has_steps(ours):
        side = "baseline" if _has_steps(theirs) else "candidate"
        yield f"only the {side} gives log-probabilities, so answers were compared by their texts alone"
    forms = grouped((answer for answers in theirs for answer in answers), lambda answer: answer.form)
    if not all(any(answer.recalled for answer in own) for own in forms.values()):
        yield "the baseline recalls no password from its prompts, so a lost context may go unseen"
    yield from sampling.blind_spots(base, candidate)
    yield from written.blind_spots(base, candidate)


def with_those_of(others: Sequence[Result], result: Result) -> Result:
    """With their answers in place of its own."""
    detail = dict(result.detail)
    for name in ANSWER_LISTS:
        if lists := [own for other in others if isinstance(own := other.detail.get(name), list)]:
            detail[name] = [item for own in lists for item in own]
    return replace(result, detail=detail)


def _launches(result: Result) -> tuple[list[list[Answer]], list[list[Answer]]]:
    """The plain ones come second."""
    found = details.listed(result, "answers", _LAUNCHES)
    return [own for own in found if not own[0].plain], [own for own in found if own[0].plain]


def _alike(
    theirs: list[list[Answer]], ours: list[list[Answer]]
) -> Iterator[tuple[list[list[Answer]], list[list[Answer]]]]:
    """The candidate's of each kind, after those of the baseline that they are held against."""
    for (form, again), own in grouped(ours, lambda new: (new[0].form, new[0].again)).items():
        # A fault in the baseline's cache must excuse no answer that was read anew, nor count as its noise.
        if usable := [old for old in theirs if old[0].form == form and (again or not old[0].again)]:
            yield usable, own


def _scatter(launches: list[list[Answer]]) -> float:
    return statistics.median_low([distance(*both) for both in combinations(launches, 2)] or [0.0])


def _limit(theirs: list[list[Answer]], ours: list[list[Answer]]) -> float:
    return LIMIT if _has_steps(theirs) and _has_steps(ours) else TEXT_LIMIT


def _has_steps(launches: list[list[Answer]]) -> bool:
    with_steps = [bool(answer.steps) for answers in launches for answer in answers]
    return 2 * sum(with_steps) > len(with_steps)


def distance(first: list[Answer], second: list[Answer]) -> float:
    return statistics.fmean(map(_of_answers, first, second)) if len(first) == len(second) else 1.0


def _of_answers(first: Answer, second: Answer) -> float:
    # An answer may well begin by repeating the question, which must not thin out a wrong recall.
    forgot = first.recalled != second.recalled
    if not (first.steps and second.steps):
        return 1.0 if forgot else _of_texts(first.text, second.text)
    chances = []
    for ours, theirs in _aligned(first, second):
        if ours[0] != theirs[0] and first.text == second.text:
            # Their steps have slipped, or only tokens without text differ.
            break
        chances.append(max(_lost(ours, theirs), _lost(theirs, ours)))
        if ours[0] != theirs[0]:
            return max(chances) if forgot else statistics.fmean(chances)
    # The same tokens may still be cut short, or be written as other text.
    return max(statistics.fmean(chances or [0.0]), _of_texts(first.text, second.text))


def _aligned(first: Answer, second: Answer) -> Iterator[tuple[Step, Step]]:
    """vLLM drops the step of a mark without text, such as `<think>`, unless the next token comes with it."""
    shorter, longer = sorted((first, second), key=lambda answer: len(answer.steps))
    steps = longer.steps
    if len(steps) == len(shorter.steps) + 1:
        at = next((at for at, step in enumerate(shorter.steps) if step[0] != steps[at][0]), -1)
        if at >= 0 and steps[at + 1][0] == shorter.steps[at][0] and steps[at][0] not in longer.text:
            steps = steps[:at] + steps[at + 1 :]
    return zip(shorter.steps, steps, strict=False)


def _lost(ours: Step, theirs: Step) -> float:
    """At least this much probability has moved: an unlisted token is no likelier than a listed one."""
    (chosen, own), (other, listed) = ours, theirs
    unlisted = max(min(*listed.values(), 1 - sum(listed.values()), 1), 0) if listed else 0
    moved = sum(max(chance - listed.get(token, unlisted), 0) for token, chance in own.items())
    # A server that does not take its likeliest token has the right probabilities, and wrong answers.
    return min(max(moved, own.get(chosen, 0) - own.get(other, 0)), 1.0)


def _of_texts(first: str, second: str) -> float:
    if first == second:
        return 0.0
    same = takewhile(lambda both: both[0] == both[1], zip(first, second, strict=False))
    alike = len([*same]) / max(len(first), len(second))
    return 1 / (1 + int(alike * ANSWER_TOKENS))
