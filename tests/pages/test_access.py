import json
import os
import subprocess
import sys

import pytest

from benchgate.release.freezing import freeze, register
from benchgate.release.status import status
from tests.support.browser import signed_in
from tests.support.pages import MARKUP, rows_of, text_of
from tests.support.release import Project, day

pytestmark = pytest.mark.airflow

LIST_ROUTES = """
import json
from benchgate_airflow.pages.app import app
print(json.dumps([(method, route.path.lstrip("/")) for route in app.routes for method in route.methods]))
"""
OWN_PAGE = {"Sec-Fetch-Site": "same-origin"}
WAIVER = {"cases": "scale*", "max_slowdown_pct": "7.5", "expires": day(5), "reason": "known"}
# What would change something at every route that changes anything.
CHANGES = WAIVER | {"reason": "another", "number": "1", "item": "notes", "done": "true"}


@pytest.fixture(scope="module")
def routes(airflow):
    """From the application itself, so that a new route is tested without being named here."""
    env = os.environ | {"AIRFLOW_HOME": str(airflow.server.folder)}
    listed = subprocess.run([sys.executable, "-c", LIST_ROUTES], env=env, capture_output=True, check=True)
    found = [tuple(route) for route in json.loads(listed.stdout.splitlines()[-1])]
    assert {("GET", ""), ("GET", "file"), ("POST", "add-waiver")} <= set(found)
    return found


@pytest.fixture
def release(airflow, tmp_path):
    """The name of a frozen release. Its manager is user1; user2 has no role in it."""
    project = Project(tmp_path, name=f"pages-{tmp_path.name}", approvers=["viewer"], checklist=["notes"])
    with airflow.store() as store:
        name = register(store, project.path, "user1")
        freeze(store, name, "user1")
    return name


@pytest.fixture
def evidence(airflow, release):
    with airflow.store() as store:
        yield lambda: status(store, release).evidence


def post(client, path, release, form, headers=OWN_PAGE):
    return client.post(path, params={"name": release}, data=form, headers=headers)


def test_every_route_refuses_a_request_without_a_login(routes, visit):
    stranger, user1 = visit(), visit("user1")
    for method, path in [*routes, ("GET", "no-such-page"), ("HEAD", ""), ("DELETE", "run")]:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Cookie": "_token=wrong"}):
            answer = stranger.request(method, path, headers=OWN_PAGE | headers)
            assert answer.status_code == 401, (method, path, headers)
    for method, path in routes:
        assert user1.request(method, path, headers=OWN_PAGE).status_code not in (401, 403, 500)


def test_a_read_only_user_changes_nothing_even_as_an_approver(routes, visit, release, evidence):
    post(visit("user1"), "add-waiver", release, WAIVER)
    viewer, before = visit("viewer"), evidence()
    assert "<form" not in viewer.get("release", params={"name": release}).text
    for method, path in routes:
        query = {"name": release} | CHANGES
        answer = viewer.request(method, path, params=query, data=CHANGES, headers=OWN_PAGE)
        assert (answer.status_code == 403) == (method != "GET"), (method, path)
    assert evidence() == before

    for path in [path for method, path in routes if method != "GET"]:
        assert "only the manager and the approvers" in text_of(
            post(visit("user2"), path, release, CHANGES), 403
        )
        assert evidence() == before
        assert post(visit("user1"), path, release, CHANGES).status_code == 303
        assert before != (before := evidence())


def test_a_form_counts_only_from_the_pages_themselves(airflow, visit, release, evidence):
    user1 = visit("user1")
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {},
    ):
        assert "not sent from one of these pages" in text_of(
            post(user1, "add-waiver", release, WAIVER, headers), 403
        )
    assert not evidence().waivers
    post(user1, "add-waiver", release, WAIVER | {"author": "user2"}, {"Origin": airflow.server.url})
    post(visit(), "add-waiver", release, CHANGES, {"Authorization": f"Bearer {airflow.token('user1')}"})
    assert [waiver.author for waiver in evidence().waivers] == ["user1", "user1"]


def test_a_bad_waiver_is_refused_with_its_cause_and_what_was_typed(visit, release, evidence):
    user1 = visit("user1")
    for field, typed, cause in [
        ("cases", "scael", "scael"),
        ("cases", " ", "cases"),
        ("hosts", "elsewhere", "matches no host"),
        ("max_slowdown_pct", "5,5", "not a number"),
        ("max_slowdown_pct", "nan", "max_slowdown_pct"),
        ("max_slowdown_pct", "", "largest slowdown"),
        ("expires", day(-2), "expired already"),
        ("expires", "soon", "expires"),
    ]:
        answer = post(user1, "add-waiver", release, WAIVER | {field: typed, "reason": "a long story"})
        assert cause in text_of(answer, 400).partition("was not added")[2].partition(" Cases ")[0]
        assert "a long story</textarea>" in answer.text
    assert "at most 65,536 bytes" in text_of(
        post(user1, "add-waiver", release, {"reason": "x" * 70_000}), 413
    )
    assert not evidence().waivers


def test_a_release_is_listed_and_its_report_can_be_saved(visit, release):
    viewer = visit("viewer")
    assert any(row.startswith(f"{release} … not signed") for row in rows_of(viewer.get("releases")))
    answer = viewer.get("release-report", params={"name": release, "format": "json"})
    assert answer.json()["release"]["name"] == release
    assert answer.headers["content-disposition"].startswith("attachment")


@pytest.mark.browser
def test_a_waiver_typed_in_a_browser_stays_text_and_bears_the_users_name(airflow, browser, release, evidence):
    page = signed_in(browser, airflow, "user1", bypass_csp=True)
    page.goto(f"/benchgate/release?name={release}")
    page.get_by_label("Cases").fill("scael")
    page.get_by_label("Reason").fill(MARKUP)
    page.get_by_label("Largest slowdown (%)").fill("7.5")
    page.get_by_label("Expires").fill(day(5))
    page.get_by_role("button", name="Add waiver").click()
    assert "scael" in page.get_by_role("alert").inner_text()
    assert page.get_by_label("Reason").input_value() == MARKUP

    page.get_by_label("Cases").fill("scale*\nshift*")
    page.get_by_role("button", name="Add waiver").click()
    page.get_by_role("button", name="Withdraw").wait_for()
    assert MARKUP in page.locator("main").inner_text()
    assert page.locator("img, script, .planted").count() == 0
    [waiver] = evidence().waivers
    assert (waiver.author, waiver.cases, waiver.reason) == ("user1", ["scale*", "shift*"], MARKUP)
