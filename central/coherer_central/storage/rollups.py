"""Keep sums of the history, so that a query over many nodes or a long time reads few rows.

There are three kinds: `reports` and `losses` summed over all nodes, the same two tables summed by
the day as a further tier, and the tallies summed by the hour. Each is written in the transaction
that writes its source, so the two always agree.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.storage import tables
from coherer_central.storage.tiers import DAY_S, HOUR_S, MINUTE_S
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import floor
from coherer_core.records.kinds import PEAKS

Row = Mapping[str, Any]

OVER_NODES = {tables.reports: tables.fleet_reports, tables.losses: tables.fleet_losses}
# How two rows with the same key are merged, as the arguments of `upsert`.
MERGES: dict[sa.Table, dict[str, tuple[str, ...]]] = {
    tables.reports: {"add": tables.REPORT_SUMS, "peak": (*PEAKS, "approximate")},
    tables.losses: {"add": tables.LOSS_SUMS, "peak": ("resolution_s", "approximate")},
    tables.tallies: {
        "add": (*tables.TALLY_SUMS, "identifiable"),
        "peak": ("approximate",),
        "union": tables.TALLY_MASKS,
    },
    tables.target_hours: {"add": tables.TALLY_SUMS, "peak": ("last_ns",)},
}
MERGES |= {fleet: MERGES[table] for table, fleet in OVER_NODES.items()}


def merge(db: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Add rows to a table of sums."""
    upsert(db, table, list(map(dict, rows)), **MERGES[table])


def in_day(row: Row) -> Row:
    """Return an hour's row as a part of its day."""
    return {**row, "tier_s": DAY_S, "start_ns": floor(row["start_ns"], DAY_S)}


def add(db: sa.Connection, written: Mapping[sa.Table, Sequence[Row]]) -> None:
    """Add the rows that a transaction has written. Call this last, since all nodes share sums."""
    hours = [
        {**row, "start_ns": floor(row["start_ns"], HOUR_S), "last_ns": row["start_ns"]}
        for row in written.get(tables.tallies, ())
        if row["tier_s"] == MINUTE_S
    ]
    merge(db, tables.target_hours, hours)
    days = {
        table: [in_day(row) for row in written.get(table, ()) if row["tier_s"] == HOUR_S]
        for table in OVER_NODES
    }
    for table in OVER_NODES:
        merge(db, table, days[table])
    for table, fleet in OVER_NODES.items():
        merge(db, fleet, [*written.get(table, ()), *days[table]])
