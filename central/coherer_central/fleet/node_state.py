"""Each node's latest state: its condition and its ledger."""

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

CLOCK_TOLERANCE_S = 10  # two buckets, and more than an upload takes to begin
UNREACHABLE_NS = UNREACHABLE_S * SECOND_NS
NOTICE_NS = HOUR_NS  # for which a mishap that is over stays an alert

_read_status = msgspec.json.Decoder(Status).decode
_read_totals = msgspec.json.Decoder(Totals).decode

CALM = Condition.STARTING, Condition.QUIET, Condition.HEALTHY  # an alert is shown instead


@dataclass(slots=True)
class Node:
    id: int
    name: str
    added_ns: int
    status: Status | None
    start: Any  # the present one's row, whose columns are None if the node has never reported
    unseen_s: float
    alerts: dict[str, str]  # that are firing: the text of each kind
    condition: Condition
    reason: str
    groups: tuple[str, ...] = ()  # its own, and its node's if it is a stream
    muted_until_ns: int | None = None  # while it is muted
    retired_ns: int | None = None

    @property
    def trouble(self) -> str:
        return self.start.trouble or ""

    @property
    def clock_error_s(self) -> float | None:
        return self.start.clock_error_s


def itself() -> sa.ColumnElement[bool]:
    """True of a node, unless its streams have reported since it did, and so stand for it."""
    streams, theirs, own = nodes.alias("streams"), starts.alias("theirs"), starts.alias("own")
    seen_ns = sa.select(own.c.seen_ns).where(own.c.node == nodes.c.id, own.c.start == nodes.c.start)
    return ~sa.exists().where(
        streams.c.parent == nodes.c.id,
        theirs.c.node == streams.c.id,
        theirs.c.start == streams.c.start,
        theirs.c.seen_ns > sa.func.coalesce(seen_ns.correlate(nodes).scalar_subquery(), 0),
    )


def in_family(*numbers: int) -> sa.ColumnElement[bool]:
    """For the same statement as `itself`, since a stream may first report between two."""
    return nodes.c.id.in_(numbers) | nodes.c.parent.in_(numbers)


def family(db: sa.Connection, *numbers: int) -> list[int]:
    """These nodes, and their streams."""
    return [*numbers, *db.scalars(sa.select(nodes.c.id).where(nodes.c.parent.in_(numbers)))]


def latest(
    db: sa.Connection, now_ns: int, among: list[int] | None = None, with_retired: bool = False
) -> list[Node]:
    """Every node and stream that reports for itself, worst first."""
    groups: dict[int, tuple[str, ...]] = {}
    for group, node in db.execute(sa.select(memberships).order_by(memberships.c.name)):
        groups[node] = *groups.get(node, ()), group
    firing: dict[int, dict[str, str]] = defaultdict(dict)
    texts_of = sa.select(*alerts.c["node", "kind", "text"]).where(alerts.c.ended_ns.is_(None))
    if among is not None:
        texts_of = texts_of.where(alerts.c.node.in_(sa.select(nodes.c.id).where(in_family(*among))))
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
    query = sa.select(*own, *starts.c[columns]).outerjoin(starts, present).where(itself())
    query = query if with_retired else query.where(nodes.c.retired_ns.is_(None))
    found = []
    for row in db.execute(query if among is None else query.where(in_family(*among))).all():
        # Unpacking is much faster than a row's attributes.
        node, name, added_ns, parent, muted_ns, retired_ns, stored, trouble, seen_ns, *_ = row
        status = _read_status(stored) if stored else None
        unseen_s = max(now_ns - seen_ns, 0) * 1e-9 if status else 0.0
        (condition, reason), texts = diagnose(status, unseen_s), firing.get(node, {})
        if (texts or trouble) and condition in CALM:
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
    """A node with several streams is in the condition of the worst."""
    number = db.scalar(sa.select(nodes.c.id).where(nodes.c.name == name))
    if number is None:
        return None
    worst = latest(db, now_ns, [number], with_retired=True)[0]
    if worst.id == number:
        return worst
    return replace(worst, id=number, name=name, reason=f"{worst.name}: {worst.reason}")


def ledger(db: sa.Connection, node: int, now_ns: int) -> Totals:
    """The work of every start of the node and its streams. See ingest/starts.py."""
    query = sa.select(starts, nodes.c.start.label("present")).join(
        nodes, nodes.c.id == starts.c.node
    )
    rows = db.execute(query.where(starts.c.node.in_(family(db, node)), ~starts.c.borrowed)).all()
    lives = {(row.node, row.life) for row in rows if row.start == row.present}
    works = []
    for row in rows:
        work = _read_totals(row.totals).since(_read_totals(row.base))
        work.produced += row.shared
        twin = (row.node, row.life) in lives and now_ns - row.seen_ns <= UNREACHABLE_NS
        if row.ended is not None:  # the next start took its pending frames over
            work.pending = 0
        elif row.start != row.present and not twin:  # no one will decide them now
            work.unknown, work.pending = work.unknown + work.pending, 0
        works.append(work)
    return functools.reduce(Totals.plus, works, Totals())
