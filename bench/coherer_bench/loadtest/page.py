"""Render a load test's report as one HTML page, with inline SVG charts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jinja2
import leather

from coherer_bench.loadtest.advice import headline
from coherer_bench.loadtest.results import KeptMessages, Reading, Report
from coherer_central.web import drawing

WIDTH, HEIGHT = 470, 175
MAX_LINE_POINTS = 600  # A line with more points is thinned, to keep the page small.

Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    x_label: str
    svg: str


def _thin(points: Points) -> Points:
    """Keep the highest point of each stretch, so that thinning hides no peak."""
    stride = len(points) // MAX_LINE_POINTS + 1
    stretches = (points[at : at + stride] for at in range(0, len(points), stride))
    return [max(stretch, key=lambda point: point[1]) for stretch in stretches]


def chart(title: str, x_label: str, lines: dict[str, Points]) -> Chart:
    """Draw a line for each policy, on axes that include the origin."""
    figure = leather.Chart()
    all_points = [(0.0, 0.0), *(point for points in lines.values() for point in points)]
    xs, ys = zip(*all_points, strict=True)
    figure.add_x_scale(min(xs), max(xs))
    figure.add_y_scale(min(ys), max(ys))
    figure.set_x_axis(drawing.number_axis())
    figure.set_y_axis(drawing.number_axis())
    for policy, points in lines.items():
        shape = leather.Dots() if len(points) == 1 else leather.Line()
        marks = [drawing.Mark(policy, _thin(points), policy)] if points else []
        drawing.add_marks(figure, shape, marks)
    return Chart(
        title, x_label, drawing.inline(drawing.layout(figure, WIDTH, HEIGHT), title, "chart")
    )


def _target_shares(kept: KeptMessages) -> list[float]:
    """Return the share of each target's messages that was kept, highest first."""
    return sorted((min(n / offered, 1) for offered, n in kept.by_target.values()), reverse=True)


def render(report: Report) -> str:
    runs = report.runs

    def by_load(title: str, share: Callable[[KeptMessages], float]) -> Chart:
        lines: dict[str, Points] = {
            r.policy: [(k.load, 100 * share(k)) for k in r.kept] for r in runs
        }
        return chart(title, "load, times real time", lines)

    def by_time(title: str, read: Callable[[Reading], float | None]) -> Chart:
        lines: dict[str, Points] = {
            run.policy: [(m.at_s, y) for m in run.moments if (y := read(m)) is not None]
            for run in runs
        }
        return chart(title, "seconds", lines)

    def latency(index: int) -> Chart:
        title = f"Latency, {report.latency_percentiles[index]}th percentile, in ms"
        return by_time(title, lambda m: m.latency_ms[index] if m.latency_ms else None)

    ranked: dict[str, Points] = {
        run.policy: [(n, 100 * share) for n, share in enumerate(_target_shares(run.kept[-1]), 1)]
        for run in runs
    }
    kept = [
        by_load("Messages kept, in %", lambda k: k.share),
        by_load("Messages kept on time, in %", lambda k: k.live_share),
        by_load(
            "Targets that keep half their messages, in %",
            lambda k: sum(s >= 0.5 for s in _target_shares(k)) / max(len(k.by_target), 1),
        ),
        chart("Each target's messages kept at the peak, in %", "targets, best first", ranked),
    ]
    over_time = [
        by_time("Load, times real time", lambda m: m.load),
        by_time("Queue depth, in frames", lambda m: m.depth_frames),
        latency(0),
        latency(-1),
        by_time("Memory (PSS), in MB", lambda m: m.memory_bytes / 1e6),
        by_time("Disk, in MB", lambda m: m.disk_bytes / 1e6),
        by_time("Open files", lambda m: m.open_files),
        by_time("Recording missed by the DSP stage, in s", lambda m: m.blind_s),
    ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        report=report,
        headline=headline(report),
        kept=kept,
        over_time=over_time,
    )
