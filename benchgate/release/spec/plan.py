"""A release file with its hosts and suites read in, so that later steps need only the database."""

import asyncio
import dataclasses
import hashlib
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import field_serializer

from benchgate.errors import InputError, suggest
from benchgate.fleet import pools
from benchgate.fleet.access import OWN_ACCESS, Access
from benchgate.fleet.hosts import Host, load_hosts
from benchgate.fleet.launcher import HostError
from benchgate.git import Repository
from benchgate.grouping import grouped
from benchgate.model import PlannedCase
from benchgate.model.tolerances import Override, Tolerances, require_hosts
from benchgate.release.spec.file import EVERY_HOST, ReleaseFile
from benchgate.release.spec.stack import Kept, Part, Stack
from benchgate.running.provenance import repository_of
from benchgate.running.revisions import require_use
from benchgate.running.teams import jobs_of_team, needs_peers
from benchgate.suites import Selection, Suite, builtin_suites, load_suite, plan_suites
from benchgate.suites.servers import require_one_for_each_side
from benchgate.suites.tolerances import left_to_check
from benchgate.suites.uploads import Upload
from benchgate_runner.commands import needs_tree
from benchgate_runner.protocol import Job

LEVEL = "comprehensive"


class Cell(NamedTuple):
    """What coverage counts. `image` is a label, and empty for a bare host."""

    host: str
    image: str
    suite: str


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode(errors="replace")).hexdigest()[:12]


def _stated(value: Any) -> object:
    """Without defaults, so that an upgrade which adds an option does not disown what was measured."""
    if not dataclasses.is_dataclass(value):
        return value
    fields = ((field, getattr(value, field.name)) for field in dataclasses.fields(value))
    return sorted(
        (field.name, _stated(own))
        for field, own in fields
        if own != (field.default_factory() if callable(field.default_factory) else field.default)
    )


def _fingerprints(job: Job) -> dict[PlannedCase, str]:
    """A case that is edited, or gets other hosts to run with, gets another and so is measured anew."""
    found = {}
    for planned, variants in grouped(job.cases, PlannedCase.of).items():
        hosts = job.team.hosts_of(variants[0]) if job.team and needs_peers(variants[0]) else ()
        found[planned] = fingerprint(*map(_stated, variants), *hosts)
    return found


class Work(Part):
    """A suite, expanded."""

    job_json: str
    uploads: tuple[Upload, ...]
    tolerances: Tolerances
    # The overrides whose patterns only results can bear out.
    unchecked: tuple[Override, ...] = ()

    @cached_property
    def job(self) -> Job:
        return Job.from_json(self.job_json)

    @cached_property
    def cases(self) -> dict[PlannedCase, str]:
        return _fingerprints(self.job)


class Target(Part):
    host: Host
    # The hosts file, if the host has an `env`. That may hold tokens, and stays out of the database.
    env_file: Path | None
    quarantine: str
    skip_devices: tuple[str, ...]

    @property
    def setup(self) -> tuple[object, ...]:
        """What its results depend on."""
        host = self.host
        access = host.ssh, host.connection, host.python, host.mounts
        pool = [host.scheduler.setup] if host.scheduler else []
        return access, host.devices, host.together, self.skip_devices, *pool

    @field_serializer("host")
    def _without_env(self, host: Host) -> dict[str, Any]:
        return host.model_dump(mode="json", exclude={"env", "quarantine"}, exclude_defaults=True)


class Need(Part):
    group: str
    image: str
    suite: str
    hosts: list[str]
    needed: int


class SignedBaseline(Part):
    """What a signed release hands to the next."""

    stack: Stack
    kept: list[Kept]
    # Its results, for hosts that cannot go back to it: an image's label, a suite and a run.
    runs: list[tuple[str, str, str]]
    release: str


