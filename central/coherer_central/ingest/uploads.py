"""Store uploads, many in one transaction.

A record is identified by its writer's decoder id and its sequence number, so a repeat is ignored.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import commanding
from coherer_central.fleet.access import is_live
from coherer_central.fleet.node_state import CLOCK_TOLERANCE_S, NOTICE_NS, UNREACHABLE_NS
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.ingest.starts import DecoderProcesses, Row, to_json
from coherer_central.storage.database import Database
from coherer_central.storage.tables import nodes, notices, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.records.kinds import AnyRecord, Report, TargetRecord
from coherer_core.uplink.exchange import MAX_STREAMS, Ack, Upload
from coherer_core.uplink.status import Status

MAX_ROWS = 100_000  # from one upload, to bound a transaction; the node sends the rest again
MAX_STREAM_NAMES = 4 * MAX_STREAMS  # of one node, since a renamed stream leaves its old name behind


class Arrival(NamedTuple):
    """An upload, with the hash of the token that it came with."""

    token_hash: str
    upload: Upload[AnyRecord]
    at_ns: int | None = None  # when the request's first bytes arrived


_LOCK_NODES = (
    sa.select(tokens.c.hash, nodes.c.id)
    .join(nodes, nodes.c.id == tokens.c.node)
    .where(tokens.c.hash.in_(sa.bindparam("hashes", expanding=True)))
    .where(is_live(sa.bindparam("now_ns")))
    .order_by(nodes.c.id)
    .with_for_update(of=nodes)
)
_IDS: sa.BindParameter[list[int]] = sa.bindparam("ids", expanding=True)
_PRESENT = sa.select(nodes.c.id, nodes.c.start).where(nodes.c.id.in_(_IDS))
_CLONES = sa.select(notices.c.node, notices.c.text).where(
    notices.c.node.in_(_IDS), notices.c.kind == "clone", notices.c.at_ns > sa.bindparam("since_ns")
)


def _stream_id(db: sa.Connection, node: int, stream: str, now_ns: int) -> int | None:
    """Return the id under which a named stream is kept as a node, or None if it cannot be.

    A stream that reports for the first time is added, and gets the commands that wait for its node.
    """
    parent = db.execute(sa.select(nodes).where(nodes.c.id == node)).one()
    name = f"{parent.name}:{stream}"
    query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.parent == node)
    streams = dict(db.execute(query).all())
    if name not in streams and len(streams) < MAX_STREAM_NAMES:
        row = {"name": name, "start": "", "parent": node, "added_ns": now_ns}
        upsert(db, nodes, [row | {"muted_until_ns": parent.muted_until_ns}])
        streams = dict(db.execute(query).all())
        if name in streams:
            commanding.pass_on(db, node, streams[name], now_ns)
    return streams.get(name)


def _status(row: Row) -> Status | None:
    return msgspec.json.decode(row["status"], type=Status) if row["status"] else None


class _Transaction:
    """The state that the uploads of one transaction share."""

    def __init__(
        self,
        db: sa.Connection,
        ids: list[int],
        decoder_ids: set[str],
        retention: Retention,
        now_ns: int,
    ) -> None:
        self._db, self._now_ns = db, now_ns
        self.rows = Rows(retention, now_ns)
        self.starts = DecoderProcesses(db, self.rows)
        self._present = dict(db.execute(_PRESENT, {"ids": ids}).all())
        self.starts.load(ids, decoder_ids | set(self._present.values()))
        self._clones = dict(db.execute(_CLONES, {"ids": ids, "since_ns": now_ns - NOTICE_NS}).all())
        self._courier = commanding.Courier(db, ids, now_ns)

    def take(self, node: int, upload: Upload[AnyRecord], at_ns: int) -> Ack:
        """Store one upload, or ask for the decoder history if its processes are not known."""
        snapshot, starts = upload.snapshot, self.starts
        if upload.decoder_history:
            starts.register(node, snapshot.ledger_id, upload.decoder_history)
        sender = starts.get(node, snapshot.decoder_id)
        writer = starts.get(node, upload.writer) if upload.records else sender
        if sender is None or writer is None or not (sender["seen_ns"] or upload.decoder_history):
            return Ack(snapshot.ledger_id, 0, wants_decoder_history=True)
        self._note_snapshot(sender, upload, at_ns)
        if upload.after <= sender["cursor"]:
            self._take_records(sender, writer, upload)
        due = self._courier.commands_for(node, snapshot)
        return Ack(
            snapshot.ledger_id, sender["cursor"], due, sender["newest_ns"],
            clock_error_s=sender["clock_error_s"], notice=self._clones.get(node, ""),
        )  # fmt: skip

    def write(self) -> None:
        self.starts.write()
        self.rows.write(self._db)
        self._courier.write()

    def _take_records(self, sender: Row, writer: Row, upload: Upload[AnyRecord]) -> None:
        """Add the records that are new, and advance the sender's cursor over them."""
        limit = len(self.rows) + MAX_ROWS
        for seq, record in upload.records:
            if seq > max(writer["held"], writer["skipped"] or 0):
                if len(self.rows) > limit:
                    return
                if isinstance(record, TargetRecord):  # the field is optional on the wire
                    record.protocol = record.protocol or upload.snapshot.status.setup.protocol
                self.rows.add(sender["node"], record)
            if seq > writer["held"]:
                self.starts.change(writer, held=seq)
                if isinstance(record, Report):
                    for row in (writer, sender):
                        row["newest_ns"] = record.to_ns
            sender["cursor"] = max(sender["cursor"], seq)

    def _note_snapshot(self, row: Row, upload: Upload[AnyRecord], at_ns: int) -> None:
        """Store the sender's status if it is newer, with its clock error and time of contact."""
        snapshot, now_ns = upload.snapshot, self._now_ns
        is_new = not row["seen_ns"]
        if is_new or snapshot.number > row["number"]:
            self.starts.advance(row, snapshot.number, snapshot.status.totals)
            row["status"] = to_json(snapshot.status)
            self._choose_present_decoder(row, is_new)
        if upload.sent_ns:
            row["clock_error_s"] = error_s = (upload.sent_ns - at_ns) / SECOND_NS
            wrong = abs(error_s) > CLOCK_TOLERANCE_S
            row["skewed_ns"] = (row["skewed_ns"] or now_ns) if wrong else None
        if now_ns - row["seen_ns"] > UNREACHABLE_NS:
            row["contact_ns"] = now_ns
        self.starts.change(row, seen_ns=now_ns, trouble=upload.trouble)

    def _choose_present_decoder(self, row: Row, is_new: bool) -> None:
        """Choose the process whose status stands for the node.

        A new process takes over. If two both keep reporting, the newer one stays in place.
        """
        node = row["node"]
        other = self.starts.get(node, self._present[node])
        if other is row:
            return
        status = _status(other) if other else None
        running = other and status and not status.stopped and other["ended"] is None
        if not is_new and other and running and self._now_ns - other["seen_ns"] <= UNREACHABLE_NS:
            self.rows.notice(
                node,
                "clone",
                "Two machines report under this name. The work of each is counted once, but the "
                "condition shown is that of only one. Give each its own token.",
            )
            return
        self._present[node] = row["start"]
        self._db.execute(nodes.update().where(nodes.c.id == node).values(start=row["start"]))


def store(
    database: Database, arrivals: Sequence[Arrival], retention: Retention, now_ns: int
) -> list[Ack | None]:
    """Store uploads, and return each one's acknowledgement.

    The result is None for an upload whose token is not valid, or cannot have the upload's stream.
    """
    with database.writing() as db:
        hashes = {"hashes": [arrival.token_hash for arrival in arrivals], "now_ns": now_ns}
        owners: dict[str, Any] = {row.hash: row.id for row in db.execute(_LOCK_NODES, hashes)}
        senders = [
            _stream_id(db, owners[token_hash], upload.stream, now_ns)
            if upload.stream and token_hash in owners
            else owners.get(token_hash)
            for token_hash, upload, _ in arrivals
        ]
        uploads = [arrival.upload for arrival in arrivals]
        decoder_ids = {upload.snapshot.decoder_id for upload in uploads} | {
            upload.writer for upload in uploads
        }
        ids = [node for node in senders if node is not None]
        transaction = _Transaction(db, ids, decoder_ids, retention, now_ns)
        acks = [
            None if node is None else transaction.take(node, upload, at_ns or now_ns)
            for node, (_, upload, at_ns) in zip(senders, arrivals, strict=True)
        ]
        transaction.write()
    return acks
