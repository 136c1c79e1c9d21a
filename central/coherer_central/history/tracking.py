"""Report for how much of the time each target had a position, from any node and from each."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import sqlalchemy as sa

from coherer_central.history import pauses, presence, steps
from coherer_central.history.presence import Axis, Presence
from coherer_central.history.selection import Selection
from coherer_central.history.targets import identify
from coherer_central.history.timeline import State, Verdict
from coherer_central.storage import tiers
from coherer_central.storage.spells import BREAK, Array, Kind
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, Span, ceiling

Row = dict[str, Any]
Order = Literal["hole_s", "holes", "share", "target"]  # the keys by which holes can be sorted

# The time on each side of a range that decides whether a pause at its edge is a hole.
CONTEXT_NS = (pauses.LONGEST_HOLE_S + 60) * SECOND_NS
# Each hole's explanation reads the nodes' records, so only a target's longest holes get one.
MAX_EXPLAINED = 3
WORDS = {
    State.HEARD: "the target was heard, but central has no position of it",
    State.SILENT: "no node heard the target, though one was listening",
}


class _Times(NamedTuple):
    """The seconds of each group of an axis within a range, and its holes there in order."""

    groups: Array  # those that have tracked time, in order
    tracked_s: Array
    hole_s: Array
    holes: tuple[Array, Array, Array]  # groups, first buckets and end buckets


def _read(db: sa.Connection, chosen: Selection, among: Collection[str] | None = None) -> Presence:
    from_ns, to_ns = chosen.span
    return presence.read(db, chosen, Span(from_ns - CONTEXT_NS, to_ns + CONTEXT_NS), among=among)


def _times(found: Presence, axis: Axis, chosen: Selection) -> _Times:
    first, end = presence.buckets(chosen.past or Span(0, 0))

    def in_range(stretches: pauses.Stretches) -> tuple[Array, Array, Array]:
        groups, firsts, ends = axis.apart(*stretches)
        firsts, ends = np.maximum(firsts, first), np.minimum(ends, end)
        return groups[firsts < ends], firsts[firsts < ends], ends[firsts < ends]

    kinds = Kind.PLACED, Kind.HEARD, Kind.DROPPED
    visits, holes = map(
        in_range, pauses.visits_and_holes(*(axis.joined(found.of[k]) for k in kinds))
    )
    groups = visits[0][np.diff(visits[0], prepend=-1) > 0]
    tracked_s, hole_s = (
        BUCKET_S * np.bincount(np.searchsorted(groups, own), ends - firsts, len(groups))
        for own, firsts, ends in (visits, holes)
    )
    return _Times(groups, tracked_s, hole_s, holes)


def _figures(tracked_s: float, hole_s: float) -> Row:
    tracked_s, positioned_s = float(tracked_s), float(tracked_s - hole_s)
    share = positioned_s / tracked_s if tracked_s else None
    return {"tracked_s": tracked_s, "positioned_s": positioned_s, "share": share}


def _by_node(found: Presence, chosen: Selection, names: dict[int, str]) -> dict[str, Row]:
    """Return the figures that each node would have if it were the only one."""
    axis = found.axis_by_node
    times = _times(found, axis, chosen)
    sums = (
        np.bincount(times.groups % axis.node_count, weights, len(found.nodes)).tolist()
        for weights in (times.tracked_s, times.hole_s, None)
    )
    return {
        names[node]: _figures(tracked_s, hole_s) | {"targets": count}
        for node, tracked_s, hole_s, count in zip(found.nodes, *sums, strict=True)
        if count
    }


def _causes(
    db: sa.Connection, chosen: Selection, found: Presence, target: int, holes: list[Span]
) -> Counter[Verdict]:
    """Return the seconds of some of a target's holes under each verdict of its timeline."""
    name, protocol = found.targets[target]
    noticed = [found.of[kind] for kind in (Kind.HEARD, Kind.DROPPED)]
    noticed = [spells.where(spells.targets == target) for spells in noticed]
    seconds = Counter[Verdict]()
    for hole in holes:
        near = Span(hole.from_ns - BREAK * BUCKET_NS, hole.to_ns + BREAK * BUCKET_NS)
        # A hole that the range cuts may lie far from the hearings on its two sides.
        wide = Span(hole.from_ns - CONTEXT_NS, hole.to_ns + CONTEXT_NS)
        is_cut = hole.from_ns <= chosen.span.from_ns or hole.to_ns >= chosen.span.to_ns
        around = (spells.overlapping(wide if is_cut else near).nodes for spells in noticed)
        hearers = sorted({found.nodes[node] for own in around for node in own.tolist()})
        own = replace(
            chosen, asked=hole.whole_buckets(tiers.MINUTE_S), nodes=hearers, protocol=protocol
        )
        kept = Span(tiers.ALL_TIME.from_ns, ceiling(chosen.now_ns, tiers.MINUTE_S))
        timeline = steps.judge(db, name, own, kept, cuts_every_pause=True).timeline
        seconds.update(timeline.seconds_by_verdict(hole))
    return seconds


