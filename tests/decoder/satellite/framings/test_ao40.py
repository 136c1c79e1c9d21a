"""AO-40 FEC: from symbols, from simulated signals through both stages, and from recordings."""

import numpy as np
import pytest

from coherer_bench.satellite.ao40 import frame
from coherer_bench.satellite.encoding import encoder_of
from coherer_bench.satellite.modulation import modulate, ssb_audio, white_noise
from coherer_decoder.messages import CLOCK_HZ
from coherer_decoder.satellite.decoder import Decoder
from coherer_decoder.satellite.demodulators import line_codes
from coherer_decoder.satellite.framings import ao40
from coherer_decoder.satellite.framings.deframing import deframe
from coherer_decoder.satellite.identification.search import search
from coherer_decoder.satellite.receiver import receive
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_dsp.satellite.mode_names import mode_name, read_mode
from coherer_node import api
from tests.decoder.satellite.batches import burst, framed
from tests.dsp.satellite.test_demodulator import band_of, batches_of
from tests.support.running import shared

FUNCUBE, QO_100 = "dbpsk1200-ao40", "dbpsk-manchester400-ao40"
DATA = np.random.default_rng(0).bytes(256)


def symbols_of(llr, positions=None):
    llr = np.asarray(llr, np.float32)
    positions = 40.0 * np.arange(len(llr)) if positions is None else positions
    masks = np.ones(len(llr), np.uint32)
    return Symbols(llr, np.abs(llr), masks, positions, lambda *_: Quality(0, 0))


def clean(data):
    return 8.0 * frame(data) - 4


def read(llr, name="fsk1200-ao40", positions=None):
    return [p.data for p in deframe(symbols_of(llr, positions), read_mode(name), "balanced")]


@pytest.mark.parametrize("framing", ["ao40", "ao40-short", "ao40-crc", "ao40-crc-short"])
@pytest.mark.parametrize("sign", [1, -1])
def test_each_form_is_read_in_either_polarity(framing, sign):
    mode = read_mode(f"fsk1250-{framing}")
    data = encoder_of(mode).example(mode, np.random.default_rng(1))
    assert read(sign * clean(data), mode_name(mode)) == [data]


def test_a_wrong_crc_is_refused_and_a_right_one_stays_in_the_packet():
    # The catalogued check value of CRC-16/ARC, which leading zeros do not change.
    data = bytes(245) + b"123456789\x3d\xbb"
    assert read(clean(data), "fsk1250-ao40-crc") == [data]
    assert read(clean(data[:-1] + b"\0"), "fsk1250-ao40-crc") == []


@pytest.mark.parametrize("slip", [-7, -1, 1, 30])
def test_symbols_gained_or_lost_in_a_fade_are_counted_by_their_times(slip):
    llr, times = clean(DATA), 40.003 * np.arange(5200)
    llr = np.concatenate([llr[:2000], np.zeros(800 + slip), llr[2800:]])
    faded = np.linspace(times[2000], times[2799], 800 + slip)
    assert read(llr, positions=np.concatenate([times[:2000], faded, times[2800:]])) == [DATA]


def test_a_packet_whose_start_was_not_recorded_has_its_true_time():
    mode = read_mode(FUNCUBE)
    samples = modulate(frame(DATA), mode, np.random.default_rng(0), 15, tail=3000)[24_000:]
    [reception] = receive(Span(samples, 0.0), [mode], "balanced")
    assert reception.packet.data == DATA
    assert reception.first_sample == pytest.approx(-24_000, abs=100)


@pytest.mark.parametrize("name", [FUNCUBE, "dbpsk1200-ao40-short", "fsk1200-ao40"])
def test_noise_behind_a_perfect_sync_word_gives_nothing(name):
    mode, rng = read_mode(name), np.random.default_rng(2)
    shape = ao40.SHORT_SHAPE if "short" in name else ao40.LONG_SHAPE
    for _ in range(5):
        bits = rng.integers(2, size=shape.symbols)
        bits[:: shape.line_symbols] = ao40.SYNC[: shape.lines]
        bits = np.cumsum(bits) % 2 if mode.modulation == "dbpsk" else bits
        symbols = line_codes.decoded(
            symbols_of((2 * bits - 1) * rng.uniform(1, 5, len(bits))), mode
        )
        assert deframe(symbols, mode, "max") == []


@pytest.mark.parametrize("llr", [np.zeros(6000), np.ones(6000), np.resize([1, -1], 6000), []])
def test_silence_a_carrier_and_a_preamble_give_nothing(llr):
    assert read(llr) == read(llr, "fsk1200-ao40-short") == []


def test_plain_noise_gives_nothing():
    assert read(np.random.default_rng(3).normal(0, 3, 500_000)) == []


