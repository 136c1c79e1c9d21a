"""The API that operators and their scripts read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import msgspec
import prometheus_client
import sqlalchemy as sa
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coherer_central.alerts import log
from coherer_central.fleet import node_state
from coherer_central.history import drops, export, gaps, targets
from coherer_central.history.selection import Selection
from coherer_central.storage import disk, tables
from coherer_central.storage.database import Database
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Chosen, Db, NamedNode, Now, Time
from coherer_core.uplink.condition import Condition

Json = dict[str, Any]
NODE = "/api/v1/nodes/{name:path}"
GAPS_PAGE = 1000

RANGE = "from_ns", "to_ns", "node", "mission", "protocol"

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def _not_by_protocol(request: Request) -> None:
    ignored.unused(request, ["protocol"], "it selects only targets and their records")


def _node_json(node: node_state.Node) -> Json:
    shown = {
        "name": node.name,
        "condition": node.condition,
        "reason": node.reason,
        "unseen_s": node.unseen_s,
        "clock_error_s": node.clock_error_s,
        "alerts": sorted(node.alerts),
        "groups": node.groups,
        "muted_until_ns": node.muted_until_ns,
    }
    return shown | {"trouble": node.trouble, "status": msgspec.to_builtins(node.status)}


@router.get("/api/v1/nodes")
def list_nodes(database: Db, now_ns: Now) -> Json:
    """Every node's condition and latest status, worst first."""
    with database.reading() as db:
        return {"nodes": [_node_json(node) for node in node_state.latest(db, now_ns)]}


