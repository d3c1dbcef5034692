"""Storing a release file, and pinning its candidate by digest."""

import asyncio
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from benchgate.errors import InputError, naming, suggest
from benchgate.experiments.sides import refuse_secrets
from benchgate.fleet.access import OWN_ACCESS, Access
from benchgate.fleet.launcher import HostError, retried
from benchgate.fleet.pools import borrowed
from benchgate.git import Repository
from benchgate.release import events
from benchgate.release.events import Freeze, Release
from benchgate.release.model import Candidate
from benchgate.release.spec.edits import changes_between
from benchgate.release.spec.file import BaselineSide, ReleaseFile, load_release
from benchgate.release.spec.plan import Plan, SignedBaseline, require_labels, resolve
from benchgate.release.spec.stack import Stack
from benchgate.release.triage.assessment import Assessment
from benchgate.store import Store
from benchgate.store.releases import names

_PINNED = re.compile(r"(.+@)?sha256:[0-9a-f]{64}")
# How many hosts are asked for an image's digest before giving up.
ASKED_HOSTS = 3


@events.again_on_conflict
def register(store: Store, path: Path, user: str, access: Access = OWN_ACCESS) -> str:
    """Store the file as it resolves now, unless that is stored already. Returns the release's name."""
    file = load_release(path)
    old = events.read(store, file.name) if file.name in names(store) else None
    with naming(path):
        if old and old.signature:
            if old.plan.file != file:
                raise InputError(f"release {file.name} is signed, and can no longer be changed")
            return file.name
        # What is stored already is not refused.
        for side in (file.candidate, file.baseline):
            if not old or side not in (old.plan.file.candidate, old.plan.file.baseline):
                refuse_secrets(side.env, side.prepare)
        prior = _signed_baseline(store, file, old.plan if old else None)
        plan = resolve(file, path.expanduser().absolute().parent, prior, old.plan if old else None, access)
        _check_baseline(plan)
    content = plan.model_dump(mode="json")
    if old and old.plan.model_dump(mode="json") == content:
        return file.name
    if old and old.freeze:
        carried = [] if old.outdated() else Assessment.load(store, old).to_carry()
        content["held"] = [item.model_dump(mode="json") for item in carried]
        content["changes"] = list(changes_between(old.plan, plan))
    events.write(store, old or Release(file.name, plan), "plan", user, content)
    return file.name


def stored_name(store: Store, path: Path) -> str:
    """What is said of a stored release must not be taken for said of a file that differs from it."""
    file = load_release(path)
    if events.read(store, file.name).plan.file != file:
        raise InputError(f"{path} differs from the stored release {file.name}: `load` it, or give the name")
    return file.name


def _signed(store: Store) -> dict[str, SignedBaseline]:
    """Oldest first."""
    signatures = [release.signature for release in events.read_all(store) if release.signature]
    signatures.sort(key=lambda signature: signature.status.decisions[-1].time)
    return {each.signed_baseline.release: each.signed_baseline for each in signatures}


def _signed_baseline(store: Store, file: ReleaseFile, old: Plan | None) -> SignedBaseline | None:
    wanted = file.baseline.release
    if not wanted and file.baseline != BaselineSide():
        return None
    if old and old.signed_baseline and old.file.baseline == file.baseline:
        # A release that is signed meanwhile must not move this one's baseline.
        return old.signed_baseline
    signed = _signed(store)
    if wanted and wanted not in signed:
        raise InputError(f"baseline.release: no release {wanted!r} is signed.{suggest(wanted, signed)}")
    if not signed:
        raise InputError("no release is signed yet, so `baseline` needs `images`, `python` or another key")
    return signed[wanted or list(signed)[-1]]


def _check_baseline(plan: Plan) -> None:
    """A baseline that could be the candidate under another name would pass anything."""
    candidate, baseline = plan.file.candidate, plan.file.baseline
    inherited = plan.signed_baseline.stack.images if plan.signed_baseline else {}
    for label in candidate.labels:
        if label not in baseline.images and label not in inherited:
            raise InputError(f"baseline.images: {label!r} is missing, so there is nothing to compare it with")
    require_labels(baseline.images, plan.labels, "baseline.images")
    if bool(candidate.git) != bool(baseline.git or (plan.signed_baseline and plan.signed_baseline.stack.git)):
        raise InputError("give `git` for both the candidate and the baseline, or they could be the same")
    if plan.signed_baseline:
        return
    if unstated := sorted(candidate.versions.keys() - baseline.versions.keys()):
        raise InputError(f"baseline.versions: state {unstated[0]!r} too, as the candidate does")
    if bool(candidate.prepare) != bool(baseline.prepare):
        raise InputError("give `prepare` for both the candidate and the baseline, or one could not be undone")
    if bool(candidate.python) != bool(baseline.python):
        raise InputError("give `python` for both the candidate and the baseline, or they could be the same")


