import numpy as np
import pytest
from scipy import ndimage, signal

from coherer_dsp.satellite import (
    BINS,
    CELL_SAMPLES,
    burst_detector,
    carriers,
    envelope,
    noise_floor,
)
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.noise_floor import GROUP_BINS, GROUPS
from coherer_dsp.satellite.spectrogram import HOP, OVERHANG_SAMPLES, cell_spectra


def record_of(dtype):
    return np.zeros(1, dtype).view(np.recarray)[0]


def spectra(cells):
    return np.random.default_rng(0).gamma(2, 0.5, (cells, BINS)).astype(np.float32)


def test_the_spectrum_of_a_cell_matches_scipy_welch():
    air = (
        np.random.default_rng(0)
        .standard_normal(2 * (CELL_SAMPLES + 2 * OVERHANG_SAMPLES), "f4")
        .view("c8")
    )
    _, theirs = signal.welch(air, BINS, "blackman", BINS, HOP, detrend=False, return_onesided=False)
    assert cell_spectra(air[None])[0, 0] == pytest.approx(np.fft.fftshift(theirs), rel=1e-3)


def test_the_floor_is_the_opening_of_the_mean_spectrum():
    cells, floor = spectra(20) * np.linspace(1, 4, BINS, dtype="f4"), record_of(noise_floor.FLOOR)
    cells[:, 200:240] *= 50
    for spectrum in cells:
        noise_floor.update_mean(spectrum, floor)
    noise_floor.update_level(9, floor)
    mean = cells[1:].reshape(-1, GROUPS, GROUP_BINS).mean(axis=(0, 2))
    opened = ndimage.maximum_filter(ndimage.grey_opening(mean, 9, mode="constant"), 3)
    bias = 1 - noise_floor.SPREAD * np.sqrt(np.log(9) / 19)
    assert floor.level == pytest.approx(opened / bias, rel=1e-4)
    assert floor.level.max() < 5


def test_a_carrier_is_replaced_by_the_mean_of_its_sides():
    cells, lines = spectra(20), record_of(carriers.LINES)
    named = np.zeros(carriers.MAX_CARRIERS, carriers.CARRIER)
    cells[:, 99:102] += [10, 30, 10]
    expected = cells[-1].copy()
    expected[98:103] = expected[[95, 96, 97, 103, 104, 105]].mean()
    for ratios in cells:
        carriers.blank_carriers(ratios, False, 2, lines, named)
    assert cells[-1] == pytest.approx(expected)
    assert max(named.tolist(), key=lambda each: each[1]) == (100, pytest.approx(31, abs=1))


def test_a_band_is_busy_when_its_cusum_reaches_the_threshold():
    cells, tests = spectra(60), np.zeros(1, burst_detector.TEST)
    tests[["low", "high", "slope", "cost"]] = 40, 60, 0.5, 13
    cells[20:40] += 0.8
    total, expected = 0, []
    for evidence in 0.5 * cells[:, 40:60].sum(axis=1) - 13:
        total = min(max(total + evidence, 0), burst_detector.THRESHOLD_NATS)
        expected.append(total == burst_detector.THRESHOLD_NATS)
    ages = np.array([burst_detector.run_tests(c, tests, np.zeros(BINS + 1)) for c in cells])
    assert (ages != burst_detector.QUIET).tolist() == expected
    found = expected.index(True)
    assert found + 1 - ages[found] == 20 < found


@pytest.mark.parametrize(("busy", "kept"), [(1, slice(None)), (4, slice(None)), (9, slice(1, -1))])
def test_burst_sums_average_the_busy_cells_without_the_ends_of_a_long_burst(busy, kept):
    readings, sums = np.zeros(2 * busy, burst_detector.READING), BurstSums()
    readings["ratios"], readings["floor"] = spectra(2 * busy), spectra(2 * busy)[:, -GROUPS:]
    readings["burst_cells"][::2] = 1
    sums.add(readings[:3])
    sums.add(readings[3:])
    for name, mean in zip(("ratios", "floor"), sums.means(), strict=True):
        assert mean == pytest.approx(readings[name][::2][kept].mean(axis=0), rel=1e-5)


def test_the_envelope_test_matches_a_slow_reference():
    rng, floor = np.random.default_rng(0), np.linspace(1, 2, GROUPS, dtype="f4") / BINS
    cells = rng.standard_normal((8, 2 * CELL_SAMPLES)).view(complex) * 0.8
    cells += np.exp(
        0.4j * rng.choice([-1, 1], (8, CELL_SAMPLES // 4)).repeat(4, axis=1).cumsum(axis=1)
    )
    white = (
        np.fft.fft(cells)
        / CELL_SAMPLES
        / np.sqrt(np.fft.ifftshift(floor.repeat(CELL_SAMPLES // GROUPS)) / 2)
    )
    steps = (abs(white) ** 2).reshape(8, -1, envelope.STEP_BINS).mean(axis=2)
    gains = np.maximum(ndimage.uniform_filter1d(steps, 5, mode="wrap") - envelope.MIN_RATIO, 0)
    gains = np.minimum(gains / gains.max(axis=1)[:, None] / envelope.FLAT_GAIN_SHARE, 1)
    gains = gains.repeat(envelope.STEP_BINS, axis=1)
    powers = gains * abs(white) ** 2
    shares = powers / powers.sum(axis=1)[:, None]
    useful = 1 - gains.sum(axis=1) / powers.sum(axis=1) - np.sort(shares)[:, -3:].sum(axis=1)
    power, squares = abs(np.fft.ifft(white * gains**0.5)) ** 2, (shares**2).sum(axis=1)
    shortfall = 2 - squares - (power**2).mean(axis=1) / power.mean(axis=1) ** 2
    mean = envelope.SIGNAL_SHORTFALL * useful**2
    expected = (shortfall**2 - (shortfall - mean) ** 2) / (
        2 * envelope.SHORTFALL_VARIANCE * squares
    )
    nats = envelope.modulation_nats(cells.astype("c8"), np.tile(floor, (8, 1)))
    assert nats == pytest.approx(expected, abs=1e-3)
