"""A hash table of records for kernels, which evicts the least recently used when it is full.

Row 0 is the blank record, which a missing key finds and a new key starts from.
"""

import numpy as np

from coherer_core.kernels import Array, kernel

INDEX = np.dtype(
    [
        ("used", "i8"),  # the number of the row's last claim, or 0 if free. Row 0 counts claims.
        ("key", "i4"),
        ("first", "i2"),  # the first row in the chain of the keys that hash to this row
        ("next", "i2"),  # the next row in the chain that this row's own key is in
    ]
)


class LruTable:
    """The table's arrays. Kernels look a key up in `index`, and find its record in `rows`."""

    def __init__(self, blank: Array, capacity: int) -> None:
        self.index: Array = np.zeros(capacity + 1, INDEX)
        self.rows: Array = np.zeros(capacity + 1, blank.dtype)
        self.rows[:1] = blank

    def in_use(self) -> Array:
        """Return the numbers of the rows in use, with the least recently used first."""
        used = self.index["used"][1:]
        (rows,) = used.nonzero()
        return rows[used[rows].argsort()] + 1

    def remove(self, rows: Array) -> None:
        self.index["used"][rows] = 0


@kernel
def find(index: Array, key: int) -> int:
    """Return the key's row, or 0 if the table does not have the key."""
    row = index[key % len(index)].first
    while row and not (index[row].key == key and index[row].used):
        row = index[row].next
    return row


@kernel
def claim(index: Array, key: int) -> tuple[int, bool]:
    """Return the key's row, and whether the row is new. The caller must blank a new row."""
    row = find(index, key)
    new = row == 0
    if new:
        row = 1
        for other in range(2, len(index)):
            if index[row].used == 0:
                break
            if index[other].used < index[row].used:
                row = other
        # Unlink the row from its old key's chain, if any, and put it at the head of the new key's.
        chain = index[index[row].key % len(index)]
        if chain.first == row:
            chain.first = index[row].next
        before = chain.first
        while before:
            if index[before].next == row:
                index[before].next = index[row].next
            before = index[before].next
        chain = index[key % len(index)]
        index[row].key, index[row].next, chain.first = key, chain.first, row
    index[0].used += 1
    index[row].used = index[0].used
    return row, new
