"""The outbox's rows: add, hand out, prune, and keep each partition within its limit.

For each reader, the rows up to `cursor` are acknowledged, and those up to `handed` may have been
seen. The latter are never rewritten, or a repeat would not be a repeat. Age is the node's running
time, so that a wall clock that jumps expires nothing.
"""

import itertools
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from coherer_node.outbox import thinning
from coherer_node.settings import Outbox
from coherer_queues.gaps import Gap
from coherer_queues.records import AnyRecord, GapRecord, Report
from coherer_queues.reports import Backlog
from coherer_queues.uplink import MAX_RECORDS

SCHEMA = """
CREATE TABLE outbox (
    seq INTEGER PRIMARY KEY AUTOINCREMENT, part TEXT NOT NULL, clock_s REAL NOT NULL,
    readers TEXT NOT NULL, size INTEGER NOT NULL, record BLOB NOT NULL
);
CREATE INDEX outbox_by_part ON outbox (part, seq);
CREATE TABLE outbox_state (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
"""
# Each partition's share. The first three are reservations that nothing else can use.
SHARES = {
    "reports": 0.12,
    "gaps": 0.08,
    "events": 0.04,
    "targets": 0.06,
    "positions": 0.55,
    "raw": 0.15,
}
PAGE_USE = 0.7  # of SQLite's pages, that rows fill once some have been thinned
ROW_BYTES = 70  # of a row and its index entry, beside the record
HIGH_WATER = 0.8
PARCEL_BYTES = 1 << 20
SLICE_ROWS, SLICE_BYTES = 240, 2 << 20  # what one cycle rewrites at most
PACKED_NS = 1800 * 10**9  # that one row may span: it ages and expires with its newest point
REST_S = 600  # after a sweep that thinned nothing
RESOLUTIONS_S = tuple(60 * 8**n for n in range(8))

Parcel = list[tuple[int, msgspec.Raw]]

_read = msgspec.json.Decoder(AnyRecord).decode


class State(msgspec.Struct):
    clock_s: float = 0.0
    sizes: dict[str, int] = {}
    lost: dict[str, int] = {}
    cursor: dict[str, int] = {}
    handed: dict[str, int] = {}
    swept: int = 0  # the last row that thinning has seen
    sweep_thinned: int = 0
    rest_until_s: float = 0.0


class Row(NamedTuple):
    seq: int
    clock_s: float
    readers: str  # that have yet to get it
    size: int
    record: Any


