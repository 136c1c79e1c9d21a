"""Store uploads, many in one transaction.

A record is identified by its writer's decoder id and its sequence number, so a repeat is ignored.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central.fleet import clips, digest, names
from coherer_central.fleet.access import is_live
from coherer_central.fleet.courier import Courier, pass_on
from coherer_central.fleet.node_state import CLOCK_TOLERANCE_S, NOTICE_NS
from coherer_central.ingest.costs import BUDGET_ROWS, record_rows
from coherer_central.ingest.provisional import ProvisionalRecords
from coherer_central.ingest.reach import place_of
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.ingest.starts import DecoderProcesses, Row, to_json
from coherer_central.storage.database import Database
from coherer_central.storage.tables import nodes, notices, tokens
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.records.kinds import AnyRecord, Report, TargetRecord
from coherer_core.uplink.clips import WantedClip
from coherer_core.uplink.condition import UPLOAD_EVERY_S, unreachable_after_s
from coherer_core.uplink.exchange import MAX_STREAMS, Ack, Upload
from coherer_core.uplink.status import Status

MAX_STREAM_NAMES = 4 * MAX_STREAMS  # of one node, since a renamed stream leaves its old name behind


class Arrival(NamedTuple):
    """An upload, with the hash of the token that it came with."""

    token_hash: str
    upload: Upload[AnyRecord]
    at_ns: int | None = None  # when the request's first bytes arrived


_LOCK_NODES = (
    sa.select(tokens.c.hash, nodes.c.id, nodes.c.name)
    .join(nodes, nodes.c.id == tokens.c.node)
    .where(tokens.c.hash.in_(sa.bindparam("hashes", expanding=True)))
    .where(is_live(sa.bindparam("now_ns")))
    .order_by(nodes.c.id)
    .with_for_update(of=nodes)
)
_IDS: sa.BindParameter[list[int]] = sa.bindparam("ids", expanding=True)
_STREAMS = sa.select(*nodes.c["parent", "name", "id"]).where(nodes.c.parent.in_(_IDS))
_CLONES = sa.select(notices.c.node, notices.c.text).where(
    notices.c.node.in_(_IDS), notices.c.kind == "clone", notices.c.at_ns > sa.bindparam("since_ns")
)
_SET_PRESENT = (
    nodes.update().where(nodes.c.id == sa.bindparam("node")).values(start=sa.bindparam("present"))
)


def _stream_id(db: sa.Connection, node: int, stream: str, now_ns: int) -> int | None:
    """Return the id under which a named stream is kept as a node, or None if it cannot be.

    A stream that reports for the first time is added, and gets the commands that wait for its node.
    """
    parent = db.execute(sa.select(nodes).where(nodes.c.id == node)).one()
    query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.parent == node)
    streams = dict(db.execute(query).all())
    name = names.stream_name(db, parent.name, stream, streams)
    if name not in streams and len(streams) < MAX_STREAM_NAMES:
        row = {"name": name, "start": "", "parent": node, "added_ns": now_ns}
        upsert(db, nodes, [row | {"muted_until_ns": parent.muted_until_ns}])
        streams = dict(db.execute(query).all())
        if name in streams:
            pass_on(db, node, streams[name], now_ns)
    return streams.get(name)


def _lock_senders(db: sa.Connection, arrivals: Sequence[Arrival], now_ns: int) -> list[int | None]:
    """Lock the nodes that sent uploads, and return the id of each upload's node or stream."""
    hashes = {"hashes": [arrival.token_hash for arrival in arrivals], "now_ns": now_ns}
    owners = {token: (node, name) for token, node, name in db.execute(_LOCK_NODES, hashes).all()}
    parents = [
        owners[a.token_hash][0] for a in arrivals if a.upload.stream and a.token_hash in owners
    ]
    found = db.execute(_STREAMS, {"ids": parents}).all() if parents else []
    streams = {(parent, name): stream for parent, name, stream in found}
    senders = []
    for token_hash, upload, _ in arrivals:
        node, name = owners.get(token_hash, (None, ""))
        if node is not None and upload.stream:
            known = streams.get((node, f"{name}:{upload.stream}"))
            node = known or _stream_id(db, node, upload.stream, now_ns)
        senders.append(node)
    return senders


