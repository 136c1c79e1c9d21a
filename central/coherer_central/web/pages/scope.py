"""Read the range and the filters of a page."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import urlencode

import sqlalchemy as sa
from fastapi import Depends, Query, Request

from coherer_central.formatting import clock, duration, listed
from coherer_central.history import drops
from coherer_central.history.selection import Selection
from coherer_central.storage.tables import memberships, nodes
from coherer_central.storage.tiers import DAY_S, HOUR_S
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Db, Names, Now
from coherer_central.web.pages.links import during
from coherer_core.buckets import SECOND_NS, ceiling

RANGES_S = {"10 min": 600, "hour": HOUR_S, "day": DAY_S, "week": 7 * DAY_S, "30 days": 30 * DAY_S}
MAX_CHOICES = 300  # the nodes that the filter offers; a larger fleet is filtered by its groups


@dataclass(frozen=True)
class Scope:
    """A page's selection, with the words for it and the choices for changing it."""

    chosen: Selection
    names: list[str]
    group: str
    last_s: int | None  # the length of a range that moves with the present
    node_choices: list[str]
    group_choices: list[str]
    mission_choices: list[str]

    @property
    def is_live(self) -> bool:
        return self.chosen.span.to_ns >= self.chosen.now_ns

    @property
    def nodes_text(self) -> str:
        return listed([*self.names, *[f"the group {self.group}"] * bool(self.group)]) or "all nodes"

    @property
    def period_text(self) -> str:
        if self.last_s:
            named = {seconds: label for label, seconds in RANGES_S.items()}
            return f"the last {named.get(self.last_s) or duration(self.last_s)}"
        start, end = map(clock, self.chosen.span)
        return f"{start} to {end.removeprefix(start.split()[0]).strip()} UTC"

    def moved(self, start_by: float, end_by: float) -> dict[str, str]:
        """Return the parameters of a fixed range whose ends have moved by shares of its length."""
        from_ns, to_ns = self.chosen.span
        moved_ns = from_ns + start_by * (to_ns - from_ns), to_ns + end_by * (to_ns - from_ns)
        return during(
            *(
                min(max(round(at, -9), guards.EARLIEST_NS), guards.LATEST_NS - SECOND_NS)
                for at in map(int, moved_ns)
            )
        )

    @property
    def api_query(self) -> str:
        """Return the query string with which the API gives the same selection."""
        filters = {"node": self.names, "group": self.group, "mission": self.chosen.mission}
        return urlencode(self.chosen.span._asdict() | {k: v for k, v in filters.items() if v}, True)


def _reader(default_s: int) -> Callable[..., Scope]:
    def read(
        request: Request, database: Db, now_ns: Now, names: Names, group: str = "",
        mission: str = "", start: datetime | None = None, end: datetime | None = None,
        last: Annotated[int, Query(ge=1, le=10**9)] = default_s,
    ) -> Scope:  # fmt: skip
        """Return a page's scope: the `last` seconds, or from `start` to `end` in UTC."""
        if start:
            ignored.unused(request, ["last"], "start gives the beginning")
        from_ns, to_ns = (_checked_ns(*pair) for pair in (("start", start), ("end", end)))
        to_ns = to_ns or ceiling(now_ns)
        from_ns = from_ns or max(to_ns - last * SECOND_NS, guards.EARLIEST_NS)
        chosen = guards.select(database, from_ns, to_ns, names, mission or None, now_ns, group)
        if not (start or end):  # Nobody chose the edges of a moving range, so widening is no news.
            chosen = replace(chosen, asked=chosen.span)
        with database.reading() as db:
            missions = drops.mission_names(db, chosen)
            first = sa.select(nodes.c.name).where(nodes.c.retired_ns.is_(None))
            node_choices = db.scalars(first.order_by(nodes.c.name).limit(MAX_CHOICES)).all()
            groups = db.scalars(sa.select(memberships.c.name).distinct()).all()
        chosen = chosen.spelt_as_in(missions)
        return Scope(
            chosen, list(dict.fromkeys(names)), group, None if start or end else last,
            sorted({*node_choices, *names}), sorted(groups),
            sorted({*missions, chosen.mission or ""} - {""}),
        )  # fmt: skip

    return read


def _checked_ns(field: str, typed: datetime | None) -> int | None:
    if typed is None:
        return None
    at_ns = int(typed.replace(tzinfo=typed.tzinfo or UTC).timestamp()) * SECOND_NS
    if not guards.EARLIEST_NS <= at_ns <= guards.LATEST_NS:
        raise guards.FieldError(400, field, "give a date from 1974 to 2115")
    return at_ns


# Each of these has the range that its pages show until the operator chooses one.
MinutesScope = Annotated[Scope, Depends(_reader(RANGES_S["10 min"]))]
DayScope = Annotated[Scope, Depends(_reader(RANGES_S["day"]))]
WeekScope = Annotated[Scope, Depends(_reader(RANGES_S["week"]))]
