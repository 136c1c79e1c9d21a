"""Lists of fields that a kernel can write, and how they become JSON's keys and values.

A list is three columns of a record: how many fields it has, each one's number, and each one's
value as a float64. Text is held as its code, and a set of words as flags.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from coherer_core.kernels import Array, Record, kernel

Reader = Callable[[float], Any]  # from a value in a list to one in JSON
DECIMALS = 6  # which no field exceeds


def columns(most: int) -> list[tuple[Any, ...]]:
    return [("field_count", "i1"), ("fields", "i1", most), ("values", "f8", most)]


@kernel
def put(record: Record, field: int, value: float) -> None:
    """Add a field, unless its value is NaN, which means that it is not available."""
    if not math.isnan(value):
        record.fields[record.field_count] = field
        record.values[record.field_count] = value
        record.field_count += 1


@kernel
def get(record: Record, field: int) -> float:
    for n in range(record.field_count):
        if record.fields[n] == field:
            return record.values[n]
    return math.nan


@kernel
def rounded(value: float, steps_per_unit: int) -> float:
    return np.rint(value * steps_per_unit) / steps_per_unit


def one_of(words: tuple[str, ...]) -> Reader:
    by_value: dict[float, str] = dict(enumerate(words))
    return by_value.__getitem__


def text(write: Callable[[int], Any]) -> Reader:
    """For a code that comes again and again, such as an address."""
    return functools.lru_cache(1024)(lambda value: write(int(value)))


class Legend:
    """Each field's key and reader, by its number. Several fields may have the same key."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.readers: list[Reader] = []

    def add(self, key: str, reader: Reader) -> int:
        self.keys.append(key)
        self.readers.append(reader)
        return len(self.keys) - 1

    @functools.cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.keys, object), np.array(self.readers, object)

    def items(self, records: Array) -> Iterator[Iterator[tuple[str, Any]]]:
        """Each record's keys and values. Read each to its end before the next."""
        counts = records["field_count"]
        used = np.arange(records["fields"].shape[1]) < counts[:, None]
        fields = records["fields"][used]
        keys, readers = (array.take(fields).tolist() for array in self._arrays)
        # A kernel's division may be wrong in its last bit, which would print as 17 digits.
        values = records["values"][used]
        values = np.where(values == np.rint(values), values, values.round(DECIMALS)).tolist()
        pairs = zip(keys, map(operator.call, readers, values), strict=True)
        return (islice(pairs, count) for count in counts.tolist())
