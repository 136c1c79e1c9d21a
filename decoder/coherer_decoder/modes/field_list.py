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
from coherer_decoder.columns import Column, Kinds, concatenated, merged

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
        self._kinds: list[type] = []

    def add(self, key: str, converter: Converter, kind: type = str) -> int:
        """Declare a field, and return its number. A converter that is a type is its own `kind`."""
        self._kinds.append(converter if isinstance(converter, type) else kind)
        self.keys.append(key)
        self.converters.append(converter)
        return len(self.keys) - 1

    @functools.cached_property
    def kinds(self) -> Kinds:
        return merged(*({key: kind} for key, kind in zip(self.keys, self._kinds, strict=True)))

    @functools.cached_property
    def _arrays(self) -> tuple[Array, Array]:
        return np.array(self.keys, object), np.array(self.converters, object)

    def items(self, records: Array) -> Iterator[Iterator[tuple[str, Any]]]:
        """Yield an iterator of each record's keys and values. Exhaust each before the next."""
        fields, values = _flattened(records)
        keys, converters = (array.take(fields).tolist() for array in self._arrays)
        pairs = zip(keys, map(operator.call, converters, values.tolist()), strict=True)
        return (islice(pairs, count) for count in records["field_count"].tolist())

    def columns(self, records: Array) -> dict[str, Column]:
        """Return a column for each key that any record has."""
        fields, values = _flattened(records)
        rows = np.repeat(np.arange(len(records)), records["field_count"])
        order, counts = np.argsort(fields, kind="stable"), np.bincount(fields)
        found: dict[str, list[Column]] = {}
        for field, chosen in enumerate(np.split(order, counts.cumsum()[:-1])):
            if len(chosen):
                column = Column(rows[chosen], self._convert(field, values[chosen]))
                found.setdefault(self.keys[field], []).append(column)
        return {key: concatenated(columns) for key, columns in found.items()}

    def _convert(self, field: int, values: Array) -> Array:
        """Convert one field's values. A code that recurs is converted once."""
        kind, convert = self.kinds[self.keys[field]], self.converters[field]
        if kind in (int, float, bool):
            return values.astype(kind)
        codes, which = np.unique(values, return_inverse=True)
        converted = np.fromiter(map(convert, codes.tolist()), object, len(codes))[which]
        return np.fromiter(map(list, converted), object, len(which)) if kind is list else converted


def _flattened(records: Array) -> tuple[Array, Array]:
    """Return the numbers and the values of all the records' fields, in order."""
    used = np.arange(records["fields"].shape[1]) < records["field_count"][:, None]
    values = records["values"][used]
    # A kernel's division may be wrong in its last bit, which would print as 17 digits.
    rounded = np.where(values == np.rint(values), values, values.round(DECIMALS))
    return records["fields"][used], rounded
