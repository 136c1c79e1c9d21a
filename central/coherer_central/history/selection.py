"""What an operator asks about: a range of capture time, some nodes, and a mission."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sa

from coherer_central.storage import tiers
from coherer_core.buckets import Span


@dataclass(frozen=True)
class Selection:
    """Every view of it uses `span`, which is snapped to edges once, here."""

    asked: Span
    now_ns: int
    nodes: Sequence[int] = ()  # none means all
    mission: str | None = None
    protocol: str | None = None  # of targets

    @property
    def span(self) -> Span:
        return tiers.snap(self.asked, self.now_ns)

    @property
    def past(self) -> Span | None:
        """The part of it that is not still to come."""
        return self.span.overlap(Span(tiers.ALL_TIME.from_ns, self.now_ns))

    def described(self) -> dict[str, Any]:
        return self.span._asdict() | {
            "asked_from_ns": self.asked.from_ns,
            "asked_to_ns": self.asked.to_ns,
            "widened": self.span != self.asked,
        }

    def spelt_as_in(self, missions: Iterable[str]) -> "Selection":
        """With the one of those missions that differs from its own only in case and spaces."""
        words = (self.mission or "").casefold().split()
        alike = {each for each in missions if each.casefold().split() == words}
        return replace(self, mission=alike.pop()) if self.mission and len(alike) == 1 else self

    def picks(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        conditions: list[sa.ColumnElement[bool]] = []
        if self.nodes:
            conditions.append(table.c.node.in_(self.nodes))
        if self.protocol and "protocol" in table.c:
            conditions.append(table.c.protocol == self.protocol)
        return conditions + ([] if self.mission is None else [table.c.mission == self.mission])

    def within(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        """For a table of things that each have one time."""
        from_ns, to_ns = self.span
        return [table.c.start_ns >= from_ns, table.c.start_ns < to_ns, *self.picks(table)]

    def inside(self, table: sa.Table, run: tiers.Run) -> list[sa.ColumnElement[bool]]:
        """For a table of buckets."""
        when = table.c.start_ns >= run.from_ns, table.c.start_ns < run.to_ns
        return [table.c.tier_s == run.tier_s, *when, *self.picks(table)]
