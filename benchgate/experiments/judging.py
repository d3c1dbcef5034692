"""Verdicts on SOURCEs that are already measured, for the commands and the Python API."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchgate import sources
from benchgate.analysis.comparison import compare
from benchgate.analysis.gating import gated
from benchgate.config.yamlfile import load_yaml, validate
from benchgate.experiments.baselines import Baseline, noises_for, pooled
from benchgate.model import Run, Subject
from benchgate.model.tolerances import Tolerances, from_flags, require_hosts, unmatched
from benchgate.model.verdicts import Changes, Comparison


@dataclass(frozen=True)
class Limits:
    """What the user says about tolerances: a file of them or a suite, and the flags on top."""

    file: Path | None = None
    tolerance: Sequence[str] | None = None
    ceiling: Sequence[str] | None = None

    def on(self, stored: Tolerances, subjects: Sequence[Subject]) -> Tolerances:
        """The user's patterns are checked against `subjects`. Those that are `stored` never are."""
        found, hosts = stored, {subject.host for subject in subjects}
        if self.file:
            data = load_yaml(self.file)
            is_suite = isinstance(data, dict) and "tolerances" in data
            found = validate(data["tolerances"] if is_suite else data, Tolerances, str(self.file))
            require_hosts(found.overrides, hosts)
            # A suite may have cases that this run was not asked for, and a case that failed names no metric.
            unmatched(found.overrides, subjects, complete=not is_suite and all(s.metric for s in subjects))
        flagged = from_flags(found, self.tolerance, self.ceiling)
        unmatched(flagged.overrides[len(found.overrides) :], subjects, complete=True)
        return flagged


def load_baseline(source: str) -> list[Run]:
    baseline = Baseline.named(source)
    with sources.existing_store() as store:
        return baseline.load(store)


def compare_sources(
    baselines: Sequence[Baseline],
    source: str,
    limits: Limits,
    include: Collection[str] = (),
    exclude: Collection[str] = (),
) -> Comparison:
    candidate, stored = sources.run_and_tolerances(source)
    with sources.existing_store() as store:
        base, notes = pooled(store, baselines, candidate)
        subjects = [result for run in (*base, candidate) for result in run.results]
        tolerances = limits.on(stored, subjects)
        if limits.file:
            idle = unmatched(tolerances.overrides, subjects, complete=False)
            notes += [rule.idle_note() for rule in idle]
        if include or exclude:
            *base, candidate = _narrowed([*base, candidate], include, exclude)
        return compare(
            base, candidate, tolerances, noises=noises_for(store, gated(candidate, tolerances), tolerances)
        ).adding(*notes)


def _narrowed(runs: Sequence[Run], include: Collection[str], exclude: Collection[str]) -> list[Run]:
    from benchgate.suites.patterns import require_matches, selected

    cases = {result.case for run in runs for result in run.results}
    require_matches([*include, *exclude], cases)
    kept = {case for case in cases if selected(case, include, exclude)}
    return [
        replace(run, results=tuple(result for result in run.results if result.case in kept)) for run in runs
    ]


def changes_of(source: str, limits: Limits, baseline: str | None = None) -> Changes:
    """Of a file's runs, or of the stored history of a run's suite up to that run."""
    from benchgate.analysis.changes import find_changes
    from benchgate.analysis.pools import with_pools
    from benchgate.analysis.series import run_labels, split

    history, stored = sources.history_and_tolerances(source)
    named = Baseline.named(baseline) if baseline is not None else None
    with sources.existing_store() as store:
        if store:
            from benchgate.experiments.history import with_environments
            from benchgate.store.decisions import standing_decisions
        decisions = standing_decisions(store) if store else []
        series = split(history, decisions)
        tolerances = limits.on(stored, [one.subject for one in series])
        series = [one for one in series if not tolerances.is_off(one.subject)]
        pinned = (named.load(store), named.pinned_at) if named else ((), None)
        found = find_changes(with_pools(series), run_labels(history), tolerances, decisions, *pinned)
        return with_environments(store, found) if store and not sources.is_file(source) else found
