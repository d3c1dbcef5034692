"""Time `benchgate --help` beside `python -c "import typer"`. Exits 1 if it takes over 3 times as long."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

ROUNDS = 21
LIMIT = 3


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> int:
    ours, peer = (
        [str(Path(sys.executable).with_name("benchgate")), "--help"],
        [sys.executable, "-c", "import typer"],
    )
    rounds = [(seconds(ours), seconds(peer)) for _ in range(ROUNDS)]
    our_time, peer_time = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"benchgate --help: {our_time * 1e3:.0f} ms; import typer: {peer_time * 1e3:.0f} ms")
    print(f"ratio: {our_time / peer_time:.2f} (medians of {ROUNDS})")
    return int(our_time > LIMIT * peer_time)


if __name__ == "__main__":
    sys.exit(main())
