"""Read each node's latest state: its condition and its ledger."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.storage.tables import alerts, memberships, nodes, starts
from coherer_central.storage.tiers import HOUR_NS
from coherer_core.buckets import SECOND_NS
from coherer_core.records.totals import Totals
from coherer_core.uplink.condition import (
    UPLOAD_EVERY_S,
    Condition,
    diagnose,
    unreachable_after_s,
)
from coherer_core.uplink.status import Status

CLOCK_TOLERANCE_S = 10  # two buckets, which is more than an upload takes to reach central
NOTICE_NS = HOUR_NS  # how long a mishap that is over remains an alert

_read_status = msgspec.json.Decoder(Status).decode
_read_totals = msgspec.json.Decoder(Totals).decode

# A node in one of these conditions is shown as alerting if one of its alerts is firing.
UNTROUBLED = Condition.FINISHING, Condition.STARTING, Condition.QUIET, Condition.HEALTHY
PRESENT_PROCESS = (starts.c.node == nodes.c.id) & (starts.c.start == nodes.c.start)


class Shown(NamedTuple):
    """A condition as the pages show it."""

    rank: int  # the worst is 0
    word: str
    tone: str  # the name of a colour


_TONES = {Condition.UNREACHABLE: "bad", Condition.DEAF: "bad", Condition.HEALTHY: "good"}
_SHOWN = {
    condition: Shown(
        rank, condition, _TONES.get(condition, "plain" if condition in UNTROUBLED else "warn")
    )
    for rank, condition in enumerate(Condition)
}
_STOPPED = Shown(len(_SHOWN), "stopped", "dim")


def shown_as(condition: Condition, has_stopped: bool) -> Shown:
    """Return a condition's word and colour. A node that was stopped on purpose is in no trouble."""
    return _STOPPED if has_stopped and condition is Condition.UNREACHABLE else _SHOWN[condition]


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
    def shown(self) -> Shown:
        return shown_as(self.condition, bool(self.status and self.status.stopped))

    @property
    def trouble(self) -> str:
        return self.decoder.trouble or ""

    @property
    def clock_error_s(self) -> float | None:
        return self.decoder.clock_error_s

    @property
    def upload_every_s(self) -> float:
        return self.decoder.upload_every_s or UPLOAD_EVERY_S


def reports_for_itself() -> sa.ColumnElement[bool]:
    """Return the SQL condition that none of a node's streams has reported since the node did.

    Otherwise the streams are listed in the node's place.
    """
    streams, theirs, own = nodes.alias("streams"), starts.alias("theirs"), starts.alias("own")
    seen_ns = sa.select(own.c.seen_ns).where(own.c.node == nodes.c.id, own.c.start == nodes.c.start)
    return ~sa.exists().where(
        streams.c.parent == nodes.c.id,
        streams.c.parent.is_not(None),  # without this, PostgreSQL reads every process a second time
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


_NODES = (
    sa.select(
        *nodes.c["id", "name", "added_ns", "parent", "muted_until_ns", "retired_ns"],
        *starts.c["status", "trouble", "seen_ns", "upload_every_s"],
        *starts.c["contact_ns", "newest_ns", "clock_error_s", "skewed_ns"],
    )
    .outerjoin(starts, PRESENT_PROCESS)
    .where(reports_for_itself())
)
_TEXTS = sa.select(*alerts.c["node", "kind", "text"]).where(alerts.c.ended_ns.is_(None))
_IDS: sa.BindParameter[list[int]] = sa.bindparam("ids", expanding=True)
_CHOSEN_NODES = _NODES.where(nodes.c.id.in_(_IDS))
_CHOSEN_TEXTS = _TEXTS.where(alerts.c.node.in_(_IDS))
_CHOSEN_GROUPS = sa.select(memberships).where(memberships.c.node.in_(_IDS))


def groups_by_node(db: sa.Connection, ids: list[int] | None = None) -> dict[int, tuple[str, ...]]:
    """Return the groups of some nodes or of all, in the order of the groups' names."""
    query = sa.select(memberships) if ids is None else _CHOSEN_GROUPS
    groups: dict[int, tuple[str, ...]] = {}
    for group, node in db.execute(query.order_by(memberships.c.name), {"ids": ids}).all():
        groups[node] = *groups.get(node, ()), group
    return groups


def _diagnosed(db: sa.Connection, rows: Sequence[Any], now_ns: int, is_all: bool) -> list[Node]:
    """Make a node of each row of `_NODES`. With `is_all`, the rows are the whole fleet's."""
    ids = None if is_all else [each for row in rows for each in (row.id, row.parent) if each]
    groups, firing = groups_by_node(db, ids), defaultdict[int, dict[str, str]](dict)
    for node, kind, text in db.execute(_TEXTS if is_all else _CHOSEN_TEXTS, {"ids": ids}).all():
        firing[node][kind] = text
    found = []
    for row in rows:
        # Unpacking a row is much faster than reading its attributes.
        node, name, added_ns, parent, muted_ns, retired_ns, stored, trouble, seen_ns, pace_s = row[
            :10
        ]
        status = _read_status(stored) if stored else None
        unseen_s = max(now_ns - seen_ns, 0) * 1e-9 if status else 0.0
        condition, reason = diagnose(status, unseen_s, pace_s or UPLOAD_EVERY_S)
        if ((texts := firing.get(node, {})) or trouble) and condition in UNTROUBLED:
            condition, reason = Condition.ALERTED, " ".join(texts.values())
        found.append(
            Node(
                node, name, added_ns, status, row, unseen_s, texts, condition, reason,
                groups.get(parent, ()) + groups.get(node, ()),
                muted_ns if (muted_ns or 0) > now_ns else None, retired_ns,
            )
        )  # fmt: skip
    return found


def latest(
    db: sa.Connection, now_ns: int, among: list[int] | None = None, with_retired: bool = False
) -> list[Node]:
    """Return every node and stream that reports for itself, the worst condition first."""
    query = _NODES if with_retired else _NODES.where(nodes.c.retired_ns.is_(None))
    query = query if among is None else query.where(is_node_or_stream_of(*among))
    return sorted(
        _diagnosed(db, db.execute(query).all(), now_ns, among is None),
        key=lambda n: (n.shown.rank, -n.status.health.loss_share if n.status else 0, n.name),
    )


def exactly(db: sa.Connection, now_ns: int, ids: list[int]) -> list[Node]:
    """Return those of some nodes that report for themselves, in order and without their streams."""
    rows = db.execute(_CHOSEN_NODES, {"ids": ids}).all()
    found = {node.id: node for node in _diagnosed(db, rows, now_ns, False)}
    return [found[node] for node in ids if node in found]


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
        patience_ns = unreachable_after_s(row.upload_every_s or UPLOAD_EVERY_S) * SECOND_NS
        is_recent = now_ns - row.seen_ns <= patience_ns
        is_running_copy = is_recent and (row.node, row.life) in present_ledgers
        if row.ended is not None:  # the next process took over its pending frames
            work.pending = 0
        elif row.start != row.present and not is_running_copy:  # no process will decide them
            work.unknown, work.pending = work.unknown + work.pending, 0
        works.append(work)
    return functools.reduce(Totals.plus, works, Totals())
