from dataclasses import replace

import numpy as np
import pytest

from coherer_dsp.modes import cancellation, carrier, matched_filter
from tests.dsp.modes.test_demodulator import IDENTITY
from tests.support.signals import PERFECT, on_air

START_S = 20e-6


def power_left_db(rate_hz, faults, first_s=0.0, end_s=160e-6, late_s=0.0):
    """Subtract a burst far above the noise from a part of its samples. Return what is left."""
    first, end = round(first_s * rate_hz), round(end_s * rate_hz)
    samples = on_air([(START_S, IDENTITY, 60)], 160e-6, rate_hz, faults)[first:end]
    pulses, bits = np.zeros(240, np.float32), np.unpackbits(np.frombuffer(IDENTITY, np.uint8))
    matched_filter.expected_pulses(np.where(bits, 1e3, -1e3).astype(np.float32), pulses)
    i, q, start = samples.real.copy(), samples.imag.copy(), (START_S + late_s) * rate_hz - first
    shape, work = matched_filter.pulse_shape(rate_hz), cancellation.new_workspace(2560)
    assert cancellation.subtract(pulses, start, shape, i, q, work)
    return 10 * np.log10(np.mean(i**2 + q**2) / np.mean(abs(samples) ** 2))


@pytest.mark.parametrize("rate_hz", [2e6, 2.4e6, 8e6, 20e6])
@pytest.mark.parametrize("part_s", [(0, 160e-6), (0, 60e-6), (100e-6, 160e-6)])
def test_a_burst_is_subtracted_from_any_part_of_its_samples(rate_hz, part_s):
    assert power_left_db(rate_hz, replace(PERFECT, offset_hz=100e3), *part_s) < -24


def test_the_fit_takes_up_errors_of_timing_and_of_level():
    assert power_left_db(2.4e6, replace(PERFECT, droop_db=2), late_s=40e-9) < -24


def test_the_angle_matches_numpy_s():
    points = np.exp(1j * np.linspace(-3.14, 3.14, 200))
    angles = [carrier.angle(point.real, point.imag) for point in points]
    np.testing.assert_allclose(angles, np.angle(points), atol=0.002)
