"""Test that a consumer's departure is noticed, and that its received and lost messages add up."""

import contextlib
import ctypes
import json
import os
import queue
import socket
import struct
import threading

import numpy as np
import pytest

from coherer_bench.inspection import free_port
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Output, Settings
from coherer_node.modes.beast import beast, read_long_messages
from coherer_node.modes.declaration import BEAST
from coherer_node.outputs import clients, consumers, sockets
from coherer_node.outputs import standard_output as standard
from coherer_node.outputs.boundaries import whole_messages
from coherer_node.outputs.formats import Formatter
from coherer_node.outputs.sockets import unread_bytes
from tests.node.outputs.test_feeds import feeding, messages_of, positions
from tests.support.running import until

PAIR = messages_of(*positions(0x1A1A1A, 47))
LOT = np.repeat(PAIR, 1500)
SO_ATTACH_FILTER = 26


def state(outputs):
    """Return the first feed's number of consumers and of lost messages."""
    feed = until(outputs.report)[0]
    return feed.consumers, feed.lost_messages


def count(name, data):
    return len(read_long_messages(data)[0]) if name == "beast" else data.count(b"\n")


def drain(end):
    data = b""
    with contextlib.suppress(ConnectionResetError, BlockingIOError):
        while more := end.recv(1 << 20, socket.MSG_DONTWAIT):
            data += more
    return data


def reset(end):
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def go_silent(end):
    """Drop all packets that come to this one socket, as if its cable were pulled."""
    drop_all = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    program = struct.pack("HP", 1, ctypes.addressof(drop_all))
    end.setsockopt(socket.SOL_SOCKET, SO_ATTACH_FILTER, program)


@pytest.fixture(params=["server", "client"])
def peer(request, silence):
    """Yield a function that starts feeds with one TCP peer, which has a small receive buffer.

    The peer cannot be connected again after it has left.
    """

    def make(name):
        port, end = free_port(), held.enter_context(socket.socket())
        end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        if request.param == "client":
            outputs = held.enter_context(feeding(silence, **{f"{name}_port": port}))
            end.connect(("127.0.0.1", port))
        else:
            with end as server:
                server.bind(("127.0.0.1", port))
                server.listen()
                url = f"{name}://127.0.0.1:{port}"
                outputs = held.enter_context(feeding(silence, connect=(url,)))
                end = held.enter_context(server.accept()[0])
        until(lambda: state(outputs) == (1, 0))
        return outputs, end

    with contextlib.ExitStack() as held:
        yield make


@pytest.mark.parametrize(
    ("name", "leave"), [("avr", socket.socket.close), ("avr", reset), ("jsonl", reset)]
)
def test_a_peer_that_leaves_a_quiet_feed_is_noticed(peer, name, leave):
    outputs, end = peer(name)
    outputs.put(PAIR)
    with end.makefile("rb") as lines:
        assert all(lines.readline() for _ in PAIR)
    leave(end)
    until(lambda: state(outputs) == (0, 0), 5)


def test_without_a_heartbeat_the_next_write_is_lost_if_the_peer_never_returns(peer, monkeypatch):
    monkeypatch.setattr(consumers, "RESEND_S", 0.2)
    outputs, end = peer("jsonl")
    end.close()
    until(lambda: outputs._consumers()[0]._half_closed)
    outputs.put(PAIR)
    until(lambda: state(outputs) == (0, len(PAIR)), 5)
    assert outputs._budget.used_bytes == 0


def numbered(*clocks):
    messages = np.repeat(PAIR[:1], len(clocks))
    messages["clock"] = clocks
    return messages


def listening_server(port=0):
    server = socket.create_server(("127.0.0.1", port))
    server.settimeout(30)
    return server


@pytest.mark.parametrize("half_closes_first", [False, True])
def test_a_server_that_restarts_gets_each_message_once_and_in_order(silence, half_closes_first):
    server = listening_server()
    port = server.getsockname()[1]
    with feeding(silence, connect=(f"jsonl://127.0.0.1:{port}",)) as outputs:
        with server, server.accept()[0] as end, end.makefile("rb") as lines:
            until(lambda: state(outputs) == (1, 0))
            [consumer] = outputs._consumers()
            if half_closes_first:
                end.shutdown(socket.SHUT_WR)
                until(lambda: consumer._half_closed)
            outputs.put(numbered(1))
            assert json.loads(lines.readline())["clock"] == 1
        until(lambda: consumer._half_closed)
        outputs.put(numbered(2, 3))  # The server's system answers this write with a reset.
        until(lambda: not consumer.connected)
        outputs.put(numbered(4))
        with listening_server(port) as server, server.accept()[0] as end:
            until(lambda: consumer.connected)
            outputs.put(numbered(5))
            outputs.close(5)
            with end.makefile("rb") as lines:
                assert [json.loads(line)["clock"] for line in lines] == [2, 3, 4, 5]
        assert state(outputs) == (1, 0)


