"""Damage one page of an SQLite file. The layout is that of sqlite.org/fileformat.html."""

import contextlib
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path

PAGE_BYTES = 4096
TABLE_LEAF = 13  # a page's first byte
INTERIOR_HEADER = struct.Struct(">3xH3xI")  # its number of cells, and its rightmost child


def _leaves(data: bytearray, number: int) -> Iterator[slice]:
    """Yield the byte range of each leaf of the table b-tree under this page."""
    where = slice((number - 1) * PAGE_BYTES, number * PAGE_BYTES)
    page = data[where]
    if page[0] == TABLE_LEAF:
        yield where
        return
    count, rightmost = INTERIOR_HEADER.unpack_from(page)
    for cell in struct.unpack_from(f">{count}H", page, INTERIOR_HEADER.size):
        yield from _leaves(data, int.from_bytes(page[cell : cell + 4]))
    yield from _leaves(data, rightmost)


def zero_page(path: Path, table: str, value: bytes) -> None:
    """Zero the table's last leaf that holds this value. No process may have the file open."""
    with contextlib.closing(sqlite3.connect(path, timeout=60)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # The log would keep the page intact.
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        (root,) = db.execute(query, (table,)).fetchone()
    data = bytearray(path.read_bytes())
    *_, leaf = (leaf for leaf in _leaves(data, root) if value in data[leaf])
    data[leaf] = bytes(PAGE_BYTES)
    path.write_bytes(data)
