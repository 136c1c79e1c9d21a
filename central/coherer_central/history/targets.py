"""Find a target, and describe its track and the messages that were heard and lost."""

import bisect
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from coherer_central.history import positions, timeline
from coherer_central.history.account import account, stepped, total
from coherer_central.history.drops import notes
from coherer_central.history.selection import Selection
from coherer_central.history.timeline import State, Step, Verdict
from coherer_central.storage import tiers
from coherer_central.storage.tables import TALLY_SUMS, events, names, nodes, tallies
from coherer_core.buckets import SECOND_NS, Span, ceiling, floor

# These limits trade a page's detail against its size and the time that it takes to build.
MAX_POINTS = 2000  # of a track
MAX_LISTED = 200  # targets that a search finds
MAX_EVENTS = 20
MAX_STEPS = 5100  # of a timeline: a little over 7 hours of 5 s steps
MAX_CELLS = 60_000  # a timeline's steps times its nodes
BREAK_S = 30  # with no position for this long, a track has a gap
# The word that a point's `since_last` gives for each state. Of the states in a gap, the first that
# is listed here is used.
SINCE_LAST = {
    State.LOST: "lost",
    State.BLIND: "lost",
    State.UNCOVERED: "uncovered",
    State.SILENT: "silent",
    State.HEARD: "heard",
}


def tally_sums(db: sa.Connection) -> list[sa.ColumnElement[float]]:
    return [total(db, tallies.c[name]) for name in TALLY_SUMS]


def _no_tally() -> dict[str, Any]:
    return {"messages": 0, "frames_dropped_at_least": 0, "messages_lost": 0.0}


def _add_tally(row: dict[str, Any], heard: float, dropped: float, lost: float) -> None:
    row["messages"] += int(heard)
    row["frames_dropped_at_least"] += int(dropped)
    row["messages_lost"] += lost


def _spellings(text: str) -> list[str]:
    """Return the ids that a typed text may stand for.

    Ids are stored with leading zeros: 6 digits if hexadecimal, and 9 if decimal. A user may leave
    the zeros out of a decimal id, or out of a hexadecimal id that starts with 0x.
    """
    plain = text.strip().lower()
    if re.fullmatch("0x[0-9a-f]{1,6}", plain):
        return [plain[2:].zfill(6)]
    return [plain, *[plain.zfill(9)] * bool(re.fullmatch("[0-9]{7,8}", plain))]


def find(db: sa.Connection, text: str, protocol: str | None) -> list[dict[str, Any]]:
    """Return the targets with this id, or else with this callsign or name, the latest first."""
    query = sa.select(names.c.target, names.c.protocol).order_by(names.c.seen_ns.desc())
    query = query.where(names.c.protocol == protocol if protocol else sa.true()).limit(MAX_LISTED)
    plain = sa.func.lower(text.strip())
    for condition in (
        names.c.target == text,
        names.c.target.in_(_spellings(text)) | (sa.func.lower(names.c.target) == plain),
        (sa.func.lower(names.c.name) == plain) & (names.c.name != ""),
    ):
        if found := [dict(row) for row in db.execute(query.where(condition)).mappings()]:
            return found
    return []


def search(db: sa.Connection, text: str) -> list[dict[str, Any]]:
    """Return the most recently heard targets whose id or name contains `text`."""
    matches = sa.or_(
        names.c.name.icontains(text, autoescape=True),
        *(names.c.target.icontains(form, autoescape=True) for form in (text, *_spellings(text))),
    )
    query = sa.select(names).where(matches).order_by(names.c.seen_ns.desc(), names.c.target)
    return [dict(row) for row in db.execute(query.limit(MAX_LISTED)).mappings()]


def tally_runs(chosen: Selection, coarsest_s: int = tiers.MINUTE_S) -> list[tiers.Run]:
    """Return the runs of buckets for tallies, which keep minutes where others keep hours."""
    found = tiers.runs(chosen.span, chosen.now_ns, coarsest_s)
    return [run._replace(tier_s=min(run.tier_s, tiers.MINUTE_S)) for run in found]


