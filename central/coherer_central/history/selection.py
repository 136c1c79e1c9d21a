"""The selection that an operator asks about: a range of capture time, nodes and a mission."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from coherer_central.storage import tiers
from coherer_core.buckets import Span

# More ids than this are written into a statement's text. A statement may repeat the list several
# times, and a database takes only so many parameters.
MAX_NODE_PARAMETERS = 100


@dataclass(frozen=True)
class Selection:
    """A range of time, with filters. Every view reads `span`, so all widen the range alike."""

    asked: Span
    now_ns: int
    nodes: Sequence[int] = ()  # none means all
    mission: str | None = None
    protocol: str | None = None  # it filters only the tables about targets

    @property
    def span(self) -> Span:
        """Return the range that was asked for, widened to the edges of the buckets still kept."""
        return tiers.snap(self.asked, self.now_ns)

    @property
    def past(self) -> Span | None:
        """Return the part of the range that is not in the future, or None."""
        return self.span.overlap(Span(tiers.ALL_TIME.from_ns, self.now_ns))

    def described(self) -> dict[str, Any]:
        """Return the keys with which an API answer gives its range."""
        return self.span._asdict() | {
            "asked_from_ns": self.asked.from_ns,
            "asked_to_ns": self.asked.to_ns,
            "widened": self.span != self.asked,
        }

    def spelt_as_in(self, missions: Iterable[str]) -> "Selection":
        """Return the selection with its mission spelt as in `missions`.

        The spelling changes only if exactly one of them matches when case and spaces are ignored.
        """
        words = (self.mission or "").casefold().split()
        alike = {each for each in missions if each.casefold().split() == words}
        return replace(self, mission=alike.pop()) if self.mission and len(alike) == 1 else self

    def has_node(self, node: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
        """Return the SQL condition that a node is among those that the selection names."""
        is_long = len(self.nodes) > MAX_NODE_PARAMETERS
        return node.in_(
            sa.bindparam(None, list(self.nodes), sa.BigInteger, literal_execute=is_long)
        )

    def filters(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """Return the SQL conditions for the selection's nodes, protocol and mission."""
        conditions: list[sa.ColumnElement[bool]] = []
        if self.nodes:
            conditions.append(self.has_node(table.c.node))
        if self.protocol and "protocol" in table.c:
            conditions.append(table.c.protocol == self.protocol)
        return conditions + ([] if self.mission is None else [table.c.mission == self.mission])

    def time_filters(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """Return the SQL conditions for a table whose rows each have one time, `start_ns`."""
        from_ns, to_ns = self.span
        return [table.c.start_ns >= from_ns, table.c.start_ns < to_ns, *self.filters(table)]

    def bucket_filters(self, table: sa.Table, run: tiers.Run) -> list[sa.ColumnElement[bool]]:
        """Return the SQL conditions for one run of buckets in a table that has tiers."""
        when = table.c.start_ns >= run.from_ns, table.c.start_ns < run.to_ns
        return [table.c.tier_s == run.tier_s, *when, *self.filters(table)]
