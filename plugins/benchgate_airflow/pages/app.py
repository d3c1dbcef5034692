"""The application: its routes behind one guard, and errors as pages."""

from typing import Literal
from urllib.parse import urlencode

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.resource_details import AccessView
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from benchgate.errors import InputError
from benchgate.release.errors import NotAllowedError, UnknownReleaseError
from benchgate.store import StoreError, UnknownRunError
from benchgate.store.overviews import NotStoredError
from benchgate_airflow.links import NAME, page_path, root_path
from benchgate_airflow.pages import files, fleet, glance, history, releases, runs
from benchgate_airflow.pages.guard import guard, user_of
from benchgate_airflow.pages.rendering import error_page

_STATUS_CODES: dict[type[InputError], int] = {
    NotAllowedError: 403,
    NotStoredError: 404,
    UnknownReleaseError: 404,
    UnknownRunError: 404,
    StoreError: 503,
}

app = FastAPI(openapi_url=None)
app.middleware("http")(guard)
for module in (glance, runs, files, history, fleet, releases):
    app.include_router(module.router)


@app.get("/open")
def open_in_airflow(
    request: Request, page: Literal["run", "runs", "host", "release", "releases"]
) -> Response:
    """Airflow frames a plugin's pages only for those who may list plugins. Others get the page alone."""
    query = urlencode([item for item in request.query_params.multi_items() if item[0] != "page"])
    alone = f"{page_path(page)}?{query}".rstrip("?")
    framed = get_auth_manager().is_authorized_view(access_view=AccessView.PLUGINS, user=user_of(request))
    return RedirectResponse(f"{root_path()}/plugin/{NAME}{alone}" if framed else alone)


@app.exception_handler(InputError)
def _bad_input(_: Request, error: InputError) -> Response:
    return error_page(_STATUS_CODES.get(type(error), 400), str(error))


@app.exception_handler(RequestValidationError)
def _bad_parameter(_: Request, error: RequestValidationError) -> Response:
    causes = (f"the parameter {one['loc'][-1]!r}: {one['msg'].lower()}" for one in error.errors())
    return error_page(400, "; ".join(causes))


@app.exception_handler(HTTPException)
def _no_such_page(_: Request, error: HTTPException) -> Response:
    return error_page(
        error.status_code, "there is no such page" if error.detail == "Not Found" else error.detail
    )


@app.exception_handler(Exception)
def _crash(_request: Request, _error: Exception) -> Response:
    return error_page(500, "this page could not be made. The log of Airflow's API server says why")
