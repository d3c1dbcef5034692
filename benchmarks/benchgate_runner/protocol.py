"""What controller and runner share: a job folder, with `job.json` going in and `events.jsonl` coming out.

A target keeps everything under one root:

    runner/<hash>.zip     the runner, started as `python <zip> run <root>/jobs/<id>`
    files/<hash>/<name>   users' benchmark files, models and inputs
    trees/<hash>/         commits' trees, unpacked and built
    cache/                exports, engines and compiled kernels, by content
    jobs/<id>/            job.json, events.jsonl, artifacts/, and `stop` once a stop is asked for
"""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal, cast, get_args

from benchgate_runner.options import Options
from benchgate_runner.rank import Rank as Rank

VERSION = 1

JOB_FILE = "job.json"
EVENTS_FILE = "events.jsonl"
STOP_FILE = "stop"
# The variable by which a launcher tells how many GPUs a scheduler has granted.
GRANTED_GPUS = "BENCHGATE_GRANTED_GPUS"
# Where a launcher notes the id of the image that the job runs in.
IMAGE_FILE = "image"
ARTIFACTS_FOLDER = "artifacts"
# What is past this stays on the host.
MAX_ARTIFACT_BYTES = 128 * 2**20
# Names the machine where its hostname would not, as in a Pod.
NODE_VARIABLE = "BENCHGATE_NODE"

Scalar = bool | int | float | str
Kind = Literal["gpu", "cpu"]
Better = Literal["lower", "higher"]
Status = Literal["ok", "incorrect", "unsupported", "error", "timeout", "cancelled"]
# Worst first. `missing` is the controller's word for a case that a job never reported.
STATUS_ORDER: Final = ("incorrect", "error", "timeout", "missing", "cancelled", "unsupported", "ok")
Ending = Literal["complete", "cancelled", "deadline", "failed"]
# Who runs a case together: one device, a host's devices, a group of hosts, or each two hosts of a group.
Across = Literal["device", "host", "group", "pairs"]
# Whether a host's GPUs measure at the same time: all cases, none, or those that stay on their device.
Together = bool | Literal["local"]

# Below those that systems hand out to outgoing connections.
TEAM_PORTS = range(20000, 30000)

# Conditions that older runs did not record. Where one side lacks such a one, that is no difference.
LATER_CONDITIONS = frozenset({"link", "peer", "transport"})
# Judged for every case that can give them, beside its own metrics. A run that lacks one misses nothing.
TAILS = ("time_p99", "latency_p99", "ttft_p99", "tpot_p99", "itl_p99")
SUPPLEMENTARY = {"wall_time": "us", **dict.fromkeys(TAILS, "us"), "peak_memory": "MiB", "host_memory": "MiB"}
# A launch needs this many for a 99th percentile.
TAIL_SAMPLES = 100
# The timer of a server's latencies.
CLIENT_TIMER = "client"
# The search for a server's highest rate tries at most so many.
RATE_TRIALS = 16
# The answers that a comparison checks are this long. Raise the version of `serving` with it.
ANSWER_TOKENS = 12
# How many tokens are listed in each place of such an answer: the most that every server gives.
LIKELIEST = 5
# A sampled token's rank stops here, since vLLM's chat API lists that token in place of the fifth likeliest.
# The rank after it marks a token that a sound sampler hardly ever takes.
LAST_RANK, STRAY = 4, 5
# The lists in a server's `detail` on its greedy, sampled and load's answers. Each launch adds to them.
ANSWER_LISTS = ("answers", "sampled", "written")
# The condition of a result whose launches were all disturbed by other programs. It is evidence of nothing.
DISTURBED = "disturbed"

# Sections of a host's `system`: the libraries that its launches loaded, and its `Census`.
LOADED = "loaded"
CENSUS = "gpus"
# Only a host with this section has every Python package in its `versions`.
PYTHON = "python"

BYTE_UNITS = {"GiB": 2**30, "MiB": 2**20, "KiB": 2**10}


