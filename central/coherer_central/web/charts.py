"""The geometry of the pages' charts, which templates draw as SVG."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

WIDTH, HEIGHT = 440, 130
MAP_WIDTH, MAP_HEIGHT, MAP_MARGIN = 900, 380, 30


class Line(NamedTuple):
    label: str
    style: str
    path: str


class Chart(NamedTuple):
    title: str
    lines: list[Line]
    top: str
    first: str
    last: str


def clock(at_ns: int, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromtimestamp(at_ns // 10**9, UTC).strftime(form)


def _round_up(value: float) -> float:
    unit = 10 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 1.5, 2, 3, 5, 8, 10) if step * unit >= value)


def steps(
    title: str,
    times_ns: Sequence[int],
    bucket_s: int,
    span: tuple[int, int],
    *lines: tuple[str, str, Sequence[float]],
) -> Chart:
    """A level step for each bucket. Where a node reported nothing, nothing is drawn."""
    top = _round_up(max((max(values, default=0) for _, _, values in lines), default=0) or 1)
    bucket_ns, (from_ns, to_ns) = bucket_s * 10**9, span

    def x(at_ns: int) -> float:
        return min(max(WIDTH * (at_ns - from_ns) / (to_ns - from_ns), 0), WIDTH)

    drawn = []
    for label, style, values in lines:
        path, end_ns = "", -2 * bucket_ns
        for at_ns, value in zip(times_ns, values, strict=True):
            # Reports drift against the buckets, so one empty bucket is no break.
            move = "L" if at_ns - end_ns <= (bucket_ns if bucket_s <= 5 else 0) else "M"
            end_ns = at_ns + bucket_ns
            path += f"{move}{x(at_ns):.1f} {HEIGHT * (1 - value / top):.1f}H{x(end_ns):.1f}"
        drawn.append(Line(label, style, path))
    form = "%H:%M:%S" if to_ns - from_ns < 86_400 * 10**9 else "%d %b %H:%M"
    return Chart(title, drawn, f"{top:,g}", clock(from_ns, form), clock(to_ns, form))


def node_charts(
    series: dict[str, Any], span: tuple[int, int], marks: tuple[float, float]
) -> list[Chart]:
    buckets = series["buckets"]

    def peak(name: str, scale: float = 1) -> list[float]:
        return [bucket[name] * scale for bucket in buckets]

    def rate(name: str) -> list[float]:
        return [bucket[name] / max(bucket["seconds"], 1) for bucket in buckets]

    axes = [bucket["at_ns"] for bucket in buckets], series["bucket_s"], span
    return [
        steps(
            "Messages a second",
            *axes,
            ("heard", "good", rate("messages")),
            ("lost, estimated", "bad", rate("estimated_messages_lost")),
        ),
        steps(
            "Frames a second",
            *axes,
            ("produced", "plain", rate("produced")),
            ("decoded", "good", rate("decoded")),
            ("dropped", "bad", rate("dropped")),
        ),
        steps(
            "Queue depth at its peak, in frames",
            *axes,
            ("depth", "plain", peak("depth_frames")),
            ("high water", "bad mark", peak("capacity_frames", marks[1])),
            ("low water", "good mark", peak("capacity_frames", marks[0])),
        ),
        steps(
            "Backlog at its peak, in MB",
            *axes,
            ("spill", "warn", peak("spill_bytes", 1e-6)),
            ("outbox", "plain", peak("outbox_bytes", 1e-6)),
        ),
        steps("Blind time, in seconds", *axes, ("blind", "bad", peak("blind_seconds"))),
    ]


def track_map(track: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The track on a plane that is true to scale at its middle, with north up."""
    squeeze = math.cos(math.radians(track[len(track) // 2]["lat"]))
    east = [((point["lon"] - track[0]["lon"] + 180) % 360 - 180) * squeeze for point in track]
    south = [-point["lat"] for point in track]
    scale = min(
        (size - 2 * MAP_MARGIN) / max(max(values) - min(values), 0.02)
        for size, values in ((MAP_WIDTH, east), (MAP_HEIGHT, south))
    )
    xs, ys = (
        [round(size / 2 + scale * (value - middle), 1) for value in values]
        for size, values, middle in (
            (MAP_WIDTH, east, (max(east) + min(east)) / 2),
            (MAP_HEIGHT, south, (max(south) + min(south)) / 2),
        )
    )
    paths = dict.fromkeys(("heard", "thinned", "lost", "silent"), "")
    for n in range(1, len(track)):
        paths[track[n]["since_last"] or "heard"] += f"M{xs[n - 1]} {ys[n - 1]}L{xs[n]} {ys[n]}"
    bar_km = _round_up(100 / scale * 111.2)
    return {
        "paths": paths,
        "points": list(zip(xs, ys, strict=True)),
        "bar_km": bar_km,
        "bar": bar_km / 111.2 * scale,
    }