class Plan(Part):
    file: ReleaseFile
    targets: dict[str, Target]
    works: dict[str, Work]
    needs: list[Need]
    signed_baseline: SignedBaseline | None
    # Where a side is a commit.
    repository: Path | None = None

    @cached_property
    def jobs(self) -> dict[Cell, Job]:
        """The whole job of each cell to measure, which leaves out quarantined hosts."""
        cells = (Cell(host, need.image, need.suite) for need in self.needs for host in need.hosts)
        jobs = {cell: self.works[cell.suite].job for cell in cells if not self.targets[cell.host].quarantine}
        hosts = {name: target.host for name, target in self.targets.items()}
        for team in grouped(
            jobs, lambda c: (c.image, c.suite, hosts[c.host].group, hosts[c.host].pool)
        ).values():
            own = jobs_of_team(jobs[team[0]], {cell.host: hosts[cell.host] for cell in team})
            jobs |= {cell: own[cell.host] for cell in team}
        return jobs

    @cached_property
    def cases(self) -> dict[Cell, dict[PlannedCase, str]]:
        """With their fingerprints."""
        teamed = {cell: _fingerprints(job) for cell, job in self.jobs.items() if job.team}
        return {cell: teamed.get(cell) or self.works[cell.suite].cases for cell in self.jobs}

    def job(self, cell: Cell, fingerprints: Collection[str], launches: int) -> Job:
        whole, wanted = self.jobs[cell], set(fingerprints)
        cases = tuple(case for case in whole.cases if self.cases[cell][PlannedCase.of(case)] in wanted)
        team = whole.team if any(map(needs_peers, cases)) else None
        job = dataclasses.replace(whole, cases=cases, launches=tuple(range(launches)), team=team)
        return dataclasses.replace(job, skip_devices=self.targets[cell.host].skip_devices)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(need.image for need in self.needs if need.image))

    def setup(self, cell: Cell) -> str:
        """A fingerprint of what a cell's results depend on, apart from the side and the case."""
        files = sorted(upload.target for upload in self.works[cell.suite].uploads)
        return fingerprint(*self.targets[cell.host].setup, files)


def require_labels(given: Iterable[str], labels: Collection[str], where: str) -> None:
    if unknown := [label for label in given if label not in labels]:
        raise InputError(f"{where}: the candidate has no image {unknown[0]!r}.{suggest(unknown[0], labels)}")


def resolve(
    file: ReleaseFile,
    folder: Path,
    prior: SignedBaseline | None,
    old: Plan | None,
    access: Access = OWN_ACCESS,
) -> Plan:
    """Read all that the file names. Its paths count from `folder`, and `old` is what it named before."""
    hosts_file = (folder / Path(file.hosts).expanduser()).absolute() if file.hosts else None
    hosts, stored = _with_nodes(file, load_hosts(hosts_file), prior, old, access), old.works if old else {}
    named = (reference for group in file.groups.values() for reference in group.suites)
    suites = {r: load_suite(r if r in builtin_suites() else folder / Path(r).expanduser()) for r in named}
    works = {}
    for name, (suite, *others) in grouped(suites.values(), lambda suite: suite.name).items():
        if twins := [other.path for other in others if not other.path.samefile(suite.path)]:
            raise InputError(f"{suite.path} and {twins[0]} are both called {name!r}")
        works[name] = _work(suite, hosts, stored.get(name))
    needs = [need for group in file.groups for need in _needs(file, group, hosts, suites)]
    if unused := [label for label in file.candidate.labels if all(n.image != label for n in needs)]:
        raise InputError(
            f"no host would run the candidate's image {unused[0]!r}; list it in a group's `images`"
        )
    targets = {
        name: Target(
            host=host,
            env_file=hosts_file if host.env else None,
            quarantine=host.quarantine_reason(),
            skip_devices=tuple(gpu for quarantine in host.quarantines() for gpu in quarantine.devices),
        )
        for name, host in hosts.items()
        if any(name in need.hosts for need in needs)
    }
    plan = Plan(file=file, targets=targets, works=works, needs=needs, signed_baseline=prior)
    side, base = file.candidate, prior.stack.under(file.baseline) if prior else file.baseline
    setups = (base.prepare, base.env), (side.prepare, side.env)
    require_one_for_each_side((work.job for work in works.values()), *setups)
    if side.git:
        root = _repository(file, folder)
        if not side.build and side.setup == base.setup:
            require_use(Repository(root), [work.job for work in works.values()])
        plan = plan.model_copy(update={"repository": root})
    elif needy := [name for name, work in works.items() if needs_tree(work.job)]:
        raise InputError(f"the suite {needy[0]} has `build` or {{tree}}, so each side needs `git`")
    # Hosts that cannot reach each other are refused now, and not when they are to be measured.
    _ = plan.jobs
    return plan


