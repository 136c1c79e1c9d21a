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
from coherer_core.private_files import create_private
from coherer_core.records.gaps import Gap, merge_into
from coherer_core.records.kinds import PARTITIONS, AnyRecord, GapRecord, Report
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import MAX_DECODER_HISTORY, DecoderStart
from coherer_core.uplink.status import Status
from coherer_node.outbox import rows as outbox
from coherer_node.outbox import submissions
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.outbox.table import last_seq
from coherer_node.state import interim
from coherer_node.state.salvage import copy_readable
from coherer_queues.queue.segments import Segment, WriteBudget

log = logging.getLogger(__name__)

# Each script takes the database from one version to the next.
MIGRATIONS = (
    f"""
    CREATE TABLE checkpoint (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
    CREATE TABLE gaps (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
    CREATE TABLE segments (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
    {outbox.SCHEMA}
    """,
    "CREATE TABLE starts (id INTEGER PRIMARY KEY, record TEXT NOT NULL);",
    submissions.SCHEMA,
)
VERSION = len(MIGRATIONS)
BALLAST_BYTES = 1 << 20  # kept in reserve, so that commits go on when the disk fills
PAGE_BYTES = 4096
MAX_GAPS = 20_000  # about 7 MB. Past this, the oldest tenth is merged, with its totals exact.
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Moment(NamedTuple):
    """One instant by two clocks. The uptime still measures intervals if the wall clock is set."""

    wall_ns: int
    uptime_ns: int


class Checkpoint(msgspec.Struct):
    """The state from which the next decoder process carries on. It is stored as JSON."""

    status: Status = msgspec.field(default_factory=Status)
    # The frames accounted for, for each DSP stage that is not settled.
    produced_by_stage: dict[str, int] = msgspec.field(name="runs", default_factory=dict)
    # The latest DSP stage's id, and the number of its batches that are accounted for.
    batches_taken: tuple[str, int] = msgspec.field(name="taken", default=("", 0))
    wear: WriteBudget = msgspec.field(default_factory=WriteBudget)
    next_gap: int = 1  # the row id for the next gap record
    # A new database has a new id, so that central does not take its records for repeats.
    ledger_id: str = msgspec.field(name="life", default_factory=lambda: os.urandom(8).hex())
    number: int = 0  # of this checkpoint
    remote: RemoteCommands = msgspec.field(default_factory=RemoteCommands)  # central's commands
    # This tells a restart of the decoder stage alone from a restart of the whole node.
    supervisor_id: str = msgspec.field(name="start", default="")
    missions: dict[int, str] = {}
    covered_ns: int = 0  # the capture time up to which samples are accounted for
    running_ns: int | None = None  # the node's total running time
    boot_id: str = msgspec.field(name="boot", default="")  # the operating system's
    uptime_ns: int = 0
    accounted_to: Moment | None = None  # After a crash, the time from here counts as `down`.
    unmeasured: Span | None = None  # the counted part of an outage, until the wall clock is set
    # The next process sends these if this one crashes. With the outbox, they add up to the totals.
    open_records: list[AnyRecord] = []
    in_memory: list[Report] | None = None  # frames that a crash would leave unknown
    # Version 1 had these two fields in place of the two above. Only migration.py reads them.
    v1_reported: Totals = msgspec.field(name="reported", default_factory=Totals)
    v1_first_open_gap: int = msgspec.field(name="first_open_gap", default=1)


@dataclass
class Changes:
    """The rows that a commit writes. Gaps and segments are by row id, and None deletes the row."""

    gaps: dict[int, Gap] = field(default_factory=dict)
    segments: dict[int, Segment | None] = field(default_factory=dict)
    records: list[AnyRecord] = field(default_factory=list)  # for the outbox
    decoder_starts: list[DecoderStart] = field(
        default_factory=list
    )  # to add to the decoder history

    def then(self, later: "Changes") -> "Changes":
        """Return these changes followed by `later`, as one commit."""
        return Changes(
            self.gaps | later.gaps,
            self.segments | later.segments,
            self.records + later.records,
            self.decoder_starts + later.decoder_starts,
        )


def _text(record: object) -> str:
    return msgspec.json.encode(record).decode()


def _migrate(db: sqlite3.Connection, version: int) -> None:
    if version < VERSION:
        steps = "".join(MIGRATIONS[version:])
        db.executescript(f"BEGIN; {steps} PRAGMA user_version = {VERSION}; COMMIT;")


