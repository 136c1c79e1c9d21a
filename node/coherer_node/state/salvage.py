"""Copy the readable rows of a ledger whose outbox or gap records have a damaged page."""

import contextlib
import sqlite3

import msgspec

from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import PARTITIONS, GapRecord
from coherer_node.outbox.backfill import note_forgotten
from coherer_node.outbox.rows import ROW_BYTES, OutboxState, read_record
from coherer_node.outbox.table import last_seq

WHOLE_TABLES = ("checkpoint", "segments", "starts")  # The ledger is useless if any is damaged.
# Unreadable rows that are already delivered are skipped this many at a time. More is faster, and
# gives up more good rows that a restored central might ask for again.
STRIDE = 256
INSERT = "INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?)"


def _copy_outbox(
    old: sqlite3.Connection, new: sqlite3.Connection, done: int, last: int
) -> list[range]:
    """Copy the outbox's rows up to `last`, and return the ranges of unreadable sequence numbers.

    Every uplink has acknowledged the rows up to `done`.
    """
    unread: list[range] = []
    seq = 1
    while seq <= last:
        with contextlib.suppress(sqlite3.DatabaseError):
            for row in old.execute("SELECT * FROM outbox WHERE seq >= ? ORDER BY seq", (seq,)):
                if row[0] < seq or row[0] > last:
                    raise sqlite3.DatabaseError("the rows are out of order")
                new.execute(INSERT, row)
                seq = row[0] + 1
            break
        following = seq + 1
        try:  # A scan reads one row ahead, so the row at which it failed may be intact.
            new.executemany(INSERT, old.execute("SELECT * FROM outbox WHERE seq = ?", (seq,)))
        except sqlite3.DatabaseError:
            following = max(min(seq + STRIDE, done + 1), following)
            joined = unread and unread[-1].stop == seq and seq != done + 1
            unread.append(range(unread.pop().start if joined else seq, following))
        seq = following
    return unread


def _time_near(db: sqlite3.Connection, where: str, seq: int) -> int | None:
    """Return the end time of the first report that the SQL condition selects."""
    query = f"SELECT record FROM outbox WHERE part = 'reports' AND {where} LIMIT 1"
    for (data,) in db.execute(query, (seq,)).fetchall():
        with contextlib.suppress(ValueError, TypeError):
            return read_record(data).to_ns
    return None


def copy_readable(old: sqlite3.Connection, new: sqlite3.Connection, now_ns: int) -> int:
    """Copy a damaged ledger into an empty one, and return the number of undelivered records lost.

    A gap record takes the place of each range of lost records.
    """
    for table in WHOLE_TABLES:
        new.executemany(f"INSERT INTO {table} VALUES (?, ?)", old.execute(f"SELECT * FROM {table}"))
    for table, order in ("gaps", "ASC"), ("submissions", "ASC"), ("submissions", "DESC"):
        with contextlib.suppress(sqlite3.DatabaseError):  # A scan ends at a damaged page.
            rows = old.execute(f"SELECT * FROM {table} ORDER BY 1 {order}")
            new.executemany(f"INSERT OR IGNORE INTO {table} VALUES (?, ?)", rows)
    state = OutboxState(
        forgot={}
    )  # If this stays, all is sent again, and central ignores the repeats.
    with contextlib.suppress(sqlite3.DatabaseError, ValueError):
        for (text,) in old.execute("SELECT record FROM outbox_state"):
            state = msgspec.json.decode(text, type=OutboxState)
    last = last_seq(old)
    lost = 0
    for seqs in _copy_outbox(old, new, state.done, last):
        before_ns = _time_near(new, "seq < ? ORDER BY seq DESC", seqs.start)
        to_ns = _time_near(new, "seq >= ? ORDER BY seq", seqs.stop) or now_ns
        if seqs.start <= state.done:
            for part in PARTITIONS if state.forgot is not None else ():
                note_forgotten(state, part, seqs[-1], to_ns)
            continue
        gap = Gap(
            kind="outbox", policy="damaged", frame_class=",".join(PARTITIONS), count=len(seqs),
            from_ns=min(before_ns or to_ns, to_ns), to_ns=to_ns, first_seq=seqs.start,
            last_seq=seqs[-1], approximate=True,
        )  # fmt: skip
        data = msgspec.json.encode(GapRecord.of(gap))
        new.execute(INSERT, (seqs[-1], "gaps", state.clock_s, "", len(data) + ROW_BYTES, data))
        lost += len(seqs)
    query = "SELECT part, sum(size) FROM outbox WHERE (seq <= ?) = ? GROUP BY part"
    state.kept, state.sizes = (dict(new.execute(query, (state.done, kept))) for kept in (1, 0))
    state.lost["damaged"] = state.lost.get("damaged", 0) + lost
    new.execute("INSERT INTO outbox_state VALUES (1, ?)", (msgspec.json.encode(state).decode(),))
    new.execute("DELETE FROM sqlite_sequence")
    new.execute("INSERT INTO sqlite_sequence VALUES ('outbox', ?)", (last,))
    return lost
