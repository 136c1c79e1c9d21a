import dataclasses
import io
import itertools
import subprocess

import msgspec
import numpy as np
import pyais
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coherer
from coherer_bench.ais.radio import RAMP_BITS, Transmitter, line_bits
from coherer_bench.ais.scene import Scene
from coherer_bench.ais.scoring import read_output
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import FRAME
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_core.records.kinds import Event, Point
from coherer_decoder.ais import (
    MAX_BYTES,
    PREAMBLE_BITS,
    collisions,
    framing,
    gmsk,
    refinement,
    viterbi,
)
from coherer_decoder.ais.bursts import BURST
from coherer_decoder.ais.decoder import Decoder
from coherer_decoder.ais.fields import FieldParser
from coherer_dsp.ais import BIT_SAMPLES, RATE_HZ, SLOT_SAMPLES
from coherer_dsp.ais.demodulator import Demodulator
from coherer_dsp.framer import Framer
from coherer_dsp.sources import OfflineSource
from coherer_node.ais.formats import nmea, nmea_tagged
from tests.support.running import program
from tests.support.ships import OTHER, RATE, SHIP, air_of, beacon, messages_of

any_message = st.binary(min_size=5, max_size=MAX_BYTES)


def decoded(air, effort="balanced"):
    return [m.data for m in coherer.decode(air, protocol="ais", rate_hz=RATE, effort=effort)]


def symbols_of(message):
    return np.cumprod(np.cumprod(2 * np.append(line_bits(message), [0] * 20) - 1)).astype(np.int8)


@given(any_message, st.integers(0))
def test_deframing_gives_back_what_was_framed_and_refuses_a_wrong_symbol(message, wrong):
    symbols, burst = symbols_of(message), np.zeros(1, BURST)[0]
    burst["data_start"] = framing.find_data(symbols)
    assert burst["data_start"] == PREAMBLE_BITS
    assert framing.deframe(symbols, burst)
    assert burst["payload"][: burst["payload_bytes"]].tobytes() == message
    symbols[PREAMBLE_BITS + wrong % (8 * len(message))] *= -1
    assert not framing.deframe(symbols, burst)


def test_the_matched_filter_matches_numpy():
    samples = np.random.default_rng(0).standard_normal(400, np.float32).view(np.complex64)
    derotated, out, values = np.zeros((3, 300), np.complex64)
    gmsk.matched_filter(samples, 0.1, derotated, out)
    expected = np.convolve(
        samples * np.exp(-0.1j * np.arange(200)), gmsk.MATCHED_TAPS[::-1], "same"
    )
    assert out[:200] == pytest.approx(expected, abs=1e-5)
    gmsk.sample_symbols(out, 3.25, values[:40])
    picked = np.interp(3.25 + BIT_SAMPLES * np.arange(40), np.arange(200), expected)
    assert values[:40] == pytest.approx(picked * (-1j) ** np.arange(40), abs=1e-5)


def test_sequence_detection_follows_a_carrier_offset():
    random = np.random.default_rng(0)
    sent = random.choice([-1, 1], 300)
    clean = sent + 1j * gmsk.ISI_1 * (np.roll(sent, -1) - np.roll(sent, 1))
    noise = 0.15 * random.standard_normal(600).view(complex)
    values = (clean * np.exp(0.02j * np.arange(300)) + noise).astype(np.complex64)
    symbols, survivors, decisions = (
        np.zeros(300, np.int8),
        np.zeros((2, 4), viterbi.SURVIVOR),
        np.zeros((300, 4), "u1"),
    )
    viterbi.detect(values, 1 + 0j, 0.0, survivors, decisions, symbols)
    assert (symbols == sent).all()
    assert (np.sign(values.real) != sent).sum() > 50


@pytest.mark.parametrize("length", [9, 21, 53, 90, 126])
@pytest.mark.parametrize(
    "transmitter", [{}, {"training": "10", "index": 0.53}, {"modulates_ramp": True, "index": 0.47}]
)
def test_messages_of_one_to_five_slots_pass_through(length, transmitter):
    message = SHIP.binary(np.random.default_rng(length).bytes(length - 7))
    assert decoded(air_of((0.1, message, 18), **transmitter), "fast") == [message]


def test_the_weaker_of_two_colliding_bursts_is_recovered():
    strong, weak = ([ship.position(n, n) for n in range(20)] for ship in (SHIP, OTHER))
    pairs = (((0.1 + n / 10, strong[n], 28), (0.1004 + n / 10, weak[n], 18)) for n in range(20))
    air = air_of(*itertools.chain(*pairs))
    for effort in ("fast", "balanced"):
        received = decoded(air, effort)
        assert [message for message in received if message not in weak] == strong
        assert len(set(received) & set(weak)) >= 17


