"""Test the map that the node's page and central share, in a real browser, on made-up pictures."""

import json
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from coherer_core.browser.files import content_type, shared_files
from tests.support.browser import MARKUP, browser

URL = "http://127.0.0.1:1/"  # The test answers every request itself.
PAGE = """<!doctype html><meta charset="utf-8">
<link rel="stylesheet" href="leaflet/leaflet.css"><link rel="stylesheet" href="theme.css">
<link rel="stylesheet" href="map.css"><script src="leaflet/leaflet.js"></script>
<script src="map.js" type="module"></script><coherer-map></coherer-map><pre>{}</pre>
""".format("\n" * 200)
PLANE = {
    "key": "a", "id": "4ca123", "name": "GRC332", "kind": "aircraft", "place": [-17, 179.5],
    "altitude_ft": 12000, "course_deg": 90, "facts": [["Squawk", "4521"]], "link": "/targets/a",
}  # fmt: skip
SHIP = {
    "key": "b", "id": "211000001", "name": MARKUP, "kind": "ship", "place": [-17.5, -179.5],
    "facts": [["Call sign", "DABC"], ["IMO", "9074729"]],
}  # fmt: skip
BEACON = {
    "key": "c", "id": "970000001", "kind": "distress beacon", "place": [-16.5, 179.9],
    "emergency": "active",
}  # fmt: skip


@pytest.fixture(scope="module")
def tab():
    with browser() as page:
        yield page


@pytest.fixture
def page(tab):
    """Open a map with three targets around the date line. `page.outside` lists other requests."""

    def answer(route):
        if not route.request.url.startswith(URL):
            tab.outside.append(route.request.headers.get("referer"))
            route.abort()
        elif file := shared_files().get(urlsplit(route.request.url).path):
            route.fulfill(body=file.read_bytes(), content_type=content_type(file))
        else:
            headers = {"referrer-policy": "same-origin", "content-type": "text/html"}
            route.fulfill(body=PAGE, headers=headers)

    tab.outside = []
    tab.unroute("**")
    tab.route("**", answer)
    tab.on("pageerror", (errors := []).append)
    tab.goto(URL)
    show(tab, PLANE, SHIP, BEACON)
    yield tab
    assert not errors


def show(page, *targets):
    script = "(map, text) => map.setAttribute('picture', text)"
    page.locator("coherer-map").evaluate(script, json.dumps({"targets": targets}))


def pixel_of(page, target):
    script = "(map, place) => ({...map.pixelOf(place)})"
    return page.locator("coherer-map").evaluate(script, target["place"])


def test_a_search_finds_any_name_however_it_is_spaced(page):
    wanted = {"grc 332": PLANE, "4521": PLANE, "dabc": SHIP, "IMO 9074729": SHIP}
    for typed, target in wanted.items():
        page.get_by_role("searchbox").fill(typed)
        expect(page.locator(".map-results button")).to_have_count(1)
        page.keyboard.press("Enter")
        expect(page.locator(".map-name b")).to_have_text(target["name"])
    expect(page.locator("#evil")).to_have_count(0)


def test_targets_on_both_sides_of_the_date_line_are_neighbours_and_can_be_clicked(page):
    plane, ship = pixel_of(page, PLANE), pixel_of(page, SHIP)
    assert 100 < ship["x"] - plane["x"] < 600
    page.locator(".map-view").click(position=ship)
    expect(page.locator(".map-panel")).to_contain_text("17.5000°S 179.5000°W")


def test_an_update_keeps_the_view_the_choice_the_search_and_the_focus(page):
    page.get_by_role("searchbox").fill("GRC")
    for key in ("ArrowDown", "Enter", "Tab", "Tab"):
        page.keyboard.press(key)
    before = pixel_of(page, SHIP)
    far = [{"key": n, "id": n, "place": [n, 0]} for n in range(20)]
    show(page, *far, PLANE | {"altitude_ft": 13000})
    expect(page.locator(".map-panel")).to_contain_text("13,000 ft")
    expect(page.get_by_role("link", name="Open GRC332")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value("GRC")
    assert pixel_of(page, SHIP) == before
    show(page)
    expect(page.locator(".map-panel")).to_contain_text("It has left the map")


def test_an_emergency_is_one_press_away_and_each_kind_has_its_own_shape(page):
    page.get_by_role("button", name="970000001 active").press("Enter")
    expect(page.locator(".map-name")).to_contain_text("distress beacon")
    kinds = "aircraft", "ship", "rescue aircraft", "aid to navigation", "distress beacon"
    kinds += "base station", "constructor"
    show(page, *({"id": kind, "kind": kind, "place": [0, 0]} for kind in kinds))
    shapes = {path.get_attribute("d") for path in page.locator(".map-key path").all()}
    assert len(shapes) == len(kinds)


def test_the_wheel_scrolls_the_page_until_the_map_is_clicked(page):
    before = pixel_of(page, SHIP)
    page.locator(".map-view").hover()
    page.mouse.wheel(0, 100)
    page.wait_for_function("scrollY > 0")
    assert pixel_of(page, SHIP) == before


def test_tiles_are_asked_for_only_once_they_are_turned_on_and_the_choice_is_kept(page):
    assert page.outside == []
    with page.expect_event("requestfailed"):
        page.get_by_label("OpenStreetMap").check()
    assert set(page.outside) == {URL}
    page.reload()
    expect(page.get_by_label("OpenStreetMap")).to_be_checked()
    page.get_by_label("OpenStreetMap").uncheck()
