"""The policies that end in a comparison: a run against a baseline, and two sides measured in turn."""

import abc
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

from benchgate import sources
from benchgate.analysis.comparison import compare, on_its_own
from benchgate.analysis.findings import verdict_of, withheld
from benchgate.analysis.gating import gated
from benchgate.errors import InputError
from benchgate.experiments import repeats
from benchgate.experiments.baselines import noises_for, pooled
from benchgate.experiments.experiment import Experiment
from benchgate.experiments.scope import Scope, within
from benchgate.experiments.sides import Side
from benchgate.model import Problem, Run
from benchgate.model.problems import note
from benchgate.model.tolerances import Tolerances
from benchgate.model.verdicts import Comparison, Round, Verdict
from benchgate.running import Repeat, RunPlan, begin_run, repeat_jobs
from benchgate.running.revisions import beside_the_tree, require_use
from benchgate.store import Store, StoredJob, StoreError, pruning, verdicts
from benchgate.suites import servers
from benchgate_runner.protocol import Job

STOPPED = Problem(
    code="stopped", outcome="inconclusive", text="the run was stopped before it had its verdict"
)
PENDING = Problem(code="pending", outcome="inconclusive", text="the run has no verdict yet")


class Comparing(abc.ABC):
    """Compares after each round, and adds launches where they could change the verdict."""

    sides = 1
    stops_at_failure = True

    def __init__(self, store: Store, experiment: Experiment) -> None:
        self.store = store
        self.experiment = experiment
        self._notes: list[Problem] = []

    def begin(self, plan: RunPlan) -> Self:
        """Until it is judged, the run has a verdict that says so, and nothing can take it for a pass."""
        with self.store.database.atomically():
            self._store_runs(plan)
            if verdicts.load(self.store, self.experiment.run) is None:
                self.reopen()
        return self

    def reopen(self) -> None:
        verdicts.save(
            self.store, self.experiment.run, Verdict(outcome="inconclusive", problems=(PENDING,)), None
        )

    def _store_runs(self, plan: RunPlan) -> None:
        begin_run(self.store, self.experiment.run, plan, self.experiment.to_json())

    def runs(self) -> Sequence[str]:
        return [self.experiment.run]

    def _tolerances(self, run: Run) -> Tolerances:
        return self.experiment.tolerances.on_nodes(run.pools)

    @abc.abstractmethod
    def compare(self, run: Run, round: Round) -> Comparison | None:
        """None if there is nothing to compare the run with."""

    def plan_round(self) -> bool:
        experiment, jobs = self.experiment, self.store.jobs(self.experiment.run)
        if any(job.state == "running" for job in jobs):
            # Another controller has planned it meanwhile.
            return True
        round = Round(1 + max((job.round for job in jobs), default=0), experiment.rounds)
        if round.is_last or not (doubts := self._doubts(run := self.store.load_run(experiment.run), round)):
            return False
        if pruning.is_pruned(self.store, self.runs()):
            self._notes = [note("The raw data was pruned, so no launch could be added.")]
            return False
        seconds = experiment.budget_s - repeats.seconds_spent(self._added())
        if not (wanted := repeats.repeats_of(doubts, run, jobs, seconds / self.sides)):
            self._notes = [note(f"The {experiment.budget_s:g} s for further launches ran out.")]
            return False
        # Whoever resumes would take a round that is half planned for a whole one.
        with self.store.database.atomically():
            return self._repeat(wanted, round.number)

    def _doubts(self, run: Run, round: Round) -> list[repeats.Doubt]:
        try:
            self.experiment.check_patterns(run)
            found = self.compare(run, round)
        except StoreError:
            raise
        except InputError:
            # The verdict will say why.
            return []
        if found is None or (self.stops_at_failure and repeats.has_failed(found)):
            return []
        doubts = repeats.doubts_in(found, both_sides=self.sides == 2)
        return [doubt for doubt in doubts if run.hosts[doubt.case.host].state == "complete"]

    def _repeat(self, wanted: Mapping[str, Repeat], round: int) -> bool:
        return repeat_jobs(self.store, self.experiment.run, wanted, round=round)

    def _added(self) -> list[StoredJob]:
        return [job for run in self.runs() for job in self.store.jobs(run) if job.round]

    def conclude(self, stopped: bool = False) -> Verdict:
        """Reach the verdict, and keep it with the run."""
        run, added = self.store.load_run(self.experiment.run), self._added()
        problems = [STOPPED] if stopped else []
        try:
            notes = [*self.experiment.check_patterns(run), note(repeats.added_note(added)), *self._notes]
            found = self.compare(run, Round(self.experiment.rounds, self.experiment.rounds))
            problems += [problem for problem in notes if problem.outcome != "pass" and not found]
            verdict = self._verdict(run, found and found.adding(*notes), problems)
        except StoreError:
            raise
        except InputError as error:
            # Such as a tolerance in the wrong unit. The run must not then read as a pass.
            unjudged = Problem(
                code="bad_input", outcome="inconclusive", text=f"the run could not be judged: {error}"
            )
            verdict = verdict_of(problems=[*problems, unjudged, *run.problems()])
        verdict = replace(verdict, added_launches=repeats.launches_in(added))
        with self.store.database.atomically():
            self._announce(run, verdict)
            verdicts.save(self.store, run.id, verdict, withheld(run, verdict))
        return verdict

    def _verdict(self, run: Run, comparison: Comparison | None, problems: Sequence[Problem]) -> Verdict:
        return verdict_of(comparison, problems=problems)

    def _announce(self, run: Run, verdict: Verdict) -> None:  # noqa: B027
        """Whoever started a comparison is watching it."""


