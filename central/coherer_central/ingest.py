"""Store uploads, many in a transaction. A record at or before its life's cursor is a repeat."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from coherer_central import tables, tiers
from coherer_central.database import Database, upsert
from coherer_central.tables import BANDS, LOSS_SUMS, commands, lives, nodes, tokens
from coherer_queues import records
from coherer_queues.records import PEAKS, SUMS, AnyRecord
from coherer_queues.uplink import MAX_STREAMS, Ack, Change, Command, Upload


@dataclass(frozen=True)
class Retention:
    position_spacing_s: int = 10
    position_days: float = 7.0  # and of each target's tallies


class Arrival(NamedTuple):
    token_hash: str
    upload: Upload[AnyRecord]


# How rows with the same key come together: which columns add, peak, or are replaced.
MERGES: dict[sa.Table, dict[str, tuple[str, ...]]] = {
    tables.reports: {"add": SUMS, "peak": PEAKS},
    tables.losses: {"add": LOSS_SUMS, "peak": ("resolution_s",)},
    tables.tallies: {"add": ("messages", "dropped")},
    tables.positions: {},
    lives: {"replace": ("cursor", "number", "seen_ns", "status", "trouble")},
}


class Rows:
    """The rows that records become."""

    def __init__(self, retention: Retention, now_ns: int) -> None:
        self._retention, self._now_ns = retention, now_ns
        self.by_table: dict[sa.Table, list[dict[str, Any]]] = defaultdict(list)
        self._names: dict[str, str] = {}

    def _in_tiers(self, table: sa.Table, at_ns: int, values: dict[str, Any]) -> None:
        for tier_s, kept_s in tiers.KEPT_S.items():
            if tier_s == tiers.HOUR_S or abs(self._now_ns - at_ns) < kept_s * tiers.SECOND_NS:
                self.by_table[table].append(
                    {"tier_s": tier_s, "start_ns": tiers.floor(at_ns, tier_s), **values}
                )

    def _seen(self, target: str, name: str) -> None:
        self._names[target] = name or self._names.get(target, "")

    def add(self, node: int, record: AnyRecord) -> None:
        own, rows = {"node": node, "mission": record.mission}, self.by_table
        middle_ns = (record.from_ns + record.to_ns) // 2
        match record:
            case records.Report():
                self._in_tiers(
                    tables.reports, middle_ns, own | {n: getattr(record, n) for n in SUMS + PEAKS}
                )
            case records.GapRecord(gap=gap):
                when: dict[str, Any] = {
                    "from_ns": gap.from_ns,
                    "to_ns": gap.to_ns,
                    "kind": gap.kind,
                }
                rows[tables.gaps].append(
                    own | when | {"record": msgspec.json.encode(gap).decode(), "merged": False}
                )
                values = {"kind": gap.kind, "policy": gap.policy, "class": gap.frame_class}
                amounts = (
                    gap.count,
                    gap.estimated_messages_lost,
                    gap.blind_seconds,
                    *gap.by_snr,
                    *[0] * len(BANDS),
                )
                sums = dict(zip(LOSS_SUMS, amounts, strict=False)) | {
                    "resolution_s": gap.resolution_s
                }
                self._in_tiers(tables.losses, middle_ns, own | values | sums)
            case records.Positions():
                for target, track in record.tracks.items():
                    self._seen(target, "")
                    spacing_s = self._retention.position_spacing_s
                    firsts = {
                        tiers.floor(point.at_ms * 10**6, spacing_s): point
                        for point in reversed(track)
                    }
                    for start_ns, point in firsts.items():
                        place = {
                            "lat": point.lat,
                            "lon": point.lon,
                            "altitude_ft": point.altitude_ft,
                        }
                        when = {
                            "target": target,
                            "start_ns": start_ns,
                            "at_ns": point.at_ms * 10**6,
                        }
                        rows[tables.positions].append(own | when | place)
            case records.Targets():
                for target, (messages, dropped) in record.tallies.items():
                    key = {"target": target, "start_ns": tiers.floor(middle_ns, 60)}
                    rows[tables.tallies].append(
                        own | key | {"messages": messages, "dropped": dropped}
                    )
                    self._seen(target, record.names.get(target, ""))
            case records.Event(point=point):
                place = {"lat": point.lat if point else None, "lon": point.lon if point else None}
                rows[tables.events].append(
                    own
                    | place
                    | {"start_ns": record.from_ns, "target": record.target, "text": record.text}
                )
            case records.RawMessages():
                rows[tables.raw] += [
                    own | {"start_ns": at_ns, "hex": text} for at_ns, text in record.messages
                ]

    def write(self, db: sa.Connection) -> None:
        for table, rows in self.by_table.items():
            if table in MERGES:
                upsert(db, table, rows, **MERGES[table])
            elif rows:
                db.execute(table.insert(), rows)
        # Nodes share these rows, so every process takes them in the same order.
        seen = [
            {"target": t, "name": name, "seen_ns": self._now_ns}
            for t, name in sorted(self._names.items())
        ]
        upsert(db, tables.names, seen, peak=("seen_ns",), fill=("name",))


_LOCK_NODES = (
    sa.select(tokens.c.hash, nodes.c.id)
    .join(nodes, nodes.c.id == tokens.c.node)
    .where(tokens.c.hash.in_(sa.bindparam("hashes", expanding=True)))
    .order_by(nodes.c.id)
    .with_for_update(of=nodes)
)
_IDS: sa.BindParameter[list[int]] = sa.bindparam("ids", expanding=True)
_LIVES = sa.select(lives).where(lives.c.node.in_(_IDS))
_CURRENT_LIVES = sa.select(nodes.c.id, nodes.c.life).where(nodes.c.id.in_(_IDS))
_UNCONFIRMED = (
    sa.select(commands)
    .where(commands.c.node.in_(_IDS), commands.c.result == "")
    .order_by(commands.c.issued_ns)
)


def _stream_id(db: sa.Connection, node: int, stream: str) -> int | None:
    """A named stream is kept as a node of its own. None if it cannot have one."""
    name = f"{db.scalar(sa.select(nodes.c.name).where(nodes.c.id == node))}:{stream}"
    query = sa.select(nodes.c.name, nodes.c.id).where(nodes.c.parent == node)
    streams = dict(db.execute(query).all())
    if name not in streams and len(streams) < 4 * MAX_STREAMS:  # some may have been renamed
        upsert(db, nodes, [{"name": name, "life": "", "parent": node}])
        streams = dict(db.execute(query).all())
    return streams.get(name)


def store(
    database: Database, arrivals: Sequence[Arrival], retention: Retention, now_ns: int
) -> list[Ack | None]:
    """An acknowledgement for each arrival, or None where its token may not write as it asks."""
    rows, acks = Rows(retention, now_ns), list[Ack | None]()
    with database.writing() as db:
        hashes = {"hashes": [arrival.token_hash for arrival in arrivals]}
        owners = {row.hash: row.id for row in db.execute(_LOCK_NODES, hashes)}
        writers = [
            _stream_id(db, owners[token_hash], upload.stream)
            if upload.stream and token_hash in owners
            else owners.get(token_hash)
            for token_hash, upload in arrivals
        ]
        ids = {"ids": [node for node in writers if node is not None]}
        known = {
            (row["node"], row["life"]): dict(row) for row in db.execute(_LIVES, ids).mappings()
        }
        current = dict(db.execute(_CURRENT_LIVES, ids).all())
        waiting = defaultdict(list)
        for command in db.execute(_UNCONFIRMED, ids):
            waiting[command.node].append(command)

        for node, (_, upload) in zip(writers, arrivals, strict=True):
            if node is None:
                acks.append(None)
                continue
            present = upload.present
            fresh = {"node": node, "life": present.life, "cursor": 0, "number": -1}
            life = known.setdefault((node, present.life), fresh)
            if present.number > life["number"]:
                if current.get(node) != present.life:  # a new one, or one that has come back
                    current[node] = present.life
                    db.execute(nodes.update().where(nodes.c.id == node).values(life=present.life))
                life |= {
                    "number": present.number,
                    "status": msgspec.json.encode(present.status).decode(),
                }
            life |= {"seen_ns": now_ns, "trouble": upload.trouble}
            rows.by_table[lives].append(life)
            for seq, record in upload.records:
                if seq > life["cursor"]:
                    life["cursor"] = seq
                    rows.add(node, record)
            acks.append(
                Ack(
                    present.life,
                    life["cursor"],
                    _settle(db, waiting[node], present.results, now_ns),
                )
            )
        rows.write(db)
    return acks


def _settle(
    db: sa.Connection, waiting: list[sa.Row[Any]], results: dict[str, str], now_ns: int
) -> list[Command]:
    """Note the commands that the node confirms, and return the oldest that are still to be sent."""
    due = []
    for command in waiting:
        if command.id in results:
            db.execute(
                commands.update()
                .where(commands.c.id == command.id)
                .values(result=results[command.id])
            )
        elif now_ns < command.expires_ns:
            due.append(Command(command.id, msgspec.json.decode(command.change, type=Change)))
    return due[:10]
