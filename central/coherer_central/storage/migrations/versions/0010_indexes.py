"""Sum the history over all nodes, and index it so that a query reads only what it selects."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

LARGEST_SUM = 2**61
PEAKS = (
    "depth_frames",
    "capacity_frames",
    "spill_bytes",
    "outbox_bytes",
    "resolution_s",
    "approximate",
)
IS_LONG_GAP = sa.text("to_ns > from_ns + (merged_s + 5) * 1000000000")
WIDENED = {
    ("gaps", "gaps_by_time"): ["node", "merged_s", "from_ns"],
    ("positions", "positions_by_age"): ["start_ns", "node"],
    ("tracks", "tracks_by_age"): ["start_ns", "node"],
    ("tallies", "tallies_by_age"): ["tier_s", "start_ns", "node"],
}


def _over_nodes(column: sa.Column[Any]) -> sa.ColumnElement[Any]:
    if column.primary_key:
        return column
    if column.name in PEAKS:
        return sa.func.max(column)
    total = sa.func.sum(sa.cast(column, sa.Double))
    return sa.cast(sa.case((total < LARGEST_SUM, total), else_=LARGEST_SUM), column.type)


def _sum_over_nodes(name: str) -> None:
    """Make and fill a table that has the columns of another, but for `node`."""
    source = sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())
    keys = [column for column in source.primary_key if column.name != "node"]
    columns = keys + [column for column in source.c if not column.primary_key]
    fleet = op.create_table(
        f"fleet_{name}",
        *(sa.Column(c.name, c.type, nullable=False, primary_key=c.primary_key) for c in columns),
        sa.Column("changes", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    sums = sa.select(*map(_over_nodes, columns), sa.func.count()).group_by(*keys)
    op.execute(fleet.insert().from_select(list(fleet.c), sums))


def upgrade() -> None:
    for name in ("reports", "losses"):
        _sum_over_nodes(name)
    for (table, name), columns in WIDENED.items():
        op.drop_index(name, table)
        op.create_index(name, table, columns)
    for table in ("events", "raw", "packets"):
        op.create_index(f"{table}_by_node", table, ["node", "start_ns"])
    op.create_index(
        "gaps_long", "gaps", ["to_ns"], sqlite_where=IS_LONG_GAP, postgresql_where=IS_LONG_GAP
    )
