"""Export a selection one page at a time, so that a slow reader holds no transaction open."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import sqlalchemy as sa

from coherer_central.fleet import roster
from coherer_central.history import gaps, positions, scans, targets
from coherer_central.history.account import Cell, account
from coherer_central.history.scans import PAGE_ROWS, Scan
from coherer_central.history.selection import Selection
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_central.storage.rollups import OVER_NODES
from coherer_core.buckets import SECOND_NS, Span
from coherer_core.records.kinds import PEAKS
from coherer_core.spreadsheets import escape_formula

Export = Literal["reports", "gaps", "positions", "tallies", "events", "raw"]
Page = Iterable[Mapping[Any, Any]]
INTERVAL_COLUMNS = "estimated_messages_lost_low", "estimated_messages_lost_high"
# A gap's `count` is in one of these units. The export repeats it in that unit's column.
UNIT_COLUMNS = "frames", "samples", "outbox_records", "outbox_positions", "outbox_messages"
_OUTBOX_UNITS = {"positions": "outbox_positions", "raw": "outbox_messages"}  # by partition
_UNREAD = "missing", "damaged"  # For these reasons a gap counts whole records.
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
        "blind_seconds", "resolution_s", "approximate", "loss_variance", *UNIT_COLUMNS,
    ],
    "tallies": [
        "target", "start_ns", "mission", "messages", "dropped", "protocol", "messages_lost",
        "tier_s",
    ],
}  # fmt: skip


def utc_text(at_ns: int) -> str:
    """Format a Unix time as ISO 8601, to the millisecond."""
    return f"{np.datetime64(at_ns // 10**6, 'ms')}Z"


def _in_its_unit(gap: Mapping[str, Any]) -> dict[str, int | None]:
    """Return a gap's UNIT_COLUMNS, of which only one has a value."""
    unit = "samples" if gap["kind"] == "blind" else "frames"
    if gap["kind"] == "outbox":
        partition = "" if gap["policy"] in _UNREAD else gap["class"]
        unit = _OUTBOX_UNITS.get(partition, "outbox_records")
    return dict.fromkeys(UNIT_COLUMNS) | {unit: gap["count"]}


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


def _tally_pages(database: Database, chosen: Selection) -> Iterator[Page]:
    """Yield the tallies, ordered by target within each run of buckets."""
    table = tables.tallies
    for run in targets.tally_runs(chosen, min(tiers.KEPT_S)):
        scan = Scan(table.c.start_ns, Span(run.from_ns, run.to_ns), [table.c.tier_s == run.tier_s])
        with database.reading() as db:
            sizes = scans.rows_by_target(db, scan, chosen)
        query = sa.select(table).where(*scans.sifting(table, chosen))
        for batch in scans.batches(sizes, PAGE_ROWS):
            if sizes[batch[0]] > PAGE_ROWS:
                own = query.where(table.c.target == batch[0])
                for rows in scan.pages(database, own, table.c.node, table.c.mission):
                    yield [row._mapping for row in rows]
            else:
                some = query.where(table.c.target.in_(batch), *scan.conditions())
                with database.reading() as db:
                    page = db.execute(some.order_by(*table.primary_key)).mappings().all()
                yield page


def _buckets(database: Database, chosen: Selection, run: tiers.Run) -> list[int]:
    """Return the starts of a run's buckets in which any node has a record of the chosen mission."""
    found, of_any_node = set[int](), replace(chosen, nodes=())
    with database.reading() as db:
        for table in OVER_NODES.values():
            query = sa.select(table.c.start_ns).where(*of_any_node.bucket_filters(table, run))
            found.update(db.scalars(query))
    return sorted(found)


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
        done_ns = run.from_ns
        for from_ns in _buckets(database, chosen, run):
            if from_ns >= done_ns:
                page = replace(chosen, asked=Span(from_ns, min(from_ns + page_ns, run.to_ns)))
                with database.reading() as db:
                    cells = account(db, page, ["node", "mission"], run.tier_s)
                yield [_report_row(cell, run.tier_s) for cell in cells]
                done_ns = page.span.to_ns


def _pages(database: Database, name: Export, chosen: Selection, node_count: int) -> Iterator[Page]:
    table = tables.metadata.tables[name]
    if name == "reports":
        yield from _report_pages(database, chosen, node_count)
    elif name == "gaps":
        for rows in scans.numbered_rows(database, table, gaps.scans(chosen)):
            clipped = gaps.clipped(rows, chosen)
            yield [gap | _in_its_unit(gap) | {"node": row["node"]} for row, gap in clipped]
    elif name == "positions":
        yield from positions.pages(database, chosen)
    elif name == "tallies":
        yield from _tally_pages(database, chosen)
    else:
        each = [Scan(table.c.start_ns, chosen.span, own) for own in scans.by_node(table, chosen)]
        yield from scans.numbered_rows(database, table, each)


def _stored_columns(name: Export) -> list[str]:
    table = tables.metadata.tables[name]
    return COLUMNS.get(name) or [c.name for c in table.c if c.name not in ("id", "node")]


def time_columns(name: Export) -> dict[str, str]:
    """Return the name of each readable time, with the column of nanoseconds that it repeats."""
    times = (column for column in _stored_columns(name) if column.endswith("_ns"))
    return {column.removesuffix("ns") + "utc": column for column in times}


def columns_of(name: Export) -> list[str]:
    return ["node", *_stored_columns(name), *time_columns(name)]


def rows_of(
    database: Database, name: Export, chosen: Selection, as_time: Callable[[int], Any]
) -> Iterator[list[list[Any]]]:
    """Yield pages of an export's rows, with their values in the order of `columns_of`."""
    columns, times = _stored_columns(name), time_columns(name).values()
    with database.reading() as db:
        names = roster.names_by_id(db)
    for page in _pages(database, name, chosen, len(chosen.nodes or names) or 1):
        yield [
            [
                names.get(row["node"], ""),
                *(row[column] for column in columns),
                *(as_time(row[column]) for column in times),
            ]
            for row in page
        ]


def csv_parts(database: Database, name: Export, chosen: Selection) -> Iterator[str]:
    yield ",".join(columns_of(name)) + "\r\n"
    for rows in rows_of(database, name, chosen, utc_text):
        csv.writer(text := io.StringIO()).writerows(map(escape_formula, row) for row in rows)
        yield text.getvalue()
