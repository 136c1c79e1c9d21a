"""Build the pass report: the packets of each satellite that each station heard and lost.

Central knows no orbits. A pass is a stretch of time in which any station heard a satellite's
packets or dropped its frames.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet import roster
from coherer_central.history.account import Cell, account
from coherer_central.history.selection import Selection
from coherer_central.history.targets import tally_runs, tally_sums
from coherer_central.satellite import packets
from coherer_central.satellite.packets import Packet
from coherer_central.storage import tiers
from coherer_central.storage.tables import events, tallies
from coherer_core.buckets import SECOND_NS, Span

PROTOCOL = "satellite"
# A silence this long separates two passes. It is longer than a pass in low orbit, and shorter than
# the wait for the next.
PASS_GAP_NS = 20 * 60 * SECOND_NS
LAST_EVENT_NS = PASS_GAP_NS // 4  # a change of lock this long after a pass still belongs to it
# A frame is tallied at its start, and its packets lie within this time of the start.
FRAME_REACH_NS = 25 * SECOND_NS
MAX_PASSES, MAX_EVENTS = 200, 200  # listed in one answer


class Tally(NamedTuple):
    """One station's counts for one satellite in one bucket."""

    span: Span
    node: int
    heard: int  # packets
    dropped: int  # frames
    lost: float  # the estimated packets in the dropped frames


class Pass(NamedTuple):
    satellite: str
    tallies: list[Tally]

    @property
    def span(self) -> Span:
        return Span(self.tallies[0].span.from_ns, max(each.span.to_ns for each in self.tallies))


def _tallies(db: sa.Connection, chosen: Selection, satellite: str | None) -> dict[str, list[Tally]]:
    """Return each satellite's tallies in time order, from the finest buckets still kept."""
    keys = tallies.c.target, tallies.c.start_ns, tallies.c.node
    query = sa.select(*keys, *tally_sums(db)).group_by(*keys)
    query = query if satellite is None else query.where(tallies.c.target == satellite)
    found = defaultdict(list)
    for run in tally_runs(chosen, min(tiers.KEPT_S)):
        for name, at_ns, node, heard, dropped, lost in db.execute(
            query.where(*chosen.bucket_filters(tallies, run))
        ):
            span = Span(at_ns, at_ns + run.tier_s * SECOND_NS)
            found[name].append(Tally(span, node, int(heard), int(dropped), lost))
    return {name: sorted(of_satellite) for name, of_satellite in found.items()}


def _passes(satellite: str, of_satellite: list[Tally]) -> Iterator[Pass]:
    """Split a satellite's tallies into passes, at each silence of over PASS_GAP_NS."""
    active = [each for each in of_satellite if each.heard or each.dropped]
    breaks = [
        n
        for n, (before, after) in enumerate(itertools.pairwise(active), 1)
        if after.span.from_ns - before.span.to_ns > PASS_GAP_NS
    ]
    for first, end in itertools.pairwise([0, *breaks, len(active)] if active else []):
        yield Pass(satellite, active[first:end])


def _listeners(of_satellite: list[Tally], span: Span) -> set[int]:
    """Return the stations that were listening for a satellite around a span.

    A node tallies each satellite on its list once a minute, even if it heard nothing.
    """
    margin_ns = 2 * tiers.MINUTE_S * SECOND_NS
    first, end = (
        bisect.bisect(of_satellite, at_ns, key=lambda each: each.span.from_ns)
        for at_ns in (span.from_ns - margin_ns, span.to_ns + margin_ns)
    )
    return {each.node for each in of_satellite[first:end]}


