"""Packets in KISS streams that run through frames."""

import random

import numpy as np
import pytest

from coherer_decoder.satellite.csp import crc32c
from coherer_decoder.satellite.decoder import MESSAGE
from coherer_decoder.satellite.transports import Unpacker
from coherer_dsp.satellite.contents import Contents, Transport
from coherer_dsp.satellite.downlink import ListedSatellite
from coherer_dsp.satellite.mode_names import read_mode

MODE, SIZE, SYMBOLS = read_mode("bpsk9600-ccsds-size40"), 40, 1216
PLAIN, TM = Transport(), Transport(6, virtual_channels=(0, 2))


def pieces(packets):
    escaped = (p.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc") for p in packets)
    stream = b"\xc0" + b"\xc0".join(escaped) + b"\xc0"
    return [stream[at : at + SIZE].ljust(SIZE, b"\xc0") for at in range(0, len(stream), SIZE)]


def tm(channel, count, data):
    return bytes([0, channel << 1, 0, count % 256, 0, 0]) + data


def unpacked(transport, frames, is_packet=False):
    """Each frame comes with its place in time, counted in frames."""
    listed = ListedSatellite(None, ((0.0, MODE, Contents((transport,), is_packet)),))
    unpacker, found = Unpacker({"A": listed}), []
    for slot, data in frames:
        (message,) = messages = np.zeros(1, MESSAGE)
        message["name"], message["mode"], message["payload"] = "A", MODE, data
        message["symbols"], seconds = SYMBOLS, slot * SYMBOLS / MODE.baud
        message["clock"], message["captured_ns"] = seconds * 12e6, seconds * 1e9
        found += unpacker.unpack(messages)["payload"].tolist()
    return found


def some_packets(rng):
    return [bytes([n]) + rng.randbytes(rng.randrange(4, 130)) + b"\xc0\xdb" for n in range(30)]


@pytest.mark.parametrize("seed", range(5))
def test_frames_in_any_order_give_each_packet_once(seed):
    packets = some_packets(rng := random.Random(seed))
    frames = list(enumerate(pieces(packets)))
    assert unpacked(PLAIN, frames) == packets
    assert sorted(unpacked(PLAIN, rng.sample(frames, len(frames)))) == packets


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("transport", [PLAIN, TM])
def test_a_missing_frame_costs_its_packets_and_splices_none(transport, seed):
    packets = some_packets(rng := random.Random(seed))
    frames = [(n, tm(2, n, d) if transport is TM else d) for n, d in enumerate(pieces(packets))]
    found = unpacked(transport, rng.sample(frames, len(frames) - 4))
    assert set(found) < set(packets)
    assert len(set(found)) == len(found) > 15


def test_tm_counts_join_each_channel_across_the_others_frames():
    one, other = b"a" * 100, b"b" * 100
    frames = [
        (3 * n + at, tm(channel, 255 + n, data))
        for at, (channel, packet) in enumerate([(0, one), (1, b"c" * 100), (2, other)])
        for n, data in enumerate(pieces([packet]))
    ]
    assert unpacked(TM, sorted(frames)) == [one, other]


def test_across_a_pause_that_could_hide_a_frame_a_packet_needs_its_crc():
    checked = b"\x82\xa2\x2c\x01" + b"x" * 60 + crc32c(b"x" * 60).to_bytes(4)
    for pause, packet, is_given in (0.8, b"y" * 68, 1), (3, b"y" * 68, 0), (3, checked, 1):
        frames = zip((0, 1 + pause), pieces([packet]), strict=True)
        assert unpacked(PLAIN, frames) == [packet] * is_given


def test_a_frame_that_is_decoded_twice_is_not_joined_to_itself():
    first, middle, last = enumerate(pieces([packet := bytes(range(100))]))
    assert unpacked(PLAIN, [middle, first, middle, last]) == [packet]


def test_commands_and_bad_escapes_are_left_out_and_a_frame_may_be_a_packet_too():
    frame = b"end\xc0\x00data\xc0\x01\x32\xc0\x00bad\xdb\x00\xc0\x10port\xc0"
    found = unpacked(Transport(has_control_byte=True), [(0, frame)], is_packet=True)
    assert found == [frame, b"data", b"port"]