def in_range(db: sa.Connection, chosen: Selection) -> list[dict[str, Any]]:
    """Return every target that has a tally in the selection, the most heard first."""
    found: dict[tuple[str, str], dict[str, Any]] = {}
    # The "+" keeps SQLite from walking the whole table in the order of targets.
    sums = *tally_sums(db), sa.func.max(tallies.c.start_ns)
    query = sa.select(tallies.c.target + "", tallies.c.protocol, *sums)
    query = query.group_by(sa.literal_column("1"), tallies.c.protocol)
    for run in tally_runs(chosen):
        for target, protocol, heard, dropped, lost, last_ns in db.execute(
            query.where(*chosen.bucket_filters(tallies, run))
        ):
            row = found.setdefault(
                (target, protocol), {"target": target, "protocol": protocol} | _no_tally()
            )
            _add_tally(row, heard, dropped, lost)
            row["seen_ns"] = last_ns
    named = db.execute(sa.select(names).where(names.c.name != ""))
    known = {(row.target, row.protocol): row.name for row in named}
    rows = [row | {"name": known.get(key, "")} for key, row in found.items()]
    return sorted(rows, key=lambda row: (-row["messages"], row["target"]))


def recent_events(
    db: sa.Connection,
    chosen: Selection,
    target: str | None = None,
    without_protocols: Sequence[str] = (),
) -> list[dict[str, Any]]:
    """Return the latest events of one target, or of all. The target "" gives nodes' own events."""
    query = sa.select(
        *events.c["start_ns", "target", "protocol", "text"], nodes.c.name.label("node")
    )
    query = query.join(nodes, nodes.c.id == events.c.node).where(*chosen.time_filters(events))
    query = query.where(events.c.target != "" if target is None else events.c.target == target)
    if without_protocols:
        query = query.where(events.c.protocol.not_in(without_protocols))
    return [
        dict(row)
        for row in db.execute(query.order_by(events.c.start_ns.desc()).limit(MAX_EVENTS)).mappings()
    ]


def _tallies(db: sa.Connection, target: str, chosen: Selection, step_s: int | None) -> list[Any]:
    """Return a target's rows of: node, TALLY_SUMS, whether approximate, and any step's start."""
    step = [stepped(tallies.c.start_ns, step_s)] if step_s else []
    sums = *tally_sums(db), sa.func.max(tallies.c.approximate)
    query = sa.select(tallies.c.node, *sums, *step).group_by(tallies.c.node, *step)
    return [
        row
        for run in tally_runs(chosen, min(step_s or tiers.MINUTE_S, tiers.MINUTE_S))
        for row in db.execute(
            query.where(tallies.c.target == target, *chosen.bucket_filters(tallies, run))
        )
    ]


