from dataclasses import replace

import numpy as np
import pytest

from coherer_bench.modes import encoding
from coherer_dsp.modes import spectral_line
from coherer_dsp.modes.demodulator import CHUNK, scan
from coherer_dsp.modes.waveform import waveform
from tests.dsp.modes.test_demodulator import IDENTITY, frames_of
from tests.support.signals import PERFECT, on_air

OTHER = encoding.all_call(0x3C6589, 0)
INCOHERENT = replace(PERFECT, incoherent_share=1)


def starts_s(frames, rate_hz):
    return (frames["sample"] + frames["fraction"].astype(float)) / rate_hz


def share_found(wanted_s, samples, rate_hz, effort):
    found_s = starts_s(frames_of(samples, rate_hz, effort).frames, rate_hz)
    return np.mean([(abs(found_s - start_s) < 0.2e-6).any() for start_s in wanted_s])


@pytest.mark.parametrize("count", [108, 129, 259])
@pytest.mark.parametrize("step_rad", [0.0, 0.3, -1.1, 2.9])
def test_the_strongest_line_matches_the_peak_of_numpy_s_fft(count, step_rad):
    noise = np.random.default_rng(0).standard_normal(2 * count).view(complex)
    values = np.exp(1j * step_rad * np.arange(count)) + 0.5 * noise
    transform = spectral_line.new_transform(count)
    parts = (part.astype(np.float32) for part in (values.real, values.imag))
    spare = tuple(np.zeros((4, spectral_line.MAX_POINTS), np.float32))
    found_rad, strength = spectral_line.strongest_line(*parts, transform, spare)
    fine = 2 * np.pi * np.fft.fftfreq(1 << 16)[abs(np.fft.fft(values, 1 << 16)).argmax()]
    peak = abs(np.fft.fft(values, transform.points)).max()
    assert found_rad == pytest.approx(fine, abs=0.2 / count)
    assert strength == pytest.approx(peak**2 / (abs(values) ** 2).sum(), rel=1e-3)


@pytest.mark.parametrize("rate_hz", [2e6, 2.4e6, 4.7e6, 10e6])
def test_a_burst_that_begins_under_a_stronger_one_gets_a_frame(rate_hz):
    """Each pair lies across a chunk's edge, which the subtraction must reach over."""
    chunk_s = CHUNK * waveform(rate_hz).decimation / rate_hz
    strong_s = np.arange(1, 21) * chunk_s - 8e-6
    weak_s = strong_s + np.linspace(14e-6, 110e-6, 20)
    bursts = [(s, IDENTITY, 26) for s in strong_s] + [(s, OTHER, 14) for s in weak_s]
    samples = on_air(bursts, 22 * chunk_s, rate_hz, replace(PERFECT, offset_hz=150e3))
    assert share_found(weak_s, samples, rate_hz, "fast") <= 0.1
    assert share_found(weak_s, samples, rate_hz, "balanced") >= 0.9


def test_an_incoherent_burst_that_begins_under_a_stronger_one_gets_a_frame():
    strong_s = 4e-4 * np.arange(1, 41)
    weak_s = strong_s + np.linspace(14e-6, 50e-6, 40)
    samples = on_air([(s, IDENTITY, 28) for s in strong_s], 0.017)
    samples += on_air([(s, OTHER, 16) for s in weak_s], 0.017, 2.4e6, INCOHERENT, noise=0)
    assert share_found(weak_s, samples, 2.4e6, "fast") <= 0.1
    assert share_found(weak_s, samples, 2.4e6, "balanced") >= 0.7


def test_a_weak_burst_s_data_seldom_gets_a_frame_of_its_own():
    wanted_s = 3.1e-4 * np.arange(1, 201)
    samples = on_air([(s, IDENTITY, 8) for s in wanted_s], 0.063)
    assert share_found(wanted_s, samples, 2.4e6, "max") > 0.95
    assert len(frames_of(samples, effort="max")) < 1.1 * len(wanted_s)


def test_bursts_too_weak_to_detect_by_magnitude_get_frames():
    wanted_s = 3.1e-4 * np.arange(1, 101)
    samples = on_air([(s, IDENTITY, 5) for s in wanted_s], 0.032)
    assert share_found(wanted_s, samples, 2.4e6, "fast") < 0.1
    assert share_found(wanted_s, samples, 2.4e6, "max") > 0.7


def test_a_reflection_gets_no_frame_of_its_own():
    direct_s = 4e-4 * np.arange(1, 31)
    late_s = direct_s + np.linspace(2e-6, 50e-6, 30)
    bursts = [(s, IDENTITY, 26) for s in direct_s] + [(s, IDENTITY, 14) for s in late_s]
    samples = on_air(bursts, 0.013)
    assert share_found(direct_s, samples, 2.4e6, "max") == 1
    assert share_found(late_s, samples, 2.4e6, "max") == 0


def test_noise_gives_almost_no_frame():
    assert len(frames_of(on_air([], 0.5), effort="max")) < 25


def test_one_compilation_serves_every_rate():
    for rate_hz in (2e6, 3.2e6, 20e6):
        frames_of(on_air([], 1e-3, rate_hz), rate_hz, "max")
    assert len(scan.signatures) == 1
