"""Convert tables to a NumPy array for each column, or to a structured array."""

from collections.abc import Iterable, Mapping

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.columns import COMMON_KINDS, Column, Kinds, concatenated
from coherer_node.outputs.tables import Table

NUMERIC_KINDS: dict[str, type] = {"i": int, "f": float, "b": bool}  # by NumPy's letter


def _inferred(column: Column, length: int) -> Array:
    """Return an array of ints or bools if none is missing, else of floats, else of objects."""
    values = column.values
    kinds = set(map(type, values)) if values.dtype.hasobject else {NUMERIC_KINDS[values.dtype.kind]}
    if kinds in ({int}, {bool}) and len(values) == length:
        values = np.array(values.tolist()) if values.dtype.hasobject else values
        return Column(column.rows, values).filled(length, 0, values.dtype.type)
    if kinds <= {int, float}:
        return column.filled(length, np.nan, float)
    return column.filled(length, None, object)


def as_columns(tables: Iterable[Table], fixed: Mapping[str, type]) -> dict[str, Array]:
    """Return a column for each field that any of the tables has.

    A missing number becomes NaN, and any other missing value None. The columns in `fixed` come
    first, and exist with the given types even if there are no rows.
    """
    parts: dict[str, list[Column]] = {name: [] for name in fixed}
    length = 0
    for table in tables:
        for name, (rows, values) in table.columns.items():
            parts.setdefault(name, []).append(Column(rows + length, values))
        length += table.length
    if not length:
        return {name: np.zeros(0, kind) for name, kind in fixed.items()}
    return {name: _inferred(concatenated(parts[name]), length) for name in parts}


def as_declared(table: Table, kinds: Kinds) -> dict[str, Array]:
    """Return every declared column, with a type that does not depend on the table's values."""

    def array(name: str, kind: type) -> Array:
        if kind is int and (name in COMMON_KINDS or name == "target"):
            return table.column(name).filled(table.length, 0, int)
        if kind in (int, float):
            return table.column(name).filled(table.length, np.nan, float)
        return table.column(name).filled(table.length, None, object)

    return {name: array(name, kind) for name, kind in kinds.items()}


def as_array(columns: Mapping[str, Array]) -> Array:
    array = np.empty(len(next(iter(columns.values()))), [(n, c.dtype) for n, c in columns.items()])
    for name, column in columns.items():
        array[name] = column
    return array
