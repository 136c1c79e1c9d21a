"""Add, hand out and delete the outbox's rows, and keep each partition within its limit.

For each reader, the rows up to `cursor` are acknowledged, and the rows up to `handed` may have been
received. Rows between the two are never rewritten, since the reader would take the new content for
a repeat. A row's age is measured in the node's running time, so that a jump of the wall clock
expires nothing.
"""

import bisect
import itertools
import logging
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

import msgspec

from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import PARTITIONS, AnyRecord, Event, GapRecord
from coherer_core.uplink.exchange import MAX_RECORDS, DecoderStart
from coherer_core.uplink.status import Backlog
from coherer_node.config.settings import Outbox
from coherer_node.outbox import backfill, rollup, thinning
from coherer_node.outbox.missing_protocol import fill_in_protocol
from coherer_node.outbox.rows import (
    CENTRAL,
    ROW_BYTES,
    OutboxState,
    Receipt,
    RecordBatch,
    Row,
    read_record,
)

log = logging.getLogger(__name__)

# Each partition's share of `outbox.max_bytes`. No other partition can use the first three shares.
SHARES = {
    "reports": 0.12,
    "gaps": 0.08,
    "events": 0.04,
    "targets": 0.06,
    "positions": 0.55,
    "raw": 0.15,
}
SUBMISSIONS_SHARE = 0.45  # A node that submits messages takes this from the share of positions.
PAGE_USE = 0.7  # the share of SQLite's pages that rows fill once some have been thinned
# The share of a partition's limit above which positions are thinned and new raw messages may be
# dropped, and down to which a full partition is merged. The rest is room for new records meanwhile.
HIGH_WATER = 0.8
# A full partition deletes this share of its limit beyond the excess, so that it does so seldom, and
# one gap record covers many rows.
SPARE_SHARE = 0.05
# Rows expire from this share of the age limit, so that they too go in groups.
EXPIRY_SHARE = 0.999
# A reader is handed at most this many bytes at once, and at most this share of the outbox, since
# the rows that it holds cannot be thinned, merged or dropped.
BATCH_BYTES, BATCH_SHARE = 1 << 20, 0.01
SLICE_ROWS, SLICE_BYTES = 240, 2 << 20  # the most that is rewritten at once, to keep commits short
# Thinned rows are joined up to this span and this share of a slice. A joined row has less overhead,
# but ages and expires as a whole, with its newest point.
PACKED_NS, PACKED_SHARE = 1800 * 10**9, 1 / 32
DAMAGED_NS = 10 * 10**9  # a damaged record is taken to cover this time before it was written
REST_S = 600  # the pause after a sweep that thinned nothing


def last_seq(db: sqlite3.Connection) -> int:
    """Return the last sequence number that the outbox has used, even if that row is gone."""
    return db.execute("SELECT coalesce(max(seq), 0) FROM sqlite_sequence").fetchone()[0]