class Limited(Comparing):
    """A run with no baseline, of a suite that has absolute limits."""

    def compare(self, run: Run, round: Round) -> None:
        return None

    def _verdict(self, run: Run, comparison: Comparison | None, problems: Sequence[Problem]) -> Verdict:
        return verdict_of(problems=[*problems, *on_its_own(run, self._tolerances(run))])


class Against(Comparing):
    def compare(self, run: Run, round: Round) -> Comparison:
        experiment, tolerances = self.experiment, self._tolerances(run)
        # With --no-store, baselines and history are not in the run's own store.
        with sources.existing_store() as kept:
            judged = gated(run, tolerances)
            base, notes = pooled(kept, experiment.baselines, judged)
            noises = noises_for(kept, judged, tolerances)
        base, left_out = within(base, experiment.request, Scope(self.store.jobs(run.id)), run)
        found = compare(base, run, tolerances, round=round, noises=noises)
        return replace(found, left_out=left_out).adding(*notes)


class AB(Comparing):
    """The sides take turns on the same hosts, so that drift cancels. A round goes ABBA, and the next BAAB."""

    sides = 2

    def _store_runs(self, plan: RunPlan) -> None:
        """Each side becomes a run, and B is the candidate."""
        work = {name: (host, replace(own, job=_halved(own.job))) for name, (host, own) in plan.work.items()}
        # The name is the candidate's alone.
        unnamed = plan.request.model_copy(update={"name": ""})
        plans = replace(plan, work=work, request=unnamed), replace(plan, work=work)
        a, b = map(Side.parse, self.experiment.sides)
        sides = a.applied_to(plans[0]), b.applied_to(plans[1])
        if a.differs_only_in_commit(b) and sides[1].revision:
            require_use(sides[1].revision.repository, [own.job for own in plan.suites])
        if a.text != b.text:
            setups = (a.prepare, a.settings.env), (b.prepare, b.settings.env)
            servers.require_one_for_each_side((own.job for own in plan.suites), *setups)
        for turn, (run, planned) in enumerate(zip(self.runs(), sides, strict=True)):
            jobs = begin_run(
                self.store, run, planned, self.experiment.to_json(), turn=turn, sides=self.runs()
            )
            again = {job.host: Repeat(job.job.cases, len(job.job.launches)) for job in jobs}
            repeat_jobs(self.store, run, again, round=0, turn=3 - turn)

    def runs(self) -> Sequence[str]:
        return [f"{self.experiment.run}-a", self.experiment.run]

    def compare(self, run: Run, round: Round) -> Comparison | None:
        base = self.store.load_run(self.runs()[0])
        unready = {problem.host for problem in self._not_set_up()}
        base, run = _without(base, unready), _without(run, unready)
        if unready and all(host.left_out for host in run.hosts.values()):
            return None
        problems = [
            note(f"A, the baseline: {_described(base)}"),
            note(f"B, the candidate: {_described(run)}"),
        ]
        problems += _on_other_gpus(base, run)
        if Side.differs_only_in_commit(*map(Side.parse, self.experiment.sides)):
            problems += beside_the_tree(stored.job for stored in self.store.jobs(run.id))
        if base.problems():
            # What A could not measure would else count as new in B, and pass.
            problems.append(
                Problem(
                    code="baseline_failed", outcome="inconclusive", text="side A has a failure of its own"
                )
            )
        return compare([base], run, self._tolerances(run), round=round, same_nodes=True).adding(*problems)

    def _verdict(self, run: Run, comparison: Comparison | None, problems: Sequence[Problem]) -> Verdict:
        return verdict_of(comparison, problems=[*self._not_set_up(), *problems])

    def _not_set_up(self) -> list[Problem]:
        """Where a side never came as far as its devices, nothing is known of its speed."""
        return [
            Problem(
                code="not_set_up",
                outcome="inconclusive",
                host=name,
                text=f"side {letter} ({run.tags['side']}) could not be set up: {host.reason}"
                + Side.parse(run.tags["side"]).hint(),
            )
            for letter, run in zip("AB", map(self.store.environment, self.runs()), strict=True)
            for name, host in run.hosts.items()
            if host.state in ("failed", "lost") and not host.devices
        ]

    def _repeat(self, wanted: Mapping[str, Repeat], round: int) -> bool:
        """An odd number is what the budget allows, so it is not rounded up."""
        halves = {host: repeat._replace(launches=_half(repeat.launches)) for host, repeat in wanted.items()}
        rest = {host: r._replace(launches=r.launches // 2) for host, r in wanted.items() if r.launches > 1}
        first, second = self.runs()[:: -1 if round % 2 else 1]
        turns = enumerate([(first, halves), (second, halves), (second, rest), (first, rest)])
        planned = [repeat_jobs(self.store, run, own, round=round, turn=turn) for turn, (run, own) in turns]
        return any(planned)


def _on_other_gpus(base: Run, run: Run) -> Iterator[Problem]:
    """A scheduler that grants part of a node may grant another part each time, and GPUs differ in speed."""
    for node in (node for node in run.pools if node in base.hosts):
        ours, theirs = ({device.uuid for device in side.hosts[node].devices} for side in (run, base))
        if ours and theirs and ours != theirs:
            words = "the sides were granted different GPUs; ask for all of the node's"
            yield Problem(code="mismatch", outcome="inconclusive", host=node, text=words)


def _without(run: Run, hosts: Collection[str]) -> Run:
    kept = {name: host for name, host in run.hosts.items() if name not in hosts}
    return replace(run, hosts=kept, results=tuple(r for r in run.results if r.host in kept)) if hosts else run


def _described(run: Run) -> str:
    side = run.tags["side"]
    return f"{side} ({run.commit})" if Side.parse(side).ref else side


def _halved(job: Job) -> Job:
    launches = job.launches[: _half(len(job.launches))]
    return replace(job, launches=launches, fewest_launches=_half(job.fewest_launches))


def _half(launches: int) -> int:
    return math.ceil(launches / 2)
