"""A verdict as a pull request's comment, for a reviewer who does not know benchgate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchgate import text
from benchgate.experiments.pull_requests import PullSides
from benchgate.forges.check import Message
from benchgate.git import WORKING_TREE, short
from benchgate.grouping import grouped
from benchgate.model import Problem, Subject
from benchgate.model.tolerances import OUTPUT_DRIFT
from benchgate.model.units import is_time
from benchgate.model.verdicts import CaseVerdict, Comparison, EnvironmentChange, OutputDrift, Verdict
from benchgate.report.views import causes, comparison
from benchgate.report.views.page import Page, Table, escaped, markdown

_MARKS = {"fail": "❌", "inconclusive": "⚠️", "pass": "✅"}
_MEMORY = ("peak_memory", "host_memory")
# More rows than this that need no attention are folded.
_OPEN_ROWS = 10
_LISTED = 10
_NAMED_CHANGES = 4
_TOPICS = ("Wrong or missing", "Speed", "Memory", "Other figures")
# A failed build's last words come at the end of its problem.
_PROBLEM_CHARACTERS = 1500
_METRICS = {
    "wall_time": "caller's wait",
    "time_p99": "slowest 1% of runs",
    "latency_p99": "slowest 1% of latencies",
    "peak_memory": "peak GPU memory",
    "host_memory": "peak RAM",
}
# A change that is plain to see may still be too small to count.
_VERDICTS = {"same": "within tolerance"}
_METHOD = (
    "Both commits were measured in turn on the same hardware, each in several fresh processes. "
    "Before and After are their medians. Change compares their means, with outliers given less weight, "
    "and the true change very likely lies in the Range. A loss fails if it is sure, and past each figure "
    "of its Tolerance. A result does not pass either if its noise could hide a loss past the ceiling."
)


@dataclass(frozen=True)
class Review:
    """What is known of one job, however early it ended."""

    name: str
    job_url: str
    verdict: Verdict
    sides: PullSides | None = None
    changed_suites: Sequence[str] = ()

    def message(self) -> Message:
        outcome, found = self.verdict.outcome, self.verdict.comparison
        headline = f"{outcome.upper()}: {self._headline()}"
        top = [f"## {_MARKS[outcome]} {escaped(headline)}", "\n".join(f"- {line}" for line in self._lead())]
        end = f"<sub>{escaped(self.name)}{self.job_url and f' · [log](<{self.job_url}>)'}</sub>"
        middle = [markdown(Page("", "", "", _Figures(found).tables())), _details(found)] if found else []
        whole, brief = (
            "\n\n".join(part.strip() for part in (*top, *own, end) if part.strip()) + "\n"
            for own in (middle, ["The tables are too long for a comment. The job's log has them."])
        )
        return Message(outcome=outcome, headline=headline, body=whole, short_body=brief, news=self._news())

    @property
    def _problems(self) -> list[Problem]:
        found = self.verdict.comparison
        problems = (*self.verdict.problems, *(found.problems if found else ()))
        return [
            one for one in problems if one.outcome != "pass" or one.code in ("source_changed", "beside_tree")
        ]

    def _headline(self) -> str:
        if not (found := self.verdict.comparison):
            return "nothing was compared"
        partly = "the comparison is not complete; " * any(p.outcome != "pass" for p in self.verdict.problems)
        changed = text.some(self.changed_suites)
        return partly + comparison.as_page(found).headline + (changed and f"; {changed} changed")

    def _news(self) -> str:
        """What a reviewer is told, less the figures, which never repeat. Empty if nothing changed."""
        facts = [*map(str, self._problems), *self.changed_suites]
        if found := self.verdict.comparison:
            facts += [f"{case.verdict} {case.key} {case.device}" for case in found.cases if _is_news(case)]
            facts += [f"drifted {drift.key}" for drift in found.output_drift]
            facts += map(str, _software(found))
        if not facts and self.verdict.outcome == "pass":
            return ""
        # Another push gets its own figures, even if they lead to the same verdict.
        return "\n".join([self.verdict.outcome, *(self.sides.texts if self.sides else ()), *sorted(facts)])

    def _lead(self) -> Iterator[str]:
        for problem in self._problems[:_LISTED]:
            label = "Note" if problem.outcome == "pass" else "Problem"
            yield f"**{label}:** {escaped(str(problem), _PROBLEM_CHARACTERS)}"
        if (more := len(self._problems) - _LISTED) > 0:
            yield f"The job's log has {text.count(more, 'more problem')}."
        uncompared = self.verdict.comparison.not_judged if self.verdict.comparison else ()
        if answers := [str(problem) for problem in uncompared if problem.metric == OUTPUT_DRIFT]:
            yield f"**Note:** {escaped(text.some(answers, 1), _PROBLEM_CHARACTERS)}"
        if self.changed_suites:
            yield (
                f"**Review {escaped(text.some(self.changed_suites))}:** this pull request changes "
                "what is measured, where, or how much loss is allowed."
            )
        if found := self.verdict.comparison:
            yield from (
                f"**{topic}:** {escaped(words, _PROBLEM_CHARACTERS)}"
                for topic, words in _Figures(found).gist()
            )
        if sides := self.sides:
            state = {sides.head.sha: "", WORKING_TREE: ", with uncommitted changes"}
            yield f"**Before (A):** {short(sides.base.sha)} “{escaped(sides.base.subject)}”, the merge base"
            yield (
                f"**After (B):** {short(sides.head.sha)} “{escaped(sides.head.subject)}”"
                + state.get(sides.candidate, ", merged into it")
            )


def _is_news(case: CaseVerdict) -> bool:
    return case.blocks or case.suspicious or case.verdict not in ("same", "inconclusive")


def _is_noisy(case: CaseVerdict) -> bool:
    """An output that was not verified is inconclusive too, however quiet the machine."""
    verified = case.conditions.get("verify") != "off"
    return case.verdict == "inconclusive" and case.low_pct is not None and verified


def _range(case: CaseVerdict) -> str:
    return "" if case.low_pct is None else f"{text.percent(case.low_pct)} to {text.percent(case.high_pct)}"


def _software(found: Comparison) -> list[EnvironmentChange]:
    return [change for change in found.environment if not change.is_renaming]


def _metric(case: CaseVerdict) -> str:
    """Only benchgate's own metrics are known to mean this."""
    return _METRICS.get(case.metric, case.metric) if case.timer else case.metric


