"""Read positions, whether they are still rows or have been packed into tracks."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

import sqlalchemy as sa

from coherer_central.history import scans
from coherer_central.history.scans import Scan
from coherer_central.history.selection import Selection
from coherer_central.storage import packing
from coherer_central.storage.database import Database
from coherer_central.storage.tables import positions, tracks
from coherer_central.storage.tiers import HOUR_NS, HOUR_S
from coherer_core.buckets import Span, floor

POINT = "start_ns", "at_ns", "lat", "lon", "altitude_ft"
OWNER = "target", "node", "mission", "protocol"
PAGE_POINTS = 20_000  # about how many a page of an export holds
TRACK_POINTS = 100  # assumed for a packed track: about what an aircraft leaves in an hour


def _near(table: sa.Table, span: Span) -> Scan:
    """Return a scan of the rows that may hold positions of a span.

    A position is filed under the start of its slot, which is up to an hour long. A track is filed
    under the start of its slots' hour, so a row may start two hours before its positions.
    """
    early_ns = HOUR_NS if table is positions else 2 * HOUR_NS
    return Scan(table.c.start_ns, Span(span.from_ns - early_ns, span.to_ns))


def read(
    db: sa.Connection, chosen: Selection, span: Span, targets: list[str], whole_slots: bool = False
) -> list[dict[str, Any]]:
    """Return some targets' positions. One statement reads both tables, so packing hides none.

    `whole_slots` may leave out a position whose slot began before the span, and reads far less.
    """

    def near(table: sa.Table) -> list[sa.ColumnElement[bool]]:
        own = table.c.target.in_(targets)
        return [own, *_near(table, span).conditions(), *scans.sifting(table, chosen)]

    unpacked = sa.select(*positions.c[*OWNER, *POINT], sa.cast(sa.null(), sa.LargeBinary))
    packed = sa.select(*tracks.c[OWNER], *(sa.null() for _ in POINT), tracks.c.points)
    from_ns, to_ns = span
    in_range = (
        positions.c["start_ns" if whole_slots else "at_ns"] >= from_ns,
        positions.c.at_ns < to_ns,
    )
    query = sa.union_all(
        unpacked.where(*near(positions), *in_range),
        packed.where(*near(tracks)),
    )
    found: dict[tuple[Any, ...], dict[str, Any]] = {}

    def take(point: dict[str, Any]) -> None:
        # A late record may have filled a packed slot again.
        slot = point["target"], point["start_ns"], point["node"]
        if found.setdefault(slot, point)["at_ns"] > point["at_ns"]:
            found[slot] = point

    keys = *OWNER, *POINT
    for *values, data in db.execute(query).all():
        row = dict(zip(keys, values, strict=True))
        if data is None:
            take(row)
        for point in packing.unpack(data, span) if data else ():
            take(row | point)
    return list(found.values())


def of_target(db: sa.Connection, target: str, chosen: Selection) -> list[dict[str, Any]]:
    """Return one target's positions in time order."""
    found = read(db, chosen, chosen.span, [target])
    return sorted(found, key=lambda point: (point["at_ns"], point["node"]))


def _hours(db: sa.Connection, target: str, span: Span) -> list[Span]:
    """Return a span's part in each hour that may hold positions of a target."""
    starts_ns = {
        floor(start_ns, HOUR_S) + later_ns
        for table in (positions, tracks)
        for start_ns in _near(table, span)._replace(where=[table.c.target == target]).times(db)
        for later_ns in (0, HOUR_NS)  # a slot may reach into the next hour
    }
    parts = (span.overlap(Span(at_ns, at_ns + HOUR_NS)) for at_ns in sorted(starts_ns))
    return [part for part in parts if part]


def pages(database: Database, chosen: Selection) -> Iterator[list[dict[str, Any]]]:
    """Yield the selection's positions in pages, ordered by target and then by time."""
    sizes = Counter[str]()
    with database.reading() as db:
        for table, points_in_a_row in ((positions, 1), (tracks, TRACK_POINTS)):
            counts = scans.rows_by_target(db, _near(table, chosen.span), chosen)
            sizes.update({target: rows * points_in_a_row for target, rows in counts.items()})
    for batch in scans.batches(sizes, PAGE_POINTS):
        spans = [chosen.span]
        if sizes[batch[0]] > PAGE_POINTS:
            with database.reading() as db:
                spans = _hours(db, batch[0], chosen.span)
        for span in spans:
            with database.reading() as db:
                found = read(db, chosen, span, batch)
            yield sorted(found, key=itemgetter("target", "start_ns", "node"))
