"""Keep the database bounded, by deleting, merging and packing old rows.

A process claims rows by deleting them, so several servers can share this work. Every job finds its
rows through an index by age, so its cost follows the rows that it removes.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet import clips
from coherer_central.history.gaps import stored
from coherer_central.history.positions import OWNER
from coherer_central.ingest.rows import Retention, gap_row
from coherer_central.storage import packing, rollups, tables, tiers
from coherer_central.storage.database import Database
from coherer_central.storage.tables import gaps, positions, tallies
from coherer_central.storage.tiers import DAY_S, FOLDED_S, HOUR_NS, HOUR_S, MINUTE_S
from coherer_core.buckets import BUCKET_S, SECOND_NS, floor
from coherer_core.records.gaps import Gap, merge_into

ROWS_AT_ONCE, PIECES_AT_ONCE = 2000, 16  # in one statement; a piece of a clip is a large row
# A job's transaction takes no further rows after this time. A shorter turn makes uploads wait less,
# and a longer one removes more rows a second.
TURN_S = 0.1
MARGIN_S = 600  # how long a tier outlasts its horizon, for queries that have already begun
EVENTS_KEPT_S = 400 * DAY_S
RAW_KEPT_S = DAY_S


class Due(NamedTuple):
    """The rows of a table that meet some conditions, and the indexed column of their age."""

    age: sa.Column[int]
    where: Sequence[sa.ColumnElement[bool]]

    def oldest(self, *columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
        return sa.select(*columns).select_from(self.age.table).where(*self.where).order_by(self.age)


# A step deals with some of the rows that are due, and returns whether more may be left.
Step = Callable[[sa.Connection, Due], bool]


def _deletion(db: sa.Connection, due: Due, most: int) -> sa.Delete:
    """Return a statement that deletes the oldest rows that are due."""
    table = due.age.table
    if db.dialect.name == "sqlite":
        keys = due.oldest(*table.primary_key).limit(most)
        return table.delete().where(sa.tuple_(*table.primary_key).in_(keys))
    # Given the rows' keys in place of their addresses, PostgreSQL may read the whole table.
    address: sa.ColumnElement[Any] = sa.literal_column("ctid")
    some = due.oldest(address).limit(most).with_for_update(skip_locked=True).correlate(None)
    return table.delete().where(address == sa.any_(sa.func.array(some.scalar_subquery())))


def _delete(db: sa.Connection, due: Due) -> bool:
    most = PIECES_AT_ONCE if due.age.table is tables.clip_pieces else ROWS_AT_ONCE
    return db.execute(_deletion(db, due, most)).rowcount == most


def _forget_copies(db: sa.Connection, due: Due) -> bool:
    clips.forget_copies(db, sa.and_(*due.where))
    return False


def _claim(db: sa.Connection, due: Due) -> list[dict[str, Any]]:
    """Delete and return some of the rows that are due."""
    rows = db.execute(_deletion(db, due, ROWS_AT_ONCE).returning(due.age.table))
    names = list(rows.keys())
    return [dict(zip(names, row, strict=True)) for row in rows.all()]


def _merge_gaps(to_s: int, db: sa.Connection, due: Due) -> bool:
    """Merge old gap records within buckets of `to_s`.

    Ranges of that age are widened to those buckets, so no range can cut a merged record.
    """
    claimed = _claim(db, due)
    merged: dict[tuple[Any, ...], Gap] = {}
    for row in claimed:
        gap = stored(row)
        place = gap.span.whole_buckets(to_s) if gap.span.fits_one_bucket(to_s) else row["id"]
        merge_into(merged, gap, (row["node"], place, gap.cause_key))
    if merged:
        db.execute(gaps.insert(), [gap_row(key[0], gap, to_s) for key, gap in merged.items()])
    return len(claimed) == ROWS_AT_ONCE


def _fold(db: sa.Connection, due: Due) -> bool:
    """Fold old buckets into buckets of FOLDED_S."""
    rows = [row | {"start_ns": floor(row["start_ns"], FOLDED_S)} for row in _claim(db, due)]
    rollups.merge(db, due.age.table, rows)
    return len(rows) == ROWS_AT_ONCE


def _unfolded(database: Database, table: sa.Table, tier_s: int, before_ns: int) -> Iterator[Due]:
    """Yield the buckets that are left to fold. The folded ones are stepped over, and not read."""
    start, in_tier, after_ns = table.c.start_ns, table.c.tier_s == tier_s, tiers.ALL_TIME.from_ns
    while True:
        with database.reading() as db:
            later = Due(start, [in_tier, start > after_ns, start < before_ns])
            if (first_ns := db.scalar(later.oldest(start).limit(1))) is None:
                return
        edge_ns = floor(first_ns, FOLDED_S)
        if first_ns == edge_ns:
            after_ns = edge_ns
        else:
            after_ns = edge_ns + FOLDED_S * SECOND_NS - 1
            yield Due(start, [in_tier, start > edge_ns, start <= after_ns])


def add_tracks(db: sa.Connection, rows: Sequence[dict[str, Any]], hour_ns: int) -> None:
    """Store an hour's rows of `positions` as tracks."""
    points, owner_of = defaultdict[tuple[Any, ...], list[Any]](list), itemgetter(*OWNER)
    for row in rows:
        points[owner_of(row)].append(row)
    packed = [
        dict(zip(OWNER, owner, strict=True), start_ns=hour_ns, points=packing.pack(rows_of_owner))
        for owner, rows_of_owner in points.items()
    ]
    if packed:
        db.execute(tables.tracks.insert(), packed)


