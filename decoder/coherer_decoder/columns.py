"""Messages' fields as columns, from which tables are made."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coherer_core.kernels import Array

# The type of each field's values, by its key: int, float, bool, str, or list for a list of words.
Kinds = Mapping[str, type]
COMMON_KINDS: Kinds = {
    "captured_ns": int, "clock": int, "hex": str, "snr_db": float, "level_dbfs": float,
    "corrected_bits": int,
}  # fmt: skip
COMMON_MEANINGS = {
    "captured_ns": "The burst's start in Unix nanoseconds, or since the first sample if the "
    "recording's start is not known.",
    "clock": "The time in ticks of a 12 MHz clock, which is 0 at the first sample.",
    "hex": "The message's bytes.",
    "snr_db": "The signal-to-noise ratio inside the burst.",
    "level_dbfs": "The burst's power, relative to the samples' full scale.",
    "corrected_bits": "The number of bits that error correction changed.",
}


class Column(NamedTuple):
    """One field's values, and the rows that have them. Most messages lack most fields."""

    rows: Array
    values: Array

    def filled(self, count: int, missing: Any, dtype: type) -> Array:
        """Return an array of `count` rows, with `missing` in those that have no value."""
        array: Array = np.full(count, missing, dtype)
        array[self.rows] = self.values
        return array


NO_VALUES = Column(np.zeros(0, np.intp), np.zeros(0, object))


class FieldLists(NamedTuple):
    """Some messages' fields, one message's after another's."""

    keys: tuple[str, ...]  # by a field's number
    counts: Array  # of each message's fields
    numbers: Array
    values: Array  # Python's own objects


def concatenated(columns: Sequence[Column]) -> Column:
    """Return one column with all the values of some columns, whose rows must differ."""
    if not columns:
        return NO_VALUES
    return Column(*map(np.concatenate, zip(*columns, strict=True)))


def merged(*tables: Kinds) -> Kinds:
    """Return all the tables' keys. A key that is both an int and a float is a float."""
    kinds: dict[str, type] = {}
    for key, kind in (pair for table in tables for pair in table.items()):
        if kinds.setdefault(key, kind) is not kind:
            if {kinds[key], kind} != {int, float}:
                raise TypeError(f"the field {key} has values of two types")
            kinds[key] = float
    return kinds


def columns_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, Column]:
    """Return a column of objects for each key that any row has. None is a missing value."""
    found: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    for n, row in enumerate(rows):
        for key, value in row.items():
            numbers, values = found[key]
            if value is not None:
                numbers.append(n)
                values.append(value)
    return {
        key: Column(np.array(numbers, np.intp), np.fromiter(values, object, len(values)))
        for key, (numbers, values) in found.items()
    }
