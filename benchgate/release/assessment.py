"""All that follows from a ledger, before waivers."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchgate.release import failures, slowdowns
from benchgate.release import journal as journals
from benchgate.release.ledger import Ledger
from benchgate.release.sides import sides_of
from benchgate.release.sightings import Sighting
from benchgate.release.slowdowns import Judged
from benchgate.store import Store
from benchgate.store.releases import job_states


@dataclass(frozen=True)
class Assessment:
    ledger: Ledger
    judged: Sequence[Judged]
    sightings: Sequence[Sighting]


def assess(ledger: Ledger) -> Assessment:
    judged = [slowdowns.judge(sides, ledger.plan.works[sides.suite]) for sides in sides_of(ledger)]
    sightings = [*failures.job_failures(ledger), *failures.case_failures(ledger)]
    for each in judged:
        sightings += [*slowdowns.regressions(each), *slowdowns.laggards(each)]
    return Assessment(ledger, judged, sightings)


def load_ledger(store: Store, journal: journals.Journal) -> Ledger:
    """Of an earlier candidate, only a baseline that was measured ahead still counts."""
    freeze, legacy = journal.frozen(), journal.plan.legacy
    agendas = [a for a in journal.agendas if a.candidate == freeze.candidate.number or a.stage == "baseline"]
    begun = job_states(store, {order.run for agenda in agendas for order in agenda.orders})
    ids = {run for run, _ in begun} | {run for _, _, run in (legacy.runs if legacy else ())}
    return Ledger(journal.plan, freeze, agendas, {run: store.load_run(run) for run in sorted(ids)})
