"""Records by key, for kernels: a hash table that forgets the least recently used when it is full.

Row 0 is the blank record, which a missing key finds and a new key starts from.
"""

from collections.abc import Iterator

import numpy as np

from coherer_core.kernels import Array, kernel

# `used` is when the row was last claimed, or 0 if it is free. Row 0's counts the claims. `first`
# starts the chain of the keys that hash to this row, and `next` goes on with the row's own chain.
INDEX = np.dtype([("used", "i8"), ("key", "i4"), ("first", "i2"), ("next", "i2")])


class Table:
    def __init__(self, blank: Array, capacity: int) -> None:
        self.index: Array = np.zeros(capacity + 1, INDEX)
        self.rows: Array = np.zeros(capacity + 1, blank.dtype)
        self.rows[:1] = blank

    def __iter__(self) -> Iterator[int]:
        return iter(self.index["key"][self.in_use()].tolist())

    def in_use(self) -> Array:
        """The rows, with the least recently used first."""
        used = self.index["used"][1:]
        (rows,) = used.nonzero()
        return rows[used[rows].argsort()] + 1

    def forget(self, rows: Array) -> None:
        self.index["used"][rows] = 0


@kernel
def find(index: Array, key: int) -> int:
    row = index[key % len(index)].first
    while row and not (index[row].key == key and index[row].used):
        row = index[row].next
    return row


@kernel
def claim(index: Array, key: int) -> tuple[int, bool]:
    """The key's row, and whether it is new, in which case the caller must blank it."""
    row = find(index, key)
    new = row == 0
    if new:
        row = 1
        for other in range(2, len(index)):
            if index[row].used == 0:
                break
            if index[other].used < index[row].used:
                row = other
        # Take it out of its old key's chain, if it has had one, and put it at the head of the new.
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