@router.get(NODE + "/ledger")
def node_ledger(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """The node's ledger over its whole history, as `--summary` writes it."""
    with database.reading() as db:
        return node_state.ledger(db, node.id, now_ns).summary()


@router.get(NODE + "/gaps")
def node_gaps(
    request: Request,
    node: NamedNode,
    database: Db,
    now_ns: Now,
    kind: Literal["frames", "blind", "outbox"] = "frames",
    from_ns: Time = 0,
    to_ns: Time = guards.LATEST_NS,
    after: Annotated[int, Query(ge=0, le=2**62)] = 0,
    limit: Annotated[int, Query(ge=1, le=GAPS_PAGE)] = GAPS_PAGE,
    mission: str | None = None,
) -> Json:
    """Gap records, cut at the range's edges, a page at a time. `next` is the next page's path."""
    chosen, table = (
        guards.select(database, from_ns, to_ns, [node.name], mission, now_ns),
        tables.gaps,
    )
    query = sa.select(table).where(table.c.kind == kind, table.c.id > after, *gaps.touching(chosen))
    with database.reading() as db:
        rows = db.execute(query.order_by(table.c.id).limit(limit + 1)).mappings().all()
    following = None
    if len(rows) > limit:
        rest = urlencode({**request.query_params, "after": rows[limit - 1]["id"]})
        following = f"/api/v1/nodes/{quote(node.name, safe='')}/gaps?{rest}"
    records = [gap for _, gap in gaps.clipped(rows[:limit], chosen)]
    return chosen.described() | {"gaps": records, "next": following}


@router.get(NODE + "/series")
def node_series(request: Request, node: NamedNode, database: Db, chosen: Chosen) -> Json:
    """Reports in buckets, for a chart. Counts add up, and gauges keep their peaks."""
    ignored.unused(request, ["node"], "the path names the node")
    _not_by_protocol(request)
    with database.reading() as db:
        return drops.series(db, replace(chosen, nodes=node_state.family(db, node.id)))


@router.get("/api/v1/drops", operation_id="drops_api_v1_drops_get")
def drop_report(request: Request, database: Db, chosen: Chosen) -> Json:
    """What was lost and why, with how much of the period each node covered."""
    _not_by_protocol(request)
    with database.reading() as db:
        return drops.drop_report(db, chosen)


@router.get("/api/v1/missions")
def list_missions(request: Request, database: Db, chosen: Chosen) -> Json:
    """The missions of a range, with their totals."""
    _not_by_protocol(request)
    with database.reading() as db:
        return chosen.described() | {"missions": drops.missions(db, chosen)}


@router.get("/api/v1/targets")
def list_targets(request: Request, database: Db, chosen: Chosen, q: str = "") -> Json:
    """The targets of a range. With `q`, those of any time whose id or name holds that text."""
    with database.reading() as db:
        if q.strip():
            ignored.unused(request, RANGE, "q searches all targets of any time")
            return {"targets": targets.search(db, q.strip())}
        return chosen.described() | {"targets": targets.in_range(db, chosen)}


@router.get("/api/v1/targets/{target:path}")
def target(request: Request, target: str, database: Db, chosen: Chosen) -> Json:
    """A target's timeline, holes and track, by its address, MMSI, callsign or name.

    `known` is false if central has no such target. `matches` lists all that have the name, of
    which this is the one heard last, unless `protocol` says otherwise.
    """
    with database.reading() as db:
        matches = targets.find(db, target, chosen.protocol)
        unknown: Json = {"target": target.lower(), "protocol": chosen.protocol}
        first = matches[0] if matches else unknown
        chosen = replace(chosen, protocol=first["protocol"])
        kept_days = request.app.state.retention.position_days
        found = targets.describe(db, first["target"], chosen, kept_days)
    return found | {"matches": matches}


@router.get("/api/v1/alerts")
def list_alerts(database: Db) -> Json:
    """The alerts that are firing."""
    with database.reading() as db:
        return {"alerts": log.listed(db), "undelivered": log.undelivered(db)}


@router.get("/api/v1/alerts/history")
def alert_history(request: Request, database: Db, chosen: Chosen) -> Json:
    """The latest thousand alerts that overlap a range, with their starts, ends and total losses."""
    ignored.unused(request, ["mission"], "alerts have no mission")
    _not_by_protocol(request)
    with database.reading() as db:
        return chosen.described() | {"alerts": log.listed(db, chosen.span, chosen.nodes)}


def download(name: str, chosen: Selection, parts: Iterator[Any], media: str) -> StreamingResponse:
    """A file, with the range as it was widened."""
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    headers |= {"X-From-Ns": str(chosen.span.from_ns), "X-To-Ns": str(chosen.span.to_ns)}
    return StreamingResponse(parts, 200, headers, media)


def _check_protocol(request: Request, table: export.Export) -> None:
    if "protocol" not in tables.metadata.tables[table].c:
        _not_by_protocol(request)


@router.get("/api/v1/export/{table}.csv", response_class=StreamingResponse)
def export_csv(
    request: Request, table: export.Export, database: Db, chosen: Chosen
) -> StreamingResponse:
    """The rows of a range, as CSV. The headers X-From-Ns and X-To-Ns give the range as widened."""
    _check_protocol(request, table)
    parts = export.csv_parts(database, table, chosen)
    return download(f"{table}.csv", chosen, parts, "text/csv")


@router.get("/api/v1/export/{table}.parquet", response_class=StreamingResponse)
def export_parquet(
    request: Request, table: export.Export, database: Db, chosen: Chosen
) -> StreamingResponse:
    """The same rows, as Parquet."""
    from coherer_central.history import parquet  # pyarrow takes 50 MB

    _check_protocol(request, table)
    parts = parquet.parts(database, table, chosen)
    return download(f"{table}.parquet", chosen, parts, "application/vnd.apache.parquet")


class FleetMetrics(Collector):
    def __init__(self, database: Database, now_ns: int) -> None:
        self._database, self._now_ns = database, now_ns

    def collect(self) -> Iterator[Metric]:
        with self._database.reading() as db:
            nodes, firing = node_state.latest(db, self._now_ns), log.listed(db)
            undelivered = log.undelivered(db)
        used = disk.usage(self._database)
        for name, meaning, value in (
            ("undelivered_changes", "Of alerts, that wait for the webhook.", undelivered),
            ("database_bytes", "The database's size.", used.database_bytes),
            ("free_bytes", "What an SQLite database can still grow by.", used.free_bytes),
            ("disk_low", "1 if that is too little.", bool(used.warning)),
        ):
            if value is not None:
                yield GaugeMetricFamily(f"coherer_central_{name}", meaning, value)
        muted = GaugeMetricFamily("coherer_node_muted", "1 while it is muted.", labels=["node"])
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
        clock = GaugeMetricFamily(
            "coherer_node_clock_error_seconds", "By which it is ahead of central.", labels=["node"]
        )
        frames = GaugeMetricFamily(
            "coherer_node_frames", "The present life's ledger.", labels=["node", "term"]
        )
        counters = {
            name: CounterMetricFamily(
                f"coherer_node_{name}", "In the node's present life.", labels=["node"]
            )
            for name in (
                "messages",
                "estimated_messages_lost",
                "estimated_messages_forgone",
                "blind_seconds",
            )
        }
        for node in nodes:
            muted.add_metric([node.name], node.muted_until_ns is not None)
            if node.clock_error_s is not None:
                clock.add_metric([node.name], node.clock_error_s)
            if node.status:
                unseen.add_metric([node.name], node.unseen_s)
                for term, count in node.status.totals.summary()["frames"].items():
                    frames.add_metric(
                        [node.name, term], sum(count.values()) if term == "dropped" else count
                    )
                for name, counter in counters.items():
                    counter.add_metric([node.name], getattr(node.status.totals, name))
        yield from (muted, unseen, clock, frames, *counters.values())


@router.get("/metrics", response_class=Response)
def metrics(database: Db, now_ns: Now) -> Response:
    """Prometheus metrics."""
    registry = prometheus_client.CollectorRegistry()
    registry.register(FleetMetrics(database, now_ns))
    return Response(
        prometheus_client.generate_latest(registry), media_type="text/plain; version=0.0.4"
    )


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> Json:
    return request.app.openapi()
