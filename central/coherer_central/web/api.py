"""The API that operators and their scripts read."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal
from urllib.parse import quote, urlencode

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse

from coherer_central.alerts import log
from coherer_central.fleet import node_state
from coherer_central.formatting import clock
from coherer_central.history import drops, export, gaps, target_list, targets
from coherer_central.history.selection import Selection
from coherer_central.history.target_report import describe
from coherer_central.storage import tables
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Chosen, Db, NamedNode, Now, Time
from coherer_core.uplink.status import Setup

Json = dict[str, Any]
NODE = "/api/v1/nodes/{name:path}"
GAPS_PAGE = 1000
Worst = Annotated[
    int | None,
    Query(
        ge=0, le=drops.MAX_SUMMED_NODES, description="List only this many nodes, which is quicker."
    ),
]

RANGE = "from_ns", "to_ns", "node", "group", "mission", "protocol"  # the parameters of a selection

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)


def large_json(answer: Json) -> Response:
    """Return an answer that has many rows, without FastAPI's slow check of each value."""
    return Response(msgspec.json.encode(answer), media_type="application/json")


def _warn_if_protocol_given(request: Request) -> None:
    ignored.unused(request, ["protocol"], "it selects only targets and their records")


def _node_json(node: node_state.Node) -> Json:
    setup = node.status.setup if node.status else Setup()
    shown = {
        "name": node.name,
        "version": setup.version or None,
        "lat": setup.lat,
        "lon": setup.lon,
        "condition": node.condition,
        "reason": node.reason,
        "unseen_s": node.unseen_s,
        "clock_error_s": node.clock_error_s,
        "alerts": sorted(node.alerts),
        "groups": node.groups,
        "muted_until_ns": node.muted_until_ns,
    }
    return shown | {"trouble": node.trouble, "status": node.status}


@router.get("/api/v1/nodes", response_model=Json)
def list_nodes(database: Db, now_ns: Now) -> Response:
    """List every node's condition and latest status, the worst first.

    A node that was stopped on purpose has the condition `unreachable`, and its `status` says that
    it stopped. Each named stream is listed as a node of its own, `NODE:STREAM`.
    """
    with database.reading() as db:
        return large_json({"nodes": [_node_json(node) for node in node_state.latest(db, now_ns)]})


@router.get(NODE + "/ledger")
def node_ledger(node: NamedNode, database: Db, now_ns: Now) -> Json:
    """Return the node's ledger over its whole history, as `--summary` writes it."""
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
    mission: guards.Mission = None,
) -> Json:
    """List one page of gap records, cut at the range's edges. `next` is the next page's path.

    The range is all time by default. A gap of the kind `frames` counts dropped frames, one of the
    kind `blind` counts samples, and one of the kind `outbox` counts items that central will not
    get.
    """
    chosen = guards.select(database, from_ns, to_ns, [node.name], mission, now_ns)
    with database.reading() as db:
        rows = gaps.page(db, chosen, kind, after, limit + 1)
    following = None
    if len(rows) > limit:
        rest = urlencode({**request.query_params, "after": rows[limit - 1]["id"]})
        following = f"/api/v1/nodes/{quote(node.name, safe='')}/gaps?{rest}"
    records = [gap for _, gap in gaps.clipped(rows[:limit], chosen)]
    return chosen.described() | {"gaps": records, "next": following}


@router.get(NODE + "/series")
def node_series(request: Request, node: NamedNode, database: Db, chosen: Chosen) -> Json:
    """Return the node's reports in buckets, for a chart. Gauges keep their peaks.

    There are at most 400 buckets. They and their `total` have the drop report's keys for the loss.
    """
    ignored.unused(request, ["node", "group"], "the path names the node")
    _warn_if_protocol_given(request)
    with database.reading() as db:
        return drops.series(db, replace(chosen, nodes=node_state.with_streams(db, node.id)))


@router.get("/api/v1/drops", operation_id="drops_api_v1_drops_get", response_model=Json)
def drop_report(request: Request, database: Db, chosen: Chosen, worst: Worst = None) -> Response:
    """Report the losses and their causes, and how much of the period each node covered.

    `estimated_messages_lost` is all that overload cost, and `estimated_messages_lost_interval` is
    its 95% interval as `[low, high]`. Intervals do not add, so ask for the whole range.
    `estimated_messages_forgone` is what the effort `auto` gave up, and is no part of the loss.

    The `causes` add up to the `total`, and a node's `lost_by_reason` has the same division. A
    cause's `count` is of dropped frames, so it is 0 for `effort` and `overrun`. Under `blind`,
    `estimated_blind_s` is the blind time whose messages are in the estimate. `approximate` is true
    if some records span several buckets, and were shared among them by time.
    """
    _warn_if_protocol_given(request)
    with database.reading() as db:
        return large_json(drops.drop_report(db, chosen, None if worst is None else slice(worst)))


@router.get("/api/v1/missions")
def list_missions(request: Request, database: Db, chosen: Chosen) -> Json:
    """List the missions of a range, with their totals."""
    _warn_if_protocol_given(request)
    with database.reading() as db:
        return chosen.described() | {"missions": drops.missions(db, chosen)}


