import io
import os

import numpy as np
import pytest

from coherer_bench.modes import encoding
from coherer_core.frames.batch import join
from coherer_core.frames.header import CLEAN, FrameClass
from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_dsp.framer import Framer
from coherer_dsp.modes import preamble, slicer
from coherer_dsp.modes.address import NON_ICAO
from coherer_dsp.modes.demodulator import CHUNK, Demodulator
from coherer_dsp.modes.waveform import PHASES, waveform
from coherer_dsp.sources import OfflineSource
from tests.support.running import coherer
from tests.support.signals import on_air

ADDRESS = 0x4840D6
IDENTITY = encoding.squitter(ADDRESS, encoding.identity_data("TEST1"))
RANDOM = np.random.default_rng(0).random((4, 600), np.float32)


def frames_of(samples, rate_hz=2.4e6, effort="fast", block=10**6, sample_format=SampleFormat.CF32):
    signal = Signal("modes", sample_format, rate_hz)
    source = OfflineSource(io.BytesIO(samples.tobytes()), rate_hz, 0)
    return join(
        [framed.batch for framed in Framer(source, Demodulator(signal, effort), signal, block, 50)]
    )


@pytest.mark.parametrize("rate_hz", [2e6, 2.4e6, 3.2e6, 4.7e6, 8e6, 10e6, 20e6])
def test_a_burst_at_any_distance_from_a_block_edge_is_found_once(rate_hz):
    block = CHUNK * int(waveform(rate_hz).decimation)
    offsets_us = np.concatenate([np.arange(-3, 3, 0.13), np.arange(-125, 0, 9.1)])
    starts_s = (1 + np.arange(len(offsets_us))) * block / rate_hz + offsets_us * 1e-6
    samples = on_air([(s, IDENTITY, 25) for s in starts_s], starts_s[-1] + 121e-6, rate_hz)
    frames = frames_of(samples, rate_hz, block=block).frames
    frames = frames[frames["snr_db"] > 12]
    assert (frames["sample"] + frames["fraction"].astype(float)) / rate_hz == pytest.approx(
        starts_s, abs=0.15e-6
    )


def test_frames_and_bodies_do_not_depend_on_the_block_size(sky):
    samples = ((np.fromfile(sky, np.uint8, 12 * 10**5) - 127.5) / 128).astype(np.float32)
    small, large = (frames_of(samples, effort="max", block=block) for block in (1, 10**6))
    assert len(small) > 500
    for name in ("seq", "sample", "fraction", "snr_db", "target"):
        assert np.array_equal(small.frames[name], large.frames[name])
    assert np.array_equal(small.soft, large.soft)
    assert np.array_equal(small.raw, large.raw)
    assert (
        np.diff(small.frames["sample"] + small.frames["fraction"].astype(float)).min() > 2.4
    )  # 1 µs


@pytest.mark.parametrize(
    ("message", "frame_class", "flags"),
    [
        (IDENTITY, FrameClass.OTHER, CLEAN),
        (encoding.all_call(ADDRESS, 13), FrameClass.OTHER, CLEAN),
        (
            encoding.squitter(ADDRESS, encoding.position_data(52, 4, 9000, 0)),
            FrameClass.POSITION,
            CLEAN,
        ),
        (encoding.squitter(ADDRESS, f"{28:05b}001001".ljust(56, "0")), FrameClass.EVENT, CLEAN),
        (encoding.squitter(ADDRESS, f"{28:05b}001000".ljust(56, "0")), FrameClass.OTHER, CLEAN),
        (encoding.reply(5, ADDRESS, encoding.squawk_code("7500")), FrameClass.EVENT, 0),
        (encoding.reply(5, ADDRESS, encoding.squawk_code("7600")), FrameClass.EVENT, 0),
        (encoding.reply(5, ADDRESS, encoding.squawk_code("7700")), FrameClass.EVENT, 0),
        (encoding.reply(5, ADDRESS, encoding.squawk_code("7000")), FrameClass.OTHER, 0),
        (encoding.reply(16, ADDRESS, "0" * 13, "001100001".ljust(56, "0")), FrameClass.EVENT, 0),
    ],
)
def test_the_classifier_names_the_aircraft_and_the_class(message, frame_class, flags):
    frames = frames_of(on_air([(1e-4, message, 20)], 1e-3)).frames
    assert (frames[0]["target"], frames[0]["frame_class"], frames[0]["flags"]) == (
        ADDRESS,
        frame_class,
        flags,
    )


@pytest.mark.parametrize(
    ("control", "block", "target", "frame_class"),
    [
        (2, "01011000", ADDRESS, FrameClass.POSITION),
        (2, "01011001", ADDRESS + NON_ICAO, FrameClass.POSITION),
        (3, "11100010", ADDRESS + NON_ICAO, FrameClass.POSITION),
        (4, "11100010", ADDRESS + NON_ICAO, FrameClass.OTHER),
    ],
)
def test_the_classifier_reads_a_df18_by_its_control_field(control, block, target, frame_class):
    message = encoding.with_parity(f"{18:05b}{control:03b}{ADDRESS:024b}{block:0<56}")
    frames = frames_of(on_air([(1e-4, message, 20)], 1e-3)).frames
    assert (frames[0]["target"], frames[0]["frame_class"]) == (target, frame_class)