def is_damage(error: Exception) -> bool:
    """Return whether the error shows a corrupt database, as opposed to a failing disk."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in DAMAGED or isinstance(error, msgspec.DecodeError)


class Store:
    """A connection to `ledger.db`. Its methods raise OSError or sqlite3.Error if the disk fails."""

    def __init__(self, folder: Path, read_only: bool = False) -> None:
        self._path, self._ballast = folder / "ledger.db", folder / "ballast"
        self._open(read_only)

    def _open(self, read_only: bool) -> None:
        if not read_only:
            create_private(self._path)  # SQLite gives its -wal and -shm files the same mode.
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
                # Keep the write-ahead log to a quarter of the ballast, so that the log fits in it.
                self._db.execute(f"PRAGMA wal_autocheckpoint = {BALLAST_BYTES // PAGE_BYTES // 4}")
                _migrate(self._db, version)
        except BaseException:
            self.close()
            raise

    def synced(self) -> Checkpoint:
        """Return the checkpoint of the last synced commit, which a power cut does not undo."""
        row = self._db.execute("SELECT record FROM checkpoint").fetchone()
        return msgspec.json.decode(row[0], type=Checkpoint) if row else Checkpoint()

    def checkpoint(self) -> Checkpoint:
        """Return the latest checkpoint: the last commit's, or an interim one that follows it."""
        # In this order, a commit between the two reads cannot make the totals seem to go back.
        found, synced = interim.read(self._path.parent), self.synced()
        if found is None or found[0] != synced.number:
            return synced
        later = msgspec.json.decode(found[1], type=Checkpoint)
        return later if later.ledger_id == synced.ledger_id else synced

    def write_interim(self, checkpoint: Checkpoint, follows: int) -> None:
        """Write an interim checkpoint. No row may have changed since commit number `follows`."""
        interim.write(self._path.parent, follows, msgspec.json.encode(checkpoint))

    def segments(self) -> list[Segment]:
        rows = self._db.execute("SELECT record FROM segments ORDER BY id")
        return [msgspec.json.decode(record, type=Segment) for (record,) in rows]

    def decoder_history(self) -> list[DecoderStart]:
        """Return the decoder processes that have used this ledger, oldest first."""
        rows = self._db.execute("SELECT record FROM starts ORDER BY id")
        return [msgspec.json.decode(record, type=DecoderStart) for (record,) in rows]

    def last_seq(self) -> int:
        return last_seq(self._db)

    def snapshot(self, synced: bool = False) -> tuple[Status, list[Gap]]:
        """Return the status and all gap records, read in one transaction."""
        last, gaps = self.checkpoint_with_gaps(synced)
        return last.status, gaps

    def checkpoint_with_gaps(self, synced: bool = False) -> tuple[Checkpoint, list[Gap]]:
        """Return the latest checkpoint and all gap records, read in one transaction."""
        with self._db:
            self._db.execute("BEGIN")
            last = self.synced() if synced else self.checkpoint()
            rows = self._db.execute("SELECT record FROM gaps ORDER BY id")
            return last, [msgspec.json.decode(record, type=Gap) for (record,) in rows]

    def gaps_from(self, first_id: int) -> list[Gap]:
        rows = self._db.execute("SELECT record FROM gaps WHERE id >= ? ORDER BY id", (first_id,))
        return [msgspec.json.decode(record, type=Gap) for (record,) in rows]

    def commit(
        self,
        checkpoint: Checkpoint,
        changes: Changes,
        also: Callable[[sqlite3.Connection], object] = lambda _: None,
    ) -> None:
        """Write a checkpoint and its rows in one synced transaction, in which `also` runs first."""
        try:
            with self._db:
                self._db.execute("BEGIN")
                also(self._db)
                self._db.execute("REPLACE INTO checkpoint VALUES (1, ?)", (_text(checkpoint),))
                for table, rows in (("gaps", changes.gaps), ("segments", changes.segments)):
                    for number, record in rows.items():
                        self._put(table, number, record)
                for start in changes.decoder_starts:
                    added = self._db.execute("INSERT INTO starts VALUES (NULL, ?)", (_text(start),))
                    oldest = (added.lastrowid or 0) - MAX_DECODER_HISTORY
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
            merge_into(merged, gap, gap.cause_key)
        self._db.execute("DELETE FROM gaps WHERE id <= ?", (rows[-1][0],))
        for (number, _), gap in zip(rows, merged.values(), strict=False):
            self._put("gaps", number, gap)

    def salvage(self) -> None:
        """Rebuild the database from its readable rows. Keep the original as damaged-ledger.db."""
        draft, original = map(self._path.with_name, ("draft.db", "damaged-ledger.db"))
        draft.unlink(missing_ok=True)
        try:
            create_private(draft)
            with contextlib.closing(sqlite3.connect(draft)) as new:
                _migrate(new, 0)
                with new:
                    lost = copy_readable(self._db, new, time.time_ns())
                self.close()  # Copying the file while it is open would drop SQLite's locks.
                try:
                    create_private(original)
                    shutil.copyfile(self._path, original)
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
                create_private(self._ballast)
                # Random, so that no file system compresses it.
                self._ballast.write_bytes(os.urandom(BALLAST_BYTES))
        except OSError:
            self.drop_ballast()

    def drop_ballast(self) -> None:
        with contextlib.suppress(OSError):
            self._ballast.unlink()

    def close(self) -> None:
        self._db.close()


def _read_and_commit(folder: Path, records: list[AnyRecord]) -> None:
    """Read each table that a decoder needs, and commit `records` for the outbox."""
    with contextlib.closing(Store(folder)) as store:
        try:
            store.snapshot()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            store.salvage()
        store.segments()
        store.decoder_history()
        checkpoint = store.checkpoint()
        checkpoint.open_records += records
        store.commit(checkpoint, Changes())
        store.add_ballast()


def prepare_ledger(folder: Path) -> None:
    """Make sure that the folder's ledger can be read and written. A damaged one is moved aside."""
    records: list[AnyRecord] = []
    try:
        _read_and_commit(folder, records)
    except (sqlite3.Error, msgspec.DecodeError) as error:
        if is_damage(error):
            log.warning(
                "the ledger in %s is damaged (%s); it is now damaged-ledger.db", folder, error
            )
            for path in folder.glob("ledger.db*"):
                path.replace(folder / f"damaged-{path.name}")
            now_ns = time.time_ns()
            gap = Gap(  # The number of records lost is not known.
                kind="outbox", policy="damaged-ledger", frame_class=",".join(PARTITIONS), count=0,
                from_ns=now_ns, to_ns=now_ns, approximate=True,
            )  # fmt: skip
            records.append(GapRecord.of(gap))
        else:
            (folder / "ballast").unlink(missing_ok=True)
        _read_and_commit(folder, records)
