"""Read the few sums of one node's history by which its alerts are judged.

These are the sums of history/account.py, from statements that are built once. That is several times
as fast, and a large fleet has thousands of nodes to judge each minute.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.storage import tiers
from coherer_central.storage.tables import losses, reports
from coherer_core.buckets import BUCKET_S, SECOND_NS, Span
from coherer_core.records.reasons import OVERRUN


class Figures(NamedTuple):
    """The sums of one bucket, or of a range, over all missions and causes."""

    from_ns: int
    to_ns: int
    spill_bytes: float  # the peak
    approximate: float
    seconds: float
    listening_s: float
    messages: float
    open_frames: float  # produced, and neither tried, dropped nor unknown
    dropped: float
    lost: float  # messages
    measured_loss: float
    loss_variance: float
    blind_s: float
    radio_s: float  # the blind time in which the radio gave no samples
    discarded_s: float  # the blind time that overruns and the driver caused
    overrun_lost: float
    overrun_estimated_s: float


PEAKS, AMOUNTS = Figures._fields[2:4], Figures._fields[2:]


def _when(amount: sa.ColumnElement[Any], kind: str, *policies: str) -> sa.ColumnElement[Any]:
    """Return a column of `losses` for one kind of gap and the given reasons, and otherwise 0."""
    condition = losses.c.kind == _text(kind)
    if policies:
        condition &= sa.or_(*(losses.c.policy == _text(policy) for policy in policies))
    return sa.case((condition, amount), else_=_ZERO)


def _text(word: str) -> sa.ColumnElement[str]:
    return sa.literal_column(f"'{word}'")


_ZERO: sa.ColumnElement[int] = sa.literal_column("0")
_OWN = reports.c
_SOURCES: dict[sa.Table, dict[str, sa.ColumnElement[Any]]] = {
    reports: {
        **{name: _OWN[name] for name in AMOUNTS if name in _OWN},
        "open_frames": _OWN.produced - _OWN.decoded - _OWN.rejected - _OWN.unknown,
    },
    losses: {
        "approximate": losses.c.approximate - _when(losses.c.approximate, "outbox"),
        "open_frames": -_when(losses.c["count"], "frames"),
        "dropped": _when(losses.c["count"], "frames"),
        "lost": losses.c.estimated_messages_lost,
        "measured_loss": losses.c.measured_loss,
        "loss_variance": losses.c.loss_variance,
        "blind_s": _when(losses.c.blind_seconds, "blind"),
        "radio_s": _when(losses.c.blind_seconds, "blind", "radio"),
        "discarded_s": _when(losses.c.blind_seconds, "blind", OVERRUN, "driver"),
        "overrun_lost": _when(losses.c.estimated_messages_lost, "blind", OVERRUN),
        "overrun_estimated_s": _when(losses.c.estimated_blind_s, "blind", OVERRUN),
    },
}


@functools.cache
def _statement(run_count: int, by_bucket: bool) -> sa.Select[Any]:
    """Return the query for a node's sums over some runs of buckets, whose bounds are parameters."""
    parts = [
        sa.select(table.c.start_ns, *(columns.get(n, _ZERO).label(n) for n in AMOUNTS)).where(
            table.c.node == sa.bindparam("node"),
            table.c.tier_s == sa.bindparam(f"tier_s{run}"),
            table.c.start_ns >= sa.bindparam(f"from_ns{run}"),
            table.c.start_ns < sa.bindparam(f"to_ns{run}"),
        )
        for run in range(run_count)
        for table, columns in _SOURCES.items()
    ]
    rows = sa.union_all(*parts).subquery().c
    # Sums of floats cannot overflow.
    sums = [
        sa.func.max(rows[n]) if n in PEAKS else sa.func.sum(sa.cast(rows[n], sa.Double))
        for n in AMOUNTS
    ]
    if by_bucket:
        return sa.select(rows.start_ns, *sums).group_by(rows.start_ns).order_by(rows.start_ns)
    return sa.select(*sums)


def _bounds(node: int, runs: list[tiers.Run]) -> dict[str, int]:
    named = ((f"{k}{n}", v) for n, run in enumerate(runs) for k, v in run._asdict().items())
    return dict(named, node=node)


def by_bucket(db: sa.Connection, node: int, span: Span, now_ns: int) -> list[Figures]:
    """Return the finest buckets that are kept of a span, in order. Empty ones are left out."""
    found = []
    for run in tiers.runs(tiers.snap(span, now_ns), now_ns, BUCKET_S):
        rows: Sequence[Any] = db.execute(_statement(1, True), _bounds(node, [run])).all()
        length_ns = run.tier_s * SECOND_NS
        found += [Figures(at_ns, at_ns + length_ns, *sums) for at_ns, *sums in rows]
    return found


def total(db: sa.Connection, node: int, span: Span, now_ns: int) -> Figures:
    """Return the sums over a span, widened as the drop report widens it."""
    runs = tiers.runs(tiers.snap(span, now_ns), now_ns)
    amounts: Sequence[Any] = db.execute(_statement(len(runs), False), _bounds(node, runs)).one()
    return Figures(*span, *(amount or 0 for amount in amounts))
