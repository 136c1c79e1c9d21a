import numpy as np
import pytest

from coherer_bench.modes import encoding
from coherer_decoder.messages import payloads
from coherer_dsp.modes.address import NON_ICAO
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast
from coherer_node.modes.merging import NO_FORWARD_CLOCK, Merger
from tests.support.aircraft import ADDRESS, beast_log, block, reply, squitter
from tests.support.messages import heard
from tests.support.running import shared

S = 10**9
SQUITTER, REPLY = squitter(block(4, (9, 16, 0x1A1A))), reply(4, "0001011011000")


def all_call(code):
    return encoding.with_parity(f"{11:05b}101{ADDRESS:024b}", code)


def read_in_parts(data, size):
    merger, rest, found = Merger(), b"", []
    for at in range(0, len(data), size):
        read = merger.read(rest + data[at : at + size], 0)
        rest = read.rest
        found += zip(read.messages["clock"].tolist(), payloads(read.messages), strict=True)
    return found


def test_a_mode_ac_reply_is_a_frame_of_type_1():
    assert beast(heard(b"\x77\x1a", clock=5)) == b"\x1a1\0\0\0\0\0\x05\x33\x77\x1a\x1a"


@pytest.mark.parametrize("size", [1, 7, 4096])
@pytest.mark.parametrize(
    "between",
    [b"", b"\x1a", b"*8D;\n", b"\x1a3\0\0\0", b"\x1a1" + bytes(9), b"\x1a\xe3\x1a\x1a3abcdef"],
)
def test_frames_are_found_however_they_are_cut_and_whatever_lies_between(size, between):
    sent = [(0x1A, SQUITTER), (0x1A1A1A1A1A1A, REPLY), (7, SQUITTER)]
    data = b"".join(between + beast(heard(payload, clock=clock)) for clock, payload in sent)
    assert read_in_parts(data, size) == sent


def test_a_real_receiver_s_log_is_read_whole_and_passes():
    merger, log = Merger(), [payload for _, payload in beast_log()]
    messages = merger.read(shared("recordings/ulss7.beast").read_bytes(), 0).messages
    assert payloads(messages) == log
    _, first = np.unique(messages["clock"], return_index=True)  # the log has each frame twice
    merged = merger.merge(messages[first], 1, 0)
    assert len(merged.forwarded) > 0.99 * len(first) > 4000


def test_noise_gives_no_message():
    rng, merger = np.random.default_rng(1), Merger()
    noise = heard(*(rng.bytes(rng.choice([7, 14])) for _ in range(5000)), clock=1)
    read = merger.read(beast(noise) + rng.bytes(100_000), 0)
    assert merger.merge(read.messages, 1, 0).rejected == len(read.messages) >= len(noise)


@pytest.mark.parametrize("payload", [REPLY, all_call(5)])
@pytest.mark.parametrize("voucher", [SQUITTER, all_call(0)])
@pytest.mark.parametrize("ours", [False, True])
def test_a_reply_is_accepted_only_while_its_aircraft_is_known(payload, voucher, ours):
    merger = Merger()

    def targets(at_s):
        return merger.merge(heard(payload, target=0), 1, at_s * S).forwarded["target"].tolist()

    assert targets(0) == []
    merger.note(heard(voucher), 0) if ours else merger.merge(heard(voucher), 2, 0)
    assert [targets(59), targets(99)] == [[ADDRESS], []]


def test_an_anonymous_address_is_another_target_and_vouches_for_nothing():
    sent = heard(squitter(block(4), df=18, status=1), REPLY, SQUITTER[:7], target=0)
    assert Merger().merge(sent, 1, 0).shown["target"].tolist() == [ADDRESS | NON_ICAO]


@pytest.mark.parametrize(
    ("first", "second", "clock", "after_s", "is_new"),
    [
        (0, 1, 9, 1, False),  # we heard it too
        (1, 2, 9, 1, False),
        (1, 2, 9, 3, True),
        (1, 1, 9, 0, True),  # the aircraft repeated itself
        (1, 1, 5, 3, False),  # the receiver did
        (0, 1, 5, 9, False),  # it came back with our clock
        (1, 1, 0, 9, False),  # or with none
        (1, 1, 0, 11, True),
    ],
)
def test_copies_of_one_transmission_are_merged_into_one(first, second, clock, after_s, is_new):
    merger, original = Merger(), heard(SQUITTER, clock=5)
    merger.merge(original, first, 0) if first else merger.note(original, 0)
    merged = merger.merge(heard(SQUITTER, clock=clock), second, after_s * S)
    assert (merged.forwarded["clock"].tolist(), merged.duplicates) == ([0] * is_new, not is_new)


def test_results_and_messages_marked_to_go_no_further_are_not_forwarded():
    merger, result = Merger(), beast(heard(squitter(block(9), df=18), clock=MLAT_CLOCK))
    read = merger.read(result + beast(heard(SQUITTER, clock=NO_FORWARD_CLOCK)), 0)
    merged = merger.merge(read.messages, 1, 0)
    assert (read.results, payloads(merged.shown), len(merged.forwarded)) == (result, [SQUITTER], 0)