@pytest.mark.parametrize("apart_db", [0, 2])
def test_two_bursts_of_similar_strength_are_detected_jointly(apart_db):
    first, second = ([ship.position(n, n) for n in range(30)] for ship in (SHIP, OTHER))
    air = air_of(*((0.1 + n / 10, first[n], 22) for n in range(30)))
    later = air_of(*((0.1 + n / 10 + n * 3.3e-5, second[n], 22 - apart_db) for n in range(30)))
    count = min(len(air), len(later))
    air = air[:count] + later[:count] * np.exp(2j * np.pi * 230 / RATE * np.arange(count))
    received = decoded(air, "max")
    assert len(set(received)) == len(received) >= 48
    assert set(received) <= {*first, *second}
    assert len(decoded(air, "fast")) < 15


def share_received(effort, wanted_db, other_db, wanted_long, other_long=False, slots_later=0):
    """Collide 20 pairs of bursts, and return the share of each pair's first that is received."""
    wanted, others = (
        [ship.binary(bytes([n, 85]) * 20) if long else ship.position(n, n) for n in range(20)]
        for ship, long in ((SHIP, wanted_long), (OTHER, other_long))
    )
    bursts = []
    for n in range(20):
        start_s = 0.1 + n * 0.16
        other_s = start_s + slots_later * SLOT_SAMPLES / RATE_HZ + (n - 10) * 7e-5
        bursts += [(other_s, others[n], other_db), (start_s, wanted[n], wanted_db)]
    received = decoded(air_of(*bursts), effort)
    assert len(set(received)) == len(received)
    assert set(received) <= {*wanted, *others}
    return len(set(received) & set(wanted)) / 20


@pytest.mark.parametrize(
    ("wanted_db", "other_db", "wanted_long", "other_long", "slots_later", "least"),
    [
        pytest.param(7, 32, False, False, 0, 0.85, id="weak under strong"),
        pytest.param(12, 34, True, False, 0, 0.9, id="long under a strong burst's tail"),
        pytest.param(22, 28, False, True, -1, 0.95, id="in a long burst's second slot"),
        pytest.param(20, 20, True, True, 1, 0.5, id="two long bursts that share a slot"),
        pytest.param(7, 11, False, False, 0, 0.65, id="two weak bursts"),
    ],
)
def test_max_effort_recovers_a_collided_burst(
    wanted_db, other_db, wanted_long, other_long, slots_later, least
):
    assert share_received("max", wanted_db, other_db, wanted_long, other_long, slots_later) >= least


@pytest.mark.parametrize("index", [0.48, 0.5, 0.52])
def test_refinement_finds_a_transmitter_s_deviation(index):
    message, burst = SHIP.identity(), np.zeros(1, BURST)[0]
    samples = Transmitter(index=index).burst(message, RATE_HZ, 0)
    derotated, matched = np.zeros((2, len(samples) + 20), np.complex64)
    gmsk.matched_filter(samples, 0.0, derotated, matched)
    symbols, burst["start"] = symbols_of(message)[:450], (RAMP_BITS + 1) * BIT_SAMPLES
    for _ in range(2):
        refinement.refine(matched, symbols, np.zeros(450, np.complex64), burst)
    assert burst["deviation_error"] == pytest.approx(np.pi * (index - 0.5), abs=0.015)


@given(st.binary(min_size=5, max_size=30), st.integers(10, PREAMBLE_BITS - 1))
def test_a_wrong_symbol_in_the_preamble_is_corrected_and_data_is_no_preamble(message, wrong):
    sent, burst = symbols_of(message), np.zeros(1, BURST)[0]
    symbols, abs_llr = sent.copy(), np.full(len(sent), 9.0)
    symbols[wrong], abs_llr[wrong] = -sent[wrong], 3
    assert framing.restore_preamble(symbols, abs_llr, burst)
    assert (burst["data_start"], symbols.tolist()) == (PREAMBLE_BITS, sent.tolist())
    assert framing.deframe(symbols, burst)
    assert framing.has_closing_flag(symbols, abs_llr, burst)
    symbols[burst["data_end"] + 4] *= -1
    assert not framing.has_closing_flag(symbols, abs_llr, burst)
    assert not framing.restore_preamble(symbols[PREAMBLE_BITS:], abs_llr[PREAMBLE_BITS:], burst)


def test_a_frame_s_messages_do_not_depend_on_the_frames_before_it():
    air = np.concatenate([part for part, _ in Scene(seconds=3, ships=600).render()])
    signal = Signal("ais", SampleFormat.CF32, RATE)
    source = OfflineSource(io.BytesIO(air.astype(np.complex64).tobytes()), RATE, 0)
    outputs = Framer(source, Demodulator(signal, "max"), signal, len(air), 4096)
    batch = max((framed.batch for framed in outputs), key=len)
    decoder = Decoder(batch.signal, "max")
    forwards = decoder.decode(batch).messages
    backwards = decoder.decode(
        dataclasses.replace(batch, frames=batch.frames[::-1].copy())
    ).messages
    assert len(forwards) > 50
    for name in ("payload", "offset_hz", "corrected"):
        assert sorted(forwards[name].tolist()) == sorted(backwards[name].tolist())


