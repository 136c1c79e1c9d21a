"""Keep the messages that wait for a public database, in a table of the outbox with its own cursor.

These rows are never thinned, merged or expired, and other readers do not wait for them. A row
leaves only in the transaction that counts it as sent, refused, withheld or given up.
"""

import sqlite3
from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from coherer_core.uplink.status import Submissions

SCHEMA = "CREATE TABLE submissions (seq INTEGER PRIMARY KEY, record BLOB NOT NULL);"
BATCH_ROWS = 200  # the rows that the sender holds. More make each commit read more.


class Submission(msgspec.Struct, frozen=True):
    """One message's form, as it is stored."""

    form: dict[str, str]
    # For live samples: the boot's id, and its start by the clock that timed the message.
    boot: tuple[str, int] | None = None


class Outcome(NamedTuple):
    """The end of one message. `seq` is None if the message never had a row."""

    kind: Literal["sent", "refused", "withheld", "given up"]
    seq: int | None = None
    cause: str = ""


class _Cycle:
    """One transaction's changes to the table, with the counts that follow from them."""

    def __init__(self, db: sqlite3.Connection, before: Submissions) -> None:
        self._db = db
        self.counts = msgspec.structs.replace(before, withheld=dict(before.withheld))

    def recount(self) -> None:
        """Measure the table. Rows that went with a damaged page count as given up."""
        query = "SELECT count(*), coalesce(sum(length(record)), 0) FROM submissions"
        counts, (rows, size) = self.counts, self._db.execute(query).fetchone()
        counts.given_up += max(counts.waiting - rows, 0)
        counts.waiting, counts.waiting_bytes = rows, size

    def add(self, submission: Submission) -> None:
        counts, data = self.counts, msgspec.json.encode(submission)
        counts.last_seq += 1
        counts.waiting += 1
        counts.waiting_bytes += len(data)
        self._db.execute("INSERT INTO submissions VALUES (?, ?)", (counts.last_seq, data))

    def settle(self, outcome: Outcome) -> None:
        counts, (kind, seq, cause) = self.counts, outcome
        if seq is not None:
            query = "SELECT length(record) FROM submissions WHERE seq = ?"
            if not (row := self._db.execute(query, (seq,)).fetchone()):
                return  # It was given up while it was being sent.
            self._db.execute("DELETE FROM submissions WHERE seq = ?", (seq,))
            counts.waiting -= 1
            counts.waiting_bytes -= row[0]
        counts.sent += kind == "sent"
        counts.given_up += kind == "given up"
        if kind == "refused":
            counts.refused, counts.last_refusal = counts.refused + 1, cause
        elif kind == "withheld":
            counts.withheld[cause] = counts.withheld.get(cause, 0) + 1

    def shrink(self, max_bytes: int) -> None:
        """Give up the oldest rows until the table is within its limit."""
        while self.counts.waiting_bytes > max_bytes:
            if (
                oldest := self._db.execute("SELECT min(seq) FROM submissions").fetchone()[0]
            ) is None:
                return
            self.settle(Outcome("given up", oldest))

    def first_rows(self) -> dict[int, Submission]:
        """Return the oldest rows. A damaged row is given up."""
        query, rows = "SELECT seq, record FROM submissions ORDER BY seq LIMIT ?", {}
        for seq, data in self._db.execute(query, (BATCH_ROWS,)).fetchall():
            try:
                rows[seq] = msgspec.json.decode(data, type=Submission)
            except (ValueError, TypeError):
                self.settle(Outcome("given up", seq))
        return rows


def cycle(
    db: sqlite3.Connection, before: Submissions, changes: Sequence[Submission | Outcome],
    max_bytes: int, recounts: bool = False,
) -> tuple[Submissions, dict[int, Submission]]:  # fmt: skip
    """Apply changes in the caller's transaction. Return the new counts, and the rows to send."""
    table = _Cycle(db, before)
    if recounts:
        table.recount()
    for change in changes:
        if isinstance(change, Submission):
            table.add(change)
        else:
            table.settle(change)
    table.shrink(max_bytes)
    rows = table.first_rows()
    return table.counts, rows
