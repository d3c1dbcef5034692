"""Finding benchmarks: built in, installed under an entry point, or in a user's file."""

from __future__ import annotations

import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

from benchgate_runner import benchmarks
from benchgate_runner.definition import Benchmark

ENTRY_POINT_GROUP = "benchgate.benchmarks"


class CatalogError(Exception):
    """A file or package of benchmarks could not be loaded."""


@functools.cache
def builtin() -> dict[str, Benchmark]:
    modules = pkgutil.iter_modules(benchmarks.__path__, f"{benchmarks.__name__}.")
    return {b.name: b for module in modules for b in _declared(importlib.import_module(module.name))}


def load(files: Iterable[Path] = ()) -> dict[str, Benchmark]:
    """Every benchmark by name. This runs the code of `files` and of the entry points."""
    found = dict(builtin())
    for origin, module in _extensions(files):
        declared = _declared(module)
        if not declared:
            raise CatalogError(f"{origin} declares no benchmark")
        for benchmark in declared:
            if found.setdefault(benchmark.name, benchmark) is not benchmark:
                raise CatalogError(f"{origin}: there is already a benchmark called {benchmark.name}")
    return found


def _extensions(files: Iterable[Path]) -> Iterator[tuple[str, ModuleType]]:
    origin = ""
    try:
        for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
            origin = f"entry point {entry.name}"
            yield origin, importlib.import_module(entry.module)
        for file in files:
            origin = file.name
            yield origin, _import_file(file)
    except (Exception, SystemExit) as error:
        raise CatalogError(f"{origin} could not be loaded: {type(error).__name__}: {error}") from error


def _import_file(file: Path) -> ModuleType:
    name = f"benchgate_user_{hashlib.sha256(file.read_bytes()).hexdigest()[:16]}"
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _declared(module: ModuleType) -> list[Benchmark]:
    return [value for value in vars(module).values() if isinstance(value, Benchmark)]
