"""Test the feeds with more clients than a node has files or memory for."""

import contextlib
import json
import resource
import signal
import socket
import threading
import urllib.request

import numpy as np
import pytest

from coherer_bench.inspection import free_port, node_processes
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast, read_long_messages
from coherer_node.outputs import connections, consumers, feeds
from coherer_node.outputs.backlog import Backlog, Budget, Chunk
from tests.node.outputs.test_feeds import connect, feeding, messages_of, positions
from tests.support.nodes import Node
from tests.support.running import until

LOT = np.repeat(messages_of(*positions(1, 47)), 1000)  # 46 kB of Beast


def idle_client(port):
    end = socket.socket()
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    end.setblocking(False)
    end.connect_ex(("127.0.0.1", port))
    return end


def is_closed(end):
    try:
        return end.recv(1, socket.MSG_DONTWAIT | socket.MSG_PEEK) == b""
    except BlockingIOError:
        return False
    except ConnectionResetError:
        return True


def connected(outputs):
    return sum(feed.consumers for feed in outputs.report() if " on port " in feed.name)


def pass_lot(outputs, *readers):
    outputs.put(LOT)
    for reader in readers:
        assert reader.recv(len(beast(LOT)), socket.MSG_WAITALL) == beast(LOT)


def test_a_chunk_takes_its_memory_once_and_a_half_sent_one_is_never_shed():
    budget = Budget(2500)
    backlogs, chunks = [Backlog(budget) for _ in range(3)], [Chunk(bytes(1000), n) for n in (1, 2)]
    for backlog in backlogs:
        for chunk in chunks:
            backlog.add(chunk)
        backlog.advance(400)
    assert [backlog.shed() for backlog in backlogs] == [0, 0, 0]
    budget.max_bytes = 0
    assert [(b.shed(), len(b.peek(9999))) for b in backlogs] == [(2, 600)] * 3
    assert ([backlog.clear() for backlog in backlogs], budget.used_bytes) == ([1] * 3, 0)


def test_backlogs_share_a_budget_and_every_message_is_read_or_counted(silence, monkeypatch):
    monkeypatch.setattr(feeds, "BUDGET_BYTES", 0)
    monkeypatch.setattr(connections, "CROWDED_CONNECTIONS", 1)
    monkeypatch.setattr(consumers, "STALL_S", 60)
    port, lots = free_port(), 12
    with contextlib.ExitStack() as held:
        outputs = held.enter_context(feeding(silence, beast_port=port, buffer_bytes=300_000))
        reader = held.enter_context(connect(port))
        deaf = [held.enter_context(idle_client(port)) for _ in range(10)]
        until(lambda: connected(outputs) == 11)
        for _ in range(lots):
            pass_lot(outputs, reader)
            until(lambda: not outputs._budget.exceeded, 2)
        received = 0
        for end in deaf:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)

        def all_accounted_for():
            nonlocal received
            for end in deaf:
                with contextlib.suppress(BlockingIOError):
                    while data := end.recv(1 << 20):
                        received += len(data)
            read = received * len(LOT) / len(beast(LOT))
            return read + outputs.report()[0].lost_messages == len(deaf) * lots * len(LOT)

        until(all_accounted_for)
        assert outputs.report()[0].lost_messages > 0
        until(lambda: outputs._budget.used_bytes == 0)


@pytest.mark.parametrize("full", ["port", "process"])
def test_a_new_consumer_replaces_a_stalled_one_and_never_a_reader(silence, monkeypatch, full):
    monkeypatch.setattr(connections, "STALL_S", 0.2)
    monkeypatch.setattr(connections, "CROWDED_CONNECTIONS", 1)
    port, other = free_port(), free_port()
    if full == "port":
        monkeypatch.setattr(feeds, "MAX_CONSUMERS", 2)
    else:
        monkeypatch.setattr(feeds, "most_connections", lambda: 2)
    with contextlib.ExitStack() as held:
        outputs = held.enter_context(feeding(silence, beast_port=port, avr_port=other))
        reader = held.enter_context(connect(port))
        until(lambda: connected(outputs) == 1)
        stalled = held.enter_context(idle_client(port if full == "port" else other))
        until(lambda: connected(outputs) == 2)
        with connect(port) as refused:
            assert refused.recv(1) == b""
        pass_lot(outputs, reader), pass_lot(outputs, reader)

        def replaced():
            return any(feed.lost_messages for feed in outputs.report())

        def let_in():
            end = held.enter_context(connect(port))
            until(lambda: is_closed(end) or (replaced() and connected(outputs) == 2))
            return not is_closed(end) and end

        pass_lot(outputs, reader, until(let_in))
        taken = stalled.recv(1 << 20)
        received = taken.count(b"\n") if full == "process" else len(read_long_messages(taken)[0])
        assert received + sum(feed.lost_messages for feed in outputs.report()) == 2 * len(LOT)


def test_a_new_multilateration_client_replaces_one_that_has_sent_nothing(
    silence, tmp_path, monkeypatch
):
    monkeypatch.setattr(connections, "STALL_S", 0)
    monkeypatch.setattr(feeds, "MAX_SENDERS", 2)
    port, shown = free_port(), tmp_path / "aircraft.json"
    with feeding(silence, mlat_port=port, map=str(tmp_path)), connect(port) as sender:
        sender.sendall(beast(messages_of(*positions(0xABC, 47), clock=MLAT_CLOCK)))
        until(lambda: shown.exists() and "000abc" in shown.read_text())
        with connect(port) as mute, contextlib.ExitStack() as held:
            until(lambda: held.enter_context(connect(port)) and is_closed(mute))
        assert not is_closed(sender)


def test_1200_idle_clients_leave_a_node_with_1024_files_working(sky, tmp_path):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096 if hard < 0 else min(hard, 4096), hard))
    ports = {name: free_port() for name in ("jsonl", "beast", "avr", "sbs", "mlat", "metrics")}
    flags = [word for name, port in ports.items() for word in (f"--{name}-port", port)]
    flags += ["--map", tmp_path / "map", "--loop", 100, "--effort", "fast", "--speed", 0.25]
    with contextlib.ExitStack() as held:
        node = held.enter_context(Node(tmp_path, "replay", sky, *flags))
        resource.prlimit(node.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        node.decodes_more()
        decoder, lines = node_processes(node.process.pid)["decoder"], []
        threads, stream = decoder.num_threads(), connect(ports["jsonl"]).makefile("rb")
        lines.append(stream.readline())
        (reading := threading.Thread(target=lines.extend, args=(stream,), daemon=True)).start()
        for port in [*ports.values()] * 200:
            held.enter_context(idle_client(port))
        until(lambda: "refusing connections" in node.log and decoder.num_fds() > 832)
        with urllib.request.urlopen(f"http://127.0.0.1:{ports['metrics']}/", timeout=30) as page:
            assert b"coherer_messages_total" in page.read()
        node.decodes_more()
        assert decoder.num_fds() < 950
        assert decoder.num_threads() < threads + 8
        node.finish(signal.SIGTERM)
        reading.join()
    assert "restarting" not in node.log
    read = [record for record in map(json.loads, lines) if record["type"] == "message"]
    assert [m["clock"] for m in read] == [m["clock"] for m in node.records("message")][-len(read) :]
