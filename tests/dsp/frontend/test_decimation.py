import io

import numpy as np
import pytest

from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import BlockReader, Geometry
from coherer_dsp.frontend.decimation import Decimator

RATE_HZ, OFFSET_HZ, WANTED = 56e6, -17.3e6, Geometry(100, 7, 30)


def decimated(samples, block_samples=5000, first_sample=0, mirrored=False):
    signal = Signal("", SampleFormat.CF32, RATE_HZ, OFFSET_HZ, mirrored)
    decimator, stream = Decimator(signal, 7, WANTED), io.BytesIO(samples.astype("c8").tobytes())
    blocks = BlockReader(stream, SampleFormat.CF32, decimator.geometry, block_samples, first_sample)
    return np.concatenate(
        [
            new.raw.view("c8")[WANTED.before :][: new.count]
            for new in map(decimator.decimate, blocks)
        ]
    )


def tone(above_hz, samples):
    return np.exp(2j * np.pi * above_hz / RATE_HZ * samples)


@pytest.mark.parametrize("first", [0, 1, 10**9 + 3])
def test_the_band_around_the_signal_keeps_its_level_and_its_time(first):
    samples = np.arange(first, first + 20_000)
    found = decimated(tone(OFFSET_HZ + 2e6, samples), first_sample=first)
    assert abs(found - tone(2e6, samples[samples % 7 == 0]))[10:-10].max() < 0.01


def test_a_mirrored_signal_is_found_on_the_other_side():
    found = decimated(tone(-OFFSET_HZ, np.arange(20_000)), mirrored=True)
    assert abs(found - 1)[10:-10].max() < 0.01


@pytest.mark.parametrize("above_hz", [5e6, -6e6, 8e6, 17.3e6])
def test_aliases_are_55_db_down(above_hz):
    found = decimated(tone(OFFSET_HZ + above_hz, np.arange(20_000)))
    assert abs(found[10:-10]).max() < 10 ** (-55 / 20)


def test_the_outputs_are_the_same_wherever_blocks_are_cut():
    noise = np.random.default_rng(0).normal(0, 1, 40_000).view(complex)
    assert np.array_equal(decimated(noise, 700, 3), decimated(noise, 9100, 3))
