"""How often the verdicts are wrong when they are asked for again and again.

    python scripts/replay_verdicts.py nights series.csv truth.csv
    python scripts/replay_verdicts.py summary series.csv truth.csv
    python scripts/replay_verdicts.py rounds launches.csv...
    python scripts/replay_verdicts.py stopping launches.csv...
    python scripts/replay_verdicts.py fleet launches.csv...
    python scripts/replay_verdicts.py noise

`nights` gives `changes` one more run at a time. truth.csv has the columns case, step_pct (0 for an unchanged
series) and run_index. `summary` counts the series with an open step each week, with the whole history and
with the nightly verdict's summary of it.

`rounds` and `fleet` draw from recorded launches of unchanged code, in plain CSV: `rounds` adds launches to
the cases in doubt on one device, and `fleet` does so for 40 hosts of 8 devices.
`stopping` deals recorded launches to two sides, which get eight each or stop once they agree.

`noise` compares simulated runs of a steady and of a restless machine, after histories of several lengths.
"""

import argparse
import itertools
import json
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchgate.analysis.baselines import worth_keeping
from benchgate.analysis.changes import find_changes
from benchgate.analysis.comparison import compare
from benchgate.analysis.findings import new_findings, verdict_of
from benchgate.analysis.noise import noises_of
from benchgate.analysis.peers import diagnose_by_peers
from benchgate.analysis.series import run_labels, split
from benchgate.experiments.history import SUMMARY_EVERY
from benchgate.experiments.notifications import KNOWN_NIGHTS
from benchgate.experiments.repeats import worth_repeating
from benchgate.formats import read_history, read_runs
from benchgate.formats.history import from_runs
from benchgate.model import Result, Run
from benchgate.model.tolerances import DEFAULT
from benchgate.model.verdicts import MIN_RUNS, Round
from benchgate.running.planning import FEWEST_LAUNCHES
from benchgate.settings import ROUNDS
from benchgate.store.runs import RECENT_RUNS
from benchgate_runner.agreement import is_settled
from benchgate_runner.protocol import Case, Job, Measured, Metric

LAUNCHES = 8
# The deviations of a simulated case's launches and of its runs. A machine has five cases of each kind.
QUIET = (0.002, 0.001)
MACHINES = {
    "steady": [QUIET, (0.005, 0.001), (0.01, 0.001), (0.02, 0.001)],
    "restless": [QUIET, (0.005, 0.01), (0.01, 0.01), (0.02, 0.015)],
}


def nights(series: Path, truth_file: Path) -> dict[str, object]:
    history, truth = read_history(series)[0], pd.read_csv(truth_file, index_col="case")
    whole, labels = split(history), run_labels(history)
    memory, tally, delays = [], Counter(), {}
    for night in range(MIN_RUNS - 1, len(labels)):
        changes = find_changes([one.before(night + 1) for one in whole], labels)
        tonight = verdict_of(changes=changes).findings
        new = new_findings(tonight, (old for found in memory[-KNOWN_NIGHTS:] for old in found))
        memory.append(tonight)
        unchanged = ~(truth["run_index"] <= night)
        tally["series_nights"] += int(unchanged.sum())
        for case in (finding.case for finding in new):
            tally["false" if unchanged[case] else "repeated" if case in delays else "true"] += 1
        for case in (finding.case for finding in tonight if not unchanged[finding.case]):
            delays.setdefault(case, night - truth["run_index"][case] + 1)
    changed = truth[truth["step_pct"] > 0].assign(delay=pd.Series(delays)).groupby("step_pct")["delay"]
    return {
        **tally,
        "false_per_1000_series_nights": round(1000 * tally["false"] / tally["series_nights"], 3),
        "notified_pct": (100 * changed.count() / changed.size()).round(1).to_dict(),
        "median_slow_runs_until_notified": changed.median().to_dict(),
    }


def summary(series: Path, truth_file: Path) -> dict[str, object]:
    """A series' values join its baseline until its step, as if each later night had failed."""
    history, truth = read_history(series)[0], pd.read_csv(truth_file, index_col="case")
    labels, weeks = run_labels(history), []
    history["in_baseline"] = ~(history["run_index"] >= history["case"].astype(str).map(truth["run_index"]))
    kept = history
    for end in range(RECENT_RUNS + SUMMARY_EVERY, len(labels) + 1, SUMMARY_EVERY):
        old = kept["run_index"] < end - RECENT_RUNS
        rows = np.concatenate([one.rows[worth_keeping(one)] for one in split(kept[old])])
        kept = pd.concat([kept[old].iloc[np.sort(rows)], kept[~old]])
        week = pd.DataFrame({"step_pct": truth["step_pct"].where(truth["run_index"] + MIN_RUNS <= end, 0)})
        for name, frame, whole_from in (("whole", history, 0), ("summary", kept, end - RECENT_RUNS)):
            losses = find_changes(
                split(frame[frame["run_index"] < end]), labels, whole_from=whole_from
            ).losses
            week[name] = week.index.isin([loss.case for loss in losses])
        # A step that is too young to be seen is neither a hit nor a false alarm.
        weeks.append(week[~truth["run_index"].between(end - MIN_RUNS, end, inclusive="neither")])
    shares = (100 * pd.concat(weeks).groupby("step_pct").mean()).round(2)
    return {"open_pct_by_step_pct": shares.to_dict("index"), "nights_kept": round(len(kept) / len(truth), 1)}