def _with_nodes(
    file: ReleaseFile,
    entries: dict[str, Host],
    prior: SignedBaseline | None,
    old: Plan | None,
    access: Access,
) -> dict[str, Host]:
    """A release keeps the nodes that it was first given, for as long as its pool may give them."""
    parts: dict[str, dict[str, Host]] = {}
    known = [target.host for target in old.targets.values()] if old else []
    for name, host in entries.items():
        before = [own for own in known if own.pool == name and _source(own) == _source(host)]
        kept = [own.node for own in before]
        needed = not file.groups.keys().isdisjoint({EVERY_HOST, name, host.group})
        if kept and _asked(before[0]) == _asked(host):
            parts[name] = pools.members(name, host, kept)
        elif host.scheduler and needed and not host.quarantine_reason():
            taken = [*(own.node for own in known if own.node and own.pool != name), *pools.joined(parts)]
            startable = host.model_copy(update={"image": _known_image(file, prior, host)})
            try:
                nodes = asyncio.run(pools.drawn(name, startable, access, kept, taken))
                parts[name] = pools.members(name, host, nodes)
            except HostError as error:
                raise InputError(f"the pool {name} gave no nodes: {error}") from None
        else:
            parts[name] = {name: host}
    return pools.joined(parts)


def _source(host: Host) -> object:
    return host.scheduler and (host.ssh, host.connection, host.scheduler.choice)


def _asked(host: Host) -> object:
    return host.scheduler and (host.scheduler.nodes, host.scheduler.exclude)


def _known_image(file: ReleaseFile, prior: SignedBaseline | None, host: Host) -> str | None:
    """A scheduler may start an image to grant a node, and that of the hosts file may be a mere label."""
    labels = file.candidate.labels
    label = host.image if host.image in labels else next(iter(labels), None)
    images = file.candidate.images | (prior.stack.images if prior else {}) | file.baseline.images
    return images.get(label or "", host.image)


def _repository(file: ReleaseFile, folder: Path) -> Path:
    if file.repository:
        return Repository.at(folder / Path(file.repository).expanduser()).root
    if found := repository_of([Path(), folder]):
        return found.root
    raise InputError("the sides are commits, but this folder is in no git repository; give `repository`")


def _work(suite: Suite, hosts: Collection[str], stored: Work | None) -> Work:
    (plan,) = plan_suites([suite], Selection.model_validate({"level": LEVEL}))
    for case in plan.job.cases:
        if case.options.verify == "only" or not case.options.verifies:
            raise InputError(
                f"{case.name} is not both checked and timed, as a release needs: "
                "take `verify` or `distribution: uninitialized` out of the suite"
            )
    # What is stored is never refused: the release may have approvals already.
    rules, known = suite.tolerances.overrides, stored.tolerances.overrides if stored else ()
    new = [rule for rule in rules if rule not in known]
    require_hosts(new, hosts)
    left = [*left_to_check(new, [plan]), *(stored.unchecked if stored else ())]
    unchecked = tuple(rule for rule in rules if rule in left)
    return Work(
        job_json=plan.job.to_json(), uploads=plan.uploads, tolerances=suite.tolerances, unchecked=unchecked
    )


def _needs(file: ReleaseFile, group: str, hosts: dict[str, Host], suites: dict[str, Suite]) -> Iterator[Need]:
    members = {name: host for name, host in hosts.items() if group in (name, host.group, host.pool)}
    if not members and group != EVERY_HOST:
        known = {EVERY_HOST, *hosts, *(host.group for host in hosts.values() if host.group)}
        raise InputError(f"groups: there is no host or group called {group!r}.{suggest(group, known)}")
    labels, requirement = file.candidate.labels, file.groups[group]
    require_labels(requirement.images, labels, f"groups.{group}.images")
    by_image: dict[str, list[str]] = {}
    for name, host in (members or hosts).items():
        own = host.image or ""
        for image in dict.fromkeys(requirement.images) or ([own] if own in labels or not labels else labels):
            by_image.setdefault(image, []).append(name)
    for image, names in by_image.items():
        needed = len(names) if requirement.coverage == "all" else requirement.coverage
        if needed > len(names):
            raise InputError(
                f"groups.{group}.coverage: {needed} hosts are asked for, and there are {len(names)}"
            )
        for suite in dict.fromkeys(suites[reference].name for reference in requirement.suites):
            yield Need(group=group, image=image, suite=suite, hosts=names, needed=needed)
