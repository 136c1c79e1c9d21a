"""Test the page in a real browser, on a node with a stream of aircraft and a stream of ships."""

import dataclasses
import os
import re
import signal

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from coherer_bench.inspection import free_port
from coherer_bench.modes.scene import Scene
from coherer_bench.modes.sky import RECEIVER, make_aircraft
from coherer_core.frames.samples import quantise
from coherer_core.frames.signal import SampleFormat
from tests.support import radios, ships
from tests.support.browser import browser
from tests.support.nodes import Node
from tests.support.running import until

SCENE = Scene(3, aircraft=8, snr_db=(18, 26), mode_ac_per_s=0)
SHIP = dataclasses.replace(ships.SHIP, name="<B ID=EVIL>", lat=47.6, lon=9.4)
SETTINGS = """
[streams.air]
input.path = "rtlsdr"
[streams.sea]
input.protocol = "ais"
input.path = "{sea}"
input.rate_hz = 288000
"""
WAIT_MS = 60_000


def harbour(path):
    """Two minutes, in which the ship goes east by half a minute's way each half second."""
    bursts = [(0.1, SHIP.identity(), 25)]
    bursts += [(0.25 + n / 2, SHIP.position(30 * n, 0), 25) for n in range(6)]
    path.write_bytes(quantise(ships.air_of(*bursts, seconds=3), SampleFormat.CU8).tobytes() * 40)


def place_of(marker):
    return [float(part) for part in marker.get_attribute("data-place").split(",")]


def test_aircraft_and_ships_move_and_an_unplugged_radio_is_named(tmp_path):
    SCENE.write(tmp_path / "sky.cu8")
    harbour(tmp_path / "sea.cu8")
    fleet = make_aircraft(SCENE.aircraft, SCENE.snr_db, np.random.default_rng(SCENE.seed))
    radio, config, port = tmp_path / "radio", tmp_path / "node.toml", free_port()
    env = os.environ | radios.install(radio, (tmp_path / "sky.cu8").read_bytes())
    config.write_text(
        f"[output]\nhttp_port = {port}\nformat = 'none'\n"
        + "".join(f"{name}_port = 0\n" for name in ("beast", "avr", "sbs", "nmea"))
        + "[node]\nmetrics_port = 0\n"
        + SETTINGS.format(sea=tmp_path / "sea.cu8")
    )
    flags = "--config", config, "--effort", "fast", "--lat", RECEIVER[0], "--lon", RECEIVER[1]
    url, asked, errors = f"http://127.0.0.1:{port}/", [], []
    with Node(tmp_path, "run", *flags, rate=(), env=env) as node, browser() as page:
        until(lambda: (radio / "calls").exists() or node.process.poll() is not None, 200)
        page.set_default_timeout(WAIT_MS)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(url)

        plane = page.locator(f'.target[data-id="{fleet[0].address:06x}"]')
        ship = page.locator(f'.target[data-id="{SHIP.mmsi}"]')
        for marker, truth in ((plane, fleet[0]), (ship, SHIP)):
            assert place_of(marker) == pytest.approx([truth.lat, truth.lon], abs=0.03)
            before = marker.get_attribute("data-place")
            expect(marker).not_to_have_attribute("data-place", before, timeout=WAIT_MS)
        expect(page.locator("tr.aircraft")).to_have_count(len(fleet), timeout=WAIT_MS)
        expect(page.locator("tr.ship td").first).to_have_text(SHIP.name, timeout=WAIT_MS)
        expect(page.locator("tr.ship")).to_contain_text(re.compile(r"kt38\.[4-9] NM"))
        expect(page.locator(".spectrum path.quiet")).to_have_count(2, timeout=WAIT_MS)
        noise = page.locator('[data-name="sea"] dd').nth(1).inner_text()
        assert float(noise.split()[0]) == pytest.approx(20 * np.log10(ships.NOISE), abs=1.5)
        assert len(httpx.get(url + "data/aircraft.json").json()["aircraft"]) == len(fleet)
        assert "tracks" in httpx.get(url + "data/stats.json").json()["total"]
        for path in ("%2e%2e/page.py", "data/sea/aircraft.json", "leaflet/..%2f..%2fapps.py"):
            assert httpx.get(url + path).status_code == 404

        (radio / "plan").write_text("absent")
        os.kill(int((radio / "calls").read_text().splitlines()[-1].split()[0]), signal.SIGKILL)
        named = re.compile("deaf.*air .*rtlsdr: The radio gives no samples")
        expect(page.locator("#conditions p").first).to_have_text(named, timeout=WAIT_MS)
        expect(page.locator('[data-name="air"] .spectrum')).to_have_text("No samples")
        expect(page.locator('[data-name="air"] .history .blind')).to_have_count(1, timeout=WAIT_MS)
        expect(page.locator(".history .uncovered")).to_have_count(2)

        node.finish(signal.SIGTERM)
        expect(page.locator("#conditions")).to_contain_text("stream was stopped", timeout=WAIT_MS)
        expect(page.locator(".target")).to_have_count(0)
        assert set(page.locator("dd").all_inner_texts()) == {"\N{EN DASH}"}
    assert not errors
    assert all(address.startswith((url, "data:")) for address in asked)
