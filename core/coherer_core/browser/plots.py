"""The description of a chart, which static/plot.js draws.

A colour is the name of a CSS variable without its dashes, such as "bad" in static/theme.css.
"""

import html
from collections.abc import Sequence
from typing import Literal

import msgspec


def element(tag: str, attribute: str, content: object) -> str:
    """Return the HTML of an element that has some content as JSON in one attribute."""
    text = html.escape(msgspec.json.encode(content).decode(), quote=False).replace("'", "&#39;")
    return f"<{tag} {attribute}='{text}'></{tag}>"


class Series(msgspec.Struct, omit_defaults=True):
    """One value for each x. None leaves a hole."""

    label: str
    colour: str
    values: Sequence[float | None]
    # Each "stacked" series is drawn on top of the earlier ones. A "band" is shaded up to `highs`.
    kind: Literal["line", "dashed", "area", "stacked", "band", "dots"] = "line"
    highs: Sequence[float | None] = ()
    x: Sequence[float] | None = None  # in rising order, if the series does not use the chart's
    note: str = ""  # follows the label in the key, such as a total


class Shade(msgspec.Struct, omit_defaults=True):
    """A rectangle behind the series, or a mark at one x if it has no width."""

    start: float
    end: float
    colour: str
    text: str  # shown while the pointer is over it
    label: str = ""  # names its colour in the key
    low: float = 0.0  # as a share of the chart's height
    high: float = 1.0


class Plot(msgspec.Struct, omit_defaults=True):
    """A chart. If it has `x_ends`, each value is a level step from its x to that end."""

    title: str
    x: Sequence[float] = ()
    series: Sequence[Series] = ()
    x_ends: Sequence[float] = ()
    shades: Sequence[Shade] = ()
    x_range: tuple[float, float] | None = None  # by default, that of the data
    y_range: tuple[float, float] | None = None  # by default, that of the data and 0
    time: Literal["utc", "local"] | None = None  # if x is in Unix seconds, the zone of its labels
    x_unit: str = ""
    unit: str = ""
    height_px: int = 170

    def __html__(self) -> str:
        """Return the chart's element. A template engine calls this in place of escaping."""
        return element("coherer-plot", "plot", self)
