"""Assemble the web application, and answer errors as JSON or as a page, to suit the route."""

import importlib.metadata
import time
from collections.abc import Callable
from urllib.parse import unquote_to_bytes

import sqlalchemy as sa
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coherer_central.ingest.rows import Retention
from coherer_central.storage.database import Database
from coherer_central.web import (
    api,
    clips,
    commands,
    errors,
    figures_api,
    logins,
    metrics,
    static_files,
)
from coherer_central.web.pages import alerts, coverage, drops, fleet, node, targets
from coherer_central.web.pages import clips as clip_pages
from coherer_central.web.pages import commands as command_pages
from coherer_central.web.uplink import Uplink
from coherer_central.web.views import installed_views
from coherer_core.errors import InputError
from coherer_core.uplink.clips import PIECES_PATH
from coherer_core.uplink.exchange import PATH

DESCRIPTION = f"""\
Nodes post their records to `{PATH}`.

Times are Unix nanoseconds of capture. A range runs from `from_ns` to `to_ns`, and is the last hour
unless the route says otherwise. It is widened to the edges of the buckets that central still keeps,
and the answer gives the widened range. A node's name selects all of its streams.

A parameter that has no effect does not fail the request. It gets a warning in an `X-Warning`
header, and a JSON answer also lists it under `warnings`."""
SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; connect-src 'self'; form-action 'self'; "
        b"style-src 'self' 'unsafe-inline'; frame-ancestors 'none'; "
        b"img-src 'self' data: https://tile.openstreetmap.org",  # once the operator turns tiles on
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
                own = dict(message["headers"])
                added = (header for header in SECURITY_HEADERS if header[0] not in own)
                message["headers"] = [*message["headers"], *added]
            await send(message)

        # No name holds a NUL, and PostgreSQL fails on a query that contains one.
        has_nul = "\0" in scope.get("path", "") or b"\0" in unquote_to_bytes(
            scope.get("query_string", b"")
        )
        await (JSONResponse({"detail": "the address holds a NUL"}, 400) if has_nul else app)(
            scope, receive, send_safely
        )

    return guarded


def make_app(
    database: Database, retention: Retention, clock: Callable[[], int] = time.time_ns
) -> ASGIApp:
    uplink = Uplink(database, retention, clock)
    app = FastAPI(
        title="coherer central",
        version=importlib.metadata.version("coherer"),
        description=DESCRIPTION,
        openapi_url=None,  # api.py serves it, to operators only
        routes=[
            Route(PATH, uplink.receive, methods=["POST"]),
            Route(PIECES_PATH, uplink.receive_piece, methods=["PUT"]),
        ],
    )
    app.state.database, app.state.retention, app.state.clock = database, retention, clock
    added = [router for views in installed_views().values() for router in views.routers]
    apis = api, figures_api, metrics, commands, clips
    modules = logins, fleet, alerts, command_pages, clip_pages, node, drops, coverage, targets
    pages = [module.router for module in (static_files, *modules)]
    for router in (*(module.router for module in apis), *added, *pages):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, InputError, sa.exc.OperationalError):
        app.add_exception_handler(kind, errors.respond)
    return _with_security(app)
