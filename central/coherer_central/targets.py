"""One aircraft or ship: where it was, what was heard of it, and what may have been lost."""

from typing import Any

import msgspec
import sqlalchemy as sa

from coherer_central import tiers
from coherer_central.history import Selection
from coherer_central.tables import events, gaps, names, nodes, positions, tallies
from coherer_queues.gaps import Gap

MAX_POINTS = 2000
MAX_GAPS = 5000
BREAK_S = 30  # with no position for this long, a track has a gap


def search(db: sa.Connection, text: str) -> list[dict[str, Any]]:
    """The targets heard last whose id or name holds `text`."""
    matches = names.c.target.icontains(text, autoescape=True) | names.c.name.icontains(
        text, autoescape=True
    )
    query = (
        sa.select(names).where(matches).order_by(names.c.seen_ns.desc(), names.c.target).limit(200)
    )
    return [dict(row) for row in db.execute(query).mappings()]


def recent_events(
    db: sa.Connection, chosen: Selection, target: str | None = None
) -> list[dict[str, Any]]:
    query = sa.select(events.c.start_ns, events.c.target, events.c.text, nodes.c.name.label("node"))
    query = query.join(nodes, nodes.c.id == events.c.node).where(*chosen.within(events))
    query = query.where(sa.true() if target is None else events.c.target == target)
    return [
        dict(row)
        for row in db.execute(query.order_by(events.c.start_ns.desc()).limit(20)).mappings()
    ]


def _explain(
    start: dict[str, Any], end: dict[str, Any], nearby: list[tuple[int, Gap]], break_ns: int
) -> str:
    """What lies between two points: "", "thinned", "lost" or "silent"."""
    apart_ns = end["at_ns"] - start["at_ns"]
    here = [
        gap
        for node, gap in nearby
        if node in (start["node"], end["node"])
        and gap.from_ns <= end["at_ns"]
        and gap.to_ns >= start["at_ns"]
    ]
    thinned_s = max((gap.resolution_s for gap in here if gap.policy == "thinned"), default=0)
    if thinned_s and apart_ns <= thinned_s * tiers.SECOND_NS + break_ns:
        return "thinned"
    if apart_ns <= break_ns:
        return ""
    mattered = (
        g
        for g in here
        if g.policy != "thinned" and (g.kind != "frames" or g.estimated_messages_lost >= 1)
    )
    return "lost" if any(mattered) else "silent"


def _track(db: sa.Connection, target: str, chosen: Selection) -> list[dict[str, Any]]:
    mine = positions.c.target == target, *chosen.within(positions)
    slots, first_ns, last_ns = db.execute(
        sa.select(
            sa.func.count(positions.c.start_ns.distinct()),
            sa.func.min(positions.c.at_ns),
            sa.func.max(positions.c.at_ns),
        ).where(*mine)
    ).one()
    if not slots:
        return []
    # One point for each slot, from whichever node, or for each longer step if they are too many.
    step_ns = 1 if slots <= MAX_POINTS else (last_ns - first_ns) // MAX_POINTS
    step = positions.c.start_ns - positions.c.start_ns % sa.literal_column(str(step_ns))
    turn = sa.func.row_number().over(partition_by=step, order_by=positions.c.at_ns).label("turn")
    ranked = sa.select(positions, turn).where(*mine).subquery()
    columns = (ranked.c[name] for name in ("at_ns", "node", "lat", "lon", "altitude_ft"))
    points = [
        dict(r)
        for r in db.execute(
            sa.select(*columns).where(ranked.c.turn == 1).order_by(ranked.c.at_ns)
        ).mappings()
    ]

    near = (
        gaps.c.node.in_({point["node"] for point in points}),
        gaps.c.to_ns >= first_ns,
        gaps.c.from_ns <= last_ns,
    )
    rows = db.execute(sa.select(gaps.c.node, gaps.c.record).where(*near).limit(MAX_GAPS))
    found = [(node, msgspec.json.decode(record, type=Gap)) for node, record in rows]
    nearby = [
        (node, gap) for node, gap in found if gap.kind != "outbox" or gap.frame_class == "positions"
    ]
    thinned = [(node, gap) for node, gap in nearby if gap.policy == "thinned"]
    break_ns = BREAK_S * tiers.SECOND_NS + 2 * step_ns
    for before, point in zip([points[0], *points], points, strict=False):
        broken = point["at_ns"] - before["at_ns"] > break_ns
        point["since_last"] = _explain(before, point, nearby if broken else thinned, break_ns)
    return points


def describe(db: sa.Connection, target: str, chosen: Selection) -> dict[str, Any]:
    sums = (
        sa.cast(sa.func.sum(tallies.c[name]), sa.BigInteger).label(name)
        for name in ("messages", "dropped")
    )
    minutes = Selection(tiers.floor(chosen.from_ns, 60), chosen.to_ns, chosen.nodes, chosen.mission)
    query = sa.select(nodes.c.name.label("node"), *sums).join(nodes, nodes.c.id == tallies.c.node)
    query = query.where(tallies.c.target == target, *minutes.within(tallies)).group_by(nodes.c.name)
    by_node = [
        {"node": node, "messages": heard, "frames_dropped_at_least": dropped}
        for node, heard, dropped in db.execute(query.order_by(nodes.c.name))
    ]
    track = _track(db, target, chosen)
    node_names = dict(
        db.execute(
            sa.select(nodes.c.id, nodes.c.name).where(nodes.c.id.in_({p["node"] for p in track}))
        ).all()
    )
    return {
        "target": target,
        "name": db.scalar(sa.select(names.c.name).where(names.c.target == target)) or "",
        "nodes": by_node,
        "track": [point | {"node": node_names[point["node"]]} for point in track],
        "events": recent_events(db, chosen, target),
    }
