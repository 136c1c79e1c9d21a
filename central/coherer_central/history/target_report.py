"""Describe one target: the messages that were heard and lost, its timeline and its track."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.history import positions, presence, steps, timeline, track, tracking
from coherer_central.history.account import account
from coherer_central.history.drops import notes
from coherer_central.history.habits import Rhythm, Step
from coherer_central.history.selection import Selection
from coherer_central.history.targets import (
    add_tally,
    identify,
    no_tally,
    recent_events,
    tally_runs,
    tally_sums,
)
from coherer_central.history.timeline import State, Timeline, Verdict
from coherer_central.storage import tiers
from coherer_central.storage.tables import names, tallies
from coherer_core.buckets import Span, ceiling

Row = dict[str, Any]

MAX_STRANGERS = 100  # the chosen nodes that give a timeline although none ever heard the target


class _Tallies(NamedTuple):
    by_node: dict[int, Row]  # under the chosen mission
    other_missions: list[str]  # under which the target has messages or dropped frames
    approximate: bool


def _tallies(db: sa.Connection, target: str, chosen: Selection) -> _Tallies:
    by_node, others, approximate = defaultdict[int, Row](no_tally), set(), False
    keys, any_mission = tallies.c["node", "mission"], replace(chosen, mission=None)
    query = sa.select(*keys, *tally_sums(db), sa.func.max(tallies.c.approximate)).group_by(*keys)
    for run in tally_runs(chosen):
        where = tallies.c.target == target, *any_mission.bucket_filters(tallies, run)
        for node, mission, *sums, is_shared_out in db.execute(query.where(*where)):
            heard, dropped, lost = sums
            if chosen.mission in (None, mission):
                add_tally(by_node[node], heard, dropped, lost)
                approximate |= bool(is_shared_out)
            elif heard or dropped:
                others.add(mission)
    return _Tallies(by_node, sorted(others), approximate)


def _usual_nodes(db: sa.Connection, target: str, chosen: Selection) -> set[int]:
    """Return the selected nodes that ever tallied a target, under any mission."""
    query = sa.select(tallies.c.node).distinct()
    query = query.where(tallies.c.target == target, tallies.c.tier_s == tiers.MINUTE_S)
    return set(db.scalars(query.where(*replace(chosen, mission=None).filters(tallies))))


def _no_longer_kept(span: Span) -> Row:
    verdict = Verdict(State.UNCOVERED, "central no longer keeps targets from this time")
    return Timeline([Step(span)], set(), Rhythm()).stretches(span)[0] | verdict._asdict()


def describe(
    db: sa.Connection, target: str, chosen: Selection, kept_days: float, spacing_s: float
) -> Row:
    """Return a target's tallies, timeline, track and events. `chosen` must name its protocol."""
    counts, points = _tallies(db, target, chosen), positions.of_target(db, target, chosen)
    hearers = set(counts.by_node) | {point["node"] for point in points}
    hearers = hearers or _usual_nodes(db, target, chosen)
    if not hearers and len(chosen.nodes) <= MAX_STRANGERS:
        hearers = set(chosen.nodes)
    of_hearers = replace(chosen, nodes=sorted(hearers))

    # A timeline ends now, and says nothing of the time whose tallies are no longer kept.
    oldest_ns = chosen.now_ns - int(kept_days * tiers.DAY_NS)
    kept = Span(
        ceiling(oldest_ns, tiers.finest_at(oldest_ns, chosen.now_ns)), ceiling(chosen.now_ns)
    )
    step_s, rhythm, found, stretches, losses = 0, Rhythm(), list[Step](), [], []
    judged = Timeline(found, hearers, rhythm)
    if hearers and (span := chosen.span.overlap(kept)):
        within = replace(of_hearers, asked=span)
        judged, found, rhythm, step_s = steps.judge(db, target, within, kept, points)
        stretches, losses = judged.stretches(span), judged.losses(span)
    if hearers and (gone := chosen.span.overlap(Span(tiers.ALL_TIME.from_ns, kept.from_ns))):
        stretches.insert(0, _no_longer_kept(gone))
    shown, position_gaps = track.build(points, found, judged, rhythm, spacing_s)

    cells = account(db, of_hearers) if hearers else []
    approximate = counts.approximate or any(cell.approximate for cell in cells)
    named = presence.node_names(db, hearers)
    for row in (*shown, *stretches):
        row["node"] = named.get(row["node"], "")
    this_target = names.c.target == target, names.c.protocol == chosen.protocol
    known = db.execute(sa.select(names).where(*this_target)).first()
    by_node = [{"node": named[node]} | tally for node, tally in counts.by_node.items()]
    which = [{"target": target, "protocol": chosen.protocol}]
    (own,) = tracking.of_targets(db, chosen, identify(db, which))
    return chosen.described() | {
        "target": target,
        "protocol": chosen.protocol,
        "known": known is not None,
        "name": own["name"],
        "details": own["details"],
        "position_share": own["share"],
        "seen_ns": known and known.seen_ns,
        "approximate": approximate,
        "notes": notes(db, of_hearers, approximate),
        "nodes": sorted(by_node, key=lambda row: row["node"]),
        "other_missions": counts.other_missions,
        "node_messages_missed": float(sum(cell.messages_missed for cell in cells)),
        "resolution_s": step_s,
        "timeline": stretches,
        "losses": losses,
        "holes": timeline.holes(stretches),
        "track": shown,
        "position_gaps": position_gaps,
        "events": recent_events(db, chosen, target),
    }
