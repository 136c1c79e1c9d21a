import itertools

import numpy as np
import pytest

from coherer_decoder.modes import equaliser
from coherer_dsp.modes import carrier, matched_filter, waveform

RANDOM = np.random.default_rng(0).standard_normal((4, 2600), np.float32)


def parts(values):
    return values.real.astype(np.float32), values.imag.astype(np.float32)


@pytest.mark.parametrize("rate_hz", [2e6, 2.4e6, 20e6])
def test_the_matched_filter_matches_its_twin(rate_hz):
    shape, (real, imag) = matched_filter.pulse_shape(rate_hz), np.zeros((2, 240), np.float32)
    matched_filter.match_chips(RANDOM[0], RANDOM[1], 40.313, shape, real, imag)
    at = 40.313 + shape.chip_samples * (np.arange(240) + 0.5) - (shape.tap_count // 2 - 1)
    taps = shape.taps[(at % 1 * waveform.PHASES).astype(int), : shape.tap_count]
    windows = (RANDOM[0] + 1j * RANDOM[1])[at.astype(int)[:, None] + np.arange(shape.tap_count)]
    np.testing.assert_allclose(real + 1j * imag, (taps * windows).sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("step_rad", [0.0, 0.2, -1.4, 2.5, -3.0])
def test_the_carrier_is_found_where_a_fourier_transform_finds_it(step_rad):
    noise = 0.2 * (RANDOM[0, :240] + 1j * RANDOM[1, :240])
    phasors = (np.exp(1j * step_rad * np.arange(240)) + noise) * (RANDOM[2, :240] > 0)
    peak = 2 * np.pi * np.fft.fftfreq(1 << 16)[abs(np.fft.fft(phasors, 1 << 16)).argmax()]
    assert carrier.frequency(*parts(phasors)) == pytest.approx(peak, abs=0.002)


def test_derotation_matches_its_twin():
    by, out = np.zeros((2, 2, 2600), np.float32)
    carrier.oscillator(0.37, *by)
    carrier.derotate(RANDOM[0], RANDOM[1], *by, *out)
    twin = (RANDOM[0] + 1j * RANDOM[1]) * np.exp(-0.37j * np.arange(2600))
    np.testing.assert_allclose(out[0] + 1j * out[1], twin, atol=1e-4)


def test_phase_tracking_matches_its_twin():
    phasors, out = 1 + RANDOM[0, :240] + 1j * RANDOM[1, :240], np.zeros((2, 240), np.float32)
    carrier.track_phase(*parts(phasors), np.zeros(15, carrier.PHASOR), *out)
    smooth = np.convolve(phasors.reshape(-1, 16).sum(axis=1), [1, 2, 3, 4, 3, 2, 1], "same")
    np.testing.assert_allclose(out[0] + 1j * out[1], np.repeat(smooth / abs(smooth), 16), atol=1e-5)


@pytest.mark.parametrize("scale", [1, 4, 30])
def test_forward_backward_is_close_to_an_exhaustive_sum(scale):
    metric, coupling = scale * RANDOM[0, :9], scale * abs(RANDOM[1, :10])
    llr = np.zeros(9, np.float32)
    equaliser.forward_backward(metric, coupling, equaliser.new_workspace(), llr)
    words = np.array([(1, *bits, -1) for bits in itertools.product((-1, 1), repeat=9)])
    likelihood = words[:, 1:-1] @ metric + (words[:, 1:] * words[:, :-1]) @ coupling
    ones, zeros = (
        np.array([np.logaddexp.reduce(likelihood[words[:, b] == bit]) for b in range(1, 10)])
        for bit in (1, -1)
    )
    np.testing.assert_allclose(llr, ones - zeros, atol=0.8)


def test_expected_levels_and_their_fit_match_their_twins():
    probability, model = abs(RANDOM[0, :50]), np.zeros(50, np.float32)
    gains = matched_filter.new_chip_gains(50)
    gains.own, gains.next, gains.after_next = abs(RANDOM[:3, 100:150])
    equaliser.expected_levels(probability, gains, model)
    above = np.diag(gains.next[:-1], 1) + np.diag(gains.after_next[:-2], 2)
    np.testing.assert_allclose(
        model[2:-2], ((np.diag(gains.own) + above + above.T) @ probability)[2:-2], rtol=1e-5
    )

    level, weight = 0.3 + 2 * model + RANDOM[2, :50], abs(RANDOM[3, :50])
    slope, floor = np.polyfit(model, level, 1, w=np.sqrt(weight))
    assert equaliser.fit_levels(level, model, weight)[:2] == pytest.approx((floor, slope), abs=1e-3)


def test_chips_under_interference_count_for_little():
    squared_error, weight = 0.01 * RANDOM[0, :240] ** 2, np.zeros(240, np.float32)
    squared_error[100:120] = 2
    equaliser.weight_chips(squared_error, 1.0, equaliser.new_workspace(), weight)
    assert weight[100:120].max() < 2
    assert np.median(weight[:90]) == pytest.approx(1 / 0.014, rel=0.4)


def test_pulse_weights_and_soft_bits_match_their_twins():
    llr, probability = 3 * RANDOM[0, :56], np.zeros(128, np.float32)
    matched_filter.expected_pulses(llr, probability)
    np.testing.assert_allclose(probability[16::2], 1 / (1 + np.exp(-llr)), atol=0.04)

    z, out = RANDOM[1, :128] + 1j * RANDOM[2, :128], np.zeros((2, 128), np.float32)
    carrier.pulse_phasors(*parts(z), probability, 1.0, *out)
    np.testing.assert_allclose(
        out[0] + 1j * out[1], z * probability * np.minimum(1.5 / abs(z) ** 2, 1), atol=1e-5
    )

    # With no leakage between chips, each bit's ratio is that of two Gaussians.
    level, weight, gains = RANDOM[1, :128], abs(RANDOM[3, :128]), matched_filter.new_chip_gains(128)
    gains.own = gains.steady = 1
    equaliser.soft_bits(level, 0.1, 2.0, weight, gains, equaliser.new_workspace(), llr)
    for_pulse = weight * ((level - 0.1) ** 2 - (level - 2.1) ** 2) / 2
    np.testing.assert_allclose(llr, for_pulse[16::2] - for_pulse[17::2], atol=1e-4)
