"""Keep the list of each node's clips, pass on requests for clips, and store the fetched copies.

A clip stays on its node until an operator wants it. Central then names it in its answers to that
node, and the node sends it piece by piece. The copies are in the database, so that every server of
a fleet can give them out.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.storage.database import lock_until_commit
from coherer_central.storage.tables import clip_pieces, clip_requests, clips
from coherer_central.storage.tiers import DAY_S
from coherer_central.storage.upserts import upsert
from coherer_core.buckets import SECOND_NS
from coherer_core.errors import InputError
from coherer_core.uplink.clips import Clip, WantedClip

MAX_COPIES_BYTES = 4_000_000_000  # Beyond this, the copies that were wanted longest ago go.
COPY_KEPT_NS = 30 * DAY_S * SECOND_NS
# A request lapses after this time, since the samples that it meant have then left the node's ring.
REQUEST_NS = 120 * SECOND_NS
STORED = (
    "name",
    "reason",
    "at_ns",
    "from_ns",
    "to_ns",
    "nbytes",
    "text",
    "mission",
    "trouble",
)

IS_WHOLE = (clips.c.fetched_bytes == clips.c.nbytes) & clips.c["copy"].is_not(None)


def take_listings(db: sa.Connection, listings: Mapping[int, Sequence[Clip]]) -> None:
    """Store the clips that these nodes have now. A clip that is gone stays if central has it."""
    stored = sa.select(*clips.c["id", "node", "name"]).where(clips.c.node.in_(listings))
    known = {(node, name): number for number, node, name in db.execute(stored)}
    listed = {(node, clip.name): clip for node, listing in listings.items() for clip in listing}
    if known:
        ids = [known[key] for key in known.keys() & listed]  # perhaps too many for parameters
        kept = sa.bindparam(None, ids, sa.BigInteger, expanding=True, literal_execute=True)
        own = clips.c.node.in_(listings)
        db.execute(clips.update().where(own).values(on_node=clips.c.id.in_(kept)))
        db.execute(clips.delete().where(own, ~clips.c.on_node, ~IS_WHOLE))
    new = [
        {name: getattr(clip, name) for name in STORED}
        | {"node": node, "targets": "\t".join(["", *clip.targets, ""])}
        | {"on_node": True, "fetched_bytes": 0}
        for (node, name), clip in listed.items()
        if (node, name) not in known
    ]
    if new:
        db.execute(clips.insert(), new)
    if answered := {(node, clip.request) for (node, _), clip in listed.items() if clip.request}:
        asked = sa.select(*clip_requests.c["node", "id"]).where(clip_requests.c.node.in_(listings))
        for node, _ in answered.intersection(map(tuple, db.execute(asked))):
            db.execute(clip_requests.delete().where(clip_requests.c.node == node))


def request(db: sa.Connection, node_ids: Collection[int], now_ns: int) -> None:
    """Ask nodes to save a clip. A node that has yet to answer a request is not asked twice."""
    db.execute(clip_requests.delete().where(clip_requests.c.at_ns <= now_ns - REQUEST_NS))
    rows = [{"node": node, "id": secrets.token_hex(8), "at_ns": now_ns} for node in node_ids]
    upsert(db, clip_requests, rows)


def requests_of(db: sa.Connection, node_ids: Collection[int], now_ns: int) -> dict[int, str]:
    """Return the id of each node's request that is still to be answered."""
    live = clip_requests.c.node.in_(node_ids), clip_requests.c.at_ns > now_ns - REQUEST_NS
    return dict(db.execute(sa.select(*clip_requests.c["node", "id"]).where(*live)).all())


def wanted_of(db: sa.Connection, node_ids: Collection[int]) -> dict[int, WantedClip]:
    """Return the clip that each node is to send next, which is the one that was wanted first."""
    query = sa.select(*clips.c["node", "name", "fetched_bytes"]).order_by(clips.c.wanted_ns.desc())
    query = query.where(clips.c["copy"].is_not(None), ~IS_WHOLE, clips.c.node.in_(node_ids))
    return {node: WantedClip(name, offset) for node, name, offset in db.execute(query)}


def forget_copies(db: sa.Connection, which: sa.ColumnElement[bool]) -> None:
    """Give up central's copies of some clips. Their pieces are deleted later, a few at a time."""
    db.execute(clips.delete().where(which, ~clips.c.on_node))
    db.execute(clips.update().where(which).values(copy=None, wanted_ns=None, fetched_bytes=0))


def want(db: sa.Connection, number: int, now_ns: int) -> bool:
    """Have a clip fetched from its node, and return whether it was not wanted before."""
    lock_until_commit(db, "clips")
    clip = db.execute(sa.select(clips).where(clips.c.id == number)).one_or_none()
    if clip is None or clip.wanted_ns is not None:
        return False
    if clip.nbytes > MAX_COPIES_BYTES:
        raise InputError(
            f"central keeps {MAX_COPIES_BYTES / 1e9:g} GB of clips, and this one is larger; "
            "copy it from the node's own folder"
        )
    copies = sa.select(*clips.c["id", "nbytes"]).where(clips.c["copy"].is_not(None))
    total_bytes, surplus = clip.nbytes, []
    for other, nbytes in db.execute(copies.order_by(clips.c.wanted_ns.desc())).all():
        total_bytes += nbytes
        surplus += [other] * (total_bytes > MAX_COPIES_BYTES)
    forget_copies(db, clips.c.id.in_(surplus))
    wanted = {"copy": secrets.randbits(62), "wanted_ns": now_ns}
    db.execute(clips.update().where(clips.c.id == number).values(wanted))
    return True


def take_piece(db: sa.Connection, node: int, name: str, offset: int, data: bytes) -> None:
    """Store a piece if it is the next of a wanted clip. Any other piece is a repeat, or is late."""
    is_next = clips.c.fetched_bytes == offset, clips.c.nbytes >= offset + len(data)
    own = clips.c.node == node, clips.c.name == name, clips.c["copy"].is_not(None)
    advance = clips.update().where(*own, *is_next).values(fetched_bytes=offset + len(data))
    if data and (copy := db.scalar(advance.returning(clips.c["copy"]))) is not None:
        db.execute(clip_pieces.insert(), {"copy": copy, "offset": offset, "data": data})


def read_copy(db: sa.Connection, copy: int, offset: int) -> bytes:
    """Return a copy's bytes from an offset to the end of a piece, or none if they have not come."""
    query = sa.select(*clip_pieces.c["offset", "data"]).order_by(clip_pieces.c.offset.desc())
    query = query.where(clip_pieces.c["copy"] == copy, clip_pieces.c.offset <= offset)
    piece: Any = db.execute(query.limit(1)).first()
    return piece.data[offset - piece.offset :] if piece else b""
