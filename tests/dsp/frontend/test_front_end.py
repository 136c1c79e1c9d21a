import functools
import io
import logging
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coherer_bench.modes.scene import NOISE, Scene
from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.blocks import BlockReader, Geometry
from coherer_dsp.framer import Framer
from coherer_dsp.frontend.front_end import FrontEnd
from coherer_dsp.modes.demodulator import Demodulator
from coherer_dsp.sources import OfflineSource

RATE = 250e3
TIME = np.arange(round(RATE)) / RATE
HISS = np.random.default_rng(0).standard_normal(2 * len(TIME)).view(complex) * NOISE / 2**0.5
LATE = TIME > 0.8
HUM = np.sin(2 * np.pi * 100 * TIME)


def tone(level_db, frequency_hz, drift_hz_per_s=0.0, at_s=TIME):
    turns = (frequency_hz + drift_hz_per_s * at_s / 2) * at_s
    return NOISE * 10 ** (level_db / 20) * np.exp(2j * np.pi * turns)


def as_bytes(air, sample_format=SampleFormat.CF32):
    return quantise(air.astype(np.complex64), sample_format).tobytes()


def corrected(*stretches, sample_format=SampleFormat.CF32, longest_tone_s=0.02, **signal):
    """Return the samples that a demodulator gets. A discontinuity follows each stretch."""
    signal = Signal("any", sample_format, RATE, **signal)
    front_end, parts = FrontEnd(signal, Geometry(1, 0, 0), longest_tone_s), []
    for air in stretches:
        stream = io.BytesIO(as_bytes(air, sample_format))
        blocks = BlockReader(stream, sample_format, front_end.geometry, 30_000)
        front_end.resume()
        for block in map(front_end.correct, blocks):
            parts.append(complex_samples(block.raw, sample_format)[: block.count])
    return np.concatenate(parts)


def level_db(samples):
    return 10 * np.log10(np.mean(abs(samples) ** 2) / NOISE**2 + 1e-20)