def test_false_starts_inside_a_strong_burst_rank_below_a_weak_burst():
    bursts = [(2e-4 * n, IDENTITY, 30) for n in range(1, 20)] + [(5e-3, IDENTITY, 13)]
    frames = frames_of(on_air(bursts, 6e-3), effort="max").frames
    is_burst = np.array([min(abs(f["sample"] - b[0] * 2.4e6) for b in bursts) < 2 for f in frames])
    assert is_burst.sum() == len(bursts)
    assert frames["snr_db"][~is_burst].max(initial=0) < frames["snr_db"][is_burst].min()


@pytest.mark.parametrize("lag_us", [40, 57, 64])
def test_a_stronger_burst_is_found_inside_a_sure_one_and_any_burst_straight_after_it(lag_us):
    reply, later_db = encoding.all_call(ADDRESS + 1, 0), 36 if lag_us < 64 else 16
    samples = on_air([(1e-3, reply, 20), (1e-3 + lag_us * 1e-6, IDENTITY, later_db)], 2e-3)
    frames = frames_of(samples).frames
    assert ADDRESS in frames["target"][frames["flags"] & CLEAN > 0]


@pytest.mark.parametrize("sample_format", [SampleFormat.CU8, SampleFormat.CS8])
def test_bytes_give_the_frames_of_the_same_samples_as_floats(sky, sample_format):
    """Bytes are converted only near bursts, and floats everywhere."""
    samples = complex_samples(np.fromfile(sky, np.uint8, 10**6), SampleFormat.CU8)
    raw = quantise(samples, sample_format).view(np.uint8)
    of_bytes = frames_of(raw, sample_format=sample_format).frames
    of_floats = frames_of(complex_samples(raw, sample_format)).frames
    strong = [
        frames[frames["snr_db"] > 14][["sample", "fraction", "snr_db", "target"]].tolist()
        for frames in (of_bytes, of_floats)
    ]
    assert len(strong[0]) > 100
    assert strong[0] == strong[1]


@pytest.mark.parametrize("rate_hz", [2.4e6, 3.2e6, 4.7e6, 5e6, 10e6])
def test_magnitudes_match_their_twin(rate_hz):
    wave, out = waveform(rate_hz), np.zeros(100, np.float32)
    summed = np.convolve(RANDOM[0] + 1j * RANDOM[1], np.ones(wave.summed) / wave.summed, "valid")
    preamble.magnitudes(RANDOM[0].copy(), RANDOM[1].copy(), wave, out)
    np.testing.assert_allclose(out, abs(summed[:: wave.decimation][:100]), rtol=1e-5)


def test_preamble_levels_match_their_twins():
    wave, magnitude, out = waveform(2.4e6), RANDOM[0], np.zeros(500, np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(magnitude, 30)[:500]
    preamble.pulse_level(magnitude, wave.pulse_at[1], wave.pulse_weights[1], out)
    pairs = windows[:, wave.pulse_at[1][:, None] + [0, 1]]
    np.testing.assert_allclose(out, (pairs * wave.pulse_weights[1]).sum(axis=(1, 2)), rtol=1e-5)
    preamble.quiet_level(magnitude, wave.quiet_at, out)
    np.testing.assert_allclose(out, windows[:, wave.quiet_at].mean(axis=1), rtol=1e-5)


def test_chip_levels_and_their_fit_match_their_twins():
    wave, work = waveform(2.4e6), slicer.new_workspace()
    slicer.filter_chips(RANDOM[0], 7.313, 0, 40, wave, work)
    slicer.filter_chips(RANDOM[0], 7.313, 40, 100, wave, work)
    at = 7.313 + wave.chip_samples * (np.arange(100) + 0.5) - 0.5
    taps, level = wave.filters["taps"][(at % 1 * PHASES).astype(int)], work.level[:100]
    np.testing.assert_allclose(
        level, (taps * RANDOM[0][at.astype(int)[:, None] + [0, 1, 2]]).sum(1), rtol=1e-5
    )

    work.pulses[1:102] = pulses = np.r_[1, 0, RANDOM[1, :99].round()]
    isi, own = work.isi_gain[1:101], work.own_gain[1:100]
    model = isi[:-1] * pulses[:-2] + own * pulses[1:-1] + isi[1:] * pulses[2:]
    slope, floor = np.polyfit(model, level[1:], 1)
    expected = slope, np.var(level[1:] - floor - slope * model)
    assert slicer.fit_pulses(100, wave, work)[:2] == pytest.approx(expected, abs=1e-4)


def test_decoding_mode_s_loads_none_of_scipy_s_large_packages(silence):
    done = coherer("decode", silence, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = set(done.stderr.split())
    assert "numba" in loaded
    assert not {"scipy.signal", "scipy.linalg"} & loaded