def test_the_envelope_gives_the_powers_of_two_bursts():
    random = np.random.default_rng(0)
    a, b = np.exp(2j * np.pi * random.random((2, 20_000)))
    samples = 2 * a + b + 0.5 * random.standard_normal(40_000).view(complex)
    powers = collisions.burst_powers(samples.astype(np.complex64), 0.5)
    assert powers == pytest.approx((4, 1), abs=0.1)


@given(st.integers(0, 30), st.integers(1, 80))
def test_a_moving_average_matches_numpy(half_window, count):
    values = np.random.default_rng(0).standard_normal(2 * count, np.float32).view(np.complex64)
    means = np.zeros(count, np.complex64)
    gmsk.moving_average(values, half_window, means)
    expected = [values[max(n - half_window, 0) : n + half_window + 1].mean() for n in range(count)]
    assert means == pytest.approx(expected, abs=1e-5)


def test_refinement_and_chase_search_decode_weak_bursts_and_nothing_false():
    sent = [SHIP.position(n, n) for n in range(200)]
    air = air_of(*((0.1 + n / 16, message, 6) for n, message in enumerate(sent)))
    fast, most = decoded(air, "fast"), decoded(air, "max")
    assert set(most) <= set(sent)
    assert 180 <= len(most) > len(fast) >= 165


@pytest.mark.parametrize("audio", [False, True])
@given(st.integers(0, 2**32), st.integers(0, 9000), st.integers(0, 9000), st.floats(0, 1e11))
def test_a_frame_with_any_length_and_any_bytes_does_not_crash_the_decoder(
    audio, seed, count, lead, level
):
    random = np.random.default_rng(seed)
    raw = random.standard_normal(2 * count, np.float32).view(np.uint8)
    raw[random.random(len(raw)) < random.choice([0, 0.01, 1])] = random.integers(256)
    frames, signal = np.zeros(1, FRAME), Signal("ais", SampleFormat.CF32, RATE_HZ, audio=audio)
    frames["span_count"], frames["span_lead"], frames["level"] = count, lead, level
    batch = Batch(signal, frames, np.zeros(0, np.int8), raw)
    assert len(Decoder(signal, "max").decode(batch).messages) == 0


@given(any_message)
def test_sentences_fit_nmea_and_carry_the_message(message):
    lines = nmea(messages_of(message)).splitlines(keepends=True)
    assert all(len(line) <= 82 and pyais.NMEAMessage(line.strip()).is_valid for line in lines)
    assert read_output(b"".join(lines).decode()) == [message]


def test_a_tag_block_has_the_capture_time():
    (read,) = pyais.IterMessages(nmea_tagged(messages_of(SHIP.identity())).splitlines())
    read.tag_block.init()
    assert (read.tag_block.is_valid, read.tag_block.receiver_timestamp) == (True, "1700000000")
    assert read.decode().shipname == "EIDER"


def test_gpsdecode_reads_our_sentences():
    sent = SHIP.position(0, 0), SHIP.identity(), SHIP.binary(bytes(119)), SHIP.safety("HELP ME")
    done = subprocess.run(
        [program("gpsdecode")], input=nmea(messages_of(*sent)), capture_output=True, check=True
    )
    read = list(map(msgspec.json.decode, done.stdout.splitlines()))
    assert [(m["type"], m["mmsi"]) for m in read] == [(n, SHIP.mmsi) for n in (1, 5, 8, 14)]
    assert (read[0]["lat"], read[1]["shipname"], read[3]["text"]) == (53.5, "EIDER", "HELP ME")


@given(st.integers(0, 63), any_message)
def test_any_message_gives_fields_that_json_and_central_accept(kind, data):
    messages = messages_of(bytes([kind << 2]) + data[1:])
    (fields,) = msgspec.json.decode(msgspec.json.encode(FieldParser().parse(messages)))
    assert (fields["msg_type"], "type" in fields) == (kind, False)
    for target, _, place, _, text, _ in FieldParser().observations(messages):
        event = Event(
            from_ns=0, to_ns=0, target=target, text=text, point=place and Point(0, *place)
        )
        assert msgspec.json.decode(msgspec.json.encode(event), type=Event) == event


def test_beacons_and_safety_messages_are_events():
    messages = messages_of(SHIP.position(0, 0), SHIP.identity(), beacon(), SHIP.safety("FIRE"))
    assert [
        (s.target, s.position, s.name, s.event) for s in FieldParser().observations(messages)
    ] == [
        ("211234560", (53.5, 8.5, None), "", ""),
        ("211234560", None, "EIDER", ""),
        ("972000001", (53.5, 8.5, None), "", "man overboard active"),
        ("211234560", None, "", "safety message: FIRE"),
    ]


@pytest.mark.parametrize("effort", ["fast", "max"])
def test_a_strong_message_is_given_whole_though_it_overruns_its_type_s_slot(effort):
    extras = (np.random.default_rng(count).bytes(count) for count in (*range(1, 10), 30, 90))
    sent = [SHIP.position(0, 0) + extra for extra in extras]
    assert decoded(air_of(*((0.1 + 0.2 * n, m, 28) for n, m in enumerate(sent))), effort) == sent