def case_name(benchmark: str, params: Mapping[str, Scalar]) -> str:
    """Such as `gemm[dtype=bf16,size=8192]`."""
    axes = ",".join(f"{axis}={axis_text(axis, params[axis])}" for axis in sorted(params))
    return f"{benchmark}[{axes}]" if axes else benchmark


def plain_number(value: Scalar) -> Scalar:
    """300.0 as 300, so that a number's type cannot cut a series in two."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e16 else value


def axis_text(axis: str, value: Scalar) -> str:
    """A value as a case's name shows it. Sizes in bytes read as `4GiB`."""
    if isinstance(value, bool):
        return str(value).lower()
    value = plain_number(value)
    if axis in ("bytes", "memory_cap") and isinstance(value, int) and value > 0:
        for unit, size in BYTE_UNITS.items():
            if value % size == 0:
                return f"{value // size}{unit}"
    return str(value)


@dataclass(frozen=True)
class Command:
    """An outside program. It runs once and sees all of the job's GPUs or, with `each_gpu`, on each."""

    arguments: tuple[str, ...]
    format: str
    # Names among the job's `files`, which the program finds in its working folder.
    files: tuple[str, ...] = ()
    each_gpu: bool = False
    # The same for folders, each an archive.
    folders: tuple[str, ...] = ()
    cwd: str = ""
    env: dict[str, str] = field(default_factory=dict)
    # Programs that run before and after each launch.
    setup: tuple[str, ...] = ()
    teardown: tuple[str, ...] = ()
    # In place of a format: how to find each figure in the output, and what it means if one is there twice.
    metrics: dict[str, dict[str, str]] = field(default_factory=dict)
    repeated: str = ""

    @property
    def texts(self) -> tuple[str, ...]:
        """All that may hold placeholders."""
        return (*self.arguments, *self.setup, *self.teardown, self.cwd, *self.env.values())


@dataclass(frozen=True)
class Server:
    """What a case talks to: a `command` that each launch starts, or else the `url` of one that runs."""

    command: Command | None = None
    url: str = ""
    # `{secret:NAME}`, for the header Authorization.
    key: str = ""
    # A page that gives HTTP 200 once it is ready, and how long that may take.
    ready: str = ""
    ready_s: float = 900.0
    # A provider's own command, which a host need not have.
    is_preset: bool = False

    @property
    def texts(self) -> tuple[str, ...]:
        """All that may hold placeholders."""
        return (*(self.command.texts if self.command else ()), self.url, self.key)


@dataclass(frozen=True)
class Tree:
    """A commit's files. They come first on the job's PYTHONPATH."""

    # Below the target's `files/`.
    archive: str
    # For each file or folder that is sent from the repository: its path in the tree, and a hash.
    # That is empty if the commit lacks it, though a build may make it.
    own: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What a build depends on that the host cannot tell: the image's name and `prepare`, and these variables.
    setup: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()


