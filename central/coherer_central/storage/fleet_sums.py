"""Keep the sums of `reports` and `losses` over all nodes, so that a total reads few rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from coherer_central.storage import tables
from coherer_central.storage.upserts import LARGEST_SUM, upsert
from coherer_core.records.kinds import PEAKS

Rows = Iterable[Mapping[str, Any]]

TABLES = {tables.reports: tables.fleet_reports, tables.losses: tables.fleet_losses}
# The columns that are summed, and the columns that keep their largest value.
SUMS = {tables.reports: tables.REPORT_SUMS, tables.losses: tables.LOSS_SUMS}
LARGEST = {tables.reports: (*PEAKS, "approximate"), tables.losses: ("resolution_s", "approximate")}


def merge(db: sa.Connection, table: sa.Table, rows: Rows) -> None:
    """Add rows of `reports` or `losses` to the fleet's table for it, and count the change."""
    fleet, sums, largest = TABLES[table], SUMS[table], LARGEST[table]
    keys = fleet.primary_key.columns.keys()
    key_of, amounts_of = itemgetter(*keys), itemgetter(*sums, *largest)
    groups = defaultdict(list)
    for row in rows:
        groups[key_of(row)].append(amounts_of(row))
    merged = []
    for key in sorted(groups):  # every process locks the rows in this order, to avoid deadlock
        columns = dict(zip((*sums, *largest), zip(*groups[key], strict=True), strict=True))
        merged.append(
            dict(zip(keys, key, strict=True), changes=1)
            | {name: min(sum(columns[name]), LARGEST_SUM) for name in sums}
            | {name: max(columns[name]) for name in largest}
        )
    upsert(db, fleet, merged, add=(*sums, "changes"), peak=largest)


def add(db: sa.Connection, report_rows: Rows, loss_rows: Rows) -> None:
    """Add the rows that a transaction has written. Call this last, since all nodes share rows."""
    merge(db, tables.reports, report_rows)
    merge(db, tables.losses, loss_rows)
