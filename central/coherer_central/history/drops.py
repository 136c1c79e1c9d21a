"""Build the drop report, and the series for a node's charts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.fleet.node_state import reports_for_itself
from coherer_central.formatting import (
    LOSS_CAUSES,
    MISHAPS,
    clock,
    counted,
    duration,
    interval,
    percent,
)
from coherer_central.history.account import (
    NEGLIGIBLE_MESSAGES,
    Cell,
    account,
    estimate,
    summed,
    summed_by,
)
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.tables import BANDS, alerts, nodes
from coherer_core.records.kinds import PEAKS

MAX_BUCKETS = 400  # in a series, which is about one for each pixel of a chart
# A node that covers less of a period than this is pointed out. It is below 1, since the last few
# seconds are always still on their way.
FULL_COVERAGE = 0.9
MAX_NOTES = 10  # the alerts about clocks and clones that one report lists
ROUNDING_S = 1e-6  # by which two sums of the same times may differ


class Member(NamedTuple):
    """A node or a stream that a report may list."""

    node: int
    name: str
    is_expected: bool  # whether it was in service, with no stream reporting in its place


class Overview(NamedTuple):
    """The contents of the drop report's page."""

    chosen: Selection  # with its mission as the history spells it
    report: dict[str, Any]
    missions: list[dict[str, Any]]  # every mission of the period
    others: list[str]  # the nodes that were not on the chosen mission


def _losses(whole: Cell, kind: str, *amounts: str) -> list[dict[str, Any]]:
    """Return a row with some amounts for each cause of one kind, the largest first."""
    rows = [
        {"policy": cause.policy, "class": cause.frame_class}
        | {name: sums[name] for name in amounts}
        for cause, sums in sorted(whole.losses.items())
        if cause.kind == kind and (kind == "outbox" or any(sums[name] for name in amounts))
    ]
    return sorted(rows, key=lambda row: [-row[name] for name in amounts])


def _causes(whole: Cell) -> list[dict[str, Any]]:
    """Return each cause of dropped frames or lost messages, the costliest first.

    In these rows `count` is always frames.
    """
    rows = [
        {"policy": cause.policy, "class": cause.frame_class, **estimate([sums])}
        | {"count": sums["count"] * (cause.kind == "frames")}
        for cause, sums in sorted(whole.losses.items())
    ]
    rows = [row for row in rows if row["count"] or row["estimated_messages_lost"]]
    return sorted(rows, key=lambda row: (-row["estimated_messages_lost"], -row["count"]))


def _why_incomplete(whole: Cell) -> list[str]:
    """Return the reasons for which some reports or gap records never reached central."""
    return sorted(
        {
            MISHAPS.get(cause.policy, cause.policy)
            for cause in whole.losses
            if cause.kind == "outbox"
            and cause.policy != "merged"
            and {"reports", "gaps"} & set(cause.frame_class.split(","))
        }
    )


def _main_reason(causes: list[dict[str, Any]], amount: str) -> str:
    """Return a "because" clause for the reason with the most `amount`, over all frame classes."""
    by_reason: dict[str, float] = defaultdict(float)
    for row in causes:
        by_reason[row["policy"]] += row[amount]
    reason = max(by_reason, key=by_reason.__getitem__)
    return f"{'mostly ' * (len(by_reason) > 1)}because {LOSS_CAUSES.get(reason, f'of {reason}')}"


def _loss_sentences(whole: Cell, causes: list[dict[str, Any]]) -> Iterator[str]:
    lost, heard, frames = whole.messages_lost, whole.figures["messages"], whole.dropped
    is_all_in_frames = frames and whole.messages_missed < NEGLIGIBLE_MESSAGES
    if lost >= NEGLIGIBLE_MESSAGES:
        messages = counted(max(lost, 1), "message") + (" were" if lost >= 1.5 else " was")
        where = f" in {counted(frames, 'frame')}," if is_all_in_frames else ""
        why = _main_reason(causes, "estimated_messages_lost")
        yield f"About {messages} lost ({percent(lost / (lost + heard))} of all),{where} {why}."
    elif frames:
        why = _main_reason([row for row in causes if row["count"]], "count")
        yield f"Probably no message was lost: {counted(frames, 'frame')} of noise went {why}."
    else:
        yield f"No frame was dropped, and {heard:,} messages were heard."
    if any(limits := estimate(whole.losses.values())["estimated_messages_lost_interval"]):
        yield f"The 95% interval of the loss is {interval(limits)}."
    if lost >= NEGLIGIBLE_MESSAGES and not frames:
        yield "No frame was dropped."
    elif lost >= NEGLIGIBLE_MESSAGES and not is_all_in_frames:
        held = counted(max(lost - whole.messages_missed, 0), "message")
        yield f"The {counted(frames, 'frame')} dropped held about {held}."


