"""Export a selection one page at a time, so that a slow reader holds no transaction open."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import sqlalchemy as sa

from coherer_central.fleet import roster
from coherer_central.history import gaps, positions, targets
from coherer_central.history.account import Cell, account
from coherer_central.history.selection import Selection
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import SECOND_NS, Span
from coherer_core.records.kinds import PEAKS

Export = Literal["reports", "gaps", "positions", "tallies", "events", "raw"]
Page = Iterable[Mapping[Any, Any]]
PAGE_ROWS = 2000
INTERVAL_COLUMNS = "estimated_messages_lost_low", "estimated_messages_lost_high"
# A script may read a column by its position, so a new column goes last.
COLUMNS = {
    "reports": [
        "tier_s", "start_ns", "mission", "seconds", "produced", "decoded", "rejected", "dropped",
        "unknown", "messages", "estimated_messages_lost", "blind_seconds", *PEAKS, "listening_s",
        "approximate", *INTERVAL_COLUMNS, "estimated_messages_forgone",
    ],
    "gaps": [
        "mission", "kind", "count", "from_ns", "to_ns", "policy", "class", "run", "first_seq",
        "last_seq", "snr_min_db", "snr_max_db", "by_snr", "estimated_messages_lost",
        "blind_seconds", "resolution_s", "approximate", "loss_variance",
    ],
    "tallies": [
        "target", "start_ns", "mission", "messages", "dropped", "protocol", "messages_lost",
    ],
}  # fmt: skip


def escape_formula(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would otherwise run as a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        else value
    )


def paged(
    database: Database, query: sa.Select[Any], *key: sa.ColumnElement[Any]
) -> Iterator[Sequence[sa.Row[Any]]]:
    """Yield a query's rows in pages, each read on its own, in the order of the unique `key`."""
    query = query.order_by(None).order_by(*key).limit(PAGE_ROWS)
    after: sa.ColumnElement[bool] = sa.true()
    while True:
        with database.reading() as db:
            rows = db.execute(query.where(after)).all()
        if not rows:
            return
        yield rows
        after = sa.tuple_(*key) > sa.tuple_(
            *(sa.literal(rows[-1]._mapping[c], c.type) for c in key)
        )


def _table_pages(
    database: Database, table: sa.Table, conditions: list[sa.ColumnElement[bool]]
) -> Iterator[Page]:
    for rows in paged(database, sa.select(table).where(*conditions), *table.primary_key):
        yield [row._mapping for row in rows]


def _next_bucket(db: sa.Connection, chosen: Selection, run: tiers.Run) -> int | None:
    """Return the start of the first bucket in a run that has a report or a loss, or None."""
    firsts = [
        db.scalar(
            sa.select(sa.func.min(table.c.start_ns)).where(*chosen.bucket_filters(table, run))
        )
        for table in (tables.reports, tables.losses)
    ]
    return min((first for first in firsts if first is not None), default=None)


def _report_row(cell: Cell, tier_s: int) -> dict[str, Any]:
    sums = cell.sums()
    return (
        {"node": cell.node, "mission": cell.mission, "approximate": cell.approximate}
        | {"tier_s": tier_s, "start_ns": cell.span.from_ns}
        | cell.figures
        | sums
        | dict(zip(INTERVAL_COLUMNS, sums["estimated_messages_lost_interval"], strict=True))
    )


def _report_pages(database: Database, chosen: Selection, node_count: int) -> Iterator[Page]:
    """Yield the reports, taking each stretch of time from the finest tier that still has it."""
    for run in tiers.runs(chosen.span, chosen.now_ns, min(tiers.KEPT_S)):
        page_ns = max(PAGE_ROWS // node_count, 1) * run.tier_s * SECOND_NS
        while True:
            with database.reading() as db:
                if (from_ns := _next_bucket(db, chosen, run)) is None:
                    break
                page = replace(chosen, asked=Span(from_ns, min(from_ns + page_ns, run.to_ns)))
                cells = account(db, page, ["node", "mission"], run.tier_s)
            yield [_report_row(cell, run.tier_s) for cell in cells]
            run = run._replace(from_ns=page.span.to_ns)


def _pages(database: Database, name: Export, chosen: Selection, node_count: int) -> Iterator[Page]:
    table = tables.metadata.tables[name]
    if name == "reports":
        yield from _report_pages(database, chosen, node_count)
    elif name == "gaps":
        for rows in _table_pages(database, table, gaps.touching(chosen)):
            yield [gap | {"node": row["node"]} for row, gap in gaps.clipped(rows, chosen)]
    elif name == "positions":
        yield from positions.pages(database, chosen)
    elif name == "tallies":
        for run in targets.tally_runs(chosen, min(tiers.KEPT_S)):
            yield from _table_pages(database, table, chosen.bucket_filters(table, run))
    else:
        yield from _table_pages(database, table, chosen.time_filters(table))


def columns_of(name: Export) -> list[str]:
    table = tables.metadata.tables[name]
    return [
        "node",
        *(COLUMNS.get(name) or [c.name for c in table.c if c.name not in ("id", "node")]),
    ]


def rows_of(database: Database, name: Export, chosen: Selection) -> Iterator[list[list[Any]]]:
    """Yield pages of an export's rows, with their values in the order of `columns_of`."""
    columns = columns_of(name)[1:]
    with database.reading() as db:
        names = roster.names_by_id(db)
    for page in _pages(database, name, chosen, len(chosen.nodes or names) or 1):
        yield [[names.get(row["node"], ""), *(row[column] for column in columns)] for row in page]


def csv_parts(database: Database, name: Export, chosen: Selection) -> Iterator[str]:
    yield ",".join(columns_of(name)) + "\r\n"
    for rows in rows_of(database, name, chosen):
        csv.writer(text := io.StringIO()).writerows(map(escape_formula, row) for row in rows)
        yield text.getvalue()
