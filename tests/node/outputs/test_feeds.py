import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from coherer_bench.inspection import free_port
from coherer_bench.modes import encoding
from coherer_decoder.modes.decoder import MESSAGE
from coherer_node.config.plan import make_plan
from coherer_node.config.settings import Decoding, Output, Settings
from coherer_node.modes.aircraft import MLAT_CLOCK
from coherer_node.modes.beast import beast
from coherer_node.outputs import consumers, feeds, map_files, ports
from coherer_node.outputs import standard_output as standard
from coherer_node.outputs.formats import Formatter
from tests.support.nodes import Node
from tests.support.running import program, refusal, until


def connect(port):
    def attempt():
        with contextlib.suppress(ConnectionRefusedError):
            return socket.create_connection(("127.0.0.1", port))

    return until(attempt)


def read_all(end):
    with end, end.makefile("rb") as stream:
        return stream.read()


def messages_of(*payloads, clock=0):
    messages = np.zeros(len(payloads), MESSAGE)
    messages["clock"], messages["length"], messages["level"] = clock, 14, 0.1
    messages["payload"] = [list(payload) for payload in payloads]
    messages["target"] = [int.from_bytes(payload[1:4]) for payload in payloads]
    return messages


def positions(address, lat):
    return [encoding.squitter(address, encoding.position_data(lat, 8, 9000, n)) for n in (0, 1)]


@contextlib.contextmanager
def feeding(silence, resolver=socket.getaddrinfo, **output):
    plan = make_plan(Settings(output=Output(**output)), str(silence))
    files = map_files.MapFiles(plan) if plan.keeps_map else None
    started = feeds.Feeds(plan, ports.listen(plan, usual=False), resolver, files)
    yield started
    started.close(0)


@pytest.mark.parametrize("first_s", [15, 0])
def test_the_outline_is_fresh_at_the_start_and_at_a_stop(silence, tmp_path, monkeypatch, first_s):
    monkeypatch.setattr(map_files, "FIRST_FRESH_S", first_s)
    monkeypatch.setattr(map_files, "REFRESH_S", 0)
    settings = Settings(output=Output(map=str(tmp_path)), decoder=Decoding(lat=47.5, lon=8))
    files = map_files.MapFiles(make_plan(settings, str(silence)))
    files.update(None)
    files.update(messages_of(*positions(0x600D, 47) * 4))
    early = files.read("outline.json")
    files.close()
    last = json.loads((tmp_path / "outline.json").read_text())
    assert last["actualRange"]["last24h"]["points"] == [pytest.approx([47, 8, 9000], abs=1e-3)]
    assert (json.loads(early) == last) == bool(first_s)


@pytest.mark.alone
def test_of_100_consumers_one_that_never_reads_costs_the_others_and_the_ledger_nothing(
    sky, tmp_path
):
    (tmp_path / "node.toml").write_text("[output]\nbuffer_bytes = 20_000\nformat = 'avr'")
    port = free_port()
    flags = "--config", tmp_path / "node.toml", "--loop", 5, "--avr-port", port, "--effort", "fast"
    with Node(tmp_path, "replay", sky, *flags) as node, ThreadPoolExecutor(99) as readers:
        ends = [connect(port) for _ in range(99)]
        ends[0].sendall(b"\x1a1C")
        with socket.socket() as deaf:
            deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            deaf.connect(("127.0.0.1", port))
            received = set(readers.map(read_all, ends))
            summary, own_port = node.finish(), deaf.getsockname()[1]
    assert (received, summary["frames"]["dropped"]) == ({(tmp_path / "out").read_bytes()}, {})
    whole, slow = node.snapshot().feeds
    assert (whole.consumers, slow.name) == (100, f"avr to 127.0.0.1:{own_port}")
    assert 0 < slow.lost_messages == whole.lost_messages < summary["messages"]


