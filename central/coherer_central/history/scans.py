"""Read many rows in bounded pages, at a cost that follows the rows read on either database.

Each page is read on its own, so that a slow reader holds no transaction open.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa

from coherer_central.history.selection import Selection
from coherer_central.storage.database import Database
from coherer_core.buckets import Span

Condition = sa.ColumnElement[bool]
T = TypeVar("T")
FIRST_COLUMN: sa.ColumnElement[Any] = sa.literal_column("1")  # of the answer, to group by
PAGE_ROWS = 2000
KEYS_AT_ONCE = 500  # in one statement's list of ids, times or targets
IDS_SORTED_AT_ONCE = 100_000  # more take more memory, and read more of a table in its stored order


def chunks(items: Iterable[T], size: int = KEYS_AT_ONCE) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, size)):
        yield chunk


def unindexed(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """Return a column's value in a form that keeps the database from walking an index on it."""
    return (
        column.concat("") if isinstance(column.type, sa.Text) else column + sa.literal_column("0")
    )


class Scan(NamedTuple):
    """The rows that meet some conditions in a span of time, which an index finds in order."""

    time: sa.Column[int]
    span: Span
    where: Sequence[Any] = ()

    def conditions(self) -> list[Condition]:
        return [*self.where, self.time >= self.span.from_ns, self.time < self.span.to_ns]

    def pages(
        self,
        database: Database,
        query: sa.Select[*tuple[Any, ...]],
        *rest_of_key: sa.ColumnElement[Any],
    ) -> Iterator[Sequence[sa.Row[Any]]]:
        """Yield a query's rows in the order of their time, and then of the rest of a unique key.

        Each page has one lower bound on the time. Of two, SQLite may seek to the earlier.
        """
        key = self.time, *rest_of_key
        query = query.where(*self.where, self.time < self.span.to_ns).order_by(*key)
        after = self.time >= self.span.from_ns
        while True:
            with database.reading() as db:
                rows = db.execute(query.where(after).limit(PAGE_ROWS)).all()
            if rows:
                yield rows
            if len(rows) < PAGE_ROWS:
                return
            last = rows[-1]._mapping
            after = sa.tuple_(*key) > sa.tuple_(*(sa.literal(last[c], c.type) for c in key))

    def times(self, db: sa.Connection) -> list[int]:
        """Return the distinct times, with one seek in the index for each."""
        first = sa.select(sa.func.min(self.time).label("at_ns"))
        found = first.where(*self.conditions()).cte(recursive=True)
        later = first.where(*self.where, self.time > found.c.at_ns, self.time < self.span.to_ns)
        is_found = found.c.at_ns.is_not(None)
        found = found.union_all(sa.select(later.correlate(found).scalar_subquery()).where(is_found))
        return sorted(at_ns for at_ns in db.scalars(sa.select(found)) if at_ns is not None)

    def narrowed(self, db: sa.Connection, chosen: Selection) -> Iterator[list[Condition]]:
        """Yield conditions that between them find a selection's rows, by an index on time and node.

        For chosen nodes they list the times, so that the index skips the rows of all other nodes.
        """
        filters = chosen.filters(self.time.table)
        if not chosen.nodes:
            yield [*self.conditions(), *filters]
            return
        for times in chunks(self.times(db)):
            yield [*self.where, self.time.in_(times), *filters]


def by_node(table: sa.Table, chosen: Selection) -> list[list[Condition]]:
    """Return a selection's filters, apart for each chosen node, whose index is in time order."""
    alone = [replace(chosen, nodes=[node]) for node in sorted(set(chosen.nodes))]
    return [each.filters(table) for each in alone or [chosen]]


def sifting(table: sa.Table, chosen: Selection) -> list[Condition]:
    """Return a selection's filters, for rows that an index on something else has found."""
    of_nodes = [chosen.has_node(unindexed(table.c.node))] if chosen.nodes else []
    return [*of_nodes, *replace(chosen, nodes=()).filters(table)]


def numbered_rows(
    database: Database, table: sa.Table, scans: Iterable[Scan]
) -> Iterator[Sequence[sa.RowMapping]]:
    """Yield pages of the rows that some scans find, in a table that numbers its rows."""
    ids = (
        row.id
        for scan in scans
        for page in scan.pages(database, sa.select(scan.time, table.c.id), table.c.id)
        for row in page
    )
    for many in chunks(ids, IDS_SORTED_AT_ONCE):
        for some in chunks(sorted(many)):
            with database.reading() as db:
                query = sa.select(table).where(table.c.id.in_(some)).order_by(table.c.id)
                rows = db.execute(query).mappings().all()
            yield rows


def rows_by_target(db: sa.Connection, scan: Scan, chosen: Selection) -> Counter[str]:
    """Count each target's rows in a selection."""
    query, counts = sa.select(unindexed(scan.time.table.c.target), sa.func.count()), Counter[str]()
    for conditions in scan.narrowed(db, chosen):
        counts.update(dict(db.execute(query.where(*conditions).group_by(FIRST_COLUMN)).all()))
    return counts


def batches(sizes: Mapping[str, int], room: int) -> Iterator[list[str]]:
    """Split targets, in order, into batches whose sizes fit `room`. A larger target goes alone."""
    batch, used = list[str](), 0
    for target, size in sorted(sizes.items()):
        if batch and (used + size > room or len(batch) == KEYS_AT_ONCE):
            yield batch
            batch, used = [], 0
        batch.append(target)
        used += size
    if batch:
        yield batch
