"""The ledger's database. A transaction holds totals, gaps, the spill's index and the outbox."""

import contextlib
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgspec

from coherer_core.buckets import Span
from coherer_core.errors import InputError
from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.kinds import PARTITIONS, AnyRecord, GapRecord, Report
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import MAX_LINEAGE, Start
from coherer_core.uplink.status import Status
from coherer_node.outbox import rows as outbox
from coherer_node.outbox.remote import Remote
from coherer_node.outbox.table import last_seq
from coherer_node.state import interim
from coherer_node.state.salvage import copy_readable
from coherer_queues.queue.segments import Segment, WriteBudget

log = logging.getLogger(__name__)

# What takes a ledger to each version from the one before.
MIGRATIONS = (
    f"""
    CREATE TABLE checkpoint (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
    CREATE TABLE gaps (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE segments (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
    {outbox.SCHEMA}
    """,
    "CREATE TABLE starts (id INTEGER PRIMARY KEY, record TEXT NOT NULL);",
)
VERSION = len(MIGRATIONS)
BALLAST_BYTES = 1 << 20
MAX_GAPS = 20_000  # about 7 MB. Past this, the oldest tenth is merged, with its totals exact.
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Moment(NamedTuple):
    """One instant by two clocks. The uptime measures a stretch in which the wall clock was set."""

    wall_ns: int
    uptime_ns: int


class Checkpoint(msgspec.Struct):
    status: Status = msgspec.field(default_factory=Status)
    runs: dict[str, int] = {}
    taken: tuple[str, int] = ("", 0)  # the last run, and its batches that are accounted for
    wear: WriteBudget = msgspec.field(default_factory=WriteBudget)
    next_gap: int = 1
    # A new database is a new life, whose sequence numbers central does not take for repeats.
    life: str = msgspec.field(default_factory=lambda: os.urandom(8).hex())
    number: int = 0  # of this commit
    remote: Remote = msgspec.field(default_factory=Remote)
    start: str = ""  # of the supervisor that made it
    missions: dict[int, str] = {}
    covered_ns: int = 0  # the capture time up to which samples are accounted for
    running_ns: int | None = None  # a clock that goes only while the node runs
    boot: str = ""
    uptime_ns: int = 0
    accounted_to: Moment | None = None  # from which a crash leaves time to count as `down`
    unmeasured: Span | None = None  # the counted part of an outage, until the wall clock is set
    # For the next start, if this one crashes. Together with the outbox they add up to the totals.
    open_records: list[AnyRecord] = []
    in_memory: list[Report] | None = None  # None in version 1, which had these two instead:
    reported: Totals = msgspec.field(default_factory=Totals)
    first_open_gap: int = 1


@dataclass
class Changes:
    """Rows to write, by id. None deletes one."""

    gaps: dict[int, Gap] = field(default_factory=dict)
    segments: dict[int, Segment | None] = field(default_factory=dict)
    records: list[AnyRecord] = field(default_factory=list)  # for the outbox
    starts: list[Start] = field(default_factory=list)  # to add to the lineage

    def then(self, later: "Changes") -> "Changes":
        return Changes(
            self.gaps | later.gaps,
            self.segments | later.segments,
            self.records + later.records,
            self.starts + later.starts,
        )


def _text(record: object) -> str:
    return msgspec.json.encode(record).decode()


def _migrate(db: sqlite3.Connection, version: int) -> None:
    if version < VERSION:
        steps = "".join(MIGRATIONS[version:])
        db.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in DAMAGED or isinstance(error, msgspec.DecodeError)


