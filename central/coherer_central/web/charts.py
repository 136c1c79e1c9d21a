"""Chart a node's figures over time, and its dropped frames by SNR."""

import itertools
import xml.etree.ElementTree as ET
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import leather
from markupsafe import Markup

from coherer_central.formatting import duration, interval
from coherer_central.web import drawing
from coherer_central.web.drawing import Mark, TimeAxis
from coherer_core.records.gaps import SNR_BAND_DB

WIDTH, HEIGHT = 460, 150
BANDS_WIDTH = 500  # room for counts of seven digits


class Line(NamedTuple):
    label: str
    style: str
    values: Sequence[float | None]  # one for each bucket


class Chart(NamedTuple):
    title: str
    lines: Sequence[Line]
    svg: Markup


def _line_segments(line: Line, buckets: Sequence[dict[str, Any]], time: TimeAxis) -> Iterator[Mark]:
    """Yield a mark for each run of adjoining buckets that have values."""
    points: list[tuple[float, float]] = []
    for bucket, value in zip(buckets, line.values, strict=True):
        if value is not None:
            start, end = (time.share(bucket["at_ns"]), value), (time.share(bucket["to_ns"]), value)
            if points and points[-1][0] != start[0]:
                yield Mark(line.style, points)
                points = []
            if points and points[-1] == start:
                points[-1] = end
            else:
                points += [start, end]
    if points:
        yield Mark(line.style, points)


def step_chart(title: str, series: dict[str, Any], *lines: Line) -> Chart:
    """Draw a level step for each bucket, and nothing where the node reported nothing."""
    time = TimeAxis(series["from_ns"], series["to_ns"])
    chart = time.chart()
    chart.add_y_scale(0, max((value or 0 for line in lines for value in line.values), default=0))
    chart.set_y_axis(drawing.number_axis())
    marks = [mark for line in lines for mark in _line_segments(line, series["buckets"], time)]
    drawing.add_marks(chart, leather.Line(), marks)
    return Chart(title, lines, drawing.inline(drawing.layout(chart, WIDTH, HEIGHT), title, "steps"))


def by_snr(counts: Sequence[int]) -> Markup:
    """Draw a column for each band of SNR, with its count above it."""
    edges_db = [SNR_BAND_DB * n for n in range(1, len(counts))]
    bands = [f"{low}\N{EN DASH}{high}" for low, high in itertools.pairwise(edges_db)]
    bands = [f"under {edges_db[0]}", *bands, f"{edges_db[-1]}+"]
    chart = leather.Chart()
    chart.set_y_axis(drawing.NoAxis())
    chart.add_y_scale(0, max(counts))
    chart.add_columns(list(zip(bands, counts, strict=True)), fill_color="currentColor")
    svg = drawing.layout(chart, BANDS_WIDTH, HEIGHT)
    (columns,) = svg.iterfind(".//g[@class='series columns']")
    for column, tick, count in zip(list(columns), svg.findall(".//text"), counts, strict=True):
        place = {"x": tick.attrib["x"], "y": column.attrib["y"], "dy": "-.4em"}
        ET.SubElement(columns, "text", place).text = f"{count:,.0f}"
    return drawing.inline(svg, "Frames dropped by SNR", "bands bad")


def node_charts(series: dict[str, Any], water_marks: tuple[float, float]) -> list[Chart]:
    """Return a node's charts. `water_marks` are low and high water, as shares of the capacity."""
    buckets = series["buckets"]
    # Several streams run at once, so their seconds can add up to more than the bucket's.
    ran_s = [min(b["seconds"], (b["to_ns"] - b["at_ns"]) * 1e-9) for b in buckets]

    def peak(label: str, style: str, name: str, scale: float = 1) -> Line:
        peaks = [b[name] * scale if b["capacity_frames"] else None for b in buckets]
        return Line(label, style, peaks)

    def rate(label: str, style: str, name: str) -> Line:
        rates = [
            b[name] / max(seconds, 1) if seconds or b[name] else None
            for b, seconds in zip(buckets, ran_s, strict=True)
        ]
        return Line(f"{sum(b[name] for b in buckets):,.0f} {label}", style, rates)

    whole = series["total"]
    limits = whole["estimated_messages_lost_interval"]
    lost = f"lost, estimated ({interval(limits)})" if any(limits) else "lost, estimated"
    forgone = rate("forgone by auto", "plain", "estimated_messages_forgone")
    blind_s = [bucket["blind_seconds"] for bucket in buckets]
    return [
        step_chart(
            "Messages a second",
            series,
            rate("heard", "good", "messages"),
            *[forgone] * bool(whole["estimated_messages_forgone"]),
            rate(lost, "bad", "estimated_messages_lost"),
        ),
        step_chart(
            "Frames a second",
            series,
            rate("produced", "plain", "produced"),
            rate("decoded", "good", "decoded"),
            rate("dropped", "bad", "dropped"),
        ),
        step_chart(
            "Queue depth at its peak, in frames",
            series,
            peak("depth", "plain", "depth_frames"),
            peak("high water", "bad mark", "capacity_frames", water_marks[1]),
            peak("low water", "good mark", "capacity_frames", water_marks[0]),
        ),
        step_chart(
            "Backlog at its peak, in MB",
            series,
            peak("spill", "warn", "spill_bytes", 1e-6),
            peak("outbox", "plain", "outbox_bytes", 1e-6),
        ),
        step_chart(
            f"Blind seconds in each {duration(series['bucket_s'])}",
            series,
            Line(f"{duration(sum(blind_s))} blind", "bad", blind_s),
        ),
    ]