class OutboxTable:
    """Keeps nothing between cycles, so a transaction that fails leaves no trace."""

    def __init__(self, rules: Outbox, readers: tuple[str, ...]) -> None:
        self._rules, self._readers = rules, readers
        shares = dict(SHARES)
        if rules.raw == "off":
            shares["positions"] += shares["raw"]
        self._limits = {
            part: int(share * PAGE_USE * rules.max_bytes) for part, share in shares.items()
        }

    def cycle(
        self,
        db: sqlite3.Connection,
        records: Sequence[AnyRecord],
        acknowledged: dict[str, int],
        elapsed_s: float,
    ) -> tuple[dict[str, Parcel], Backlog]:
        """Run inside a transaction. Returns a parcel for each reader that has none in hand."""
        saved = db.execute("SELECT record FROM outbox_state").fetchone()
        self._db = db
        self._state = state = msgspec.json.decode(saved[0], type=State) if saved else State()
        state.clock_s += elapsed_s
        self._prune(acknowledged)
        for record in records:
            full = state.sizes.get("raw", 0) >= HIGH_WATER * self._limits["raw"]
            if record.partition == "raw" and self._rules.raw == "drop-newest" and full:
                self._lose([record], record.items, "drop-newest")
            else:
                self._add(record)
        self._thin()
        for part in ("events", "targets", "positions", "raw"):
            self._drop_oldest(part)
        for part in ("reports", "gaps"):
            self._merge(part)
        parcels = {reader: self._hand_out(reader) for reader in acknowledged}
        db.execute(
            "REPLACE INTO outbox_state VALUES (1, ?)", (msgspec.json.encode(state).decode(),)
        )
        oldest = db.execute("SELECT clock_s FROM outbox ORDER BY seq LIMIT 1").fetchone()
        return parcels, Backlog(
            nbytes=sum(state.sizes.values()),
            capacity_bytes=self._rules.max_bytes,
            oldest_s=state.clock_s - oldest[0] if oldest else 0.0,
            lost=state.lost,
        )

    def _grow(self, part: str, size: int) -> None:
        self._state.sizes[part] = self._state.sizes.get(part, 0) + size

    def _add(
        self,
        record: AnyRecord,
        readers: str = "",
        seq: int | None = None,
        clock_s: float | None = None,
    ) -> None:
        data = msgspec.json.encode(record)
        clock_s = self._state.clock_s if clock_s is None else clock_s
        values = seq, record.partition, clock_s, readers, len(data) + ROW_BYTES, data
        self._db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?)", values)
        self._grow(record.partition, len(data) + ROW_BYTES)

    def _delete(self, rows: Sequence[Row]) -> None:
        self._db.executemany("DELETE FROM outbox WHERE seq = ?", [(row.seq,) for row in rows])
        self._grow(rows[0].record.partition, -sum(row.size for row in rows))

    def _lose(
        self,
        records: Sequence[AnyRecord],
        count: int,
        policy: str,
        left_s: float = 0,
        readers: str = "",
    ) -> None:
        part = records[0].partition
        self._state.lost[part] = self._state.lost.get(part, 0) + count
        gap = Gap(
            kind="outbox", count=count, policy=policy, frame_class=part, resolution_s=float(left_s),
            from_ns=min(r.from_ns for r in records), to_ns=max(r.to_ns for r in records),
        )  # fmt: skip
        self._add(
            GapRecord.of(gap, records[0].mission),
            "" if readers == ",".join(self._readers) else readers,
        )

    def _prune(self, acknowledged: dict[str, int]) -> None:
        state = self._state
        for reader, cursor in acknowledged.items():
            state.cursor[reader] = max(state.cursor.get(reader, 0), cursor)
        done = min((state.cursor.get(reader, 0) for reader in self._readers), default=0)
        for part, size in self._db.execute(
            "DELETE FROM outbox WHERE seq <= ? RETURNING part, size", (done,)
        ).fetchall():
            self._grow(part, -size)

    def _hand_out(self, reader: str) -> Parcel:
        parcel: Parcel = []
        room = min(PARCEL_BYTES, self._rules.max_bytes // 100)
        query = "SELECT seq, record FROM outbox WHERE seq > ?"
        query += " AND (readers = '' OR instr(readers, ?)) ORDER BY seq"
        rows = self._db.execute(query, (self._state.cursor.get(reader, 0), reader))
        for seq, data in itertools.islice(rows, MAX_RECORDS):
            if parcel and len(data) > room:
                break
            parcel.append((seq, msgspec.Raw(data)))
            room -= len(data)
            self._state.handed[reader] = max(self._state.handed.get(reader, 0), seq)
        rows.close()
        return parcel

    def _rows(self, part: str, after: int = 0, older_than_s: float = 0.0) -> Iterator[Row]:
        """A slice of a partition's oldest rows, leaving out those that a reader may have seen."""
        state, room = self._state, SLICE_BYTES
        # A reader that is not set up today may be again, so its rows stay as they are too.
        in_flight = [
            (state.cursor.get(reader, 0), handed) for reader, handed in state.handed.items()
        ]
        unseen = "".join(" AND NOT (seq > ? AND seq <= ?)" for _ in in_flight)
        query = "SELECT seq, clock_s, readers, size FROM outbox WHERE part = ? AND seq > ?"
        query += f"{unseen} ORDER BY seq"
        found = self._db.execute(query, (part, after, *itertools.chain(*in_flight)))
        old = itertools.takewhile(lambda row: state.clock_s - row[1] >= older_than_s, found)
        heads = list(itertools.islice(old, SLICE_ROWS))
        found.close()
        for seq, clock_s, readers, size in heads:
            if room <= 0:
                return
            room -= size
            owed = [
                r for r in self._readers if seq > state.cursor.get(r, 0) and r in (readers or r)
            ]
            (data,) = self._db.execute("SELECT record FROM outbox WHERE seq = ?", (seq,)).fetchone()
            yield Row(seq, clock_s, ",".join(owed), size, _read(data))

    def _over(self, part: str, share: float = 1.0) -> bool:
        return self._state.sizes.get(part, 0) > share * self._limits[part]

    def _thin(self) -> None:
        state = self._state
        if not self._over("positions", HIGH_WATER) or state.clock_s < state.rest_until_s:
            return
        rows = list(self._rows("positions", state.swept, thinning.YOUNGEST_S))

        def alike(row: Row) -> tuple[int, str, str]:
            return thinning.spacing_s(state.clock_s - row.clock_s), row.readers, row.record.mission

        for (spacing_s, readers, _), group in itertools.groupby(rows, alike):
            part = list(group)
            if count := thinning.thin([row.record for row in part], spacing_s):
                state.sweep_thinned += count
                self._delete(part)
                self._add_packed(part)
                self._lose([row.record for row in part], count, "thinned", spacing_s, readers)
        if len(rows) == SLICE_ROWS or sum(row.size for row in rows) >= SLICE_BYTES:
            state.swept = rows[-1].seq
        else:  # the sweep has reached the rows that are too young
            state.rest_until_s = 0.0 if state.sweep_thinned else state.clock_s + REST_S
            state.swept = state.sweep_thinned = 0

    def _add_packed(self, rows: list[Row]) -> None:
        """Put thinned positions back in fewer rows, or the rows would outweigh the points."""
        for at in range(0, len(rows), 2):
            first, *rest = rows[at : at + 2]
            for row in rest:
                large = first.size + row.size > min(SLICE_BYTES, self._limits["positions"]) // 32
                if large or abs(row.record.to_ns - first.record.from_ns) > PACKED_NS:
                    self._add(row.record, row.readers, row.seq, row.clock_s)
                    continue
                first = first._replace(clock_s=row.clock_s)
                first.record.to_ns = max(first.record.to_ns, row.record.to_ns)
                first.record.from_ns = min(first.record.from_ns, row.record.from_ns)
                for target, points in row.record.tracks.items():
                    first.record.tracks.setdefault(target, []).extend(points)
            self._add(first.record, first.readers, first.seq, first.clock_s)

    def _drop_oldest(self, part: str) -> None:
        # A partition sheds a twentieth at a time, so that one gap record covers many rows.
        first = self._db.execute(
            "SELECT clock_s FROM outbox WHERE part = ? ORDER BY seq LIMIT 1", (part,)
        ).fetchone()
        if first and self._state.clock_s - first[0] > self._rules.max_age_s:
            self._drop(
                list(self._rows(part, older_than_s=0.999 * self._rules.max_age_s)), "expired"
            )
        while self._over(part):
            rows, excess = [], self._state.sizes[part] - 0.95 * self._limits[part]
            for row in self._rows(part):
                rows.append(row)
                if (excess := excess - row.size) <= 0:
                    break
            if not rows:
                return
            self._drop(rows, "drop-oldest")

    def _drop(self, rows: list[Row], policy: str) -> None:
        for (readers, _), group in itertools.groupby(
            rows, lambda row: (row.readers, row.record.mission)
        ):
            part = list(group)
            self._delete(part)
            records = [row.record for row in part]
            self._lose(records, sum(record.items for record in records), policy, 0, readers)

    def _merge(self, part: str) -> None:
        """Coarsen the oldest reports or gaps. Nothing is dropped, so their totals stay exact."""
        if not self._over(part):
            return
        for resolution_s in RESOLUTIONS_S:
            after = 0
            while self._over(part, HIGH_WATER) and (rows := list(self._rows(part, after))):
                after = rows[-1].seq
                self._merge_rows(rows, resolution_s)
            if not self._over(part, HIGH_WATER):
                return

    def _merge_rows(self, rows: list[Row], resolution_s: int) -> None:
        groups: dict[object, list[Row]] = {}
        for row in rows:
            record = row.record
            kind = (
                msgspec.structs.replace(record.gap, run="").key
                if isinstance(record, GapRecord)
                else ()
            )
            period = record.from_ns // (resolution_s * 10**9)
            groups.setdefault((row.readers, record.mission, period, kind), []).append(row)
        merged: dict[tuple[str, str], list[Row]] = {}
        for group in groups.values():
            if len(group) > 1:
                first = group[0]
                whole = first.record
                for row in group[1:]:
                    whole = whole.merged(row.record)
                if isinstance(whole, Report):
                    whole.resolution_s = max(whole.resolution_s, resolution_s)
                    merged.setdefault((first.readers, whole.mission), []).extend(group)
                self._delete(group)
                self._add(whole, first.readers, first.seq, first.clock_s)
        for (readers, _), group in merged.items():
            self._lose([row.record for row in group], len(group), "merged", resolution_s, readers)