@dataclass(frozen=True)
class Case:
    """One case on one provider. It is measured only on the `kinds` of device that it was planned for."""

    benchmark: str
    provider: str
    params: dict[str, Scalar] = field(default_factory=dict)
    version: int = 1
    kinds: tuple[Kind, ...] = ("gpu", "cpu")
    options: Options = field(default_factory=Options)
    command: Command | None = None
    # Measured in a process that does nothing else.
    alone: bool = False
    # Stored choices to replay in place of a search, by the model of device.
    winners: dict[str, str] = field(default_factory=dict)
    server: Server | None = None
    # How far apart its launches' times may lie and still agree, where its tolerance is wider than usual.
    spread: float = 0.0

    @property
    def is_outside(self) -> bool:
        """Whether programs other than the runner do its work, in any number of processes."""
        return bool(self.command or self.server)

    @property
    def commands(self) -> tuple[Command, ...]:
        """Its own, and that of its server."""
        return tuple(filter(None, [self.command, self.server.command if self.server else None]))

    @property
    def texts(self) -> tuple[str, ...]:
        """All that may hold placeholders."""
        return tuple(text for part in (self.command, self.server) if part for text in part.texts)

    @property
    def name(self) -> str:
        return case_name(self.benchmark, self.params)

    @property
    def across(self) -> Across:
        value = self.params.get("across")
        return cast(Across, value) if value in get_args(Across) else "device"

    @property
    def uses_peer(self) -> bool:
        """Whether it opens a second GPU: the next one, or the one `peer_offset` places on."""
        return self.benchmark == "copy" and self.params.get("direction") == "p2p"

    @property
    def is_device_local(self) -> bool:
        """Whether it is known to use neither the bus nor much of the host."""
        return self.benchmark in (
            "memory_bandwidth",
            "gemm",
            "peak_flops",
            "convolution",
            "pooling",
            "fusion",
        )

    @property
    def timeout_s(self) -> float:
        """A case that is asked to last a `duration` has that much longer."""
        duration = self.params.get("duration", 0)
        # A trial at too high a rate takes as long again to drain.
        loads = 2 * RATE_TRIALS if self.server and self.params.get("rate") == "max" else 1
        return self.options.timeout_s + loads * (0 if isinstance(duration, str) else max(duration, 0))


@dataclass(frozen=True)
class Team:
    """The hosts whose jobs run cases together, as one of them sees them."""

    host: str
    addresses: dict[str, str]
    # Of those hosts that must listen on a certain port.
    ports: dict[str, int] = field(default_factory=dict)
    # The same in all of the jobs, and in no others.
    id: str = ""

    def endpoint(self, host: str) -> tuple[str, int]:
        """Where a host's job listens. Hosts that are one machine get different ports."""
        offset = zlib.crc32(self.id.encode()) + sorted(self.addresses).index(host)
        return self.addresses[host], self.ports.get(host, TEAM_PORTS[offset % len(TEAM_PORTS)])

    def hosts_of(self, case: Case) -> tuple[str, ...]:
        """The hosts that run the case, in the order of their ranks."""
        if case.across == "group":
            return tuple(sorted({self.host, *self.addresses}))
        if case.across == "pairs" and case.params.get("peer") in self.addresses:
            return tuple(sorted([self.host, str(case.params["peer"])]))
        return (self.host,)


@dataclass(frozen=True)
class Finding:
    """One thing that was looked at on a host. One that failed is a fault of the host."""

    check: str
    status: Literal["ok", "warning", "failed"]
    text: str
    remedy: str = ""
    # The GPU or port, unless it is about the whole host.
    device: str = ""

    @property
    def line(self) -> str:
        return f"{self.device}: {self.text}" if self.device else self.text


