import math
import pickle

import numpy as np
import pytest
from skyfield.api import EarthSatellite, load, wgs84
from skyfield.nutationlib import iau2000b_radians

from coherer_dsp.satellite.orbits import Orbit
from tests.support import orbits
from tests.support.orbits import EPOCH_S, PLACE


@pytest.mark.parametrize(
    ("orbits_a_day", "inclination_deg"), [(15.5, 51.6), (14.2, 98), (12.5, 82)]
)
def test_passes_and_doppler_agree_with_a_second_library(orbits_a_day, inclination_deg):
    elements = orbits.elements("A", 90001, 0, orbits_a_day, inclination_deg)
    orbit, days = Orbit([elements.read()], PLACE), (EPOCH_S + 3000, EPOCH_S + 2 * 86_400)
    ours = [each for each in orbit.passes(*days) if each.rise_s > days[0]]
    assert len(ours) > 8
    assert np.array(ours) == pytest.approx(np.array(list(orbits.passes(elements, *days))), abs=2)
    for at_s in np.concatenate([np.linspace(each.rise_s, each.set_s, 9) for each in ours]):
        (elevation, azimuth, doppler_share), seen = orbits.sighting(elements, at_s), orbit.at(at_s)
        assert seen.elevation_deg == pytest.approx(elevation, abs=0.1)
        turn_deg = (seen.azimuth_deg - azimuth + 180) % 360 - 180
        assert abs(turn_deg * np.cos(np.radians(elevation))) < 0.1
        assert 437e6 * seen.doppler_share == pytest.approx(437e6 * doppler_share, abs=15)


def test_stale_elements_get_one_warning(caplog):
    orbit = Orbit([orbits.elements("A").read()], PLACE)
    for days in (6, -20, 30):
        orbit.warn_if_stale(EPOCH_S + days * 86_400)
    [warning] = caplog.messages
    assert "of A are stale, being 20 days from 2026-02-09" in warning


def test_an_orbit_can_be_saved_in_a_checkpoint():
    orbit = Orbit([orbits.elements("A").read()], PLACE)
    seen = orbit.at(EPOCH_S + 100)
    assert pickle.loads(pickle.dumps(orbit)).at(EPOCH_S + 100) == seen


KINDS = {  # orbits a day, inclination, eccentricity and argument of perigee
    "the space station": (15.5, 51.6, 0.0005, 40),
    "sun-synchronous": (14.8, 97.8, 0.01, 200),
    "medium, as IO-117": (6.42, 70.1, 0.001, 10),
    "elliptical, as AO-10": (2.0587, 26.0, 0.6, 130),
    "Molniya": (2.0061, 63.4, 0.74, 270),
    "transfer": (2.27, 7.0, 0.72, 180),
    "geostationary, as QO-100": (1.00271, 0.02, 0.0002, 0),
    "inclined and drifting": (0.98, 12.0, 0.002, 0),
}


def elevations_deg(own, place, times_s):
    """The elevations by skyfield, which has frames and time scales of its own."""
    days, seconds = np.divmod(times_s, 86_400)
    times = load.timescale().utc(1970, 1, 1 + days, 0, 0, seconds)
    times._nutation_angles_radians = iau2000b_radians(times)  # the quicker series
    satellite = EarthSatellite(own.first, own.second)
    return (satellite - wgs84.latlon(*place)).at(times).altaz()[0].degrees


