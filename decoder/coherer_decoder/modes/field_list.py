"""Lists of fields that a kernel can write, and how they become JSON's keys and values.

A list is three columns of a record: the count of fields, each field's number, and each field's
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

Converter = Callable[[float], Any]  # from a value in a list to its value in JSON
DECIMALS = 6  # No field has more decimal places.


def columns(max_fields: int) -> list[tuple[Any, ...]]:
    """Return the NumPy columns that give a record a list of fields."""
    return [("field_count", "i1"), ("fields", "i1", max_fields), ("values", "f8", max_fields)]


@kernel
def put(record: Record, field: int, value: float) -> None:
    """Add a field, unless its value is NaN, which means that it is not available."""
    if not math.isnan(value):
        record.fields[record.field_count] = field
        record.values[record.field_count] = value
        record.field_count += 1


@kernel
def get(record: Record, field: int) -> float:
    """Return a field's value, or NaN if the record does not have the field."""
    for n in range(record.field_count):
        if record.fields[n] == field:
            return record.values[n]
    return math.nan


@kernel
def rounded(value: float, steps_per_unit: int) -> float:
    return np.rint(value * steps_per_unit) / steps_per_unit


def one_of(words: tuple[str, ...]) -> Converter:
    """Return a converter that takes a value as an index into `words`."""
    by_value: dict[float, str] = dict(enumerate(words))
    return by_value.__getitem__


def cached(convert: Callable[[int], Any]) -> Converter:
    """Return a converter that caches its results, for a code that recurs, such as an address."""
    return functools.lru_cache(1024)(lambda value: convert(int(value)))


class Schema:
    """Each field's JSON key and converter, by its number. Several fields may have the same key."""

    def __init__(self) -> None:
        self.keys: list[str] = []
        self.converters: list[Converter] = []

    def add(self, key: str, converter: Converter) -> int:
        """Declare a field, and return its number."""
        self.keys.append(key)
        self.converters.append(converter)
        return len(self.keys) - 1

    @functools.cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.keys, object), np.array(self.converters, object)

    def items(self, records: Array) -> Iterator[Iterator[tuple[str, Any]]]:
        """Yield an iterator of each record's keys and values. Exhaust each before the next."""
        counts = records["field_count"]
        used = np.arange(records["fields"].shape[1]) < counts[:, None]
        fields = records["fields"][used]
        keys, converters = (array.take(fields).tolist() for array in self._arrays)
        # A kernel's division may be wrong in its last bit, which would print as 17 digits.
        values = records["values"][used]
        values = np.where(values == np.rint(values), values, values.round(DECIMALS)).tolist()
        pairs = zip(keys, map(operator.call, converters, values), strict=True)
        return (islice(pairs, count) for count in counts.tolist())
