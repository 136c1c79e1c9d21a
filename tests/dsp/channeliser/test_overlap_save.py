import io
from fractions import Fraction

import numpy as np
import pytest

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import BlockReader, Geometry
from coherer_dsp.channeliser.overlap_save import Channeliser

RATE = 48_000


def channelised(samples, rate_hz, centres_hz, block=1 << 16, first=0, **signal):
    channeliser = Channeliser(Signal("", SampleFormat.CF32, rate_hz, **signal), centres_hz, RATE)
    stream = io.BytesIO(samples.astype(np.complex64).tobytes())
    blocks = BlockReader(stream, SampleFormat.CF32, Geometry(1, 0, 0), block, first)
    return np.hstack([*map(channeliser.push, blocks), channeliser.flush()])


def tone(hz, rate_hz, first, count):
    start = float(Fraction(hz) * first / Fraction(rate_hz) % 1)
    return np.exp(2j * np.pi * (start + hz / rate_hz * np.arange(count)))


@pytest.mark.parametrize("days", [0, 30])
@pytest.mark.parametrize(
    ("rate_hz", "centre_hz"),
    [
        (24_000, 0),
        (44_100, -1234),
        (48_000, 0),
        (48_000, 7000),
        (48_010, 300),
        (250_000, 77_777),
        (1e6 / 3, -100_001),
        (2_048_000, -900_123),
        (20e6, 9_000_017),
    ],
)
def test_a_tone_keeps_its_time_and_phase_at_any_rate_for_a_month(rate_hz, centre_hz, days):
    first, count = round(days * 86_400 * rate_hz), round(0.05 * rate_hz)
    air = tone(centre_hz + 9001, rate_hz, first, count)
    (heard,) = channelised(air, rate_hz, [centre_hz], first=first)
    start, end = (-(-n * RATE // Fraction(rate_hz)) for n in (first, first + count))
    assert len(heard) == end - start
    assert abs(heard - tone(9001, RATE, start, len(heard)))[300:-300].max() < 3e-3


def test_each_channel_has_only_its_own_signal_mirrored_or_not():
    air = tone(-80_000, 480e3, 0, 40_000) + 0.1 * tone(-45_000, 480e3, 0, 40_000)
    centres_hz = [-90e3, -50e3, 80e3, 400e3]  # the last is outside the band, and must not alias
    upright = channelised(air, 480e3, centres_hz)
    assert upright[:, 300:-300].std(axis=1) == pytest.approx([1, 0.1, 0, 0], abs=1e-3)
    swapped = air.imag + 1j * air.real
    assert np.array_equal(channelised(swapped, 480e3, centres_hz, mirrored=True), upright)


@pytest.mark.parametrize("rate_hz", [8000, 11_025, 48_000, 384_000])
def test_only_the_left_channel_of_audio_is_resampled(rate_hz):
    count = rate_hz // 5
    stereo = tone(3400, rate_hz, 0, count).real + 1j * tone(500, rate_hz, 0, count).real
    (heard,) = channelised(stereo, rate_hz, [0], audio=True)
    assert abs(heard - tone(3400, RATE, 0, len(heard)).real)[900:-900].max() < 3e-3


@pytest.mark.parametrize("rate_hz", [96_000, 57_601])
def test_outputs_do_not_depend_on_where_blocks_are_cut(rate_hz):
    air = np.random.default_rng(0).standard_normal(20_000).view(complex)
    whole, pieces = (channelised(air, rate_hz, [0, 5555], block) for block in (1 << 16, 97))
    assert abs(whole - pieces).max() < 1e-5