def test_dump1090_and_pymodes_read_our_beast_whose_clock_is_true_and_never_late(
    sky, sky_avr, tmp_path
):
    ours, theirs, raw = free_port(), free_port(), free_port()
    unused = [word for kind in ("ri", "sbs", "bo") for word in (f"--net-{kind}-port", "0")]
    dump1090 = [program("dump1090-mutability"), "--net-only", "--net-bind-address", "127.0.0.1"]
    dump1090 += [
        *unused,
        "--net-bi-port",
        str(theirs),
        "--net-ro-port",
        str(raw),
        "--quiet",
        "--mlat",
    ]
    pymodes = [Path(sys.executable).with_name("modes"), "live", "--network", f"127.0.0.1:{ours}"]
    flags = "--beast-port", ours, "--connect", f"beast://127.0.0.1:{theirs}"
    flags += "--policy", "spill", "--max-frames-per-s", 1500
    with contextlib.ExitStack() as held:
        printing = held.enter_context(ThreadPoolExecutor(1))
        held.callback((peer := held.enter_context(subprocess.Popen(dump1090))).kill)
        printed = printing.submit(read_all, connect(raw))
        node = held.enter_context(Node(tmp_path, "replay", sky, *flags))
        connect(ours).close()
        reading = [*pymodes, "--quiet", "--dump-to", tmp_path / "read"]
        held.callback((client := held.enter_context(subprocess.Popen(reading))).kill)
        assert node.finish()["late_messages"] > 0
        client.terminate()
        client.wait()
        peer.terminate()
    live = [m for m in node.records("message") if "late" not in m]
    sent = [f"@{m['clock']:012X}{m['hex'].upper()};" for m in live]
    assert sent == sorted(sent)
    assert len(set(sent) & set(sky_avr.split())) > 0.95 * len(sent)
    # dump1090 withholds a reply until it has heard that aircraft in a message that checks itself,
    # and an aircraft's first message until its second.
    lines = printed.result().decode().split()
    assert sorted(lines) == [line for line in sent if line in set(lines)]
    squitters = [(line, m["address"]) for line, m in zip(sent, live, strict=True) if m["df"] == 17]
    missing = [address for line, address in squitters if line not in set(lines)]
    assert len(set(missing)) == len(missing) < 0.02 * len(squitters)
    read = [
        json.loads(line)["raw_msg"].lower() for line in (tmp_path / "read").read_text().splitlines()
    ]
    assert read == [m["hex"] for m in live][-len(read) :]


def test_a_client_connects_again_and_counts_what_it_missed_and_an_idle_one_gets_heartbeats(
    silence, monkeypatch
):
    monkeypatch.setattr(consumers, "HEARTBEAT_S", 0.2)
    port, messages = free_port(), messages_of(*positions(0x1A1A1A, 47))
    with feeding(silence, connect=(f"beast://127.0.0.1:{port}",)) as outputs:
        outputs.put(messages)
        until(lambda: outputs.report() and outputs.report()[0].lost_messages == 2)
        with socket.create_server(("127.0.0.1", port)) as server:
            server.accept()[0].close()
            with server.accept()[0] as end, end.makefile("rb") as stream:
                assert stream.read(11) == b"\x1a1" + bytes(9)
                outputs.put(messages)
                until(lambda: stream.read1().endswith(beast(messages)))
        assert outputs.report()[0].lost_messages == 2


def test_the_feeds_thread_sleeps_once_every_message_is_acknowledged(silence):
    def wakes():
        with Path(f"/proc/self/task/{outputs._thread.native_id}/status").open() as lines:
            return next(int(line.split()[1]) for line in lines if line.startswith("voluntary"))

    port, messages = free_port(), messages_of(*positions(1, 47))
    with feeding(silence, jsonl_port=port) as outputs, connect(port) as consumer:
        until(lambda: outputs.report() and outputs.report()[0].consumers)
        outputs.put(messages)
        assert consumer.recv(9000)
        until(lambda: outputs._timer is None and not outputs._consumers()[0].undelivered_bytes)
        before = wakes()
        time.sleep(0.5)
        assert wakes() - before <= 2  # it may not have gone back to sleep yet


def test_udp_sends_each_message_in_its_own_datagram(silence):
    with socket.socket(type=socket.SOCK_DGRAM) as end:
        end.bind(("127.0.0.1", 0))
        with feeding(
            silence, connect=(f"jsonl+udp://127.0.0.1:{end.getsockname()[1]}",)
        ) as outputs:
            until(lambda: outputs.report() and outputs.report()[0].consumers)
            outputs.put(messages_of(*positions(7, 47)))
            assert ["lat" in json.loads(end.recv(9000)) for _ in range(2)] == [False, True]


