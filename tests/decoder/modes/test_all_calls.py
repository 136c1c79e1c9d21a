"""No parity covers a DF11's interrogator code, so a DF11 is a message only if that code is sure."""

import numpy as np
import pytest

import coherer
from coherer_bench.modes import encoding
from coherer_bench.modes.scoring import match
from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, new_frames
from coherer_core.frames.signal import SampleFormat, Signal
from coherer_decoder.modes.decoder import Decoder
from coherer_dsp.modes.address import NON_ICAO
from coherer_node.protocols.truth import Truth

ADDRESS = 0x4840D6
SIGNAL = Signal("modes", SampleFormat.CU8, 2.4e6)
ALL_CALL = encoding.all_call(ADDRESS, 5)
IDENTITY = encoding.squitter(ADDRESS, encoding.identity_data("TEST1"))
ALTITUDE = encoding.reply(4, ADDRESS, encoding.altitude_code(30_000))


def sliced(*sent, weak_bits=(), wrong_bits=()):
    """Return a batch of frames with soft bits and no samples, from (seconds, message) pairs."""
    frames, soft = new_frames(len(sent)), np.zeros((len(sent), 112), np.int8)
    for n, (at_s, message) in enumerate(sent):
        bits = np.unpackbits(np.frombuffer(message, np.uint8)).astype(np.int8)
        soft[n, : len(bits)] = 120 * bits - 60
        frames["captured_ns"][n], frames["sample"][n] = at_s * 1e9, at_s * SIGNAL.rate_hz
    soft[:, list(weak_bits)] //= 30
    soft[:, list(wrong_bits)] //= -6
    frames["soft_at"], frames["soft_count"] = 112 * np.arange(len(sent)), 112
    return Batch(SIGNAL, frames, soft.reshape(-1), np.zeros(0, np.uint8))


def test_unsure_all_calls_give_no_message_but_make_their_aircraft_known():
    decoder = Decoder(SIGNAL, "balanced")
    assert len(decoder.decode(sliced((0.5, ALTITUDE))).messages) == 0
    unsure = decoder.decode(sliced((1, ALL_CALL), (2, ALL_CALL), weak_bits=[54]))
    assert len(unsure.messages) == 0
    assert len(decoder.decode(sliced((3, ALTITUDE), (4, ALL_CALL))).messages) == 2


@pytest.mark.parametrize("message", [ALL_CALL, IDENTITY], ids=bytes.hex)
def test_much_corrected_words_of_a_new_aircraft_give_no_message_but_two_make_it_known(message):
    decoder = Decoder(SIGNAL, "balanced")
    for at_s, known in ((1, False), (2, True)):
        assert len(decoder.decode(sliced((at_s, message), wrong_bits=[11, 25, 44])).messages) == 0
        assert len(decoder.decode(sliced((at_s + 0.1, ALTITUDE))).messages) == known


def test_one_all_call_decoded_twice_does_not_make_its_aircraft_known():
    decoder = Decoder(SIGNAL, "balanced")
    for _ in range(2):
        assert len(decoder.decode(sliced((1, ALL_CALL))).messages) == 1
    assert len(decoder.decode(sliced((2, ALTITUDE))).messages) == 0


@pytest.mark.parametrize(
    ("times_s", "target", "flags", "known"),
    [
        ((), ADDRESS, CLEAN, False),
        ((99,), ADDRESS, CLEAN, False),
        ((99, 99), ADDRESS, CLEAN, False),
        ((98, 99), ADDRESS, CLEAN, True),
        ((98, 99), ADDRESS, 0, False),
        ((98, 99), ADDRESS | NON_ICAO, CLEAN, False),
        ((1, 2), ADDRESS, CLEAN, False),
        ((1, 2, 50), ADDRESS, CLEAN, True),
    ],
)
def test_two_clean_headers_make_an_aircraft_known_and_one_renews_it(times_s, target, flags, known):
    decoder, frames = Decoder(SIGNAL, "fast"), new_frames(len(times_s))
    frames["captured_ns"], frames["target"], frames["flags"] = (
        np.array(times_s) * 1e9,
        target,
        flags,
    )
    decoder.overhear(frames)
    assert len(decoder.decode(sliced((100, ALTITUDE))).messages) == known


@pytest.mark.parametrize("effort", ["fast", "balanced", "max"])
def test_under_one_message_in_a_thousand_has_a_wrong_code(sky, effort):
    lines = (line.split() for line in sky.with_name("sky.cu8.truth").read_text().splitlines())
    truth = [Truth(float(at_s), bytes.fromhex(data), 0) for at_s, data, *_ in lines]
    messages = list(coherer.decode(sky, rate_hz=2.4e6, effort=effort))
    score = match(truth, [(message.captured_ns * 1e-9, message.data) for message in messages])
    all_calls = [message.fields for message in messages if message.fields["df"] == 11]
    assert len(all_calls) > 0.1 * len(messages)
    assert all("interrogator_code" in fields for fields in all_calls)
    assert score.interrogator_code_wrong < 0.001 * len(messages)
