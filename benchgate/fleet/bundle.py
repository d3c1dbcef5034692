"""The runner as one zip, which any Python 3.10 with NumPy can start."""

import functools
import hashlib
import importlib.metadata
import io
import zipfile
from pathlib import Path
from typing import NamedTuple

import benchgate_runner

_MAIN = """\
import sys

if sys.version_info < (3, 10):
    sys.exit("the runner needs Python 3.10 or newer, but %s is %s" % (sys.executable, sys.version.split()[0]))

from importlib.util import find_spec

if find_spec("numpy") is None:
    sys.exit("the runner needs NumPy, which %s does not have" % sys.executable)

if __name__ == "__main__":
    from benchgate_runner.__main__ import main

    sys.exit(main())
"""


class Bundle(NamedTuple):
    # Below a target's root.
    path: str
    content: bytes


@functools.cache
def runner_bundle() -> Bundle:
    """The same sources give the same bytes, so a target is sent each version once."""
    package = Path(benchgate_runner.__file__).parent
    members = {
        file.relative_to(package.parent).as_posix(): file.read_bytes()
        for file in package.rglob("*")
        if file.is_file() and "__pycache__" not in file.relative_to(package).parts
    }
    nvml = importlib.metadata.distribution("nvidia-ml-py").locate_file("pynvml.py")
    members["pynvml.py"] = Path(str(nvml)).read_bytes()
    members["__main__.py"] = _MAIN.encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(members):
            archive.writestr(zipfile.ZipInfo(name), members[name], zipfile.ZIP_DEFLATED)
    content = buffer.getvalue()
    return Bundle(f"runner/{hashlib.sha256(content).hexdigest()[:32]}.zip", content)
