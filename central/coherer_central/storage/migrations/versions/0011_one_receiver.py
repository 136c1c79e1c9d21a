"""Add targets' details, their spells, and each node's reach.

No earlier release stored a detail or a node's place, so only spells and messages are filled in.
"""

import itertools
import math
from typing import Any

import sqlalchemy as sa
from alembic import op

from coherer_central.storage import packing
from coherer_central.storage.spells import SLOT, Kind, NewSpells, Owner

revision = "0011"
down_revision = "0010"

BUCKET_NS, HOUR_NS = 5 * 10**9, 3600 * 10**9
SLOTS_THAT_SHOW_SPACING = 5  # Fewer may share a large divisor by chance.
SECTORS = [f"sector_{n}" for n in range(36)]


def _required(kind: Any, *names: str, key: bool = False) -> list[sa.Column[Any]]:
    return [
        sa.Column(name, kind, nullable=False, primary_key=key, autoincrement=False)
        for name in names
    ]


def _create_tables() -> None:
    op.create_table(
        "details",
        *_required(sa.Text, "target", "protocol", "key", "value", key=True),
        *_required(sa.BigInteger, "seen_ns"),
        sqlite_with_rowid=False,
    )
    op.create_index("details_by_age", "details", ["seen_ns"])
    op.create_table(
        "spells",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        *_required(sa.BigInteger, "start_ns", "node"),
        *_required(sa.Boolean, "is_full"),
        *_required(sa.Text, "mission", "protocol", "targets"),
        *_required(sa.LargeBinary, "spells"),
    )
    op.create_index("spells_by_age", "spells", ["start_ns", "node", "is_full"])
    op.create_table(
        "reach",
        *_required(sa.BigInteger, "tier_s", "start_ns", "node", key=True),
        *_required(sa.Text, "mission", "protocol", key=True),
        *_required(sa.BigInteger, "messages"),
        *(sa.Column(name, sa.Integer, nullable=False, server_default="0") for name in SECTORS),
        sqlite_with_rowid=False,
    )


def _fill_reach() -> None:
    keys, total = "start_ns, node, mission, protocol", "SUM(CAST(messages AS DOUBLE PRECISION))"
    saturated = f"CAST(CASE WHEN {total} < {2**61} THEN {total} ELSE {2**61} END AS BIGINT)"
    for tier, source in (("tier_s", "tallies"), ("3600", "target_hours")):
        op.execute(
            f"INSERT INTO reach (tier_s, {keys}, messages) SELECT {tier}, {keys}, {saturated} "
            f"FROM {source} GROUP BY 1, {keys}"
        )


def _add_tallies(db: sa.Connection, new: NewSpells, hour: dict[str, int]) -> None:
    query = sa.text(
        "SELECT node, mission, protocol, target, start_ns, messages, heard_mask, dropped, "
        "dropped_mask FROM tallies WHERE tier_s = 60 AND start_ns >= :start AND start_ns < :end"
    )
    for node, mission, protocol, target, start_ns, *counts in db.execute(query, hour):
        owner, minute = Owner(node, mission, protocol), start_ns // BUCKET_NS
        for kind, count, mask in ((Kind.HEARD, *counts[:2]), (Kind.DROPPED, *counts[2:])):
            while count and mask:
                lowest = mask & -mask
                after = (mask + lowest) & ~mask  # the bit past the lowest run of ones
                first, end = (minute + bit.bit_length() - 1 for bit in (lowest, after))
                new.add(owner, target, kind, first, end)
                mask &= -after


def _add_positions(db: sa.Connection, new: NewSpells, hour: dict[str, int]) -> None:
    """Add an hour's positions. At a wide spacing, consecutive slots are joined."""
    own = "node, mission, protocol, target"
    when = "WHERE start_ns >= :start AND start_ns < :end"
    found: dict[tuple[Any, ...], list[tuple[int, int]]] = {}
    loose = sa.text(f"SELECT {own}, start_ns, at_ns FROM positions {when}")
    for *key, start_ns, at_ns in db.execute(loose, hour):
        found.setdefault(tuple(key), []).append((start_ns, at_ns))
    for *key, data in db.execute(sa.text(f"SELECT {own}, points FROM tracks {when}"), hour):
        times = [(point["start_ns"], point["at_ns"]) for point in packing.unpack(data)]
        found.setdefault(tuple(key), []).extend(times)
    # The position spacing was not stored, but every slot starts at a multiple of it.
    slots_ns = {start_ns for times in found.values() for start_ns, _ in times}
    spacing_ns = math.gcd(*slots_ns)
    is_sparse = spacing_ns > SLOT * BUCKET_NS and len(slots_ns) >= SLOTS_THAT_SHOW_SPACING
    for (node, mission, protocol, target), times in found.items():
        buckets = {at_ns // BUCKET_NS for _, at_ns in times}
        for (start_ns, at_ns), (next_ns, _) in itertools.pairwise(sorted(times)):
            if is_sparse and next_ns == start_ns + spacing_ns:
                buckets.update(range(at_ns // BUCKET_NS, next_ns // BUCKET_NS))
        new.add_positions(Owner(node, mission, protocol), target, buckets)


def upgrade() -> None:
    _create_tables()
    _fill_reach()
    db = op.get_bind()
    starts = " UNION ".join(
        f"SELECT start_ns FROM {table}" for table in ("target_hours", "tracks", "positions")
    )
    for hour in sorted({start_ns // HOUR_NS for start_ns in db.scalars(sa.text(starts))}):
        new, edges = NewSpells(), {"start": hour * HOUR_NS, "end": (hour + 1) * HOUR_NS}
        _add_tallies(db, new, edges)
        _add_positions(db, new, edges)
        new.write(db)
