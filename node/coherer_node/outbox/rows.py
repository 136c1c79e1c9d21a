"""The outbox's SQLite tables, its saved state, and the batches that it hands to readers."""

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
ROW_BYTES = 70  # the overhead of a row and its index entry, beyond the record itself
CENTRAL = "central"  # the only reader that may ask for records again

read_record = msgspec.json.Decoder(AnyRecord).decode


class OutboxState(msgspec.Struct):
    """The outbox's bookkeeping. It is saved as JSON in the same transaction as the rows."""

    clock_s: float = 0.0  # the node's running time, by which rows age
    sizes: dict[str, int] = {}  # the bytes of the rows that a reader still waits for, by partition
    lost: dict[str, int] = {}  # the items given up, by partition
    cursor: dict[str, int] = {}  # the last row that each reader has acknowledged
    handed: dict[str, int] = {}  # the last row that each reader has been handed
    swept: int = 0  # the last row that the present thinning sweep has examined
    sweep_thinned: int = 0  # the points that this sweep has dropped
    rest_until_s: float = 0.0  # the running time before which no sweep starts
    done: int = 0  # every reader has acknowledged the rows up to this one
    # The bytes of the acknowledged rows that are still kept, by partition.
    kept: dict[str, int] = {}
    # For each partition, the sequence number and the capture time of the last row that central
    # acknowledged and that has been deleted. None in a version 1 state, which kept no such rows.
    forgot: dict[str, tuple[int, int]] | None = None
    missing: tuple[int, int] = (0, 0)  # the range of rows that a gap record has reported as missing


class Row(NamedTuple):
    """One row of the outbox, with its record decoded."""

    seq: int
    clock_s: float
    readers: str  # the readers that have yet to get the row, separated by commas
    size: int
    record: Any


class RecordBatch(NamedTuple):
    """A reader's next records: all from `after` to the last that the batch holds.

    One decoder process wrote them all, and `writer` is its id.
    """

    writer: str
    after: int
    records: list[tuple[int, msgspec.Raw]]
    is_urgent: bool = False  # it holds an event, or more records wait behind it


class Receipt(NamedTuple):
    """A reader's latest acknowledgement. It is empty until the first since the node started."""

    cursor: int | None = None
    newest_ns: int | None = None  # the capture time that the rows up to the cursor reach