def store_piece(
    database: Database, token_hash: str, stream: str, piece: WantedClip, data: bytes, now_ns: int
) -> WantedClip | None:
    """Store a piece of a clip, and return the piece that is wanted next from the same stream.

    Raise PermissionError if the token is not valid.
    """
    with database.writing() as db:
        owner = db.execute(_LOCK_NODES, {"hashes": [token_hash], "now_ns": now_ns}).one_or_none()
        if owner is None:
            raise PermissionError
        node = owner.id
        if stream:
            known = {name: number for _, name, number in db.execute(_STREAMS, {"ids": [node]})}
            node = known.get(names.stream_name(db, owner.name, stream, known))
        if node is None:
            return None
        clips.take_piece(db, node, piece.name, piece.offset, data)
        return clips.wanted_of(db, [node]).get(node)


def _is_in_contact(row: Row, now_ns: int) -> bool:
    """Return whether a process has uploaded as lately as its pace requires."""
    patience_s = unreachable_after_s(row["upload_every_s"] or UPLOAD_EVERY_S)
    return now_ns - row["seen_ns"] <= patience_s * SECOND_NS


def _status(row: Row) -> Status | None:
    return msgspec.json.decode(row["status"], type=Status) if row["status"] else None


class _Transaction:
    """The state that the uploads of one transaction share."""

    def __init__(
        self, db: sa.Connection, ids: set[int], named: set[str], retention: Retention, now_ns: int,
        pace_s: float | None,
    ) -> None:  # fmt: skip
        self._db, self._retention, self._now_ns, self._pace_s = db, retention, now_ns, pace_s
        self.rows = Rows(retention, now_ns)
        self._provisional = ProvisionalRecords(db, self.rows, now_ns)
        self.starts = DecoderProcesses(db, self.rows, self._provisional, ids, named)
        self._taken_over: set[int] = set()  # the nodes whose present process has changed
        lately = {"ids": list(ids), "since_ns": now_ns - NOTICE_NS}
        self._clones = dict(db.execute(_CLONES, lately).all())
        self._courier = Courier(db, list(ids), now_ns)

    def take(self, node: int, upload: Upload[AnyRecord], at_ns: int) -> Ack:
        """Store one upload, or ask for the decoder history if its processes are not known."""
        snapshot, starts = upload.snapshot, self.starts
        if upload.decoder_history:
            starts.register(node, snapshot.ledger_id, upload.decoder_history)
        starts.load(node, [snapshot.decoder_id, *[upload.writer] * bool(upload.records)])
        sender = starts.get(node, snapshot.decoder_id)
        writer = starts.get(node, upload.writer) if upload.records else sender
        if sender is None or writer is None or not (sender["seen_ns"] or upload.decoder_history):
            return Ack(snapshot.ledger_id, 0, wants_decoder_history=True)
        self._note_snapshot(sender, upload, at_ns)
        if upload.after <= sender["cursor"]:
            self._take_records(sender, writer, upload, at_ns)
        due = self._courier.commands_for(node, snapshot)
        return Ack(
            snapshot.ledger_id, sender["cursor"], due, sender["newest_ns"],
            clock_error_s=sender["clock_error_s"], notice=self._clones.get(node, ""),
            upload_every_s=sender["upload_every_s"],
        )  # fmt: skip

    def write(self) -> None:
        self.starts.write()
        if self._taken_over:
            present = self.starts.present
            changes = [{"node": n, "present": present[n]["start"]} for n in self._taken_over]
            self._db.execute(_SET_PRESENT, changes)
        self._courier.write()
        self._provisional.finish(self.starts.newly_held)
        self.rows.write(self._db)

    def _must_wait(self, sender: Row, writer: Row, upload: Upload[AnyRecord]) -> bool:
        """Return whether another copy is sending a writer's records, and may have them merged."""
        carrier = self.starts.carrier_of(writer)
        if carrier is None or carrier is sender or not _is_in_contact(carrier, self._now_ns):
            return False
        return any(each and each.outbox.lost for each in (upload.snapshot.status, _status(carrier)))

    def _take_records(
        self, sender: Row, writer: Row, upload: Upload[AnyRecord], at_ns: int
    ) -> None:
        """Add the new records that fit the budget, and advance the sender's cursor over them.

        The first new record is always taken, so that the node gets on.
        """
        spent_rows, counted_to = 0, self.starts.counted_to(writer)
        must_wait = bool(upload.records) and self._must_wait(sender, writer, upload)
        # A backlog was heard where its writer was, which matters if the node has moved since.
        earlier = None if writer is sender else _status(writer)
        antenna = (earlier and place_of(earlier)) or place_of(upload.snapshot.status)
        for seq, record in upload.records:
            if seq > max(writer["held"], counted_to):
                if must_wait:
                    return
                rows = record_rows(record, self._retention.position_spacing_s, at_ns)
                if spent_rows and spent_rows + rows > BUDGET_ROWS:
                    return
                spent_rows += rows
                if isinstance(record, TargetRecord):  # the field is optional on the wire
                    record.protocol = record.protocol or upload.snapshot.status.setup.protocol
                self.rows.add(sender["node"], record, antenna)
                self._provisional.keep(writer, seq, record)
            if seq > writer["held"]:
                self.starts.hold(sender, writer, seq)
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
            row["status"], row["digest"] = to_json(snapshot.status), digest.encode(snapshot.status)
            self._choose_present_decoder(row, is_new)
        if upload.sent_ns:
            row["clock_error_s"] = error_s = (upload.sent_ns - at_ns) / SECOND_NS
            wrong = abs(error_s) > CLOCK_TOLERANCE_S
            row["skewed_ns"] = (row["skewed_ns"] or now_ns) if wrong else None
        if not _is_in_contact(row, now_ns):
            row["contact_ns"] = now_ns
        pace_s = min(self._pace_s or 0, upload.longest_pace_s or 0)
        is_paced = pace_s > UPLOAD_EVERY_S and not snapshot.status.stopped
        row["upload_every_s"] = pace_s if is_paced else None
        self.starts.change(row, seen_ns=now_ns, trouble=upload.trouble)

    def _choose_present_decoder(self, row: Row, is_new: bool) -> None:
        """Choose the process whose status stands for the node.

        A new process takes over. If two both keep reporting, the newer one stays in place.
        """
        node = row["node"]
        other = self.starts.present.get(node)
        if other is row:
            return
        status = _status(other) if other else None
        running = other and status and not status.stopped and other["ended"] is None
        if not is_new and other and running and _is_in_contact(other, self._now_ns):
            self.rows.notice(
                node,
                "clone",
                "Two machines report under this name. The work of each is counted once, but the "
                "condition shown is that of only one. Give each its own token.",
            )
            return
        self.starts.present[node] = row
        self._taken_over.add(node)