def error_rates(machine: str, history: int, trials: int, rng: np.random.Generator) -> dict[str, float]:
    """In percent of the comparisons of one run with another. A loss is planted in one case at a time."""
    deviations = np.repeat(MACHINES[machine], 5, axis=0)

    def measured(name: str, slowed: int = 0, factor: float = 1) -> Run:
        within, between = deviations.T[..., None]
        logs = between * rng.standard_normal(between.shape) + within * rng.standard_normal((20, LAUNCHES))
        logs[slowed] += np.log(factor)
        fields = {"metric": "time", "unit": "us", "better": "lower"}
        results = (
            Result(case=f"c{n}", launches=tuple(v), **fields) for n, v in enumerate(np.exp(logs).tolist())
        )
        return Run(id=name, results=tuple(results))

    tally = Counter()
    for _ in range(trials):
        past = split(from_runs([measured(f"n{n}") for n in range(history)])) if history else []
        noises = noises_of(past, DEFAULT, lambda *_: True)
        base = [measured("base")]
        outcome = compare(base, measured("unchanged"), noises=noises).verdict
        tally["unchanged_failed"] += outcome == "fail"
        tally["unchanged_passed"] += outcome == "pass"
        for name, case, factor in (("quiet_3", 0, 1.03), ("middling_5", 10, 1.05), ("noisiest_15", 15, 1.15)):
            cases = compare(base, measured(name, case, factor), noises=noises).cases
            tally[f"{name}_blocked"] += any(one.blocks for one in cases if one.case == f"c{case}")
    return {name: round(100 * count / trials, 1) for name, count in tally.items()}


def noise(trials: int, rng: np.random.Generator) -> dict[str, object]:
    return {
        f"{machine}, {history} runs of history": error_rates(machine, history, trials, rng)
        for machine in MACHINES
        for history in (0, 5, RECENT_RUNS)
    }


def settle(recording, places, rng, rounds, *, slowed=lambda result: 1.0, both=True, divided=True):
    """Launches are drawn with replacement and doubled. Unless `divided`, each round takes all the risk."""
    pool = {result.case: np.array(result.launches) for result in recording.results}

    def more(result, factor):
        drawn = factor * rng.choice(pool[result.case], len(result.launches) or LAUNCHES)
        return replace(result, launches=(*result.launches, *drawn.tolist()))

    empty = [
        replace(r, host=h, device=d, launches=(), samples=()) for h, d in places for r in recording.results
    ]
    base = {(r.host, r.device, r.case): more(r, 1) for r in empty}
    candidate = {(r.host, r.device, r.case): more(r, slowed(r)) for r in empty}
    for number in range(1, rounds + 1):
        sides = [Run(id=name, results=tuple(side.values())) for name, side in (("a", base), ("b", candidate))]
        found = compare(sides[:1], sides[1], round=Round(number, rounds) if divided else Round())
        wanted = worth_repeating(replace(found, round=Round(number, rounds)))
        if not wanted:
            break
        for key in ((case.host, case.device, case.case) for case in wanted):
            candidate[key] = more(candidate[key], slowed(candidate[key]))
            base[key] = more(base[key], 1) if both else base[key]
    return found, *sides


def rounds(recordings: list[Run], trials: int, rng: np.random.Generator) -> dict[str, object]:
    plans = {
        "one round": {"rounds": 1},
        "4 rounds, candidate only": {"rounds": 4, "both": False},
        "4 rounds, both sides": {"rounds": 4},
        "4 rounds, both sides, risk not divided": {"rounds": 4, "divided": False},
    }
    answer = {}
    for name, plan in plans.items():
        whole, slower = Counter(), Counter()
        for recording in recordings * trials:
            whole[settle(recording, [("", "")], rng, **plan)[0].verdict] += 1
            slower.update(
                c.verdict for c in settle(recording, [("", "")], rng, slowed=lambda _: 1.03, **plan)[0].cases
            )
        answer[name] = {
            "unchanged_failed_pct": round(100 * whole["fail"] / whole.total(), 2),
            "unchanged_passed_pct": round(100 * whole["pass"] / whole.total(), 2),
            "slower_3_caught_pct": round(100 * slower["regressed"] / slower.total(), 2),
            "slower_3_passed_pct": round(100 * (slower["same"] + slower["improved"]) / slower.total(), 2),
        }
    return answer


def _by_need(values: np.ndarray, fewest: int) -> np.ndarray:
    job = Job("", (Case("", ""),), fewest_launches=fewest)
    first = [Measured(0, "", 0, "ok", metrics=(Metric("time", "us", "lower", v),)) for v in values[:fewest]]
    return values[: fewest if is_settled(job, first) else LAUNCHES]


