"""Read a whole fleet's conditions from the nodes' digests, without their statuses."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import digest
from coherer_central.fleet.digest import Digest
from coherer_central.fleet.node_state import (
    PRESENT_PROCESS,
    UNTROUBLED,
    Shown,
    reports_for_itself,
    shown_as,
)
from coherer_central.storage.tables import alerts, nodes, starts
from coherer_core.buckets import SECOND_NS
from coherer_core.uplink.condition import (
    UNREACHABLE_S,
    UPLOAD_EVERY_S,
    Condition,
    unreachable_after_s,
)


class Brief(msgspec.Struct, gc=False):
    """A node or a stream in brief. Its condition is the one that `node_state.latest` gives."""

    id: int
    name: str
    parent: int | None
    condition: Condition
    digest: Digest
    heard_ns: int  # the last upload, or the enrolment of a node that has never reported
    upload_every_s: float
    alert_count: int
    is_muted: bool
    is_odd: bool  # it cannot write, its clock is wrong, or it has sent a status and no report
    shown: Shown


_FLEET = (
    sa.select(
        *nodes.c["id", "name", "parent", "muted_until_ns"],
        sa.func.coalesce(starts.c.digest, starts.c.status),
        sa.func.coalesce(starts.c.seen_ns, nodes.c.added_ns),
        starts.c.upload_every_s,
        starts.c.trouble,
        sa.case((starts.c.skewed_ns.is_not(None) | starts.c.newest_ns.is_(None), 1), else_=0),
    )
    .outerjoin(starts, PRESENT_PROCESS)
    .where(reports_for_itself(), nodes.c.retired_ns.is_(None))
)
_ALERTING = sa.select(alerts.c.node).where(alerts.c.ended_ns.is_(None))


def everyone(db: sa.Connection, now_ns: int) -> list[Brief]:
    """Return every node and stream that reports for itself and is not retired, in no order."""
    alert_counts, found = Counter(db.scalars(_ALERTING).all()), []
    fresh_ns = now_ns - UNREACHABLE_S * SECOND_NS  # at any pace
    rows: Sequence[Any] = db.execute(_FLEET).all()
    for row in rows:
        node, name, parent, muted_ns, stored, heard_ns, every_s, trouble, has_odd_time = row
        facts, every_s = digest.decode(stored), every_s or UPLOAD_EVERY_S
        condition, count = facts.condition, alert_counts.get(node, 0)
        if (
            heard_ns < fresh_ns
            and (now_ns - heard_ns) * 1e-9 > unreachable_after_s(every_s)
            and not facts.stopped
        ):
            condition = Condition.UNREACHABLE
        elif (count or trouble) and condition in UNTROUBLED:
            condition = Condition.ALERTED
        is_muted, is_odd = (muted_ns or 0) > now_ns, bool(trouble or has_odd_time)
        found.append(
            Brief(
                node, name, parent, condition, facts, heard_ns, every_s, count, is_muted, is_odd,
                shown_as(condition, facts.stopped),
            )
        )  # fmt: skip
    return found


def worst_first(briefs: list[Brief]) -> list[Brief]:
    return sorted(briefs, key=lambda n: (n.shown.rank, -n.digest.loss_share, n.name))
