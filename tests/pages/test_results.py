import html
import re
from urllib.parse import urlencode

import pytest

from benchgate.web.site import series_id
from tests.support.pages import LAST, MARKUP, ODD_CASE, SUITE, rows_of, text_of, words

pytestmark = pytest.mark.usefixtures("history")


@pytest.fixture
def get(visit):
    client = visit("viewer")
    return lambda page, /, **query: client.get(page, params=query)


def test_the_overview_tells_what_went_wrong_and_how_old_it_is(get):
    text = text_of(get("", suite=SUITE))
    for expected in (
        "✕ Failed",
        "gone: lost",
        "8 measured, 4 error",
        "is 30.0% worse in bandwidth",
        "days old",
    ):
        assert expected in text
    assert "node10 ✕ error ▲ +30.0% from peers" in text


def test_only_a_run_with_a_verdict_is_said_to_have_passed(get):
    listed = re.findall(
        r'<tr>[^\n]*?title="(pages/\w+)"(.*?)</tr>', get("runs", before=LAST).text, flags=re.S
    )
    rows = {run: words(row) for run, row in listed}
    assert LAST not in rows
    assert "• measured" in rows["pages/1"]
    assert "✓ passed" in rows["pages/5"]
    assert "✕ failed 4 regressed" in rows["pages/6"]
    assert "✕ failed nothing was measured" in rows["pages/empty"]


def test_the_heat_map_finds_a_slow_host_behind_a_failure_of_all(get):
    heading, first, *others = rows_of(get("fleet", run=LAST))
    assert (heading, first) == ("Host gemm copy", "node10 0.0% ✕ error ▲ +30.0%")
    assert "gone ✕ lost" in others
    assert not any("▲" in row for row in others)
    slow = f"{ODD_CASE} bandwidth ▲ +30.0% 70.00 GB/s"
    assert slow in rows_of(get("host", run=LAST, name="node10"))


def test_a_loss_of_every_host_shows_against_the_run_before(get):
    assert "node1 0.0% 0.0%" in rows_of(get("fleet", run="pages/6", against="peers"))
    assert "node1 ▲ +10.0% 0.0%" in rows_of(get("fleet", run="pages/6", against="previous"))


def test_a_case_shows_its_change_with_what_else_changed(get, history):
    gemm, _, broken = map(series_id, history[0].results[:3])
    assert gemm in get("cases", find="GEMM size").text
    answer = get("case", series=gemm)
    # These verdicts held each night against the one before, and never looked for steps.
    assert "also shows an open step" in text_of(answer)
    assert 'class="banner unfinished"' in answer.text
    change = rows_of(answer)[1]
    assert change.startswith("✕ open 2025-01-07 +10.0% 100.0 µs → 110.0 µs")
    assert "driver: 580 → 590" in change
    assert "did not find, on node2/gpu0." in text_of(get("case", series=gemm, host="node2", last=2))
    assert "Failed on 4 devices" in text_of(get("case", series=broken))


def test_any_two_runs_are_compared(get):
    slower = get("compare", base="pages/0", candidate="pages/7")
    assert "Comparison: fail 4 regressed" in text_of(slower)
    assert "gemm[size=8] latency regressed 4 of 4 +10.0%" in rows_of(slower)
    assert "Comparison: pass 4 improved" in text_of(get("compare", base="pages/7", candidate="pages/0"))
    assert 'name="base" value="pages/6"' in get("compare", candidate="pages/7").text


@pytest.mark.slow
def test_every_link_stays_below_the_mount_and_leads_to_a_page(visit, get):
    client = visit("viewer")
    pages = [get(""), get("runs"), get("cases"), get("fleet"), get("files", run="pages/job")]
    links = {
        html.unescape(link) for page in pages for link in re.findall(r'<a [^>]*href="([^"#]+)', page.text)
    }
    assert len(links) > 30
    for link in links:
        assert link.startswith("/lab/pages/")
        assert client.get(f"http://testserver{link}").status_code == 200, link


