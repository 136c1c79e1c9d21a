"""Merge the copies of a packet that several stations received, and export the packets."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.formatting import clock
from coherer_central.history.export import PAGE_ROWS, escape_formula, paged
from coherer_central.history.selection import Selection
from coherer_central.storage.database import Database
from coherer_central.storage.tables import nodes, packets
from coherer_core.buckets import SECOND_NS
from coherer_core.records.kiss import timed_packet

# Equal packets from two stations within this time are one packet. A longer time allows for worse
# clocks, and joins more packets that a satellite really sent twice.
SAME_PACKET_NS = 5 * SECOND_NS
CSV_COLUMNS = "time", "at_ns", "satellite", "hex", "heard_by", "snr_db", "offset_hz", "frequency_hz"


class Hearing(NamedTuple):
    """One station's reception of a packet."""

    node: str
    at_ns: int
    snr_db: float | None
    offset_hz: float | None
    frequency_hz: float | None
    late: bool


class Packet(NamedTuple):
    """A packet that a satellite sent once, with every station that received it."""

    satellite: str
    hex: str
    heard_by: list[Hearing]  # the earliest first

    @property
    def at_ns(self) -> int:
        return self.heard_by[0].at_ns


def merged(rows: Iterable[Any]) -> Iterator[Packet]:
    """Yield the packets in rows that are in time order.

    Two equal packets at the same station are kept apart, since the satellite sent both.
    """
    waiting: dict[int, Packet] = {}
    by_content: dict[tuple[str, str], list[int]] = {}
    for number, row in enumerate(rows):
        while (
            waiting and row.start_ns - waiting[first := next(iter(waiting))].at_ns > SAME_PACKET_NS
        ):
            yield (done := waiting.pop(first))
            by_content[done[:2]].remove(first)
            if not by_content[done[:2]]:
                del by_content[done[:2]]
        heard = Hearing(
            row.name, row.start_ns, row.snr_db, row.offset_hz, row.frequency_hz, row.late
        )
        alike = by_content.setdefault((row.target, row.hex), [])
        others = [n for n in alike if all(h.node != row.name for h in waiting[n].heard_by)]
        if others:
            waiting[others[-1]].heard_by.append(heard)
        else:
            waiting[number] = Packet(row.target, row.hex, [heard])
            alike.append(number)
    yield from waiting.values()


def rows_of(chosen: Selection, satellite: str | None) -> sa.Select[Any]:
    """Select the packets of one satellite, or of all, in time order."""
    query = sa.select(packets, nodes.c.name).join(nodes, nodes.c.id == packets.c.node)
    query = query.where(*chosen.time_filters(packets)).order_by(packets.c.start_ns, packets.c.id)
    return query if satellite is None else query.where(packets.c.target == satellite)


def _csv_row(packet: Packet) -> list[Any]:
    """Return a packet's CSV cells, with the measurements of the station that had the best SNR."""
    best = max(packet.heard_by, key=lambda heard: -1e9 if heard.snr_db is None else heard.snr_db)
    time = f"{clock(packet.at_ns, '%Y-%m-%dT%H:%M:%S')}.{packet.at_ns // 10**6 % 1000:03}Z"
    stations = ";".join(sorted(heard.node for heard in packet.heard_by))
    measured = best.snr_db, best.offset_hz, best.frequency_hz
    return [time, packet.at_ns, packet.satellite, packet.hex, stations, *measured]


def _csv_line(cells: Iterable[Any]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(map(escape_formula, cells))
    return text.getvalue().encode()


def export(
    database: Database, chosen: Selection, satellite: str | None, as_kiss: bool
) -> Iterator[bytes]:
    """Yield the bytes of a KISS or a CSV file that has each packet once."""
    parts = [] if as_kiss else [_csv_line(CSV_COLUMNS)]
    pages = paged(database, rows_of(chosen, satellite), packets.c.start_ns, packets.c.id)
    for packet in merged(row for page in pages for row in page):
        if as_kiss:
            parts.append(timed_packet(bytes.fromhex(packet.hex), packet.at_ns))
        else:
            parts.append(_csv_line(_csv_row(packet)))
        if len(parts) == PAGE_ROWS:
            yield b"".join(parts)
            parts = []
    yield b"".join(parts)
