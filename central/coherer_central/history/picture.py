"""List the targets of the fleet's map at one time, each once, with its newest position."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from coherer_central.geodesy import distance_and_bearing
from coherer_central.history import positions, presence
from coherer_central.history.habits import LONGEST_USUAL_S, REACH_NS, USUAL_INTERVALS
from coherer_central.history.presence import Presence
from coherer_central.history.scans import chunks
from coherer_central.history.selection import Selection
from coherer_central.history.targets import identify
from coherer_central.storage.spells import SLOT, Kind
from coherer_central.storage.tables import events
from coherer_central.storage.tiers import HOUR_S
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span

Row = dict[str, Any]
Target = tuple[str, str]  # an id and its protocol

# A target stays for USUAL_INTERVALS times the time between its last two positions, and at least
# this long, which outlasts the slowest pace of uploads. One that has a single position, or is in an
# emergency, stays for LONGEST_USUAL_S, and none stays longer.
STREAMING_KEPT_S = 90
STILL_KT = 0.5  # A slower target has no speed or course, since its positions wander as much.
LEAST_LEG_NS = 4 * SECOND_NS  # between the two positions that give a speed
# A node repeats a lasting event every 30 s. So an emergency is over once the target has sent
# positions for this long without it. That of a target that falls silent stays.
EMERGENCY_OVER_NS = 100 * SECOND_NS
MAX_EVENTS = 5000  # the latest, which are searched for emergencies


class _Sighting(NamedTuple):
    """The nodes that had a target's position lately, and the end of its last slot in buckets."""

    nodes: list[int]
    last_nodes: set[int]  # those that had it in that slot
    end: int
    is_streaming: bool


def _emergencies(
    db: sa.Connection, chosen: Selection, span: Span, is_emergency: Callable[[str, str], bool]
) -> dict[Target, tuple[int, str]]:
    """Return the time and the text of each target's latest emergency in a span."""
    query = sa.select(*events.c["target", "protocol", "start_ns", "text"]).where(
        events.c.start_ns >= span.from_ns, events.c.start_ns < span.to_ns, *chosen.filters(events),
        events.c.target != "",
    )  # fmt: skip
    rows = db.execute(query.order_by(events.c.start_ns.desc()).limit(MAX_EVENTS)).all()
    return {
        (target, protocol): (at_ns, text)
        for target, protocol, at_ns, text in reversed(rows)
        if is_emergency(protocol, text)
    }


def _sightings(found: Presence, span: Span, kept: set[Target]) -> dict[Target, _Sighting]:
    """Return the targets that are on the map at the end of a span. Those in `kept` stay longest."""
    _, now = presence.buckets(span)
    placed = found.of[Kind.PLACED].overlapping(span)
    placed = placed._replace(ends=np.minimum(placed.ends, now))
    streaming = {  # The last spell decides. One report fills two slots if nodes' clocks differ.
        target: end - first > 2 * SLOT
        for target, first, end in zip(
            *(column.tolist() for column in found.axis.apart(*found.axis.joined(placed))),
            strict=True,
        )
    }
    sightings: dict[Target, _Sighting] = {}
    newest_first = placed.where(np.argsort(-placed.ends))
    for number, node, _, end in zip(*(column.tolist() for column in newest_first), strict=True):
        target, is_streaming = found.targets[number], streaming[number]
        kept_s = STREAMING_KEPT_S if is_streaming and target not in kept else LONGEST_USUAL_S
        if (now - end) * BUCKET_S < kept_s:
            sighting = sightings.setdefault(target, _Sighting([], set(), end, is_streaming))
            if found.nodes[node] not in sighting.nodes:
                sighting.nodes.append(found.nodes[node])
            if end == sighting.end:
                sighting.last_nodes.add(found.nodes[node])
    return sightings


def _last_leg(points: list[Row]) -> tuple[Row, Row]:
    """Return the position before the newest, or the newest again if there is none, and the newest.

    The earlier one is from the same node if that has one, since two nodes' clocks may differ.
    """
    last = max(points, key=itemgetter("at_ns", "node"))
    earlier = (point for point in points if last["at_ns"] - point["at_ns"] >= LEAST_LEG_NS)
    return max(earlier, key=lambda p: (p["node"] == last["node"], p["at_ns"]), default=last), last


def _enough_nodes(sightings: Iterable[_Sighting]) -> list[int]:
    """Return a few nodes that between them had each of some targets in its last slot."""
    enough = set[int]()
    for sighting in sightings:
        if enough.isdisjoint(sighting.last_nodes):
            enough.add(max(sighting.last_nodes))
    return sorted(enough)


