"""The fleet's page: a map of its stations and targets, and each node's condition."""

from collections import Counter
from dataclasses import replace
from typing import Any

import sqlalchemy as sa
from fastapi import Request, Response

from coherer_central.alerts import log
from coherer_central.fleet import node_state, overview
from coherer_central.fleet.overview import Brief
from coherer_central.history import picture, targets, trends
from coherer_central.history.account import account, summed
from coherer_central.history.selection import Selection
from coherer_central.storage import disk
from coherer_central.storage.tiers import HOUR_NS
from coherer_central.web import guards, maps
from coherer_central.web.guards import Db
from coherer_central.web.pages.alerts import with_mutes
from coherer_central.web.pages.links import Links
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import MinutesScope
from coherer_central.web.pages.tables import PAGE_ROWS, Table
from coherer_central.web.views import is_emergency, routine_protocols
from coherer_core.buckets import Span

FLEET_ALERTS = 5  # on the fleet page, so that they do not push the nodes out of sight
MAX_MAPPED_TARGETS = 1000  # More make each update of the page larger and slower.
TREND_KEYS = "messages_per_s", "share_lost"
SORT_KEYS = "name", "shown", *TREND_KEYS

router = page_router()


def _search(db: sa.Connection, nodes: list[Brief], words: str) -> list[Brief]:
    """Return the nodes that have every word in their name, groups, condition or labels."""
    groups = node_state.groups_by_node(db)

    def text_of(node: Brief) -> str:
        own = *groups.get(node.parent or 0, ()), *groups.get(node.id, ())
        return " ".join((node.name, *own, node.shown.word, node.digest.labels)).casefold()

    texts = [(node, text_of(node)) for node in nodes]
    for word in set(words.casefold().split()):
        texts = [pair for pair in texts if word in pair[1]]
    return [node for node, _ in texts]


def _node_table(db: sa.Connection, chosen: Selection, table: Table, nodes: list[Brief]) -> Table:
    """Return one page of nodes, each with its whole status and its trend."""
    if table.key in TREND_KEYS:
        every = trends.of_nodes(db, chosen, None, 1)
        table = table.of([{"id": n.id, table.key: getattr(every[n.id], table.key)} for n in nodes])
        ids = [row["id"] for row in table.rows]
    else:
        table = table.of(nodes)
        ids = [node.id for node in table.rows]
    found = trends.of_nodes(db, replace(chosen, nodes=()), ids)
    rows = [(node, found[node.id]) for node in node_state.exactly(db, chosen.now_ns, ids)]
    return replace(table, rows=rows)


def _alerts(db: sa.Connection, nodes: list[Brief], now_ns: int) -> dict[str, Any]:
    alerting = [node for node in nodes if node.alert_count and not node.is_muted]
    worst = [node.id for node in alerting[:PAGE_ROWS]]
    firing = log.shown(db, log.ids(db, None, worst, FLEET_ALERTS)) if worst else []
    return {
        "alerts": with_mutes(db, firing, now_ns),
        "alert_count": sum(node.alert_count for node in alerting),
        "undelivered": log.undelivered(db),
    }


@router.get("/")
def fleet_page(request: Request, database: Db, scope: MinutesScope, q: str = "") -> Response:
    chosen, links, q = scope.chosen, Links(request), q.strip()
    lately = Span(chosen.now_ns - HOUR_NS, guards.LATEST_NS)
    with database.reading() as db:
        everyone, among = overview.everyone(db, chosen.now_ns), set(chosen.nodes)
        found = [node for node in everyone if node.id in among] if among else everyone
        found = overview.worst_first(_search(db, found, q) if q else found)
        table = _node_table(db, chosen, Table.asked(links, "nodes", SORT_KEYS), found)
        seen = picture.targets_at_end(db, chosen, MAX_MAPPED_TARGETS, is_emergency)
        of_events = chosen if links.has_range else replace(chosen, asked=lately)
        return page(
            request, "fleet", scope=scope, live=True, q=q, nodes=table, total=len(everyone),
            counts=Counter([node.shown for node in found]),
            whole=summed(account(db, chosen), chosen.span).sums(),
            seen=seen, most_stations=maps.MAX_STATIONS, map=maps.fleet_map(seen, found, links),
            events=targets.recent_events(db, of_events, without_protocols=routine_protocols()),
            disk_warning=disk.usage(database).warning, **_alerts(db, found, chosen.now_ns),
        )  # fmt: skip
