"""List the targets of a selection, with the sums of their tallies."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from coherer_central.history import drop_sentences, members, scans
from coherer_central.history.account import total
from coherer_central.history.scans import FIRST_COLUMN, Condition, Scan, unindexed
from coherer_central.history.selection import Selection
from coherer_central.history.targets import add_tally, identify, no_tally
from coherer_central.storage import tiers
from coherer_central.storage.tables import TALLY_SUMS, tallies, target_hours
from coherer_core.buckets import Span

Row = dict[str, Any]
# A page sums at most this many rows of tallies. More would rank a larger fleet's targets, and make
# the page slower.
MAX_PAGE_ROWS = 60_000
NEWEST_ROWS = 3000  # in which a page looks for the targets that were reported last


def _scans(chosen: Selection) -> list[Scan]:
    """Return the scans that cover a selection with the fewest rows, in time order."""
    return [
        Scan(target_hours.c.start_ns, Span(*edges))
        if tier_s == tiers.HOUR_S
        else Scan(tallies.c.start_ns, Span(*edges), [tallies.c.tier_s == tier_s])
        for tier_s, *edges in tiers.runs(chosen.span, chosen.now_ns)
    ]


def _by_its_nodes(db: sa.Connection, chosen: Selection, span: Span) -> Selection | None:
    """Narrow a selection to the nodes on its mission and protocol. Return None if there are none.

    No index finds a mission or a protocol, and the hours have far fewer rows to pass over.
    """
    if chosen.nodes or not (filters := chosen.filters(target_hours)):
        return chosen
    hours = Scan(target_hours.c.start_ns, span.whole_buckets(tiers.HOUR_S), filters)
    query = sa.select(target_hours.c.node).where(*hours.conditions()).distinct()
    nodes = db.scalars(query.limit(scans.KEYS_AT_ONCE + 1)).all()
    if len(nodes) > scans.KEYS_AT_ONCE:
        return chosen
    return replace(chosen, nodes=nodes) if nodes else None


def _parts(
    db: sa.Connection, chosen: Selection, among: Sequence[str] = ()
) -> Iterator[tuple[sa.Table, list[Condition]]]:
    """Yield tables and conditions that find the tallies of all targets, or of those in `among`."""
    for scan in _scans(chosen):
        table = scan.time.table
        if among:
            own = table.c.target.in_(among)
            yield table, [own, *scan.conditions(), *scans.sifting(table, chosen)]
        elif narrower := _by_its_nodes(db, chosen, scan.span) if table is tallies else chosen:
            yield from ((table, conditions) for conditions in scan.narrowed(db, narrower))


def _has_more_rows(
    db: sa.Connection, chosen: Selection, most: int, among: Sequence[str] = ()
) -> bool:
    """Return whether there are over `most` rows to sum, without reading more than that."""
    for table, conditions in _parts(db, chosen, among):
        rows = sa.select(FIRST_COLUMN).select_from(table).where(*conditions).limit(most + 1)
        most -= db.execute(sa.select(sa.func.count()).select_from(rows.subquery())).scalar_one()
        if most < 0:
            return True
    return False


def _summed(db: sa.Connection, chosen: Selection, among: Sequence[str] = ()) -> list[Row]:
    """Return the sums of each target that has a tally, the most heard first."""
    found: dict[tuple[str, str], Row] = {}
    for table, conditions in _parts(db, chosen, among):
        sums = [total(db, table.c[name]) for name in TALLY_SUMS]
        last = sa.func.max(table.c.get("last_ns", table.c.start_ns))
        query = sa.select(unindexed(table.c.target), table.c.protocol, last, *sums)
        query = query.where(*conditions).group_by(FIRST_COLUMN, table.c.protocol)
        for target, protocol, last_ns, *amounts in db.execute(query).all():
            if not (row := found.get((target, protocol))):
                row = found[target, protocol] = {
                    "target": target,
                    "protocol": protocol,
                } | no_tally()
            add_tally(row, *amounts)
            row["seen_ns"] = last_ns
    return sorted(found.values(), key=lambda row: (-row["messages"], row["target"]))


def in_range(db: sa.Connection, chosen: Selection) -> list[Row]:
    """Return every target that has a tally in the selection, the most heard first."""
    return identify(db, _summed(db, chosen))


def _reported_last(db: sa.Connection, chosen: Selection) -> list[str]:
    """Return the targets of the selection's newest rows, the newest first."""
    found: list[str] = []
    for table, conditions in reversed(list(_parts(db, chosen))):
        newest = sa.select(table.c.target).where(*conditions).order_by(table.c.start_ns.desc())
        found += db.scalars(newest.limit(NEWEST_ROWS - len(found)))
        if len(found) == NEWEST_ROWS:
            break
    return list(dict.fromkeys(found))


def page(
    db: sa.Connection, chosen: Selection, length: int, sum_all: bool = False
) -> tuple[list[Row], int | None]:
    """Return up to `length` targets that were heard most, and the count of all targets.

    If there are too many tallies to rank, these are the targets that were reported last, and the
    count is None. Their sums are exact either way.
    """
    if sum_all or not _has_more_rows(db, chosen, MAX_PAGE_ROWS):
        found = _summed(db, chosen)
        return identify(db, found[:length]), len(found)
    among = _reported_last(db, chosen)[:length]
    while len(among) > 1 and _has_more_rows(db, chosen, MAX_PAGE_ROWS, among):
        among = among[: -(-len(among) // 3)]
    return identify(db, _summed(db, chosen, among)), None


def why_empty(db: sa.Connection, chosen: Selection) -> str:
    """Say why a selection has no target, and which filter is the cause."""

    def has_targets(**changes: Any) -> bool:
        return _has_more_rows(db, replace(chosen, **changes), 0)

    if chosen.protocol and has_targets(protocol=None):
        return f"Targets were reported in this period, but none of the protocol {chosen.protocol}."
    if why := drop_sentences.why_no_records(db, chosen, members.listed(db, chosen)):
        return why
    if chosen.mission is not None and has_targets(mission=None, protocol=None):
        which = f"on the mission {chosen.mission}" if chosen.mission else "outside a mission"
        return f"Targets were reported in this period, but none {which}."
    if chosen.nodes and has_targets(nodes=(), mission=None, protocol=None):
        return "Only other nodes reported targets in this period."
    oldest_ns = db.scalar(sa.select(sa.func.min(target_hours.c.start_ns)))
    if oldest_ns is not None and chosen.span.to_ns <= oldest_ns:
        return (
            "Nodes reported in this period, but central holds no tally of a target that is so old."
        )
    return "Nodes reported in this period, but central holds no tally of a target from it."