@dataclass(frozen=True)
class Census:
    """A machine's GPUs by UUID. Each run hands it to the next, so that a lost GPU stays missed."""

    hostname: str = ""
    found: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    # Missing ones that someone has given up.
    retired: tuple[str, ...] = ()

    def followed_by(self, now: Census) -> Census:
        """A GPU that was replaced is not missing, and another machine owes nothing."""
        known = (*self.missing, *self.found)
        if now.hostname != self.hostname and set(known).isdisjoint(now.found):
            return now
        absent = [uuid for uuid in known if uuid not in now.found]
        replaced = len(set(now.found) - set(known))
        retired = tuple(uuid for uuid in self.retired if uuid not in now.found)
        return replace(now, missing=tuple(absent[replaced:]), retired=retired)

    def retiring(self, uuids: Collection[str]) -> Census:
        gone = tuple(uuid for uuid in self.missing if uuid in uuids)
        missing = tuple(uuid for uuid in self.missing if uuid not in uuids)
        return replace(self, missing=missing, retired=self.retired + gone)

    def findings(
        self, quarantined: Collection[str], unusable: Sequence[Finding], present: Sequence[Device]
    ) -> list[Finding]:
        """Those for the missing GPUs, or else for the `unusable` cards, unless all are excused.

        A GPU that is gone has no index any more, and an unusable card no UUID, so excuses are counted.
        A quarantine that keeps a `present` GPU out is spent on that one.
        """
        quarantined = set(quarantined) - {
            n for gpu in present for n in (gpu.name.removeprefix("gpu"), gpu.uuid)
        }
        missing = [uuid for uuid in self.missing if uuid not in quarantined]
        if len(missing) <= sum(name.isdigit() for name in quarantined):
            excuses = {*quarantined, *self.retired} - set(self.found)
            return list(unusable) if len(unusable) > len(excuses) else []
        had = len(self.found) + len(self.missing)
        text = f"{len(self.found)} of this host's {had} GPUs were found; missing: {', '.join(missing)}"
        remedy = (
            "Quarantine that UUID until it is mended. If it is gone for good, list the other GPUs in the "
            "host's `devices`, or run `benchgate history accept latest --host HOST`."
        )
        return [Finding("gpus", "failed", text, remedy)]

    def as_section(self) -> dict[str, str]:
        lists = {f"uuid {name}": " ".join(getattr(self, name)) for name in ("found", "missing", "retired")}
        return {"hostname": self.hostname, **{k: v for k, v in lists.items() if v}} if self.hostname else {}

    @classmethod
    def of(cls, system: Mapping[str, Mapping[str, str]], devices: Sequence[Device] = ()) -> Census:
        """From a host's record. One from before there was a census has only the devices that it measured."""
        if section := system.get(CENSUS):
            lists = (
                tuple(section.get(f"uuid {name}", "").split()) for name in ("found", "missing", "retired")
            )
            return cls(section.get("hostname", ""), *lists)
        uuids = (str(device.properties.get("part_of", device.uuid)) for device in devices if device.uuid)
        return cls(system.get("os", {}).get("hostname", ""), tuple(dict.fromkeys(uuids)))


@dataclass(frozen=True)
class Job:
    id: str
    cases: tuple[Case, ...]
    launches: tuple[int, ...] = (0,)
    # After so many that agree, a case gets no more. With 0 each case gets all.
    fewest_launches: int = 0
    # "auto" is every GPU, or the CPU on a machine that has none; a tuple holds GPU indices or UUIDs.
    devices: Literal["auto", "gpu", "cpu"] | tuple[str, ...] = "auto"
    skip_devices: tuple[str, ...] = ()
    together: Together = False
    # Durations count from the runner's start, so that a skewed clock cannot move them.
    deadline_s: float = 4 * 3600.0
    # Whether the deadline is that for one GPU, and grows with those that are measured in turn.
    deadline_per_gpu: bool = False
    # How long to wait for a GPU that another program uses, and in all for the CPU.
    gpu_wait_s: float = 600.0
    # The controller's variable turns it off where the CPU is shared on purpose, as in tests.
    watch_cpu: bool = field(default_factory=lambda: os.environ.get("BENCHGATE_SHARED_CPU") != "1")
    # As of the host's last run.
    census: Census = Census()
    # How long the jobs of the team's other hosts may take to start.
    peer_wait_s: float = 600.0
    team: Team | None = None
    # The entry of the hosts file whose scheduler gave the host.
    pool: str = ""
    # Paths below the target's `files/`: files of benchmarks, and inputs by the name that cases use.
    plugins: tuple[str, ...] = ()
    files: dict[str, str] = field(default_factory=dict)
    tree: Tree | None = None
    # A shell command that runs once in the tree.
    build: str = ""
    # Whether the host or the side names its interpreter, whose folder then comes first on a command's PATH.
    python_is_chosen: bool = False
    # Whether a side names it, so that a command under another one would compare nothing.
    python_is_compared: bool = False

    def deadline_with(self, devices: int) -> float:
        return self.deadline_s * (
            max(devices, 1) if self.deadline_per_gpu and self.together is not True else 1
        )

    def to_json(self) -> str:
        return json.dumps({"version": VERSION, **vars(self)}, default=vars, sort_keys=True)

    @classmethod
    def from_json(cls, text: str | bytes) -> Job:
        fields = json.loads(text)
        version = fields.pop("version", None)
        if version != VERSION:
            raise ValueError(f"job format {version} is not known; this runner reads format {VERSION}")
        fields["cases"] = [_case(case) for case in fields["cases"]]
        fields["team"] = fields.get("team") and Team(**fields["team"])
        fields["tree"] = fields.get("tree") and Tree(**_tuples(fields["tree"]))
        fields["census"] = Census(**_tuples(fields.get("census", {})))
        return cls(**_tuples(fields))


