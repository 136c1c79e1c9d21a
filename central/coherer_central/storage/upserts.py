"""Insert rows, and merge each into the row that has its key, on SQLite and on PostgreSQL."""

import functools
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

LARGEST_SUM = 2**61  # stored counts saturate here, so that adding to one cannot overflow


def upsert(
    db: sa.Connection,
    table: sa.Table,
    rows: Sequence[dict[str, Any]],
    add: tuple[str, ...] = (),
    peak: tuple[str, ...] = (),
    replace: tuple[str, ...] = (),
    fill: tuple[str, ...] = (),
    least: tuple[str, ...] = (),
    union: tuple[str, ...] = (),
) -> None:
    """Insert rows. Where a row's key exists, change only the columns that are named.

    The columns in `add` are summed, those in `peak` keep the larger value and those in `least` the
    smaller. Those in `replace` take the new value, as do those in `fill` unless the new value is an
    empty text. Those in `union` are bit masks, and keep the bits of both values.
    """
    if rows:
        db.execute(
            _upsert_statement(db.dialect.name, table, add, peak, replace, fill, least, union), rows
        )


@functools.cache
def _upsert_statement(
    dialect: str,
    table: sa.Table,
    add: tuple[str, ...],
    peak: tuple[str, ...],
    replace: tuple[str, ...],
    fill: tuple[str, ...],
    least: tuple[str, ...],
    union: tuple[str, ...],
) -> sa.Executable:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    larger = sa.func.max if dialect == "sqlite" else sa.func.greatest
    smaller = sa.func.min if dialect == "sqlite" else sa.func.least
    most: sa.ColumnElement[int] = sa.literal_column(str(LARGEST_SUM))
    changes: dict[str, Any] = {n: smaller(table.c[n] + insert.excluded[n], most) for n in add}
    changes |= {name: smaller(table.c[name], insert.excluded[name]) for name in least}
    changes |= {name: larger(table.c[name], insert.excluded[name]) for name in peak}
    changes |= {name: table.c[name].bitwise_or(insert.excluded[name]) for name in union}
    changes |= {name: insert.excluded[name] for name in replace}
    changes |= {
        name: sa.func.coalesce(sa.func.nullif(insert.excluded[name], ""), table.c[name])
        for name in fill
    }
    if not changes:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)
