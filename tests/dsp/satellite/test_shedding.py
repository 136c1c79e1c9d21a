"""The limit on the channels' memory, and the test that tells a downlink from a hump of noise."""

import functools
import io
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

from coherer_bench.satellite.modulation import Transmitter, white_noise
from coherer_core.frames.header import ASSIGNED, GIVEN_UP
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.targets import target_key
from coherer_dsp.framer import Framer
from coherer_dsp.satellite import bank, demodulator, tracking
from coherer_dsp.satellite.attribution import Attributor
from coherer_dsp.satellite.burst_detector import READING
from coherer_dsp.satellite.channel import Channel
from coherer_dsp.satellite.demodulator import Demodulator
from coherer_dsp.satellite.downlink import TAIL_SAMPLES, Band, Downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_dsp.satellite.shedding import channels_to_keep
from coherer_dsp.sources import OfflineSource
from tests.dsp.satellite.test_demodulator import FSK, RATE, burst, carrier, frames_of

BAND_HZ, SECONDS = 384_000, 9
PLACES_HZ = -150e3, -100e3, -50e3, 50e3, 100e3, 150e3
ONE_BYTES = 1_200_000  # This holds one channel of continuous FSK.


def hump(count, snr_db, width_hz, offset_hz=0.0, rate_hz=RATE, seed=1):
    """Return noise whose density is `snr_db` over that of white noise with a power of 1."""
    is_inside = abs(np.fft.fftfreq(count, 1 / rate_hz) - offset_hz) < width_hz / 2
    spectrum = np.fft.fft(white_noise(count, np.random.default_rng(seed)))
    return np.fft.ifft(spectrum * is_inside) * 10 ** (snr_db / 20)


@functools.cache
def band_air(*signals):
    """Return a band's samples, given each signal's kind, SNR, start and end."""
    rng = np.random.default_rng(0)
    air = white_noise(SECONDS * BAND_HZ, rng)
    for hz, (kind, snr_db, from_s, to_s) in zip(PLACES_HZ, signals, strict=False):
        if kind == "hump":
            sent = hump(round((to_s - from_s) * BAND_HZ), snr_db, 9e3, hz, BAND_HZ)
        else:
            bits = rng.integers(2, size=round((to_s - from_s) * FSK.baud))
            gain = (10 ** (snr_db / 10) * FSK.baud / BAND_HZ) ** 0.5
            sent = gain * Transmitter(hz).burst(bits, FSK, BAND_HZ)
        part = air[round(from_s * BAND_HZ) :][: len(sent)]
        part += sent[: len(part)]
    return air.tobytes()


def listed(count, **fields):
    downlinks = (Downlink(f"SAT-{n}", 437e6 + hz, (FSK,)) for n, hz in enumerate(PLACES_HZ[:count]))
    return Band(437e6, tuple(downlinks), **fields)


def batches_of(air, band, block=96_000):
    signal = Signal("satellite", SampleFormat.CF32, BAND_HZ)
    source = OfflineSource(io.BytesIO(air), BAND_HZ, 0)
    for output in Framer(source, Demodulator(signal, "fast", band), signal, block, 256):
        yield output.batch


def frames_in(air, band, block=96_000):
    return np.concatenate([batch.frames for batch in batches_of(air, band, block)])


def shed_channels(frames):
    return set(frames["channel"][frames["flags"] & GIVEN_UP != 0].tolist())


HUMP, WEAK, STRONG = ("hump", 20, 0, SECONDS), ("fsk", 8, 0, SECONDS), ("fsk", 20, 0, SECONDS)
AMONG_HUMPS = HUMP, HUMP, WEAK, HUMP, ("fsk", 10, 6, 6.5), HUMP


def test_downlinks_among_stronger_humps_keep_their_samples_and_the_rest_is_counted(caplog):
    air = band_air(*AMONG_HUMPS)
    whole = list(batches_of(air, listed(6)))
    assert not caplog.messages
    limited = list(batches_of(air, listed(6, max_bytes=3 * ONE_BYTES)))
    assert len(caplog.messages) == 1
    assert "satellite.max_channel_bytes" in caplog.messages[0]
    wanted, frames = (np.concatenate([b.frames for b in each]) for each in (whole, limited))
    assert {2, 4} <= set(frames["channel"].tolist()) - shed_channels(frames)
    for name in ("seq", "sample", "captured_ns", "channel", "target", "snr_db", "chance"):
        assert frames[name].tolist() == wanted[name].tolist()

    is_shed = frames["flags"] == ASSIGNED | GIVEN_UP
    assert is_shed.sum() >= 10
    assert not frames["span_count"][is_shed].any()
    assert not frames["soft_count"][is_shed].any()
    owned = wanted["span_count"] - wanted["span_lead"] - TAIL_SAMPLES
    assert frames["span_lead"][is_shed].tolist() == owned[is_shed].tolist()
    spans = [[b.samples(n) for b in each for n in range(len(b))] for each in (whole, limited)]
    assert all(np.array_equal(spans[0][n], spans[1][n]) for n in np.flatnonzero(~is_shed))
    assert all(set(b.frames["target"]) <= set(map(target_key, b.names)) for b in limited)


def test_shedding_does_not_depend_on_where_blocks_are_cut():
    air, band = band_air(*AMONG_HUMPS), listed(6, max_bytes=3 * ONE_BYTES)
    names = ["sample", "channel", "flags", "span_lead", "span_count"]
    large, small = (frames_in(air, band, block)[names].tolist() for block in (1 << 22, 20_011))
    assert large == small