def test_a_single_message_after_a_server_s_close_arrives_on_the_next_connection(silence):
    with listening_server() as server:
        url = f"jsonl://127.0.0.1:{server.getsockname()[1]}"
        with feeding(silence, connect=(url,)) as outputs:
            server.accept()[0].close()
            for clock in (1, 2):
                until(lambda: outputs._consumers()[0]._half_closed)
                outputs.put(numbered(clock))
                with server.accept()[0] as end, end.makefile("rb") as lines:
                    assert json.loads(lines.readline())["clock"] == clock
            assert state(outputs)[1] == 0


@pytest.mark.parametrize("peer", ["server"], indirect=True)
def test_messages_that_wait_for_a_server_at_a_stop_are_counted_as_lost(peer):
    outputs, end = peer("jsonl")
    end.close()
    until(lambda: outputs._consumers()[0]._half_closed)
    outputs.put(PAIR)
    outputs.close(0.2)
    assert state(outputs) == (0, len(PAIR))


def test_without_a_heartbeat_or_a_message_a_close_is_noticed_by_keepalive(peer, monkeypatch):
    monkeypatch.setattr(sockets, "KEEPALIVE_S", 1)
    outputs, end = peer("jsonl")
    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)  # Linux waits 60 s by default.
    end.close()
    until(lambda: state(outputs) == (0, 0), 10)


@pytest.mark.parametrize(("name", "heartbeat"), [("beast", BEAST.heartbeat), ("jsonl", b"")])
def test_a_peer_that_only_stops_sending_gets_one_heartbeat_and_every_message(peer, name, heartbeat):
    outputs, end = peer(name)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_OOBINLINE, 1)  # Urgent data would show.
    end.shutdown(socket.SHUT_WR)
    until(lambda: outputs._consumers()[0]._half_closed)
    outputs.put(PAIR)
    outputs.close(5)
    with end.makefile("rb") as stream:
        assert stream.read() == heartbeat + Formatter(outputs._plan).messages(name, PAIR)
    assert state(outputs) == (1, 0)


@pytest.mark.parametrize(
    ("peer", "messages"), [("client", PAIR[:0]), ("server", PAIR)], indirect=["peer"]
)
def test_a_peer_that_falls_silent_times_out_and_what_it_missed_is_counted(
    peer, monkeypatch, messages
):
    monkeypatch.setattr(sockets, "KEEPALIVE_S", 1)
    monkeypatch.setattr(sockets, "USER_TIMEOUT_S", 1)
    outputs, end = peer("jsonl")
    go_silent(end)
    outputs.put(messages)
    until(lambda: state(outputs) == (0, len(messages)), 10)


@pytest.mark.parametrize(
    ("name", "ending"), [("beast", "reset"), ("jsonl", "stop"), ("sbs", "stop")]
)
def test_messages_in_the_send_buffer_of_a_stalled_peer_are_counted(peer, name, ending):
    outputs, end = peer(name)
    outputs.put(LOT)

    def stalled():
        undelivered_bytes = outputs._consumers()[0].undelivered_bytes
        held = end.recv(1 << 20, socket.MSG_PEEK)
        return undelivered_bytes + len(held) == len(outputs._formatter.messages(name, LOT))

    if ending == "reset":
        until(stalled)
        go_silent(end)  # so that reading lets no more come
        received = count(name, drain(end))
        reset(end)
        until(lambda: state(outputs)[0] == 0)
    else:
        end.recv(1, socket.MSG_PEEK)
        outputs.close(0.5)
        end.settimeout(10)
        received = count(name, end.makefile("rb").read())  # to its end, with no reset
    assert 0 < received == len(LOT) - state(outputs)[1] < len(LOT)


def test_messages_that_a_silent_peer_has_not_acknowledged_at_a_stop_are_lost(peer):
    outputs, end = peer("jsonl")
    go_silent(end)
    outputs.put(LOT[:9])
    outputs.close(0.5)
    assert state(outputs)[1] == 9


def test_an_ais_message_is_whole_only_with_its_last_sentence():
    lines = [
        b"!AIVDM,1,1,,A,x,0*00\r\n",
        b"!AIVDM,2,1,3,B,x,0*00\r\n",
        b"!AIVDM,2,2,3,B,x,2*00\r\n",
    ]
    data = b"".join(lines)
    cuts = len(lines[0]) - 1, len(lines[0]), len(lines[0] + lines[1]), len(data)
    assert [whole_messages("nmea", data, 2, cut) for cut in cuts] == [0, 1, 1, 2]
    assert whole_messages("a plug-in's", data, 2, len(data) - 1) == 0


