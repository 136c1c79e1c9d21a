"""Store each alert's start, end and total loss, and the changes that wait for the webhook."""

from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.storage.tables import ALERT_TOTALS, alert_changes, alerts, nodes
from coherer_core.buckets import Span

Alert = dict[str, Any]

MAX_LISTED = 1000
SHOWN = ("id", "kind", "text", "since_ns", "raised_ns", "ended_ns", *ALERT_TOTALS)


def listed(
    db: sa.Connection, during: Span | None = None, among: Sequence[int] = ()
) -> list[dict[str, Any]]:
    """Return the alerts that overlap a span, or all firing alerts if no span is given.

    Firing alerts come first, and then the newest.
    """
    query = sa.select(nodes.c.name.label("node"), *alerts.c[SHOWN])
    query = query.join(nodes, nodes.c.id == alerts.c.node)
    query = query.where(alerts.c.node.in_(among) if among else sa.true())
    if during:
        overlaps = sa.or_(alerts.c.ended_ns.is_(None), alerts.c.ended_ns >= during.from_ns)
        query = query.where(alerts.c.since_ns < during.to_ns, overlaps).limit(MAX_LISTED)
    else:
        query = query.where(alerts.c.ended_ns.is_(None))
    query = query.order_by(
        alerts.c.ended_ns.is_not(None), alerts.c.since_ns.desc(), alerts.c.id.desc()
    )
    return [dict(row) for row in db.execute(query).mappings()]


def undelivered(db: sa.Connection) -> int:
    """Return the count of changes that wait for the webhook."""
    return db.execute(sa.select(sa.func.count()).select_from(alert_changes)).scalar_one()


def save(db: sa.Connection, alert: Alert) -> None:
    """Insert or update an alert. A new alert gains its `id`."""
    values = {name: value for name, value in alert.items() if name != "id"}
    if "id" in alert:
        db.execute(alerts.update().where(alerts.c.id == alert["id"]), values)
    else:
        alert["id"] = db.execute(alerts.insert().returning(alerts.c.id), values).scalar_one()


def announce(db: sa.Connection, alert: Alert, node: str) -> None:
    """Queue an alert's change for the webhook, in which `since_ns` is when the new state began."""
    ended = alert["ended_ns"] is not None
    change = {name: alert[name] for name in SHOWN} | {
        "node": node,
        "state": "resolved" if ended else "firing",
        "since_ns": alert["ended_ns" if ended else "since_ns"],
        "started_ns": alert["since_ns"],
    }
    db.execute(alert_changes.insert(), {"change": msgspec.json.encode(change).decode()})
