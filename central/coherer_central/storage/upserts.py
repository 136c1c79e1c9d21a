"""Write many rows with few statements, on SQLite and on PostgreSQL.

The statements bypass SQLAlchemy's handling of each row, which costs more than the database's. So
the values must be numbers, texts, booleans or None, of the type that their column has.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

LARGEST_SUM = 2**61  # stored counts saturate here, so that adding to one cannot overflow
# The rows in one statement on SQLite. The writer waits for the interpreter's lock after each
# statement, and a longer statement takes longer to compile.
SQLITE_ROWS = 64

Row = Mapping[str, Any]


class _Rule(NamedTuple):
    """One way to merge the values that rows with the same key have in a column."""

    of_values: Callable[[list[Any]], Any]  # merges the values of new rows, which are in order
    sql: str  # merges a new value into the stored one


_RULES = {
    "add": _Rule(
        lambda values: min(sum(values), LARGEST_SUM),
        f"{{least}}({{old}} + {{new}}, {LARGEST_SUM})",
    ),
    "peak": _Rule(max, "{greatest}({old}, {new})"),
    "least": _Rule(min, "{least}({old}, {new})"),
    "union": _Rule(functools.partial(functools.reduce, operator.or_), "{old} | {new}"),
    "replace": _Rule(operator.itemgetter(-1), "{new}"),
    "fill": _Rule(
        lambda values: next(filter(None, reversed(values)), values[0]),
        "coalesce(nullif({new}, ''), {old})",
    ),
}
_FUNCTIONS = {
    "sqlite": {"least": "min", "greatest": "max"},
    "postgresql": {"least": "least", "greatest": "greatest"},
}


def merged(table: sa.Table, rows: Sequence[Row], **rules: tuple[str, ...]) -> list[Row]:
    """Return one row for each key, in the order of the keys. `rules` are those of `upsert`."""
    key_of, groups = operator.itemgetter(*table.primary_key.columns.keys()), defaultdict(list)
    for row in rows:
        groups[key_of(row)].append(row)
    columns = [(name, _RULES[rule].of_values) for rule, names in rules.items() for name in names]
    found = []
    for key in sorted(groups):
        first, *others = group = groups[key]
        if others:
            first = dict(first)
            for name, of_values in columns:
                first[name] = of_values([row[name] for row in group])
        found.append(first)
    return found


def upsert(
    db: sa.Connection, table: sa.Table, rows: Sequence[Row], **rules: tuple[str, ...]
) -> list[Row]:
    """Insert rows. Where a row's key exists, change only the columns that `rules` name.

    The columns in `add` are summed, those in `peak` keep the larger value and those in `least` the
    smaller. Those in `replace` take the new value, as do those in `fill` unless the new value is an
    empty text. Those in `union` are bit masks, and keep the bits of both values.

    Rows with the same key are merged first, and the merged rows are returned. Every process writes
    in the order of the keys, so two that share rows cannot deadlock.
    """
    if not rows:
        return []
    has_keys = all(column.name in rows[0] for column in table.primary_key)  # or they are serial
    distinct = merged(table, rows, **rules) if has_keys else list(rows)
    _write(db, table, distinct, _on_conflict(db.dialect.name, table, tuple(rules.items())))
    return distinct


def insert(db: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    """Insert rows in their order, into a table that numbers them itself."""
    if rows:
        _write(db, table, rows, "")


def _write(db: sa.Connection, table: sa.Table, rows: Sequence[Row], on_conflict: str) -> None:
    """Write the columns that the first row has. Any other entries of the rows are ignored."""
    names = [name for name in rows[0] if name in table.c]
    head = f'INSERT INTO "{table.name}" ({_listed(names)})'
    if db.dialect.name != "sqlite":  # PostgreSQL takes all the rows as one JSON text
        typed = _typed_columns(db.dialect, table, tuple(names))
        source = f"SELECT * FROM json_to_recordset(%s::json) AS given({typed})"
        as_json = msgspec.json.encode(rows, enc_hook=dict).decode()
        db.exec_driver_sql(f"{head} {source}{on_conflict}", (as_json,))
        return
    marks = f"({', '.join('?' * len(names))})"
    for first in range(0, len(rows), SQLITE_ROWS):
        some = rows[first : first + SQLITE_ROWS]
        values = tuple([row[name] for row in some for name in names])
        db.exec_driver_sql(f"{head} VALUES {', '.join([marks] * len(some))}{on_conflict}", values)


@functools.lru_cache(256)
def _typed_columns(dialect: sa.Dialect, table: sa.Table, names: tuple[str, ...]) -> str:
    return ", ".join(f'"{name}" {table.c[name].type.compile(dialect)}' for name in names)


@functools.lru_cache(256)
def _on_conflict(
    dialect: str, table: sa.Table, rules: tuple[tuple[str, tuple[str, ...]], ...]
) -> str:
    changes = [
        f'"{name}" = '
        + _RULES[rule].sql.format(
            old=f'"{table.name}"."{name}"', new=f'excluded."{name}"', **_FUNCTIONS[dialect]
        )
        for rule, names in rules
        for name in names
    ]
    if not changes:
        return " ON CONFLICT DO NOTHING"
    keys = _listed(table.primary_key.columns.keys())
    return f" ON CONFLICT ({keys}) DO UPDATE SET {', '.join(changes)}"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
