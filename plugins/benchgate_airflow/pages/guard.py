"""What every request passes before it is routed, so that no page can forget it."""

from urllib.parse import urlsplit

from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import bearer_scheme, get_user, requires_access_dag
from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.middleware.base import RequestResponseEndpoint

from benchgate_airflow.links import base_url, root_path
from benchgate_airflow.pages.rendering import error_page, sign_in_page

MAX_FORM_BYTES = 64 * 2**10
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_READ = requires_access_dag("GET", DagAccessEntity.TASK_LOGS, "nightly")
_WRITE = requires_access_dag("POST", DagAccessEntity.RUN, "release_signoff")


async def guard(request: Request, call_next: RequestResponseEndpoint) -> Response:
    response = await _refusal(request) or await call_next(request)
    for name, value in HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _refusal(request: Request) -> Response | None:
    try:
        user = await get_user(request, None, await bearer_scheme(request))
    except HTTPException:
        return sign_in_page(request, f"{root_path()}/api/v2/auth/login")
    request.state.signed_in = user
    if not await run_in_threadpool(_may_read, request):
        return error_page(403, "these pages need the right to read the task logs of the DAG nightly")
    if request.method in ("GET", "HEAD"):
        return None
    if not await run_in_threadpool(may_write, request):
        return error_page(403, "a change needs the right to trigger the DAG release_signoff")
    if _is_cross_site(request):
        return error_page(403, "this form was not sent from one of these pages, so nothing was changed")
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > MAX_FORM_BYTES:
        return error_page(413, f"a form must state its length, which is at most {MAX_FORM_BYTES:,} bytes")
    return None


def user_of(request: Request) -> BaseUser:
    user: BaseUser = request.state.signed_in
    return user


def may_write(request: Request) -> bool:
    try:
        _WRITE(request, user_of(request))
    except HTTPException:
        return False
    return True


def _may_read(request: Request) -> bool:
    try:
        _READ(request, user_of(request))
    except HTTPException:
        return False
    return True


def _is_cross_site(request: Request) -> bool:
    """A browser says where a form came from, and no page can make it say otherwise."""
    if site := request.headers.get("sec-fetch-site"):
        return site != "same-origin"
    # Over plain HTTP to another machine, browsers send only this one.
    if origin := request.headers.get("origin"):
        return origin.partition("://")[2] not in {request.url.netloc, urlsplit(base_url()).netloc} - {""}
    # Not a browser. A script has a token of its own, and no need of the cookie.
    return not request.headers.get("authorization", "").lower().startswith("bearer ")
