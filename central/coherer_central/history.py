"""Questions about a range of time: totals, losses, and series for charts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from coherer_central import tiers
from coherer_central.fleet import duration, itself
from coherer_central.tables import BANDS, LOSS_SUMS, losses, nodes, reports
from coherer_queues.records import PEAKS, SUMS

MAX_BUCKETS = 400
CAUSES = {
    "snr": "the decoder fell behind and dropped the least valuable frames",
    "drop-oldest": "the decoder fell behind and dropped the oldest frames",
    "drop-newest": "the decoder fell behind and dropped arriving frames",
    "throttle": "the decoder fell behind and throttled the DSP stage",
    "age": "frames waited too long in the queue",
    "too-large": "frames were too large for the queue",
    "link": "the decoder was down",
    "shutdown": "a node stopped with frames in its queue",
    "spill-expired": "frames waited too long in the spill",
    "spill-damaged": "the spill was damaged",
}


@dataclass(frozen=True)
class Selection:
    from_ns: int
    to_ns: int
    nodes: Sequence[int] = ()  # none means all
    mission: str | None = None

    def picks(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        conditions = [table.c.node.in_(self.nodes)] if self.nodes else []
        return conditions + ([] if self.mission is None else [table.c.mission == self.mission])

    def within(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        return [table.c.start_ns >= self.from_ns, table.c.start_ns < self.to_ns, *self.picks(table)]


def _sum(column: sa.Column[Any]) -> sa.Label[Any]:
    return sa.cast(sa.func.sum(column), column.type).label(column.name)


def _totals(
    db: sa.Connection,
    table: sa.Table,
    spans: list[tiers.Span],
    chosen: Selection,
    by: Sequence[str],
    sums: Sequence[str],
) -> list[dict[str, Any]]:
    # For the whole fleet, "+ 0" keeps SQLite from walking the index by node, which is slower.
    node = table.c.node if chosen.nodes else table.c.node + sa.literal_column("0")
    keys = [node if name == "node" else table.c[name] for name in by]
    query = sa.select(
        *keys, sa.func.max(table.c.resolution_s), *(_sum(table.c[name]) for name in sums)
    )
    found: dict[tuple[Any, ...], dict[str, Any]] = {}
    for tier_s, from_ns, to_ns in spans:
        where = table.c.tier_s == tier_s, table.c.start_ns >= from_ns, table.c.start_ns < to_ns
        for row in db.execute(query.where(*where, *chosen.picks(table)).group_by(*keys)):
            key, (resolution_s, *amounts) = row[: len(by)], row[len(by) :]
            total = found.setdefault(
                key, dict(zip(by, key, strict=True)) | dict.fromkeys([*sums, "resolution_s"], 0)
            )
            total["resolution_s"] = max(total["resolution_s"], resolution_s)
            for name, amount in zip(sums, amounts, strict=True):
                total[name] += amount
    return list(found.values())


def _percent(share: float) -> str:
    return "under 0.1%" if share < 0.001 else f"{share:.1%}"


def sentence(total: dict[str, Any], causes: list[dict[str, Any]], uncovered: int) -> str:
    """What was lost and why, in plain words."""
    lost, heard = total["estimated_messages_lost"], total["messages"]
    if not total["seconds"] and not causes:
        return "No node reported in this period, so nothing is known of it."
    if causes:
        cause = CAUSES.get(causes[0]["policy"], f"of {causes[0]['policy']}")
        why = f"{'mostly ' if len({row['policy'] for row in causes}) > 1 else ''}because {cause}"
        if lost >= 0.5:
            share = f"{_percent(lost / (lost + heard))} of all"
            parts = [
                f"About {lost:,.0f} messages were lost ({share}), "
                f"in {total['dropped']:,} frames, {why}."
            ]
        else:
            parts = [
                f"Probably no message was lost: {total['dropped']:,} frames of noise went {why}."
            ]
    else:
        parts = [f"No frame was dropped, and {heard:,} messages were heard."]
    if total["blind_seconds"]:
        parts.append(
            f"Radios were blind for {duration(total['blind_seconds'])}, "
            "and what was sent then is not counted."
        )
    if total["unknown"]:
        parts.append(f"Crashes left {total['unknown']:,} frames unaccounted for.")
    if uncovered:
        parts.append(
            f"{uncovered} node{'s' * (uncovered > 1)} reported for only part of the period."
        )
    return " ".join(parts)


def drop_report(db: sa.Connection, chosen: Selection, now_ns: int) -> dict[str, Any]:
    spans = tiers.spans(chosen.from_ns, chosen.to_ns, now_ns)
    from_ns, to_ns = spans[0].from_ns, spans[-1].to_ns
    period_s = max(min(to_ns, now_ns) - from_ns, 1) * 1e-9
    edges_s = max(
        tiers.finest_at(at_ns, now_ns) for at_ns in (chosen.from_ns, min(chosen.to_ns, now_ns))
    )
    heard = {row["node"]: row for row in _totals(db, reports, spans, chosen, ["node"], SUMS)}
    lost = _totals(db, losses, spans, chosen, ["node", "kind", "policy", "class"], LOSS_SUMS)

    query = sa.select(nodes.c.id, nodes.c.name, itself()).where(
        nodes.c.id.in_(chosen.nodes) if chosen.nodes else sa.true()
    )
    by_node = {}
    for node, name, reports_itself in db.execute(query):
        if (
            node in heard
            or (reports_itself and chosen.mission is None)
            or any(row["node"] == node for row in lost)
        ):
            row = dict.fromkeys([*SUMS, "resolution_s"], 0) | heard.get(node, {}) | {"node": name}
            # Gap records place a loss at its capture time, which a report may not.
            row |= {"dropped": 0, "estimated_messages_lost": 0.0, "blind_seconds": 0.0}
            row["resolution_s"] = max(row["resolution_s"], edges_s)
            by_node[node] = row | {"coverage": min(row["seconds"] / period_s, 1.0)}
    groups: dict[str, dict[tuple[str, str], dict[str, Any]]] = defaultdict(dict)
    for row in lost:
        mine, key = by_node[row["node"]], {"policy": row["policy"], "class": row["class"]}
        mine["dropped"] += row["count"] if row["kind"] == "frames" else 0
        group = groups[row["kind"]].setdefault(
            (row["policy"], row["class"]), key | dict.fromkeys([*LOSS_SUMS, "resolution_s"], 0)
        )
        group["resolution_s"] = max(group["resolution_s"], row["resolution_s"])
        for name in LOSS_SUMS:
            group[name] += row[name]
        for name in ("estimated_messages_lost", "blind_seconds"):
            mine[name] += row[name]

    causes = sorted(
        groups["frames"].values(), key=lambda row: (-row["estimated_messages_lost"], -row["count"])
    )
    rows = sorted(
        by_node.values(),
        key=lambda row: (-row["estimated_messages_lost"], row["coverage"], row["node"]),
    )
    total = {name: sum(row[name] for row in rows) for name in SUMS}
    return {
        "sentence": sentence(total, causes, sum(row["coverage"] < 0.9 for row in rows)),
        "from_ns": from_ns,
        "to_ns": to_ns,
        "total": total,
        "nodes": rows,
        "causes": [
            {k: row[k] for k in ("policy", "class", "count", "estimated_messages_lost")}
            for row in causes
        ],
        "by_snr": [sum(row[band] for row in causes) for band in BANDS],
        "outbox": [
            {k: row[k] for k in ("policy", "class", "count", "resolution_s")}
            for row in groups["outbox"].values()
        ],
    }


def series(db: sa.Connection, chosen: Selection, now_ns: int) -> dict[str, Any]:
    """Reports in at most MAX_BUCKETS buckets. Counts add up, and gauges keep their peaks."""
    needed_s = (chosen.to_ns - chosen.from_ns) / tiers.SECOND_NS / (MAX_BUCKETS - 1)
    finest_s = min(tiers.finest_at(chosen.from_ns, now_ns), tiers.HOUR_S)
    tier_s = max(size for size in tiers.KEPT_S if size <= max(needed_s, finest_s))
    bucket_s = tier_s * max(int(-(-needed_s // tier_s)), 1)
    start = (
        reports.c.start_ns - reports.c.start_ns % sa.literal_column(str(bucket_s * tiers.SECOND_NS))
    ).label("at_ns")
    query = sa.select(
        start,
        *(_sum(reports.c[name]) for name in SUMS),
        *(sa.func.max(reports.c[name]).label(name) for name in PEAKS),
    )
    widened = Selection(
        tiers.floor(chosen.from_ns, bucket_s), chosen.to_ns, chosen.nodes, chosen.mission
    )
    query = (
        query.where(reports.c.tier_s == tier_s, *widened.within(reports))
        .group_by(start)
        .order_by(start)
    )
    return {"bucket_s": bucket_s, "buckets": [dict(row) for row in db.execute(query).mappings()]}
