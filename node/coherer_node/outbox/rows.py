"""How the outbox is stored, and what it hands to a reader."""

from typing import Any, NamedTuple

import msgspec

from coherer_core.records.kinds import AnyRecord

SCHEMA = """
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, part TEXT NOT NULL, clock_s REAL NOT NULL,
    readers TEXT NOT NULL, size INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE INDEX outbox_by_part ON outbox (part, seq);
CREATE TABLE outbox_state (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
"""
ROW_BYTES = 70  # of a row and its index entry, beside the record
CENTRAL = "central"  # the reader that may ask for records again

read_record = msgspec.json.Decoder(AnyRecord).decode


class State(msgspec.Struct):
    clock_s: float = 0.0
    sizes: dict[str, int] = {}  # of the rows that a reader still waits for, by partition
    lost: dict[str, int] = {}
    cursor: dict[str, int] = {}
    handed: dict[str, int] = {}
    swept: int = 0  # the last row that thinning has seen
    sweep_thinned: int = 0
    rest_until_s: float = 0.0
    done: int = 0  # every reader has the rows up to here
    kept: dict[str, int] = {}  # the size of those that are still here, by partition
    # For each partition, the last row that central acknowledged and that is gone, and its time.
    # None in a state of version 1, which kept no such row.
    forgot: dict[str, tuple[int, int]] | None = None
    missing: tuple[int, int] = (0, 0)  # rows whose absence a gap record has told of


class Row(NamedTuple):
    seq: int
    clock_s: float
    readers: str  # that have yet to get it
    size: int
    record: Any


class RecordBatch(NamedTuple):
    """All of a reader's rows after `after`, up to the last that is here. One start wrote them."""

    writer: str
    after: int
    records: list[tuple[int, msgspec.Raw]]


class Receipt(NamedTuple):
    """What a reader has said, since the node started."""

    cursor: int | None = None
    newest_ns: int | None = None  # that the rows up to the cursor reach
