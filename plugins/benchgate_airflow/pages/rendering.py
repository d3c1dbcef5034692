"""What all pages share: the store, and the report's templates inside a frame of navigation."""

import threading
from functools import cache
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

import jinja2
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse

from benchgate import settings
from benchgate.model import Result
from benchgate.report.page import environment
from benchgate.store import Store, overviews
from benchgate_airflow.links import page_path

_opening = threading.Lock()
_store_at = cache(Store.open)


def _shared_store() -> Store:
    with _opening:
        return _store_at(settings.database_url())


SharedStore = Annotated[Store, Depends(_shared_store)]


def history_url(series: Result, host: str | None = None) -> str:
    return page_path("case", series=overviews.series_id(series), host=host)


@cache
def _templates() -> jinja2.Environment:
    """Our `base.html` takes the place of the report's, which it extends as `report/base.html`."""
    report = environment()
    assert report.loader is not None
    loaders = [
        jinja2.PackageLoader("benchgate_airflow.pages"),
        report.loader,
        jinja2.PrefixLoader({"report": report.loader}),
    ]
    templates = report.overlay(loader=jinja2.ChoiceLoader(loaders))
    templates.globals = {**report.globals, "url": page_path, "history_url": history_url}
    return templates


def page(template: str, status_code: int = 200, /, **context: Any) -> HTMLResponse:
    html = _templates().get_template(template).render(context)
    return HTMLResponse(html.encode(errors="replace"), status_code)


def error_page(status_code: int, message: str) -> HTMLResponse:
    sentence = message[:1].upper() + message[1:] + ("" if message.endswith((".", "?")) else ".")
    return page("error.html", status_code, title=HTTPStatus(status_code).phrase, message=sentence)


def sign_in_page(request: Request, login_path: str) -> HTMLResponse:
    here = page_path(request.url.path.rpartition("/")[2]) + f"?{request.url.query}".rstrip("?")
    back = here if request.method == "GET" else page_path()
    response = page("sign_in.html", 401, login=f"{login_path}?{urlencode({'next': back})}")
    response.headers["WWW-Authenticate"] = "Bearer"
    return response
