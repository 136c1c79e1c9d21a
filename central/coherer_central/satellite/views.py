"""The pass report's pages, API and exports, which `VIEWS` adds to central."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import StreamingResponse

from coherer_central.history.selection import Selection
from coherer_central.satellite import packets, passes
from coherer_central.satellite.losses import NOT_REPORTED, UNDECIDED
from coherer_central.satellite.stations import Stations
from coherer_central.satellite.tallied import PASS_GAP_NS
from coherer_central.storage.database import Database
from coherer_central.web import guards, ignored
from coherer_central.web.api import Json, download
from coherer_central.web.charts import HUES
from coherer_central.web.guards import Chosen, Db
from coherer_central.web.pages.rendering import page, page_router
from coherer_central.web.pages.scope import DayScope
from coherer_central.web.views import Views
from coherer_core.browser.plots import Plot, Series
from coherer_core.buckets import Span

MAX_DOTS = 1500  # for one station in one chart; more are thinned, to keep the page small

router = APIRouter(dependencies=[Depends(guards.operator)], route_class=ignored.WarningRoute)
pages = page_router()

VIEWS = Views(
    routers=[router, pages],
    links={"Passes": "/passes"},
    templates=Path(__file__).with_name("templates"),
    routine_events=True,  # the receiver gains and loses lock in every pass
)


def _warn_if_protocol_given(request: Request) -> None:
    ignored.unused(request, ["protocol"], "only satellites have passes")


def _last_pass(database: Database, chosen: Selection, satellite: str) -> Json:
    if found := passes.last_pass(database, chosen, satellite):
        return found
    raise HTTPException(404, f"nothing of {satellite!r} was heard or lost in this period")


@router.get("/api/v1/passes")
def list_passes(
    request: Request, database: Db, chosen: Chosen, satellite: str | None = None
) -> Json:
    """List the packets heard, lost and recovered, for each satellite, pass and station.

    A pass's `frames` counts each transmission once, and `names` has the stations' names for the
    satellite. `more_stations` counts the stations that are left out, which have no record of it.
    Each station has these figures:

    - `heard` counts its packets, of which `recovered` came from its spill and `not_at_central`
      have not reached central. `only_here` were heard by no other station, and `only_elsewhere`
      only by others. `listed` says whether the station has any record of the satellite.
    - `estimated_messages_lost` estimates the packets that overload cost it, with an interval at
      95%. The estimate or the interval's upper end is null if it is unknown, and `cannot_tell`
      says why. `messages_lost` is the part that was lost on the satellite's own channel.
    - `frames_dropped_at_least` counts the dropped frames whose chance of a packet was at least a
      half. `node_messages_missed` and `node_frames_undecided` are for all its satellites.
    - `listening_s`, `blind_seconds`, `off_seconds`, `unreported_seconds` and
      `other_mission_seconds` add up to the time from `accounted_from_ns` to `accounted_to_ns`.
      That time is the pass, or its whole hours once the pass is 3 days old.
    """
    _warn_if_protocol_given(request)
    return passes.report(database, chosen, satellite)


@router.get("/api/v1/passes/{satellite:path}")
def one_pass(request: Request, satellite: str, database: Db, chosen: Chosen) -> Json:
    """Return the whole of a satellite's last pass that touches a range, with its packets."""
    _warn_if_protocol_given(request)
    return _last_pass(database, chosen, satellite)


@router.get("/api/v1/frames.{kind}", response_class=StreamingResponse)
def export_frames(
    kind: Literal["csv", "kiss"], database: Db, chosen: Chosen, satellite: str | None = None,
    whole_pass: bool = False,
) -> StreamingResponse:  # fmt: skip
    """Export satellites' packets in a range, each once, however many stations heard it.

    With `whole_pass`, export all of the satellite's last pass that touches the range instead.
    """
    as_kiss, found = kind == "kiss", None
    if whole_pass:
        if satellite is None:
            raise HTTPException(400, "whole_pass needs a satellite")
        with database.reading() as db:
            stations = Stations(db, chosen)
        found = passes.whole_pass(database, stations, satellite)
    if found:
        chosen = replace(chosen, asked=found.span)
        parts = packets.file_parts(((found.name, each) for each in found.packets), as_kiss)
    else:  # Packets are kept for longer than passes are.
        parts = packets.export(database, chosen, satellite, as_kiss)
    media = "text/csv" if kind == "csv" else "application/octet-stream"
    return download(f"frames.{kind}", chosen, parts, media)


def _scatter_chart(title: str, found: Json, name: str, scale: float) -> Plot | None:
    """Plot one measurement of a pass's packets against time, or return None if none has it."""
    by_station = defaultdict(list)
    for packet in found["packets"]:
        for heard in packet["heard_by"]:
            if heard[name] is not None:
                by_station[heard["node"]].append((heard["at_ns"] / 1e9, scale * heard[name]))
    series = []
    for n, (station, dots) in enumerate(sorted(by_station.items())):
        times_s, values = zip(*sorted(dots)[:: len(dots) // MAX_DOTS + 1], strict=True)
        series.append(Series(station, HUES[n % len(HUES)], values, "dots", x=times_s))
    whole = found["from_ns"] / 1e9, found["to_ns"] / 1e9
    return Plot(title, series=series, x_range=whole, time="utc") if series else None


@pages.get("/passes")
def passes_page(request: Request, database: Db, scope: DayScope) -> Response:
    return page(request, "passes", scope=scope, **passes.report(database, scope.chosen))


@pages.get("/passes/{satellite:path}")
def pass_page(request: Request, satellite: str, database: Db, scope: DayScope) -> Response:
    found = _last_pass(database, scope.chosen, satellite)
    charts = [
        _scatter_chart("SNR, in dB", found, "snr_db", 1),
        _scatter_chart("Doppler shift and tuning error, in kHz", found, "offset_hz", 1e-3),
    ]
    # The page is live while the pass may grow, or while a station's records may extend it.
    may_grow = scope.chosen.now_ns < found["to_ns"] + PASS_GAP_NS or any(
        row["cannot_tell"] in (NOT_REPORTED, UNDECIDED) for row in found["stations"]
    )
    whole = replace(
        scope, chosen=replace(scope.chosen, asked=Span(found["from_ns"], found["to_ns"]))
    )
    return page(
        request, "pass", scope=scope, live=may_grow, charts=list(filter(None, charts)),
        api_query=whole.api_query, **found,
    )  # fmt: skip