def _blind_time_sentence(whole: Cell) -> str:
    estimated_s, blind = whole.lost("estimated_blind_s", "blind"), duration(whole.blind_s)
    if not estimated_s:
        return f"Radios were blind for {blind}, and what was sent then is not counted."
    if (rest_s := whole.blind_s - estimated_s) < ROUNDING_S:
        return f"Radios were blind for {blind}, and the estimate includes what was sent then."
    return (
        f"Radios were blind for {blind}: the estimate includes what was sent in "
        f"{duration(estimated_s)} of that, but not in the other {duration(rest_s)}."
    )


def _why_empty(db: sa.Connection, chosen: Selection) -> str:
    """Return the sentence for a selection that has no record."""
    if chosen.mission is not None and account(db, replace(chosen, mission=None)):
        which = f"on the mission {chosen.mission}" if chosen.mission else "outside a mission"
        return f"Nodes reported in this period, but none of them was {which}."
    return "No node reported in this period, so nothing is known of it."


def _sentences(
    whole: Cell, causes: list[dict[str, Any]], coverages: list[float], why_empty: Callable[[], str]
) -> Iterator[str]:
    """Yield the sentences with which a drop report opens."""
    figures, incomplete = whole.figures, _why_incomplete(whole)
    forgone = figures["estimated_messages_forgone"]
    if incomplete:
        yield f"Records of this period are missing, because {' and '.join(incomplete)}."
    if not (figures["seconds"] or figures["produced"] or forgone or causes or whole.blind_s):
        yield "Nothing is known of this period." if incomplete else why_empty()
        return
    if incomplete:
        yield "These figures are for the rest."
    yield from _loss_sentences(whole, causes)
    if whole.blind_s:
        yield _blind_time_sentence(whole)
    if forgone >= NEGLIGIBLE_MESSAGES:
        share = percent(forgone / (forgone + whole.messages_lost + figures["messages"]))
        yield (
            f"The automatic effort gave up about {counted(max(forgone, 1), 'message')} "
            f"({share} of what the effort max would hear), which is not counted as a loss."
        )
    if unknown := figures["unknown"]:
        yield f"Crashes left {counted(unknown, 'frame')} unaccounted for."
    if whole.undecided and not incomplete:
        yield f"The fate of {counted(whole.undecided, 'frame')} is not known yet."
    if partly := sum(0 < coverage < FULL_COVERAGE for coverage in coverages):
        yield f"{counted(partly, 'node')} covered only part of the period."
    if absent := coverages.count(0):
        yield f"{counted(absent, 'node')} covered none of the period."


def notes(db: sa.Connection, chosen: Selection, approximate: bool) -> list[str]:
    """Return the caveats on a selection's figures: widening, sharing out, clocks and clones."""
    found, (from_ns, to_ns) = [], chosen.span
    if chosen.span != chosen.asked:
        found.append(
            "The range is widened to the edges of the buckets that are kept: "
            f"{clock(from_ns)} to {clock(to_ns)} UTC."
        )
    if approximate:
        found.append(
            "The figures are approximate: some records span the edges of buckets, and are shared "
            "out by time. They come from an older node, or were merged during an outage."
        )
    query = sa.select(nodes.c.name, alerts.c.since_ns, alerts.c.text)
    query = query.join(nodes, nodes.c.id == alerts.c.node).where(
        alerts.c.kind.in_(("clock", "clone")),
        alerts.c.since_ns < to_ns,
        sa.func.coalesce(alerts.c.ended_ns, to_ns) > from_ns,
        alerts.c.node.in_(chosen.nodes) if chosen.nodes else sa.true(),
    )
    rows = db.execute(query.order_by(alerts.c.id.desc()).limit(MAX_NOTES))
    return found + [f"{name}, at {clock(at_ns)} UTC: {text}" for name, at_ns, text in rows]


