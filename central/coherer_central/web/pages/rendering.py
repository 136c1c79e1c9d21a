"""Render templates, and read the forms that pages send back."""

import contextlib
import functools
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

import jinja2
import sqlalchemy as sa
from fastapi import APIRouter, Depends, Request
from fastapi.responses import HTMLResponse

from coherer_central import formatting
from coherer_central.fleet import commanding
from coherer_central.fleet.access import PERSON_ROLES, Holder, Role
from coherer_central.history.account import NEGLIGIBLE_MESSAGES
from coherer_central.web import charts, command_forms, guards, ignored, static_files
from coherer_central.web.pages import links, scope
from coherer_central.web.pages.tables import Table
from coherer_central.web.views import installed_views
from coherer_core.errors import in_words
from coherer_core.records.reasons import POLICY_DESCRIPTIONS


def page_router() -> APIRouter:
    """Return a router for pages, which only an operator may see."""
    return APIRouter(
        route_class=ignored.WarningRoute,
        include_in_schema=False,
        dependencies=[Depends(guards.operator), Depends(links.accept_parameters)],
    )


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
        auto_reload=False,
    )
    templates.filters |= {
        "clock": formatting.clock,
        "clock_error": formatting.clock_error,
        "counted": formatting.counted,
        "duration": formatting.duration,
        "estimate": lambda value: (
            f"{value:,.0f}" if value >= NEGLIGIBLE_MESSAGES or not value else "under 1"
        ),
        "in_words": in_words,
        "interval": formatting.interval,
        "listed": formatting.listed,
        "number": lambda value: f"{value:,.0f}",
        "sentence": formatting.sentence,
        "share": formatting.share,
        "snr_chart": charts.by_snr,
        "sparkline": charts.sparkline,
        "timeline_colour": charts.timeline_colour,
    }
    templates.globals |= {
        "Table": Table,
        "during": links.during,
        "ranges": scope.RANGES_S,
        "form_time": links.FORM_TIME,
        "loss_causes": formatting.LOSS_CAUSES,
        "blind_causes": formatting.BLIND_CAUSES,
        "frame_classes": formatting.FRAME_CLASSES,
        "detail_titles": formatting.DETAIL_TITLES,
        "setting_titles": command_forms.TITLES,
        "policy_descriptions": POLICY_DESCRIPTIONS,
        "static": static_files.folder(),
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
    """Render a template, with the viewer's name and rights, and the request's warnings.

    A page with a `scope` shows the bar for its range and filters, and is `live` if that range
    reaches the present. `errors` has a sentence for each field that was given a wrong value.
    """
    viewer, own_scope = _viewer(request), values.get("scope")
    values = {"scope": None, "live": bool(own_scope and own_scope.is_live), "errors": {}} | values
    values |= {
        "viewer": viewer,
        "may_command": viewer is not None and viewer.role is Role.OPERATOR,
        "offers_token": guards.offers_token(request),
        "has_cookie": guards.COOKIE in request.cookies,
        "warnings": ignored.warnings(request),
        "links": links.Links(request),
    }
    return HTMLResponse(_templates().get_template(f"{template}.html").render(values), status_code)


def form_of(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))
