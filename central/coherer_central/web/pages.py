"""Central's pages, which are HTML and inline SVG made on the server."""

import functools
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlencode

import jinja2
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from coherer_central import formatting
from coherer_central.alerts import log
from coherer_central.fleet import commanding, node_state
from coherer_central.history import drops, targets
from coherer_central.history.account import NEGLIGIBLE_MESSAGES
from coherer_central.history.selection import Selection
from coherer_central.storage import disk, tables
from coherer_central.storage.tiers import HOUR_NS
from coherer_central.web import charts, guards, ignored, maps
from coherer_central.web.guards import Db, NamedNode, Names, Now
from coherer_central.web.views import installed_views
from coherer_core.buckets import Span, ceiling
from coherer_core.uplink.status import Setup

FLEET_ROWS = 300  # in one table, to keep a large fleet's pages small; the API lists every row
FLEET_ALERTS = 20  # on the fleet page, so that they do not push the nodes out of sight
ALERTS_HOURS = 7 * 24  # the default range of the alerts page
RANGES_S = {"10 min": 600, "hour": 3600, "day": 86_400, "week": 7 * 86_400, "30 days": 30 * 86_400}
FORM_TIME = "%Y-%m-%dT%H:%M:%S"
# The only script. It reloads a page that shows the present, unless a form is being edited.
REFRESH_SCRIPT = (
    "let edited = false; addEventListener('input', () => edited = true); setInterval(() => "
    "edited || document.activeElement.matches('input, select') || location.reload(), 5000);"
)

