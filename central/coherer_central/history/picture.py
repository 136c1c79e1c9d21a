"""List the targets of the fleet's map at one time, each once, with its newest position."""

from collections import defaultdict
from collections.abc import Sequence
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
LEAST_BASELINE_NS = 4 * SECOND_NS  # between the two positions that give a speed
MAX_EVENTS = 5000  # the latest, which are searched for emergencies


class _Sighting(NamedTuple):
    """The nodes that had a target's position lately, and the end of its last slot in buckets."""

    nodes: list[int]  # the node with the newest position is first
    end: int
    is_streaming: bool


def _emergencies(
    db: sa.Connection, chosen: Selection, span: Span, routine_protocols: Sequence[str]
) -> dict[Target, str]:
    query = sa.select(*events.c["target", "protocol", "text"]).where(
        events.c.start_ns >= span.from_ns, events.c.start_ns < span.to_ns, *chosen.filters(events),
        events.c.target != "", events.c.protocol.not_in(routine_protocols),
    )  # fmt: skip
    rows = db.execute(query.order_by(events.c.start_ns.desc()).limit(MAX_EVENTS)).all()
    return {(target, protocol): text for target, protocol, text in reversed(rows)}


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
    newest_first = placed.where(np.lexsort([placed.nodes, placed.firsts, -placed.ends]))
    for number, node, _, end in zip(*(column.tolist() for column in newest_first), strict=True):
        target, is_streaming = found.targets[number], streaming[number]
        kept_s = STREAMING_KEPT_S if is_streaming and target not in kept else LONGEST_USUAL_S
        if (now - end) * BUCKET_S < kept_s:
            hearers = sightings.setdefault(target, _Sighting([], end, is_streaming)).nodes
            if found.nodes[node] not in hearers:
                hearers.append(found.nodes[node])
    return sightings


def _last_points(
    db: sa.Connection, chosen: Selection, span: Span, sightings: dict[Target, _Sighting]
) -> dict[Target, list[Row]]:
    """Return each target's last few positions, all from the node that had its newest."""
    points = dict[Target, list[Row]]()

    def read(targets: list[Target], part: Span) -> None:
        for some in chunks(targets):
            only = {(target[0], sightings[target].nodes[0]) for target in some}
            found = defaultdict(list)
            for point in positions.read(db, chosen, part, [name for name, _ in some], only):
                found[point["target"], point["protocol"]].append(point)
            points.update({each: sorted(found[each], key=itemgetter("at_ns")) for each in some})

    by_end = defaultdict(list)
    for target, sighting in sightings.items():
        if sighting.is_streaming:
            by_end[sighting.end].append(target)
    for end, targets in by_end.items():
        read(targets, Span((end - 3 * SLOT) * BUCKET_NS, min(end * BUCKET_NS, span.to_ns)))
    seldom = [target for target in sightings if len(points.get(target, ())) < 2]
    read(seldom, Span(span.from_ns - REACH_NS, span.to_ns))
    return points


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
    db: sa.Connection, chosen: Selection, most: int = 2000, routine_protocols: Sequence[str] = ()
) -> Row:
    """Return the targets as of the range's end or now: all emergencies, then the newest others."""
    at_ns = min(chosen.span.to_ns, chosen.now_ns)
    span = Span(at_ns - REACH_NS, at_ns)
    emergencies = _emergencies(db, chosen, span, routine_protocols)
    sightings = _sightings(presence.read(db, chosen, span, [Kind.PLACED]), span, set(emergencies))
    order = sorted(sightings, key=lambda t: (t not in emergencies, -sightings[t].end, t))
    shown = order[: max(most, len(emergencies.keys() & sightings))]
    points = _last_points(db, chosen, span, {target: sightings[target] for target in shown})
    names = presence.node_names(db, {node for target in shown for node in sightings[target].nodes})
    rows, earlier = [], []
    for target in filter(points.get, shown):
        last = points[target][-1]
        far_enough = (p for p in points[target] if last["at_ns"] - p["at_ns"] >= LEAST_BASELINE_NS)
        before = max(far_enough, key=itemgetter("at_ns"), default=last)
        usual_ns = USUAL_INTERVALS * (last["at_ns"] - before["at_ns"])
        is_overdue = at_ns - last["at_ns"] > max(usual_ns, STREAMING_KEPT_S * SECOND_NS)
        if usual_ns and is_overdue and target not in emergencies:
            continue
        earlier.append(before)
        rows.append(
            {key: last[key] for key in ("target", "protocol", "lat", "lon", "altitude_ft", "at_ns")}
            | {"nodes": sorted(names[node] for node in sightings[target].nodes)}
            | {"emergency": emergencies.get(target, "")}
        )
    _add_motion(rows, earlier)
    return {"at_ns": at_ns, "targets": identify(db, rows), "more": len(order) - len(shown)}
