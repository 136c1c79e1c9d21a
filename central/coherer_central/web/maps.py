"""Draw a target's timeline, and the map of its track."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import leather
from markupsafe import Markup

from coherer_central.formatting import clock
from coherer_central.history.targets import during
from coherer_central.history.timeline import State
from coherer_central.web import drawing
from coherer_central.web.drawing import Mark, TimeAxis

WIDTH, TIMELINE_HEIGHT = 900, 54
NARROWEST_BAR = 1 / 600  # as a share of the timeline, so that a brief stretch can be seen
MAP_ASPECT = 2.4  # width to height, before the axes are rounded out to their ticks
KM_PER_DEGREE = 111.2
MAP_MARGIN = 1.1  # the map's size as a multiple of the track's
STILL_KM = 0.3  # a target that stays within this is moored or parked
STYLES = {state: state.name.lower() for state in State}

Point = tuple[float, float]


class Map(NamedTuple):
    svg: Markup
    thinned: bool
    still_m: int | None  # the track's extent, if the target stayed in one place


def style(stretch: dict[str, Any]) -> str:
    """Return the CSS class for a stretch of a timeline."""
    return "usual" if stretch["usual"] else STYLES[stretch["state"]]


def timeline(stretches: Sequence[dict[str, Any]]) -> Markup:
    """Draw a bar for each stretch. The briefest are widened, and drawn over the others."""
    time, bars = TimeAxis(stretches[0]["from_ns"], stretches[-1]["to_ns"]), []
    for stretch in sorted(stretches, key=lambda s: s["from_ns"] - s["to_ns"]):
        start = min(time.share(stretch["from_ns"]), 1 - NARROWEST_BAR)
        end = min(max(time.share(stretch["to_ns"]), start + NARROWEST_BAR), 1)
        what = ", ".join(filter(None, (stretch["state"], stretch["cause"])))
        tooltip = f"{clock(stretch['from_ns'])} to {clock(stretch['to_ns'])}: {what}"
        bars.append(Mark(style(stretch), [(start, 0), (start, 1), (end, 1), (end, 0)], tooltip))
    chart = time.chart()
    chart.set_y_axis(drawing.NoAxis())
    drawing.add_marks(chart, leather.Line(), bars)
    return drawing.inline(drawing.layout(chart, WIDTH, TIMELINE_HEIGHT), "Timeline", "timeline")


def _legs(
    track: Sequence[dict[str, Any]], points: Sequence[Point], stretches: list[dict[str, Any]]
) -> Iterator[tuple[str, Point, Point]]:
    """Yield the style and the ends of each straight piece of a track."""
    for (before, after), ((x0, y0), (x1, y1)) in zip(
        itertools.pairwise(track), itertools.pairwise(points), strict=True
    ):
        # A gap in the track is divided among the timeline's stretches, in proportion to their time.
        time = TimeAxis(before["at_ns"], after["at_ns"])
        gap = during(stretches, *time) if after["since_last"] not in ("", "thinned") else []
        if not gap:
            yield after["since_last"] or "heard", (x0, y0), (x1, y1)
        for stretch in gap:
            shares = max(time.share(stretch["from_ns"]), 0), min(time.share(stretch["to_ns"]), 1)
            start, end = ((x0 + at * (x1 - x0), y0 + at * (y1 - y0)) for at in shares)
            yield style(stretch), start, end


def _true_to_scale(xs: Sequence[float], ys: Sequence[float]) -> tuple[leather.Chart, float]:
    """Return a chart around the points, and the height at which its axes have the same scale."""
    height_km = MAP_MARGIN * max((max(xs) - min(xs)) / MAP_ASPECT, max(ys) - min(ys), STILL_KM)
    across, up = (
        leather.Linear((min(at) + max(at) - size) / 2, (min(at) + max(at) + size) / 2)
        for at, size in ((xs, MAP_ASPECT * height_km), (ys, height_km))
    )
    chart, axis = leather.Chart(), drawing.number_axis()
    chart.set_x_scale(across)
    chart.set_y_scale(up)
    chart.set_x_axis(axis)
    chart.set_y_axis(axis)
    across_km, up_km = (float(scale.ticks()[-1] - scale.ticks()[0]) for scale in (across, up))
    plot_width = WIDTH - axis.estimate_label_margin(up, "left")
    return chart, plot_width * up_km / across_km + axis.estimate_label_margin(across, "bottom")


def track_map(track: Sequence[dict[str, Any]], stretches: list[dict[str, Any]]) -> Map:
    """Draw a track in km east and north of its start, in an equirectangular projection."""
    first, cos_latitude = track[0], math.cos(math.radians(track[len(track) // 2]["lat"]))
    east = [
        ((p["lon"] - first["lon"] + 180) % 360 - 180) * cos_latitude * KM_PER_DEGREE for p in track
    ]
    north = [(p["lat"] - first["lat"]) * KM_PER_DEGREE for p in track]
    points, lines = list(zip(east, north, strict=True)), []
    for name, run in itertools.groupby(_legs(track, points, stretches), key=lambda leg: leg[0]):
        _, starts, ends = zip(*run, strict=True)
        lines.append(Mark(f"leg {name}", [starts[0], *ends]))
    dots = [
        Mark(
            "plain",
            [point],
            f"{clock(p['at_ns'])}: {p['lat']}, {p['lon']}, {p['altitude_ft'] or '?'} ft",
        )
        for p, point in zip(track, points, strict=True)
    ]
    chart, height = _true_to_scale(east, north)
    drawing.add_marks(chart, leather.Line(), lines)
    drawing.add_marks(chart, leather.Dots(radius=1.5), dots[:-1])
    drawing.add_marks(chart, leather.Dots(radius=6), dots[-1:])
    extent_km = math.hypot(max(east) - min(east), max(north) - min(north))
    return Map(
        drawing.inline(drawing.layout(chart, WIDTH, height), "Track", "track"),
        thinned=any(point["since_last"] == "thinned" for point in track[1:]),
        still_m=round(1000 * extent_km) if extent_km < STILL_KM else None,
    )
