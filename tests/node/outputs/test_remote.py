"""Test the input of Beast data from other receivers."""

import json
import socket

import numpy as np
import pytest

from coherer_bench.inspection import free_port
from coherer_core.uplink.status import Received
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast
from coherer_node.outputs import feeds, map_files, remote_input
from tests.node.outputs.test_feeds import connect, feeding, messages_of, positions
from tests.node.outputs.test_many_clients import is_closed
from tests.support.running import until

OURS = messages_of(*positions(1, 47), clock=1000)
THEIRS = messages_of(*positions(2, 48), clock=77)


def received(outputs):
    return [feed.received for feed in outputs.report() if feed.received]


def all_connected(outputs, count):
    until(lambda: sum(feed.consumers for feed in outputs.report()) == count)


def test_new_messages_reach_the_map_and_the_feeds_with_no_clock_and_results_only_the_map(
    silence, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(map_files, "REFRESH_S", 0.05)
    monkeypatch.setattr(feeds, "CHECK_S", 0.05)
    taking, raw, jsonl, path = free_port(), free_port(), free_port(), tmp_path / "aircraft.json"
    ports = {"beast_in_ports": (taking,), "beast_port": raw, "jsonl_port": jsonl}
    results = messages_of(*positions(3, 46), clock=MLAT_CLOCK)
    damaged = messages_of(positions(4, 45)[0][:-1] + b"\0")
    with (
        feeding(silence, map=str(tmp_path), **ports) as outputs,
        connect(raw) as frames,
        connect(jsonl) as lines,
        connect(taking) as sender,
    ):
        all_connected(outputs, 3)
        outputs.put(OURS)
        sender.sendall(b"".join(map(beast, (OURS, damaged, results, THEIRS))))
        until(lambda: received(outputs) == [Received(merged=2, duplicates=2, rejected=1)])
        until(lambda: path.exists() and path.read_text().count('"lat":') == 3)
        outputs.close(5)
        assert frames.makefile("rb").read() == beast(OURS) + beast(messages_of(*positions(2, 48)))
        records = [json.loads(line) for line in lines.makefile("rb")]
    assert [record.get("remote") for record in records] == [None, None, True, True]
    assert (round(records[-1]["lat"]), records[-1]["snr_db"], caplog.messages) == (48, None, [])
    kinds = {a["hex"]: a["type"] for a in json.loads(path.read_text())["aircraft"]}
    assert kinds == {"000001": "adsb_icao", "000002": "adsb_icao", "000003": "mlat"}


def test_our_own_copy_goes_out_in_place_of_one_that_came_just_before(silence, monkeypatch):
    monkeypatch.setattr(remote_input, "HOLD_S", 60)
    taking, raw = free_port(), free_port()
    with (
        feeding(silence, beast_in_ports=(taking,), beast_port=raw) as outputs,
        connect(raw) as frames,
        connect(taking) as sender,
    ):
        all_connected(outputs, 2)
        sender.sendall(beast(messages_of(*positions(1, 47), clock=77)))
        until(lambda: outputs._remote._held)
        outputs.put(OURS)
        outputs.close(5)
        assert frames.makefile("rb").read() == beast(OURS)
    assert received(outputs) == [Received(0, 2, 0)]


def test_a_loop_of_two_nodes_carries_each_message_round_once(silence):
    a, b = free_port(), free_port()
    with (
        feeding(silence, beast_port=a, beast_in=(f"tcp://127.0.0.1:{b}",)) as first,
        feeding(silence, beast_port=b, beast_in=(f"tcp://127.0.0.1:{a}",)) as second,
    ):
        all_connected(first, 2), all_connected(second, 2)
        first.put(OURS), second.put(THEIRS)
        until(lambda: received(first) == received(second) == [Received(2, 2, 0)])


def test_a_receiver_is_fetched_again_and_half_a_frame_is_forgotten(silence):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with feeding(silence, beast_in=(f"tcp://127.0.0.1:{port}",)) as outputs:
            for data in (beast(OURS) + b"\x1a3\x1a", beast(THEIRS)):
                with server.accept()[0] as end:
                    end.sendall(data)
            until(lambda: received(outputs) == [Received(4, 0, 0)])
            assert outputs.report()[0].name == f"beast-in from 127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("data", "warning"),
    [
        (b"*8D4840D6202CC371C32CE0576098;\n" * 9, "data that is not Beast"),
        (beast(messages_of(*positions(3, 46), clock=MLAT_CLOCK)), "give output.map"),
    ],
)
def test_unusable_input_gets_a_warning(silence, caplog, data, warning):
    port = free_port()
    with feeding(silence, beast_in_ports=(port,)), connect(port) as sender:
        sender.sendall(data)
        until(lambda: warning in caplog.text)


def test_senders_are_limited_in_number_and_share_one_rate(silence, monkeypatch):
    monkeypatch.setattr(feeds, "MAX_SENDERS", 1)
    monkeypatch.setattr(remote_input, "BYTES_PER_S", 1)
    port = free_port()
    with feeding(silence, beast_in_ports=(port,)) as outputs, connect(port) as sender:
        sender.sendall(beast(np.tile(OURS, 2)))
        until(lambda: received(outputs) == [Received(2, 2, 0)])
        sender.sendall(beast(THEIRS))
        with connect(port) as refused:
            until(lambda: is_closed(refused))
    assert received(outputs) == [Received(2, 2, 0)]
