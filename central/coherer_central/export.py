"""Stream stored rows as CSV."""

import csv
import io
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from coherer_central import tables, tiers
from coherer_central.database import Database
from coherer_central.history import Selection
from coherer_central.tables import gaps, nodes
from coherer_queues.gaps import Gap

Export = Literal["reports", "gaps", "positions", "tallies", "events", "raw"]
PAGE_ROWS = 2000
GAP_COLUMNS = [field.encode_name for field in msgspec.structs.fields(Gap)]


def as_text(value: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        else value
    )


def _conditions(
    table: sa.Table, chosen: Selection, now_ns: int
) -> list[list[sa.ColumnElement[bool]]]:
    if table is gaps:
        return [
            [gaps.c.to_ns >= chosen.from_ns, gaps.c.from_ns < chosen.to_ns, *chosen.picks(gaps)]
        ]
    if table is not tables.reports:
        return [chosen.within(table)]
    # Each stretch of time from the finest tier that still has it.
    parts, to_ns, sizes = [], chosen.to_ns, list(tiers.KEPT_S)
    for tier_s, coarser_s in zip(sizes, [*sizes[1:], None], strict=True):
        kept_ns = (
            tiers.ceiling(now_ns - tiers.KEPT_S[tier_s] * tiers.SECOND_NS, coarser_s)
            if coarser_s
            else 0
        )
        from_ns = max(tiers.floor(chosen.from_ns, tier_s), kept_ns)
        parts.append(
            [
                table.c.tier_s == tier_s,
                *Selection(from_ns, to_ns, chosen.nodes, chosen.mission).within(table),
            ]
        )
        to_ns = min(to_ns, kept_ns)
    return parts[::-1]


def csv_parts(database: Database, name: Export, chosen: Selection, now_ns: int) -> Iterator[str]:
    """A page at a time, so that a slow reader holds no transaction open."""
    table = tables.metadata.tables[name]
    key = list(table.primary_key)
    own = (
        ["mission", *GAP_COLUMNS]
        if table is gaps
        else [c.name for c in table.c if c.name not in ("id", "node")]
    )
    yield ",".join(["node", *own]) + "\r\n"
    query = (
        sa.select(table, nodes.c.name)
        .join(nodes, nodes.c.id == table.c.node)
        .order_by(*key)
        .limit(PAGE_ROWS)
    )
    for conditions in _conditions(table, chosen, now_ns):
        after: sa.ColumnElement[bool] = sa.true()
        while True:
            with database.reading() as db:
                rows = db.execute(query.where(*conditions, after)).mappings().all()
            if not rows:
                break
            text = io.StringIO()
            for row in rows:
                values = {**row, **msgspec.json.decode(row["record"])} if table is gaps else row
                csv.writer(text).writerow(as_text(values[column]) for column in ["name", *own])
            yield text.getvalue()
            after = sa.tuple_(*key) > sa.tuple_(
                *(sa.literal(rows[-1][c.name], c.type) for c in key)
            )
