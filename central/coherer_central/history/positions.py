"""Read positions, whether they are still rows or have been packed into tracks."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage import packing
from coherer_central.storage.database import Database
from coherer_central.storage.tables import positions, tracks
from coherer_central.storage.tiers import HOUR_NS

POINT = "start_ns", "at_ns", "lat", "lon", "altitude_ft"
OWNER = "target", "node", "mission", "protocol"
# A page of an export holds at most this many targets, and about this many points.
TARGETS_AT_ONCE = 200
PAGE_POINTS = 20_000
TRACK_POINTS = 100  # assumed for a packed track: about what an aircraft leaves in an hour


def _near(table: sa.Table, chosen: Selection) -> list[sa.ColumnElement[bool]]:
    """Return the SQL conditions for the rows that may hold positions of the selection.

    A position is filed under the start of its slot, which is up to an hour long. A track is filed
    under the start of its slots' hour, so a row may start two hours before its positions.
    """
    from_ns, to_ns = chosen.span
    return [
        table.c.start_ns > from_ns - 2 * HOUR_NS,
        table.c.start_ns < to_ns,
        *chosen.filters(table),
    ]


def _read(db: sa.Connection, chosen: Selection, targets: list[str]) -> list[dict[str, Any]]:
    """Return some targets' positions. One statement reads both tables, so packing hides none."""
    unpacked = sa.select(
        *positions.c[OWNER], sa.cast(sa.null(), sa.LargeBinary), *positions.c[POINT]
    )
    packed = sa.select(*tracks.c[OWNER], tracks.c.points, *(sa.null() for _ in POINT))
    from_ns, to_ns = chosen.span
    in_range = positions.c.at_ns >= from_ns, positions.c.at_ns < to_ns
    query = sa.union_all(
        unpacked.where(positions.c.target.in_(targets), *_near(positions, chosen), *in_range),
        packed.where(tracks.c.target.in_(targets), *_near(tracks, chosen)),
    )
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for target, node, mission, protocol, data, *point in db.execute(query):
        owner = {"target": target, "node": node, "mission": mission, "protocol": protocol}
        for each in packing.unpack(data) if data else [dict(zip(POINT, point, strict=True))]:
            # A late record may have filled a packed slot again.
            slot = target, each["start_ns"], node
            is_first = slot not in found or each["at_ns"] < found[slot]["at_ns"]
            if from_ns <= each["at_ns"] < to_ns and is_first:
                found[slot] = each | owner
    return list(found.values())


def of_target(db: sa.Connection, target: str, chosen: Selection) -> list[dict[str, Any]]:
    """Return one target's positions in time order."""
    found = _read(db, chosen, [target])
    return sorted(found, key=lambda point: (point["at_ns"], point["node"]))


def _batches(db: sa.Connection, chosen: Selection) -> list[list[str]]:
    """Split the selection's targets, in order, into batches that each fill a page."""
    sizes: Counter[str] = Counter()
    for table, points_in_a_row in ((positions, 1), (tracks, TRACK_POINTS)):
        # The "+" keeps SQLite from walking the whole table in the order of targets.
        heard = sa.select((table.c.target + "").label("name")).where(*_near(table, chosen))
        name = heard.subquery().c.name
        for target, rows in db.execute(sa.select(name, sa.func.count()).group_by(name)):
            sizes[target] += rows * points_in_a_row
    batches: list[list[str]] = []
    room = 0
    for target, size in sorted(sizes.items()):
        if size > room or len(batches[-1]) == TARGETS_AT_ONCE:
            batches.append([])
            room = PAGE_POINTS
        batches[-1].append(target)
        room -= size
    return batches


def pages(database: Database, chosen: Selection) -> Iterator[list[dict[str, Any]]]:
    """Yield the selection's positions in pages, ordered by target and then by time."""
    with database.reading() as db:
        batches = _batches(db, chosen)
    for some in batches:
        with database.reading() as db:
            found = _read(db, chosen, some)
        yield sorted(found, key=lambda point: (point["target"], point["start_ns"], point["node"]))
