"""Slow and fast baud rates, from samples to packets."""

import numpy as np
import pytest

import coherer
from coherer_bench.satellite.encoding import encode, encoder_of
from coherer_bench.satellite.mobitex import TRAILER
from coherer_bench.satellite.modulation import Transmitter, fm_audio, ssb_audio, white_noise
from coherer_bench.satellite.scene import Scene
from coherer_core.frames.header import GIVEN_UP, burst_samples
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_decoder.satellite.decoder import Decoder
from coherer_dsp.blocks import Block
from coherer_dsp.satellite.demodulator import Demodulator
from coherer_dsp.satellite.downlink import RATE_HZ, Band, Downlink
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.pipeline.clips.fates import FateLog
from coherer_queues.ledger.loss_model import LossModel
from coherer_queues.queue.fair_share import FairShare
from tests.decoder.satellite.batches import beacon

LEAD_BITS, START_S, CENTRE_HZ = 256, 1.0, 436.5e6


def sent(name, packets, rate_hz, snr_db=14, pause_s=0.3, **transmitter):
    """Return bursts with no noise, for a noise power of 1. The first starts at START_S."""
    mode, rng = read_mode(name), np.random.default_rng(1)
    parts = [np.zeros(round(START_S * rate_hz), np.complex64)]
    for data in packets:
        burst = Transmitter(**transmitter).burst(encode(data, mode, LEAD_BITS, rng), mode, rate_hz)
        parts += [burst, np.zeros(round(pause_s * rate_hz), np.complex64)]
    return np.concatenate(parts) * np.float32((10 ** (snr_db / 10) * mode.baud / rate_hz) ** 0.5)


def noisy(*signals):
    air = white_noise(max(map(len, signals)), np.random.default_rng(2))
    for signal in signals:
        air[: len(signal)] += signal
    return air / 50


def heard(air, rate_hz, modes=(), **options):
    settings = {"mode": list(modes)}
    return list(
        coherer.decode(
            air, protocol="satellite", rate_hz=rate_hz, effort="balanced", settings=settings,
            **options,
        )
    )  # fmt: skip


def batches(air, rate_hz, band, audio=False):
    signal = Signal("satellite", SampleFormat.CF32, rate_hz, audio=audio)
    demodulator, raw = Demodulator(signal, "balanced", band), air.astype("c8").view(np.uint8)
    return [*demodulator.demodulate(Block(raw, 0, len(air))), *demodulator.flush()]


def decoded(found):
    decoder = Decoder(found[0].signal, "balanced")
    for batch in found:
        batch.frames["captured_ns"] = batch.frames["sample"] * 1e9 / RATE_HZ
    return [data for batch in found for data in decoder.decode(batch).messages["payload"]]


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize(
    ("name", "rate_hz", "size", "transmitter"),
    [
        ("fsk200-ax25", 48_000, 40, {"drift_hz_per_s": -140}),
        ("fsk200-ax25", 48_000, 40, {"index": 5.6, "bandwidth_time": np.inf}),
        ("fsk300-ax100", 48_000, 220, {}),  # This outlasts a frame, and the age of a carrier.
        ("bpsk500-ax25", 57_600, 40, {"drift_hz_per_s": 140}),
        ("fsk38400-ax25", 153_600, 200, {}),
        ("bpsk57600-ax100", 230_400, 200, {}),
    ],
)
def test_a_packet_has_its_mode_time_and_offset(name, rate_hz, size, transmitter, is_given):
    data, baud = beacon(size=size), read_mode(name).baud
    signal = sent(name, [data], rate_hz, 16, offset_hz=7000, **transmitter)
    (message,) = heard(noisy(signal), rate_hz, [name] * is_given)
    assert (message.data, message.fields["mode"]) == (data, name)
    assert message.captured_ns / 1e9 == pytest.approx(START_S + LEAD_BITS / baud, abs=10 / baud)
    middle_s = (LEAD_BITS + 4 * size) / baud
    offset_hz = 7000 + transmitter.get("drift_hz_per_s", 0) * middle_s
    assert message.fields["offset_hz"] == pytest.approx(offset_hz, abs=20 + baud / 200)


