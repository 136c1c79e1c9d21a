import io

import msgspec
import numpy as np
import pytest

from coherer_bench.satellite.modulation import (
    Transmitter,
    fm_audio,
    modulate,
    ssb_audio,
    white_noise,
)
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.targets import target_key
from coherer_dsp.blocks import Block
from coherer_dsp.framer import Framer
from coherer_dsp.satellite.demodulator import Demodulator
from coherer_dsp.satellite.downlink import (
    MAX_SPAN_SAMPLES,
    RATE_HZ,
    TAIL_SAMPLES,
    Band,
    Downlink,
    Mode,
)
from coherer_dsp.satellite.mode_names import read_mode
from coherer_dsp.sources import OfflineSource

RATE = int(RATE_HZ)
FSK, BPSK, AFSK = map(read_mode, ("fsk9600-ax25", "bpsk1200-ax25", "afsk1200-ax25"))


def band_of(*modes):
    return Band(0, (Downlink("SAT", 0, modes),))


def batches_of(air, band, block=1 << 17, rate_hz=RATE, **fields):
    signal = Signal("satellite", SampleFormat.CF32, rate_hz, **fields)
    source = OfflineSource(io.BytesIO(air.astype(np.complex64).tobytes()), rate_hz, 0)
    outputs = Framer(source, Demodulator(signal, "balanced", band), signal, block, 256)
    return [output.batch for output in outputs]


def frames_of(air, *modes, **options):
    return np.concatenate([b.frames for b in batches_of(air, band_of(*modes), **options)])


def bounds(frames):
    """Return each frame's first sample, and the start and the end of the part that it owns."""
    first = frames["sample"] - frames["span_lead"]
    return first, frames["sample"], first + frames["span_count"] - TAIL_SAMPLES


def holds(frames, start, end):
    """Return whether exactly one frame owns a packet's end, and carries the whole packet."""
    first, owned, after = bounds(frames)
    owner = (owned < end) & (end <= after)
    return owner.sum() == 1 and first[owner][0] <= start


