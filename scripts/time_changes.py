"""Time `benchgate changes` beside Apache Otava on one synthetic history.

    python -m venv /tmp/otava && /tmp/otava/bin/pip install apache-otava
    python scripts/time_changes.py --otava-python /tmp/otava/bin/python

benchgate's time is that of the whole command, from starting Python to printing JSON. Otava's is that of its
`compute_change_points` alone, with its defaults, on values that are already in memory. Both are CPU seconds.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

OTAVA = """
import json, sys, time
import numpy as np
from otava.analysis import compute_change_points
series = np.load(sys.argv[1]).tolist()
start = time.process_time()
found = sum(len(compute_change_points(values)[0]) for values in series)
print(json.dumps({"cpu_s": round(time.process_time() - start, 1), "changes": found}))
"""


def history(series: int, runs: int) -> np.ndarray:
    """Noise of 0.1% to 1.5%, a spike in one run of a hundred, and a 5% step in every fifth series."""
    rng = np.random.default_rng(1)
    values = 100 * (1 + rng.uniform(0.001, 0.015, (series, 1)) * rng.standard_normal((series, runs)))
    values[rng.random(values.shape) < 0.01] *= 1.2
    for row in values[::5]:
        row[rng.integers(10, runs - 10) :] *= 1.05
    return values.round(4)


def time_benchgate(values: np.ndarray, folder: Path) -> dict[str, float]:
    run, case = np.indices(values.T.shape).reshape(2, -1)
    columns = {"run": run, "case": case, "metric": "latency", "unit": "us", "value": values.T.ravel()}
    pd.DataFrame(columns).to_csv(folder / "history.csv", index=False)
    command = [Path(sys.executable).with_name("benchgate"), "changes", folder / "history.csv", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, env={**os.environ, "BENCHGATE_HOME": str(folder)})
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "cpu_s": round(used.ru_utime + used.ru_stime, 1),
        "peak_mib": used.ru_maxrss // 1024,
        "changes": len(json.loads(done.stdout)["changes"]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--otava-python", required=True)
    parser.add_argument("--series", type=int, default=10_000)
    parser.add_argument("--runs", type=int, default=365)
    arguments = parser.parse_args()
    values = history(arguments.series, arguments.runs)
    with tempfile.TemporaryDirectory() as folder:
        print("steps put in:", len(values[::5]))
        print("benchgate:", time_benchgate(values, Path(folder)), flush=True)
        np.save(Path(folder, "values.npy"), values)
        peer = [arguments.otava_python, "-c", OTAVA, Path(folder, "values.npy")]
        print("otava:", json.loads(subprocess.run(peer, stdout=subprocess.PIPE, check=True).stdout))


if __name__ == "__main__":
    main()
