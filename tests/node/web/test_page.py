"""Test the page in a real browser, on a node with a stream of aircraft and a stream of ships."""

import dataclasses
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
from tests.support import ships
from tests.support.browser import browser
from tests.support.emulated import with_dongle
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


def place_of(page, name, other_than=None):
    """Wait until the map has a target at a place, and return that place."""
    script = """([id, old]) => {
        const targets = document.querySelector("coherer-map").picture?.targets;
        const place = targets?.find((target) => target.id === id)?.place;
        return String(place) !== String(old) && place;
    }"""
    return until(lambda: page.evaluate(script, [name, other_than]), 60)


def check_the_table_and_the_words(page):
    """The table sorts and chooses by keyboard, and the focus outlasts the page's updates."""
    names = page.locator("#targets td:first-child")
    page.get_by_label("Sort by Name").press("Enter")
    rising = names.all_inner_texts()
    page.keyboard.press("Enter")
    assert names.all_inner_texts() == rising[::-1] == sorted(rising, reverse=True)
    names.first.locator("button").press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator(".map-name b")).to_have_text(rising[-2])
    for focused in (names.nth(1).locator("button"), page.locator("dt .term").last):
        focused.focus()
        shown = page.locator("#freshness").inner_text()
        expect(page.locator("#freshness")).not_to_have_text(shown)
        expect(focused).to_be_focused()
    expect(page.get_by_role("tooltip")).to_contain_text("The outbox holds")
    page.get_by_role("searchbox").fill("IMO 9234560")
    page.keyboard.press("Enter")
    expect(page.locator(".map-panel")).to_contain_text("ROADSTEAD")
    page.set_viewport_size({"width": 360, "height": 700})
    until(lambda: page.evaluate("document.documentElement.scrollWidth") == 360)


def test_aircraft_and_ships_move_and_an_unplugged_radio_is_named(tmp_path):
    SCENE.write(tmp_path / "sky.cu8")
    harbour(tmp_path / "sea.cu8")
    fleet = make_aircraft(SCENE.aircraft, SCENE.snr_db, np.random.default_rng(SCENE.seed))
    config, port = tmp_path / "node.toml", free_port()
    dongle, env = with_dongle(tmp_path / "air", tmp_path / "sky.cu8")
    config.write_text(
        f"[output]\nhttp_port = {port}\nformat = 'none'\n"
        + "".join(f"{name}_port = 0\n" for name in ("beast", "avr", "sbs", "nmea"))
        + "[node]\nmetrics_port = 0\n"
        + SETTINGS.format(sea=tmp_path / "sea.cu8")
    )
    flags = "--config", config, "--effort", "fast", "--lat", RECEIVER[0], "--lon", RECEIVER[1]
    url, asked, errors = f"http://127.0.0.1:{port}/", [], []
    with Node(tmp_path, "run", *flags, rate=(), env=env) as node, browser() as page:
        until(lambda: dongle.told("open") or node.process.poll() is not None, 200)
        page.set_default_timeout(WAIT_MS)
        page.on("request", lambda request: asked.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(url)

        for name, truth in ((f"{fleet[0].address:06x}", fleet[0]), (str(SHIP.mmsi), SHIP)):
            place = place_of(page, name)
            assert place == pytest.approx([truth.lat, truth.lon], abs=0.03)
            assert place_of(page, name, other_than=place)
        expect(page.locator("tr.aircraft")).to_have_count(len(fleet), timeout=WAIT_MS)
        expect(page.locator("tr.ship td").first).to_have_text(SHIP.name, timeout=WAIT_MS)
        expect(page.locator("tr.ship")).to_contain_text(re.compile(r"kt38\.[4-9] NM"))
        expect(page.locator(".spectrum canvas")).to_have_count(2, timeout=WAIT_MS)
        noise = page.locator('[data-name="sea"] dd').nth(1).inner_text()
        assert float(noise.split()[0]) == pytest.approx(20 * np.log10(ships.NOISE), abs=1.5)
        assert len(httpx.get(url + "data/aircraft.json").json()["aircraft"]) == len(fleet)
        assert "tracks" in httpx.get(url + "data/stats.json").json()["total"]
        for path in ("%2e%2e/page.py", "data/sea/aircraft.json", "leaflet/..%2f..%2fapps.py"):
            assert httpx.get(url + path).status_code == 404
        expect(
            page.locator("tr.aircraft td:first-child", has_text=re.compile("^[A-Z]"))
        ).to_have_count(len(fleet), timeout=WAIT_MS)
        check_the_table_and_the_words(page)

        dongle.unplug()
        named = re.compile("deaf.*air .*rtlsdr: The radio gives no samples")
        expect(page.locator("#conditions p").first).to_have_text(named, timeout=WAIT_MS)
        expect(page.locator('[data-name="air"] .spectrum .absent')).to_have_text("No samples")
        expect(page.locator('[data-name="air"] .history')).to_contain_text("blind", timeout=WAIT_MS)

        node.finish(signal.SIGTERM)
        expect(page.locator("#conditions")).to_contain_text("stream was stopped", timeout=WAIT_MS)
        expect(page.locator("#targets td")).to_have_count(0)
        expect(page.locator("#freshness")).to_contain_text("Last updated", timeout=WAIT_MS)
        assert set(page.locator("dd").all_inner_texts()) == {"\N{EN DASH}"}
    assert not errors
    assert all(address.startswith((url, "data:")) for address in asked)