@pytest.mark.parametrize("kind", KINDS)
def test_passes_hold_just_the_times_at_which_sampled_elevations_are_positive(kind):
    rng, shares_up = np.random.default_rng(3), []
    for latitude in (90, 78.2, 47.4, 0, -33.9, -85):
        own = orbits.elements("A", 90001, rng.uniform(0, 360), *KINDS[kind], drag=1e-5)
        place, from_s = (latitude, rng.uniform(-180, 180)), EPOCH_S + rng.uniform(-3e5, 3e5)
        times_s = from_s + np.arange(0, 86_401, 40)
        true_deg = elevations_deg(own, place, times_s)
        orbit, is_up = Orbit([own.read()], place), np.zeros(len(times_s), bool)
        for rise_s, peak_s, set_s in orbit.passes(times_s[0], times_s[-1]):
            is_up |= (during := (rise_s <= times_s) & (times_s <= set_s))
            assert orbit.at(peak_s).elevation_deg > true_deg[during].max(initial=0) - 0.02
            if ends_s := [at_s for at_s in (rise_s, set_s) if math.isfinite(at_s)]:
                assert elevations_deg(own, place, np.array(ends_s)) == pytest.approx(0, abs=0.01)
        is_clear = abs(true_deg) > 0.01
        assert (is_up == (true_deg > 0))[is_clear].all()
        shares_up.append(is_up.mean())
    assert max(shares_up) > 0
    if kind.startswith("geostationary"):
        assert set(shares_up) == {0, 1}


def test_a_short_dip_below_the_horizon_divides_the_passes_of_an_elliptical_orbit():
    own = orbits.elements("A", 90001, 180, *KINDS["elliptical, as AO-10"], drag=1e-5)
    times_s = EPOCH_S + 86_400 + np.arange(4 * 3600, 17 * 3600, 20)
    crossings_s = times_s[1:][np.diff(elevations_deg(own, PLACE, times_s) > 0)]
    found = np.array(list(Orbit([own.read()], PLACE).passes(times_s[0], times_s[-1])))
    assert len(found) == 2
    assert found[:, ::2].ravel() == pytest.approx(crossings_s, abs=25)


def test_a_grazing_pass_of_a_few_seconds_is_found():
    sets = [orbits.elements("A", inclination_deg=51.6).read()]
    seen_deg, unseen_deg, shortest_s = 60.0, 85.0, math.inf
    for _ in range(22):  # The station moves north to the edge of the satellite's reach.
        latitude = (seen_deg + unseen_deg) / 2
        if found := list(Orbit(sets, (latitude, 8)).passes(EPOCH_S, EPOCH_S + 86_400)):
            seen_deg, shortest_s = latitude, min(each.set_s - each.rise_s for each in found)
        else:
            unseen_deg = latitude
    assert 0 < shortest_s < 2


def test_a_pass_under_way_at_either_end_of_the_range_is_given_whole():
    orbit = Orbit([orbits.elements("A").read()], PLACE)
    first, second, *_ = orbit.passes(EPOCH_S, EPOCH_S + 86_400)
    found = list(orbit.passes(first.set_s - 1, second.rise_s + 1))
    assert np.array(found) == pytest.approx(np.array([first, second]), abs=0.1)
    assert not list(orbit.passes(first.set_s + 1, second.rise_s - 1))


def test_each_time_is_predicted_by_the_set_with_the_nearest_epoch(caplog):
    sets = [orbits.elements("A", later_days=days).read() for days in (30, 0, 60)]
    orbit = Orbit(sets, PLACE)
    for own in sets:
        times_s = own.epoch_s - 86_400, own.epoch_s + 86_400
        assert list(orbit.passes(*times_s)) == list(Orbit([own], PLACE).passes(*times_s))
        orbit.warn_if_stale(times_s[0])
    assert not caplog.messages


def test_a_decayed_satellite_never_comes_back(caplog):
    orbit = Orbit([orbits.elements("A", orbits_a_day=16.1, drag=5e-3).read()], PLACE)
    assert list(orbit.passes(EPOCH_S, EPOCH_S + 86_400))
    for days in (30, 100, 300, 1000, 10_000):
        assert math.isnan(orbit.at(at_s := EPOCH_S + days * 86_400).elevation_deg)
        assert not list(orbit.passes(at_s, at_s + 86_400))
    [warning] = caplog.messages
    assert "of A give no position on 2026-03-31" in warning
