"""Describe the charts of central's pages, which the browser draws."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup

from coherer_central.formatting import duration, interval
from coherer_central.history.timeline import State
from coherer_central.history.trends import Trend
from coherer_core.browser.plots import Plot, Series, Shade
from coherer_core.records.gaps import SNR_BAND_DB

Row = dict[str, Any]

STEPS = 200  # in a chart over time, which is about one for every three pixels
DIGITS = 4  # significant, in a chart's values; more would only make the page larger
HUES = tuple(f"hue{n}" for n in range(6))  # the colours that tell stations apart
LOSS_COLOURS = "bad", "maybe", "blind", "hue3", "hue4", "hue5"  # for the causes, the worst first
STATE_COLOURS = {
    State.HEARD: "good", State.LOST: "bad", State.POSSIBLY_LOST: "maybe", State.BLIND: "blind",
    State.UNCOVERED: "void", State.SILENT: "hush",
}  # fmt: skip
GAP_ROW = 0.2  # the share of a timeline's height that marks the gaps in position


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.{DIGITS}g}")


def _over_time(
    title: str, series: Row, marks: Sequence[Shade], *lines: Series, **options: Any
) -> Plot:
    """Draw a level step for each bucket, and nothing where no node reported."""
    starts, ends = ([b[edge] // 10**9 for b in series["buckets"]] for edge in ("at_ns", "to_ns"))
    whole = series["from_ns"] / 1e9, series["to_ns"] / 1e9
    return Plot(title, starts, lines, ends, marks, whole, time="utc", **options)


def losses(series: Row, now_ns: int, marks: Sequence[Shade]) -> Plot:
    """Stack the messages lost in each second by their cause, with the interval of their sum."""
    buckets, by_reason = series["buckets"], Counter[str]()
    past_s = [max((min(b["to_ns"], now_ns) - b["at_ns"]) / 1e9, 1) for b in buckets]
    for bucket in buckets:
        by_reason.update(bucket["lost_by_reason"])

    def rates(counts: Iterator[float]) -> list[float | None]:
        return [_short(count / seconds) for count, seconds in zip(counts, past_s, strict=True)]

    stack = [
        Series(
            reason, LOSS_COLOURS[n % len(LOSS_COLOURS)],
            rates(b["lost_by_reason"].get(reason, 0) for b in buckets), "stacked",
            note=f"{lost:,.0f}",
        )
        for n, (reason, lost) in enumerate(by_reason.most_common())
    ]  # fmt: skip
    lows, highs = (rates(b["estimated_messages_lost_interval"][n] for b in buckets) for n in (0, 1))
    band = Series("95% interval", "dim", lows, "band", highs)
    lines = [*stack, band] if stack else [Series("none lost", "good", highs)]
    title = "Messages lost in each second, by cause"
    return _over_time(title, series, marks, *lines, unit="a second", height_px=220)


def by_snr(counts: Sequence[int]) -> Plot:
    """Draw a step for each band of SNR. The last band has all the stronger frames too."""
    edges_db = [SNR_BAND_DB * n for n in range(len(counts) + 1)]
    note = f"the last step is {edges_db[-2]} dB and over"
    dropped = Series("frames dropped", "bad", counts, "area", note=note)
    return Plot("By signal strength", edges_db[:-1], [dropped], edges_db[1:], x_unit="dB of SNR")


def node_charts(series: Row, water_marks: tuple[float, float], marks: list[Shade]) -> list[Plot]:
    """Return a node's charts. `water_marks` are low and high water, as shares of the capacity."""
    buckets, whole = series["buckets"], series["total"]
    # Several streams run at once, so their seconds can add up to more than the bucket's.
    ran_s = [min(b["seconds"], (b["to_ns"] - b["at_ns"]) * 1e-9) for b in buckets]

    def peak(label: str, colour: str, name: str, scale: float = 1, **options: Any) -> Series:
        peaks = [_short(b[name] * scale) if b["capacity_frames"] else None for b in buckets]
        return Series(label, colour, peaks, **options)

    def rate(label: str, colour: str, name: str, more: str = "") -> Series:
        rates = [
            _short(b[name] / max(seconds, 1)) if seconds or b[name] else None
            for b, seconds in zip(buckets, ran_s, strict=True)
        ]
        return Series(label, colour, rates, "area", note=f"{whole[name]:,.0f}{more}")

    def chart(title: str, *lines: Series) -> Plot:
        return _over_time(title, series, marks, *lines)

    limits = whole["estimated_messages_lost_interval"]
    forgone = rate("forgone by auto", "plain", "estimated_messages_forgone")
    blind_s = [bucket["blind_seconds"] for bucket in buckets]
    return [
        chart(
            "Messages a second",
            rate("heard", "good", "messages"),
            *[forgone] * bool(whole["estimated_messages_forgone"]),
            rate("lost", "bad", "estimated_messages_lost", f" ({interval(limits)})" * any(limits)),
        ),
        chart(
            "Frames a second",
            rate("produced", "plain", "produced"),
            rate("decoded", "good", "decoded"),
            rate("dropped", "bad", "dropped"),
        ),
        chart(
            "Most frames in the queue",
            peak("waiting", "plain", "depth_frames"),
            peak("high water", "bad", "capacity_frames", water_marks[1], kind="dashed"),
            peak("low water", "good", "capacity_frames", water_marks[0], kind="dashed"),
        ),
        chart(
            "Largest backlog, in MB",
            peak("spill", "warn", "spill_bytes", 1e-6),
            peak("outbox", "plain", "outbox_bytes", 1e-6),
        ),
        chart(
            f"Blind seconds in each {duration(series['bucket_s'])}",
            Series(
                "blind", "blind", list(map(_short, blind_s)), "area", note=duration(sum(blind_s))
            ),
        ),
    ]