def _name(case: Subject) -> str:
    return str(case.key._replace(metric=""))


def _topic(case: CaseVerdict) -> str:
    if case.verdict in ("incorrect", "missing"):
        return "Wrong or missing"
    if case.metric in _MEMORY:
        return "Memory"
    return "Speed" if is_time(case.unit) or case.unit.endswith("/s") else "Other figures"


class _Figures:
    """A comparison by topic. A case or a place that all results share is named once."""

    def __init__(self, found: Comparison) -> None:
        self.found = found
        # Worst first, and one for each slowdown.
        self.cases = [case for case in found.cases if not case.shown_by]
        topics = grouped(self.cases, _topic)
        self.topics = {topic: topics[topic] for topic in _TOPICS if topic in topics}
        self.names = {_name(case) for case in self.cases}
        self.places = {str(case.location): case.device_model for case in self.cases}

    def gist(self) -> Iterator[tuple[str, str]]:
        for topic, cases in self.topics.items():
            moved = [case for case in cases if _is_news(case)]
            more = f" See {len(moved) - 1:,} more below." * (len(moved) > 1)
            if moved or len(cases) == 1:
                yield topic, f"{self._sentence((moved or cases)[0])}.{more}"
            else:
                largest = self._sentence(max(cases, key=lambda case: abs(case.change_pct or 0)))
                yield topic, f"no change that counts in {len(cases):,} results. The largest is {largest}."
        for drifts in grouped(self.found.output_drift, lambda one: (bool(one.limit), one.answers)).values():
            if drifts[0].sampled:
                yield "Sampling", self._sampling(drifts)
            elif drifts[0].of_load:
                yield "Text", self._written(drifts)
            elif drifts[0].limit:
                yield "Answers", self._answers(drifts)
            else:
                yield "Outputs", self._outputs(drifts)
        if changes := _software(self.found):
            yield "Software", f"{text.some(map(str, changes), _NAMED_CHANGES - 1)}."
        if noisy := [case for case in self.cases if case.blocks and _is_noisy(case)]:
            advice = "Measure on a quieter machine, or with more --launches."
            yield "To pass", f"a loss past the ceiling of {noisy[0].ceiling} must be ruled out. {advice}"
        if self.cases:
            what = _name(self.cases[0]) if len(self.names) == 1 else text.count(len(self.names), "case")
            places = (place + (model and f" ({model})") for place, model in self.places.items())
            yield "Measured", f"{what} on {text.some(places, 2)}"

    def _where(self, drifts: Sequence[OutputDrift]) -> str:
        return f" in {text.some((drift.case for drift in drifts), 1)}" * (len(self.names) > 1)

    def _answers(self, drifts: Sequence[OutputDrift]) -> str:
        worst = max(drifts, key=lambda drift: drift.difference)
        return (
            f"the server answers otherwise than before{self._where(drifts)}. The chance of another token is "
            f"up to {worst.difference:.1%}, and between repeats {worst.scatter:.1%}. "
            "No reference checks them."
        )

    def _sampling(self, drifts: Sequence[OutputDrift]) -> str:
        return (
            f"the server draws its tokens otherwise than before{self._where(drifts)}. A share of its sampled "
            f"tokens or answers has moved by up to {max(drift.difference for drift in drifts):.1%}."
        )

    def _written(self, drifts: Sequence[OutputDrift]) -> str:
        return (
            f"under load the server writes another kind of text{self._where(drifts)}. Its letters or "
            f"compressed bytes for a token have changed by up to {max(one.difference for one in drifts):.1%}."
        )

    def _outputs(self, drifts: Sequence[OutputDrift]) -> str:
        worst = max(drifts, key=lambda drift: drift.difference)
        in_doubt = (
            "incorrect" in self.found.counts
            or any(problem.code == "output_drift" for problem in self.found.problems)
            or any(drift.conditions.get("verify") == "off" for drift in drifts)
        )
        return (
            f"{'' if in_doubt else 'still correct, but '}no longer the same numbers{self._where(drifts)}. "
            f"They differ by up to {worst.difference:.2g} of their size, "
            f"and between repeats by {worst.scatter:.2g}."
            + " The reference answer moved too."
            * worst.reference_moved
        )

    def _sentence(self, case: CaseVerdict) -> str:
        what = " of ".join(filter(None, [_metric(case), _name(case) * (len(self.names) > 1)]))
        if case.base is not None and case.value is not None:
            values = text.from_to(case.base, case.value, case.unit)
            what = " ".join(filter(None, [what, text.percent(case.change_pct), f"({values})"]))
        if _is_noisy(case) and not case.suspicious:
            return f"{what}, too noisy to tell: the true change may be anywhere from {_range(case)}"
        said = ", ".join(filter(None, [what, _VERDICTS.get(case.verdict, case.verdict)]))
        return said + (case.reason and f": {case.reason}")

    def tables(self) -> list[Table]:
        tables = []
        for topic, cases in self.topics.items():
            quiet = [case for case in cases if not _is_news(case)]
            if len(quiet) <= _OPEN_ROWS:
                tables.append(self._table(topic, cases))
                continue
            rest = self._table(f"{topic}: {len(quiet):,} results that need no attention", quiet)
            tables += self._table(topic, [*filter(_is_news, cases)]), replace(rest, folded=True)
        changes = [[c.name, c.before, c.after, text.some(c.hosts)] for c in _software(self.found)]
        software = Table(
            f"Software that differs ({len(changes):,})", ["What", "Before", "After", "Where"], changes
        )
        tables += [
            causes.search_table(self.found.causes, regressed=True),
            causes.kernel_table(self.found.causes),
            replace(causes.drift_table(self.found.output_drift), folded=True),
            *([replace(software, folded=True)] if len(changes) > _NAMED_CHANGES else ()),
        ]
        return sorted(tables, key=lambda table: table.folded)

    def _table(self, title: str, cases: Sequence[CaseVerdict]) -> Table:
        figures = ["Before", "After", "Change", "Range", "Tolerance"]
        columns = ["Case", "Where", "Metric", "Verdict", *figures, "Why"]
        return Table(title, columns, [*map(self._row, cases)], figures)

    def _row(self, case: CaseVerdict) -> list[str]:
        mark = _MARKS[case.outcome] * (case.blocks or case.verdict == "improved")
        return [
            _name(case) * (len(self.names) > 1),
            str(case.location) * (len(self.places) > 1),
            _metric(case),
            f"{mark} {_VERDICTS.get(case.verdict, case.verdict)}".strip(),
            *("" if value is None else text.quantity(value, case.unit) for value in (case.base, case.value)),
            text.percent(case.change_pct),
            _range(case),
            case.tolerance,
            case.reason,
        ]


def _details(found: Comparison) -> str:
    notes = "\n".join(f"- {escaped(note)}" for note in comparison.as_page(found).notes[: 2 * _LISTED])
    return f"<details><summary>How this was measured</summary>\n\n{_METHOD}\n\n{notes}\n\n</details>"
