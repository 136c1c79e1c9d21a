"""What comes over the air from a satellite, and over the network from another receiver."""

import json
import socket

import msgspec
import numpy as np
import pytest

from coherer_bench.modes import encoding as modes
from coherer_bench.satellite.encoding import AX25_HEADER, encode, encoder_of
from coherer_core.records.kiss import timed_packet
from coherer_decoder.satellite.csp import csp_header
from coherer_decoder.satellite.fields import FieldParser
from coherer_decoder.satellite.framings.deframing import deframe, recognise
from coherer_decoder.satellite.headers import ax25_header
from coherer_decoder.satellite.transports import Unpacker
from coherer_dsp.satellite.contents import Contents, CspLayout
from coherer_dsp.satellite.downlink import ListedSatellite
from coherer_dsp.satellite.framings import BUILT_IN
from coherer_dsp.satellite.layouts import CRCS, Layout
from coherer_dsp.satellite.mode_names import read_mode
from coherer_node.modes.aircraft import MLAT_CLOCK, AircraftMap
from coherer_node.modes.beast import LONGEST_FRAME, beast
from coherer_node.modes.merging import Merger
from coherer_node.satellite.satyaml_contents import CSP_TELEMETRY, TRANSPORTS
from coherer_node.web.server import Answer, Server, Site
from tests.decoder.satellite.framings.test_deframing import (
    FRAMINGS,
    encoded_packet,
    noisy_llrs,
    symbols_of,
)
from tests.decoder.satellite.test_fields import messages as link_frames
from tests.decoder.satellite.test_transports import pieces, some_packets
from tests.fuzz.mutation import chances, damage_bytes, damage_text
from tests.support import messages


def found_in_damaged(bits, mode, chance, rng):
    damaged = damage_bytes(np.packbits(bits).tobytes(), chance, chance.choice((30, None)))
    llr = noisy_llrs(np.unpackbits(np.frombuffer(damaged, np.uint8)), chance.choice((3, 12)), rng)
    llr[chance.randrange(len(llr))] = chance.choice((0, np.nan, np.inf, -1e30))
    first, end = chance.choice((0, 0, 220)), chance.choice((None, -130, chance.randrange(len(llr))))
    find = recognise if chance.random() < 0.2 else deframe
    found = find(symbols_of(llr[first:end]), mode, chance.choice(("fast", "balanced", "max")))
    return {packet.data for packet in found}


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_damaged_burst_gives_its_packet_or_nothing(framing):
    mode, data, bits, rng = encoded_packet(framing)
    for chance in chances(4):
        assert found_in_damaged(bits, mode, chance, rng) <= {data}


def with_failed_blocks_of(sent, found):
    """Mend the blocks that a Mobitex packet marks as failed, and clear their marks."""
    mended, failed = bytearray(found), int.from_bytes(found[-5:-1], "little")
    for n, at in enumerate(range((len(found) - 6) % 18, len(found) - 6, 18)):
        if failed >> n & 1:
            mended[at : at + 18] = sent[at : at + 18]
    mended[-5:-1] = bytes(4)
    return mended


@pytest.mark.parametrize("framing", BUILT_IN, ids=lambda framing: framing.name)
def test_a_damaged_burst_of_every_framing_gives_its_packet_or_nothing(framing):
    modulation = next(iter(framing.modulations), "bpsk")
    mode = read_mode(f"{modulation}1200-{framing.word or framing.name}")
    for chance in chances(4):
        rng = np.random.default_rng(chance.getrandbits(32))
        data = encoder_of(mode).example(mode, rng)
        for found in found_in_damaged(encode(data, mode, 128, rng), mode, chance, rng):
            is_mobitex = "mobitex" in framing.deframer
            assert (with_failed_blocks_of(data, found) if is_mobitex else found) == data


def test_any_framing_that_a_user_may_describe_gives_its_packet_and_no_other():
    choices = {
        "sync": ("2dd4", "930b51de", "0123456789abcdef"), "length": (1, 219, 1020, *["byte"] * 4),
        "crc": (None, *CRCS.values()), "scrambler": ("none", "pn9", "pn9-serial", "ccsds", "g3ruh"),
        "precoding": ("none", "differential", "nrzi"), "code": ("none", "reed-solomon"),
        "header": (0, 0, 1, 64), "length_offset": (0, 0, -64, -2, 64), "crc_skip": (0, 0, 1, 64),
        "lsb_first": (False, True), "keep_header": (False, True),
    }  # fmt: skip
    tried = 0
    for chance in chances(40):
        try:
            layout = Layout("mine", **{key: chance.choice(own) for key, own in choices.items()})
        except ValueError:
            continue
        mode, rng = read_mode("fsk9600-mine", [layout]), np.random.default_rng(tried := tried + 1)
        bits = encode(data := encoder_of(mode).example(mode, rng), mode, 128, rng)
        whole = deframe(symbols_of(noisy_llrs(bits, 15, rng)), mode, "fast")
        assert {packet.data for packet in whole} == {data}
        found, unchecked = found_in_damaged(bits, mode, chance, rng), layout.crc_skip
        assert {packet[unchecked:] for packet in found} <= {data[unchecked:]}
    assert tried > 10


