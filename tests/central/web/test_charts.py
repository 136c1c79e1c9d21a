"""The descriptions of central's charts and maps."""

import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coherer_central.geodesy import destination, distance_and_bearing
from coherer_central.history.timeline import State
from coherer_central.history.trends import Sums, Trend
from coherer_central.web import charts, maps
from coherer_core.browser.plots import Plot
from tests.support.browser import MARKUP
from tests.support.servers import SECOND


def content_of(element):
    return json.loads(html.unescape(re.fullmatch(r"<[\w-]+ \w+='([^'<]*)'></[\w-]+>", element)[1]))


def bucket(at_s, low=0, high=0, **lost):
    times = {"at_ns": at_s * SECOND, "to_ns": (at_s + 10) * SECOND}
    return times | {"lost_by_reason": lost, "estimated_messages_lost_interval": [low, high]}


def test_losses_are_stacked_by_cause_as_rates_with_the_interval_of_their_sum():
    buckets = [bucket(0, 100, 160, snr=30, effort=100), bucket(10), bucket(30, 40, 60, snr=50)]
    series = {"from_ns": 0, "to_ns": 40 * SECOND, "buckets": buckets}
    plot = charts.losses(series, 35 * SECOND, [])  # Only half of the last bucket has passed.
    assert (plot.x, plot.x_ends, plot.x_range) == ([0, 10, 30], [10, 20, 40], (0, 40))
    assert [(s.label, s.kind, s.values, s.highs, s.note) for s in plot.series] == [
        ("effort", "stacked", [10, 0, 0], (), "100"),
        ("snr", "stacked", [3, 0, 10], (), "80"),
        ("95% interval", "band", [10, 0, 8], [16, 0, 12], ""),
    ]


def test_each_band_of_snr_has_its_count():
    plot = charts.by_snr([0, 1200, 600])
    assert (plot.x, plot.x_ends, plot.series[0].values) == ([0, 3, 6], [3, 6, 9], [0, 1200, 600])


@given(st.text())
def test_any_text_stays_inside_its_attribute(text):
    assert content_of(Plot(text).__html__()) == {"title": text}


def test_a_sparkline_puts_the_loss_on_top_and_leaves_out_time_with_no_listening():
    steps = {0: Sums(10, 100, 0), 0.25: Sums(5, 25, 75), 0.5: Sums(0, 0, 0)}
    assert re.findall(r'class="(\w+)" d="(.*?)"', charts.sparkline(Trend(0.25, steps))) == [
        ("lost", "M0.0 100V50h25.0V100zM25.0 100V0h25.0V100z"),
        ("heard", "M0.0 100V50h25.0V100zM25.0 100V75h25.0V100z"),
    ]


def stretch(from_s, to_s, state, cause=""):
    times = {"from_ns": from_s * SECOND, "to_ns": to_s * SECOND}
    return times | {"state": state, "cause": cause, "usual": False}


def test_a_brief_stretch_is_drawn_over_a_long_one():
    stretches = [stretch(0, 5, State.LOST, MARKUP), stretch(5, 900, State.SILENT)]
    stretches.append(stretch(900, 905, State.HEARD))
    plot = charts.timeline({"timeline": stretches, "losses": [], "position_gaps": []})
    assert [shade.label for shade in plot.shades] == ["heard", "silent", "lost"]
    assert plot.shades[-1].text == f"lost for 5 s: {MARKUP}"


def test_a_gap_in_a_track_is_divided_among_its_states_and_crosses_the_date_line():
    track = [
        {"at_ns": at_s * SECOND, "lat": lat, "lon": lon, "altitude_ft": None, "since_last": since}
        for at_s, lat, lon, since in ((0, 0, 178, ""), (10, 1, 179, ""), (50, 5, -177, "lost"))
    ]
    timeline = [
        stretch(0, 10, State.HEARD),
        stretch(10, 20, State.LOST),
        stretch(20, 50, State.BLIND),
    ]
    found = {"target": "t", "protocol": "p", "name": "", "details": {}}
    picture = content_of(maps.track_map(found | {"track": track, "timeline": timeline}, 0))
    assert [(line["colour"], line["dashed"], line["points"]) for line in picture["lines"]] == [
        ("good", False, [[0, 178], [1, 179]]),
        ("bad", True, [[1, 179], [2, 180]]),
        ("blind", True, [[2, 180], [5, 183]]),
    ]
    assert picture["targets"][0]["course_deg"] == 45


@settings(deadline=None)
@given(st.floats(-80, 80), st.floats(-180, 180), st.floats(1, 359), st.floats(5, 400))
def test_an_outline_s_point_lies_at_its_range_and_bearing(lat, lon, bearing_deg, range_nm):
    measured = distance_and_bearing(lat, lon, *destination(lat, lon, bearing_deg, range_nm))
    assert measured == pytest.approx((range_nm, bearing_deg), abs=0.1)
