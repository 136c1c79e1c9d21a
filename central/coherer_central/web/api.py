"""The API that operators and their scripts read."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import msgspec
import prometheus_client
import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coherer_central import alerts, export, fleet, history, targets
from coherer_central.database import Database
from coherer_central.fleet import Condition
from coherer_central.tables import gaps
from coherer_central.web import guards
from coherer_central.web.guards import Chosen, Db, NamedNode, Operator, SmallBody, Time
from coherer_queues.uplink import Change

Json = dict[str, Any]
NODE = "/api/v1/nodes/{name:path}"
GAPS_PAGE = 1000

router = APIRouter(dependencies=[Depends(guards.operator)])


def _node_json(node: fleet.Node) -> Json:
    shown = {
        "name": node.name,
        "condition": node.condition,
        "reason": node.reason,
        "unseen_s": node.unseen_s,
    }
    return shown | {"trouble": node.trouble, "status": msgspec.to_builtins(node.status)}


@router.get("/api/v1/nodes")
def list_nodes(database: Db) -> Json:
    """Every node's condition and latest status, worst first."""
    with database.reading() as db:
        return {"nodes": [_node_json(node) for node in fleet.latest(db, time.time_ns())]}


@router.get(NODE + "/ledger")
def node_ledger(node: NamedNode, database: Db) -> Json:
    """The node's ledger over its whole history, as `--summary` writes it."""
    with database.reading() as db:
        return fleet.ledger(db, node.id).summary()


@router.get(NODE + "/gaps")
def node_gaps(
    request: Request,
    node: NamedNode,
    database: Db,
    kind: Literal["frames", "blind", "outbox"] = "frames",
    from_ns: Time = 0,
    to_ns: Time = guards.LATEST_NS,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=GAPS_PAGE)] = GAPS_PAGE,
) -> Json:
    """Gap records, a page at a time. `next` is the next page's path."""
    chosen = guards.select(database, from_ns, to_ns, [], None)
    when = gaps.c.to_ns >= chosen.from_ns, gaps.c.from_ns < chosen.to_ns
    with database.reading() as db:
        mine = gaps.c.node.in_(fleet.family(db, node.id)), gaps.c.kind == kind, gaps.c.id > after
        rows = db.execute(
            sa.select(gaps).where(*mine, *when).order_by(gaps.c.id).limit(limit + 1)
        ).all()
    following = None
    if len(rows) > limit:
        query = urlencode({**request.query_params, "after": rows[limit - 1].id})
        following = f"/api/v1/nodes/{quote(node.name, safe='')}/gaps?{query}"
    records = [msgspec.json.decode(row.record) | {"mission": row.mission} for row in rows[:limit]]
    return {"gaps": records, "next": following}


@router.get(NODE + "/series")
def node_series(node: NamedNode, database: Db, chosen: Chosen) -> Json:
    """Reports in buckets, for a chart. Counts add up, and gauges keep their peaks."""
    with database.reading() as db:
        return history.series(db, replace(chosen, nodes=fleet.family(db, node.id)), time.time_ns())


@router.get(NODE + "/commands")
def node_commands(node: NamedNode, database: Db) -> Json:
    """The last commands, each pending, applied, refused or expired."""
    with database.reading() as db:
        return {"commands": fleet.recent_commands(db, node.id, time.time_ns())}


def _change_schema() -> Json:
    parts = msgspec.json.schema_components([Change])[1]
    parts["Change"]["properties"]["policy"] = parts["Policy"]
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": parts["Change"]}},
        }
    }


@router.post(NODE + "/commands", status_code=202, openapi_extra=_change_schema())
def send_command(node: NamedNode, database: Db, operator: Operator, body: SmallBody) -> Json:
    """Change a node's policy, capacity, effort, watch list or mission label."""
    try:
        change = msgspec.json.decode(body, type=Change)
    except (ValueError, RecursionError) as error:
        raise HTTPException(400, f"this is not a command: {error}") from None
    with database.writing() as db:
        return {"id": fleet.send_command(db, node.id, operator, change, time.time_ns())}


@router.get("/api/v1/drops")
def drops(database: Db, chosen: Chosen) -> Json:
    """What was lost and why, with how much of the period each node covered."""
    with database.reading() as db:
        return history.drop_report(db, chosen, time.time_ns())


@router.get("/api/v1/targets/{target}")
def target(target: str, database: Db, chosen: Chosen) -> Json:
    """A target's track, its messages heard, and a lower bound on its frames dropped."""
    with database.reading() as db:
        return targets.describe(db, target.lower(), chosen)


@router.get("/api/v1/alerts")
def list_alerts(database: Db) -> Json:
    """The alerts that are firing."""
    with database.reading() as db:
        return {"alerts": alerts.firing(db)}


@router.get("/api/v1/export/{table}.csv", response_class=StreamingResponse)
def export_csv(table: export.Export, database: Db, chosen: Chosen) -> StreamingResponse:
    """The stored rows, as CSV."""
    saving = {"Content-Disposition": f'attachment; filename="{table}.csv"'}
    return StreamingResponse(
        export.csv_parts(database, table, chosen, time.time_ns()), 200, saving, "text/csv"
    )


class FleetMetrics(Collector):
    def __init__(self, database: Database) -> None:
        self._database = database

    def collect(self) -> Iterator[Metric]:
        with self._database.reading() as db:
            nodes, firing = fleet.latest(db, time.time_ns()), alerts.firing(db)
        counts = GaugeMetricFamily(
            "coherer_central_nodes", "Nodes in each condition.", labels=["condition"]
        )
        for condition in Condition:
            counts.add_metric([condition.value], sum(node.condition is condition for node in nodes))
        yield counts
        yield GaugeMetricFamily("coherer_central_alerts", "Alerts that are firing.", len(firing))
        unseen = GaugeMetricFamily(
            "coherer_node_unseen_seconds", "Since the last upload.", labels=["node"]
        )
        frames = GaugeMetricFamily(
            "coherer_node_frames", "The present life's ledger.", labels=["node", "term"]
        )
        counters = {
            name: CounterMetricFamily(
                f"coherer_node_{name}", "In the node's present life.", labels=["node"]
            )
            for name in ("messages", "estimated_messages_lost", "blind_seconds")
        }
        for node in nodes:
            if node.status:
                unseen.add_metric([node.name], node.unseen_s)
                for term, count in node.status.totals.summary()["frames"].items():
                    frames.add_metric(
                        [node.name, term], sum(count.values()) if term == "dropped" else count
                    )
                for name, counter in counters.items():
                    counter.add_metric([node.name], getattr(node.status.totals, name))
        yield from (unseen, frames, *counters.values())


@router.get("/metrics", response_class=Response)
def metrics(database: Db) -> Response:
    """Prometheus metrics."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(FleetMetrics(database))
    return Response(
        prometheus_client.generate_latest(registry), media_type="text/plain; version=0.0.4"
    )


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> Json:
    return request.app.openapi()
