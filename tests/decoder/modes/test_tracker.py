import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from coherer_bench.modes.encoding import cpr_bits
from coherer_decoder.modes import tracker as tracking
from coherer_decoder.modes.cpr import Encoded, Point, distance_nm, longitude_zones, point_of

HOME = Point(52.3, 4.7)


class Tracker:
    def __init__(self, receiver):
        self.tracks, self.receiver = tracking.new_tracks(), point_of(receiver)


def locate(tracker, point, odd, at_s=0.0, feet=30_000.0, surface=False, key=1):
    bits = cpr_bits(*point, odd, 90 if surface else 360)
    code = Encoded(odd, int(bits[2:19], 2) / 2**17, int(bits[19:], 2) / 2**17, surface)
    tracks = tracker.tracks
    track = tracks.rows[tracking.claim_track(tracks.index, tracks.rows, key)]
    found = tracking.locate(track, code, feet, float(at_s), tracker.receiver)
    return None if math.isnan(found.lat) else found


@given(st.floats(-89, 89), st.floats(-180, 180), st.integers(0, 1), st.booleans())
def test_a_pair_gives_the_position_anywhere_on_earth(lat, lon, odd, surface):
    assume(longitude_zones(lat - 1e-4) == longitude_zones(lat + 1e-4))
    tracker, point = Tracker(Point(lat + 0.9, lon - 0.9) if surface else None), Point(lat, lon)
    locate(tracker, point, 1 - odd, surface=surface)
    # A surface message alone may have been placed in the next zone.
    tracker.tracks.rows["fix"]["at_s"] = math.nan
    assert distance_nm(locate(tracker, point, odd, surface=surface), point) < 0.01


def test_one_message_or_a_stale_pair_is_not_enough_without_a_receiver():
    tracker = Tracker(None)
    assert locate(tracker, HOME, 0) is None
    assert locate(tracker, HOME, 1, at_s=11) is None
    assert locate(tracker, HOME, 0, at_s=12) == pytest.approx(HOME, abs=1e-4)
    assert locate(tracker, HOME, 0, at_s=40) == pytest.approx(HOME, abs=1e-4)


def test_the_receiver_places_one_message_only_where_no_other_zone_could_be_heard():
    near, far = Point(52.8, 4.0), Point(56.0, 4.7)
    assert locate(Tracker(HOME), near, 0) == pytest.approx(near, abs=1e-4)
    assert locate(Tracker(HOME), far, 0) is None
    assert locate(Tracker(HOME), near, 1, surface=True) == pytest.approx(near, abs=1e-4)


def test_an_impossible_jump_is_withheld_and_the_track_goes_on():
    tracker = Tracker(None)
    points = [HOME, HOME, Point(52.8, 4.7), HOME, HOME]
    found = [locate(tracker, point, n % 2, at_s=n) for n, point in enumerate(points)]
    assert [point is not None for point in found] == [False, True, False, True, True]


def test_a_wrong_fix_gives_way_to_positions_that_agree():
    tracker, elsewhere = Tracker(None), Point(40.0, -3.0)
    found = [locate(tracker, HOME if n < 2 else elsewhere, n % 2, at_s=n) for n in range(9)]
    assert found[-1] == pytest.approx(elsewhere, abs=1e-4)


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(tracking, "MAX_TRACKS", 5)
    tracker = Tracker(None)
    for key in range(20):
        locate(tracker, HOME, 0, key=key)
    assert tracker.tracks.index["key"][tracker.tracks.in_use()].tolist() == [15, 16, 17, 18, 19]


def flown(tracker, points, surface=False, step_s=0.5):
    """Return for each message whether its position is right, or None if it is withheld."""
    found = (locate(tracker, p, n % 2, n * step_s, surface=surface) for n, p in enumerate(points))
    return [at and distance_nm(at, p) < 0.01 for at, p in zip(found, points, strict=True)]


@pytest.mark.parametrize(("north_nm", "surface"), [(57, True), (-70, True), (324, False)])
def test_pairs_overturn_a_first_position_that_the_receiver_put_in_the_wrong_zone(north_nm, surface):
    found = flown(Tracker(HOME), [Point(HOME.lat + north_nm / 60, HOME.lon)] * 10, surface)
    assert found == [False, None, None] + [True] * 7


@given(st.floats(-3, 3), st.floats(-3, 3), st.integers(0, 5), st.booleans(), st.booleans())
def test_one_wrong_message_does_not_stick(north, east, when, surface, has_receiver):
    points = [HOME] * 14
    points[when] = Point(HOME.lat + north, HOME.lon + east)
    found = flown(Tracker(HOME if has_receiver or surface else None), points, surface)
    assert found[when + 6 :] == [True] * (8 - when)


def test_a_pair_whose_messages_disagree_gives_no_first_position():
    assert flown(Tracker(None), [Point(HOME.lat + 0.15, HOME.lon), HOME, HOME]) == [
        None,
        None,
        True,
    ]


@pytest.mark.parametrize("surface", [False, True])
@pytest.mark.parametrize(
    ("lat", "lon"), [(0, 0), (48, 180), (-30, -90), (51.893425, 4), (-10.470471, 30), (87, 10)]
)
def test_a_track_crosses_the_edges_of_zones(lat, lon, surface):
    points = [Point(lat + n * 2e-4, (lon + n * 2e-4 + 180) % 360 - 180) for n in range(-10, 11)]
    receiver = Point(lat - 0.1, lon - 0.1) if surface else None
    assert flown(Tracker(receiver), points, surface)[1:] == [True] * 20


def test_a_landing_a_stop_and_a_take_off_need_no_receiver():
    tracker = Tracker(None)
    times = [(0, False), (1, False), (2, True), (3, True), (900, True), (905, True), (906, False)]
    found = [locate(tracker, HOME, n % 2, at_s, surface=on) for n, (at_s, on) in enumerate(times)]
    assert [n for n, point in enumerate(found) if point is None] == [0, 4]
    assert max(distance_nm(point, HOME) for point in found if point) < 0.01
