"""Simulated bursts, from samples to packets, against what the transmitter was told."""

import numpy as np
import pytest

from coherer_bench.satellite.modulation import fm_audio, ssb_audio
from coherer_decoder.satellite.receiver import DEMODULATORS, receive
from coherer_decoder.satellite.symbols import Span
from coherer_dsp.satellite.mode_names import read_mode
from tests.decoder.satellite.batches import beacon, burst

DATA = beacon()
GOMSPACE_TONES = "afsk4800-u482c-tones2400+4800"


def packets(samples, mode, effort="balanced", offset_hz=0.0):
    return [r.packet.data for r in receive(Span(samples, offset_hz), [mode], effort)]


@pytest.mark.parametrize(
    ("name", "transmitter"),
    [
        ("fsk9600-ax25", {"bandwidth_time": 0.3}),
        ("fsk9600-ax25", {"index": 1.0, "bandwidth_time": np.inf}),
        ("fsk1200-ax25-plain", {"index": 5.0}),
        ("fsk4800-ax100", {"baud_error": 0.02, "offset_hz": 300}),
        ("fsk19200-ax100-rs", {"drift_hz_per_s": 150}),
        ("fsk1200-ax100", {"drift_hz_per_s": 150}),
        ("afsk1200-ax25", {"twist": 0.5, "offset_hz": 300}),
        ("afsk1200-ax25", {"fm_deviation_hz": 5000, "baud_error": -0.02}),
        (GOMSPACE_TONES, {}),
        ("bpsk1200-ax25", {"drift_hz_per_s": 150, "offset_hz": -200}),
        ("bpsk9600-ax25", {"baud_error": -0.02, "roll_off": 0.5}),
        ("bpsk20000-ccsds-size60", {"offset_hz": 500}),
    ],
    ids=str,
)
@pytest.mark.parametrize("effort", ["fast", "max"])
def test_a_transmitter_far_from_nominal_is_received(name, transmitter, effort):
    mode = read_mode(name)
    assert packets(burst(DATA, mode, 22, **transmitter), mode, effort) == [DATA]


@pytest.mark.parametrize(
    ("name", "snr_db"),
    [
        ("fsk9600-ax25", 7.5),
        ("fsk4800-ax100", 5),
        ("afsk1200-ax25", 13.5),
        ("bpsk1200-ax25", 6.5),
        ("bpsk9600-ccsds-size60", -0.5),
    ],
)
def test_most_weak_bursts_are_received(name, snr_db):
    mode = read_mode(name)
    heard = [packets(burst(DATA, mode, snr_db, seed), mode, "max") for seed in range(8)]
    assert heard.count([DATA]) >= 6
    assert all(each in ([], [DATA]) for each in heard)


@pytest.mark.parametrize("name", ["fsk9600-ax25", "afsk1200-ax25", GOMSPACE_TONES, "bpsk1200-ax25"])
@pytest.mark.parametrize(("snr_db", "offset_hz"), [(16, -7200), (24, 3150)])
def test_the_snr_and_the_offset_are_those_sent(name, snr_db, offset_hz):
    mode = read_mode(name)
    span = Span(burst(DATA, mode, snr_db, offset_hz=offset_hz), round(offset_hz, -3) * 1.0)
    [reception] = receive(span, [mode], "balanced")
    assert reception.quality.snr_db == pytest.approx(snr_db, abs=1.5)
    assert reception.quality.offset_hz == pytest.approx(offset_hz, abs=60)


@pytest.mark.parametrize("de_emphasis_s", [0, 75e-6, 530e-6])
@pytest.mark.parametrize("name", ["fsk9600-ax25", "fsk1200-ax100", "afsk1200-ax25"])
def test_fm_audio_is_received_inverted_and_off_centre_with_no_offset_claimed(name, de_emphasis_s):
    mode = read_mode(name)
    audio = 0.01 - fm_audio(burst(DATA, mode, 32), 15e3, de_emphasis_s)
    [reception] = receive(Span(audio, 0.0), [mode], "max")
    assert reception.packet.data == DATA
    assert np.isnan(reception.quality.offset_hz)


@pytest.mark.parametrize(("name", "carrier_hz"), [("bpsk1200-ax25", 1500), ("bpsk9600-ax25", 12e3)])
def test_the_carrier_is_found_in_ssb_audio(name, carrier_hz):
    mode = read_mode(name)
    assert packets(ssb_audio(burst(DATA, mode, 12), carrier_hz), mode) == [DATA]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("modulation", "audio"), DEMODULATORS)
def test_silence_a_constant_and_damaged_numbers_give_nothing(modulation, audio):
    mode = read_mode(f"{modulation}1200-ax25")
    for values in ([0], [1], [np.nan, np.inf, 3e38, -1], [1e-40]):
        for count in (0, 2, 20_000):
            parts = np.resize(np.array(values, np.float32), count)
            assert packets(parts if audio else parts.view("c8"), mode, "max") == []
