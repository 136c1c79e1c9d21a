"""A set-associative cache of fixed size, whose rows have a `key` and a `received_ns`."""

import numpy as np

from coherer_core.hashing import hash_index
from coherer_core.kernels import Array, kernel

WAYS = 8  # the rows in which a key may be. More evict fewer live keys, and take longer to search.


def new_cache(rows: int, *fields: tuple[str, str] | tuple[str, str, int]) -> Array:
    """Make a cache whose rows also have `fields`. An empty row has the key 0, so no key may be."""
    return np.zeros(rows, np.dtype([("key", "i8"), ("received_ns", "i8"), *fields], align=True))


@kernel
def row_for(table: Array, key: int) -> int:
    """Return the row that has the key, or else the empty or oldest row that the key may take."""
    first = hash_index(key, len(table) // WAYS) * WAYS
    oldest = first
    for row in range(first, first + WAYS):
        if table[row].key == key or table[row].key == 0:
            return row
        if table[row].received_ns < table[oldest].received_ns:
            oldest = row
    return oldest