def _case(fields: dict[str, Any]) -> Case:
    server = fields.get("server") and Server(**{**fields["server"], "command": _command(fields["server"])})
    parts = {"options": Options(**fields["options"]), "command": _command(fields), "server": server}
    return Case(**{**_tuples(fields), **parts})


def _command(fields: dict[str, Any]) -> Command | None:
    return Command(**_tuples(fields["command"])) if fields.get("command") else None


def _tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(value) if isinstance(value, list) else value for name, value in fields.items()}


@dataclass(frozen=True)
class Device:
    """A device that a job measures. `name` is `cpu`, or `gpu` and the index that nvidia-smi gives it."""

    name: str
    kind: Kind
    model: str
    uuid: str = ""
    properties: dict[str, Scalar] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Metric:
    """One figure of one launch. Verdicts judge only `gated` ones; the rest are derived or descriptive."""

    name: str
    unit: str
    better: Better
    value: float
    samples: tuple[float, ...] = ()
    gated: bool = True
    # The device's physical limit for this figure, in its unit.
    limit: float | None = None


# A line of events.jsonl is an event's fields with `type` (its class name in lower case), `seq` (from 0)
# and `elapsed_s` (since the runner started).


@dataclass(frozen=True)
class Started:
    """The first event, unless the job fails before it knows its devices."""

    devices: tuple[Device, ...]
    # Driver and libraries by name; `system` by section, then by name; `gaps` says what could not be read.
    versions: dict[str, str]
    system: dict[str, dict[str, str]]
    gaps: dict[str, str]


@dataclass(frozen=True)
class Measuring:
    """A case begins. `case` is its position in the job."""

    case: int
    device: str
    launch: int


@dataclass(frozen=True, slots=True)
class Measured:
    """A case ends. One that is not ok has a reason and no metrics, and later launches leave it out."""

    case: int
    device: str
    launch: int
    status: Status
    reason: str = ""
    metrics: tuple[Metric, ...] = ()
    timer: str = ""
    # Part of the series' key, without defaults: cache mode, a lowered power limit.
    conditions: dict[str, Scalar] = field(default_factory=dict)
    # Recorded but not part of the key: `error`, `search`, `before`, `after`, `throttled`, `wall_s`.
    detail: dict[str, Any] = field(default_factory=dict)
    # A command has no metrics, but what it wrote, as `commands.pack` makes it.
    output: str = ""
    # The versions of the GPU libraries in its process, where they are new to this log.
    loaded: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # How another program disturbed it, if no attempt was left alone.
    disturbed: str = ""


@dataclass(frozen=True)
class Telemetry:
    """One reading of a GPU. A figure that the device does not give is left out.

    Figures: sm_mhz, memory_mhz, power_w, temperature_c, utilization_pct, memory_used_bytes,
    ecc_corrected, ecc_uncorrected, pcie_replays, nvlink_errors.
    """

    device: str
    figures: dict[str, float]
    throttled: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fault:
    """A hardware fault, such as an Xid error. It fails the host."""

    device: str
    reason: str


@dataclass(frozen=True)
class Notice:
    """Something for whoever watches the job, such as a wait for a busy GPU."""

    text: str


@dataclass(frozen=True)
class Finished:
    """The last event. A log without it belongs to a job that is running or was lost."""

    ending: Ending
    reason: str = ""


Event = Started | Measuring | Measured | Telemetry | Fault | Notice | Finished
