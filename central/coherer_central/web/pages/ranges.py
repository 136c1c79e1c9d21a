"""Read the range and the filters of a page, and keep them in its links."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import Depends, Query, Request

from coherer_central import formatting
from coherer_central.history import drops
from coherer_central.history.selection import Selection
from coherer_central.storage.tiers import HOUR_NS
from coherer_central.web import guards, ignored
from coherer_central.web.guards import Db, Names, Now
from coherer_central.web.pages.rendering import FORM_TIME
from coherer_core.buckets import Span, ceiling


def _form_range(
    request: Request,
    database: Db,
    now_ns: Now,
    names: Names,
    start: datetime | None = None,
    end: datetime | None = None,
    mission: str = "",
    last: Annotated[int, Query(ge=1, le=10**9)] = 600,
) -> Selection:
    """Return a page's selection: the `last` seconds, or from `start` to `end` in UTC."""
    if start:
        ignored.unused(request, ["last"], "start gives the beginning")
    from_ns, to_ns = (
        int(t.replace(tzinfo=t.tzinfo or UTC).timestamp()) * 10**9 if t else None
        for t in (start, end)
    )
    to_ns = ceiling(now_ns) if to_ns is None else to_ns
    from_ns = to_ns - last * 10**9 if from_ns is None else from_ns
    return guards.select(database, from_ns, to_ns, names, mission or None, now_ns)


TypedRange = Annotated[Selection, Depends(_form_range)]


def _with_mission_as_stored(database: Db, typed: TypedRange) -> Selection:
    """Return the selection with its mission spelt as the history spells it."""
    if not typed.mission:
        return typed
    with database.reading() as db:
        known = drops.missions(db, replace(typed, mission=None))
    return typed.spelt_as_in(row["mission"] for row in known)


Range = Annotated[Selection, Depends(_with_mission_as_stored)]


def with_default_hours(request: Request, chosen: Selection, hours: int) -> Selection:
    """Extend a selection back to `hours`, unless the request gives its own range."""
    if request.query_params.keys() & {"start", "last"}:
        return chosen
    from_ns, to_ns = chosen.asked
    return replace(chosen, asked=Span(min(from_ns, to_ns - hours * HOUR_NS), to_ns))


def _day_range(request: Request, database: Db, typed: TypedRange) -> Selection:
    return _with_mission_as_stored(database, with_default_hours(request, typed, 24))


DayRange = Annotated[Selection, Depends(_day_range)]


def range_values(chosen: Selection, names: list[str]) -> dict[str, Any]:
    """Return the template values for a page with a range, whose links keep the selection."""
    from_ns, to_ns = chosen.span
    filters = {"node": names, "mission": chosen.mission or [], "protocol": chosen.protocol or []}
    times = {
        "start": formatting.clock(from_ns, FORM_TIME),
        "end": formatting.clock(to_ns, FORM_TIME),
    }
    return {
        "chosen": chosen,
        "names": names,
        "live": to_ns >= chosen.now_ns,
        "filters": urlencode(filters, doseq=True),
        "selection": urlencode(times | filters, doseq=True),
        "export": urlencode({"from_ns": from_ns, "to_ns": to_ns} | filters, doseq=True),
    }