def _pack_positions(db: sa.Connection, due: Due) -> bool:
    """Pack one target's positions of the oldest hour, into a track for each node that heard it."""
    start = positions.c.start_ns
    if not (oldest := db.execute(due.oldest(start, positions.c.target).limit(1)).first()):
        return False
    hour_ns = floor(oldest.start_ns, HOUR_S)
    own = positions.c.target == oldest.target, start.between(hour_ns, hour_ns + HOUR_NS - 1)
    claimed = _claim(db, Due(start, own))  # none if another server was first
    add_tracks(db, claimed, hour_ns)
    return bool(claimed)


def _jobs(database: Database, retention: Retention, now_ns: int) -> Iterator[tuple[Step, Due]]:
    def ago(seconds: float) -> int:
        return now_ns - int(seconds * SECOND_NS)

    def horizon(tier_s: int) -> int:
        return tiers.horizon(tier_s, ago(MARGIN_S))

    def before(age: sa.Column[int], before_ns: int, *where: sa.ColumnElement[bool]) -> Due:
        return Due(age, [*where, age < before_ns])

    def buckets(table: sa.Table, tier_s: int, before_ns: int) -> Due:
        return before(table.c.start_ns, before_ns, table.c.tier_s == tier_s)

    yield _delete, before(tables.tokens.c.expires_ns, now_ns)
    yield _forget_copies, before(tables.clips.c.wanted_ns, now_ns - clips.COPY_KEPT_NS)
    copy = tables.clip_pieces.c["copy"]
    yield _delete, Due(copy, [~sa.exists().where(tables.clips.c["copy"] == copy)])
    tracks_s = retention.position_days * DAY_S
    for age, kept_s in (
        (positions.c.start_ns, tracks_s),
        (tables.tracks.c.start_ns, tracks_s + HOUR_S),
        (tables.audit.c.at_ns, EVENTS_KEPT_S),
        (tables.provisional.c.at_ns, tracks_s),
        (tables.names.c.seen_ns, tracks_s),
        (tables.details.c.seen_ns, tracks_s),
        (tables.events.c.start_ns, EVENTS_KEPT_S),
        (tables.alerts.c.ended_ns, EVENTS_KEPT_S),
        (tables.packets.c.start_ns, EVENTS_KEPT_S),
        (tables.raw.c.start_ns, RAW_KEPT_S),
    ):
        yield _delete, before(age, ago(kept_s))
        yield _delete, Due(age, [age > ago(-kept_s)])  # a node's clock may have run far ahead
    # The minutes' tallies go by whole hours, so that they agree with their sums.
    tallies_from_ns = floor(ago(tracks_s + MARGIN_S), HOUR_S)
    yield _delete, buckets(tallies, BUCKET_S, horizon(BUCKET_S))
    yield _delete, buckets(tallies, MINUTE_S, tallies_from_ns)
    yield _delete, before(tables.target_hours.c.start_ns, tallies_from_ns)
    yield _delete, before(tables.spells.c.start_ns, tallies_from_ns)
    for tier_s in tiers.KEPT_S:
        yield _delete, buckets(tables.reach, tier_s, max(horizon(tier_s), tallies_from_ns))
    for table in (*rollups.OVER_NODES, *rollups.OVER_NODES.values()):
        yield _delete, buckets(table, BUCKET_S, retention.holes_from_ns(ago(MARGIN_S)))
        yield _delete, buckets(table, MINUTE_S, horizon(MINUTE_S))
        for tier_s in (HOUR_S, DAY_S):
            yield from ((_fold, due) for due in _unfolded(database, table, tier_s, horizon(HOUR_S)))
    for from_s, to_s, tier_s in ((0, HOUR_S, MINUTE_S), (HOUR_S, FOLDED_S, HOUR_S)):
        unmerged = before(gaps.c.from_ns, horizon(tier_s), gaps.c.merged_s == from_s)
        yield partial(_merge_gaps, to_s), unmerged
    yield _pack_positions, before(positions.c.start_ns, floor(ago(MARGIN_S), HOUR_S))


def _take_turn(database: Database, step: Step, due: Due) -> bool:
    """Work on a job in one short transaction, and return whether it may have more to do."""
    with database.reading() as db:  # a job with nothing to do takes no turn from the uploads
        if db.scalar(due.oldest(due.age).limit(1)) is None:
            return False
    with database.writing() as db:
        until_s = time.monotonic() + TURN_S
        while step(db, due):
            if time.monotonic() >= until_s:
                return True
    return False


def prune(database: Database, retention: Retention, now_ns: int) -> bool:
    """Give each job one turn, and return whether there is more to do."""
    unfinished = [_take_turn(database, *job) for job in _jobs(database, retention, now_ns)]
    return any(unfinished)
