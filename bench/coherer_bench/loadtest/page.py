"""Render a load test's report as one HTML page, which holds its charts and their library."""

from collections.abc import Callable, Sequence

import jinja2

from coherer_bench.loadtest import advice
from coherer_bench.loadtest.results import KeptMessages, Reading, Report
from coherer_core.browser.files import shared_files
from coherer_core.browser.plots import Plot, Series

MAX_LINE_POINTS = 600  # A line with more points is thinned, to keep the page small.
COLOURS = {
    "snr": "hue0", "drop-oldest": "hue1", "spill": "hue2", "throttle": "hue3",
    "drop-newest": "hue4", "decimate": "hue5",
}  # fmt: skip

Points = Sequence[tuple[float, float]]


def _thin(points: Points) -> Points:
    """Keep the highest point of each stretch, so that thinning hides no peak."""
    stride = len(points) // MAX_LINE_POINTS + 1
    stretches = (points[at : at + stride] for at in range(0, len(points), stride))
    return [max(stretch, key=lambda point: point[1]) for stretch in stretches]


def chart(title: str, x_unit: str, lines: dict[str, Points]) -> Plot:
    """Chart a line for each policy, or a dot for a policy with one point."""
    series = []
    for policy, points in lines.items():
        if points:
            xs, ys = zip(*_thin(sorted(points)), strict=True)
            series.append(Series(policy, COLOURS[policy], ys, "line" if xs[1:] else "dots", x=xs))
    return Plot(title, series=series, x_unit=x_unit)


def _target_shares(kept: KeptMessages) -> list[float]:
    """Return the share of each target's messages that was kept, highest first."""
    return sorted((min(n / offered, 1) for offered, n in kept.by_target.values()), reverse=True)


def render(report: Report) -> str:
    runs = report.runs

    def by_load(title: str, share: Callable[[KeptMessages], float]) -> Plot:
        lines: dict[str, Points] = {
            r.policy: [(k.load, 100 * share(k)) for k in r.kept] for r in runs
        }
        return chart(title, "times real time", lines)

    def by_time(title: str, read: Callable[[Reading], float | None]) -> Plot:
        lines: dict[str, Points] = {
            run.policy: [(m.at_s, y) for m in run.moments if (y := read(m)) is not None]
            for run in runs
        }
        return chart(title, "seconds", lines)

    def latency(index: int) -> Plot:
        title = f"Latency, {report.latency_percentiles[index]}th percentile, in ms"
        return by_time(title, lambda m: m.latency_ms[index] if m.latency_ms else None)

    ranked: dict[str, Points] = {
        run.policy: [(n, 100 * share) for n, share in enumerate(_target_shares(run.kept[-1]), 1)]
        for run in runs
    }
    kept = [
        by_load("Messages kept, in %", lambda k: k.share),
        by_load("Messages kept on time, in %", lambda k: k.live_share),
        by_load("Tracks kept, in %", lambda k: k.track_share),
        chart("Each target's messages kept at the peak, in %", "targets, best first", ranked),
    ]
    over_time = [
        by_time("Load, times real time", lambda m: m.load),
        by_time("Queue depth, in frames", lambda m: m.depth_frames),
        latency(0),
        latency(-1),
        by_time("Disk, in MB", lambda m: m.disk_bytes / 1e6),
        by_time("Recording missed by the DSP stage, in s", lambda m: m.blind_s),
    ]
    if not report.simulated_clock:
        over_time += [
            by_time("Memory (PSS), in MB", lambda m: m.memory_bytes / 1e6),
            by_time("Open files", lambda m: m.open_files),
        ]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        report=report,
        advice=advice,
        kept=kept,
        over_time=over_time,
        colours=COLOURS,
        shared=lambda path: shared_files()[path].read_text(encoding="utf-8"),
    )
