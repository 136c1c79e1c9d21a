"""Draw charts as inline SVG. leather makes the axes and shapes, and CSS colours them."""

import decimal
import xml.etree.ElementTree as ET
from collections.abc import Sequence
from typing import Any, NamedTuple

import leather
from markupsafe import Markup

from coherer_central.formatting import clock
from coherer_central.storage.tiers import DAY_NS

DIGITS = 5  # in a coordinate; leather computes in Decimal, and would write 28
LABEL_CHARS = 6  # the least room for a y label, so that the time axes of a page line up

# The page supplies the background, the legend and the margins.
leather.theme.background_color = "none"
leather.theme.legend_font_char_height = leather.theme.legend_gap = 0
leather.theme.margin = 0.0


class Mark(NamedTuple):
    """A line through some points, or a dot if there is only one."""

    style: str
    points: Sequence[tuple[float, float]]
    tooltip: str = ""


class NoAxis(leather.Axis):  # type: ignore[misc]
    """An axis that draws nothing and takes no room."""

    def estimate_label_margin(self, *_: Any) -> int:
        return 0

    def to_svg(self, *_: Any) -> ET.Element:
        return ET.Element("g")


class _Styled(leather.Shape):  # type: ignore[misc]
    """A wrapper for a leather shape, which gives each element its mark's class and tooltip."""

    def __init__(self, shape: leather.Shape, marks: Sequence[Mark]) -> None:
        self._shape, self._marks = shape, marks

    def validate_series(self, series: leather.Series) -> None:
        self._shape.validate_series(series)

    def legend_to_svg(self, *_: Any) -> list[Any]:
        return []

    def to_svg(self, *layout: Any) -> ET.Element:
        group: ET.Element = self._shape.to_svg(*layout)
        for element, mark in zip(group, self._marks, strict=True):
            for name in ("fill", "stroke", "stroke-width"):
                element.attrib.pop(name, None)
            element.set("class", mark.style)
            if mark.tooltip:
                ET.SubElement(element, "title").text = mark.tooltip
        return group


def add_marks(chart: leather.Chart, shape: leather.Shape, marks: Sequence[Mark]) -> None:
    # leather ends a line at None. It needs a number in each series, to tell the series' type.
    rows: list[tuple[float | None, float | None]] = [(0, None), (None, 0)]
    for mark in marks:
        rows += [*mark.points, (None, None)]
    chart.add_series(leather.Series(rows), _Styled(shape, marks))


def number_axis() -> leather.Axis:
    return leather.Axis(tick_formatter=lambda at, *_: f"{float(at):,.12g}".rjust(LABEL_CHARS))


class TimeAxis(NamedTuple):
    """A time axis that runs from 0 to 1, since leather's own time scale widens the range."""

    from_ns: int
    to_ns: int

    def share(self, at_ns: int) -> float:
        return (at_ns - self.from_ns) / (self.to_ns - self.from_ns)

    def chart(self) -> leather.Chart:
        range_ns = self.to_ns - self.from_ns
        form = "%H:%M:%S" if range_ns < DAY_NS else "%d %b %H:%M"

        def label(share: decimal.Decimal, *_: int) -> str:
            text = clock(self.from_ns + round(float(share) * range_ns), form)
            return f"{text} UTC" if share == 1 else text

        chart = leather.Chart()
        chart.add_x_scale(0, 1)
        chart.add_x_axis(tick_formatter=label)
        return chart


def layout(chart: leather.Chart, width: float, height: float) -> ET.Element:
    svg = ET.Element("svg", viewBox=f"0 0 {width:g} {height:g}", role="img")
    with decimal.localcontext(prec=DIGITS):
        svg.append(chart.to_svg_group(width, height))
    return svg


def inline(svg: ET.Element, label: str, style: str) -> Markup:
    """Return an SVG element as markup, which is safe since ElementTree escapes all text."""
    svg.attrib |= {"aria-label": label, "class": style}
    return Markup(ET.tostring(svg, encoding="unicode"))
