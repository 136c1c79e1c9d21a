"""Rows of fields as NumPy columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from coherer_core.kernels import Array


def _column(values: list[Any]) -> Array:
    kinds = set(map(type, values))
    if kinds in ({int}, {bool}):
        return np.array(values)
    if kinds <= {int, float, type(None)}:
        return np.array(values, float)
    return np.fromiter(values, object, len(values))


def as_columns(rows: Iterable[Mapping[str, Any]], first: Mapping[str, type]) -> dict[str, Array]:
    """A missing number is NaN, and anything else None. Those in `first` are there with no rows."""
    lists: dict[str, list[Any]] = {name: [] for name in first}
    count = 0
    for count, row in enumerate(rows, 1):
        for name, value in row.items():
            values = lists.setdefault(name, [])
            values += [None] * (count - 1 - len(values))
            values.append(value)
    if not count:
        return {name: np.zeros(0, kind) for name, kind in first.items()}
    return {
        name: _column(values + [None] * (count - len(values))) for name, values in lists.items()
    }


def as_array(columns: Mapping[str, Array]) -> Array:
    array = np.empty(len(next(iter(columns.values()))), [(n, c.dtype) for n, c in columns.items()])
    for name, column in columns.items():
        array[name] = column
    return array
