"""Add the history's sums, and index the history so that a query reads only what it selects."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

LARGEST_SUM = 2**61
MINUTE_S, HOUR_S, DAY_S = 60, 3600, 86_400
PEAKS = (
    "depth_frames", "capacity_frames", "spill_bytes", "outbox_bytes", "resolution_s", "approximate",
)  # fmt: skip
IS_LONG_GAP = sa.text("to_ns > from_ns + (merged_s + 5) * 1000000000")
WIDENED = {
    ("gaps", "gaps_by_time"): ["node", "merged_s", "from_ns"],
    ("positions", "positions_by_age"): ["start_ns", "node"],
    ("tracks", "tracks_by_age"): ["start_ns", "node"],
    ("tallies", "tallies_by_age"): ["tier_s", "start_ns", "node"],
}

Expression = sa.ColumnElement[Any]


def _reflected(name: str) -> sa.Table:
    return sa.Table(name, sa.MetaData(), autoload_with=op.get_bind())


def _summed(column: Expression) -> Expression:
    if column.name in PEAKS:
        return sa.func.max(column)
    total = sa.func.sum(sa.cast(column, sa.Double))
    return sa.cast(sa.case((total < LARGEST_SUM, total), else_=LARGEST_SUM), column.type)


def _floor(at_ns: Expression, size_s: int) -> Expression:
    """Round a time down. SQL's remainder is negative for a time before 1970."""
    size_ns: Expression = sa.literal_column(str(size_s * 10**9), sa.BigInteger)
    return at_ns - (at_ns % size_ns + size_ns) % size_ns


def _create(name: str, keys: list[Any], amounts: list[Any]) -> sa.Table:
    """Make a table whose columns have the names and the types of the given ones."""
    return op.create_table(
        name,
        *(sa.Column(c.name, c.type, primary_key=True, autoincrement=False) for c in keys),
        *(sa.Column(c.name, c.type, nullable=False) for c in amounts),
        sqlite_with_rowid=False,
    )


def _fill(table: sa.Table, sums: sa.Select[Any]) -> None:
    op.execute(table.insert().from_select(sums.selected_columns.keys(), sums))


def _sum_by_day_and_over_nodes(source: sa.Table) -> None:
    amounts = [column for column in source.c if not column.primary_key]
    sums = [_summed(column).label(column.name) for column in amounts]
    owner = [column for column in source.primary_key if column.name not in ("tier_s", "start_ns")]
    day = _floor(source.c.start_ns, DAY_S)
    days = sa.select(sa.literal(DAY_S).label("tier_s"), day.label("start_ns"), *owner, *sums)
    _fill(source, days.where(source.c.tier_s == HOUR_S).group_by(day, *owner))
    keys = [column for column in source.primary_key if column.name != "node"]
    _fill(_create(f"fleet_{source.name}", keys, amounts), sa.select(*keys, *sums).group_by(*keys))


def _sum_by_hour(tallies: sa.Table) -> None:
    owner = list(tallies.c["node", "target", "protocol", "mission"])
    amounts = list(tallies.c["messages", "dropped", "messages_lost"])
    hour, last = (
        _floor(tallies.c.start_ns, HOUR_S),
        sa.func.max(tallies.c.start_ns).label("last_ns"),
    )
    table = _create("target_hours", [tallies.c.start_ns, *owner], [*amounts, last])
    sums = [_summed(column).label(column.name) for column in amounts]
    hours = sa.select(hour.label("start_ns"), *owner, *sums, last)
    _fill(table, hours.where(tallies.c.tier_s == MINUTE_S).group_by(hour, *owner))
    op.create_index("target_hours_by_target", table.name, ["target", "start_ns"])


def _describe_to_sqlite(name: str) -> None:
    """Tell SQLite's planner that a table has many nodes, as ANALYZE would of a large fleet.

    Without statistics, it reads one node's buckets by passing over those of all nodes. Each figure
    after the first is the count of rows that share one more of the index's leading columns.
    """
    op.execute("ANALYZE sqlite_master")  # which makes the table of statistics
    op.execute(f"DELETE FROM sqlite_stat1 WHERE tbl = '{name}'")
    for index, rows in ((name, "25000000 10000 1 1"), (f"{name}_by_node", "10000 2500 1")):
        figures = f"100000000 {rows} noskipscan"
        op.execute(f"INSERT INTO sqlite_stat1 VALUES ('{name}', '{index}', '{figures}')")
    op.execute("ANALYZE sqlite_master")  # which loads them


def upgrade() -> None:
    for name in ("reports", "losses"):
        _sum_by_day_and_over_nodes(_reflected(name))
        if op.get_bind().dialect.name == "sqlite":
            _describe_to_sqlite(name)
    _sum_by_hour(_reflected("tallies"))
    for (table, name), columns in WIDENED.items():
        op.drop_index(name, table)
        op.create_index(name, table, columns)
    for table in ("events", "raw", "packets"):
        op.create_index(f"{table}_by_node", table, ["node", "start_ns"])
    op.create_index("names_by_age", "names", ["seen_ns"])
    op.create_index(
        "gaps_long", "gaps", ["to_ns"], sqlite_where=IS_LONG_GAP, postgresql_where=IS_LONG_GAP
    )
