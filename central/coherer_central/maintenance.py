"""Keep the database bounded, by deleting, merging and packing old rows.

A process claims rows by deleting them, so several servers can share this work.
"""

from collections import defaultdict
from typing import Any

import sqlalchemy as sa

from coherer_central.history.gaps import stored
from coherer_central.history.positions import OWNER
from coherer_central.ingest.rows import MERGES, Retention, gap_row
from coherer_central.storage import packing, tables, tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tables import gaps
from coherer_central.storage.tiers import DAY_S, FOLDED_S, HOUR_NS, HOUR_S, MINUTE_S
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS, floor
from coherer_core.records.gaps import Gap, merge_into

ROWS_AT_ONCE = 5000  # in one transaction, so that uploads never wait long
MARGIN_S = 600  # how long a tier outlasts its horizon, for queries that have already begun
EVENTS_KEPT_S = 400 * DAY_S
RAW_KEPT_S = DAY_S
TARGETS_AT_ONCE = 40  # the targets whose hour of positions is packed in one transaction


def _claim(
    db: sa.Connection, table: sa.Table, *where: sa.ColumnElement[bool]
) -> list[dict[str, Any]]:
    """Delete and return up to ROWS_AT_ONCE rows that meet the conditions."""
    some = sa.select(*table.primary_key).where(*where).limit(ROWS_AT_ONCE)
    delete = table.delete().where(sa.tuple_(*table.primary_key).in_(some)).returning(table)
    return [dict(row) for row in db.execute(delete).mappings()]


def _merge_gaps(db: sa.Connection, from_s: int, to_s: int, before_ns: int) -> int:
    """Merge old gap records from buckets of `from_s` into buckets of `to_s`.

    Ranges of that age are widened to those buckets, so no range can cut a merged record. Returns
    the count of rows claimed.
    """
    claimed = _claim(db, gaps, gaps.c.merged_s == from_s, gaps.c.from_ns < before_ns)
    merged: dict[tuple[Any, ...], Gap] = {}
    for row in claimed:
        gap = stored(row)
        place = gap.span.whole_buckets(to_s) if gap.span.fits_one_bucket(to_s) else row["id"]
        merge_into(merged, gap, (row["node"], place, gap.cause_key))
    if merged:
        db.execute(gaps.insert(), [gap_row(key[0], gap, to_s) for key, gap in merged.items()])
    return len(claimed)


def _fold_hours(db: sa.Connection, table: sa.Table, before_ns: int) -> int:
    """Fold old hourly buckets into buckets of FOLDED_S, and return the count of rows claimed."""
    unfolded = table.c.start_ns % (FOLDED_S * SECOND_NS) != 0
    claimed = _claim(db, table, table.c.tier_s == HOUR_S, table.c.start_ns < before_ns, unfolded)
    rows = [row | {"start_ns": floor(row["start_ns"], FOLDED_S)} for row in claimed]
    upsert(db, table, rows, **MERGES[table])
    return len(claimed)


def _pack_positions(db: sa.Connection, before_ns: int) -> bool:
    """Pack some tracks of the oldest hour before `before_ns`, and return whether there were any."""
    table = tables.positions
    oldest = sa.select(table.c.start_ns, table.c.target).order_by(table.c.start_ns)
    rows = db.execute(oldest.where(table.c.start_ns < before_ns).limit(TARGETS_AT_ONCE)).all()
    if not rows:
        return False
    hour_ns = floor(rows[0].start_ns, HOUR_S)
    of_these_targets = table.c.target.in_({row.target for row in rows})
    claim = table.delete().where(
        of_these_targets, table.c.start_ns.between(hour_ns, hour_ns + HOUR_NS - 1)
    )
    points: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
    for row in db.execute(claim.returning(table)).mappings():
        points[tuple(row[name] for name in OWNER)].append(row)
    packed = [
        dict(zip(OWNER, owner, strict=True), start_ns=hour_ns, points=packing.pack(rows_of_owner))
        for owner, rows_of_owner in points.items()
    ]
    if packed:  # unless another server was first
        db.execute(tables.tracks.insert(), packed)
    return True


def prune(database: Database, retention: Retention, now_ns: int) -> bool:
    """Do one short round of each job, and return whether there is more to do."""

    def ago(seconds: float) -> int:
        return now_ns - int(seconds * SECOND_NS)

    def horizon(tier_s: int) -> int:
        return tiers.horizon(tier_s, ago(MARGIN_S))

    tracks_s, tallies = retention.position_days * DAY_S, tables.tallies
    ages = [
        (tables.positions.c.start_ns, tracks_s),
        (tables.tracks.c.start_ns, tracks_s + HOUR_S),
        (tables.audit.c.at_ns, EVENTS_KEPT_S),
        (tables.names.c.seen_ns, tracks_s),
        (tables.events.c.start_ns, EVENTS_KEPT_S),
        (tables.alerts.c.ended_ns, EVENTS_KEPT_S),
        (tables.packets.c.start_ns, EVENTS_KEPT_S),
        (tables.raw.c.start_ns, RAW_KEPT_S),
    ]
    expired: list[tuple[sa.Table, list[sa.ColumnElement[bool]]]] = [
        (tables.tokens, [tables.tokens.c.expires_ns < now_ns])
    ]
    for column, kept_s in ages:  # a node's clock may also have run far ahead
        expired += [(column.table, [column < ago(kept_s)]), (column.table, [column > ago(-kept_s)])]
    horizons = [(tallies, 5, horizon(5)), (tallies, MINUTE_S, ago(tracks_s + MARGIN_S))]
    counts = []
    for table in (tables.reports, tables.losses):
        horizons += [(table, 5, retention.holes_from_ns(ago(MARGIN_S)))]
        horizons += [(table, MINUTE_S, horizon(MINUTE_S))]
        with database.writing() as db:
            counts.append(_fold_hours(db, table, horizon(HOUR_S)))
    for table, tier_s, before_ns in horizons:
        expired.append((table, [table.c.tier_s == tier_s, table.c.start_ns < before_ns]))
    for table, where in expired:
        with database.writing() as db:
            counts.append(len(_claim(db, table, *where)))
    for from_s, to_s, tier_s in ((0, HOUR_S, MINUTE_S), (HOUR_S, FOLDED_S, HOUR_S)):
        with database.writing() as db:
            counts.append(_merge_gaps(db, from_s, to_s, horizon(tier_s)))
    with database.writing() as db:
        is_packing = _pack_positions(db, floor(ago(MARGIN_S), HOUR_S))
    return is_packing or max(counts) == ROWS_AT_ONCE
