"""Convert rows of named fields to NumPy columns, or to a structured array."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from coherer_core.kernels import Array


def _column(values: list[Any]) -> Array:
    """Return an array of ints or bools if none is missing, else of floats, else of objects."""
    kinds = set(map(type, values))
    if kinds in ({int}, {bool}):
        return np.array(values)
    if kinds <= {int, float, type(None)}:
        return np.array(values, float)
    return np.fromiter(values, object, len(values))


def as_columns(rows: Iterable[Mapping[str, Any]], fixed: Mapping[str, type]) -> dict[str, Array]:
    """Return a column for each field that any row has.

    A missing number becomes NaN, and any other missing value None. The columns in `fixed` come
    first, and exist with the given types even if there are no rows.
    """
    lists: dict[str, list[Any]] = {name: [] for name in fixed}
    count = 0
    for count, row in enumerate(rows, 1):
        for name, value in row.items():
            values = lists.setdefault(name, [])
            values += [None] * (count - 1 - len(values))
            values.append(value)
    if not count:
        return {name: np.zeros(0, kind) for name, kind in fixed.items()}
    return {
        name: _column(values + [None] * (count - len(values))) for name, values in lists.items()
    }


def as_array(columns: Mapping[str, Array]) -> Array:
    array = np.empty(len(next(iter(columns.values()))), [(n, c.dtype) for n, c in columns.items()])
    for name, column in columns.items():
        array[name] = column
    return array
