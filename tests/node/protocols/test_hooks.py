"""A plug-in has the map, the inputs and the part of the page that a built-in protocol has."""

import json
import os
import re
import signal

import httpx
import pytest
from playwright.sync_api import expect

from coherer_bench.inspection import free_port
from tests.node.outputs.test_feeds import connect
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import ROOT, coherer, refusal, until

MODULE = "tests.node.protocols.mapped"
SCRIPT = """
export const target = ({ id }) => ({ id, kind: "sensor", symbol: "M0 0h9v9z", altitude: "2 m" });
export class Panel {
  constructor(parent) { this.parent = parent; }
  show({ band }) { this.parent.textContent = `${band?.count} readings`; }
}
"""
WAIT_MS = 60_000


@pytest.fixture
def garden(register, tmp_path, monkeypatch):
    """Install the plug-ins, and return a recording of four thermometers."""
    site = register(garden=f"{MODULE}:PROTOCOL", plain=f"{MODULE}:MERGER_ALONE")
    (site / "garden_page").mkdir()
    (site / "garden_page" / "__init__.py").touch()
    (site / "garden_page" / "page.js").write_text(SCRIPT)
    monkeypatch.setenv("PYTHONPATH", f"{os.environ['PYTHONPATH']}:{ROOT / 'examples' / 'plugin'}")
    path = tmp_path / "garden_433.92M_250k.cu8"
    coherer("synth", path, "--protocol", "garden", "--sensors", 4, "--seconds", 4, "--snr", 20, 25)
    return path


def replay(tmp_path, garden, protocol, *flags):
    flags = "--protocol", protocol, "--loop", 1000, *flags
    return Node(tmp_path, "replay", garden, *flags, rate=())


def sensors(folder):
    path = folder / "sensors.json"
    return json.loads(path.read_text())["sensors"] if path.exists() else []


def test_its_map_takes_both_inputs_shows_on_the_page_and_outlasts_a_restart(garden, tmp_path):
    ports = {name: free_port() for name in ("places", "garden-in", "http", "metrics")}
    flags = [word for name, port in ports.items() for word in (f"--{name}-port", port)]
    folder, later = tmp_path / "map", tmp_path / "later"
    page_url, metrics_url = (f"http://127.0.0.1:{ports[name]}/" for name in ("http", "metrics"))
    with replay(tmp_path, garden, "garden", "--map", folder, *flags) as node, browser() as page:
        until(lambda: len(sensors(folder)) == 4, 60)
        with connect(ports["places"]) as places, connect(ports["garden-in"]) as neighbour:
            places.sendall(b"north")
            until(lambda: "ignoring text that is no latitude" in node.log)
            places.sendall(b"47.5")
            neighbour.sendall(b"4010c83700\n")
            until(lambda: {"id": "neighbour", "lat": 47.5, "lon": 8} in sensors(folder))
        assert re.search(r"taking places on \S+, garden-in on ", node.log)

        page.on("pageerror", (errors := []).append)
        page.goto(page_url)
        expect(page.locator("#targets tbody tr")).to_have_count(5, timeout=WAIT_MS)
        page.get_by_role("button", name="neighbour").click()
        expect(page.locator(".map-panel")).to_contain_text("°N 8.0000°E")
        expect(page.locator(".map-name path")).to_have_attribute("d", "M0 0h9v9z")
        expect(page.locator(".readings")).to_contain_text("Sensors5")
        expect(page.locator(".panel")).to_have_text(re.compile(r"[1-9]\d* readings"))
        assert not errors

        assert httpx.get(page_url + "metrics").status_code == 404
        for path in ("", "data/sensors.json", "protocols/garden/page.js"):
            assert httpx.get(metrics_url + path).text.startswith("# HELP coherer_")
        node.finish(signal.SIGTERM)
    assert json.loads((folder / "stats.json").read_text())["total"]["remote"]["accepted"][0] == 1

    with replay(tmp_path, garden, "garden", "--map", later) as node:
        assert until(lambda: sensors(later), 60)[0]["lat"] == 47.5
        node.finish(signal.SIGTERM)


def test_a_merger_with_no_input_of_its_own_takes_the_default_protocol_s(garden, tmp_path):
    taking, serving = free_port(), free_port()
    flags = "--beast-in-port", taking, "--jsonl-port", serving
    with replay(tmp_path, garden, "plain", *flags) as node, connect(serving) as feed:
        records = map(json.loads, feed.makefile("rb"))
        next(records)
        with connect(taking) as neighbour:
            neighbour.sendall(b"4010c83700\n")
            assert next(r for r in records if r.get("remote"))["temperature"] == 20
        node.finish(signal.SIGTERM)


def test_an_input_that_a_stream_cannot_use_is_refused(garden):
    own = "replay", garden, "--protocol", "garden"
    assert "sensors' places only go to the map" in refusal(*own, "--places-port", 1)
    assert "takes no multilateration results" in refusal(*own, "--mlat-port", 1, "--map", "m")
    assert "Mode S takes no hex messages" in refusal("replay", garden, "--garden-in-port", 1)
