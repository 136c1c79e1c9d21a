"""What comes over the air from a satellite, and over the network from another receiver."""

import json
import socket

import msgspec
import numpy as np
import pytest

from coherer_bench.modes import encoding as modes
from coherer_bench.satellite.encoding import AX25_HEADER
from coherer_core.records.kiss import timed_packet
from coherer_decoder.satellite.csp import csp_header
from coherer_decoder.satellite.framings.deframing import deframe, recognise
from coherer_decoder.satellite.headers import ax25_header
from coherer_dsp.satellite.contents import CspLayout
from coherer_node.modes.aircraft import MLAT_CLOCK, AircraftMap
from coherer_node.modes.beast import LONGEST_FRAME, beast
from coherer_node.modes.merging import Merger
from coherer_node.web.server import Answer, Server, Site
from tests.decoder.satellite.framings.test_deframing import (
    FRAMINGS,
    encoded_packet,
    noisy_llrs,
    symbols_of,
)
from tests.fuzz.mutation import chances, damage_bytes, damage_text
from tests.support import messages


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_damaged_burst_gives_its_packet_or_nothing(framing):
    mode, data, bits, rng = encoded_packet(framing)
    for chance in chances(4):
        damaged = damage_bytes(np.packbits(bits).tobytes(), chance, chance.choice((30, None)))
        llr = noisy_llrs(
            np.unpackbits(np.frombuffer(damaged, np.uint8)), chance.choice((3, 12)), rng
        )
        llr[chance.randrange(len(llr))] = chance.choice((0, np.nan, np.inf, -1e30))
        symbols = symbols_of(llr[chance.choice((0, 0, 220)) : chance.choice((None, None, -130))])
        find = recognise if chance.random() < 0.2 else deframe
        assert {p.data for p in find(symbols, mode, chance.choice(("fast", "balanced")))} <= {data}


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