def test_what_a_host_wrote_is_never_a_page(get):
    assert "events.jsonl artifacts/page.html" in text_of(get("files", run="pages/job"))
    for name in ("jobs/pages-job/artifacts/page.html", "report.html"):
        answer = get("file", run="pages/job", name=name)
        assert answer.text == MARKUP
        assert answer.headers["content-type"].startswith("text/plain")
        assert answer.headers["x-content-type-options"] == "nosniff"
        assert answer.headers["content-security-policy"].startswith("sandbox;")
    saved = get("file", run="pages/job", name="odd/a tensor.pt")
    assert saved.content == b"\0\xff"
    assert saved.headers["content-disposition"] == 'attachment; filename="a-tensor.pt"'
    assert '"type": "finished"' in get("events", run="pages/job", job="pages-job").text
    report = get("report", run="pages/job")
    assert report.headers["content-disposition"] == 'attachment; filename="pages-job.html"'
    assert "5.000" in report.text
    assert MARKUP not in report.text


def test_a_run_with_nothing_in_it_has_every_page(get):
    assert "nothing was measured" in text_of(get("run", id="pages/empty"))
    assert rows_of(get("fleet", run="pages/empty")) == ["Host"]
    assert "no jobs" in text_of(get("files", run="pages/empty"))
    assert "no comparable result" in text_of(get("compare", base="pages/empty", candidate="pages/empty"))


def test_bad_addresses_get_a_page_that_says_why(get, history, tmp_path):
    series = series_id(history[0].results[0])
    (file := tmp_path / "results.csv").write_text("case,metric,unit,value\na,time,us,1\n")
    for status_code, cause, page, query in [
        (404, "no run 'pages/x'. Did you mean", "run", {"id": "pages/x"}),
        (404, "no run", "run", {"id": f"\0{MARKUP}"}),
        (400, "'id': field required", "run", {}),
        (404, "no run", "runs", {"before": "x"}),
        (404, "no run", "compare", {"base": str(file), "candidate": LAST}),
        (400, "'against'", "fleet", {"against": "x"}),
        (404, "Did you mean 'node2'", "host", {"run": LAST, "name": "nod2"}),
        (404, "No series", "case", {"series": "x"}),
        (404, "no history on 'x'", "case", {"series": series, "host": "x"}),
        (400, "'last'", "case", {"series": series, "last": "9" * 30}),
        (404, "no artifact", "file", {"run": LAST, "name": "../x"}),
        (404, "no event log", "events", {"run": LAST, "job": "pages-job"}),
        (404, "suite 'x'", "", {"suite": "x"}),
        (404, "release 'x'", "release", {"name": "x"}),
        (404, "no such page", "x/y", {}),
    ]:
        assert cause in text_of(get(page, **query), status_code)


@pytest.mark.browser
@pytest.mark.slow
def test_in_a_browser_markup_stays_text_and_nothing_is_fetched(tab, history):
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    pages = {
        "": {"suite": SUITE},
        "runs": {"before": LAST},
        "run": {"id": LAST},
        "files": {"run": "pages/job"},
        "file": {"run": "pages/job", "name": "jobs/pages-job/artifacts/page.html"},
        "cases": {"find": MARKUP},
        "case": {"series": series_id(history[0].results[1]), "host": MARKUP},
        "compare": {"base": "pages/0", "candidate": LAST},
        "fleet": {"run": LAST},
        "host": {"run": LAST, "name": MARKUP},
        "release": {"name": MARKUP},
    }
    for name, query in pages.items():
        tab.goto(f"./{name}?{urlencode(query)}")
        assert "<img class=planted" in tab.locator("body").text_content(), name
        assert tab.locator("img, script:not([src]), .planted").count() == 0, name
    assert len([url for url in requests if "/lab/pages/script?" not in url]) == len(pages)
