import numpy as np
import pytest
from scipy import ndimage, signal

from coherer_dsp.satellite import BINS, CELL, burst_detector, carriers, noise_floor
from coherer_dsp.satellite.noise_floor import GROUP, GROUPS
from coherer_dsp.satellite.spectrogram import HOP, OVERHANG, cell_spectra


def record_of(dtype):
    return np.zeros(1, dtype).view(np.recarray)[0]


def spectra(cells):
    return np.random.default_rng(0).gamma(2, 0.5, (cells, BINS)).astype(np.float32)


def test_a_cells_spectrum_is_welchs():
    air = np.random.default_rng(0).standard_normal(2 * (CELL + 2 * OVERHANG), "f4").view("c8")
    _, theirs = signal.welch(air, BINS, "blackman", BINS, HOP, detrend=False, return_onesided=False)
    assert cell_spectra(air[None])[0, 0] == pytest.approx(np.fft.fftshift(theirs), rel=1e-3)


def test_the_floor_is_the_opening_of_the_mean_spectrum():
    cells, floor = spectra(20) * np.linspace(1, 4, BINS, dtype="f4"), record_of(noise_floor.FLOOR)
    cells[:, 200:240] *= 50
    for spectrum in cells:
        noise_floor.average(spectrum, floor)
    noise_floor.open_mean(9, floor)
    mean = cells[1:].reshape(-1, GROUPS, GROUP).mean(axis=(0, 2))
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
        carriers.blank_carriers(ratios, False, lines, named)
    assert cells[-1] == pytest.approx(expected)
    assert max(named.tolist(), key=lambda each: each[1]) == (100, pytest.approx(31, abs=1))


def test_a_band_is_busy_when_pages_sum_reaches_the_threshold():
    cells, tests = spectra(60), np.zeros(1, burst_detector.TEST)
    tests[["low", "high", "slope", "cost"]] = 40, 60, 0.5, 13
    cells[20:40] += 0.8
    total, expected = 0, []
    for evidence in 0.5 * cells[:, 40:60].sum(axis=1) - 13:
        total = min(max(total + evidence, 0), burst_detector.THRESHOLD)
        expected.append(total == burst_detector.THRESHOLD)
    ages = np.array([burst_detector.run_tests(c, tests, np.zeros(BINS + 1)) for c in cells])
    assert (ages != burst_detector.QUIET).tolist() == expected
    found = expected.index(True)
    assert found + 1 - ages[found] == 20 < found
