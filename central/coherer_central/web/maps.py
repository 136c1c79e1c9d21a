"""Draw a target's timeline, and the map of its track."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import leather
from markupsafe import Markup

from coherer_central.formatting import clock
from coherer_central.history.timeline import State, during
from coherer_central.web import drawing
from coherer_central.web.drawing import Mark, TimeAxis

WIDTH, TIMELINE_HEIGHT = 900, 74
NARROWEST_BAR = 1 / 600  # as a share of the timeline, so that a brief stretch can be seen
GAP_ROW = -0.4, -0.1  # the bottom and top of the marks for gaps in position; a bar is from 0 to 1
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


def timeline(
    stretches: Sequence[dict[str, Any]],
    losses: Sequence[dict[str, Any]] = (),
    position_gaps: Sequence[dict[str, Any]] = (),
) -> Markup:
    """Draw a bar for each stretch, with the share lost from its top and gaps in position below it.

    The briefest stretches are widened, and drawn over the others.
    """
    time = TimeAxis(stretches[0]["from_ns"], stretches[-1]["to_ns"])

    def bar(row: dict[str, Any], name: str, what: str, bottom: float = 0, top: float = 1) -> Mark:
        start = min(time.share(row["from_ns"]), 1 - NARROWEST_BAR)
        end = min(max(time.share(row["to_ns"]), start + NARROWEST_BAR), 1)
        corners = [(start, bottom), (start, top), (end, top), (end, bottom)]
        return Mark(name, corners, f"{clock(row['from_ns'])} to {clock(row['to_ns'])}: {what}")

    heard, others = list[Mark](), list[Mark]()
    for stretch in sorted(stretches, key=lambda s: s["from_ns"] - s["to_ns"]):
        what = ", ".join(filter(None, (stretch["state"], stretch["cause"])))
        is_background = stretch["state"] is State.HEARD or stretch["usual"]
        (heard if is_background else others).append(bar(stretch, style(stretch), what))
    for row in losses:
        top = 1.0
        for state, share in (
            (State.LOST, row["share_lost"]),
            (State.POSSIBLY_LOST, row["share_possibly_lost"]),
        ):
            if share:
                what = f"heard, with {share:.0%} of its messages {state}"
                heard.append(bar(row, f"share {STYLES[state]}", what, top - share, top))
                top -= share
    bars = heard + others + [bar(gap, "gap", "no position", *GAP_ROW) for gap in position_gaps]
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
            yield f"{style(stretch)} dashed", start, end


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