def _exchange_clips(
    db: sa.Connection, taken: Sequence[tuple[int, Upload[AnyRecord], Ack]], now_ns: int
) -> None:
    """Store the uploads' lists of clips, and add operators' wishes to the acknowledgements."""
    if listings := {node: upload.clips for node, upload, _ in taken if upload.clips is not None}:
        clips.take_listings(db, listings)
    if ids := {node for node, upload, _ in taken if upload.snapshot.status.setup.clip_seconds}:
        wanted, requests = clips.wanted_of(db, ids), clips.requests_of(db, ids, now_ns)
        for node, _, ack in taken:
            ack.wanted_clip, ack.clip_request = wanted.get(node), requests.get(node, "")


def store(
    database: Database, arrivals: Sequence[Arrival], retention: Retention, now_ns: int,
    pace_s: float | None = None,
) -> list[Ack | None]:  # fmt: skip
    """Store uploads, and return each one's acknowledgement, which asks for `pace_s` if it is given.

    The result is None for an upload whose token is not valid, or cannot have the upload's stream.
    """
    with database.writing() as db:
        senders = _lock_senders(db, arrivals, now_ns)
        ids = {node for node in senders if node is not None}
        named = {start.id for each in arrivals for start in each.upload.decoder_history[:-1]}
        transaction = _Transaction(db, ids, named, retention, now_ns, pace_s)
        acks = [
            None if node is None else transaction.take(node, upload, at_ns or now_ns)
            for node, (_, upload, at_ns) in zip(senders, arrivals, strict=True)
        ]
        transaction.write()
        taken = zip(senders, arrivals, acks, strict=True)
        _exchange_clips(
            db, [(node, each.upload, ack) for node, each, ack in taken if node and ack], now_ns
        )
    return acks