@router.get("/api/v1/targets", response_model=Json)
def list_targets(request: Request, database: Db, chosen: Chosen, q: str = "") -> Response:
    """List the targets of a range, or with `q` those of any time whose id or name contains it."""
    with database.reading() as db:
        if q.strip():
            ignored.unused(request, RANGE, "q searches all targets of any time")
            return large_json({"targets": targets.search(db, q.strip())})
        found = target_list.in_range(db, chosen)
        why_empty = {} if found else {"sentence": target_list.why_empty(db, chosen)}
    return large_json(chosen.described() | {"targets": found} | why_empty)


@router.get("/api/v1/targets/{target:path}")
def target(request: Request, target: str, database: Db, chosen: Chosen) -> Json:
    """Return a target's timeline, holes and track, by its address, MMSI, callsign or name.

    `known` is false if central has no such target. `matches` lists every target with that name. The
    answer describes the match that was heard last, within `protocol` if that is given.

    `messages_lost` estimates the messages in the target's own dropped frames, or all that a
    satellite's channel lost. `messages_possibly_lost` is an upper figure, which assumes that the
    target went on sending as usual. `node_messages_missed` is what its nodes lost, of any target,
    to `effort` and `overrun`. `losses` gives the shares lost while the target was heard. Each of
    the `position_gaps` has its `seconds` in each state of the timeline. `other_missions` lists the
    missions, other than the chosen one, on which the target was heard.
    """
    with database.reading() as db:
        matches = targets.find(db, target, chosen.protocol)
        unknown: Json = {"target": target.lower(), "protocol": chosen.protocol}
        first = matches[0] if matches else unknown
        chosen = replace(chosen, protocol=first["protocol"])
        kept = request.app.state.retention
        found = describe(db, first["target"], chosen, kept.position_days, kept.position_spacing_s)
    return found | {"matches": matches}


@router.get("/api/v1/alerts", response_model=Json)
def list_alerts(database: Db) -> Response:
    """List the alerts that are firing.

    `undelivered` counts the changes that wait for the webhook. The webhook gets `{"version": 1,
    "alerts": [...]}`, in order and at least once. Each of those alerts also has a `state`, which is
    `firing` or `resolved`. There `since_ns` is when that state began, and `started_ns` is when the
    trouble began.
    """
    with database.reading() as db:
        return large_json({"alerts": log.listed(db), "undelivered": log.undelivered(db)})


@router.get("/api/v1/alerts/history")
def alert_history(request: Request, database: Db, chosen: Chosen) -> Json:
    """List the latest 1,000 alerts that overlap a range, with their times and total losses."""
    ignored.unused(request, ["mission"], "alerts have no mission")
    _warn_if_protocol_given(request)
    with database.reading() as db:
        return chosen.described() | {"alerts": log.listed(db, chosen.span, chosen.nodes)}


def download(name: str, chosen: Selection, parts: Iterator[Any], media: str) -> StreamingResponse:
    """Return a file to download, with the widened range in its name and in its headers."""
    start, end = (clock(at_ns, "%Y%m%dT%H%M%SZ") for at_ns in chosen.span)
    name = name.replace(".", f"_{start}_{end}.", 1)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    headers |= {"X-From-Ns": str(chosen.span.from_ns), "X-To-Ns": str(chosen.span.to_ns)}
    return StreamingResponse(parts, 200, headers, media)


def _check_protocol(request: Request, table: export.Export) -> None:
    if "protocol" not in tables.metadata.tables[table].c:
        _warn_if_protocol_given(request)


@router.get("/api/v1/export/{table}.csv", response_class=StreamingResponse)
def export_csv(
    request: Request, table: export.Export, database: Db, chosen: Chosen
) -> StreamingResponse:
    """Export a range's rows as CSV. The headers X-From-Ns and X-To-Ns give the widened range.

    Each time in nanoseconds, such as `start_ns`, is repeated as text in a last column, such as
    `start_utc`. A row of `reports` or `tallies` covers `tier_s` seconds. Text that starts like a
    spreadsheet's formula gets a leading `'`.

    A gap's `count` has the unit of its kind, so it cannot be summed. Sum the columns `frames`,
    `samples`, `outbox_positions`, `outbox_messages` and `outbox_records`, of which each row fills
    one.
    """
    _check_protocol(request, table)
    parts = export.csv_parts(database, table, chosen)
    return download(f"{table}.csv", chosen, parts, "text/csv")


@router.get("/api/v1/export/{table}.parquet", response_class=StreamingResponse)
def export_parquet(
    request: Request, table: export.Export, database: Db, chosen: Chosen
) -> StreamingResponse:
    """Export a range's rows as Parquet, with the same columns and headers as the CSV."""
    from coherer_central.history import parquet  # imported late, as pyarrow takes 50 MB

    _check_protocol(request, table)
    parts = parquet.parts(database, table, chosen)
    return download(f"{table}.parquet", chosen, parts, "application/vnd.apache.parquet")


@router.get("/openapi.json", include_in_schema=False)
def openapi(request: Request) -> Json:
    return request.app.openapi()
