"""Render templates, and read the forms that pages send back."""

import contextlib
import functools
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode

import jinja2
import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request
from fastapi.responses import HTMLResponse

from coherer_central import formatting
from coherer_central.fleet import commanding
from coherer_central.fleet.access import PERSON_ROLES, Holder, Role
from coherer_central.history.account import NEGLIGIBLE_MESSAGES
from coherer_central.web import charts, guards, ignored, maps
from coherer_central.web.views import installed_views
from coherer_core.buckets import ceiling

FLEET_ROWS = 300  # in one table, to keep a large fleet's pages small; the API lists every row
RANGES_S = {"10 min": 600, "hour": 3600, "day": 86_400, "week": 7 * 86_400, "30 days": 30 * 86_400}
FORM_TIME = "%Y-%m-%dT%H:%M:%S"
# The only script. It reloads a page that shows the present, unless a form is being edited. It marks
# each field that is edited, by removing the field's earlier value. It also ignores the second click
# of a double click, which could press a button of the next page.
REFRESH_SCRIPT = (
    "let edited = false; addEventListener('input', ({target}) => { edited = true; "
    "target.form?.elements['was_' + target.name]?.remove(); }); "
    "addEventListener('click', (e) => e.detail > 1 && e.target.matches('button') && "
    "e.preventDefault()); setInterval(() => "
    "edited || document.activeElement.matches('input, select') || location.reload(), 5000);"
)


def page_router() -> APIRouter:
    """Return a router for pages, which only an operator may see."""
    return APIRouter(
        route_class=ignored.WarningRoute,
        include_in_schema=False,
        dependencies=[Depends(guards.operator)],
    )


def _last_heard_query(seen_ns: int) -> str:
    """Return the query string that selects the hour in which a target was last heard."""
    return urlencode({"end": formatting.clock(ceiling(seen_ns, 60), FORM_TIME), "last": 3600})


@functools.cache
def _templates() -> jinja2.Environment:
    """Return the general templates and the protocols' own, with their filters and globals."""
    added = installed_views().values()
    folders = [Path(__file__).parents[1] / "templates", *(views.templates for views in added)]
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder for folder in folders if folder]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "clock": formatting.clock,
        "clock_error": formatting.clock_error,
        "counted": formatting.counted,
        "duration": formatting.duration,
        "estimate": lambda value: (
            f"{value:,.0f}" if value >= NEGLIGIBLE_MESSAGES or not value else "under 1"
        ),
        "interval": formatting.interval,
        "last_heard_query": _last_heard_query,
        "snr_chart": charts.by_snr,
        "style": maps.style,
        "number": lambda value: f"{value:,.0f}",
        "segment": lambda text: quote(text, safe=""),
    }
    templates.globals |= {
        "ranges": RANGES_S,
        "form_time": FORM_TIME,
        "loss_causes": formatting.LOSS_CAUSES,
        "blind_causes": formatting.BLIND_CAUSES,
        "refresh_script": REFRESH_SCRIPT,
        "live": False,
        "negligible": NEGLIGIBLE_MESSAGES,
        "choices_for": commanding.choices,
        "protocol_links": {label: path for views in added for label, path in views.links.items()},
    }
    return templates


def _viewer(request: Request) -> Holder | None:
    """Return the person who sees a page. A page that no guard has checked needs this too."""
    with contextlib.suppress(sa.exc.OperationalError):  # The page may report just that error.
        holder = guards.sender(request, request.app.state.clock())
        return holder if holder and holder.role in PERSON_ROLES else None
    return None


def page(request: Request, template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    """Render a template, with the viewer's name and rights, and the request's warnings."""
    values["viewer"] = viewer = _viewer(request)
    values["may_command"] = viewer is not None and viewer.role is Role.OPERATOR
    values["offers_token"] = guards.offers_token(request)
    values["has_cookie"] = guards.COOKIE in request.cookies
    values["warnings"] = ignored.warnings(request)
    return HTMLResponse(_templates().get_template(f"{template}.html").render(values), status_code)


def form_of(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
