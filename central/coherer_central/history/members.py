"""Find the nodes of a drop report, how much of its period each owes, and which are the worst."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from coherer_central.fleet.node_state import reports_for_itself
from coherer_central.history.account import rows_of_all_nodes, total
from coherer_central.history.scans import PAGE_ROWS, chunks, unindexed
from coherer_central.history.selection import Selection
from coherer_central.storage import tiers
from coherer_central.storage.tables import fleet_reports, losses, nodes, reports, starts
from coherer_core.buckets import BUCKET_NS, SECOND_NS
from coherer_core.uplink.condition import unreachable_after_s

# An upload holds the reports up to this long ago, since a bucket must end and be committed.
REPORT_LAG_NS = 2 * BUCKET_NS


class Member(NamedTuple):
    """A node or a stream that a report may list."""

    node: int
    name: str
    is_expected: bool  # whether it was in service, with no stream reporting in its place
    unreported_s: float  # the end of the period, which it will report with its next upload


def listed(db: sa.Connection, chosen: Selection) -> list[Member]:
    """Return the selection's nodes."""
    from_ns, to_ns = chosen.span
    in_service = sa.func.coalesce(nodes.c.retired_ns, to_ns) > from_ns
    paced = starts.c["upload_every_s", "seen_ns", "newest_ns"]
    # Only a node that has streams can be stood in for, and few have.
    parent = nodes.alias().c.parent
    has_streams = nodes.c.id.in_(sa.select(parent).where(parent.is_not(None)))
    stood_in_for = set(db.scalars(sa.select(nodes.c.id).where(has_streams, ~reports_for_itself())))
    query = sa.select(nodes.c.id, nodes.c.name, in_service, *paced)
    query = query.outerjoin(
        starts, (starts.c.node == nodes.c.id) & (starts.c.start == nodes.c.start)
    )
    query = query.where(nodes.c.id.in_(chosen.nodes) if chosen.nodes else sa.true())
    found, now_ns, end_ns = [], chosen.now_ns, min(to_ns, chosen.now_ns)
    for node, name, serves, every_s, seen_ns, newest_ns in db.execute(query).all():
        unreported_ns = 0
        if every_s and now_ns - seen_ns <= unreachable_after_s(every_s) * SECOND_NS:
            unreported_ns = max(end_ns - max(from_ns, newest_ns or 0, seen_ns - REPORT_LAG_NS), 0)
        is_expected = serves and node not in stood_in_for
        found.append(Member(node, name, is_expected, unreported_ns / SECOND_NS))
    return found


def _in_fullest_bucket(db: sa.Connection, chosen: Selection, runs: Sequence[tiers.Run]) -> set[int]:
    """Return the nodes that reported in one bucket, which is chosen to hold nearly all of them."""
    fleet, of_any_node = fleet_reports.c, replace(chosen, nodes=())
    in_runs = sa.or_(*(sa.and_(*of_any_node.bucket_filters(fleet_reports, run)) for run in runs))
    buckets = sa.select(fleet.tier_s, fleet.start_ns).where(in_runs)
    if not (bucket := db.execute(buckets.order_by(fleet.seconds.desc()).limit(1)).first()):
        return set()
    own = reports.c.tier_s == bucket.tier_s, reports.c.start_ns == bucket.start_ns
    return set(db.scalars(sa.select(reports.c.node).where(*own, *chosen.filters(reports))))


def with_records(db: sa.Connection, chosen: Selection, fleet: Sequence[Member]) -> set[int]:
    """Return the nodes that have a record in the selection, reading about one row for each."""

    def any_row(table: sa.Table, run: tiers.Run) -> sa.ScalarSelect[int]:
        own = table.c.node == nodes.c.id, *chosen.bucket_filters(table, run)
        return sa.select(table.c.node).where(*own).limit(1).scalar_subquery()

    days = tiers.Run(tiers.DAY_S, *chosen.span.whole_buckets(tiers.DAY_S))
    runs = sorted(tiers.runs(chosen.span, chosen.now_ns, tiers.DAY_S), reverse=True)
    found = _in_fullest_bucket(db, chosen, runs)
    for table in (reports, losses):
        rest = {member.node for member in fleet} - found
        if chosen.mission is not None:  # the days rule out most nodes that were on other missions
            on_it = sa.select(unindexed(table.c.node)).where(*chosen.bucket_filters(table, days))
            rest &= set(db.scalars(on_it.distinct()))
        first = sa.func.coalesce(*(any_row(table, run) for run in runs), sa.null())
        for some in chunks(sorted(rest), PAGE_ROWS):
            found.update(filter(None, db.scalars(sa.select(first).where(nodes.c.id.in_(some)))))
    return found


def worst_first(
    db: sa.Connection, chosen: Selection, members: Sequence[Member], recorded: set[int]
) -> list[Member]:
    """Sort nodes by their messages lost. Among equals, those that owe records come first."""
    rows = rows_of_all_nodes(losses, chosen, ["estimated_messages_lost"])
    query = sa.select(rows.c.node, total(db, rows.c.estimated_messages_lost)).group_by(rows.c.node)
    lost = dict(db.execute(query).all())
    return sorted(
        members,
        key=lambda m: (-lost.get(m.node, 0), m.node in recorded or m.unreported_s > 0, m.name),
    )
