"""A live node's changes of gain, and its Beast clock, with an emulated RTL-SDR."""

import contextlib
import os
import signal
import socket

import httpx
import numpy as np
import pytest

from coherer_bench.inspection import free_port
from coherer_node.link.clock_jumps import JUMP_S
from coherer_node.modes.beast import read_long_messages
from tests.support.emulated import Air
from tests.support.emulated.beacon import beacon, clock_wander_us
from tests.support.nodes import Node
from tests.support.running import coherer, until
from tests.support.servers import Central

pytestmark = pytest.mark.long


def test_a_change_of_gain_is_an_event_and_costs_no_samples(tmp_path):
    air, port = Air(tmp_path / "air", noise_dbfs=-12), free_port()
    dongle = air.plug_in()
    flags = ["--input", "rtlsdr", "--gain", "auto", "--effort", "fast", "--metrics-port", port]
    flags += ["--beast-port", 0, "--avr-port", 0, "--sbs-port", 0]
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        flags += ["--central", central.url, "--token", central.add_node("roof")]
        with Node(tmp_path, "run", *flags, env=os.environ | air.env) as node:
            until(lambda: "gain changed" in node.log, 300)
            until(lambda: (now := node.snapshot().health.radio) and now.noise_dbfs < -25)
            assert "coherer_gain_db 32.8" in httpx.get(f"http://127.0.0.1:{port}/metrics").text
            node.finish(signal.SIGTERM)
        page = central.client.get("/nodes/roof").text
        gaps, alerts = central.gaps("roof", kind="blind"), central.get("alerts")["alerts"]

    assert (len(dongle.told("open")), dongle.told("gain")[-1]) == (1, "32.8")
    assert {gap["policy"] for gap in gaps} <= {"overrun"}  # a busy machine may cause an overrun
    assert alerts == []

    event = "gain changed from 49.6 to 32.8 dB: the noise was high"
    assert node.log.count(event) == page.partition('id="events"')[2].count(event) == 1
    assert event in page.partition("</coherer-plot>")[0]  # as a mark on the first chart
    assert "The gain is 32.8 dB, and automatic." in page
    assert "no samples" not in node.log
    assert "lower the gain" not in node.log
    assert gaps or "blind for" not in node.log
    assert "32.8  dB, automatic" in coherer("status", "--state", node.state).stdout


class BeastClient:
    """Keeps each message of a Beast feed with its clock."""

    def __init__(self, port):
        self.socket, self.heard, self._rest = (
            socket.create_connection(("127.0.0.1", port), 30),
            [],
            b"",
        )

    def runs(self):
        """Read more of the feed, and return its messages, split wherever the clock jumps."""
        found, self._rest = read_long_messages(self._rest + self.socket.recv(1 << 20))
        self.heard += found
        jumps = np.flatnonzero(np.diff([clock for clock, _ in self.heard]) > JUMP_S * 12e6) + 1
        return [self.heard[a:b] for a, b in zip([0, *jumps], [*jumps, None], strict=True)]


def test_the_beast_clock_is_steady_across_an_operator_s_gains_and_jumps_at_each_break(tmp_path):
    air, port = beacon(tmp_path / "air"), free_port()
    dongle = air.plug_in()
    flags = ["--input", "rtlsdr", "--gain", 40, "--effort", "fast", "--metrics-port", 0]
    flags += ["--beast-port", port, "--avr-port", 0, "--sbs-port", 0]
    with Central(f"sqlite:///{tmp_path}/central.db") as central, contextlib.ExitStack() as stack:
        flags += ["--central", central.url, "--token", central.add_node("roof")]
        node = stack.enter_context(Node(tmp_path, "run", *flags, env=os.environ | air.env))
        until(lambda: dongle.told("start"), 300)
        stack.enter_context((feed := BeastClient(port)).socket)
        until(lambda: feed.runs()[0])
        sent = central.client.post("/api/v1/commands?all=true", json={"gain_db": 48}).json()
        until(lambda: "from 40.2 to 48 dB: an operator's command" in node.log)
        central.client.post(f"/api/v1/commands/{sent['batch']}/undo").raise_for_status()
        until(lambda: dongle.told("gain")[-2:] == ["48", "40.2"])
        node.decodes_more()
        (steady,) = feed.runs()
        assert clock_wander_us(steady) < 1

        dongle.overrun(0.33)
        until(lambda: len(feed.runs()) == 2)
        dongle.unplug(), dongle.plug_in()
        until(lambda: len(feed.runs()) == 3)
        os.kill(node.stages()["dsp"], signal.SIGKILL)
        until(lambda: len(feed.runs()) == 4)
        # The first run ends with the messages that came before the overrun was noticed.
        assert max(map(clock_wander_us, feed.runs()[1:])) < 1
        node.finish(signal.SIGTERM)
        assert [each["states"]["applied"] for each in central.get("commands")["batches"]] == [1, 1]
