"""What a released commit stored opens whole. scripts/stored_database.py had that commit write it."""

import gzip
import json
import re
import signal
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import pytest
import sqlalchemy as sa

from benchgate.experiments import notifications
from benchgate.formats import first_version
from benchgate.report import render_run
from benchgate.report.views.verdict import as_pages
from benchgate.store import Store, schema, transfer, verdicts
from benchgate.store.database import Database
from benchgate.store.decisions import all_pins
from benchgate.store.pruning import prune
from tests.support import stored_suites as suites
from tests.support.cli import benchgate
from tests.support.forked import Forked
from tests.support.pages import assert_says_all_of
from tests.support.stored import FOLDER, RUN_FILE, answers_of, killed_at, restore


@pytest.fixture
def answers(database_url, monkeypatch):
    """What the release said of its database, which is now in place and not yet migrated."""
    monkeypatch.setenv("BENCHGATE_DB", database_url)
    restore(database_url)
    return answers_of(database_url)


@pytest.fixture
def stored(answers):
    with Store.open() as store:
        yield store


def known_part(now, then):
    """Later versions may add keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: known_part(now[key], value) for key, value in then.items() if key in now}
    if isinstance(then, list) and isinstance(now, list) and len(now) == len(then):
        return list(map(known_part, now, then))
    return pytest.approx(now) if isinstance(now, float) else now


def assert_answers(commands):
    for words, said in commands:
        # A problem now calls what it counts results, as the pages do.
        answer = json.loads(re.sub(r"(\d) case(s?): ", r"\1 result\2: ", json.dumps(said)))
        if words[0] == "compare":
            # Its values are now the medians that `show` gives, its bounds are new, and reasons have causes.
            moved = {"reason", "base", "value", "low_pct", "high_pct"}
            answer = answer | {
                "cases": [{k: case[k] for k in case.keys() - moved} for case in answer["cases"]]
            }
        assert known_part(benchgate(*words, "--json").json, answer) == answer, words


def history_of(store, suite):
    """Each value, and whether it is held back from the baseline."""
    frame = store.history(until=store.runs(suite=suite, in_history=True)[0].id)
    rows = frame.assign(held=~frame["in_baseline"])[["run", "series", "host", "value", "held"]]
    return sorted(rows.to_numpy().tolist())


def as_stored(verdict):
    return {"verdict": verdict.outcome, "pages": list(verdict.pages)}


def night(folder, suite, hosts):
    """Its exit status, and its answer."""
    done = benchgate("nightly", *suites.arguments(folder, suite, hosts), "--json")
    return done.code, done.json


def test_commands_answer_as_they_did(stored, answers):
    assert_answers([pair for pair in answers["commands"] if pair[0][0] != "release"])


def test_releases_keep_their_approvals_and_the_signed_report(stored, answers):
    assert_answers([pair for pair in answers["commands"] if pair[0][-1] == "1.1"])
    assert_says_all_of(
        answers["signed_report"], benchgate("release", "status", "1.1", "--format", "html").out
    )
    [then] = [answer for words, answer in answers["commands"] if words[-1] == "1.2"]
    now = benchgate("release", "status", "1.2", "--json").json
    assert now["state"] == then["state"] == "ready"
    assert now["awaited"] == then["awaited"] == ["user2"]


def test_a_release_that_was_measured_for_real_answers_as_it_did(home):
    home.mkdir()
    (home / "benchgate.db").write_bytes(gzip.decompress((FOLDER / "0001.db.gz").read_bytes()))
    kept = json.loads(gzip.decompress((FOLDER / "0001.json.gz").read_bytes()))
    assert_answers([(one["command"], one["answer"]) for one in kept])


def test_history_and_tolerances_stay_and_what_counted_still_counts(stored, answers):
    assert history_of(stored, "broken") == answers["history"]["broken"]
    # The release gave its history without the night that was excluded.
    assert [row for row in history_of(stored, "steady") if row[0] != "steady-1"] == answers["history"][
        "steady"
    ]
    assert any(held for *_, held in answers["history"]["broken"])
    with stored.database.reading() as connection:
        assert len(connection.execute(schema.packs.select()).all()) == len(stored.runs(in_history=True))
    for run, tolerances in answers["tolerances"].items():
        assert known_part(stored.tolerances(run).model_dump(mode="json"), tolerances) == tolerances


def test_logs_give_the_stored_results_and_no_state_is_left_among_the_artifacts(stored):
    for run in stored.runs():
        whole, results = stored.load_run(run.id, samples=True), stored.load_run(run.id).results
        assert [(r.about(), r.launches, r.reported) for r in whole.results] == [
            (r.about(), r.launches, r.reported) for r in results
        ] or not stored.jobs(run.id)
        assert all(job.job.cases and job.destination for job in stored.jobs(run.id))
        assert not any(map(first_version.is_state, stored.artifacts(run.id)))
    assert all(r.samples for r in stored.load_run("steady-0", samples=True).results)


def test_verdicts_read_as_they_did(stored, answers):
    found = {run.id: verdict for run in stored.runs() if (verdict := verdicts.load(stored, run.id))}
    assert {run: as_stored(verdict) for run, verdict in found.items()} == answers["verdicts"]
    headlines = [page["headline"] for page in answers["verdicts"]["broken-7"]["pages"]]
    assert [page.headline for page in as_pages(found["broken-7"])] == headlines
    report = render_run(stored, "steady-2")
    assert "<title>Failed" in report
    assert "2 regressed" in report
    assert benchgate("run", "--resume", "steady-2").code == 1


def test_an_unsent_notification_is_sent_once(stored, answers):
    sent = []
    for _ in range(2):
        assert notifications.deliver(stored, {"nightly/0": sent.append}) == []
    assert (sent[0].run, list(sent[0].findings)) == ("broken-3", answers["unsent"])
    assert len({news.run for news in sent}) == len(sent)


def test_an_unchanged_night_passes_and_a_new_loss_fails(stored, tmp_path):
    def series():
        with stored.database.reading() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(schema.series))

    before = series()
    code, answer = night(tmp_path, "steady", suites.ACCEPTED)
    assert (code, [case["verdict"] for case in answer["cases"]]) == (0, ["same"] * 6)
    assert series() == before
    code, answer = night(
        tmp_path, "steady", {"a": suites.ACCEPTED["a"] | {"two": "120 200", "wide": "120 200"}}
    )
    assert (code, [finding["case"] for finding in answer["findings"]]) == (1, ["two/it"])


@pytest.mark.parametrize(("one", "news"), [("150 200", []), ("150 300", ["cold"]), ("300 200", ["hot"])])
def test_open_findings_stay_open_and_only_a_further_loss_is_told(stored, tmp_path, monkeypatch, one, news):
    sent = []
    monkeypatch.setattr(notifications, "channels_of", lambda _: {"new": sent.append})
    code, answer = night(tmp_path, "broken", suites.BROKEN | {"a": {"one": one}})
    found = {(finding["host"], finding["code"]) for finding in answer["findings"]}
    assert code == 1
    assert found >= {("a", "regressed"), ("b", "error"), ("c", "unfinished")}
    told = [line.partition(":")[0] for one in sent for line in one.findings]
    assert told == [f"one/it command time (cache={cache}) on a/cpu" for cache in news]


def test_the_night_of_the_fix_passes(stored, tmp_path):
    assert night(tmp_path, "broken", {host: {} for host in suites.BROKEN})[0] == 0


def test_an_unfinished_night_resumes_to_its_verdict(stored, answers):
    assert stored.unfinished([run.id for run in stored.runs()]) == ["cut-1"]
    # What its host had gone on to write.
    stored.record(answers["unfinished"]["job"], answers["unfinished"]["log"].encode())
    done = benchgate("nightly", "--resume", "cut-1", "--json")
    regressed = [case["case"] for case in done.json["cases"] if case["verdict"] == "regressed"]
    assert (done.code, regressed) == (1, ["one/it"] * 2)
    assert [value for *_, value, held in history_of(stored, "cut") if held] == [300, 150]


def test_pruning_leaves_its_baselines_and_all_signed_evidence(stored):
    def evidence():
        status = benchgate("release", "status", "1.1", "--json").json
        runs = [*status["runs"], *(run for pin in all_pins(stored) for run in pin.runs)]
        whole = [(stored.load_run(run, samples=True), stored.artifacts(run)) for run in runs]
        return status, whole, benchgate("release", "status", "1.1", "--format", "html").out

    before = evidence()
    assert before[0]["state"] == "signed"
    assert any(result.samples for run, _ in before[1] for result in run.results)
    kept = {raw.run: raw.kept for raw in prune(stored, datetime.max.replace(tzinfo=UTC))}
    assert (kept["steady-1"], kept["broken-0"]) == ("", "the nightly baseline of broken")
    assert evidence() == before


def contents(url):
    database, tables = Database(url), sa.MetaData()
    with database.reading() as connection:
        tables.reflect(connection)
        found = {name: sorted(map(repr, connection.execute(t.select()))) for name, t in tables.tables.items()}
        columns = {name: table.c.keys() for name, table in tables.tables.items()}
    database.close()
    return found, columns


@pytest.mark.slow
def test_a_migration_that_is_killed_loses_nothing(answers, database_url, tmp_path):
    before = contents(database_url)
    # From its first change of a table to the moment before it commits.
    for point in [("ALTER", 2), ("CREATE", 2), ("UPDATE", 40), ("DELETE", 12), ("DROP", 1), ("COMMIT", 1)]:
        assert Forked(["runs"], tmp_path / "output", partial(killed_at, *point)).status() == -signal.SIGKILL
        assert contents(database_url) == before, point
    assert_answers([pair for pair in answers["commands"] if pair[0][0] != "release"])
    with Store.open() as store:
        assert history_of(store, "broken") == answers["history"]["broken"]


def test_its_run_file_opens_whole(store):
    answers = answers_of("sqlite")
    assert benchgate("import", RUN_FILE).code == 0
    nights = [run.id for run in store.runs()]
    assert len(nights) == 8
    assert_answers([pair for pair in answers["commands"] if pair[0][-1] in nights])
    assert history_of(store, "broken") == answers["history"]["broken"]
    for run in nights:
        assert as_stored(verdicts.load(store, run)) == answers["verdicts"][run]
        assert store.tolerances(run).overrides[0].match == "wide"
        assert all(job.destination for job in store.jobs(run))
    [job] = [job for job in store.jobs("broken-7") if job.host == "a"]
    assert b"it,time,us,150," in store.artifact("broken-7", f"jobs/{job.id}/artifacts/0-one.cpu.0.stdout")


def test_nights_of_one_name_are_told_apart_in_a_run_file():
    done = benchgate("changes", RUN_FILE, "--json")
    assert [(change["run"], change["run_index"]) for change in done.json["changes"]] == [("broken-3", 3)]
    accepted = benchgate("history", "accept", "broken-3", "--file", RUN_FILE, "--reason", "known")
    assert (done.code, accepted.code, benchgate("changes", RUN_FILE).code) == (1, 0, 0)


def test_the_junit_of_a_run_file_has_its_verdicts(tmp_path):
    assert benchgate("export", RUN_FILE, "-o", tmp_path / "out.xml").code == 0
    assert (tmp_path / "out.xml").read_text().count('message="the verdict is fail"') == 5


def test_a_run_file_keeps_verdicts_old_and_new(stored, tmp_path):
    runs = ["broken-7", night(tmp_path, "broken", suites.BROKEN)[1]["run"]]
    assert benchgate("export", *runs, "-o", file := tmp_path / "out.benchgate").code == 0
    wholes = [transfer.take(stored, run) for run in runs]
    assert wholes[1].verdict.comparison.cases
    assert wholes[1].verdict.changes.steps
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCHGATE_DB", f"sqlite:///{tmp_path}/other.db")
        assert benchgate("import", file).code == 0
        with Store.open() as other:
            old, new = (transfer.take(other, run) for run in runs)
    assert new == wholes[1]
    # Its logs are folded again, which adds digests of its commands to its hosts.
    assert old == wholes[0].model_copy(update={"run": replace(wholes[0].run, hosts=old.run.hosts)})
