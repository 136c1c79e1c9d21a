"""Keep the database bounded. A row is claimed by deleting it, so processes can share the work."""

from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central import tables, tiers
from coherer_central.database import Database, upsert
from coherer_central.ingest import MERGES, Retention
from coherer_central.tables import gaps
from coherer_central.tiers import DAY_S, FOLDED_S, HOUR_S, SECOND_NS
from coherer_queues.gaps import Gap

ROWS_AT_ONCE = 5000  # so that uploads never wait long
GAPS_KEPT_S = 3 * DAY_S  # older gap records are merged by the day
EVENTS_KEPT_S = 400 * DAY_S
RAW_KEPT_S = DAY_S


def _claim(
    db: sa.Connection, table: sa.Table, *where: sa.ColumnElement[bool]
) -> list[dict[str, Any]]:
    some = sa.select(*table.primary_key).where(*where).limit(ROWS_AT_ONCE)
    delete = table.delete().where(sa.tuple_(*table.primary_key).in_(some)).returning(table)
    return [dict(row) for row in db.execute(delete).mappings()]


def _merge_gaps(db: sa.Connection, before_ns: int) -> int:
    claimed = _claim(
        db, gaps, gaps.c.merged == sa.false(), gaps.c.from_ns < tiers.floor(before_ns, DAY_S)
    )
    merged: dict[tuple[Any, ...], Gap] = {}
    for row in claimed:
        gap = msgspec.structs.replace(msgspec.json.decode(row["record"], type=Gap), run="")
        key = row["node"], row["mission"], tiers.floor(gap.from_ns, DAY_S), gap.key
        merged[key] = merged[key].merged(gap) if key in merged else gap
    for (node, mission, *_), gap in merged.items():
        values = {"from_ns": gap.from_ns, "to_ns": gap.to_ns, "kind": gap.kind, "merged": True}
        db.execute(
            gaps.insert(),
            values
            | {"node": node, "mission": mission, "record": msgspec.json.encode(gap).decode()},
        )
    return len(claimed)


def _fold_hours(db: sa.Connection, table: sa.Table, before_ns: int) -> int:
    unfolded = table.c.start_ns % (FOLDED_S * SECOND_NS) != 0
    claimed = _claim(db, table, table.c.tier_s == HOUR_S, table.c.start_ns < before_ns, unfolded)
    rows = [row | {"start_ns": tiers.floor(row["start_ns"], FOLDED_S)} for row in claimed]
    upsert(db, table, rows, **MERGES[table])
    return len(claimed)


def tidy(database: Database, retention: Retention, now_ns: int) -> bool:
    """Do one short round of each job. Returns whether there is more to do."""

    def ago(seconds: float) -> int:
        return now_ns - int(seconds * SECOND_NS)

    tracks_s = retention.position_days * DAY_S
    ages = [
        (tables.positions.c.start_ns, tracks_s),
        (tables.tallies.c.start_ns, tracks_s),
        (tables.names.c.seen_ns, tracks_s),
        (tables.events.c.start_ns, EVENTS_KEPT_S),
        (tables.commands.c.issued_ns, EVENTS_KEPT_S),
        (tables.raw.c.start_ns, RAW_KEPT_S),
    ]
    expired: list[tuple[sa.Table, list[sa.ColumnElement[bool]]]] = []
    for column, kept_s in ages:  # a node's clock may also have run far ahead
        expired += [(column.table, [column < ago(kept_s)]), (column.table, [column > ago(-kept_s)])]
    counts = []
    for table in (tables.reports, tables.losses):
        for tier_s, kept_s in tiers.KEPT_S.items():
            if tier_s != HOUR_S:
                expired.append((table, [table.c.tier_s == tier_s, table.c.start_ns < ago(kept_s)]))
        with database.writing() as db:
            counts.append(_fold_hours(db, table, ago(tiers.KEPT_S[HOUR_S])))
    for table, where in expired:
        with database.writing() as db:
            counts.append(len(_claim(db, table, *where)))
    with database.writing() as db:
        counts.append(_merge_gaps(db, ago(GAPS_KEPT_S)))
    return max(counts) == ROWS_AT_ONCE
