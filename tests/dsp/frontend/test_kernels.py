import numpy as np
import pytest

from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import Block
from coherer_dsp.frontend import carrier_tracking
from coherer_dsp.frontend.carrier_search import CarrierSearch
from coherer_dsp.frontend.frequency_shift import FrequencyShifter
from coherer_dsp.frontend.iq_imbalance import balance, estimate_leakage
from coherer_dsp.frontend.oscillator import correlate, oscillate, subtract
from coherer_dsp.frontend.requantisation import QUANTISATION_STEP, pack_samples


def noise(count, seed=0):
    return np.random.default_rng(seed).standard_normal(2 * count, np.float32).view(np.complex64)


def rows(samples):
    return np.array([samples.real, samples.imag], np.float32)


@pytest.mark.parametrize("count", [16, 4096])
def test_the_oscillator_and_its_loops_match_numpy(count):
    tone, x = np.exp(1j * (0.3 - 2.1 * np.arange(count))), noise(count)
    oscillator, iq = np.zeros((2, count), np.float32), rows(x)
    oscillate(0.3, -2.1, *oscillator)
    np.testing.assert_allclose(oscillator, rows(tone), atol=1e-6)
    assert correlate(*oscillator, *iq) == pytest.approx(np.mean(x * tone.conj()), abs=1e-5)
    subtract(2 - 1j, *oscillator, *iq)
    np.testing.assert_allclose(iq, rows(x - (2 - 1j) * tone), atol=1e-5)


@pytest.mark.parametrize("sample_format", SampleFormat)
def test_packing_rounds_and_clips_as_numpy_does(sample_format):
    x, raw = noise(999) / 2, np.zeros(1000 * sample_format.sample_bytes, np.uint8)
    pack_samples(*rows(x), np.full(1998, 0.5, np.float32), int(sample_format), 1, raw)
    packed, expected = raw.view(sample_format.dtype)[2:], quantise(x, sample_format)
    np.testing.assert_allclose(packed.astype(float), expected, atol=1)
    assert np.mean(packed == expected) > 0.99  # float32 may round a near tie either way


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("sample_format", SampleFormat)
def test_the_frequency_shift_matches_numpy_wherever_it_is_cut(sample_format, mirrored):
    raw, first = quantise(noise(3000) / 8, sample_format).view(np.uint8), 10**9 + 7
    shifter = FrequencyShifter(Signal("modes", sample_format, 8e6, 1.234e6, mirrored))
    turns = (first + np.arange(3000)) * 1.234 / (8 if mirrored else -8)
    expected = complex_samples(raw, sample_format) * np.exp(2j * np.pi * turns)
    whole = shifter.shift(Block(raw, first, 3000))
    error = abs(complex_samples(whole, sample_format) - expected).max()
    assert error < 0.71 * QUANTISATION_STEP[sample_format] + 1e-6
    cut = 1237 * sample_format.sample_bytes
    assert np.array_equal(shifter.shift(Block(raw[cut:], first + 1237, 1763)), whole[cut:])


def test_the_imbalance_kernels_match_numpy():
    x = noise(1 << 16)
    x += (0.05 - 0.03j) * x.conj()
    spectrum, out = np.fft.fft(x.astype(complex)), np.zeros((2, len(x)), np.float32)
    above, below = spectrum[1 : len(x) // 2], spectrum[: len(x) // 2 : -1]
    votes = above * below / (abs(above) ** 2 + abs(below) ** 2)
    assert estimate_leakage(spectrum) == pytest.approx(1.5 * votes.mean())
    assert estimate_leakage(spectrum) == pytest.approx(0.05 - 0.03j, abs=0.01)
    balance(0.1 + 0.2j, *rows(x), *out)
    np.testing.assert_allclose(out, rows(x - (0.1 + 0.2j) * x.conj()), atol=1e-5)


def test_the_search_finds_the_tones_that_are_in_every_spectrum():
    search, n, answers = CarrierSearch(1024, SampleFormat.CF32, 0.0), np.arange(1024), []
    for seed, burst in enumerate((5, 5, 0)):
        x = noise(1024, seed) + 9 * np.exp(0.5j * n) + np.exp(4j * n) + burst * np.exp(2j * n)
        search.snapshot[:] = x.astype(np.complex64).view(np.uint8)
        spectrum = search.spectrum()
        np.testing.assert_allclose(spectrum, np.fft.fft(x * np.hanning(1025)[:-1]) / 512, atol=1e-5)
        answers.append(search.add(spectrum))
    assert answers[:2] == [None, None]
    assert [tone.step_rad for tone in answers[2]] == pytest.approx([0.5, 4], abs=search.bin_rad / 5)


def test_the_tracks_step_matches_the_kalman_filter_s_matrices():
    tracks, steps_rad, errors = carrier_tracking.Tracks(), np.array([0.0, 0.02]), [2.0, 1 - 1j]
    for step_rad, error in zip(steps_rad, errors, strict=True):
        tracks.add(0, 0, step_rad=step_rad, error=error, bandwidth=0.5)
    root, states = noise(16).reshape(4, 4).astype(complex), np.ix_([0, 1, 3, 4], [0, 1, 3, 4])
    tracks.covariance[states] = covariance = 9 * root @ root.conj().T
    oscillators = np.exp(1j * np.outer(steps_rad, np.arange(64) - 31.5))
    coupling, share = oscillators.conj() @ oscillators.T / 64, carrier_tracking.INDEPENDENT_SHARE
    measure = np.kron(coupling, [1, 0])
    innovations = measure @ covariance @ measure.conj().T
    innovations += 3 * ((1 - share) * coupling + share * np.eye(2))
    gain = covariance @ measure.conj().T @ np.linalg.inv(innovations)
    move = np.kron(np.diag(np.exp(64j * steps_rad)), [[1, 1], [0, 1]])
    covariance = move @ (covariance - gain @ measure @ covariance) @ move.conj().T
    covariance += np.diag([0.5**2, 0.5**4 / 4] * 2) * 2
    carrier_tracking.couple(tracks.records, 64)
    carrier_tracking.expect_errors(tracks.records, tracks.covariance, 3.0)
    for k in range(2):
        carrier_tracking.update(tracks.records, tracks.covariance, k)
    for k, track in enumerate(tracks.records.view(np.recarray)):
        carrier_tracking.predict(track, tracks.covariance, k, 2.0, 64)
    state = np.column_stack([tracks.records["amplitude"], tracks.records["slope"]]).ravel()
    np.testing.assert_allclose(state, move @ gain @ errors, atol=1e-6)
    np.testing.assert_allclose(tracks.covariance[states], covariance, atol=1e-6)