router = APIRouter(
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
    folders = [Path(__file__).with_name("templates"), *(views.templates for views in added)]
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


def page(request: Request, template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    """Render a template, with the viewer's rights and the request's warnings."""
    values["may_command"] = getattr(request.state, "may_command", False)
    values["warnings"] = ignored.warnings(request)
    return HTMLResponse(_templates().get_template(f"{template}.html").render(values), status_code)


def form_of(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _form_range(
    request: Request,
    database: Db,
    now_ns: Now,
    names: Names,
    start: datetime | None = None,
    end: datetime | None = None,
    mission: str = "",
    last: Annotated[int, Query(ge=1, le=10**9)] = 600,
) -> Selection:
    """Return a page's selection: the `last` seconds, or from `start` to `end` in UTC."""
    if start:
        ignored.unused(request, ["last"], "start gives the beginning")
    from_ns, to_ns = (
        int(t.replace(tzinfo=t.tzinfo or UTC).timestamp()) * 10**9 if t else None
        for t in (start, end)
    )
    to_ns = ceiling(now_ns) if to_ns is None else to_ns
    from_ns = to_ns - last * 10**9 if from_ns is None else from_ns
    return guards.select(database, from_ns, to_ns, names, mission or None, now_ns)


TypedRange = Annotated[Selection, Depends(_form_range)]


def _with_mission_as_stored(database: Db, typed: TypedRange) -> Selection:
    """Return the selection with its mission spelt as the history spells it."""
    if not typed.mission:
        return typed
    with database.reading() as db:
        known = drops.missions(db, replace(typed, mission=None))
    return typed.spelt_as_in(row["mission"] for row in known)


Range = Annotated[Selection, Depends(_with_mission_as_stored)]


def _with_default_hours(request: Request, chosen: Selection, hours: int) -> Selection:
    """Extend a selection back to `hours`, unless the request gives its own range."""
    if request.query_params.keys() & {"start", "last"}:
        return chosen
    from_ns, to_ns = chosen.asked
    return replace(chosen, asked=Span(min(from_ns, to_ns - hours * HOUR_NS), to_ns))


def _day_range(request: Request, database: Db, typed: TypedRange) -> Selection:
    return _with_mission_as_stored(database, _with_default_hours(request, typed, 24))


DayRange = Annotated[Selection, Depends(_day_range)]


def range_values(chosen: Selection, names: list[str]) -> dict[str, Any]:
    """Return the template values for a page with a range, whose links keep the selection."""
    from_ns, to_ns = chosen.span
    filters = {"node": names, "mission": chosen.mission or [], "protocol": chosen.protocol or []}
    times = {
        "start": formatting.clock(from_ns, FORM_TIME),
        "end": formatting.clock(to_ns, FORM_TIME),
    }
    return {
        "chosen": chosen,
        "names": names,
        "live": to_ns >= chosen.now_ns,
        "filters": urlencode(filters, doseq=True),
        "selection": urlencode(times | filters, doseq=True),
        "export": urlencode({"from_ns": from_ns, "to_ns": to_ns} | filters, doseq=True),
    }


def _search_text(node: node_state.Node) -> str:
    """Return the text in which the fleet page's search looks for a node."""
    setup = node.status.setup if node.status else Setup()
    policy = node.status.gauges.policy if node.status else ""
    words = node.name, *node.groups, node.condition, setup.protocol, setup.mission, policy
    return " ".join(words).casefold()


@router.get("/")
def fleet_page(
    request: Request, database: Db, now_ns: Now, q: str = "", group: str = ""
) -> Response:
    with database.reading() as db:
        everyone = node_state.latest(db, now_ns)
        lately = Selection(Span(now_ns - HOUR_NS, guards.LATEST_NS), now_ns)
        routine = [name for name, views in installed_views().items() if views.routine_events]
        events = targets.recent_events(db, lately, without_protocols=routine)
        undelivered = log.undelivered(db)
    nodes = [node for node in everyone if not group or group in node.groups]
    for word in q.casefold().split():
        nodes = [node for node in nodes if word in _search_text(node)]
    alerting = [node for node in nodes if node.alerts and not node.muted_until_ns]
    with database.reading() as db:
        firing = (
            log.listed(db, None, [node.id for node in alerting[:FLEET_ROWS]]) if alerting else []
        )
    return page(
        request,
        "fleet",
        live=True,
        nodes=nodes[:FLEET_ROWS],
        count=len(nodes),
        counts=Counter(node.condition for node in nodes),
        alerts=firing[:FLEET_ALERTS],
        alert_count=sum(len(node.alerts) for node in alerting),
        undelivered=undelivered,
        events=events,
        q=q.strip(),
        group=group,
        groups=Counter(name for node in everyone for name in node.groups),
        total=len(everyone),
        disk_warning=disk.usage(database).warning,
    )


@router.get("/alerts")
def alerts_page(request: Request, database: Db, typed: TypedRange, names: Names) -> Response:
    ignored.unused(request, ["mission"], "alerts have no mission")
    chosen = _with_default_hours(request, replace(typed, mission=None), ALERTS_HOURS)
    with database.reading() as db:
        found, undelivered = log.listed(db, chosen.span, chosen.nodes), log.undelivered(db)
    more = len(found) == log.MAX_LISTED
    return page(
        request,
        "alerts",
        alerts=found,
        more=more,
        undelivered=undelivered,
        **range_values(chosen, names),
    )


@router.get("/nodes/{name:path}")
def node_page(
    request: Request, node: NamedNode, database: Db, chosen: Range, now_ns: Now
) -> Response:
    if request.query_params.getlist("node") != [node.name]:  # the page's own links repeat the name
        ignored.unused(request, ["node"], "the path names the node")
    gauges = node.status.gauges if node.status else None
    marks = (gauges.low_water, gauges.high_water) if gauges else (0.0, 0.0)
    with database.reading() as db:
        chosen = replace(chosen, nodes=node_state.with_streams(db, node.id))
        streams = [n for n in node_state.latest(db, now_ns, list(chosen.nodes)) if n.id != node.id]
        return page(
            request,
            "node",
            node=node,
            streams=streams,
            charts=charts.node_charts(drops.series(db, chosen), marks),
            report=drops.drop_report(db, chosen),
            alerts=log.listed(db, chosen.span, chosen.nodes),
            events=targets.recent_events(db, chosen, ""),
            ledger=node_state.ledger(db, node.id, now_ns),
            commands=commanding.recent(db, node.id, now_ns),
            **range_values(chosen, [node.name]) | {"live": True},
        )


@router.get("/drops")
def drops_page(request: Request, database: Db, typed: TypedRange, names: Names) -> Response:
    with database.reading() as db:
        by_name = sa.select(tables.nodes.c.name).order_by(tables.nodes.c.name)
        first = db.scalars(by_name.limit(FLEET_ROWS)).all()
        chosen, report, missions, others = drops.overview(db, typed)
    worst = report["nodes"][:FLEET_ROWS]
    return page(
        request,
        "drops",
        report=report,
        missions=missions,
        worst=worst,
        choices=sorted({*first, *names, *(row["node"] for row in worst)}),
        others=others,
        **range_values(chosen, names),
    )


@router.get("/targets")
def targets_page(
    request: Request, database: Db, chosen: Range, names: Names, q: str = ""
) -> Response:
    if q.strip():
        ranging = "start", "end", "last", "node", "mission"
        ignored.unused(request, ranging, "q searches all targets of any time")
    with database.reading() as db:
        found = targets.search(db, q.strip()) if q.strip() else targets.in_range(db, chosen)
    shown = range_values(chosen, names) | ({"live": False} if q.strip() else {})
    return page(
        request, "targets", q=q.strip(), found=found[:FLEET_ROWS], count=len(found), **shown
    )


@router.get("/targets/{target:path}")
def target_page(
    request: Request, target: str, database: Db, chosen: Range, names: Names, protocol: str = ""
) -> Response:
    with database.reading() as db:
        matches = targets.find(db, target, protocol)
        if not matches:
            raise HTTPException(
                404, f"No node has reported a target with the address, number or name {target!r}."
            )
        if len(matches) > 1:
            return RedirectResponse(f"/targets?{urlencode({'q': target})}", 303)
        chosen = replace(chosen, protocol=matches[0]["protocol"])
        kept_days = request.app.state.retention.position_days
        found = targets.describe(db, matches[0]["target"], chosen, kept_days)
    stretches = found["timeline"]
    return page(
        request,
        "target",
        map=maps.track_map(found["track"], stretches) if found["track"] else None,
        bars=maps.timeline(stretches) if stretches else None,
        **found | range_values(chosen, names),
    )
