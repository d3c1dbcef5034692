"""Set `serving` beside other load generators, and time its verdicts on a real server.

    python scripts/serving_peers.py known --tokenizer FOLDER [--aiperf PROGRAM] [--guidellm PROGRAM]
    python scripts/serving_peers.py vllm --model MODEL --url URL
    python scripts/serving_peers.py verdicts --model MODEL

`known` needs a quiet Linux machine, and each peer in an environment of its own. All clients load one server
that has no model and notes when it sent each first token. A client's error is its median less the server's.
Its CPU time for a token is the difference between a short and a long run, so that no start-up counts.

`vllm` takes turns with `vllm bench serve` on a server that runs already. `verdicts` starts vLLM itself, for
a comparison with CUDA graphs turned off and for an unchanged one. Each exits with 1 if it misses its target.
"""

import argparse
import ctypes
import json
import os
import random
import resource
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchgate.model.units import conversion
from benchgate_runner.serving.prompts import words

BENCHGATE = str(Path(sys.executable).with_name("benchgate"))
TIMED_SERVER = Path(__file__).parents[1] / "tests" / "support" / "timed_server.py"
# By streams: how late the first token may be read.
LATE_MS = {4: 1.0, 64: 3.0}
# By streams: about six seconds of load on an H100.
REQUESTS = {1: 16, 64: 520}
PR_SET_CHILD_SUBREAPER = 36


class Load(NamedTuple):
    url: str
    model: str
    streams: int
    requests: int
    input_tokens: int
    output_tokens: int


class Reading(NamedTuple):
    # Times are in milliseconds.
    figures: dict[str, float]
    cpu_s: float
    wall_s: float


# From a load and an empty folder: a command, and the SOURCE that it leaves.
Client = Callable[[Load, Path], tuple[list[Any], Any]]


def ours(load: Load, folder: Path) -> tuple[list[Any], Any]:
    axes = {"concurrency": load.streams, "requests": load.requests, "model": load.model}
    axes |= {"input_tokens": load.input_tokens, "output_tokens": load.output_tokens}
    suite = {"launches": 1, "benchmarks": [{"name": "serving", "server": {"url": load.url}, "set": axes}]}
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return [BENCHGATE, "run", folder / "suite.yaml"], "latest"


def aiperf(program: str, tokenizer: str) -> Client:
    def client(load: Load, folder: Path) -> tuple[list[Any], Any]:
        command = [program, "profile", "--url", load.url, "--model", load.model, "--tokenizer", tokenizer]
        command += ["--endpoint-type", "completions", "--streaming", "--use-server-token-count"]
        command += ["--concurrency", load.streams, "--request-count", load.requests]
        command += ["--isl", load.input_tokens, "--osl", load.output_tokens, "--artifact-dir", folder]
        command += ["--ui", "none", "--no-gpu-telemetry", "--no-server-metrics"]
        return command, folder / "profile_export_aiperf.json"

    return client


def guidellm(program: str, tokenizer: str) -> Client:
    def client(load: Load, folder: Path) -> tuple[list[Any], Any]:
        settings = {
            "backend": f"openai_http,target={load.url},model={load.model},request_format=/v1/completions",
            "profile": f"concurrent,streams={load.streams}",
            "constraint": f"max_requests,count={load.requests}",
            "data": f"synthetic_text,prompt_tokens={load.input_tokens},output_tokens={load.output_tokens}",
            "tokenizer": f"huggingface_auto,model={tokenizer}",
            "output": f"json,path={folder / 'benchmarks.json'}",
        }
        flags = [word for name, value in settings.items() for word in (f"--{name}", f"kind={value}")]
        return [program, "run", *flags, "--disable-console-interactive"], folder / "benchmarks.json"

    return client


def vllm_bench(program: str) -> Client:
    def client(load: Load, folder: Path) -> tuple[list[Any], Any]:
        # Prompts like ours, since the server's time to tokenize is part of the first token's.
        lines = (
            json.dumps({"prompt": words(random.Random(), load.input_tokens)}) for _ in range(load.requests)
        )
        (prompts := folder / "prompts.jsonl").write_text("\n".join(lines))
        command = [program, "bench", "serve", "--base-url", load.url, "--model", load.model, "--ignore-eos"]
        command += ["--max-concurrency", load.streams, "--num-prompts", load.requests, "--temperature", 0]
        command += ["--dataset-name", "custom", "--dataset-path", prompts, "--skip-chat-template"]
        command += ["--custom-output-len", load.output_tokens]
        command += ["--percentile-metrics", "ttft,tpot,itl,e2el", "--save-result", "--result-dir", folder]
        return [*command, "--result-filename", "result.json"], folder / "result.json"

    return client


