import numpy as np
import pytest

from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.modes import segments
from coherer_dsp.modes.segments import SEGMENT

COUNT = 137


def scratch():
    return *np.zeros((2, COUNT * SEGMENT), np.float32), np.zeros(COUNT, np.float32)


def test_levels_and_the_noise_floor_match_their_twins():
    i, q = np.random.default_rng(0).standard_normal((2, COUNT * SEGMENT), np.float32)
    magnitude = (abs(i) + abs(q)) * np.pi / 4
    *spare, levels = scratch()
    segments.levels_of_samples(i, q, *spare, levels)
    np.testing.assert_allclose(levels, magnitude.reshape(-1, SEGMENT).mean(axis=1), rtol=1e-5)
    assert segments.noise_floor(levels, 600) == pytest.approx(
        magnitude[:576].reshape(-1, 2 * SEGMENT).mean(axis=1).min()
    )


@pytest.mark.parametrize("sample_format", [SampleFormat.CU8, SampleFormat.CS8])
@pytest.mark.parametrize("steps", [1, 4, 40, 4000])
def test_levels_of_bytes_follow_the_magnitudes_from_faint_to_clipped(sample_format, steps):
    noise = np.random.default_rng(0).standard_normal(2 * COUNT * SEGMENT, np.float32) * steps / 128
    raw = quantise(noise.view(np.complex64), sample_format).view(np.uint8)
    *spare, levels = scratch()
    segments.levels_of_bytes(raw, int(sample_format), *spare, levels)
    true = abs(complex_samples(raw, sample_format)).reshape(-1, SEGMENT).mean(axis=1)
    assert levels.mean() == pytest.approx(true.mean(), rel=0.12 if steps > 128 else 0.07)
    np.testing.assert_allclose(levels, true, rtol=0.3 if steps == 1 else 0.12)


@pytest.mark.parametrize("sample_format", [SampleFormat.CU8, SampleFormat.CS8])
def test_bytes_give_exactly_the_levels_of_their_converted_samples(sample_format):
    raw = np.random.default_rng(0).integers(256, size=2 * COUNT * SEGMENT, dtype=np.uint8)
    raw[raw == 0x80] = 0x81  # The size of -128 is taken as 127.
    (*spare, levels), converted = scratch(), np.zeros(COUNT, np.float32)
    samples = complex_samples(raw, sample_format)
    segments.levels_of_bytes(raw, int(sample_format), *spare, levels)
    segments.levels_of_samples(samples.real.copy(), samples.imag.copy(), *spare, converted)
    assert levels.tolist() == converted.tolist()
