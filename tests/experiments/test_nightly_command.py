"""`benchgate nightly`, with real jobs and a webhook."""

import pytest

from tests.support.cli import benchgate
from tests.support.nights import ROW
from tests.support.webhook import webhook


@pytest.fixture
def hook():
    with webhook() as server:
        yield server


@pytest.mark.slow
def test_a_row_of_nights_gets_its_verdicts_and_each_finding_is_told_once(scripted, hook):
    for values, verdict, told in ROW:
        done = benchgate("nightly", *scripted.hosts(h=values), "--notify", hook.url, "--json")
        assert (done.json["verdict"], done.code) == (verdict, int(verdict == "fail"))
        assert bool(done.json["findings"]) == (verdict == "fail")
        assert [line.split()[0] for message in hook.messages for line in message.splitlines()] == told
        hook.messages.clear()
    assert {case["verdict"] for case in done.json["cases"]} == {"same"}


def test_a_night_that_failed_is_not_the_next_ones_latest(scripted):
    assert benchgate("nightly", *scripted.hosts(h={})).code == 0
    for _ in range(2):
        assert (
            benchgate("nightly", *scripted.hosts(h={"one": "150"}), "--baseline", "latest", "--looks", 1).code
            == 1
        )


def test_a_night_that_cannot_begin_is_a_failed_night_with_its_cause(scripted, hook):
    suite, *hosts = scripted.hosts(h={})
    assert benchgate("nightly", suite, *hosts).code == 0
    done = benchgate("nightly", suite, *hosts, "--baseline", "v1", "--notify", hook.url)
    assert (done.code, "v1" in done.err) == (2, True)
    (message,) = hook.messages
    assert "the night could not begin" in message
    shown = benchgate("show", "latest")
    assert ("FAILED" in shown.out, "v1" in shown.out) == (True, True)

    assert benchgate("run", suite, *hosts).code == 0
    assert benchgate("baseline", "pin", "v1", "latest").code == 0
    assert benchgate("nightly", suite, *hosts, "--baseline", "v1 ").code == 0


@pytest.mark.slow
def test_findings_wait_for_a_webhook_that_is_down_and_its_address_is_kept_nowhere(
    scripted, hook, home, caplog
):
    hook.status = 503
    done = benchgate("nightly", *scripted.hosts(h={"one": ""}), "--notify", hook.url)
    assert (
        done.code,
        "wait for the next try" in done.err,
        "s3cret" in done.out + done.err + caplog.text,
    ) == (
        1,
        True,
        False,
    )
    hook.status = 200
    assert benchgate("nightly", *scripted.hosts(h={}), "--notify", hook.url).code == 0
    assert len(hook.messages) == 1
    assert [path for path in home.rglob("*") if path.is_file() and b"s3cret" in path.read_bytes()] == []


@pytest.mark.parametrize("override", ["{match: oen}", "{metric: tmie}", "{host: hh}"])
def test_a_misspelt_override_in_a_suite_never_passes(scripted, override):
    with scripted.suite.open("a") as suite:
        suite.write(f"tolerances: {{overrides: [{override[:-1]}, tolerance: 1%}}]}}\n")
    done = benchgate("nightly", *scripted.hosts(h={}))
    assert (done.code, override[:-1].split()[1] in done.err) == (2, True)
