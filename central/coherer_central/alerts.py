"""Raise and clear alerts, and tell a webhook of each change."""

import logging
from typing import Any

import httpx
import sqlalchemy as sa

from coherer_central import fleet
from coherer_central.database import Database, upsert
from coherer_central.fleet import Condition, Node, duration
from coherer_central.tables import alerts, nodes

log = logging.getLogger(__name__)

WEBHOOK_TIMEOUT_S = 5.0


def troubles(node: Node, sustained_s: float) -> dict[str, str]:
    """By kind. A node that was stopped, or has never reported, has none."""
    if node.status is None or node.status.stopped:
        return {}
    health, outbox = node.status.health, node.status.outbox
    if node.condition is Condition.UNREACHABLE:
        return {"silence": node.reason} if node.unseen_s >= sustained_s else {}
    spilling = f"Its spill has been growing for {duration(health.spill_growing_s)}."
    backlog = f"Its outbox is {duration(outbox.oldest_s)} and {outbox.nbytes / 1e6:,.1f} MB behind."
    candidates = (
        (
            "deafness",
            node.condition is Condition.DEAF and health.no_messages_s >= sustained_s,
            node.reason,
        ),
        (
            "loss",
            node.condition is Condition.LOSING and health.losing_s >= sustained_s,
            node.reason,
        ),
        ("spill", health.spill_growing_s >= sustained_s, spilling),
        ("outbox", outbox.oldest_s >= sustained_s, backlog),
        ("disk", bool(node.trouble), f"It {node.trouble}."),
    )
    return {kind: text for kind, holds, text in candidates if holds}


def _one(row: Any) -> sa.ColumnElement[bool]:
    return (alerts.c.node == row["node"]) & (alerts.c.kind == row["kind"])


def evaluate(database: Database, sustained_s: float, now_ns: int) -> None:
    with database.reading() as db:
        wanted = {
            (n.id, kind): text
            for n in fleet.latest(db, now_ns)
            for kind, text in troubles(n, sustained_s).items()
        }
        firing = {
            (row.node, row.kind) for row in db.execute(alerts.select().where(alerts.c.firing))
        }
    with database.writing() as db:
        for node, kind in sorted(firing ^ wanted.keys()):
            row = {
                "node": node,
                "kind": kind,
                "text": wanted.get((node, kind), ""),
                "since_ns": now_ns,
            }
            on = (node, kind) in wanted
            upsert(db, alerts, [row | {"firing": not on, "told": True}])
            # Only the process whose update changes the row makes it news.
            db.execute(
                alerts.update()
                .where(_one(row), alerts.c.firing != on)
                .values(row | {"firing": on, "told": False})
            )


def firing(db: sa.Connection) -> list[dict[str, Any]]:
    query = sa.select(nodes.c.name.label("node"), alerts.c.kind, alerts.c.text, alerts.c.since_ns)
    query = (
        query.join(nodes, nodes.c.id == alerts.c.node)
        .where(alerts.c.firing)
        .order_by(alerts.c.since_ns.desc())
    )
    return [dict(row) for row in db.execute(query).mappings()]


def tell(database: Database, webhook: str) -> None:
    """Post the changes not yet told, in one request. If that fails, they wait a round."""
    with database.writing() as db:
        claim = alerts.update().where(~alerts.c.told).values(told=True).returning(alerts)
        rows = [dict(row) for row in db.execute(claim).mappings()]
        names = dict(db.execute(sa.select(nodes.c.id, nodes.c.name)).all()) if rows else {}
    if not rows:
        return
    news = [
        {
            "node": names[r["node"]],
            "kind": r["kind"],
            "state": "firing" if r["firing"] else "resolved",
        }
        | {"since_ns": r["since_ns"], "text": r["text"]}
        for r in rows
    ]
    try:
        httpx.post(
            webhook, json={"version": 1, "alerts": news}, timeout=WEBHOOK_TIMEOUT_S
        ).raise_for_status()
    except httpx.HTTPError as error:
        log.warning("the webhook failed (%s); it will be tried again", type(error).__name__)
        with database.writing() as db:
            for row in rows:
                db.execute(alerts.update().where(_one(row)).values(told=False))