def test_slow_bursts_in_one_frame_may_each_have_their_own_frequency():
    scene, name = Scene(14, snr_db=(10, 20), mode="fsk200-ax25", doppler_hz=10e3), "fsk200-ax25"
    parts, truths = zip(*scene.render(), strict=True)
    expected = [truth.message for part in truths for truth in part]
    assert len(expected) > 1
    assert [m.data for m in heard(np.concatenate(parts), RATE_HZ, [name])] == expected


@pytest.mark.parametrize(
    ("name", "step_hz"),
    [("fsk200-light1", 1500), ("fsk1200-ax100", 500), ("fsk1200-ax100", 1500),
     ("fsk1200-mobitex", 500), ("bpsk1200-ccsds", 1500)],
)  # fmt: skip
def test_a_given_mode_hears_close_bursts_on_different_frequencies(name, step_hz):
    mode, rng = read_mode(name), np.random.default_rng(step_hz)
    packets = [encoder_of(mode).example(mode, rng) for _ in range(4)]
    bursts = [
        sent(name, [data], RATE_HZ, snr_db, 0.25, offset_hz=steps * step_hz)[int(RATE_HZ) :]
        for data, snr_db, steps in zip(packets, (18, 12, 18, 12), (1, -1, 0, 1.5), strict=True)
    ]
    air = noisy(np.pad(np.concatenate(bursts), (int(RATE_HZ), 0)))
    messages = sorted(heard(air, RATE_HZ, [name]), key=lambda message: message.captured_ns)
    assert [message.data for message in messages] == packets


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize("name", ["fsk1200-mobitex", "fsk4800-mobitex"])
def test_the_longest_packets_are_heard_across_the_cuts_of_an_unbroken_downlink(name, is_given):
    rng = np.random.default_rng(3)
    packets = [bytes([n, 32]) + rng.bytes(18 * 32) + TRAILER for n in range(3)]
    air = noisy(np.pad(sent(name, packets, RATE_HZ, 20, pause_s=0), (0, 10_000)))
    assert [message.data for message in heard(air, RATE_HZ, [name] * is_given)] == packets


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize(
    ("name", "rate_hz", "receiver"),
    [
        ("fsk300-ax25", 48_000, lambda air: fm_audio(air, 2000)),
        ("fsk300-ax25", 48_000, lambda air: ssb_audio(air, 1500)),
        ("bpsk200-ax25", 48_000, lambda air: ssb_audio(air, 1500)),
        ("fsk57600-ax25", 192_000, lambda air: fm_audio(air, 22_000)),
        ("bpsk38400-ax25", 192_000, lambda air: ssb_audio(air, 9000)),
    ],
)
def test_a_receiver_s_audio_gives_its_packet(name, rate_hz, receiver, is_given):
    data = beacon(size=40 if rate_hz == RATE_HZ else 250)
    audio = receiver(noisy(sent(name, [data], rate_hz, 20)))
    band = Band(downlinks=(Downlink("SAT", modes=(read_mode(name),) * is_given),))
    assert decoded(batches(audio, rate_hz, band, audio=True)) == [data]


def test_a_band_with_no_list_gives_slow_usual_and_fast_downlinks():
    rate_hz, places = (
        480_000,
        {"fsk57600-ax100": 130e3, "fsk9600-ax25": 50e3, "bpsk500-ax25": -90e3},
    )
    signals = [
        sent(name, [beacon(n, 30 if hz < 0 else 200)], rate_hz, offset_hz=hz)
        for n, (name, hz) in enumerate(places.items())
    ]
    messages = heard(noisy(*signals), rate_hz, centre_hz=CENTRE_HZ)
    found = {m.fields["mode"]: m.fields["frequency_hz"] + m.fields["offset_hz"] for m in messages}
    assert len(messages) == len(places)
    assert found == pytest.approx({name: CENTRE_HZ + hz for name, hz in places.items()}, abs=300)