def _judged(recording: Run, base: dict, candidate: dict, rounds: int, follow: bool):
    """`candidate` has each case's first launches, and those that further rounds take."""
    sides = [
        {case: list(values) for case, values in base.items()},
        {c: list(v[0]) for c, v in candidate.items()},
    ]
    spare = {case: list(values[1]) for case, values in candidate.items()}

    def at(round: Round):
        runs = [
            Run(
                id="",
                results=tuple(
                    replace(r, launches=tuple(side[r.case]), samples=()) for r in recording.results
                ),
            )
            for side in sides
        ]
        return compare(runs[:1], runs[1], round=round)

    for number in range(1, rounds):
        doubts = worth_repeating(found := at(Round(number, rounds)))
        if not follow:
            plain = tuple(replace(case, has_outlier=False) for case in found.cases)
            doubts = worth_repeating(replace(found, cases=plain))
        if not doubts:
            break
        for case in doubts:
            sides[1][case.case] += [spare[case.case].pop() for _ in range(case.launches)]
    return at(Round(rounds, rounds)), sum(map(len, sides[1].values()))


def stopping(recordings: list[Run], trials: int, rng: np.random.Generator) -> dict[str, object]:
    """Both plans get the same launches. A fault makes a launch 50% slower, by chance."""
    faults = {"unchanged": (1, 1), "3% slower": (1.03, 1), "5% slower": (1.05, 1)}
    faults |= {f"a fault in one launch of {n}": (1.5, 1 / n) for n in (2, 4, 8)}
    tallies = {}
    for recording in recordings * trials:
        pool = {result.case: np.array(result.launches) for result in recording.results}
        count = min(map(len, pool.values()))
        dealt = rng.permutation(2 * LAUNCHES) + rng.integers(count - 2 * LAUNCHES + 1)
        order = np.concatenate([dealt[LAUNCHES:], rng.integers(count, size=3 * LAUNCHES)])
        for fault, (factor, chance) in faults.items():
            slowed = {
                c: v[order] * np.where(rng.random(len(order)) < chance, factor, 1) for c, v in pool.items()
            }
            for fewest, rounds in itertools.product((0, FEWEST_LAUNCHES), (1, ROUNDS)):
                base = {case: _by_need(values[dealt], fewest) for case, values in pool.items()}
                candidate = {c: (_by_need(v, fewest), v[LAUNCHES:]) for c, v in slowed.items()}
                found, launches = _judged(recording, base, candidate, rounds, follow=bool(fewest))
                plan = f"{'by need' if fewest else 'eight'}, {rounds} rounds"
                tally = tallies.setdefault(fault, {}).setdefault(plan, Counter())
                tally.update({f"comparisons: {found.verdict}": 100, "launches a case": launches / len(pool)})
                for case in found.cases:
                    tally["cases: blocked"] += 100 * case.blocks / len(pool)
                    tally["cases: regressed"] += 100 * (case.verdict == "regressed") / len(pool)
                    tally["cases: same"] += 100 * (case.verdict in ("same", "improved")) / len(pool)
    total = len(recordings) * trials
    return {
        fault: {
            plan: {name: round(n / total, 2) for name, n in sorted(tally.items())}
            for plan, tally in own.items()
        }
        for fault, own in tallies.items()
    }


def fleet(recordings: list[Run], trials: int, rng: np.random.Generator) -> dict[str, object]:
    places = [(f"host{host}", f"gpu{device}") for host in range(40) for device in range(8)]
    tally = Counter()
    for recording in recordings * trials:
        found, _, candidate = settle(recording, places, rng, 5)
        tally[f"unchanged: {found.verdict}"] += 1
        tally[f"unchanged, peers: {diagnose_by_peers(candidate).verdict}"] += 1
        found, _, candidate = settle(
            recording, places, rng, 5, slowed=lambda r: 1.1 if (r.host, r.device) == places[0] else 1
        )
        blamed = {(case.host, case.device) for case in found.cases if case.verdict == "regressed"}
        hosts = [host for host, problems in diagnose_by_peers(candidate).hosts.items() if problems]
        tally["one GPU 10% slower: blamed alone"] += blamed == {places[0]}
        tally["one GPU 10% slower, peers: blamed alone"] += hosts == [places[0][0]]
    found, base, candidate = settle(
        recordings[0], [(f"{copy}{h}", d) for copy in range(5) for h, d in places], rng, 1
    )
    start = time.process_time()
    compare([base], candidate)
    return {**tally, f"cpu_s for {len(found.cases)} results": round(time.process_time() - start, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("replay", choices=["nights", "summary", "rounds", "stopping", "fleet", "noise"])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--trials", type=int, default=10, help="for each file")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    if arguments.replay == "noise":
        answer = noise(arguments.trials, rng)
    elif not arguments.files:
        parser.error(f"{arguments.replay} needs files")
    elif replay := {"nights": nights, "summary": summary}.get(arguments.replay):
        answer = replay(*arguments.files)
    else:
        recordings = [read_runs(file)[-1] for file in arguments.files]
        replay = {"rounds": rounds, "stopping": stopping, "fleet": fleet}[arguments.replay]
        answer = replay(recordings, arguments.trials, rng)
    print(json.dumps(answer, indent=1))


if __name__ == "__main__":
    main()