def sparkline(trend: Trend) -> Markup:
    """Draw a column for each step, with the rate of messages lost on top of that of those heard."""
    rates = {
        at: (step.messages / seconds, (step.messages + step.lost) / seconds)
        for at, step in trend.steps.items()
        if (seconds := step.listening_s)
    }
    top, width = max((both for _, both in rates.values()), default=0) or 1, 100 * trend.step_share
    heard, both = (
        "".join(
            f"M{100 * at:.1f} 100V{100 - 100 * r[n] / top:.0f}h{width:.1f}V100z"
            for at, r in rates.items()
        )
        for n in (0, 1)
    )
    return Markup(
        '<svg class="sparkline" viewBox="0 0 100 100" preserveAspectRatio="none" '
        'aria-hidden="true"><path class="lost" d="{}"/><path class="heard" d="{}"/></svg>'
    ).format(both, heard)


def timeline_colour(stretch: Row) -> str:
    return "pale" if stretch["usual"] else STATE_COLOURS[stretch["state"]]


def timeline(found: Row) -> Plot | None:
    """Draw a bar for each stretch, with the share lost from its top and gaps in position below it.

    The briefest stretches are drawn last, so that none is hidden.
    """
    if not (stretches := found["timeline"]):
        return None

    def bar(row: Row, colour: str, text: str, label: str, low: float = 0, high: float = 1) -> Shade:
        low, high = (round(GAP_ROW + (1 - GAP_ROW) * edge, 3) for edge in (low, high))
        return Shade(row["from_ns"] / 1e9, row["to_ns"] / 1e9, colour, text, label, low, high)

    heard, others = list[Shade](), list[Shade]()
    for stretch in sorted(stretches, key=lambda s: s["from_ns"] - s["to_ns"]):
        state = "its usual pause" if stretch["usual"] else stretch["state"]
        lasted = f"{state} for {duration((stretch['to_ns'] - stretch['from_ns']) / 1e9)}"
        text = ": ".join(filter(None, (lasted, stretch["cause"])))
        is_background = stretch["state"] is State.HEARD or stretch["usual"]
        (heard if is_background else others).append(
            bar(stretch, timeline_colour(stretch), text, state)
        )
    for row in found["losses"]:
        top = 1.0
        for state, name in (
            (State.LOST, "share_lost"),
            (State.POSSIBLY_LOST, "share_possibly_lost"),
        ):
            if share := row[name]:
                text = f"{share:.0%} of its messages {state}"
                heard.append(bar(row, STATE_COLOURS[state], text, state, top - share, top))
                top -= share
    gaps = [
        Shade(
            gap["from_ns"] / 1e9,
            gap["to_ns"] / 1e9,
            "ink",
            "no position",
            "no position",
            0.04,
            GAP_ROW / 2,
        )
        for gap in found["position_gaps"]
    ]
    whole = stretches[0]["from_ns"] / 1e9, stretches[-1]["to_ns"] / 1e9
    return Plot("Timeline", shades=heard + others + gaps, x_range=whole, time="utc", height_px=100)


def range_by_bearing(nodes: Sequence[Row], colours: dict[str, str]) -> Plot | None:
    """Draw the farthest position in each sector, for the stations that have a colour."""
    lines = [
        Series(row["node"], colours[row["node"]], list(map(_short, row["range_by_bearing_nm"])))
        for row in nodes
        if row["node"] in colours
    ]
    if not lines:
        return None
    edges = [360 * n / len(lines[0].values) for n in range(len(lines[0].values) + 1)]
    return Plot(
        "Range by bearing, in NM", edges[:-1], lines, edges[1:], x_range=(0, 360),
        x_unit="degrees from north", unit="NM", height_px=330,
    )  # fmt: skip