FAULTS = {
    "dc": tone(6, 0),
    "dc that drifts": tone(6, 0) * (1j + np.sin(4 * TIME)),
    "under the noise": tone(-10, 31e3),
    "strong, and drifting": tone(30, -100e3, 500),
    "wandering": tone(15, 5e3) * np.exp(3j * np.sin(2 * np.pi * 3 * TIME)),
    "several": tone(3, 0) + tone(20, 3e3) + tone(0, -60e3) + tone(10, 124.9e3),
    "two that beat": tone(10, 20e3) + tone(8, 20.2e3),
    **{f"two {hz} Hz apart": tone(6, 9e3) + tone(6, 9e3 + hz) for hz in (4, 30, 200, 700, 3000)},
    "a weak one beside a strong one": tone(28, -40e3) + tone(5, -40.15e3),
    "three that drift": tone(6, 7e3, 300) + tone(12, 7.2e3, 300) + tone(3, 6.87e3, 300),
    "three in a row": tone(6, 50e3) + tone(6, 51e3) + tone(6, 52e3),
    "two that cross": tone(10, 20e3, 150) + tone(10, 20.1e3, -150),
    "a neighbour appears": tone(10, 20e3) + tone(8, 20.06e3) * (TIME > 0.4),
    "a neighbour goes": tone(10, 20e3) + tone(8, 20.06e3) * (TIME < 0.5),
    "hum": tone(15, 20e3) * (1 + HUM / 2) * np.exp(0.5j * HUM),
    "appears": tone(10, 20e3) * (TIME > 0.5),
    "goes": tone(10, 20e3) * (TIME < 0.79),
    "gain change": (tone(0, 0) + tone(6, 20e3)) * np.where(TIME < 0.6, 1, 4),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_residue_of_a_corrected_fault_is_far_under_the_noise(fault):
    assert level_db((corrected(HISS + FAULTS[fault]) - HISS)[LATE]) < -14


@pytest.mark.parametrize("sample_format", [SampleFormat.CU8, SampleFormat.CS8, SampleFormat.CS16])
def test_requantising_leaves_no_bias_and_little_noise(sample_format):
    step = 1 / 32768 if sample_format is SampleFormat.CS16 else 1 / 128
    hiss = HISS * (4 * step / NOISE)
    error = (corrected(hiss + (5.4 - 2.3j) * step, sample_format=sample_format) - hiss)[LATE] / step
    assert abs(error.mean()) < 0.05
    assert error.var() < 0.8  # steps squared, of which the radio's own rounding is 1/6


def test_a_carrier_is_removed_straight_after_a_discontinuity():
    air = HISS + tone(20, 20e3)
    samples = corrected(air[:100_001], 1j * air[150_000:], longest_tone_s=0.2)
    assert level_db(samples[100_501:110_001] - 1j * HISS[150_500:160_000]) < -14


def test_close_carriers_are_removed_straight_after_a_discontinuity():
    air = HISS + tone(12, 20e3) + tone(12, 20.2e3) + tone(9, 19.9e3)
    samples = corrected(air[:150_001], 1j * air[200_400:], longest_tone_s=0.2)
    assert level_db(samples[152_001:160_001] - 1j * HISS[202_400:210_400]) < -14


def test_iq_imbalance_is_estimated_blindly_and_corrected():
    air = HISS + tone(20, 40e3)
    samples = corrected(air + (0.08 - 0.06j) * air.conj(), longest_tone_s=math.inf)
    wanted, image = (abs(np.vdot(tone(0, hz)[LATE], samples[LATE])) for hz in (40e3, -40e3))
    assert 20 * np.log10(wanted / image) > 34  # it is 20 dB without correction


def keyed(baud, values):
    return np.random.default_rng(1).choice(values, baud)[(TIME * baud).astype(int)]


@pytest.mark.parametrize(
    ("signal", "options"),
    [
        pytest.param(0 * TIME, {}, id="noise"),
        pytest.param(tone(20, 700) * keyed(1000, [0, 1]), {}, id="OOK"),
        pytest.param(tone(20, 700) * keyed(1200, [-1, 1]), {}, id="BPSK"),
        pytest.param(tone(20, 700) * keyed(25, [-1, 1]), {"longest_tone_s": 0.5}, id="slow BPSK"),
        pytest.param(
            np.where(keyed(45, [0, 1]), tone(20, 700), tone(20, 870)),
            {"longest_tone_s": 0.5},
            id="slow FSK",
        ),
        pytest.param(
            (tone(10, 9e3) + tone(10, 9.2e3)) * (TIME % 0.5 < 0.4),
            {"longest_tone_s": 0.5},
            id="long pairs of tones",
        ),
        pytest.param(tone(20, 9e3) * (TIME % 0.5 < 0.4), {"longest_tone_s": 0.5}, id="long tones"),
        pytest.param(tone(20, 9e3), {"longest_tone_s": math.inf}, id="declined"),
        pytest.param(tone(20, 0) + HISS.conj() / 5, {"audio": True}, id="audio"),
    ],
)
def test_wanted_signals_pass_untouched(signal, options):
    air = (HISS + signal).astype(np.complex64)
    assert np.array_equal(corrected(air, **options), air)


def test_a_signal_on_a_carrier_s_frequency_survives_its_removal():
    pulses = tone(10, 0) * keyed(1000, [0, 1]) * (abs(TIME - 0.9) < 0.05)
    samples = corrected(HISS + pulses + tone(6, 0), longest_tone_s=0.5)
    assert level_db((samples - HISS - pulses)[LATE]) < -3


def test_each_fault_is_logged_once(caplog):
    caplog.set_level(logging.INFO, "coherer_dsp")
    corrected(HISS + tone(6, 0) + tone(10, 31e3) * (TIME % 0.3 < 0.2), mirrored=True)
    assert sorted(caplog.messages) == ["removing a DC offset", "removing a carrier at -31 kHz"]


@functools.cache
def faulty_sky(sample_format):
    ((air, _),) = Scene(seconds=0.1, aircraft=150).render()
    at_s = np.arange(len(air)) / 2.4e6
    air = air + tone(10, 310e3, 900, at_s) * (abs(at_s - 0.04) < 0.03) + NOISE * (at_s > 0.02)
    air += tone(6, -200e3, at_s=at_s) + tone(6, -200.2e3, at_s=at_s)
    return as_bytes(air + 0.15j * air.conj(), sample_format)


class Sips(io.BytesIO):
    most = 1 << 30

    def readinto(self, buffer):
        return super().readinto(buffer[: self.most])


def frames_of(sample_format, block_sizes, read_bytes, record_iq=None):
    signal, stream = Signal("modes", sample_format, 2.4e6), Sips(faulty_sky(sample_format))
    stream.most = read_bytes
    outputs = Framer(
        OfflineSource(stream, 2.4e6, 0), Demodulator(signal, "fast"), signal,
        lambda first: block_sizes[first // 4096 % len(block_sizes)], 256, record_iq=record_iq,
    )  # fmt: skip
    return [
        (frame["sample"], frame["snr_db"], framed.batch.samples(n).tobytes())
        for framed in outputs
        for n, frame in enumerate(framed.batch.frames)
    ]


cuts = st.lists(st.integers(1, 60_000), min_size=1, max_size=5), st.integers(999, 99_999)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.sampled_from(SampleFormat), *cuts)
def test_frames_do_not_depend_on_blocks_or_reads(sample_format, block_sizes, read_bytes):
    whole = frames_of(sample_format, [1 << 20], 1 << 30)
    assert len(whole) > 50
    assert frames_of(sample_format, block_sizes, read_bytes) == whole


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 300), st.integers(0, 3000), st.integers(30, 3000))
def test_every_block_shows_the_same_corrected_stream(before, after, block_samples):
    air = (HISS + tone(10, 9e3) * (TIME < 0.06))[:20_001]
    expected = np.concatenate([np.zeros(before), corrected(air), np.zeros(7000)])
    front_end = FrontEnd(Signal("any", SampleFormat.CF32, RATE), Geometry(1, before, after), 0.02)
    blocks = BlockReader(
        io.BytesIO(as_bytes(air)), SampleFormat.CF32, front_end.geometry, block_samples
    )
    for block in map(front_end.correct, blocks):
        shown = expected[block.first_sample :][: before + block_samples + after]
        assert np.array_equal(block.raw.view(np.complex64), shown)


def test_the_iq_recorder_gets_the_radio_s_own_samples():
    recorded = []
    frames_of(SampleFormat.CU8, [20_000], 1 << 30, lambda *block: recorded.append(block[2]))
    assert b"".join(recorded) == faulty_sky(SampleFormat.CU8)