@events.again_on_conflict
def freeze(
    store: Store, name: str, user: str, built: Mapping[str, str] | None = None, access: Access = OWN_ACCESS
) -> Candidate:
    """Pin both sides. `built` gives images by label, in place of the file's."""
    release = events.read_unsigned(store, name)
    frozen = Freeze(
        candidate=_candidate(release, built or {}, user, access),
        baseline=_baseline(release, access),
        declared=release.plan.file.candidate,
        declared_baseline=release.plan.file.baseline,
    )
    if frozen != release.freeze:
        if not release.plan.signed_baseline:
            _refuse_unnamed_release(store, frozen.baseline)
        events.write(store, release, "freeze", user, frozen)
    return frozen.candidate


def _refuse_unnamed_release(store: Store, baseline: Stack) -> None:
    """A signed candidate that is given by its images or versions would make its waived losses the norm."""
    for name, signed in _signed(store).items():
        ours, theirs = baseline.facts(), signed.stack.facts()
        if signed.kept and {ours[fact] == theirs[fact] for fact in ours.keys() & theirs.keys()} == {True}:
            raise InputError(
                f"the baseline is release {name}, whose waived cases keep an earlier one: "
                f'add `release: "{name}"` to `baseline`'
            )


def _candidate(release: Release, built: Mapping[str, str], user: str, access: Access) -> Candidate:
    plan, side, last = release.plan, release.plan.file.candidate, release.freeze
    require_labels(built, plan.labels, "the images for the freeze")
    if not built and last and last.declared.build == side.build:
        built = {label: last.candidate.stack.images[label] for label in side.build}
    if unbuilt := [label for label in side.build if label not in built]:
        raise InputError(f"{unbuilt[0]!r} is to be built: run build_images, or give its image at the freeze")
    stated = side.model_dump(exclude={"name", "build"})
    stated["images"] = _pinned(plan, {**side.images, **built}, access)
    stated["git"] = _pinned_commit(plan, side.git)
    if last and last.candidate.stack == Stack(name=side.name or last.candidate.stack.name, **stated):
        return last.candidate
    number = len(release.freezes) + 1
    name = side.name or f"rc{number}"
    if any(earlier.candidate.stack.name == name for earlier in release.freezes.values()):
        name = f"{name}.{number}"
    return Candidate(number=number, stack=Stack(name=name, **stated), frozen_by=user, time=datetime.now(UTC))


def _baseline(release: Release, access: Access) -> Stack:
    plan, side, last = release.plan, release.plan.file.baseline, release.freeze
    inherited = plan.signed_baseline.stack if plan.signed_baseline else Stack(name="baseline")
    stack = inherited.under(side)
    images, commit = stack.images, stack.git
    if last and last.declared_baseline == side and last.baseline.name == inherited.name:
        # A tag may have moved since, even to the candidate.
        images, commit = images | last.baseline.images, last.baseline.git
    return stack.model_copy(
        update={"images": _pinned(plan, images, access), "git": _pinned_commit(plan, commit)}
    )


def _pinned_commit(plan: Plan, ref: str) -> str:
    return Repository(plan.repository).resolve(ref) if plan.repository else ""


def _pinned(plan: Plan, images: Mapping[str, str], access: Access) -> dict[str, str]:
    """A label that the side does not give is an image of the hosts file, and stands for itself."""
    return {label: asyncio.run(_pin(plan, label, images.get(label, label), access)) for label in plan.labels}


async def _pin(plan: Plan, label: str, image: str, access: Access) -> str:
    if _PINNED.fullmatch(image):
        return image
    cause = "all of its hosts are quarantined"
    for name in list(dict.fromkeys(cell.host for cell in plan.jobs if cell.image == label))[:ASKED_HOSTS]:
        host = plan.targets[name].host.model_copy(update={"image": image})
        try:
            async with borrowed(host, access) as (launcher, _):
                reference = await retried(launcher.image)
        except HostError as error:
            cause = f"{name}: {error}"
            continue
        if _PINNED.fullmatch(reference):
            return reference
        cause = f"{name} gave no digest"
    raise InputError(f"the image {image} cannot be pinned: {cause}")
