"""The tables of perftest: ib_write_bw, ib_read_lat and their kin. Each table is one launch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchgate.errors import InputError
from benchgate.formats.collect import Collector, case_of
from benchgate.formats.document import Document
from benchgate.model import Result, Run
from benchgate_runner.protocol import Scalar

_TITLE = re.compile(r"\b((?:RDMA_\w+|Send\w*|Atomic)(?: \w+){0,4} (?:BW|Latency)(?: \w+)?) Test\b")
_HEADER = re.compile(r"#bytes\s+(#sl\s+)?#iterations.{0,300}")
_COLUMN = re.compile(r"(#\w+|tps average)|\s*([^\[#]+?)\s*\[(.*?)\]")
_GPU_MEMORY = re.compile(r"initializing CUDA|\ballocated .*GPU buffer|Use (ROCm|MUSA) memory *: ON")
_FAILURE = re.compile(
    r".*(Completion with error|Failed (to|status)|Couldn't|Unable to|Did not get Message).*"
)
# perftest divides by 2^20 whichever way it spells the unit.
_UNITS = {"MB/sec": "MiB/s", "MiB/sec": "MiB/s", "Gb/sec": "Gb/s", "usec": "us", "Mpps": "Mmsg/s"}
_SETTINGS = {
    "connection": ("Connection type", "RC"),
    "qps": ("Number of qps", "1"),
    "dual_port": ("Dual-port", "OFF"),
}


@dataclass
class _Test:
    above: list[str] = field(default_factory=list)
    columns: list[tuple[str, str]] = field(default_factory=list)
    rows: list[list[float]] = field(default_factory=list)
    closed: bool = False
    failure: str = ""


def recognise(document: Document) -> bool:
    text = document.text
    return _HEADER.search(text) is not None or ("Connection type" in text and _TITLE.search(text) is not None)


def read(document: Document) -> list[Run]:
    collector = Collector()
    tests = list(_tests(document.lines))
    last = tests[-1]
    # An excerpt has no rules at all, and --run_infinitely repeats a size until it is stopped.
    endless = len(last.rows) > 1 and last.rows[-1][0] == last.rows[-2][0]
    if not (last.failure or (last.rows and (last.closed or endless or "-----" not in document.text))):
        raise InputError("the perftest output is cut off: it ends before the line below its table")
    connections = set()
    for test in tests:
        above = "\n".join(test.above)
        # A log can hold both the server's and the client's account of one connection.
        connection = frozenset(re.findall(r"QPN (\w+) PSN (\w+)", above)) or repr(test.rows)
        if test.failure:
            collector.fail(_case(above, {}), "error", test.failure)
        if test.rows and connection not in connections:
            connections.add(connection)
            collector.next_launch()
            _add(collector, above, test)
    return collector.runs()


def _tests(lines: list[str]) -> Iterator[_Test]:
    test, between = _Test(), list[str]()
    for number, line in enumerate(lines, 1):
        header = _HEADER.search(line)
        if (test.rows and header) or ((test.columns or test.failure) and _TITLE.search(line)):
            yield test
            test = _Test(above=between if test.columns else [])
        if header:
            test.columns = [(plain or name, unit) for plain, name, unit in _COLUMN.findall(header[0])]
            between = []
        elif test.columns and not test.closed and (row := _row(line, len(test.columns), number)):
            test.rows.append(row)
        else:
            (between if test.columns else test.above).append(line)
            test.closed |= bool(test.rows) and "-----" in line
            if failure := _FAILURE.match(line):
                test.failure = test.failure or failure[0].strip()
    yield test


def _row(line: str, width: int, number: int) -> list[float]:
    """The numbers that end a line. What comes before them is a launcher's tag."""
    words = line.split()
    count = next(
        (n for n, word in enumerate(reversed(words)) if not re.fullmatch(r"\d+(\.\d*)?|-?nan|inf", word)),
        len(words),
    )
    if count and count == len(words) < width:
        raise InputError(f"line {number} has {count} of its table's {width} columns; is the file cut off?")
    return [float(word) for word in words[-width:]] if count >= width else []


def _case(above: str, params: dict[str, Scalar]) -> Result:
    for name, (label, default) in _SETTINGS.items():
        if (found := re.search(rf"{label}\s*: (\w+)", above)) and found[1] != default:
            params[name] = found[1]
    if _GPU_MEMORY.search(above):
        params["memory"] = "gpu"
    title, device = _TITLE.search(above), re.search(r"\bDevice\s+: (\S+)", above)
    name = title[1].lower().replace(" ", "_") if title else "perftest"
    return case_of(name, params, device=device[1] if device else "")


def _add(collector: Collector, above: str, test: _Test) -> None:
    names = [name for name, _ in test.columns]
    gated = next((name for name in ("BW average", "t_typical", "t_avg") if name in names), None)
    if gated is None:
        raise InputError("the perftest table has no column for bandwidth or latency; is the file cut off?")
    for row in test.rows:
        case = _case(above, {"size": int(row[0])})
        for (name, unit), value in zip(test.columns, row, strict=True):
            # The peak is 0 where it was not measured.
            if unit and name != "t_stdev" and (value or name == gated):
                metric = re.sub(r"([\d.]+)% percentile", r"t_p\1", name).lower().replace(" ", "_")
                collector.add(case, metric, _UNITS.get(unit, unit), value, gated=name == gated)