def test_the_limit_bounds_the_memory_that_is_held_between_blocks():
    def most_bytes(air, band):
        tracemalloc.start()
        try:
            return max(tracemalloc.get_traced_memory()[0] for b in batches_of(air, band) if not b)
        finally:
            tracemalloc.stop()

    band = replace(listed(6), downlinks=tuple(replace(d, modes=()) for d in listed(6).downlinks))
    quiet, busy = band_air(), band_air(*AMONG_HUMPS)
    frames_in(busy, band)  # This loads the kernels.
    quiet_bytes = most_bytes(quiet, band)
    assert most_bytes(busy, replace(band, max_bytes=4_000_000)) < quiet_bytes + 4_000_000
    assert most_bytes(busy, band) > quiet_bytes + 2 * 4_000_000


def test_downlinks_that_are_cut_at_once_leave_in_small_batches():
    band = replace(listed(6), downlinks=tuple(replace(d, modes=()) for d in listed(6).downlinks))
    sizes = [batch.nbytes for batch in batches_of(band_air(*AMONG_HUMPS), band)]
    assert max(sizes) < 5_000_000 < sum(sizes) / 4


@pytest.mark.parametrize(("weights", "shed"), [({}, {0}), ({"SAT-0": 4.0}, {1})])
def test_the_weaker_downlink_is_shed_unless_it_has_more_weight(weights, shed):
    frames = frames_in(band_air(WEAK, STRONG), listed(2, max_bytes=ONE_BYTES, weights=weights))
    assert shed_channels(frames) == shed


def test_equal_downlinks_do_not_displace_each_other():
    frames = frames_in(band_air(STRONG, STRONG, STRONG), listed(3, max_bytes=2 * ONE_BYTES))
    assert len(shed_channels(frames)) == 1


def test_a_shed_channel_gets_its_place_back_when_there_is_room():
    band = listed(2, max_bytes=ONE_BYTES + 400_000)  # and an idle channel
    frames = frames_in(band_air(WEAK, ("fsk", 20, 0, 3)), band)
    flags = frames["flags"][frames["channel"] == 0]
    assert flags[0] & GIVEN_UP
    assert not (flags[-2:] & GIVEN_UP).any()


def test_a_channel_that_does_not_fit_leaves_its_room_to_smaller_ones():
    assert channels_to_keep([5, 6, 2, 4], [0.9, 0.8, 0.1, 0.2], 9) == [True, False, False, True]


def test_a_retuned_channel_forgets_that_it_held_only_noise():
    channel, readings = Channel(1, Downlink("SAT"), audio=False), np.zeros(20, READING)
    readings["burst_cells"], readings["floor"] = 1, 1
    for first, nats in (100, -1), (120, 0):
        readings["modulation_nats"] = nats
        channel.resume(first)
        channel.readings.add(first, readings.copy())
        channel.cutter.take(first, readings["burst_cells"].tolist())
        channel.forget(first + 20, 0)
        assert channel.holds_only_noise == (nats < 0)
        (cut,) = channel.cutter.finish(first + 20)
        channel.frames(cut, Attributor(Band()), 0)


def test_a_downlink_takes_the_channel_of_a_hump_when_none_is_free(monkeypatch):
    for module in demodulator, tracking:
        monkeypatch.setattr(module, "MAX_DOWNLINKS", 3)
    air = band_air(STRONG, HUMP, ("fsk", 15, 5, 5.5))
    frames = frames_in(air, Band(survey=True))
    likely = frames[frames["chance"] > 0.5]
    assert likely["sample"][likely["channel"] == 2] / RATE == pytest.approx([5], abs=0.2)
    assert len(set(likely["target"][likely["channel"] == 1])) == 1


@pytest.mark.parametrize("modes", [(), (FSK,)])
@pytest.mark.parametrize(("snr_db", "width_hz"), [(12, 9e3), (20, 5e3)])
def test_a_hump_of_noise_has_little_chance(modes, snr_db, width_hz):
    air = white_noise(6 * RATE, np.random.default_rng(0)) + hump(6 * RATE, snr_db, width_hz, 3e3)
    frames = frames_of(air, *modes)
    assert frames["snr_db"].min() > 9
    assert frames["chance"].max() < 0.05


def test_a_short_packet_over_a_hump_keeps_its_chance():
    air = burst(FSK, 1500, 26, lead=3 * RATE, tail=2 * RATE)
    air += hump(len(air), 12, 9e3) * air[:RATE].std()
    assert frames_of(air)["chance"].max() > 0.9


@pytest.mark.parametrize("carrier_gain", [0, 2])
@pytest.mark.parametrize(
    ("name", "snr_db", "transmitter"),
    [
        ("fsk9600-ax25", 10, {}),
        ("fsk1200-ax25", 12, {"index": 6}),
        ("bpsk9600-ccsds", 2, {"roll_off": 0.2}),
        ("bpsk1200-ax25", 9, {}),
        ("afsk1200-ax25", 17, {}),
        ("afsk1200-ax25", 30, {"fm_deviation_hz": 1200}),
    ],
)
def test_a_fading_downlink_keeps_its_chance(name, snr_db, transmitter, carrier_gain, monkeypatch):
    mode = read_mode(name)
    air = burst(mode, 5 * int(mode.baud), np.inf, 0, 0, **transmitter)
    air *= 1 + 0.5 * np.sin(2 * np.pi * np.arange(len(air)) / RATE)
    air += carrier_gain * carrier(310, len(air))
    noise_gain = (RATE / mode.baud / 10 ** (snr_db / 10)) ** 0.5
    air += noise_gain * white_noise(len(air), np.random.default_rng(1))
    chances = frames_of(air, mode)["chance"]
    monkeypatch.setattr(bank, "modulation_nats", lambda cells, _: np.zeros(len(cells)))
    assert chances.tolist() == frames_of(air, mode)["chance"].tolist()
    assert chances.max() > 0.3
