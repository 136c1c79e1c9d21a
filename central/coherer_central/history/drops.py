"""Build the drop report, and the series for a node's charts."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from coherer_central.formatting import clock
from coherer_central.history import drop_sentences as sentences
from coherer_central.history import members
from coherer_central.history.account import Cell, account, estimate, summed
from coherer_central.history.members import Member
from coherer_central.history.selection import Selection
from coherer_central.history.trends import step_for
from coherer_central.storage import tiers
from coherer_central.storage.rollups import OVER_NODES
from coherer_central.storage.tables import BANDS, alerts, nodes
from coherer_core.records.kinds import PEAKS

MAX_BUCKETS = 400  # in a series, which is about one for each pixel of a chart
MAX_NOTES = 10  # the alerts about clocks and clones that one report lists
# A page sums every node's history up to this many nodes. Past that, it sums only the nodes that it
# shows, since each node takes up to 170 rows.
MAX_SUMMED_NODES = 300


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


def _lost_by_reason(cell: Cell) -> dict[str, float]:
    lost = defaultdict[str, float](float)
    for cause, sums in cell.losses.items():
        lost[cause.policy] += sums["estimated_messages_lost"]
    return {reason: messages for reason, messages in lost.items() if messages}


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


def _is_listed(member: Member, chosen: Selection, recorded: Container[int]) -> bool:
    return member.node in recorded or (member.is_expected and chosen.mission is None)


def _covered_s(cell: Cell) -> float:
    return float(cell.figures["listening_s"] + cell.blind_s)


def _coverage(covered_s: float, due_s: float) -> float:
    """Return the share that is covered, of the time whose records are due."""
    return min(covered_s / due_s, 1.0) if due_s > 0 else 1.0


def _node_rows(
    chosen: Selection, some: Iterable[Member], cells: list[Cell]
) -> list[dict[str, Any]]:
    """Return each node's totals and coverage, the largest loss first."""
    by_node, period_s = {cell.node: cell for cell in cells}, (chosen.past or chosen.span).seconds
    edges_s, empty = tiers.finest_at(chosen.span.from_ns, chosen.now_ns), Cell(chosen.span)
    rows = []
    for node, name, _, unreported_s in some:
        cell = by_node.get(node, empty)
        row = cell.sums()
        row["node"], row["coverage"] = name, _coverage(_covered_s(cell), period_s - unreported_s)
        row["resolution_s"] = max(cell.figures["resolution_s"], edges_s)
        row["approximate"], row["unreported_s"] = cell.approximate, unreported_s
        row["lost_by_reason"] = _lost_by_reason(cell)
        rows.append(row)
    return sorted(rows, key=lambda r: (-r["estimated_messages_lost"], r["coverage"], r["node"]))


class _Nodes(NamedTuple):
    """The part of a drop report that depends on how many of its nodes were summed."""

    whole: Cell
    listed: list[Member]
    rows: list[dict[str, Any]]
    coverage: Iterable[str]  # sentences


def _every_node(db: sa.Connection, chosen: Selection, fleet: Sequence[Member]) -> _Nodes:
    cells = account(db, chosen, ["node"])
    recorded = {cell.node for cell in cells}
    listed = [member for member in fleet if _is_listed(member, chosen, recorded)]
    rows = _node_rows(chosen, listed, cells)
    coverage = sentences.of_each_node(row["coverage"] for row in rows)
    return _Nodes(summed(cells, chosen.span), listed, rows, coverage)


def _some_nodes(
    db: sa.Connection, chosen: Selection, fleet: Sequence[Member], ranks: slice
) -> _Nodes:
    """Sum only the nodes that have some ranks by loss. The total comes from the fleet's sums."""
    whole = summed(account(db, chosen), chosen.span)
    recorded = members.with_records(db, chosen, fleet)
    listed = [member for member in fleet if _is_listed(member, chosen, recorded)]
    shown = members.worst_first(db, chosen, listed, recorded)[ranks]
    ids = [member.node for member in shown]
    cells = account(db, replace(chosen, nodes=ids), ["node"]) if ids else []
    period_s = (chosen.past or chosen.span).seconds
    due_s = {member.node: period_s - member.unreported_s for member in listed}
    absent = sum(node not in recorded and seconds > 0 for node, seconds in due_s.items())
    share = _coverage(_covered_s(whole), sum(due_s.values()))
    coverage = sentences.of_all_nodes(len(listed), share, absent)
    return _Nodes(whole, listed, _node_rows(chosen, shown, cells), coverage)


def _report(
    db: sa.Connection, chosen: Selection, fleet: Sequence[Member], found: _Nodes
) -> dict[str, Any]:
    whole, causes = found.whole, _causes(found.whole)
    expected = {member.name for member in fleet if member.is_expected}
    coverage = [*found.coverage, *sentences.unreported(found.listed)]
    opening = sentences.opening(
        whole, causes, coverage, lambda: sentences.why_no_records(db, chosen, fleet)
    )
    return chosen.described() | {
        "sentence": " ".join(opening),
        "approximate": whole.approximate,
        "notes": notes(db, chosen, whole.approximate),
        "total": whole.sums(),
        "nodes": found.rows,
        "node_count": len(found.listed),
        "other_nodes": sorted(expected - {member.name for member in found.listed}),
        "causes": causes,
        "by_snr": [whole.lost(band, "frames") for band in BANDS],
        "blind": _losses(whole, "blind", "blind_seconds", "estimated_blind_s"),
        "outbox": _losses(whole, "outbox", "count", "resolution_s"),
    }


def drop_report(db: sa.Connection, chosen: Selection, ranks: slice | None = None) -> dict[str, Any]:
    """Return a selection's drop report, with every node or with those of some ranks by loss."""
    fleet = members.listed(db, chosen)
    if ranks and len(fleet) > MAX_SUMMED_NODES:
        return _report(db, chosen, fleet, _some_nodes(db, chosen, fleet, ranks))
    found = _every_node(db, chosen, fleet)
    return _report(db, chosen, fleet, found._replace(rows=found.rows[ranks or slice(None)]))


def mission_names(db: sa.Connection, chosen: Selection) -> set[str]:
    """Return the missions that any node had in a selection's range."""
    of_all, runs = (
        Selection(chosen.span, chosen.now_ns),
        tiers.runs(chosen.span, chosen.now_ns, tiers.DAY_S),
    )
    parts = (
        sa.select(table.c.mission).where(*of_all.bucket_filters(table, run), table.c.mission != "")
        for table in OVER_NODES.values()
        for run in runs
    )
    return set(db.scalars(sa.union(*parts)))


def missions(db: sa.Connection, chosen: Selection) -> list[dict[str, Any]]:
    """Return the totals of each mission in a selection."""
    return [{"mission": cell.mission} | cell.sums() for cell in account(db, chosen, ["mission"])]


def series(db: sa.Connection, chosen: Selection, most: int = MAX_BUCKETS) -> dict[str, Any]:
    """Return a selection's totals in at most `most` steps. Gauges keep their peaks."""
    _, step_s = step_for(chosen, most - 1)
    cells = account(db, chosen, step_s=step_s)
    buckets = [
        {"at_ns": cell.span.from_ns, "to_ns": cell.span.to_ns, "approximate": cell.approximate}
        | cell.sums()
        | {name: cell.figures[name] for name in PEAKS}
        | {"lost_by_reason": _lost_by_reason(cell)}
        for cell in cells
    ]
    whole = summed(cells, chosen.span).sums()
    return chosen.described() | {"bucket_s": step_s, "buckets": buckets, "total": whole}
