"""Read satellites' packets, each once however many stations received it, and export them."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from coherer_central.history.account import stepped
from coherer_central.history.export import utc_text
from coherer_central.history.scans import PAGE_ROWS, Scan, chunks, sifting, unindexed
from coherer_central.history.selection import Selection
from coherer_central.satellite import naming, tallied
from coherer_central.satellite.copies import (
    BLOCK_S,
    MAX_SKEW_NS,
    Copy,
    Hearing,
    Packet,
    merged_blocks,
)
from coherer_central.satellite.spans import joined, widened
from coherer_central.satellite.stations import Stations
from coherer_central.storage.database import Database
from coherer_central.storage.tables import packets
from coherer_core.buckets import Span
from coherer_core.records.kiss import timed_packet
from coherer_core.spreadsheets import escape_formula

CSV_COLUMNS = "time", "at_ns", "satellite", "hex", "heard_by", "snr_db", "offset_hz", "frequency_hz"
_MEASUREMENTS = "start_ns", "snr_db", "offset_hz", "frequency_hz", "late", "target"

Named = tuple[str, Packet]  # a packet, with the best name of its satellite


def _around(chosen: Selection, span: Span) -> Scan:
    """Return the scan for a selection's packets in a span, by any station's clock."""
    return Scan(packets.c.start_ns, widened(span, MAX_SKEW_NS), sifting(packets, chosen))


def related_names(db: sa.Connection, chosen: Selection, span: Span, names: set[str]) -> set[str]:
    """Return some names, with all those under which the same bytes were heard around a span."""
    conditions, found = _around(chosen, span).conditions(), set(names)
    while names:
        texts = sa.select(packets.c.hex).where(packets.c.target.in_(names), *conditions)
        query = sa.select(unindexed(packets.c.target)).distinct().where(*conditions)
        names = set(db.scalars(query.where(packets.c.hex.in_(texts.correlate(None))))) - found
        found |= names
    return found


def read(
    database: Database, stations: Stations, span: Span, names: set[str] | None
) -> Iterator[list[Packet]]:
    """Yield blocks of the packets around a span that were heard under some names, or under any."""
    scan = _around(stations.chosen, span)
    if names is not None:  # The index by target is in the order of time for one name only.
        target = packets.c.target if len(names) == 1 else unindexed(packets.c.target)
        scan = scan._replace(where=[*scan.where, target.in_(names)])
    query = sa.select(*packets.c["id", "hex", "node", *_MEASUREMENTS])

    def copies() -> Iterator[Copy]:
        for page in scan.pages(database, query, packets.c.id):
            for number, text, node, *measured in map(list, page):
                if node not in stations.names:
                    with database.reading() as db:
                        stations.name(db, node)
                yield Copy(number, text, Hearing(stations.names[node], *measured))

    return merged_blocks(copies(), stations.clock_errors_ns)


def _named(block: Sequence[Packet], wanted: str | None) -> Iterator[Named]:
    """Yield a block's packets, or only those of the satellite that some station calls `wanted`."""
    heard_at: dict[str, set[str]] = defaultdict(set)
    links = set[frozenset[str]]()
    for packet in block:
        links.add(frozenset(hearing.satellite for hearing in packet.heard_by))
        for hearing in packet.heard_by:
            heard_at[hearing.satellite].add(hearing.node)
    spellings: dict[str, set[str]] = defaultdict(set)
    for name in heard_at:
        spellings[naming.folded(name)].add(name)
    best = naming.identities(heard_at, [*links, *spellings.values()], str)
    own = spellings[naming.folded(wanted or "")]
    aliases = {name for name in best if best[name] in map(best.get, own)}
    for packet in block:
        names = [hearing.satellite for hearing in packet.heard_by]
        if wanted is None or aliases.intersection(names):
            yield min(map(best.__getitem__, names), key=naming.preference), packet


def _heard_spans(db: sa.Connection, chosen: Selection, names: set[str]) -> list[Span]:
    """Return spans that hold every packet of a selection that was heard under some names."""
    block = stepped(packets.c.start_ns, BLOCK_S)
    query = sa.select(sa.func.min(packets.c.start_ns), sa.func.max(packets.c.start_ns) + 1)
    query = query.where(*_around(chosen, chosen.span).conditions())
    found = db.execute(query.where(packets.c.target.in_(names)).group_by(block))
    # Another station may go on hearing the satellite under its own name for the rest of the pass.
    return joined((widened(Span(*row), tallied.PASS_GAP_NS) for row in found), 2 * MAX_SKEW_NS)


def in_range(database: Database, chosen: Selection, satellite: str | None) -> Iterator[Named]:
    """Yield the packets of a selection in time order: those of one satellite, or of all."""
    from_ns, to_ns = chosen.span
    with database.reading() as db:
        stations = Stations(db, chosen)
        names = None if satellite is None else tallied.spellings(db, satellite)
        spans = [chosen.span] if names is None else _heard_spans(db, chosen, names)
    for span in spans:
        with database.reading() as db:
            related = names and related_names(db, chosen, span, names)
        for block in read(database, stations, span, related):
            yield from (
                each for each in _named(block, satellite) if from_ns <= each[1].at_ns < to_ns
            )


def _csv_row(satellite: str, packet: Packet) -> list[Any]:
    """Return a packet's CSV cells, with the measurements of the station that had the best SNR."""
    best = max(packet.heard_by, key=lambda heard: -1e9 if heard.snr_db is None else heard.snr_db)
    heard_by = ";".join(sorted(heard.node for heard in packet.heard_by))
    measured = best.snr_db, best.offset_hz, best.frequency_hz
    return [utc_text(packet.at_ns), packet.at_ns, satellite, packet.hex, heard_by, *measured]


def _csv_lines(rows: Iterable[Iterable[Any]]) -> bytes:
    csv.writer(text := io.StringIO()).writerows(map(escape_formula, row) for row in rows)
    return text.getvalue().encode()


def file_parts(heard: Iterable[Named], as_kiss: bool) -> Iterator[bytes]:
    """Yield the bytes of a KISS or a CSV file of packets."""
    yield b"" if as_kiss else _csv_lines([CSV_COLUMNS])
    for part in chunks(heard, PAGE_ROWS):
        if as_kiss:
            yield b"".join(timed_packet(bytes.fromhex(each.hex), each.at_ns) for _, each in part)
        else:
            yield _csv_lines(_csv_row(*each) for each in part)


def export(
    database: Database, chosen: Selection, satellite: str | None, as_kiss: bool
) -> Iterator[bytes]:
    """Yield the bytes of a KISS or a CSV file that has each packet of a selection once."""
    return file_parts(in_range(database, chosen, satellite), as_kiss)