def _members(db: sa.Connection, chosen: Selection) -> Sequence[Member]:
    in_service = sa.func.coalesce(nodes.c.retired_ns, chosen.span.to_ns) > chosen.span.from_ns
    query = sa.select(nodes.c.id, nodes.c.name, reports_for_itself() & in_service)
    query = query.where(nodes.c.id.in_(chosen.nodes) if chosen.nodes else sa.true())
    return list(map(Member._make, db.execute(query).all()))


def _node_rows(
    chosen: Selection, members: Sequence[Member], cells: list[Cell]
) -> list[dict[str, Any]]:
    """Return each node's totals and coverage, the largest loss first."""
    by_node, period_s = {cell.node: cell for cell in cells}, (chosen.past or chosen.span).seconds
    edges_s = tiers.finest_at(chosen.span.from_ns, chosen.now_ns)
    rows = []
    for node, name, is_expected in members:
        if node in by_node or (is_expected and chosen.mission is None):
            cell = by_node.get(node) or Cell(chosen.span)
            covered_s = cell.figures["listening_s"] + cell.blind_s
            rows.append(
                cell.sums()
                | {"node": name, "coverage": min(covered_s / period_s, 1.0)}
                | {"resolution_s": max(cell.figures["resolution_s"], edges_s)}
                | {"approximate": cell.approximate}
            )
    return sorted(rows, key=lambda r: (-r["estimated_messages_lost"], r["coverage"], r["node"]))


def _report(
    db: sa.Connection, chosen: Selection, members: Sequence[Member], cells: list[Cell]
) -> dict[str, Any]:
    """Build a drop report from one cell for each node."""
    whole, rows = summed(cells, chosen.span), _node_rows(chosen, members, cells)
    causes, coverages = _causes(whole), [row["coverage"] for row in rows]
    return chosen.described() | {
        "sentence": " ".join(_sentences(whole, causes, coverages, lambda: _why_empty(db, chosen))),
        "approximate": whole.approximate,
        "notes": notes(db, chosen, whole.approximate),
        "total": whole.sums(),
        "nodes": rows,
        "causes": causes,
        "by_snr": [whole.lost(band, "frames") for band in BANDS],
        "blind": _losses(whole, "blind", "blind_seconds", "estimated_blind_s"),
        "outbox": _losses(whole, "outbox", "count", "resolution_s"),
    }


def drop_report(db: sa.Connection, chosen: Selection) -> dict[str, Any]:
    return _report(db, chosen, _members(db, chosen), account(db, chosen, ["node"]))


def _mission_rows(cells: list[Cell]) -> list[dict[str, Any]]:
    return [{"mission": cell.mission} | cell.sums() for cell in cells]


def missions(db: sa.Connection, chosen: Selection) -> list[dict[str, Any]]:
    """Return the totals of each mission in a selection."""
    return _mission_rows(account(db, chosen, ["mission"]))


def overview(db: sa.Connection, typed: Selection) -> Overview:
    """Return a drop report and the other missions of its period, from one read of the history."""
    cells = account(db, replace(typed, mission=None), ["node", "mission"])
    chosen, members = typed.spelt_as_in(cell.mission for cell in cells), _members(db, typed)
    own = summed_by((cell for cell in cells if chosen.mission in (None, cell.mission)), "node")
    report = _report(db, chosen, members, own)
    reported = {cell.node for cell in cells}
    every = {name for node, name, is_expected in members if is_expected or node in reported}
    others = sorted(every - {row["node"] for row in report["nodes"]})
    return Overview(chosen, report, _mission_rows(summed_by(cells, "mission")), others)


def series(db: sa.Connection, chosen: Selection) -> dict[str, Any]:
    """Return a selection's totals in at most MAX_BUCKETS steps. Gauges keep their peaks."""
    needed_s = chosen.span.seconds / (MAX_BUCKETS - 1)
    finest_s = min(tiers.finest_at(chosen.span.from_ns, chosen.now_ns), tiers.HOUR_S)
    tier_s = max(size for size in tiers.KEPT_S if size <= max(needed_s, finest_s))
    step_s = tier_s * max(int(-(-needed_s // tier_s)), 1)
    cells = account(db, chosen, step_s=step_s)
    buckets = [
        {"at_ns": cell.span.from_ns, "to_ns": cell.span.to_ns, "approximate": cell.approximate}
        | cell.sums()
        | {name: cell.figures[name] for name in PEAKS}
        for cell in cells
    ]
    whole = summed(cells, chosen.span).sums()
    return chosen.described() | {"bucket_s": step_s, "buckets": buckets, "total": whole}