def _steps(
    db: sa.Connection, target: str, chosen: Selection, points: list[dict[str, Any]]
) -> tuple[int, dict[int, Step]]:
    """Return the length of a timeline's steps, and the steps by their start.

    The steps are the finest that are still kept and not too many. `chosen` must name its nodes.
    """
    span, finest_s = chosen.span, tiers.finest_at(chosen.span.from_ns, chosen.now_ns)
    most = min(MAX_STEPS, MAX_CELLS // len(chosen.nodes))
    fitting = (size for size in tiers.KEPT_S if size >= max(finest_s, span.seconds / most))
    step_s = next(fitting, tiers.HOUR_S)
    steps = {floor(part.from_ns, step_s): Step(part) for part in span.cut(step_s)}
    for cell in account(db, chosen, ["node"], step_s):
        steps[floor(cell.span.from_ns, step_s)].cells[cell.node] = cell
    for node, heard, dropped, lost, _, start_ns in _tallies(db, target, chosen, step_s):
        steps[start_ns].lost[node] = steps[start_ns].lost.get(node, 0.0) + lost
        for counts, count in ((steps[start_ns].heard, heard), (steps[start_ns].dropped, dropped)):
            if count:
                counts[node] = counts.get(node, 0) + int(count)
    # A position shows that the target was heard, even if its tally is late or was given up.
    for point in points:
        if step := steps.get(floor(point["at_ns"], step_s)):
            step.heard.setdefault(point["node"], 0)
    return step_s, steps


def _track(points: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], int]:
    """Return the points to show, and the nanoseconds between two points that make a gap."""
    # Keep one point for each slot, from any node, or one for each longer step if there are too
    # many.
    step_ns = 1
    if len({point["start_ns"] for point in points}) > MAX_POINTS:
        step_ns = (points[-1]["at_ns"] - points[0]["at_ns"]) // MAX_POINTS
    firsts: dict[int, dict[str, Any]] = {}
    for point in points:
        firsts.setdefault(point["start_ns"] // step_ns, point)
    shown = "at_ns", "node", "lat", "lon", "altitude_ft"
    track = [{name: point[name] for name in shown} for point in firsts.values()]
    return track, BREAK_S * SECOND_NS + 2 * step_ns


def during(stretches: list[dict[str, Any]], from_ns: int, to_ns: int) -> list[dict[str, Any]]:
    """Return the stretches of a timeline that overlap a range."""
    first = bisect.bisect_right(stretches, from_ns, key=lambda stretch: stretch["to_ns"])
    return stretches[first : bisect.bisect_left(stretches, to_ns, key=lambda s: s["from_ns"])]


def _since_last(
    before: dict[str, Any],
    point: dict[str, Any],
    break_ns: int,
    step: Step | None,
    states: set[State],
) -> str:
    """Return why there is a gap between two points of a track, or "" if there is none."""
    apart_ns, cell = point["at_ns"] - before["at_ns"], step and step.cells.get(before["node"])
    losses = cell.losses.items() if cell else ()
    thinned_s = max((s["resolution_s"] for c, s in losses if c.policy == "thinned"), default=0)
    if thinned_s and 0 < apart_ns <= thinned_s * SECOND_NS + break_ns:
        return "thinned"
    if apart_ns <= break_ns:
        return ""
    return next((word for state, word in SINCE_LAST.items() if state in states), "uncovered")


def describe(db: sa.Connection, target: str, chosen: Selection, kept_days: float) -> dict[str, Any]:
    """Return a target's tallies, timeline, track and events. `chosen` must name its protocol."""
    counts: dict[int, dict[str, Any]] = defaultdict(_no_tally)
    approximate = False
    for node, heard, dropped, lost, is_shared_out in _tallies(db, target, chosen, None):
        _add_tally(counts[node], heard, dropped, lost)
        approximate |= bool(is_shared_out)
    track, break_ns = _track(points := positions.of_target(db, target, chosen))
    ever_tallied = sa.select(tallies.c.node).where(
        tallies.c.target == target, *chosen.filters(tallies)
    )
    hearers = set(counts) | {point["node"] for point in points}
    hearers = hearers or set(db.scalars(ever_tallied.distinct())) or set(chosen.nodes)

    # A timeline ends now, and says nothing of the time whose tallies are no longer kept.
    oldest_ns = chosen.now_ns - int(kept_days * tiers.DAY_NS)
    kept_ns = ceiling(oldest_ns, tiers.finest_at(oldest_ns, chosen.now_ns))
    kept = chosen.span.overlap(Span(kept_ns, ceiling(chosen.now_ns)))
    step_s, steps = 0, dict[int, Step]()
    if kept and hearers:
        step_s, steps = _steps(
            db, target, replace(chosen, asked=kept, nodes=sorted(hearers)), points
        )
    stretches = timeline.stretches(list(steps.values()), hearers)
    if hearers and (gone := chosen.span.overlap(Span(tiers.ALL_TIME.from_ns, kept_ns))):
        verdict = Verdict(State.UNCOVERED, "central no longer keeps targets from this time")
        stretches.insert(0, timeline.stretches([Step(gone)], set())[0] | verdict._asdict())
    cells = [cell for step in steps.values() for cell in step.cells.values()]
    approximate |= any(cell.approximate for cell in cells)

    for before, point in zip([*track[:1], *track], track, strict=False):
        between = during(stretches, before["at_ns"], point["at_ns"])
        middle = steps.get(floor((before["at_ns"] + point["at_ns"]) // 2, step_s or 1))
        states = {stretch["state"] for stretch in between}
        point["since_last"] = _since_last(before, point, break_ns, middle, states)
    named = dict(
        db.execute(sa.select(nodes.c.id, nodes.c.name).where(nodes.c.id.in_(hearers))).all()
    )
    for row in (*track, *stretches):
        row["node"] = named.get(row["node"], "")
    this_target = names.c.target == target, names.c.protocol == chosen.protocol
    known = db.execute(sa.select(names).where(*this_target)).first()
    by_node = [{"node": named[node]} | tally for node, tally in counts.items()]
    return chosen.described() | {
        "target": target,
        "protocol": chosen.protocol,
        "known": known is not None,
        "name": known.name if known else "",
        "seen_ns": known and known.seen_ns,
        "approximate": approximate,
        "notes": notes(db, replace(chosen, nodes=sorted(hearers)), approximate),
        "nodes": sorted(by_node, key=lambda row: row["node"]),
        "node_messages_missed": float(sum(cell.messages_missed for cell in cells)),
        "resolution_s": step_s,
        "timeline": stretches,
        "holes": timeline.holes(stretches),
        "track": track,
        "events": recent_events(db, chosen, target),
    }