class OutboxTable:
    """The rules of the outbox. Its state is in the database, so a rollback undoes a whole cycle."""

    def __init__(
        self,
        rules: Outbox,
        readers: tuple[str, ...],
        decoder_history: Sequence[DecoderStart],
        submits: bool = False,
    ) -> None:
        self._rules, self._readers, self._decoder_history = rules, readers, decoder_history
        # For each decoder process, the sequence number after which its rows begin.
        self._writer_starts = [start.after_seq for start in decoder_history]
        # Central identifies a row by the process that wrote it, and may skip the rows with which a
        # process accounted for the previous one. So rows are not merged across these numbers.
        self._merge_edges = sorted(
            [*self._writer_starts, *(s.after_seq + s.recovery_records for s in decoder_history)]
        )
        shares = dict(SHARES)
        shares["positions"] -= SUBMISSIONS_SHARE * submits
        if rules.raw == "off":
            shares["positions"] += shares["raw"]
        self._limits = {
            part: int(share * PAGE_USE * rules.max_bytes) for part, share in shares.items()
        }

    def cycle(
        self,
        db: sqlite3.Connection,
        records: Sequence[AnyRecord],
        receipts: Mapping[str, Receipt],
        elapsed_s: float,
        wall_ns: int,
    ) -> tuple[dict[str, RecordBatch], Backlog]:
        """Add records, apply receipts and enforce the limits, inside the caller's transaction.

        Returns the next batch for each reader that gave a receipt, and the outbox's backlog.
        """
        saved = db.execute("SELECT record FROM outbox_state").fetchone()
        self._db, self._wall_ns = db, wall_ns
        self._state = state = (
            msgspec.json.decode(saved[0], type=OutboxState) if saved else OutboxState()
        )
        state.clock_s += elapsed_s
        if state.forgot is None:
            pruned = state.cursor.get(CENTRAL, 0), self._decoder_history[-1].at_ns
            state.forgot = dict.fromkeys(PARTITIONS if pruned[0] else (), pruned)
        for record in records:
            full = state.sizes.get("raw", 0) >= HIGH_WATER * self._limits["raw"]
            if record.partition == "raw" and self._rules.raw == "drop-newest" and full:
                self._record_loss([record], record.items, "drop-newest")
            else:
                self._add(record)
        self._acknowledge(receipts)
        self._rewrite_orphans()
        self._thin()
        self._merge("targets", rollup.RESOLUTIONS_S[:1])
        for part in ("events", "targets", "positions", "raw"):
            self._drop_oldest(part)
        for part in ("reports", "gaps"):
            self._merge(part, rollup.RESOLUTIONS_S)
            self._merge(part, rollup.RESOLUTIONS_S, across_writers=True)
        for part, limit in self._limits.items():
            room = limit - state.sizes.get(part, 0) if CENTRAL in state.cursor else 0
            backfill.delete_oldest_kept(db, state, part, room, int(SPARE_SHARE * limit))
        batches = {reader: self._hand_out(reader) for reader in receipts}
        db.execute(
            "REPLACE INTO outbox_state VALUES (1, ?)", (msgspec.json.encode(state).decode(),)
        )
        query = "SELECT clock_s FROM outbox WHERE seq > ? ORDER BY seq LIMIT 1"
        oldest = db.execute(query, (state.done,)).fetchone()
        return batches, Backlog(
            nbytes=sum(state.sizes.values()),
            capacity_bytes=self._rules.max_bytes,
            oldest_s=max(state.clock_s - oldest[0], 0.0) if oldest else 0.0,
            lost=state.lost,
            kept_bytes=sum(state.kept.values()),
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
        """Insert a row. It is for all readers unless `readers` names some."""
        data = msgspec.json.encode(record)
        clock_s = self._state.clock_s if clock_s is None else clock_s
        values = seq, record.partition, clock_s, readers, len(data) + ROW_BYTES, data
        self._db.execute("INSERT INTO outbox VALUES (?, ?, ?, ?, ?, ?)", values)
        self._grow(record.partition, len(data) + ROW_BYTES)

    def _delete(self, rows: Sequence[Row]) -> None:
        self._db.executemany("DELETE FROM outbox WHERE seq = ?", [(row.seq,) for row in rows])
        for row in rows:
            self._grow(row.record.partition, -row.size)
            if row.seq <= self._state.cursor.get(CENTRAL, 0):  # it waited for another reader
                backfill.note_forgotten(
                    self._state, row.record.partition, row.seq, row.record.to_ns
                )

    def _record_loss(
        self,
        records: Sequence[AnyRecord],
        count: int,
        policy: str,
        resolution_s: float = 0,
        readers: str = "",
    ) -> None:
        """Add a gap record for items given up. `resolution_s` is that of the data that is left."""
        part = records[0].partition
        self._state.lost[part] = self._state.lost.get(part, 0) + count
        gap = Gap(
            kind="outbox", count=count, policy=policy, frame_class=part,
            resolution_s=float(resolution_s),
            from_ns=min(r.from_ns for r in records), to_ns=max(r.span.to_ns for r in records) - 1,
        )  # fmt: skip
        self._add(
            GapRecord.of(gap, records[0].mission),
            "" if readers == ",".join(self._readers) else readers,
        )

    def _acknowledge(self, receipts: Mapping[str, Receipt]) -> None:
        """Move the readers' cursors. Only central's may go back, after it has lost records."""
        state = self._state
        for reader in self._readers:
            state.cursor[reader] = max(state.cursor.get(reader, 0), state.done)
        for reader, (cursor, newest_ns) in receipts.items():
            if cursor is None or (cursor < state.cursor[reader] and reader != CENTRAL):
                continue
            if cursor < state.cursor[reader]:
                state.handed[reader] = cursor
                for gap in backfill.missing_gaps(self._db, state, cursor, newest_ns):
                    self._add(GapRecord.of(gap), CENTRAL if len(self._readers) > 1 else "")
            state.cursor[reader] = min(cursor, last_seq(self._db))
        done = min((state.cursor[reader] for reader in self._readers), default=state.done)
        backfill.move_done(self._db, state, done)

    def _rewrite_orphans(self) -> None:
        """Write again, as this process's own, the rows whose writer has left the history."""
        state, first = self._state, self._writer_starts[0]
        for part in PARTITIONS if state.done < first else ():
            while rows := [row for row in self._rows(part) if row.seq <= first]:
                self._delete(rows)
                for row in rows:
                    self._add(row.record, row.readers, None, row.clock_s)

    def _read(self, seq: int) -> tuple[bytes, AnyRecord, int]:
        """Return a row's JSON, record and size. A damaged row is replaced by a gap record."""
        query = "SELECT record, part, size, clock_s, readers FROM outbox WHERE seq = ?"
        data, part, size, clock_s, readers = self._db.execute(query, (seq,)).fetchone()
        try:
            record = read_record(data)
        except (ValueError, TypeError) as error:
            log.warning("record %d of the outbox is damaged (%s); a gap record says so", seq, error)
        else:
            return msgspec.json.encode(record) if fill_in_protocol(record) else data, record, size
        at_ns = self._wall_ns - int((self._state.clock_s - clock_s) * 1e9)
        gap = Gap(
            kind="outbox", count=1, from_ns=at_ns - DAMAGED_NS, to_ns=at_ns, policy="damaged",
            frame_class=part if part in PARTITIONS else "", approximate=True,
        )  # fmt: skip
        self._db.execute("DELETE FROM outbox WHERE seq = ?", (seq,))
        self._grow(part, -size)
        self._state.lost["damaged"] = self._state.lost.get("damaged", 0) + 1
        self._add(GapRecord.of(gap), readers, seq, clock_s)
        return self._read(seq)

    def _hand_out(self, reader: str) -> RecordBatch:
        """Return a reader's next batch, which ends where another process's rows begin."""
        state, room = self._state, min(BATCH_BYTES, int(BATCH_SHARE * self._rules.max_bytes))
        query = "SELECT seq FROM outbox WHERE seq > ?"
        query += " AND (readers = '' OR instr(readers, ?)) ORDER BY seq LIMIT ?"
        after, records = state.cursor[reader], list[tuple[int, msgspec.Raw]]()
        first = max(after, self._writer_starts[0])
        seqs = [seq for (seq,) in self._db.execute(query, (first, reader, MAX_RECORDS))]
        writer = (
            bisect.bisect_left(self._writer_starts, seqs[0]) if seqs else len(self._writer_starts)
        )
        has_event = False
        for seq in seqs:
            data, record, _ = self._read(seq)
            has_event |= isinstance(record, Event)
            if records and (
                len(data) > room or bisect.bisect_left(self._writer_starts, seq) != writer
            ):
                break
            records.append((seq, msgspec.Raw(data)))
            room -= len(data)
            state.handed[reader] = max(state.handed.get(reader, 0), seq)
        is_full = len(records) < len(seqs) or len(records) == MAX_RECORDS
        writer_id = self._decoder_history[writer - 1].id
        return RecordBatch(writer_id, after, records, has_event or is_full)

    def _rows(self, part: str, after: int = 0, older_than_s: float = 0.0) -> Iterator[Row]:
        """Yield a slice of a partition's oldest waiting rows, except any that are in flight."""
        state, room = self._state, SLICE_BYTES
        # A reader that is not configured may come back, so its rows are left alone too.
        in_flight = [
            (state.cursor.get(reader, 0), handed) for reader, handed in state.handed.items()
        ]
        unseen = "".join(" AND NOT (seq > ? AND seq <= ?)" for _ in in_flight)
        query = "SELECT seq, clock_s, readers FROM outbox WHERE part = ? AND seq > ?"
        query += f"{unseen} ORDER BY seq"
        found = self._db.execute(
            query, (part, max(after, state.done), *itertools.chain(*in_flight))
        )
        old = itertools.takewhile(lambda row: state.clock_s - row[1] >= older_than_s, found)
        heads = list(itertools.islice(old, SLICE_ROWS))
        found.close()
        for seq, clock_s, readers in heads:
            if room <= 0:
                return
            _, record, size = self._read(seq)
            room -= size
            waiting_readers = [
                r for r in self._readers if seq > state.cursor.get(r, 0) and r in (readers or r)
            ]
            if record.partition == part:
                yield Row(seq, clock_s, ",".join(waiting_readers), size, record)

    def _exceeds(self, part: str, share: float = 1.0) -> bool:
        """Return whether a partition's waiting rows take more than a share of its limit."""
        return self._state.sizes.get(part, 0) > share * self._limits[part]

    def _thin(self) -> None:
        """Thin the next slice of old positions, if that partition is above its high water."""
        state = self._state
        if not self._exceeds("positions", HIGH_WATER) or state.clock_s < state.rest_until_s:
            return
        rows = list(self._rows("positions", state.swept, thinning.YOUNGEST_S))

        def group_key(row: Row) -> tuple[int, str, str, int]:
            spacing_s = thinning.spacing_s(state.clock_s - row.clock_s)
            writer = bisect.bisect_left(self._merge_edges, row.seq)
            return spacing_s, row.readers, row.record.mission, writer

        for (spacing_s, readers, *_), group in itertools.groupby(rows, group_key):
            part = list(group)
            if count := thinning.thin([row.record for row in part], spacing_s):
                state.sweep_thinned += count
                self._delete(part)
                self._add_packed(part)
                self._record_loss(
                    [row.record for row in part], count, "thinned", spacing_s, readers
                )
        if len(rows) == SLICE_ROWS or sum(row.size for row in rows) >= SLICE_BYTES:
            state.swept = rows[-1].seq
        else:  # the sweep has reached the rows that are too young
            state.rest_until_s = 0.0 if state.sweep_thinned else state.clock_s + REST_S
            state.swept = state.sweep_thinned = 0

    def _add_packed(self, rows: list[Row]) -> None:
        """Put thinned rows back, joined in pairs, so that overhead does not outweigh points."""
        largest_bytes = PACKED_SHARE * min(SLICE_BYTES, self._limits["positions"])
        for at in range(0, len(rows), 2):
            first, *rest = rows[at : at + 2]
            for row in rest:
                large = first.size + row.size > largest_bytes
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
        """Drop a partition's expired rows, and then its oldest until it is within its limit."""
        query = "SELECT clock_s FROM outbox WHERE part = ? AND seq > ? ORDER BY seq LIMIT 1"
        first = self._db.execute(query, (part, self._state.done)).fetchone()
        if first and self._state.clock_s - first[0] > self._rules.max_age_s:
            self._drop(
                list(self._rows(part, older_than_s=EXPIRY_SHARE * self._rules.max_age_s)), "expired"
            )
        while self._exceeds(part):
            rows, excess = [], self._state.sizes[part] - (1 - SPARE_SHARE) * self._limits[part]
            for row in self._rows(part):
                rows.append(row)
                if (excess := excess - row.size) <= 0:
                    break
            if not rows:
                return
            self._drop(rows, "drop-oldest")

    def _drop(self, rows: list[Row], policy: str) -> None:
        """Delete rows, and add the gap records that report them."""
        for (readers, _), group in itertools.groupby(
            rows, lambda row: (row.readers, row.record.mission)
        ):
            part = list(group)
            self._delete(part)
            records = [row.record for row in part]
            self._record_loss(records, sum(record.items for record in records), policy, 0, readers)

    def _merge(self, part: str, resolutions_s: Sequence[int], across_writers: bool = False) -> None:
        """Merge a full partition's oldest rows into longer buckets. Their totals stay exact."""
        if not self._exceeds(part):
            return
        for resolution_s in resolutions_s:
            after = 0
            while self._exceeds(part, HIGH_WATER) and (rows := list(self._rows(part, after))):
                after = rows[-1].seq
                self._merge_rows(rows, resolution_s, [] if across_writers else self._merge_edges)

    def _merge_rows(self, rows: list[Row], resolution_s: int, edges: list[int]) -> None:
        def group_key(row: Row) -> object:
            writer = bisect.bisect_left(edges, row.seq)
            return row.readers, writer, row.record.merge_key(resolution_s)

        changed: list[Row] = []
        for group in rollup.grouped(rows, group_key):
            if len(group) > 1:
                self._delete(group)
                whole = rollup.merged([row.record for row in group], resolution_s)
                self._add(whole, group[0].readers, group[0].seq, group[0].clock_s)
                changed += group if whole.partition != "gaps" else []
        for group in rollup.grouped(changed, lambda row: (row.readers, row.record.mission)):
            records = [row.record for row in group]
            self._record_loss(records, len(group), "merged", resolution_s, group[0].readers)
