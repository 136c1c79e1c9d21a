"""Read each node's latest state: its condition and its ledger."""

import functools
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.storage.tables import alerts, memberships, nodes, starts
from coherer_central.storage.tiers import HOUR_NS
from coherer_core.buckets import SECOND_NS
from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import UNREACHABLE_S, Condition, diagnose
from coherer_core.uplink.status import Status

CLOCK_TOLERANCE_S = 10  # two buckets, which is more than an upload takes to reach central
UNREACHABLE_NS = UNREACHABLE_S * SECOND_NS
NOTICE_NS = HOUR_NS  # how long a mishap that is over remains an alert

_read_status = msgspec.json.Decoder(Status).decode
_read_totals = msgspec.json.Decoder(Totals).decode

# A node in one of these conditions is shown as alerting if one of its alerts is firing.
UNTROUBLED = Condition.STARTING, Condition.QUIET, Condition.HEALTHY


@dataclass(slots=True)
class Node:
    """A node or a stream, with its latest status and its condition."""

    id: int
    name: str
    added_ns: int
    status: Status | None
    # The present decoder process's row of `starts`. Its columns are None before the first upload.
    decoder: Any
    unseen_s: float  # since the last upload
    alerts: dict[str, str]  # the text of each alert that is firing, by kind
    condition: Condition
    reason: str
    groups: tuple[str, ...] = ()  # a stream is also in its node's groups
    muted_until_ns: int | None = None  # None unless the node is muted now
    retired_ns: int | None = None

    @property
    def trouble(self) -> str:
        return self.decoder.trouble or ""

    @property
    def clock_error_s(self) -> float | None:
        return self.decoder.clock_error_s


def reports_for_itself() -> sa.ColumnElement[bool]:
    """Return the SQL condition that none of a node's streams has reported since the node did.

    Otherwise the streams are listed in the node's place.
    """
    streams, theirs, own = nodes.alias("streams"), starts.alias("theirs"), starts.alias("own")
    seen_ns = sa.select(own.c.seen_ns).where(own.c.node == nodes.c.id, own.c.start == nodes.c.start)
    return ~sa.exists().where(
        streams.c.parent == nodes.c.id,
        theirs.c.node == streams.c.id,
        theirs.c.start == streams.c.start,
        theirs.c.seen_ns > sa.func.coalesce(seen_ns.correlate(nodes).scalar_subquery(), 0),
    )


def is_node_or_stream_of(*node_ids: int) -> sa.ColumnElement[bool]:
    """Return the SQL condition that a row is one of these nodes or one of their streams.

    Use this, and not `with_streams`, together with `reports_for_itself`: a stream may first report
    between two statements.
    """
    return nodes.c.id.in_(node_ids) | nodes.c.parent.in_(node_ids)


def with_streams(db: sa.Connection, *node_ids: int) -> list[int]:
    """Return the ids of these nodes and of their streams."""
    return [*node_ids, *db.scalars(sa.select(nodes.c.id).where(nodes.c.parent.in_(node_ids)))]


def latest(
    db: sa.Connection, now_ns: int, among: list[int] | None = None, with_retired: bool = False
) -> list[Node]:
    """Return every node and stream that reports for itself, the worst condition first."""
    groups: dict[int, tuple[str, ...]] = {}
    for group, node in db.execute(sa.select(memberships).order_by(memberships.c.name)):
        groups[node] = *groups.get(node, ()), group
    firing: dict[int, dict[str, str]] = defaultdict(dict)
    texts_of = sa.select(*alerts.c["node", "kind", "text"]).where(alerts.c.ended_ns.is_(None))
    if among is not None:
        texts_of = texts_of.where(
            alerts.c.node.in_(sa.select(nodes.c.id).where(is_node_or_stream_of(*among)))
        )
    for node, kind, text in db.execute(texts_of).all():
        firing[node][kind] = text
    present = (starts.c.node == nodes.c.id) & (starts.c.start == nodes.c.start)
    columns = (
        "status",
        "trouble",
        "seen_ns",
        "contact_ns",
        "newest_ns",
        "clock_error_s",
        "skewed_ns",
    )
    own = nodes.c["id", "name", "added_ns", "parent", "muted_until_ns", "retired_ns"]
    query = (
        sa.select(*own, *starts.c[columns]).outerjoin(starts, present).where(reports_for_itself())
    )
    query = query if with_retired else query.where(nodes.c.retired_ns.is_(None))
    found = []
    for row in db.execute(
        query if among is None else query.where(is_node_or_stream_of(*among))
    ).all():
        # Unpacking a row is much faster than reading its attributes.
        node, name, added_ns, parent, muted_ns, retired_ns, stored, trouble, seen_ns, *_ = row
        status = _read_status(stored) if stored else None
        unseen_s = max(now_ns - seen_ns, 0) * 1e-9 if status else 0.0
        (condition, reason), texts = diagnose(status, unseen_s), firing.get(node, {})
        if (texts or trouble) and condition in UNTROUBLED:
            condition, reason = Condition.ALERTED, " ".join(texts.values())
        found.append(
            Node(
                node, name, added_ns, status, row, unseen_s, texts, condition, reason,
                groups.get(parent, ()) + groups.get(node, ()),
                muted_ns if (muted_ns or 0) > now_ns else None, retired_ns,
            )
        )  # fmt: skip
    order = {condition: rank for rank, condition in enumerate(Condition)}
    return sorted(
        found,
        key=lambda n: (order[n.condition], -n.status.health.loss_share if n.status else 0, n.name),
    )


def named(db: sa.Connection, name: str, now_ns: int) -> Node | None:
    """Return the node with a name, or None. A node with streams takes the worst one's state."""
    node_id = db.scalar(sa.select(nodes.c.id).where(nodes.c.name == name))
    if node_id is None:
        return None
    worst = latest(db, now_ns, [node_id], with_retired=True)[0]
    if worst.id == node_id:
        return worst
    return replace(worst, id=node_id, name=name, reason=f"{worst.name}: {worst.reason}")


def ledger(db: sa.Connection, node: int, now_ns: int) -> Totals:
    """Sum the work of every decoder process of a node and its streams. See ingest/starts.py."""
    query = sa.select(starts, nodes.c.start.label("present")).join(
        nodes, nodes.c.id == starts.c.node
    )
    rows = db.execute(
        query.where(starts.c.node.in_(with_streams(db, node)), ~starts.c.borrowed)
    ).all()
    present_ledgers = {(row.node, row.life) for row in rows if row.start == row.present}
    works = []
    for row in rows:
        work = _read_totals(row.totals).since(_read_totals(row.base))
        work.produced += row.shared
        is_running_copy = (
            row.node,
            row.life,
        ) in present_ledgers and now_ns - row.seen_ns <= UNREACHABLE_NS
        if row.ended is not None:  # the next process took over its pending frames
            work.pending = 0
        elif row.start != row.present and not is_running_copy:  # no process will decide them
            work.unknown, work.pending = work.unknown + work.pending, 0
        works.append(work)
    return functools.reduce(Totals.plus, works, Totals())
