import numpy as np
import pytest

from coherer_bench.satellite.modulation import fm_audio, ssb_audio, white_noise
from coherer_decoder.satellite.identification.ranking import nominal_baud, rank
from coherer_decoder.satellite.identification.search import EFFORTS, search
from coherer_decoder.satellite.symbols import Span
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from tests.decoder.satellite.batches import beacon, burst

NAMES = [
    "fsk9600-ax25",
    "fsk4800-ax100",
    "fsk1200-ax25-plain",
    "fsk19200-ax100-rs",
    "fsk9766-ccsds-size100-dual-dsn",
    "fsk7000-ax25",
    "afsk1240-ax25",
    "afsk1200-snet",
    "afsk4800-u482c-tones2400+4800",
    "bpsk1200-ax25",
    "bpsk9600-ccsds-size100-differential",
]


def heard(samples, mode):
    if mode.modulation == "bpsk":
        return ssb_audio(samples, 1500 if mode.baud < 2000 else 12_000)
    return fm_audio(samples, max(12_000, 1.5 * mode.baud))


@pytest.mark.parametrize("audio", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_bursts_mode_is_found(name, audio):
    mode, data = read_mode(name), beacon(size=100)
    samples = burst(data, mode, snr_db=24)
    (found,) = search(Span(heard(samples, mode) if audio else samples, 0.0), (), "balanced")
    assert (found.packet.data, mode_name(found.packet.mode)) == (data, name)


@pytest.mark.parametrize(
    ("name", "snr_db"), [("fsk9600-ax25", 7), ("afsk1200-ax25", 11), ("bpsk1200-ax25", 5)]
)
def test_a_waveform_is_ranked_first_even_where_it_is_too_weak_to_read(name, snr_db):
    mode = read_mode(name)
    samples = burst(beacon(size=150), mode, snr_db, offset_hz=2000)
    first = rank(Span(samples, 2000.0), EFFORTS["balanced"].min_strength)[0].waveform
    assert (first.modulation, first.baud) == (mode.modulation, mode.baud)


def test_a_second_transmitter_is_found_beside_a_known_one():
    known, other = read_mode("fsk9600-ax25"), read_mode("fsk4800-ax100")
    pause = np.zeros(48_000, np.complex64)
    samples = np.concatenate([burst(beacon(0), known), pause, burst(beacon(1), other)])
    assert [r.packet.mode for r in search(Span(samples, 0.0), [known], "max")] == [known, other]


def test_a_rate_close_to_a_known_one_is_no_new_mode():
    known = Mode("fsk", 7010, "ax25-g3ruh")
    samples = burst(beacon(), Mode("fsk", 7000, "ax100-golay"))
    (first,) = search(Span(samples, 0.0), [known], "balanced")
    again = search(Span(samples, 0.0), [Mode("fsk", 7010, "ax100-golay")], "max")
    assert (first.packet.mode.framing, [r.packet.mode.baud for r in again]) == (
        "ax100-golay",
        [7010],
    )


def test_only_a_rate_within_a_percent_is_reported_as_the_usual_one():
    assert list(map(nominal_baud, [9571.2, 9679, 9765.6, 1240.2])) == [9600, 9600, 9766, 1240]


@pytest.mark.parametrize("audio", [False, True])
def test_noise_and_a_steady_tone_give_no_candidate(audio):
    noise, at = white_noise(100_000, np.random.default_rng(1)), np.arange(100_000)
    tone = np.exp(2j * np.pi * 4800 / 48_000 * at)
    for samples in (noise, (noise + tone).astype(np.complex64)):
        span = Span(samples.real.copy() if audio else samples, 0.0)
        assert rank(span, EFFORTS["balanced"].min_strength) == []


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize("count", [0, 1, 5000])
@pytest.mark.parametrize("value", [0, 1, 1e-44, 1e38, np.nan])
def test_empty_constant_and_damaged_samples_give_no_packet(value, count, dtype):
    assert search(Span(np.full(count, value, dtype), 0.0), (), "balanced") == []