def test_multilateration_results_reach_the_map_and_no_port(silence, tmp_path, monkeypatch):
    monkeypatch.setattr(map_files, "REFRESH_S", 0.05)
    monkeypatch.setattr(feeds, "CHECK_S", 0.05)
    out, mlat, path = free_port(), free_port(), tmp_path / "map" / "aircraft.json"
    own, results = messages_of(*positions(1, 47)), [*positions(1, 48), *positions(0x1A, 46)]

    def shown():
        return (
            {a["hex"]: a for a in json.loads(path.read_text())["aircraft"]} if path.exists() else {}
        )

    with (
        feeding(silence, beast_port=out, mlat_port=mlat, map=str(path.parent)) as outputs,
        connect(out) as consumer,
        connect(mlat) as client,
    ):
        until(lambda: outputs.report() and outputs.report()[0].consumers)
        outputs.put(own)
        until(shown)
        for byte in beast(messages_of(*positions(3, 45))) + beast(
            messages_of(*results, clock=MLAT_CLOCK)
        ):
            client.sendall(bytes([byte]))
        until(lambda: "lat" in shown().get("00001a", {}))
        assert {a["hex"]: (round(a["lat"]), a["type"]) for a in shown().values()} == {
            "000001": (47, "adsb_icao"),
            "00001a": (46, "mlat"),
        }
        assert consumer.recv(9000) == beast(own)

        before = json.loads(path.read_text())["now"]
        monkeypatch.setattr(map_files.time, "time", lambda: 0.0)
        until(lambda: json.loads(path.read_text())["now"] > before + 0.2)
    assert json.loads((path.parent / "receiver.json").read_text())["history"] == 0


def test_a_port_that_was_asked_for_and_is_taken_stops_the_start(sky):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "output.beast_port" in refusal("replay", sky, "--beast-port", taken.getsockname()[1])


@pytest.fixture
def poison(monkeypatch):
    """Return messages whose parsing raises an exception."""
    real = Formatter.annotated
    monkeypatch.setattr(
        Formatter, "annotated", lambda self, m: 1 / 0 if 0xBAD in m["target"] else real(self, m)
    )
    return messages_of(*positions(0xBAD, 47))


def test_messages_that_cannot_be_formatted_are_counted_and_the_feeds_go_on(
    silence, tmp_path, poison, caplog, monkeypatch
):
    monkeypatch.setattr(
        map_files.MapFiles,
        "update",
        lambda _, m, *__: m is None or 0xBAD not in m["target"] or 1 / 0,
    )
    sbs, raw, good = free_port(), free_port(), messages_of(*positions(0x600D, 47))
    with (
        feeding(silence, sbs_port=sbs, beast_port=raw, map=str(tmp_path)) as outputs,
        connect(sbs) as lines,
        connect(raw) as frames,
    ):
        until(lambda: sum(feed.consumers for feed in outputs.report()) == 2)
        for messages in (poison, poison, good):
            outputs.put(messages)
            assert frames.recv(9000) == beast(messages)
        assert b"00600D" in lines.recv(9000)
        lost = {feed.name: feed.lost_messages for feed in outputs.report()}
    assert [lost[n] for n in (f"beast on port {raw}", f"sbs on port {sbs}", "the map")] == [0, 4, 4]
    assert caplog.text.count("ZeroDivisionError") == 2  # once for the port, and once for the map


def test_messages_that_cannot_be_formatted_are_counted_and_standard_output_goes_on(
    silence, poison, caplog
):
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as lines, os.fdopen(writer, "wb"):
        output = standard.BufferedOutput(make_plan(Settings(), str(silence)), writer)
        for messages in (poison, poison, messages_of(*positions(0x600D, 47))):
            output.put(messages)
        output.wait(20)
        assert (output.idle, output.take_lost(giving_up=True)) == (True, 4)
        assert json.loads(lines.readline())["address"] == "00600d"
    assert caplog.text.count("ZeroDivisionError") == 1


def test_an_error_in_a_client_s_task_or_in_the_map_s_writer_is_logged(
    silence, tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(asyncio.SelectorEventLoop, "sock_connect", lambda *_: 1 / 0)
    monkeypatch.setattr(Path, "replace", lambda *_: {}["map"])
    with feeding(silence, connect=(f"beast://127.0.0.1:{free_port()}",), map=str(tmp_path)):
        until(lambda: "ZeroDivisionError" in caplog.text and "KeyError" in caplog.text)
    assert "trying again" in caplog.text
