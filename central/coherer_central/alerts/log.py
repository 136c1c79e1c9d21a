"""Store each alert's start, end and total loss, and the changes that wait for the webhook."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.storage.tables import ALERT_TOTALS, alert_changes, alerts, nodes
from coherer_central.storage.upserts import insert, upsert
from coherer_core.buckets import Span

Alert = dict[str, Any]

MAX_LISTED = 1000
MAX_COUNTED = 10_000  # changes that wait for the webhook; a longer queue is measured by its ids
SHOWN = ("id", "kind", "text", "since_ns", "raised_ns", "ended_ns", *ALERT_TOTALS)
MOST_DIGITS = 19  # of a length of time in nanoseconds

_CHANGING = (
    "text", "known_ns", "ended_ns", "held", "troubled_ns", "grew_ns", "length_digits",
    *ALERT_TOTALS,
)  # fmt: skip
_IS_FIRING = alerts.c.ended_ns.is_(None)
_NEWEST_FIRST = alerts.c.since_ns.desc(), alerts.c.id.desc()
_SHOWN = sa.select(nodes.c.name.label("node"), *alerts.c[SHOWN]).join(
    nodes, nodes.c.id == alerts.c.node
)
_FIRING_AT = sa.select(alerts).where(
    _IS_FIRING, alerts.c.node.in_(sa.bindparam("nodes", expanding=True))
)
_ENDED_WITHIN = sa.select(alerts).where(
    alerts.c.node == sa.bindparam("node"),
    alerts.c.ended_ns > sa.bindparam("from_ns"),
    alerts.c.since_ns + 0 < sa.bindparam("to_ns"),  # "+ 0" keeps the search in the index by end
)


class Change(NamedTuple):
    """An alert that must be saved."""

    node_name: str
    alert: Alert
    news: Alert | None  # the alert as it was at this change, if the webhook is to be told


def _parts(during: Span | None, among: Sequence[int]) -> Iterator[list[sa.ColumnElement[bool]]]:
    """Yield the conditions for the parts of a list of alerts, in order.

    Each part is read from its own ranges of an index, whatever else the log holds. Adding 0 to a
    column keeps the database from choosing that column's index instead.
    """
    since_ns, ended_ns = alerts.c.since_ns, alerts.c.ended_ns
    own = [alerts.c.node.in_(among)] if among else []
    if during is None:
        yield [*own, _IS_FIRING]
        return
    from_ns, to_ns = during
    yield [*own, _IS_FIRING, since_ns + 0 < to_ns]
    yield [*own, (ended_ns + 0).is_not(None), since_ns >= from_ns, since_ns < to_ns]
    if among:
        yield [*own, ended_ns >= from_ns, since_ns + 0 < from_ns]
    else:  # an alert that began earlier reaches into the span only if it is long enough
        reaches = (
            (alerts.c.length_digits == digits)
            & since_ns.between(max(from_ns - 10**digits, -(2**63)), from_ns - 1)
            for digits in range(1, MOST_DIGITS + 1)
        )
        yield [sa.or_(*reaches), ended_ns + 0 >= from_ns]


def ids(db: sa.Connection, during: Span | None, among: Sequence[int], most: int) -> list[int]:
    """Return the ids of the first `most` alerts that overlap a span, or else that are firing.

    Firing alerts come first, and then the newest.
    """
    found: list[int] = []
    for conditions in _parts(during, among):
        if len(found) < most:
            query = sa.select(alerts.c.id).where(*conditions).order_by(*_NEWEST_FIRST)
            found += db.scalars(query.limit(most - len(found))).all()
    return found


def _dicts(result: sa.Result[Any]) -> list[Alert]:
    names = tuple(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


def shown(db: sa.Connection, alert_ids: Sequence[int]) -> list[Alert]:
    """Return some alerts as the API and the pages show them, in the order of their ids."""
    found = {one["id"]: one for one in _dicts(db.execute(_SHOWN.where(alerts.c.id.in_(alert_ids))))}
    return [found[alert_id] for alert_id in alert_ids if alert_id in found]


def listed(db: sa.Connection, during: Span | None = None, among: Sequence[int] = ()) -> list[Alert]:
    """Return the first MAX_LISTED alerts that overlap a span, or with no span all that fire."""
    if during:
        return shown(db, ids(db, during, among, MAX_LISTED))
    return _dicts(db.execute(_SHOWN.where(*next(_parts(None, among))).order_by(*_NEWEST_FIRST)))


def count_firing(db: sa.Connection, during: Span | None = None, among: Sequence[int] = ()) -> int:
    return db.execute(sa.select(sa.func.count()).where(*next(_parts(during, among)))).scalar_one()


def firing(db: sa.Connection, node_ids: Sequence[int]) -> dict[int, dict[str, Alert]]:
    """Return the whole rows of some nodes' firing alerts, by node and kind."""
    found: dict[int, dict[str, Alert]] = defaultdict(dict)
    for alert in _dicts(db.execute(_FIRING_AT, {"nodes": node_ids})):
        found[alert["node"]][alert["kind"]] = alert
    return found


def ended(db: sa.Connection, node: int, span: Span) -> list[Alert]:
    """Return the whole rows of a node's ended alerts that overlap a recent span."""
    return _dicts(db.execute(_ENDED_WITHIN, {"node": node} | span._asdict()))


def undelivered(db: sa.Connection) -> int:
    """Return the count of changes that wait for the webhook."""
    column = alert_changes.c.id
    some = sa.select(column).limit(MAX_COUNTED).subquery()
    count = db.execute(sa.select(sa.func.count()).select_from(some)).scalar_one()
    if count < MAX_COUNTED:
        return count
    first, last = (db.scalar(sa.select(end(column))) or 0 for end in (sa.func.min, sa.func.max))
    return max(last - first + 1, 0)


def _for_webhook(change: Change, news: Alert) -> str:
    """Return a change as the webhook gets it, in which `since_ns` is when the new state began."""
    ended = news["ended_ns"] is not None
    sent = {name: news.get(name) for name in SHOWN} | {
        "id": change.alert["id"],
        "node": change.node_name,
        "state": "resolved" if ended else "firing",
        "since_ns": news["ended_ns" if ended else "since_ns"],
        "started_ns": news["since_ns"],
    }
    return msgspec.json.encode(sent).decode()


def save(db: sa.Connection, changes: Sequence[Change], announce: bool) -> None:
    """Write each changed alert once, and with `announce` queue the news for the webhook."""
    changed = list({id(change.alert): change.alert for change in changes}.values())
    for alert in changed:
        if alert["ended_ns"] is not None:
            alert["length_digits"] = len(str(alert["ended_ns"] - alert["since_ns"]))
    upsert(db, alerts, [alert for alert in changed if "id" in alert], replace=_CHANGING)
    if new := [alert for alert in changed if "id" not in alert]:
        numbering = alerts.insert().returning(alerts.c.id, sort_by_parameter_order=True)
        for alert, alert_id in zip(new, db.scalars(numbering, new).all(), strict=True):
            alert["id"] = alert_id
    if announce:
        rows = [{"change": _for_webhook(change, change.news)} for change in changes if change.news]
        insert(db, alert_changes, rows)