def test_narrow_signals_open_no_wide_channel():
    names, rate_hz = ("fsk9600-ax25", "afsk1200-ax25", "bpsk9600-ax25"), 240_000
    signals = [
        sent(name, [beacon(n)], rate_hz, 35, offset_hz=50e3 * (n - 1))
        for n, name in enumerate(names)
    ]
    found = batches(noisy(*signals), rate_hz, Band(survey=True))
    assert len(decoded(found)) == len(names)
    assert not any(b"oversampling" in batch.soft.tobytes() for batch in found)


def test_an_unbroken_fast_downlink_gives_each_packet_once_after_it_is_stored():
    name, rate_hz, packets = "fsk38400-ax25", 153_600, [beacon(n, 200) for n in range(30)]
    air = noisy(np.pad(sent(name, packets, rate_hz, pause_s=0), (0, rate_hz // 10)))
    modes = read_mode(name), read_mode("fsk9600-ax25")
    found = batches(air, rate_hz, Band(downlinks=(Downlink("SAT", modes=modes),)))
    assert max(map(len, found)) > 2
    assert decoded([batch.select(np.arange(len(batch))) for batch in found]) == packets


def test_wide_channels_are_shed_under_the_same_limit():
    name, rate_hz = "fsk38400-ax25", 153_600
    air = noisy(sent(name, [beacon(n, 200) for n in range(30)], rate_hz, pause_s=0))
    band = Band(downlinks=(Downlink("SAT", modes=(read_mode(name),)),), max_bytes=700_000)
    frames = np.concatenate([batch.frames for batch in batches(air, rate_hz, band)])
    assert (frames["flags"] & GIVEN_UP).any()
    assert 8 * frames["span_count"].max() <= band.max_bytes
    given_up = frames[frames["flags"] & GIVEN_UP > 0]
    assert (given_up["sample"] + burst_samples(given_up)).max() / RATE_HZ < len(air) / rate_hz + 0.1


def test_a_wide_frame_lasts_as_long_as_its_burst_wherever_it_is_counted():
    name, rate_hz = "fsk38400-ax25", 153_600
    signal = sent(name, [beacon(n, 200) for n in range(8)], rate_hz, pause_s=0)
    air, burst_s = noisy(np.pad(signal, (0, rate_hz))), len(signal) / rate_hz - START_S
    (batch,) = batches(air, rate_hz, Band(downlinks=(Downlink("SAT", modes=(read_mode(name),)),)))
    fates = FateLog(rate_hz / RATE_HZ)
    fates.add(batch.frames, "decoded")
    (fate,) = fates.between(0, len(air))
    (frame,) = coherer.frames(air, protocol="satellite", rate_hz=rate_hz, settings={"mode": [name]})
    (exposure,) = LossModel(0, True, RATE_HZ).strata(batch.frames).weights / batch.frames["chance"]
    (share,) = FairShare().charge(batch, 0)
    times_s = fate.samples / rate_hz, len(frame.samples) / frame.rate_hz, exposure, 1 / share - 1
    assert times_s == pytest.approx([burst_s] * 4, abs=0.1)


def test_a_mode_that_is_too_fast_for_the_samples_is_refused_or_left_out(caplog):
    air = noisy(sent("fsk9600-ax25", [beacon()], RATE_HZ))
    with pytest.raises(coherer.InputError, match=r"fsk57600-ax25 needs over 57\.6 ksps"):
        heard(air, RATE_HZ, ["fsk57600-ax25"])
    with pytest.raises(coherer.InputError, match="sampled too slowly"):
        Scene(mode="fsk57600-ax25")
    assert len(heard(air, RATE_HZ, ["fsk57600-ax25", "fsk9600-ax25"])) == 1
    assert "leaving out the modes too fast for 48 ksps" in caplog.text
