"""The pages: HTML and inline SVG made on the server, with no script."""

import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import parse_qsl, quote, urlencode

import jinja2
import msgspec
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from coherer_central import alerts, fleet, history, tables, targets
from coherer_central.access import holder_of
from coherer_central.history import Selection
from coherer_central.web import charts, guards
from coherer_central.web.guards import COOKIE, Db, NamedNode, Names, Operator, SmallBody
from coherer_queues.gaps import SNR_BAND_DB
from coherer_queues.policies import Policy
from coherer_queues.uplink import Change

FLEET_ROWS = 300
RANGES_S = {"10 min": 600, "hour": 3600, "day": 86_400, "week": 7 * 86_400, "30 days": 30 * 86_400}
FORM_TIME = "%Y-%m-%dT%H:%M:%S"

templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.filters |= {
    "clock": charts.clock,
    "duration": fleet.duration,
    "number": lambda value: f"{value:,.0f}",
    "segment": lambda text: quote(text, safe=""),
}
templates.globals |= {
    "ranges": RANGES_S,
    "form_time": FORM_TIME,
    "band_db": SNR_BAND_DB,
    "size": charts,
}

public = APIRouter(include_in_schema=False)
router = APIRouter(include_in_schema=False, dependencies=[Depends(guards.operator)])


def page(template: str, status_code: int = 200, **values: Any) -> HTMLResponse:
    return HTMLResponse(templates.get_template(f"{template}.html").render(values), status_code)


@public.get("/login")
def login(request: Request, database: Db, token: str = "") -> Response:
    holder = holder_of(database, token.strip())
    if holder is None or holder.node is not None:
        return page("login", 401 if token else 200, refused=bool(token))
    response = RedirectResponse("/", 303)
    response.set_cookie(COOKIE, token.strip(), httponly=True, secure=request.url.scheme == "https")
    return response


@public.post("/login")
def login_form(request: Request, database: Db, body: SmallBody) -> Response:
    return login(request, database, _form(body).get("token", ""))


@router.post("/logout")
def logout() -> Response:
    response = RedirectResponse("/login", 303)
    response.delete_cookie(COOKIE)
    return response


def _form(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


def _form_range(
    database: Db,
    names: Names,
    start: datetime | None = None,
    end: datetime | None = None,
    mission: str = "",
    last: Annotated[int, Query(ge=1, le=10**9)] = 600,
) -> Selection:
    """A page's range: the `last` seconds, or from `start` to `end` in UTC."""
    from_ns, to_ns = (
        t and int(t.replace(tzinfo=t.tzinfo or UTC).timestamp()) * 10**9 for t in (start, end)
    )
    to_ns = to_ns or time.time_ns()
    return guards.select(database, from_ns or to_ns - last * 10**9, to_ns, names, mission or None)


Range = Annotated[Selection, Depends(_form_range)]


def _export_query(chosen: Selection, names: list[str]) -> str:
    query = {
        "from_ns": chosen.from_ns,
        "to_ns": chosen.to_ns,
        "node": names,
        "mission": chosen.mission or [],
    }
    return urlencode(query, doseq=True)


@router.get("/")
def fleet_page(database: Db) -> Response:
    now_ns = time.time_ns()
    with database.reading() as db:
        nodes, firing = fleet.latest(db, now_ns), alerts.firing(db)
        events = targets.recent_events(db, Selection(now_ns - guards.HOUR_NS, guards.LATEST_NS))
    counts = Counter(node.condition for node in nodes)
    return page(
        "fleet",
        nodes=nodes[:FLEET_ROWS],
        count=len(nodes),
        counts=counts,
        alerts=firing,
        events=events,
    )


@router.get("/nodes/{name:path}")
def node_page(node: NamedNode, database: Db, chosen: Range) -> Response:
    now_ns = time.time_ns()
    gauges = node.status.gauges if node.status else None
    marks = (gauges.low_water, gauges.high_water) if gauges else (0.0, 0.0)
    with database.reading() as db:
        chosen = replace(chosen, nodes=fleet.family(db, node.id))
        return page(
            "node",
            node=node,
            chosen=chosen,
            charts=charts.node_charts(
                history.series(db, chosen, now_ns), (chosen.from_ns, chosen.to_ns), marks
            ),
            report=history.drop_report(db, chosen, now_ns),
            ledger=fleet.ledger(db, node.id),
            commands=fleet.recent_commands(db, node.id, now_ns),
            policies=list(Policy),
            export=_export_query(chosen, [node.name]),
        )


@router.post("/nodes/{name:path}")
def command_form(node: NamedNode, database: Db, operator: Operator, body: SmallBody) -> Response:
    form = _form(body)
    # Only what the operator changed, so that the rest still follows the node's own settings.
    given: dict[str, Any] = {
        name: form[name].strip()
        for name in ("policy", "max_frames", "effort", "watch", "mission")
        if name in form and form[name] != form.get(f"was_{name}")
    }
    if "watch" in given:
        given["watch"] = given["watch"].replace(",", " ").split()
    try:
        change = (
            Change(reset=True) if "reset" in form else msgspec.convert(given, Change, strict=False)
        )
    except msgspec.ValidationError as error:
        raise HTTPException(400, f"this is not a command: {error}") from None
    if change != Change():
        with database.writing() as db:
            fleet.send_command(db, node.id, operator, change, time.time_ns())
    return RedirectResponse(f"/nodes/{quote(node.name, safe='')}#commands", 303)


@router.get("/drops")
def drops_page(database: Db, chosen: Range, names: Names) -> Response:
    with database.reading() as db:
        everyone = db.scalars(sa.select(tables.nodes.c.name).order_by(tables.nodes.c.name)).all()
        report = history.drop_report(db, chosen, time.time_ns())
    return page(
        "drops",
        chosen=chosen,
        report=report,
        everyone=everyone,
        names=names,
        export=_export_query(chosen, names),
    )


@router.get("/targets")
def targets_page(database: Db, q: str = "") -> Response:
    with database.reading() as db:
        return page("targets", q=q.strip(), found=targets.search(db, q.strip()))


@router.get("/targets/{target}")
def target_page(target: str, database: Db, chosen: Range) -> Response:
    with database.reading() as db:
        described = targets.describe(db, target.lower(), chosen)
    drawn = charts.track_map(described["track"]) if described["track"] else None
    return page("target", chosen=chosen, map=drawn, **described)
