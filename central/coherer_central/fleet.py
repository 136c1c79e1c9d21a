"""Each node's latest state: its ledger, its condition, and its commands."""

import functools
import secrets
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.tables import commands, lives, nodes
from coherer_queues.ledger import Totals
from coherer_queues.reports import Status
from coherer_queues.uplink import Change

UNREACHABLE_S = 30  # six reports missed
NO_SAMPLES_S = 5
QUIET_S = 15
CLIPPED_SHARE = 0.2
COMMAND_TTL_S = 600

_read_status = msgspec.json.Decoder(Status).decode


class Condition(StrEnum):
    """Worst first."""

    UNREACHABLE = "unreachable"
    DEAF = "deaf"
    LOSING = "losing messages"
    QUIET = "quiet sky"
    HEALTHY = "healthy"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 10 or seconds == int(seconds) else f"{seconds:.1f} s"


def diagnose(status: Status | None, unseen_s: float) -> tuple[Condition, str]:
    if status is None:
        return Condition.UNREACHABLE, "It has never reported."
    health, radio = status.health, status.health.radio
    if status.stopped:
        ending = "Its replay ended" if status.setup.replay else "It was stopped"
        return Condition.UNREACHABLE, f"{ending} {duration(round(unseen_s))} ago."
    if unseen_s > UNREACHABLE_S:
        return (
            Condition.UNREACHABLE,
            f"Nothing from it for {duration(unseen_s)}; it may still be recording.",
        )
    if radio and radio.trouble:
        return Condition.DEAF, f"Its radio gives no samples: {radio.trouble}."
    if health.no_samples_s > NO_SAMPLES_S:
        return (
            Condition.DEAF,
            f"Its radio has given no samples for {duration(health.no_samples_s)}.",
        )
    if health.losing_s:
        share = f"about {health.loss_share:.0%} of its messages" if health.loss_share else "samples"
        return (
            Condition.LOSING,
            f"It has been losing {share} for {duration(round(health.losing_s))}.",
        )
    if radio and health.no_messages_s > NO_SAMPLES_S:
        if radio.dead:
            return (
                Condition.DEAF,
                f"Its samples hold almost no noise ({radio.noise_dbfs:.0f} dBFS).",
            )
        if radio.clipped_share > CLIPPED_SHARE:
            return Condition.DEAF, f"{radio.clipped_share:.0%} of its samples are clipped."
    if health.no_messages_s > QUIET_S:
        return (
            Condition.QUIET,
            f"Its radio gives noise, but no message for {duration(health.no_messages_s)}.",
        )
    return Condition.HEALTHY, "It hears messages, and loses none to speak of."


@dataclass(frozen=True)
class Node:
    id: int
    name: str
    status: Status | None
    unseen_s: float
    trouble: str
    condition: Condition
    reason: str


def itself() -> sa.ColumnElement[bool]:
    """True of a node, unless its streams have reported since it did, and so stand for it."""
    streams, theirs, own = nodes.alias("streams"), lives.alias("theirs"), lives.alias("own")
    seen_ns = sa.select(sa.func.max(own.c.seen_ns)).where(own.c.node == nodes.c.id)
    return ~sa.exists().where(
        streams.c.parent == nodes.c.id,
        theirs.c.node == streams.c.id,
        theirs.c.seen_ns > sa.func.coalesce(seen_ns.correlate(nodes).scalar_subquery(), 0),
    )


def family(db: sa.Connection, *numbers: int) -> list[int]:
    """These nodes, and their streams."""
    return [*numbers, *db.scalars(sa.select(nodes.c.id).where(nodes.c.parent.in_(numbers)))]


def latest(db: sa.Connection, now_ns: int, name: str | None = None) -> list[Node]:
    """Every node, worst first, or the one called `name`."""
    present = (lives.c.node == nodes.c.id) & (lives.c.life == nodes.c.life)
    query = sa.select(nodes.c.id, nodes.c.name, lives.c.status, lives.c.seen_ns, lives.c.trouble)
    query = query.outerjoin(lives, present).where(
        itself() if name is None else nodes.c.name == name
    )
    found = []
    for number, its_name, text, seen_ns, trouble in db.execute(query):
        status, unseen_s = (
            (_read_status(text), max(now_ns - seen_ns, 0) * 1e-9) if text else (None, 0.0)
        )
        found.append(
            Node(number, its_name, status, unseen_s, trouble or "", *diagnose(status, unseen_s))
        )
    order = {condition: rank for rank, condition in enumerate(Condition)}
    return sorted(
        found,
        key=lambda n: (order[n.condition], -n.status.health.loss_share if n.status else 0, n.name),
    )


def ledger(db: sa.Connection, node: int) -> Totals:
    return functools.reduce(Totals.plus, (_own_ledger(db, member) for member in family(db, node)))


def _own_ledger(db: sa.Connection, node: int) -> Totals:
    """The sum over all of its lives, with the present one last."""
    query = (
        sa.select(lives.c.status)
        .join(nodes, nodes.c.id == lives.c.node)
        .where(lives.c.node == node)
    )
    texts = db.scalars(query.order_by(lives.c.life == nodes.c.life))
    return functools.reduce(Totals.then, (_read_status(text).totals for text in texts), Totals())


def send_command(db: sa.Connection, node: int, operator: str, change: Change, now_ns: int) -> str:
    row = {"id": secrets.token_hex(8), "node": node, "operator": operator, "result": ""}
    when = {"issued_ns": now_ns, "expires_ns": now_ns + COMMAND_TTL_S * 10**9}
    db.execute(commands.insert(), row | when | {"change": msgspec.json.encode(change).decode()})
    return str(row["id"])


def recent_commands(db: sa.Connection, node: int, now_ns: int) -> list[dict[str, Any]]:
    query = (
        sa.select(commands)
        .where(commands.c.node == node)
        .order_by(commands.c.issued_ns.desc())
        .limit(20)
    )
    return [
        {
            "id": row.id,
            "issued_ns": row.issued_ns,
            "operator": row.operator,
            "change": msgspec.json.decode(row.change),
            "state": row.result or ("expired" if now_ns >= row.expires_ns else "pending"),
        }
        for row in db.execute(query)
    ]
