import pickle

import numpy as np
import pytest

from coherer_dsp.satellite.orbits import Orbit
from tests.support import orbits
from tests.support.orbits import EPOCH_S, PLACE


@pytest.mark.parametrize(
    ("orbits_a_day", "inclination_deg"), [(15.5, 51.6), (14.2, 98), (12.5, 82)]
)
def test_passes_and_doppler_agree_with_a_second_library(orbits_a_day, inclination_deg):
    elements = orbits.elements("A", 90001, 0, orbits_a_day, inclination_deg)
    orbit, days = Orbit(elements, PLACE), (EPOCH_S + 3000, EPOCH_S + 2 * 86_400)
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
    orbit = Orbit(orbits.elements("A"), PLACE)
    for days in (6, -20, 30):
        orbit.warn_if_stale(EPOCH_S + days * 86_400)
    [warning] = caplog.messages
    assert "of A are stale, being 20 days from 2026-02-09" in warning


def test_an_orbit_can_be_saved_in_a_checkpoint():
    orbit = Orbit(orbits.elements("A"), PLACE)
    seen = orbit.at(EPOCH_S + 100)
    assert pickle.loads(pickle.dumps(orbit)).at(EPOCH_S + 100) == seen