@pytest.mark.parametrize("name", TRANSPORTS)
def test_a_transport_s_damaged_frames_at_any_times_give_packets_that_json_takes(name):
    transport, found = TRANSPORTS[name], 0
    if transport.virtual_channels is not None:
        transport = msgspec.structs.replace(transport, virtual_channels=(0, 1))
    for chance in chances(10):
        own = msgspec.structs.replace(transport, csp=chance.choice([None, *CSP_TELEMETRY.values()]))
        sent = [bytes(own.header_bytes) + piece for piece in pieces(some_packets(chance))]
        frames = link_frames(*(damage_bytes(data, chance) for data in sent), symbols=400)
        slots = [chance.choice((n, n, n, 0, -n, 10**6)) for n in range(len(frames))]
        frames["clock"], frames["captured_ns"] = np.outer([500_000, 41_666_667], slots)
        listed = ListedSatellite(None, ((0.0, frames["mode"][0], Contents((own,), False)),))
        packets = Unpacker({"SAT-1": listed}).unpack(frames)
        assert packets["length"].all()
        assert packets["length"].sum() <= frames["length"].sum()
        json.dumps(FieldParser(None).parse(packets), allow_nan=False)
        found += len(packets)
    assert found


def test_any_packet_has_headers_that_json_takes_and_comes_through_kiss_whole():
    read = 0
    for chance in chances(500):
        data = damage_bytes(AX25_HEADER + b"\xc0\xdb\xdc\xdd", chance)
        read += ax25_header(data) is not None
        json.dumps([ax25_header(data), csp_header(data, CspLayout())])
        _, body = filter(None, timed_packet(data, chance.randrange(-(2**62), 2**62)).split(b"\xc0"))
        assert body[1:].replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb") == data
    assert read > 20


def test_damaged_beast_with_any_fields_is_merged_and_mapped_or_counted_out():
    merger, picture, shown, rest = Merger(), AircraftMap((47.4, 8.5), 1.0), 0, b""
    for n, chance in enumerate(chances(150)):
        heads = (f"{chance.choice((17, 18)):05b}{chance.getrandbits(3):03b}" for _ in range(8))
        payloads = [
            modes.with_parity(f"{head}{0x4B1200 + n % 3:024b}{chance.getrandbits(56):056b}")
            for head in heads
        ]
        clock = chance.choice((MLAT_CLOCK, 0, chance.getrandbits(48)))
        data = damage_bytes(beast(messages.heard(*payloads, clock=clock)), chance)
        read = merger.read(rest + data, n * 10**8)
        merged, rest = merger.merge(read.messages, 1 + n % 2, n * 10**8), read.rest
        assert len(rest) <= LONGEST_FRAME
        assert len(merged.shown) + merged.duplicates + merged.rejected == len(read.messages)
        picture.update(merged.shown, n / 10, remote=True)
        picture.add_mlat_results(read.results, n / 10)
        json.dumps(msgspec.to_builtins(picture.files(n / 10, n / 10)), allow_nan=False)
        shown += len(merged.shown)
    assert shown > 20


def test_the_node_s_server_answers_a_damaged_request_or_hangs_up_and_logs_nothing(caplog):
    async def route(request):
        return Answer(200, request.path.encode())

    request = "GET /data/a.json?b=1 HTTP/1.1\r\nHost: localhost:80\r\nContent-Length: 0\r\n\r\n"
    statuses = set()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        site = Site(
            listener=listener, route=route, max_clients=48, client_s=20, own_host="localhost"
        )
        server = Server([site])
        for chance in chances(60):
            data = damage_text(request, chance).encode()
            with socket.create_connection(listener.getsockname(), 10) as end:
                end.sendall(damage_bytes(data, chance) if chance.random() < 0.2 else data)
                end.shutdown(socket.SHUT_WR)
                statuses.add(end.recv(12)[9:])
        server.close()
    assert {b"200", b"400"} <= statuses <= {b"200", b"400", b"403", b"405", b"431", b"501", b""}
    assert caplog.records == []