def udp_socket(host="127.0.0.1", port=0):
    end = socket.socket(type=socket.SOCK_DGRAM)
    end.bind((host, port))
    end.settimeout(30)
    return end


def test_each_refused_datagram_is_counted_and_a_listener_that_comes_gets_the_next(
    silence, monkeypatch
):
    monkeypatch.setattr(consumers, "REFUSAL_S", 0.1)
    monkeypatch.setattr(consumers, "HEARTBEAT_S", 0)
    with udp_socket() as end:
        port = end.getsockname()[1]
    with feeding(silence, connect=(f"beast+udp://127.0.0.1:{port}",)) as outputs:
        until(lambda: outputs._consumers() and outputs._consumers()[0].sock)
        outputs.put(LOT[:7])
        until(lambda: state(outputs) == (0, 7))
        with udp_socket(port=port) as end:
            outputs.put(PAIR[:1])
            until(lambda: end.recv(99) == beast(PAIR[:1]))
            until(lambda: state(outputs) == (1, 7))


def test_datagrams_reach_a_broadcast_address(silence):
    with udp_socket("127.255.255.255") as end:
        url = f"beast+udp://127.255.255.255:{end.getsockname()[1]}"
        with feeding(silence, connect=(url,)) as outputs:
            until(lambda: state(outputs) == (1, 0))
            outputs.put(PAIR)
            assert end.recv(99) + end.recv(99) == beast(PAIR)


def address_of(end):
    return socket.AF_INET, end.type, 0, "", end.getsockname()


def test_a_name_is_looked_up_for_each_connection_and_one_that_hangs_delays_no_other(silence):
    answers, over = queue.Queue(), threading.Event()

    def resolver(host, *_):
        return answers.get() if host == "moving.invalid" else over.wait() and []

    urls = *(f"avr://hung{n}.invalid:1" for n in range(31)), "avr://moving.invalid:1"
    with contextlib.ExitStack() as held:
        held.callback(over.set)
        held.enter_context(feeding(silence, resolver, connect=urls))
        unready = held.enter_context(socket.socket())
        unready.bind(("127.0.0.1", 0))
        for _ in range(2):
            server = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            server.settimeout(30)
            answers.put([address_of(unready), address_of(server)])
            server.accept()[0].close()


def test_datagrams_follow_a_name_and_outlast_a_failed_look_up(silence, monkeypatch, caplog):
    monkeypatch.setattr(clients, "RESOLVE_S", 0.1)
    monkeypatch.setattr(clients, "REFUSED_RESOLVE_S", 0.05)
    known, url = [], "beast+udp://moving.invalid:1"

    def resolver(*_):
        if not known:
            raise socket.gaierror("no such name")
        return list(known)

    with udp_socket() as old, udp_socket() as new:
        known.append(address_of(old))
        with feeding(silence, resolver, connect=(url,)) as outputs:
            until(lambda: state(outputs) == (1, 0))
            known.clear()
            until(lambda: "no such name; keeping the last" in caplog.text)
            outputs.put(PAIR[:1])
            assert old.recv(99) == beast(PAIR[:1])
            known.append(address_of(new))
            until(lambda: outputs.put(PAIR[:1]) or unread_bytes(new.fileno()))


@contextlib.contextmanager
def piped(silence, name):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb", 0) as pipe, os.fdopen(writer, "wb"):
        plan = make_plan(Settings(output=Output(format=name)), str(silence))
        output = standard.BufferedOutput(plan, writer)
        yield output, pipe
        output.take_lost(giving_up=True)
        pipe.close()
        output.wait(5)


@pytest.mark.parametrize("name", ["beast", "jsonl"])
@pytest.mark.parametrize("messages", [LOT[:20], LOT], ids=["idle", "blocked"])
def test_a_reader_that_leaves_standard_output_is_noticed_and_the_pipe_s_rest_counted(
    silence, name, messages
):
    with piped(silence, name) as (output, pipe):
        output.put(messages)
        received = count(name, pipe.read(400))
        pipe.close()
        lost = []
        until(lambda: lost.append(output.take_lost()) or (output.closed and output.idle), 5)
        assert 0 < received == len(messages) - sum(lost) - output.take_lost()


def test_at_a_stop_standard_output_has_missed_only_what_the_pipe_does_not_hold(silence):
    with piped(silence, "avr") as (output, pipe):
        output.put(LOT)
        output.put(PAIR)
        until(lambda: 60_000 < unread_bytes(pipe.fileno()) == output._backlog.unconfirmed_bytes)
        output.wait(0.2)
        lost = output.take_lost(giving_up=True)
        assert count("avr", pipe.read(1 << 20)) + lost == len(LOT) + len(PAIR)
