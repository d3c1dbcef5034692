"""All that follows from the measurements, before waivers. Each part is worked out when first asked for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from benchgate.errors import InputError
from benchgate.grouping import grouped
from benchgate.model import PlannedCase
from benchgate.model.tolerances import OUTPUT_DRIFT, unmatched
from benchgate.release.events import Release
from benchgate.release.observations import Carried, Observation
from benchgate.release.spec.plan import Cell, fingerprint
from benchgate.release.triage.attempts import Measurements
from benchgate.release.triage.comparison import SuiteComparison, laggards, regressions, violations
from benchgate.release.triage.failures import case_failures, job_failures
from benchgate.running.revisions import untied
from benchgate.store import Store
from benchgate.store.releases import begun_jobs


@dataclass(frozen=True)
class Assessment:
    measured: Measurements
    carried: Sequence[Carried] = ()
    # The benchmarks of which it is not known whether they measured the candidate's commit.
    beside_tree: Collection[str] = ()

    @classmethod
    def load(cls, store: Store, release: Release) -> Self:
        """Of an earlier candidate, only a baseline that was measured ahead still counts."""
        freeze, prior = release.frozen(), release.plan.signed_baseline
        batches = [
            b for b in release.batches if b.candidate == freeze.candidate.number or b.stage == "baseline"
        ]
        begun = begun_jobs(store, {job.run for batch in batches for job in batch.jobs})
        ids = {run for run, _ in begun} | {run for _, _, run in (prior.runs if prior else ())}
        runs = {run: store.load_run(run) for run in sorted(ids)}
        specs = (job for batch in batches for job in batch.jobs if job.side == "candidate" and job.stack.git)
        sent = (stored.job for run in {job.run for job in specs} & ids for stored in store.jobs(run))
        return cls(Measurements(release.plan, freeze, batches, runs), release.carried, untied(sent))

    @cached_property
    def suites(self) -> list[SuiteComparison]:
        alike = grouped(self.measured.plan.jobs, lambda cell: (cell.image, cell.suite))
        return [SuiteComparison(self.measured, cells) for cells in alike.values()]

    @cached_property
    def failures(self) -> list[Observation]:
        return [*job_failures(self.measured), *case_failures(self.measured)]

    @cached_property
    def present(self) -> list[Observation]:
        return self.failures + [
            seen for each in self.suites for seen in (*regressions(each), *laggards(each), *violations(each))
        ]

    @cached_property
    def observations(self) -> list[Observation]:
        """With the problems of the release that an edit made vanish, which stay until a new candidate."""
        shown = {_identity(seen) for seen in self.present if not seen.cleared}
        mended = {_cause(seen) for seen in self.present if seen.cleared and seen.blame == "release"}
        left_out = {
            _identity(seen): replace(seen, text=f"{seen.text}; an edit has since left it out")
            for seen, terms in ((item.observation, item.terms) for item in self.carried)
            if _identity(seen) not in shown and not (_mendable(seen) and _cause(seen) in mended)
            if _terms(self.measured, seen) != terms
        }
        return [*self.present, *left_out.values()]

    def to_carry(self) -> list[Carried]:
        """What to keep with an edit. A whole job's problem is not kept, since no waiver could name it."""
        own = (seen for seen in self.present if seen.blame == "release" and seen.case and not seen.cleared)
        return [Carried(observation=seen, terms=_terms(self.measured, seen)) for seen in own]

    @cached_property
    def suspects(self) -> set[tuple[Cell, PlannedCase]]:
        standing = (seen for seen in self.observations if not seen.cleared)
        return {(seen.cell, seen.planned) for seen in standing if seen.blame == "host" or seen.steadiness}

    def misspelt_tolerance(self) -> str:
        """Why a pattern is refused, now that a suite's metrics are known. Empty if none is."""
        for name, work in self.measured.plan.works.items():
            sides = {cell: side for cell, side in self.measured.candidate.items() if cell.suite == name}
            if work.unchecked and not all(map(self.measured.unmeasured, sides)):
                results = [result for side in sides.values() for job in side.jobs for result in job.results]
                try:
                    unmatched(work.unchecked, results, complete=all(r.status == "ok" for r in results))
                except InputError as error:
                    return f"{name}: {error}"
        return ""


def _identity(seen: Observation) -> object:
    return seen.code, seen.blame, seen.cell, seen.device, seen.key


def _cause(seen: Observation) -> object:
    return seen.code, seen.cell.image, seen.device_model, seen.planned


def _mendable(seen: Observation) -> bool:
    return seen.code != "incorrect" and seen.steadiness != "flaky"


def _terms(measured: Measurements, seen: Observation) -> str:
    """What must stay as it is for new measurements to speak for this one. Empty if there will be none."""
    plan, cell = measured.plan, seen.cell
    if seen.planned not in plan.cases.get(cell, ()):
        return ""
    target, case = plan.targets[cell.host], (plan.setup(cell), plan.cases[cell][seen.planned])
    if not _mendable(seen):
        return fingerprint(*case)
    devices = (target.host.ssh, target.host.connection, target.host.devices, target.skip_devices)
    if seen.code in ("error", "timeout"):
        return fingerprint(devices)
    benchmark = next(each.benchmark for each in plan.jobs[cell].cases if PlannedCase.of(each) == seen.planned)
    subject, tolerances = replace(seen, benchmark=benchmark), plan.works[cell.suite].tolerances
    if seen.code == "output_drift":
        subject = replace(subject, metric=OUTPUT_DRIFT)
    # Turning its metric off or moving a limit changes no tolerance.
    rules = (r for r in tolerances.overrides if r.names(subject) and (r.judged is not None or r.is_limit))
    limits = [*tolerances.limits(subject), *((r.judged, r.at_most, r.at_least) for r in rules)]
    stack = measured.stack("baseline", cell, seen.planned)
    venv = filter(None, [stack.python, stack.git, *sorted(stack.env.items())])
    baseline = (sorted(stack.images.items()), sorted(stack.versions.items()), stack.prepare, *venv)
    # An unclear case may be settled with more care. A loss is not undone by measuring something else.
    return fingerprint(devices, list(map(str, limits)), baseline, case if seen.code == "regressed" else ())
