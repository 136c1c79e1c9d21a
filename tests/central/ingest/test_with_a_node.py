"""Central's ledger equals the node's own, whatever comes between them."""

import contextlib
import http.server
import os
import shutil
import signal
import threading
from pathlib import Path

import httpx
import pytest

from tests.support.nodes import Node
from tests.support.running import program, until
from tests.support.servers import Central

pytestmark = pytest.mark.long

OVERLOAD = "--max-frames-per-s", 800


def node_of(central, token, folder, *arguments, url=None, **options):
    return Node(
        folder,
        "replay",
        *arguments,
        *OVERLOAD,
        "--central",
        url or central.url,
        "--token",
        token,
        **options,
    )


def assert_same(central, summary):
    assert central.get("nodes/north/ledger") == summary
    dropped = sum(summary["frames"]["dropped"].values())
    assert sum(gap["count"] for gap in central.gaps("north")) == dropped > 0
    total = central.get("drops", from_ns=0, to_ns=2**62)["total"]
    assert (total["produced"], total["dropped"]) == (summary["frames"]["produced"], dropped)


@contextlib.contextmanager
def proxy(relay):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            answer = relay(
                lambda url: (
                    httpx.post(url + self.path, content=body, headers=dict(self.headers)).content
                )
            )
            with contextlib.suppress(OSError):
                self.send_response(200)
                self.end_headers()
                self.wfile.write(answer)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def north(central):
    return central.add_node("north")


def test_the_ledgers_agree_after_central_was_down_and_after_a_captive_portal(
    central, north, sky, silence, tmp_path
):
    central.kill()
    with node_of(central, north, tmp_path, sky) as node:
        node.finish()
    central.start()
    with (
        proxy(lambda _: b"<html>Welcome!</html>") as url,
        node_of(central, north, tmp_path, sky, url=url) as node,
    ):
        assert node.finish()["blind_seconds"] == 0
    assert "captive portal" in node.log
    with node_of(central, north, tmp_path, silence) as node:
        assert_same(central, node.finish())
    assert central.get("nodes")["nodes"][0]["status"]["outbox"]["nbytes"] == 0
    heard = node.snapshot().totals.messages
    tallies = central.client.get("/api/v1/export/tallies.csv").text.splitlines()[1:]
    assert sum(int(row.split(",")[4]) for row in tallies) == heard
    assert central.client.get("/api/v1/export/positions.csv").text.count("\n") > 50


def test_the_ledgers_agree_if_every_batch_is_sent_twice_and_each_side_is_killed(
    central, north, sky, silence, tmp_path
):
    stored, lose_answer = threading.Event(), threading.Event()

    def relay(forward):
        with contextlib.suppress(httpx.HTTPError):
            answer = forward(central.url) and forward(central.url)
            if not lose_answer.is_set():
                return answer
            if b'"cursor":0' not in answer:
                stored.set()
        return b""

    lose_answer.set()
    with proxy(relay) as url:
        with node_of(central, north, tmp_path, sky, "--loop", 100, url=url) as node:
            lose_answer.clear()
            until(lambda: central.gaps("north"))
            lose_answer.set()
            assert stored.wait(30)
            central.kill()
            for pid in (node.process.pid, *node.stages().values()):
                os.kill(pid, signal.SIGKILL)
        central.start()
        lose_answer.clear()
        with node_of(central, north, tmp_path, silence, url=url) as node:
            summary = node.finish()
    assert summary["frames"]["unknown"] > 0
    assert_same(central, summary)


def test_the_ledgers_agree_if_the_node_s_clock_jumps(central, north, sky, tmp_path):
    program("faketime")
    offset = tmp_path / "offset"
    offset.write_text("+0")
    env = os.environ | {
        "LD_PRELOAD": str(next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))),
        "FAKETIME_TIMESTAMP_FILE": str(offset),
        "FAKETIME_CACHE_DURATION": "1",
        "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        "FAKETIME_FORCE_MONOTONIC_FIX": "0",
        "NO_FAKE_STAT": "1",
    }
    with node_of(central, north, tmp_path, sky, "--loop", 100, env=env) as node:
        node.decodes_more()
        for days in (400, -9000):
            before_ns = node.snapshot().at_ns
            (tmp_path / "next").write_text(f"{days:+}d")
            (tmp_path / "next").replace(offset)
            until(lambda: abs(node.snapshot().at_ns - before_ns) > 10**16)  # noqa: B023
            node.decodes_more()
        assert_same(central, node.finish(signal.SIGTERM))


def test_a_wiped_node_adds_a_ledger_and_what_it_had_pending_becomes_unknown(
    central, north, sky, tmp_path
):
    with node_of(central, north, tmp_path, sky, "--loop", 100, "--policy", "spill") as node:
        until(lambda: node.snapshot().gauges.spill_frames)
        first = node.finish(signal.SIGTERM)["frames"]
    shutil.rmtree(node.state)
    with node_of(central, north, tmp_path, sky) as node:
        second = node.finish()["frames"]
    both = central.get("nodes/north/ledger")["frames"]
    assert (both["produced"], both["pending"]) == (first["produced"] + second["produced"], 0)
    assert both["unknown"] == first["pending"] > 0


def test_commands_apply_without_a_restart_and_outlast_one(sky, silence, tmp_path):
    (tmp_path / "node.toml").write_text("[queue]\nmax_frames = 400\n")
    config = "--config", tmp_path / "node.toml"
    with Central(f"sqlite:///{tmp_path}/c.db") as central:
        token = central.add_node("north")
        change = {
            "policy": "drop-newest",
            "max_frames": 90,
            "effort": "fast",
            "watch": ["4840D6"],
            "mission": "night",
        }
        with node_of(central, token, tmp_path, sky, "--loop", 100, *config) as node:
            until(lambda: node.snapshot().totals.dropped)
            stages = node.stages()
            for command in (change, {"watch": ["KLM-1"]}):
                central.client.post("/api/v1/nodes/north/commands", json=command).raise_for_status()
            until(lambda: central.get("nodes/north/commands")["commands"][0]["state"] != "pending")
            assert [c["state"][:7] for c in central.get("nodes/north/commands")["commands"]] == [
                "refused",
                "applied",
            ]
            node.decodes_more()
            before = node.snapshot()
            node.decodes_more()
            after = node.snapshot()
            assert (after.totals.produced - before.totals.produced) / (
                after.at_ns - before.at_ns
            ) < 2400e-9
            assert (node.stages(), after.gauges.capacity_frames) == (stages, 90)
            assert_same(central, node.finish(signal.SIGTERM))
        assert {(gap["policy"], gap["mission"]) for gap in central.gaps("north")} >= {
            ("snr", ""),
            ("drop-newest", "night"),
        }
        with node_of(central, token, tmp_path, silence, *config) as node:
            node.finish()
    assert (node.snapshot().gauges.policy, node.snapshot().setup.watch) == (
        "drop-newest",
        ("4840d6",),
    )
    assert (tmp_path / "node.toml").read_text() == "[queue]\nmax_frames = 400\n"
