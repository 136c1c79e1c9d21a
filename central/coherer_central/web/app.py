"""Assemble the web application, and answer errors as JSON or as a page, to suit the route."""

import base64
import hashlib
import importlib.metadata
import time
from collections.abc import Callable
from http import HTTPStatus
from urllib.parse import unquote_to_bytes

import sqlalchemy as sa
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coherer_central.ingest.rows import Retention
from coherer_central.storage.database import Database
from coherer_central.web import api, commands, figures_api, ignored, logins, metrics
from coherer_central.web.pages import drops, fleet, node, rendering, targets
from coherer_central.web.uplink import Uplink
from coherer_central.web.views import installed_views
from coherer_core.errors import InputError
from coherer_core.uplink.exchange import PATH

SCRIPT_HASH = base64.b64encode(hashlib.sha256(rendering.REFRESH_SCRIPT.encode()).digest())
SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        b"form-action 'self'; frame-ancestors 'none'; script-src 'sha256-%b'" % SCRIPT_HASH,
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def _with_security(app: ASGIApp) -> ASGIApp:
    """Wrap an application so that it adds the security headers, and refuses a NUL in a URL."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
            await send(message)

        # No name holds a NUL, and PostgreSQL fails on a query that contains one.
        has_nul = "\0" in scope.get("path", "") or b"\0" in unquote_to_bytes(
            scope.get("query_string", b"")
        )
        await (JSONResponse({"detail": "the address holds a NUL"}, 400) if has_nul else app)(
            scope, receive, send_safely
        )

    return guarded


def _error_response(request: Request, error: Exception) -> Response:
    """Answer an error with JSON for a script, or else with the login page or the error page."""
    status, detail, headers = 503, "the database is not answering", None
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status, detail = 400, "; ".join(f"{e['loc'][-1]}: {e['msg']}" for e in error.errors())
    elif isinstance(error, InputError):
        status, detail = 409, str(error)
    if request.url.path.startswith(("/api/", "/metrics", "/openapi", "/healthz")):
        return ignored.with_warnings(request, JSONResponse({"detail": detail}, status, headers))
    asked = b"?".join(filter(None, (request.scope["raw_path"], request.scope["query_string"])))
    page = (
        rendering.page(
            request,
            "login",
            401,
            refused=False,
            after=asked.decode("latin-1") if request.method == "GET" else "/",
        )
        if status == 401
        else rendering.page(
            request,
            "error",
            status,
            detail=detail,
            phrase=HTTPStatus(status).phrase,
            about_a_target=request.url.path.startswith("/targets/"),
        )
    )
    return ignored.with_warnings(request, page)


def make_app(
    database: Database, retention: Retention, clock: Callable[[], int] = time.time_ns
) -> ASGIApp:
    app = FastAPI(
        title="coherer central",
        version=importlib.metadata.version("coherer"),
        description=f"Times are Unix nanoseconds of capture. Nodes post to `{PATH}`.",
        openapi_url=None,  # api.py serves it, to operators only
        routes=[Route(PATH, Uplink(database, retention, clock).receive, methods=["POST"])],
    )
    app.state.database, app.state.retention, app.state.clock = database, retention, clock
    added = [router for views in installed_views().values() for router in views.routers]
    pages = [each.router for each in (logins, fleet, node, drops, targets)]
    for router in (api.router, figures_api.router, metrics.router, commands.router, *added, *pages):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, InputError, sa.exc.OperationalError):
        app.add_exception_handler(kind, _error_response)
    return _with_security(app)