def _explained(seconds: Counter[Verdict], hole_s: float, names: dict[int, str]) -> Row:
    """Return the keys that say why a target had holes. `cause` is the one that lasted longest."""
    why = Counter[str]()
    for verdict, own_s in seconds.items():
        why[verdict.state] += own_s
    state = why.most_common(1)[0][0]
    main = next(verdict for verdict, _ in seconds.most_common() if verdict.state == state)
    return {
        "why": dict(why.most_common()),
        "unexplained_s": hole_s - why.total(),
        "state": main.state,
        "cause": WORDS.get(main.state, main.cause),
        "node": "" if main.state in WORDS else names.get(main.node, ""),
    }


def _ranked(found: Presence, times: _Times, order: Order, descending: bool) -> list[int]:
    """Return the places in `times` of the targets that have holes, in order, and then by id."""
    targets = [found.targets[group] for group in times.groups.tolist()]
    by_id = sorted(np.flatnonzero(times.hole_s).tolist(), key=targets.__getitem__)
    values: dict[Order, Any] = {
        "hole_s": times.hole_s,
        "holes": np.bincount(np.searchsorted(times.groups, times.holes[0])),
        "share": 1 - times.hole_s / times.tracked_s,
        "target": targets,
    }
    return sorted(by_id, key=values[order].__getitem__, reverse=descending)


def report(
    db: sa.Connection, chosen: Selection, most: int = 100, skip: int = 0, order: Order = "hole_s",
    descending: bool = True,
) -> Row:  # fmt: skip
    """Return the share of time with a position, and `most` of the targets that have holes.

    The sums are cheap. Each listed target costs a timeline for each of its longest holes.
    """
    found = _read(db, chosen)
    names = presence.node_names(db, found.nodes)
    times = _times(found, found.axis, chosen)
    targets, hole_s = times.groups.tolist(), times.hole_s.tolist()
    holed, rows = _ranked(found, times, order, descending), []
    for n in holed[skip : skip + most]:
        own = slice(*np.searchsorted(times.holes[0], [targets[n], targets[n] + 1]))
        edges_ns = ((edges[own] * BUCKET_NS).tolist() for edges in times.holes[1:])
        holes = sorted(map(Span, *edges_ns), key=lambda hole: -hole.seconds)
        seconds = _causes(db, chosen, found, targets[n], holes[:MAX_EXPLAINED])
        rows.append(
            found.row(targets[n])
            | _figures(times.tracked_s[n], hole_s[n])
            | {"holes": len(holes), "hole_s": hole_s[n], "longest": holes[0]._asdict()}
            | _explained(seconds, hole_s[n], names)
        )
    return (
        chosen.described()
        | _figures(times.tracked_s.sum(), times.hole_s.sum())
        | {"targets": len(targets), "targets_with_holes": len(holed), "holes": identify(db, rows)}
        | {"nodes": _by_node(found, chosen, names)}
    )


def of_targets(db: sa.Connection, chosen: Selection, rows: list[Row]) -> list[Row]:
    """Give each row the `share` of its target's tracked time that had a position, or None."""
    if not rows:
        return rows
    found = _read(db, chosen, {row["target"] for row in rows})
    times = _times(found, found.axis, chosen)
    shares = {
        found.targets[target]: _figures(tracked_s, hole_s)["share"]
        for target, tracked_s, hole_s in zip(times.groups.tolist(), *times[1:3], strict=True)
    }
    for row in rows:
        row["share"] = shares.get((row["target"], row["protocol"]))
    return rows
