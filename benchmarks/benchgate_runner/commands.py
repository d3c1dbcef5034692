"""What controller and runner share about outside programs: placeholders, and how output travels."""

from __future__ import annotations

import base64
import os
import re
import zlib
from collections.abc import Hashable, Mapping, Sequence

from benchgate_runner.errors import Unmeasurable
from benchgate_runner.masking import SHORTEST
from benchgate_runner.protocol import Case, Job, Scalar

MAX_OUTPUT_BYTES = 64 * 2**20
# An event is one line of the log, and the controller reads lines of up to 8 MiB.
MAX_PACKED_BYTES = 5 * 2**20
HOST_PLACEHOLDERS = ("output", "python", "tree")
# Of a command that has a server.
SERVER_PLACEHOLDERS = ("url", "port")

# `${name}` belongs to a shell, and `{{name}}` stands for `{name}`.
_PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
_SECRET = re.compile(r"\{secret:([A-Za-z_]\w*)\}")
_EITHER = re.compile(f"{_PLACEHOLDER.pattern}|{_SECRET.pattern}")


def placeholders(arguments: Sequence[str]) -> set[str]:
    return {name for argument in arguments for _, name in _PLACEHOLDER.findall(argument) if name}


def start_of(case: Case) -> Hashable:
    """It is the same for the cases that one start of a server serves."""
    assert case.server
    named = [(name, case.params.get(name)) for name in sorted(placeholders(case.server.texts))]
    return repr((case.server, named)), case.options.threads, case.options.cpus


def secret_names(job: Job) -> set[str]:
    """The variables that the job's commands refer to."""
    return {name for case in job.cases for name in _SECRET.findall(" ".join(case.texts))}


def needs_tree(job: Job) -> bool:
    return bool(job.build) or any("tree" in placeholders(case.texts) for case in job.cases)


def fill(arguments: Sequence[str], values: Mapping[str, Scalar]) -> list[str]:
    texts = {
        name: str(value).lower() if isinstance(value, bool) else str(value) for name, value in values.items()
    }

    def value_of(found: re.Match[str]) -> str:
        escaped, name, variable = found.groups()
        if variable and variable not in os.environ:
            raise Unmeasurable(f"the command has {found[0]}, but the host's `env` has no {variable}")
        if variable and 0 < len(os.environ[variable].strip()) < SHORTEST:
            raise Unmeasurable(
                f"{found[0]} is too short to be masked: it needs {SHORTEST} characters or more"
            )
        return os.environ[variable] if variable else escaped or texts[name]

    return [_EITHER.sub(value_of, argument) for argument in arguments]


def pack(output: bytes) -> str:
    compressed = zlib.compress(output)
    if len(compressed) > MAX_PACKED_BYTES:
        raise Unmeasurable(f"the output is over the limit of {MAX_PACKED_BYTES // 2**20} MiB when compressed")
    return base64.b64encode(compressed).decode()


def unpack(packed: str) -> bytes:
    """Raises ValueError for what `pack` cannot have made."""
    stream = zlib.decompressobj()
    try:
        output = stream.decompress(base64.b64decode(packed), MAX_OUTPUT_BYTES + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not stream.eof:
        raise ValueError("cut off, or over the limit of size")
    return output