class Store:
    """Raises OSError or sqlite3.Error where the disk fails."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._path, self._ballast = folder / "ledger.db", folder / "ballast"
        self._open(read_only)

    def _open(self, read_only: bool) -> None:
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
                _migrate(self._db, version)
        except BaseException:
            self.close()
            raise

    def synced(self) -> Checkpoint:
        """Of the last commit, which a power cut does not undo."""
        row = self._db.execute("SELECT record FROM checkpoint").fetchone()
        return msgspec.json.decode(row[0], type=Checkpoint) if row else Checkpoint()

    def checkpoint(self) -> Checkpoint:
        """The latest: the last commit's, or an interim one that follows it."""
        # In this order, so that a commit between the two reads cannot make it seem to go back.
        found, synced = interim.read(self._path.parent), self.synced()
        if found is None or found[0] != synced.number:
            return synced
        later = msgspec.json.decode(found[1], type=Checkpoint)
        return later if later.life == synced.life else synced

    def note(self, checkpoint: Checkpoint, follows: int) -> None:
        """Keep an interim checkpoint. No row may have changed since the commit that it follows."""
        interim.write(self._path.parent, follows, msgspec.json.encode(checkpoint))

    def segments(self) -> list[Segment]:
        rows = self._db.execute("SELECT record FROM segments ORDER BY id")
        return [msgspec.json.decode(record, type=Segment) for (record,) in rows]

    def lineage(self) -> list[Start]:
        rows = self._db.execute("SELECT record FROM starts ORDER BY id")
        return [msgspec.json.decode(record, type=Start) for (record,) in rows]

    def last_seq(self) -> int:
        return last_seq(self._db)

    def snapshot(self, synced: bool = False) -> tuple[Status, list[Gap]]:
        """The status and the gaps of one moment."""
        with self._db:
            self._db.execute("BEGIN")
            status = (self.synced() if synced else self.checkpoint()).status
            rows = self._db.execute("SELECT record FROM gaps ORDER BY id")
            return status, [msgspec.json.decode(record, type=Gap) for (record,) in rows]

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
                for start in changes.starts:
                    added = self._db.execute("INSERT INTO starts VALUES (NULL, ?)", (_text(start),))
                    oldest = (added.lastrowid or 0) - MAX_LINEAGE
                    self._db.execute("DELETE FROM starts WHERE id <= ?", (oldest,))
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
        merged: dict[tuple[object, ...], Gap] = {}
        for _, record in rows:
            gap = msgspec.json.decode(record, type=Gap)
            merge_into(merged, gap, gap.cause)
        self._db.execute("DELETE FROM gaps WHERE id <= ?", (rows[-1][0],))
        for (number, _), gap in zip(rows, merged.values(), strict=False):
            self._put("gaps", number, gap)

    def salvage(self) -> None:
        """Write the ledger anew from what can be read. A copy stays, as damaged-ledger.db."""
        draft = self._path.with_name("draft.db")
        draft.unlink(missing_ok=True)
        try:
            with contextlib.closing(sqlite3.connect(draft)) as new:
                _migrate(new, 0)
                with new:
                    lost = copy_readable(self._db, new, time.time_ns())
                self.close()  # closing the copy's descriptor would drop SQLite's locks
                try:
                    shutil.copyfile(self._path, self._path.with_name("damaged-ledger.db"))
                finally:
                    self._open(read_only=False)
                new.backup(self._db)  # in one transaction
        finally:
            draft.unlink(missing_ok=True)
        self._db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        log.warning(
            "the ledger in %s had a damaged page, and is mended; up to %d waiting records are lost",
            self._path.parent, lost,
        )  # fmt: skip

    def add_ballast(self) -> None:
        try:
            if not self._ballast.exists():
                # Random, so that no file system compresses it.
                self._ballast.write_bytes(os.urandom(BALLAST_BYTES))
        except OSError:
            self.drop_ballast()

    def drop_ballast(self) -> None:
        with contextlib.suppress(OSError):
            self._ballast.unlink()

    def close(self) -> None:
        self._db.close()


def _exercise(folder: Path, records: list[AnyRecord]) -> None:
    with contextlib.closing(Store(folder)) as store:
        try:
            store.snapshot()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            store.salvage()
        store.segments()
        store.lineage()
        checkpoint = store.checkpoint()
        checkpoint.open_records += records
        store.commit(checkpoint, Changes())
        store.add_ballast()


def prepare(folder: Path) -> None:
    """Make sure that the folder's ledger can be read and written. A damaged one is moved aside."""
    records: list[AnyRecord] = []
    try:
        _exercise(folder, records)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        if is_damage(error):
            log.warning(
                "the ledger in %s is damaged (%s); it is now damaged-ledger.db", folder, error
            )
            for path in folder.glob("ledger.db*"):
                path.replace(folder / f"damaged-{path.name}")
            now_ns = time.time_ns()
            gap = Gap(  # of a count that no one knows
                kind="outbox", policy="damaged-ledger", frame_class=",".join(PARTITIONS), count=0,
                from_ns=now_ns, to_ns=now_ns, approximate=True,
            )  # fmt: skip
            records.append(GapRecord.of(gap))
        else:
            (folder / "ballast").unlink(missing_ok=True)
        _exercise(folder, records)
