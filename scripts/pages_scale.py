"""Time the pages on a tenth of a year's history and on all of it.

    python scripts/pages_scale.py [--nights 365] [--gpus 1]

A night is 100 hosts × 300 results for each GPU, as in store_scale.py. The pages' functions are called
directly, so the times leave out the login check and the network.
"""

import argparse
import os
import random
import tempfile
from dataclasses import replace

from store_scale import CASES, HOSTS, LAUNCHES, copy_first_night, night, timed

from benchgate.model import HostRecord, Result
from benchgate.store import Store, overviews


def first_night(gpus: int) -> list[Result]:
    noise, results = random.Random(0), []
    for host in range(HOSTS):
        for gpu in range(gpus):
            for case in range(CASES):
                benchmark, size = f"b{case // 10}", 2 ** (20 + case % 10)
                time = Result(
                    benchmark=benchmark,
                    case=f"{benchmark}[bytes={size}]",
                    params={"bytes": size},
                    host=f"node{host}",
                    device=f"gpu{gpu}",
                    metric="time",
                    unit="us",
                    better="lower",
                    timer="cupti",
                    launches=tuple(noise.gauss(100, 1) for _ in range(LAUNCHES)),
                )
                rates = tuple(size / 1000 / launch for launch in time.launches)
                rate = replace(time, metric="bandwidth", unit="GB/s", better="higher", gated=False)
                results += [time, replace(rate, launches=rates)]
    return results


def measure(store: Store, series: str) -> None:
    from benchgate_airflow.pages import fleet, glance, history, runs

    timed("last night", lambda: glance.glance(store))
    timed("heat map, against peers", lambda: fleet.fleet(store))
    timed("heat map, against the run before", lambda: fleet.fleet(store, against="previous"))
    timed("a host", lambda: fleet.host(store, "latest", "node7"))
    timed("the list of runs", lambda: runs.run_list(store))
    timed("the list of cases", lambda: history.case_list(store))
    timed("a case's history", lambda: history.one_case(store, series))
    timed("a run", lambda: runs.one_run(store, "latest"))
    timed("two runs compared", lambda: runs.compare_runs(store, night(0).id, "latest"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--gpus", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Store.open(f"sqlite:///{folder}/db") as store:
        os.environ["AIRFLOW_HOME"] = folder
        results = first_night(arguments.gpus)
        hosts = {result.host: HostRecord() for result in results}
        store.save_run(replace(night(0), hosts=hosts, results=tuple(results)))
        series, count = overviews.series_id(results[0]), len(results)
        del results
        for number in range(1, arguments.nights):
            copy_first_night(store, night(number))
            if number in (arguments.nights // 10, arguments.nights - 1):
                print(f"{(number + 1) * count:,} results")
                measure(store, series)


if __name__ == "__main__":
    main()
