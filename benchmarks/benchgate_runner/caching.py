"""Files that are slow to build, kept by a hash of all that went into them."""

from __future__ import annotations

import hashlib
import json
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached_bytes(folder: Path, key: object, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, built once for each key. A damaged file is built again."""
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    path = folder / name
    if path.is_file():
        stored = path.read_bytes()
        checksum, content = stored[:32], stored[32:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    content = build()
    folder.mkdir(parents=True, exist_ok=True)
    # Renamed into place, because another job may be reading or building the same file.
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as partial:
        partial.write(hashlib.sha256(content).digest())
        partial.write(content)
    Path(partial.name).replace(path)
    return content