def measure(client: Client, load: Load, keep: Path | None = None) -> Reading:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command, source = client(load, folder)
        others, before, began = set(psutil.Process().children()), _children_cpu_s(), time.monotonic()
        done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True)
        wall_s = time.monotonic() - began
        if done.returncode:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        # What a client left running has become our child, and its time counts once it is waited for.
        psutil.wait_procs(set(psutil.Process().children()) - others, timeout=30)
        cpu_s = _children_cpu_s() - before
        if keep and isinstance(source, Path):
            (keep / f"{load.streams}-{load.requests}-{source.name}").write_bytes(source.read_bytes())
        shown = subprocess.check_output([BENCHGATE, "show", str(source), "--json"])
    rows = json.loads(shown)["results"]
    return Reading(
        {r["metric"]: r["value"] * (conversion(r["unit"], "ms") or 1) for r in rows}, cpu_s, wall_s
    )


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@contextmanager
def timed_server() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, str(TIMED_SERVER), str(port), "--ttft-ms", "100", "--tpot-ms", "10"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            server.stdout.readline()
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def sent_after_ms(url: str) -> float:
    """The server's own median, since it was last asked."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/served") as page:
        return 1e3 * statistics.median(request["ttft"] for request in json.load(page)["served"])


def known(options: argparse.Namespace) -> bool:
    clients = {"benchgate": ours}
    for name, peer in (("aiperf", aiperf), ("guidellm", guidellm)):
        if program := getattr(options, name):
            clients[name] = peer(program, options.tokenizer)
    print(f"The load average is {os.getloadavg()[0]:.1f}. Over 0.5, these figures say little.\n")
    print("| Streams | Client | First token read late by, ms | CPU for a token, µs |\n|-|-|-|-|")
    met = len(clients) > 1
    with timed_server() as url:
        for streams in options.streams:
            late, cpu = {}, {}
            for name, client in clients.items():
                short = Load(url, "timed", streams, streams, 128, 64)
                long = short._replace(requests=streams * (1 + options.waves))
                first = measure(client, short)
                sent_after_ms(url)
                second = measure(client, long, options.keep)
                late[name] = second.figures["ttft"] - sent_after_ms(url)
                cpu[name] = (
                    1e6 * (second.cpu_s - first.cpu_s) / (streams * options.waves * long.output_tokens)
                )
                print(f"| {streams} | {name} | {late[name]:.2f} | {cpu[name]:.0f} |", flush=True)
            own = cpu.pop("benchgate")
            met &= abs(late["benchgate"]) <= LATE_MS[streams] and 0 < 3 * own <= min(cpu.values(), default=0)
    return met


def beside_vllm(options: argparse.Namespace) -> bool:
    print(
        "| Streams | Figure | benchgate | vllm bench serve | Difference | Its range | Ours |\n"
        + "|-" * 7
        + "|"
    )
    clients, met = (ours, vllm_bench(options.vllm)), True
    for streams, requests in REQUESTS.items():
        load = Load(options.url, options.model, streams, requests, 512, 128)
        sides: tuple[list[dict[str, float]], ...] = [], []
        for alternation in range(3):
            for side in (0, 1)[:: -1 if alternation % 2 else 1]:
                reading = measure(clients[side], load)
                sides[side].append(reading.figures | {"wall time, s": reading.wall_s})
        for name in ("output_throughput", "ttft", "tpot", "itl", "time", "wall time, s"):
            own, theirs = ([figures[name] for figures in side] for side in sides)
            value, peer = statistics.median(own), statistics.median(theirs)
            change, spread = value / peer - 1, (max(theirs) - min(theirs)) / peer
            met &= change <= -0.5 if name.startswith("wall") else abs(change) <= max(0.03, spread)
            ranges = f"{spread:.1%} | {(max(own) - min(own)) / value:.1%}"
            print(f"| {streams} | {name} | {value:,.2f} | {peer:,.2f} | {change:+.1%} | {ranges} |")
    return met


def verdicts(options: argparse.Namespace) -> bool:
    start = f"exec {shlex.quote(options.vllm)} serve {{model}} --host 127.0.0.1 --port {{port}} $FLAGS"
    entry = {"name": "serving", "server": {"command": ["sh", "-c", start]}}
    entry["set"] = {"model": options.model, "concurrency": [1, 64]}
    met = True
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "suite.yaml")
        # Those of the built-in suite.
        suite.write_text(json.dumps({"benchmarks": [entry], "tolerances": {"tolerance": 5, "ceiling": 20}}))
        for flags, status in (("--enforce-eager", 1), ("", 0)):
            began = time.monotonic()
            code = subprocess.call([BENCHGATE, "ab", "FLAGS=", f"FLAGS={flags}", suite])
            minutes = (time.monotonic() - began) / 60
            print(f"\n{flags or 'Unchanged'}: exit status {code} after {minutes:.1f} minutes\n", flush=True)
            met &= code == status and minutes < 10
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(required=True)
    (part := parts.add_parser("known")).set_defaults(run=known)
    part.add_argument("--tokenizer", required=True, help="for the peers' prompts")
    part.add_argument("--aiperf")
    part.add_argument("--guidellm")
    part.add_argument("--streams", type=int, nargs="+", choices=LATE_MS, default=[*LATE_MS])
    part.add_argument("--waves", type=int, default=100, help="requests for each stream")
    part.add_argument("--keep", type=Path, help="a folder for the peers' result files")
    for name, run in (("vllm", beside_vllm), ("verdicts", verdicts)):
        (part := parts.add_parser(name)).set_defaults(run=run)
        part.add_argument("--model", required=True)
        part.add_argument("--vllm", default="vllm")
        if run is beside_vllm:
            part.add_argument("--url", required=True)
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as home:
        os.environ.setdefault("BENCHGATE_HOME", home)
        met = options.run(options)
    print("\nThe target is met." if met else "\nThe target is missed.")
    sys.exit(not met)


if __name__ == "__main__":
    main()
