import io

import numpy as np
import pytest
from scipy.signal import upfirdn

from coherer_bench.ais.harbour import pack_fields
from coherer_bench.ais.scene import Scene
from coherer_core.frames.header import CLEAN, FrameClass
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.ais import RATE_HZ
from coherer_dsp.ais.channeliser import CHANNEL_HZ, channelise, filter_bank
from coherer_dsp.ais.demodulator import Demodulator
from coherer_dsp.framer import Framer
from coherer_dsp.sources import OfflineSource
from tests.support.ships import RATE, SHIP, air_of, beacon


def frames_of(air, block_samples=1 << 16):
    signal = Signal("ais", SampleFormat.CF32, RATE)
    source = OfflineSource(io.BytesIO(air.astype(np.complex64).tobytes()), RATE, 0)
    outputs = Framer(source, Demodulator(signal, "balanced"), signal, block_samples, 256)
    return np.concatenate([framed.batch.frames for framed in outputs])


def test_the_channel_filter_matches_mixing_and_filtering_each_channel():
    rate_hz, step, count = 8 * RATE_HZ, 8, 200
    bank, low_pass = filter_bank(rate_hz, CHANNEL_HZ), filter_bank(rate_hz, 0)[0, 0]
    x = np.random.default_rng(0).standard_normal(4000, np.float32).view(np.complex64)
    oscillator = np.exp(2j * np.pi * CHANNEL_HZ / RATE_HZ * np.arange(count)).astype(np.complex64)
    both = np.zeros((2, count), np.complex64)
    channelise(x.real.copy(), x.imag.copy(), 0.0, float(step), bank, oscillator, *both)
    at_s = (np.arange(len(x)) - (len(low_pass) // 2 - 1)) / rate_hz
    for channel, sign in zip(both, (1, -1), strict=True):
        mixed = x * np.exp(sign * 2j * np.pi * CHANNEL_HZ * at_s)
        assert channel == pytest.approx(np.correlate(mixed, low_pass)[::step][:count], abs=1e-4)


def test_the_channeliser_resamples_by_a_fraction_as_scipy_does():
    up, down, count = 2, 15, 200
    bank = filter_bank(RATE_HZ * down / up, 0)
    taps = bank[[0, len(bank) // 2], 0, ::-1].T.ravel()  # its phases 0 and 1/2, interleaved
    x, out = np.random.default_rng(0).standard_normal(2000, np.float32), np.zeros((2, count), "c8")
    channelise(x, x, 0.0, down / up, bank, np.zeros(0, np.complex64), *out)
    upsampled = upfirdn(taps, x, up)[len(taps) - up :]
    assert out[0].real == pytest.approx(upsampled[::down][:count], abs=1e-5)


@pytest.mark.parametrize(("leakage", "carrier"), [(0, 0), (0.15j, 0), (0.15j, 0.1)])
def test_frames_do_not_depend_on_where_blocks_are_cut(leakage, carrier):
    air = np.concatenate([part for part, _ in Scene(seconds=2, ships=200).render()])
    air += carrier * np.exp(2j * np.pi * 26e3 / RATE * np.arange(len(air)))
    air += leakage * air.conj()
    whole, pieces = frames_of(air, 1 << 20), frames_of(air, 1237)
    assert len(whole) > 50
    for name in ("sample", "channel", "span_count", "target"):
        assert (whole[name] == pieces[name]).all()


@pytest.mark.parametrize("training", ["01", "10"])
@pytest.mark.parametrize(
    ("message", "frame_class"),
    [
        (SHIP.position(0, 0), FrameClass.POSITION),
        (SHIP.identity(), FrameClass.OTHER),
        (SHIP.safety("MAYDAY"), FrameClass.EVENT),
        (beacon(), FrameClass.EVENT),
        (pack_fields((27, 6), (0, 2), (SHIP.mmsi, 30), (0, 2), (14, 4), (0, 52)), FrameClass.EVENT),
    ],
)
def test_a_clean_burst_is_framed_with_its_ship_and_class(message, frame_class, training):
    frames = frames_of(air_of((0.1, message, 25), training=training))
    (frame,) = frames[frames["flags"] & CLEAN != 0]
    assert (frame["target"], frame["frame_class"]) == (
        int.from_bytes(message[1:5]) >> 2,
        frame_class,
    )
    assert frame["snr_db"] == pytest.approx(25, abs=3)