def _station_row(
    name: str, tallied: list[Tally], cell: Cell, heard: Sequence[Packet]
) -> dict[str, Any]:
    hearings = [hearing for packet in heard for hearing in packet.heard_by if hearing.node == name]
    levels_db = [hearing.snr_db for hearing in hearings if hearing.snr_db is not None]
    count = max(sum(each.heard for each in tallied), len(hearings))
    return {
        "node": name,
        "heard": count,
        "recovered": sum(hearing.late for hearing in hearings),
        "only_here": sum([h.node for h in packet.heard_by] == [name] for packet in heard),
        "not_at_central": count - len(hearings),
        "frames_dropped_at_least": sum(each.dropped for each in tallied),
        "messages_lost": float(sum(each.lost for each in tallied)),
        "node_messages_missed": cell.messages_missed,
        "blind_seconds": float(cell.blind_s),
        "listening_s": cell.figures["listening_s"],
        "node_frames_undecided": cell.undecided + cell.figures["unknown"],
        "snr_min_db": min(levels_db, default=None),
        "snr_max_db": max(levels_db, default=None),
    }


def _describe_pass(
    db: sa.Connection,
    chosen: Selection,
    found: Pass,
    of_satellite: list[Tally],
    names: dict[int, str],
) -> tuple[dict[str, Any], list[Packet]]:
    """Return a pass as the API lists it, and its packets."""
    span, stations = found.span, sorted(_listeners(of_satellite, found.span), key=names.__getitem__)
    during = replace(chosen, asked=span, nodes=stations)
    around = (
        Span(span.from_ns - FRAME_REACH_NS, span.to_ns + FRAME_REACH_NS).overlap(chosen.span)
        or span
    )
    query = packets.rows_of(replace(during, asked=around), found.satellite)
    heard = list(packets.merged(db.execute(query)))
    cells = {cell.node: cell for cell in account(db, during, ["node"])}
    rows = [
        _station_row(
            names[n], [t for t in found.tallies if t.node == n], cells.get(n, Cell(span)), heard
        )
        for n in stations
    ]
    whole = Span(
        min([span.from_ns, *(packet.at_ns for packet in heard[:1])]),
        max([span.to_ns, *(packet.at_ns + 1 for packet in heard[-1:])]),
    ).whole_buckets()
    return {
        "satellite": found.satellite,
        **whole._asdict(),
        "frames": len(heard),
        "stations": rows,
    }, heard


def report(db: sa.Connection, chosen: Selection, satellite: str | None = None) -> dict[str, Any]:
    """Return the latest passes, and the listed satellites with nothing heard or dropped."""
    chosen, names = replace(chosen, protocol=PROTOCOL), roster.names_by_id(db)
    tallied = _tallies(db, chosen, satellite)
    found = [each for name, of_satellite in tallied.items() for each in _passes(name, of_satellite)]
    found.sort(key=lambda each: (-each.span.from_ns // PASS_GAP_NS, each.satellite))
    return chosen.described() | {
        "passes": [
            _describe_pass(db, chosen, each, tallied[each.satellite], names)[0]
            for each in found[:MAX_PASSES]
        ],
        "count": len(found),
        "silent": [
            {"satellite": name, "stations": sorted({names[each.node] for each in tallied[name]})}
            for name in sorted(tallied.keys() - {each.satellite for each in found})
        ],
    }


def last_pass(db: sa.Connection, chosen: Selection, satellite: str) -> dict[str, Any] | None:
    """Return a satellite's last pass in a selection, with its packets and changes of lock."""
    chosen, names = replace(chosen, protocol=PROTOCOL), roster.names_by_id(db)
    of_satellite = _tallies(db, chosen, satellite).get(satellite, [])
    if not (found := list(_passes(satellite, of_satellite))):
        return None
    described, heard = _describe_pass(db, chosen, found[-1], of_satellite, names)
    until = Span(described["from_ns"], described["to_ns"] + LAST_EVENT_NS)
    query = sa.select(events).where(events.c.target == satellite)
    query = query.where(*replace(chosen, asked=until).time_filters(events))
    rows = db.execute(query.order_by(events.c.start_ns, events.c.id).limit(MAX_EVENTS))
    return described | {
        "events": [{"at_ns": r.start_ns, "node": names[r.node], "text": r.text} for r in rows],
        "packets": [
            {"at_ns": p.at_ns, "hex": p.hex, "heard_by": [h._asdict() for h in p.heard_by]}
            for p in heard
        ],
    }