@pytest.mark.parametrize(("name", "snr_db"), [(FUNCUBE, 0.3), (QO_100, 2), ("fsk1250-ao40", 3.5)])
def test_weak_packets_are_received_with_their_snr(name, snr_db):
    mode = read_mode(name)
    for seed in range(2):
        [reception] = receive(Span(burst(DATA, mode, snr_db, seed), 0.0), [mode], "balanced")
        assert reception.packet.data == DATA
        assert reception.quality.snr_db == pytest.approx(snr_db, abs=1.5)


@pytest.mark.parametrize("modulation", ["dbpsk", "bpsk-manchester", "dbpsk-manchester"])
def test_a_line_code_carries_any_framing(modulation):
    mode = read_mode(f"{modulation}2400-ax100")
    [reception] = receive(Span(burst(DATA[:40], mode, 9), 0.0), [mode], "fast")
    assert reception.packet.data == DATA[:40]


@pytest.mark.parametrize("is_given", [True, False])
@pytest.mark.parametrize(
    ("name", "audio"), [(FUNCUBE, False), (FUNCUBE, True), ("fsk5000-ao40", False)]
)
def test_no_cut_loses_packets_that_fade_at_their_start_middle_and_end(name, audio, is_given):
    mode, rng, lead = read_mode(name), np.random.default_rng(4), 60_000
    sent = [rng.bytes(256) for _ in range(3)]
    air = modulate(np.concatenate([*map(frame, sent)]), mode, rng, lead=lead, tail=lead)
    length = round(5200 * RATE_HZ / mode.baud)
    for start in (0, 1.4, 2.84):
        air[lead + int(start * length) :][: int(0.16 * length)] = 0
    air += white_noise(len(air), rng) * np.float32(np.sqrt(RATE_HZ / mode.baud / 30))
    batches = batches_of(
        ssb_audio(air, 1500) if audio else air, band_of(*[mode] * is_given), audio=audio
    )
    decoder = Decoder(batches[0].signal, "balanced")
    messages = np.concatenate([decoder.decode(batch).messages for batch in batches])
    assert list(messages["payload"]) == sent
    assert set(messages["mode"]) == {mode}
    starts_s = (lead + length * np.arange(3)) / RATE_HZ
    assert messages["clock"] / CLOCK_HZ == pytest.approx(starts_s, abs=0.01)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_a_packet_is_stitched_once_from_frames_in_any_order(order):
    batch = framed(burst(DATA, read_mode(FUNCUBE), 12), cuts=[80_000, 150_000], lead=9000)
    decoder = Decoder(batch.signal, "balanced")
    found = [decoder.decode(batch.select([n])).messages["payload"] for n in order]
    assert list(np.concatenate(found)) == [DATA]


RECORDINGS = {  # each one's mode, and the same in SatYAML
    "ao73": (FUNCUBE, "DBPSK, baudrate: 1200, framing: AO-40 FEC"),
    "smog_p_long": ("fsk1250-ao40", "FSK, baudrate: 1250, framing: AO-40 FEC"),
    "delfic3": ("bpsk1200-ax25-plain", "BPSK, baudrate: 1200, framing: AX.25"),
}


@pytest.mark.parametrize("given", ["mode", "satellite", None])
@pytest.mark.parametrize("recording", RECORDINGS)
def test_a_real_recording_gives_the_packets_that_its_peers_give(recording, given, tmp_path):
    (name, keys), satyaml = RECORDINGS[recording], tmp_path / "a.yml"
    satyaml.write_text(f"name: A\ntransmitters:\n  a: {{modulation: {keys}}}\n")
    settings = {given: [name if given == "mode" else str(satyaml)]} if given else {}
    path = shared(f"recordings/satellites_more/{recording}.wav")
    messages = list(api.decode(path, protocol="satellite", settings=settings))
    assert {m.fields["mode"] for m in messages} == {name}
    assert {m.data.hex() for m in messages} >= set(
        path.with_suffix(".wav.peers.txt").read_text().split()
    )


def test_qo_100s_beacon_is_found_though_no_frame_holds_a_whole_packet():
    air = burst(DATA, read_mode(QO_100), 6, offset_hz=3000)
    batches = batches_of(air, band_of())
    assert max(batch.frames["span_count"].max(initial=0) for batch in batches) < 13 * RATE_HZ
    decoder = Decoder(batches[0].signal, "balanced")
    [message] = np.concatenate([decoder.decode(batch).messages for batch in batches])
    assert (message["payload"], mode_name(message["mode"])) == (DATA, QO_100)


def test_a_carrier_tuned_to_half_of_the_baud_rate_is_found_in_audio():
    audio = ssb_audio(burst(DATA, read_mode(FUNCUBE), 12), 600)
    assert [r.packet.data for r in search(Span(audio, 0.0), [], "balanced")] == [DATA]