def burst(mode, symbols, snr_db, lead=RATE // 2, tail=RATE // 2, seed=0, **transmitter):
    rng = np.random.default_rng(seed)
    return modulate(rng.integers(2, size=symbols), mode, rng, snr_db, lead, tail, **transmitter)


def noise(seconds, seed=0):
    return white_noise(round(seconds * RATE), np.random.default_rng(seed))


def carrier(hz, count, drift_hz_per_s=0):
    time_s = np.arange(count) / RATE
    return np.exp(2j * np.pi * (hz + drift_hz_per_s * time_s / 2) * time_s)


def filtered(air, gain):
    return np.fft.ifft(np.fft.fft(air) * gain(np.fft.fftfreq(len(air), 1 / RATE)))


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("name", "symbols", "snr_db", "offset_hz"),
    [
        ("bpsk9600-ccsds", 4200, -1.5, 12_000),
        ("bpsk1200-ccsds", 2000, -1.5, -7000),
        ("fsk20000-ccsds", 4200, -1.5, 3000),
        ("bpsk1200-ax25", 400, 3, -12_000),
        ("fsk1200-ax100", 600, 3, 5000),
        ("fsk9600-ax25", 800, 3, -9000),
        ("fsk19200-ax100-rs", 1600, 3, 0),
        ("afsk1200-ax25", 600, 7, 11_000),
        ("fsk4800-ax100", 1000, 35, 2000),
    ],
)
def test_a_weak_burst_is_one_frame_with_its_frequency(name, symbols, snr_db, offset_hz, known):
    mode = read_mode(name)
    air = burst(mode, symbols, snr_db, tail=RATE, offset_hz=offset_hz)
    frames = frames_of(air, *[mode] * known)
    assert len(frames) == 1
    assert holds(frames, RATE // 2, len(air) - RATE)
    assert frames["offset_hz"][0] == pytest.approx(offset_hz, abs=max(mode.baud / 10, 300))
    if known:
        assert frames["snr_db"][0] == pytest.approx(snr_db, abs=1.5)
        assert frames["level"][0] == pytest.approx(1, abs=0.25)


def test_fsk_of_a_wide_deviation_is_placed_between_its_tones():
    mode = read_mode("fsk1200-ax25")
    (frame,) = frames_of(burst(mode, 800, 12, index=6, offset_hz=-2000), mode)
    assert frame["offset_hz"] == pytest.approx(-2000, abs=200)


def test_a_stronger_burst_has_a_better_chance():
    weak, strong = (frames_of(burst(FSK, 1000, snr_db), FSK)["chance"][0] for snr_db in (3, 12))
    assert weak < 0.05 < 0.9 < strong


@pytest.mark.parametrize("modes", [(), (FSK,), (BPSK,), (AFSK,)])
@pytest.mark.parametrize(
    "gain",
    [
        np.ones_like,
        lambda hz: 10 ** (hz / 24e3 * 0.05),  # a slope of 2 dB
        lambda hz: 1 / np.sqrt(1 + (hz / 19e3) ** 16),
        lambda hz: abs(hz - 2e3) < 18e3,
    ],
)
def test_noise_carriers_and_dc_give_no_frames_through_any_passband(modes, gain):
    air = filtered(noise(2), gain) + 3 + 0.1 * carrier(8000, 2 * RATE)
    air += 30 * carrier(-4321, 2 * RATE, 100)
    assert len(frames_of(air, *modes)) == 0


def test_a_carrier_that_comes_on_is_soon_ignored_and_a_burst_beside_it_is_not():
    air = burst(BPSK, 600, 6, lead=6 * RATE, offset_hz=3000)
    air[RATE:] += 20 * carrier(-2000, len(air) - RATE)
    first, last = frames_of(air, BPSK)
    assert first["chance"] < 0.1
    assert first["span_count"] < 4 * RATE
    assert last["offset_hz"] == pytest.approx(3000, abs=100)


def test_a_preamble_and_a_run_of_equal_bytes_are_not_taken_for_carriers():
    rng, mode = np.random.default_rng(0), read_mode("bpsk1200-ax25-plain")
    air = modulate(np.arange(3000) % 2, mode, rng, 10, RATE // 2, RATE // 2)
    assert holds(frames_of(air, mode), RATE // 2, len(air) - RATE // 2)


@pytest.mark.parametrize(
    ("name", "snr_db"),
    [("bpsk9600-ccsds", -1.5), ("fsk9600-ax25", 30), ("afsk1200-ax25", 10), ("bpsk1200-ax25", 3)],
)
def test_a_downlink_that_never_stops_loses_no_packet_at_a_cut_or_an_end(name, snr_db):
    mode = read_mode(name)
    air = burst(mode, int(mode.baud) * (7 if mode.baud > 1200 else 13), snr_db, 0, 0, offset_hz=4e3)
    batches = batches_of(air, band_of(mode))
    frames, longest = np.concatenate([b.frames for b in batches]), mode.longest_packet_s * RATE
    assert len(frames) >= 3
    ends = [*range(100, len(air), 999), len(air)]
    assert all(holds(frames, max(end - 1.03 * longest, 0), end) for end in ends)
    padded = np.pad(air, RATE)
    for batch in batches:
        for n, first in enumerate(bounds(batch.frames)[0] + RATE):
            span = batch.samples(n)
            assert np.array_equal(span, padded[first : first + len(span)])


@pytest.mark.parametrize("fade_at_s", [1.0, 2.3])
def test_a_packet_is_whole_through_a_fade_that_its_code_can_fill(fade_at_s):
    mode, start = read_mode("fsk1200-ax100"), round(fade_at_s * RATE)
    air = burst(mode, 2400, np.inf)
    air[start : start + RATE // 5] = 0
    assert holds(frames_of(air + noise(3), mode), RATE // 2, len(air) - RATE // 2)


def test_the_longest_mode_still_fits_a_frame():
    mode = Mode("bpsk", 1000, "ccsds-concatenated", frame_size=1784, interleaving=8)
    frames = frames_of(noise(31).real, mode, audio=True)
    assert MAX_SPAN_SAMPLES / 2 < frames["span_count"].max() <= MAX_SPAN_SAMPLES


@pytest.mark.parametrize("step_db", [-15, 15])
def test_a_weak_burst_is_found_soon_after_the_gain_changes(step_db):
    air = burst(FSK, 1000, 4, lead=3 * RATE)
    air[2 * RATE :] *= 10 ** (step_db / 20)
    assert holds(frames_of(air, FSK), 3 * RATE, len(air) - RATE // 2)


def two_downlinks(rate_hz):
    rng = np.random.default_rng(0)
    air = white_noise(2 * rate_hz, rng)
    for mode, hz, start_s in (FSK, -61e3, 0.2), (BPSK, 72e3, 0.3), (FSK, -61e3, 1.3):
        sent = Transmitter(hz).burst(rng.integers(2, size=1200), mode, rate_hz)
        air[round(start_s * rate_hz) :][: len(sent)] += 0.5 * sent
    downlinks = Downlink("A", 436.93e6, (FSK,)), Downlink("B", 437.06e6, (BPSK,))
    return air, Band(437e6, downlinks)


def test_each_downlink_of_a_band_has_frames_of_its_own_wherever_blocks_are_cut():
    air, band = two_downlinks(250_000)
    (batch,), pieces = (
        batches_of(air, band, block, 250_000, offset_hz=10e3) for block in (1 << 20, 3001)
    )
    frames, others = batch.frames, np.concatenate([piece.frames for piece in pieces])
    assert frames["channel"].tolist() == [0, 1, 0]
    assert frames["offset_hz"] == pytest.approx([-1000, 2000, -1000], abs=300)
    assert batch.names == ("A", "B")
    for frame in frames:
        downlink = band.downlinks[frame["channel"]]
        soft = batch.soft[frame["soft_at"] :][: frame["soft_count"]].tobytes()
        assert msgspec.json.decode(soft, type=Downlink) == downlink
        assert frame["target"] == target_key(downlink.name)
    for name in ("sample", "span_lead", "span_count", "channel", "snr_db", "offset_hz"):
        assert frames[name].tolist() == pytest.approx(others[name].tolist(), abs=0.01)


def test_a_frame_leaves_soon_after_its_burst():
    air = burst(FSK, 2000, 15)
    blocks = batches_of(air, band_of(FSK), block=480)
    left = 480 * (1 + next(n for n, batch in enumerate(blocks) if len(batch)))
    assert left - (len(air) - RATE // 2) < 0.25 * RATE


@pytest.mark.parametrize("lost", [1, 5000, 30 * 86_400 * RATE])
def test_owned_parts_do_not_overlap_across_a_break(lost):
    signal, air = Signal("satellite", SampleFormat.CF32, RATE), burst(FSK, 9600, 15, 0, 0)
    demodulator, batches = Demodulator(signal, "fast", band_of(FSK)), []
    for first in (0, RATE + lost):
        batches += demodulator.demodulate(Block(air.view(np.uint8), first, RATE))
        batches += demodulator.flush()
    frames = np.concatenate([batch.frames for batch in batches])
    assert holds(frames, 0, RATE)
    assert holds(frames, RATE + lost, RATE + lost + 4000)


def test_all_audio_except_digital_silence_is_passed_on():
    sound = np.concatenate([noise(3).real, np.zeros(3 * RATE), noise(0.1).real])
    frames = frames_of(sound, FSK, audio=True)
    assert all(holds(frames, max(end - 10_000, 0), end) for end in range(1, 3 * RATE, 999))
    assert holds(frames, 6 * RATE, len(sound))
    assert not any(holds(frames, end, end) for end in range(round(3.2 * RATE), 5 * RATE, 999))
    assert frames["chance"].max() < 0.15


@pytest.mark.parametrize(
    ("mode", "receiver"), [(FSK, fm_audio), (AFSK, fm_audio), (BPSK, lambda x: ssb_audio(x, 1500))]
)
def test_audio_with_a_packet_has_a_good_chance(mode, receiver):
    (frame,) = frames_of(receiver(burst(mode, 1000, 22)), mode, audio=True)
    assert frame["chance"] > 0.5


@pytest.mark.parametrize(("audio", "rate_hz"), [(False, 8000), (False, RATE), (True, 11_025)])
def test_no_input_gives_a_warning_or_a_frame_that_is_not_finite(audio, rate_hz):
    hiss, half = noise(0.2), RATE // 10
    for air in (
        *(np.full(count, value) for count in (0, 1, half) for value in (0, np.nan, 1e38, 9e8)),
        *(np.pad(hiss * scale, half) for scale in (1e-42, 1e-20, 1e-12, 3e8)),
        np.concatenate([hiss * 1e-13, 9e8 * carrier(100, half), hiss * 1e-13]),
    ):
        band = band_of()
        for batch in batches_of(air, band, rate_hz=rate_hz, audio=audio):
            for name in ("snr_db", "level", "chance", "offset_hz"):
                assert np.isfinite(batch.frames[name]).all()
