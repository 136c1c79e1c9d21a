"""Test in a real browser what the page says of an overload, a backlog, a stall and an end."""

import contextlib
import json
import os
import re
import signal
import subprocess
import time

import psutil
import pytest
from playwright.sync_api import expect

from coherer_bench.inspection import free_port, node_processes
from coherer_bench.modes.scene import Scene
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import coherer, until

pytestmark = pytest.mark.long

WAIT_MS = 60_000
SETTINGS = """
output = {{ http_port = {port}, format = "none", beast_port = 0, avr_port = 0, sbs_port = 0 }}
node = {{ metrics_port = 0, hang_s = 60, drain_s = 0.2 }}
decoder = {{ effort = "fast" }}
"""


@pytest.fixture(scope="module")
def light_sky(tmp_path_factory):
    Scene(seconds=2, aircraft=20, mode_ac_per_s=0).write(
        path := tmp_path_factory.mktemp("a") / "a.cu8"
    )
    return path


@contextlib.contextmanager
def watched(folder, *arguments, streams="", **options):
    """Start a node, and open its page."""
    (config := folder / "node.toml").write_text(
        SETTINGS.format(port=(port := free_port())) + streams
    )
    with Node(folder, *arguments, "--config", config, **options) as node, browser() as page:
        until(lambda: str(port) in node.log or node.state.joinpath("interim").exists(), 200)
        page.on("pageerror", (errors := []).append)
        page.goto(f"http://127.0.0.1:{port}/", timeout=200_000)
        yield node, page
    assert not errors


def says(page, pattern, selector="#conditions"):
    expect(page.locator(selector)).to_have_text(re.compile(pattern, re.S), timeout=WAIT_MS)


def stage(node, name, stream=""):
    return node_processes(node.process.pid, stream or None)[name].pid


def test_an_overload_shows_its_cause_its_backlog_and_a_full_spill(light_sky, tmp_path):
    flags = "--loop", 500, "--policy", "spill", "--max-frames-per-s", 20
    spill = "spill = { max_bytes = 1_000_000 }"
    with watched(tmp_path, "replay", light_sky, *flags, streams=spill) as (node, page):
        cause = r"The cause is the limit of 20 frames a second, with \d{3} arriving"
        says(page, f"falling behind.*The spill has grown.*{cause}")
        says(
            page,
            r"Behind[1-9][\d.]* slive frames [\d.]+ sQueue1\dof 14 frames"
            r"Spill[1-9][\d,]+frames, \d+ kBOutbox\d+ kBno uplink is set",
            "dl.backlog",
        )
        says(page, f"losing messages.*{cause}. The spill takes no more, because it has reached")
        says(page, "frames refused by the spill.*What to do: Raise or remove --max-f", "p.loss")
        text = coherer("status", "--state", node.state).stdout
        assert re.search(f"condition  losing messages: .*{cause}.*advice     Raise", text, re.S)
        node.finish(signal.SIGTERM)
        says(page, r"^stoppedMode S, replaying a.cu8: The node was stopped\. That was at")


def test_a_stall_is_soon_in_the_past_and_the_end_of_a_replay_is_named(light_sky, tmp_path):
    (played := tmp_path / "a.cu8").write_bytes(light_sky.read_bytes())
    with watched(tmp_path, "replay", played, "--loop", 500) as (node, page):
        says(page, "^healthy")
        os.kill(dsp := stage(node, "dsp"), signal.SIGSTOP)
        time.sleep(2)  # This is the stall itself.
        os.kill(dsp, signal.SIGCONT)
        past = r"lost about [\d,]+ messages in \d+ s, until \d s ago"
        says(page, f"^healthy.*{past}. The cause was a stall of the DSP stage")
        says(page, r"The last loss: .*[\d.]+ s of samples overrun", "p.loss")
        os.truncate(played, 0)  # This ends the replay.
        node.finish()
        says(page, r"^stoppedMode S, replaying a.cu8: The replay ended\. That was at")


def test_an_ended_input_a_silent_one_and_dead_stages_are_told_apart(light_sky, tmp_path):
    streams = f"[streams.file]\ninput.path = '{light_sky}'\n[streams.pipe]\ninput.path = '-'\n"
    with watched(tmp_path, "run", streams=streams, stdin=subprocess.PIPE) as (node, page):
        os.write(node.process.stdin.fileno(), light_sky.read_bytes()[:4096])
        ended = "The stream stopped by itself, because its input ended"
        says(page, f"^deaffile .*{ended}.*deafpipe .*the input pipe has stalled")
        report = json.loads(coherer("status", "--state", node.state, "--json").stdout)
        states = {name: (s["running"], s["state"]) for name, s in report["streams"].items()}
        assert states == {"file": (False, "stopped"), "pipe": (True, "running")}
        assert report["running"]

        os.kill(dsp := stage(node, "dsp", "pipe"), signal.SIGSTOP)
        says(page, "pipe .*The DSP stage has stalled")
        os.kill(dsp, signal.SIGKILL)
        until(lambda: not psutil.pid_exists(dsp) and len(node.stages()) == 2)
        os.kill(dsp := stage(node, "dsp", "pipe"), signal.SIGSTOP)  # It stays unready.
        says(page, "pipe .*The DSP stage has died")
        os.kill(dsp, signal.SIGCONT)

        node.process.stdin.close()
        node.finish()
        page.wait_for_event("requestfailed", timeout=WAIT_MS)
        says(page, f"^deaffile .*{ended}.*deafpipe .*{ended}")


def test_a_remote_dsp_stage_that_has_left_is_named(light_sky, tmp_path):
    address, radio = f"tcp://127.0.0.1:{free_port()}", tmp_path / "radio"
    radio.mkdir()
    (config := radio / "node.toml").write_text(f"link.connect = '{address}'")
    with watched(tmp_path, "run", streams=f"link.listen = '{address}'") as (node, page):
        with Node(radio, "replay", light_sky, "--config", config) as remote:
            remote.finish()
        says(page, "^deaf.*The DSP stage on the other machine left")
        node.process.kill()
        says(page, "^unreachableThe node does not answer. It has exited")