def _last_legs(
    db: sa.Connection, chosen: Selection, span: Span, sightings: dict[Target, _Sighting]
) -> dict[Target, tuple[Row, Row]]:
    legs = dict[Target, tuple[Row, Row]]()

    def read(targets: list[Target], part: Span, among: Selection, whole_slots: bool) -> None:
        for some in chunks(targets):
            found = defaultdict(list)
            for point in positions.read(db, among, part, [name for name, _ in some], whole_slots):
                found[point["target"], point["protocol"]].append(point)
            legs.update({target: _last_leg(found[target]) for target in some if target in found})

    # Most targets have two positions in their last two slots, so little needs to be read of them.
    by_end = defaultdict(list)
    for target, sighting in sightings.items():
        if sighting.is_streaming:
            by_end[sighting.end + -sighting.end % SLOT].append(target)
    for end, targets in by_end.items():
        if end * BUCKET_NS <= span.to_ns:
            some = replace(chosen, nodes=_enough_nodes(map(sightings.__getitem__, targets)))
            read(targets, slots := Span((end - 2 * SLOT) * BUCKET_NS, end * BUCKET_NS), some, True)
            # A spell runs on over one empty slot, so those nodes may lack a position in the last.
            last_ns = (end - SLOT) * BUCKET_NS
            stale = [t for t in targets if t not in legs or legs[t][1]["at_ns"] < last_ns]
            read(stale, slots, chosen, True)
        else:  # The range ends within the last slot, so any node's position there may be too late.
            read(targets, Span((end - 3 * SLOT) * BUCKET_NS, span.to_ns), chosen, True)
    for back_ns in (STREAMING_KEPT_S * SECOND_NS, 2 * REACH_NS):
        short = [t for t in sightings if t not in legs or legs[t][0] is legs[t][1]]
        read(short, Span(span.to_ns - back_ns, span.to_ns), chosen, False)
    return legs


def _add_motion(rows: list[Row], earlier: list[Row]) -> None:
    """Give each row the speed and the course with which it came from an earlier position."""
    places = ([point[key] for point in each] for each in (rows, earlier) for key in ("lat", "lon"))
    distances_nm, backwards_deg = (column.tolist() for column in distance_and_bearing(*places))
    for row, point, nm, back_deg in zip(rows, earlier, distances_nm, backwards_deg, strict=True):
        seconds = (row["at_ns"] - point["at_ns"]) / SECOND_NS
        speed_kt = nm * HOUR_S / seconds if seconds else 0.0
        is_moving = speed_kt >= STILL_KT
        row["speed_kt"] = round(speed_kt, 1) if is_moving else None
        row["course_deg"] = round(back_deg + 180, 1) % 360 if is_moving else None


def targets_at_end(
    db: sa.Connection, chosen: Selection, most: int = 2000,
    is_emergency: Callable[[str, str], bool] = lambda protocol, text: True,
) -> Row:  # fmt: skip
    """Return the targets as of the range's end or now: all emergencies, then the newest others."""
    at_ns = min(chosen.span.to_ns, chosen.now_ns)
    span = Span(at_ns - REACH_NS, at_ns)
    emergencies = _emergencies(db, chosen, span, is_emergency)
    sightings = _sightings(presence.read(db, chosen, span, [Kind.PLACED]), span, set(emergencies))
    order = sorted(sightings, key=lambda t: (t not in emergencies, -sightings[t].end, t))
    shown = order[: max(most, len(emergencies.keys() & sightings))]
    legs = _last_legs(db, chosen, span, {target: sightings[target] for target in shown})
    names = presence.node_names(db, {node for target in shown for node in sightings[target].nodes})
    rows, earlier = [], []
    for target in filter(legs.get, shown):
        before, last = legs[target]
        usual_ns = USUAL_INTERVALS * (last["at_ns"] - before["at_ns"])
        is_overdue = at_ns - last["at_ns"] > max(usual_ns, STREAMING_KEPT_S * SECOND_NS)
        is_gone = usual_ns and is_overdue and target not in emergencies
        # The slot in which the range ends may hold only a later position.
        if is_gone or at_ns - last["at_ns"] > REACH_NS + SLOT * BUCKET_NS:
            continue
        earlier.append(before)
        raised_ns, text = emergencies.get(target, (0, ""))
        rows.append(
            {key: last[key] for key in ("target", "protocol", "lat", "lon", "altitude_ft", "at_ns")}
            | {"nodes": sorted(names[node] for node in sightings[target].nodes)}
            | {"emergency": text if last["at_ns"] - raised_ns < EMERGENCY_OVER_NS else ""}
        )
    _add_motion(rows, earlier)
    return {"at_ns": at_ns, "targets": identify(db, rows), "more": len(order) - len(shown)}
