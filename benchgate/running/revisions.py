"""A commit, or a working tree, as what a job takes along."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Self

from benchgate import text
from benchgate.config.textfile import expand_home
from benchgate.errors import InputError, naming
from benchgate.git import PREFIX, WORKING_TREE, Commit, Repository
from benchgate.model.problems import Problem, note
from benchgate.model.runs import BRANCH, COMMIT, PULL_REQUEST
from benchgate.running.destination import Destination
from benchgate.running.provenance import tags_of
from benchgate.suites import archives
from benchgate.suites.uploads import Upload, UploadSet
from benchgate_runner import catalog, library_stubs
from benchgate_runner.commands import needs_tree, placeholders
from benchgate_runner.job_files import import_folders
from benchgate_runner.protocol import Case, Job, Tree

UNTIED = (
    "without {tree} or one of their files, a command sees them only on PYTHONPATH. "
    "A program or a checkout on the host is the same on both sides."
)
_ABSOLUTE_PATH = re.compile(r"""(?<![\w}.*~/-])~?/[^\s:;'"]*""")
_PYTHON = re.compile(r"\{python\}|python[\d.]*|pytest")
# These flags make Python ignore PYTHONPATH.
_ISOLATED = re.compile(r"-[a-zA-Z]*[IE][a-zA-Z]*")


@dataclass(frozen=True)
class Revision:
    repository: Repository
    # None for the working tree.
    commit: Commit | None
    _known: dict[frozenset[str], dict[str, str]] = field(default_factory=dict, compare=False)

    @classmethod
    def named(cls, ref: str, folder: Path) -> Self:
        if ".." in ref:
            raise InputError(f"{PREFIX}{ref} is a range, which only `bisect` takes")
        repository = Repository.at(folder)
        return cls(repository, None if ref == WORKING_TREE else repository.commit(ref))

    @property
    def tags(self) -> dict[str, str]:
        seen = tags_of(self.repository)
        if self.commit is None:
            return seen
        # The branch and the pull request are those of what is checked out.
        own = {name: seen[name] for name in (BRANCH, PULL_REQUEST) if name in seen}
        return {COMMIT: self.commit.sha, **(own if seen.get(COMMIT) == self.commit.sha else {})}

    def sent_with(self, job: Job, destination: Destination) -> tuple[Job, Destination]:
        host = destination.host
        if self.commit:
            self._refuse_the_working_folder(job)
        tree = Tree(
            archive=self._upload.target,
            own=self._own_versions(destination.uploads, builds=bool(job.build)),
            setup=(host.image or "", destination.prepare),
            variables=tuple(sorted({*host.env, *destination.variables})),
        )
        uploads = (*destination.uploads, self._upload)
        return replace(job, tree=tree), destination.model_copy(update={"uploads": uploads})

    @cached_property
    def _upload(self) -> Upload:
        sent = UploadSet()
        if self.commit:
            sent.add(archives.of_commit(self.repository, self.commit.sha))
        else:
            sent.add(archives.of_working_tree(self.repository))
        return sent.uploads[0]

    def _own_versions(self, uploads: Sequence[Upload], *, builds: bool) -> dict[str, tuple[str, str]]:
        """Else a change to a benchmark's own script or model would be on both sides, or on neither."""
        origins = {upload.target: Path(upload.folder or upload.source) for upload in uploads}
        places = {at: self._places(origin) for at, origin in origins.items()}
        found, own = self._digests(place for each in places.values() for place in each), {}
        for at, paths in ((at, paths) for at, paths in places.items() if paths):
            # A link may lead elsewhere in another commit, so the path as it was written comes first.
            digest = next((found[path] for path in paths if path in found), "")
            as_written = paths[0] in found or not digest or self._is_linked(paths[0])
            own[at] = paths[0 if as_written else -1], digest
            if not digest and _is_compiled(origins[at]):
                if builds:
                    own[at] = paths[0], "built"
                elif self.commit:
                    raise InputError(
                        f"{paths[0]} is compiled and not in the commit, so every commit would run the same "
                        "copy. Give the suite a `build` that makes it, or keep it outside the repository"
                    )
        return own

    def _is_linked(self, path: str) -> bool:
        """Whether the tree has the working folder's link that this path leads through."""
        links = (str(above) for above in PurePosixPath(path).parents[:-1])
        return bool(self._digests(link for link in links if (self.repository.root / link).is_symlink()))

    def _refuse_the_working_folder(self, job: Job) -> None:
        texts = (own for case in job.cases for command in case.commands for own in command.texts)
        named = {word for own in texts for word in _ABSOLUTE_PATH.findall(own)}
        places = {word: self._places(expand_home(word)) for word in sorted(named)}
        found = self._digests(place for each in places.values() for place in each)
        for word, path in ((word, path) for word, paths in places.items() for path in paths if path in found):
            raise InputError(
                f"a command names {word}, which is the working folder's, so every commit would run the same "
                f"code. Write {PurePosixPath('{tree}', path)}"
            )

    def _places(self, file: Path) -> list[str]:
        """In the repository: as it is written, and behind its links."""
        root, file = self.repository.root, Path(os.path.abspath(file))  # noqa: PTH100 - keeps links
        steps = (*reversed(file.parents), file)
        real = (Path(os.path.realpath(step), file.relative_to(step)) for step in steps)
        inside = [path.relative_to(root).as_posix() for path in real if path.is_relative_to(root)]
        return [*dict.fromkeys(inside[:1] + inside[-1:])]

    def _digests(self, paths: Iterable[str]) -> dict[str, str]:
        if (wanted := frozenset(paths)) not in self._known:
            self._known[wanted] = archives.digests(Path(self._upload.source), wanted)
        return self._known[wanted]


def require_use(repository: Repository, jobs: Sequence[Job]) -> None:
    """Two commits pass whatever they hold if the suite, as the default one, never looks at them."""
    cases = [case for job in jobs for case in job.cases]
    is_own = any(job.plugins or job.files or job.build for job in jobs)
    if is_own or any(not case.command and case.benchmark not in catalog.builtin() for case in cases):
        return
    if any(case.commands for case in cases):
        if any(map(needs_tree, jobs)) or any(
            file.suffix in (".py", ".so", ".pyd") for file in repository.working_files(lambda _: False)
        ):
            return
        raise InputError(
            "the suite's commands name nothing of these commits, which hold nothing for Python to import. "
            "Name the program below {tree}, and give the suite a `build` if it is compiled"
        )
    libraries = {*library_stubs.LIBRARIES, "numpy", *(case.provider for case in cases)}
    folders = import_folders(repository.root)
    if not any((folder / name / "__init__.py").exists() for folder in folders for name in libraries):
        raise InputError(
            "the suite has only built-in benchmarks, which use nothing of these commits. "
            "Name a suite with `plugins`, a `command` or a `build`"
        )


def beside_the_tree(jobs: Iterable[Job]) -> list[Problem]:
    """What a program on the host runs cannot be known, so a pass says where it rests on that."""
    names = untied(jobs)
    words = f"Check that {text.some(sorted(names))} measured the commits: {UNTIED}"
    return [note(words, "beside_tree")] if names else []


def untied(jobs: Iterable[Job]) -> set[str]:
    """The benchmarks that may run the same code on any commit."""
    return {case.benchmark for job in jobs for case in job.cases if case.commands and not _is_tied(job, case)}


def _is_tied(job: Job, case: Case) -> bool:
    """Whether it names something of the tree, or is Python in a fresh folder, where the tree comes first."""
    sent = {job.files[name] for own in case.commands for name in (*own.files, *own.folders)}
    # A file without a digest is the working folder's, unless the build happens to make it.
    in_tree = {at for at, (_, digest) in job.tree.own.items() if digest} if job.tree else set()
    if "tree" in placeholders(case.texts) or sent & in_tree:
        return True
    is_python = any(
        _PYTHON.fullmatch(own.arguments[0]) and not any(map(_ISOLATED.fullmatch, own.arguments))
        for own in case.commands
    )
    return is_python and not any(map(_ABSOLUTE_PATH.search, case.texts))


def _is_compiled(path: Path) -> bool:
    """A program or a library for Linux or Windows, or a folder with one."""
    for file in filter(Path.is_file, path.rglob("*") if path.is_dir() else [path]):
        with naming(file), file.open("rb") as content:
            if content.read(4) in (b"\x7fELF", b"MZ\x90\x00"):
                return True
    return False
