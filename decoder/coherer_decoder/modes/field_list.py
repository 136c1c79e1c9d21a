"""Lists of fields that a kernel can write, and how they become JSON's keys and values.

A list is three columns of a record: the count of fields, each field's number, and each field's
value as a float64. Text is held as its code, and a set of words as flags.
"""

import functools
import math
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.columns import Column, FieldLists, Kinds, concatenated, merged
from coherer_decoder.modes.codes import Fields

Converter = Callable[[float], Any]  # from a value in a list to its value in JSON
NUMBER_TYPES = int, float, bool  # the converters whose work NumPy can do
MANY_VALUES = 400  # Fewer values would not repay the cost of NumPy's calls.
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
    def _arrays(self) -> tuple[Array, Array, Array]:
        """Return each field's key, its converter, and that converter's place in NUMBER_TYPES."""
        places = np.array([(*NUMBER_TYPES, each).index(each) for each in self.converters], np.int8)
        return np.array(self.keys, object), np.array(self.converters, object), places

    def lists(self, records: Array) -> FieldLists:
        """Convert all the records' values. If they are many, NumPy converts the plain numbers."""
        (_, converters, places), (fields, values) = self._arrays, _flattened(records)
        converted, rest = np.empty(len(fields), object), np.arange(len(fields))
        if len(fields) >= MANY_VALUES:
            places = places.take(fields)
            *plain, rest = ((places == n).nonzero()[0] for n in range(len(NUMBER_TYPES) + 1))
            for chosen, number_type in zip(plain, NUMBER_TYPES, strict=True):
                converted[chosen] = values.take(chosen).astype(number_type)
        calls = converters.take(fields.take(rest)).tolist(), values.take(rest).tolist()
        converted[rest] = np.fromiter(map(operator.call, *calls), object, len(rest))
        return FieldLists(tuple(self.keys), records["field_count"], fields, converted)

    def dicts(self, records: Array, first: list[Fields] | None = None) -> list[Fields]:
        """Return a dict of each record's fields. If `first` is given, its dicts are extended."""
        dicts = [{} for _ in range(len(records))] if first is None else first
        _, counts, fields, values = self.lists(records)
        owners, keys = np.fromiter(dicts, object, len(dicts)).repeat(counts), self._arrays[0]
        # A deque of no length runs the loop in C.
        deque(map(operator.setitem, owners.flat, keys.take(fields).flat, values.flat), 0)
        return dicts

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
        if kind in NUMBER_TYPES:
            return values.astype(kind)
        codes, which = np.unique(values, return_inverse=True)
        converted = np.fromiter(map(convert, codes.tolist()), object, len(codes))[which]
        return np.fromiter(map(list, converted), object, len(which)) if kind is list else converted


def by_field(records: Array, places: Array) -> Array:
    """Return a matrix of values with a column for each record, and NaN where it lacks the field.

    `places` gives the matrix's row for each field's number.
    """
    fields, values = _flattened(records)
    matrix = np.full((places.max() + 1, len(records)), np.nan)
    matrix[places.take(fields), np.arange(len(records)).repeat(records["field_count"])] = values
    return matrix


def _flattened(records: Array) -> tuple[Array, Array]:
    """Return the numbers and the values of all the records' fields, in order."""
    used = np.arange(records["fields"].shape[1]) < records["field_count"][:, None]
    values = records["values"][used]
    # A kernel's division may be wrong in its last bit, which would print as 17 digits.
    rounded = np.where(values == np.rint(values), values, values.round(DECIMALS))
    return records["fields"][used], rounded
