import math
import xml.etree.ElementTree as ET

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coherer_central.history.timeline import State
from coherer_central.web import charts, maps
from coherer_core.records.gaps import MAX_AMOUNT
from tests.support.servers import SECOND

# leather warns of a point that lies outside its scale.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def corners(path):
    numbers = [float(word) for word in path.get("d").split() if word not in "ML"]
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def steps(values_by_second):
    buckets = [{"at_ns": s * SECOND, "to_ns": (s + 1) * SECOND} for s in values_by_second]
    series = {"from_ns": 0, "to_ns": 8 * SECOND, "buckets": buckets}
    line = charts.Line("", "good", list(values_by_second.values()))
    return ET.fromstring(charts.step_chart("", series, line).svg)


def test_a_line_breaks_where_a_bucket_or_its_value_is_missing():
    paths = [corners(path) for path in steps({0: 4, 1: 4, 2: 0, 3: None, 4: 2, 7: 2}).iter("path")]
    width, height = paths[-1][-1][0], paths[0][-1][1]
    assert [
        [(round(8 * x / width), round(4 - 4 * y / height)) for x, y in path] for path in paths
    ] == [[(0, 4), (2, 4), (2, 0), (3, 0)], [(4, 2), (5, 2)], [(7, 2), (8, 2)]]


def test_a_chart_of_nothing_has_its_axes_and_the_range_that_was_asked_for():
    drawn = steps({})
    assert drawn.find(".//path") is None
    # style.css finds the labels by this order.
    labels = [text.text for text in drawn.iterfind(".//g[@class='axis bottom']//text")]
    assert labels == ["00:00:02", "00:00:04", "00:00:06", "00:00:08 UTC", "00:00:00"]


@settings(deadline=None)
@given(st.floats(0, MAX_AMOUNT))
def test_any_amount_fits_in_its_chart(value):
    (path,) = steps({0: value}).iter("path")
    assert all(0 <= y <= charts.HEIGHT for _, y in corners(path))


def test_each_band_of_snr_has_its_count():
    drawn = ET.fromstring(charts.by_snr([0, 1200, 600]))
    texts = [(text.get("x"), text.text) for text in drawn.iter("text")]
    assert [text for _, text in texts] == ["under 3", "3\N{EN DASH}6", "6+", "0", "1,200", "600"]
    assert [x for x, _ in texts[:3]] == [x for x, _ in texts[3:]]


def test_a_brief_stretch_is_seen_and_its_cause_stays_text():
    markup = '</title><img src=x>"&'
    stretches = [
        {"from_ns": 0, "to_ns": 10**6 * SECOND, "state": State.HEARD, "cause": ""},
        {"from_ns": 10**6 * SECOND, "to_ns": 10**15 + SECOND, "state": State.LOST, "cause": markup},
    ]
    drawn = ET.fromstring(maps.timeline([stretch | {"usual": False} for stretch in stretches]))
    _, lost = drawn.iter("path")
    assert lost.findtext("title").endswith(f"lost, {markup}")
    assert [x for x, _ in corners(lost)] == pytest.approx([898.5, 898.5, 900, 900])


@settings(deadline=None)
@given(st.floats(0.002, 40), st.floats(0.002, 80), st.floats(-180, 180))
def test_a_track_is_true_to_scale_with_north_up(north_deg, east_deg, lon):
    places = (-north_deg, lon), (0, lon), (0, (lon + east_deg + 180) % 360 - 180)
    track = [
        {"at_ns": n * SECOND, "lat": lat, "lon": lon, "altitude_ft": None, "since_last": ""}
        for n, (lat, lon) in enumerate(places)
    ]
    (path,) = ET.fromstring(maps.track_map(track, []).svg).iter("path")
    (x0, y0), _, (x1, y1) = corners(path)
    assert math.atan2(y0 - y1, x1 - x0) == pytest.approx(math.atan2(north_deg, east_deg), abs=0.01)
