"""The ledger's database. A transaction holds totals, gaps, the spill's index and the outbox."""

import contextlib
import logging
import os
import secrets
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from coherer_node.outbox import table as outbox
from coherer_node.outbox.remote import Remote
from coherer_queues.errors import InputError
from coherer_queues.gaps import Gap, merge_into
from coherer_queues.ledger import Totals
from coherer_queues.records import AnyRecord
from coherer_queues.reports import Status
from coherer_queues.spill import Segment, Wear

log = logging.getLogger(__name__)

VERSION = 1
SCHEMA = f"""
BEGIN;
CREATE TABLE checkpoint (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
CREATE TABLE gaps (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE segments (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
{outbox.SCHEMA}
PRAGMA user_version = {VERSION};
COMMIT;
"""
BALLAST_BYTES = 1 << 20
MAX_GAPS = 20_000  # about 7 MB. Past this, the oldest tenth is merged, with its totals exact.
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Checkpoint(msgspec.Struct):
    status: Status = msgspec.field(default_factory=Status)
    runs: dict[str, int] = {}
    wear: Wear = msgspec.field(default_factory=Wear)
    next_gap: int = 1
    first_open_gap: int = 1  # those before it have gone to the outbox
    # A new database is a new life, whose sequence numbers central does not take for repeats.
    life: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    number: int = 0  # of this commit
    reported: Totals = msgspec.field(default_factory=Totals)
    remote: Remote = msgspec.field(default_factory=Remote)
    start: str = ""  # of the node that made it


@dataclass
class Changes:
    """Rows to write, by id. None deletes one."""

    gaps: dict[int, Gap] = field(default_factory=dict)
    segments: dict[int, Segment | None] = field(default_factory=dict)
    records: list[AnyRecord] = field(default_factory=list)  # for the outbox

    def then(self, later: "Changes") -> "Changes":
        return Changes(
            self.gaps | later.gaps, self.segments | later.segments, self.records + later.records
        )


def _text(record: object) -> str:
    return msgspec.json.encode(record).decode()


class Store:
    """Raises OSError or sqlite3.Error where the disk fails."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._path, self._ballast = folder / "ledger.db", folder / "ballast"
        address = f"{self._path.absolute().as_uri()}?mode={'ro' if read_only else 'rwc'}"
        self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
        try:
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > VERSION:
                raise InputError(
                    f"{self._path} is from a newer coherer; upgrade, or give another --state"
                )
            if not read_only:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
                # Fold the log back early, so that the ballast is enough for it.
                self._db.execute(f"PRAGMA wal_autocheckpoint = {BALLAST_BYTES // 4096 // 4}")
                if version == 0:
                    self._db.executescript(SCHEMA)
        except BaseException:
            self.close()
            raise

    def checkpoint(self) -> Checkpoint:
        row = self._db.execute("SELECT record FROM checkpoint").fetchone()
        return msgspec.json.decode(row[0], type=Checkpoint) if row else Checkpoint()

    def segments(self) -> list[Segment]:
        rows = self._db.execute("SELECT record FROM segments ORDER BY id")
        return [msgspec.json.decode(record, type=Segment) for (record,) in rows]

    def snapshot(self) -> tuple[Status, list[Gap]]:
        """The status and the gaps of one commit."""
        with self._db:
            self._db.execute("BEGIN")
            rows = self._db.execute("SELECT record FROM gaps ORDER BY id")
            return self.checkpoint().status, [
                msgspec.json.decode(record, type=Gap) for (record,) in rows
            ]

    def open_gaps(self, first: int) -> dict[int, Gap]:
        rows = self._db.execute("SELECT id, record FROM gaps WHERE id >= ?", (first,))
        return {number: msgspec.json.decode(record, type=Gap) for number, record in rows}

    def commit(
        self,
        checkpoint: Checkpoint,
        changes: Changes,
        also: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> None:
        """`also` runs first, in the same transaction."""
        try:
            with self._db:
                self._db.execute("BEGIN")
                also(self._db)
                self._db.execute("REPLACE INTO checkpoint VALUES (1, ?)", (_text(checkpoint),))
                for table, rows in (("gaps", changes.gaps), ("segments", changes.segments)):
                    for number, record in rows.items():
                        self._put(table, number, record)
                if changes.gaps:
                    self._merge_old_gaps()
        except sqlite3.Error:
            self.drop_ballast()
            raise

    def _put(self, table: str, number: int, record: object) -> None:
        if record is None:
            self._db.execute(f"DELETE FROM {table} WHERE id = ?", (number,))
        else:
            self._db.execute(f"REPLACE INTO {table} VALUES (?, ?)", (number, _text(record)))

    def _merge_old_gaps(self) -> None:
        if self._db.execute("SELECT count(*) FROM gaps").fetchone()[0] <= MAX_GAPS:
            return
        rows = self._db.execute(
            "SELECT id, record FROM gaps ORDER BY id LIMIT ?", (MAX_GAPS // 10,)
        ).fetchall()
        merged: dict[tuple[str, ...], Gap] = {}
        for _, record in rows:
            merge_into(
                merged, msgspec.structs.replace(msgspec.json.decode(record, type=Gap), run="")
            )
        self._db.execute("DELETE FROM gaps WHERE id <= ?", (rows[-1][0],))
        for (number, _), gap in zip(rows, merged.values(), strict=False):
            self._put("gaps", number, gap)

    def add_ballast(self) -> None:
        try:
            if not self._ballast.exists():
                self._ballast.write_bytes(
                    os.urandom(BALLAST_BYTES)
                )  # so that no file system compresses it
        except OSError:
            self.drop_ballast()

    def drop_ballast(self) -> None:
        with contextlib.suppress(OSError):
            self._ballast.unlink()

    def close(self) -> None:
        self._db.close()


def _exercise(folder: Path) -> None:
    with contextlib.closing(Store(folder)) as store:
        store.segments()
        store.snapshot()
        store.commit(store.checkpoint(), Changes())
        store.add_ballast()


def prepare(folder: Path) -> None:
    """Make sure that the folder's ledger can be read and written. A damaged one is moved aside."""
    try:
        _exercise(folder)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        if (
            isinstance(error, sqlite3.Error)
            and getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGED
        ):
            (folder / "ballast").unlink(missing_ok=True)
        else:
            log.warning(
                "the ledger in %s is damaged (%s); it is now damaged-ledger.db", folder, error
            )
            for path in folder.glob("ledger.db*"):
                path.replace(folder / f"damaged-{path.name}")
        _exercise(folder)
