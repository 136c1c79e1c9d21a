"""An operator's way through the pages of a small fleet, in a browser."""

import html
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from coherer_central.fleet import roster
from coherer_central.storage import tables
from coherer_central.web.pages import tables as paging
from coherer_central.web.pages.links import during
from coherer_core.records.kinds import Event, Point, Positions, Targets
from coherer_core.uplink.status import Gauges, Health, Setup, Status
from tests.central.history.test_rollups import NOW_NS
from tests.support.browser import browser, described
from tests.support.servers import SECOND, gap, report
from tests.support.threaded import ThreadedCentral

PAGES = (
    "/", "/alerts", "/drops", "/coverage", "/targets", "/targets/abcdef", "/nodes/node2",
    "/passes", "/commands", "/commands/1", "/targets?q=abc",
)  # fmt: skip
STATIONS = {"node2": (47.0, 8.0), "node10": (47.5, 9.0), "Node3": (46.5, 8.5)}


def records_of(name):
    """Every station hears one flight. node2 loses messages, and alone hears an emergency."""
    for ago_s in range(300, 0, -5):
        span = report(ago_s, NOW_NS).span._asdict() | {"mission": "trial"}
        heard = {"abcdef": 47.2} | ({"777777": 48.0} if name == "node2" else {})
        at_ms = span["from_ns"] // 10**6
        yield report(ago_s, NOW_NS, messages=5 * len(name), mission="trial")
        yield Targets(
            **span, protocol="modes", tallies=dict.fromkeys(heard, (5, 0)),
            names={"abcdef": "GRC332"}, details={"abcdef": {"kind": "aircraft", "squawk": "2345"}},
        )  # fmt: skip
        tracks = {t: [Point(at_ms, lat, 9 - ago_s / 1000, 30_000)] for t, lat in heard.items()}
        yield Positions(**span, protocol="modes", tracks=tracks)
        if name == "node2" and 100 < ago_s <= 200:
            yield gap(ago_s, NOW_NS, "trial", estimated_messages_lost=15, loss_variance=15)
    if name == "node2":
        yield Event(**span, protocol="modes", target="777777", text="squawk 7700")
        yield Event(**span, protocol="modes", target="", text="The effort changed to fast")


def status_of(name, **fields):
    lat, lon = STATIONS[name]
    setup = Setup(effort="max", sheds_work=True, version="1.2", lat=lat, lon=lon)
    return Status(gauges=Gauges(policy="snr"), setup=setup, **fields)


@pytest.fixture(scope="module")
def chromium():
    with browser() as page:
        yield page.context.browser


@pytest.fixture
def central(tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db", lambda: NOW_NS) as server:
        server.tokens = {name: server.add_node(name) for name in STATIONS}
        for name, token in server.tokens.items():
            server.upload(token, *records_of(name), life=name, status=status_of(name))
        alert = {"node": 1, "kind": "loss", "text": "Lost.", "since_ns": NOW_NS - 200 * SECOND}
        with server.database.writing() as db:
            roster.add_to_group(db, "coast", ["node2", "Node3"])
            db.execute(tables.alerts.insert(), alert | {"raised_ns": NOW_NS, "known_ns": NOW_NS})
        server.client.post("/api/v1/nodes/node2/commands", json={"max_frames": 99})
        yield server


@pytest.fixture
def page(chromium, central):
    with chromium.new_context(base_url=central.url) as context:
        opened, errors = context.new_page(), []
        opened.on("pageerror", errors.append)
        opened.clock.install()
        opened.goto(f"/login?token={central.operator}")
        yield opened
        assert errors == []


def test_the_fleet_s_page_maps_each_target_once_and_every_station(central, page):
    central.upload(
        central.tokens["Node3"], life="Node3", number=2, status=status_of("Node3", stopped=True)
    )
    page.reload()
    picture = described(page, "#map")
    assert {s["name"]: (s["place"], s["tone"]) for s in picture["stations"]} == {
        "node2": ([47, 8], "warn"), "node10": ([47.5, 9], "good"), "Node3": ([46.5, 8.5], "dim"),
    }  # fmt: skip
    assert {t["id"]: (t["emergency"], t["facts"][-1][1]) for t in picture["targets"]} == {
        "abcdef": ("", "Node3, node10 and node2"), "777777": ("squawk 7700", "node2"),
    }  # fmt: skip
    expect(page.locator("#nodes .tag")).to_have_text(["alerting", "healthy", "stopped"])
    expect(page.locator("#nodes .tag.bad")).to_have_count(0)
    expect(page.locator("#node-1 td.n")).to_have_text(["5", "16.7%"])
    expect(page.locator("#nodes .sparkline")).to_have_count(3)
    listed = {n["name"]: (n["version"], n["lat"], n["lon"]) for n in central.get("nodes")["nodes"]}
    assert listed == {name: ("1.2", *place) for name, place in STATIONS.items()}


def test_the_coverage_page_compares_the_stations(page):
    page.get_by_role("link", name="Coverage").click()
    expect(page.locator("#sentence")).to_contain_text("3 nodes heard 2 targets, of which 1 was")
    expect(page.locator("#of-node2 td")).to_contain_text(["node2", "2", "1", "600", "72", "777777"])
    assert {line["text"] for line in described(page, "#map")["lines"]} == set(STATIONS)
    first = described(page, "figure")["series"][0]
    assert (first["label"], [n for n, nm in enumerate(first["values"]) if nm]) == (
        "node2",
        [2, 3, 6, 7],
    )


@pytest.mark.parametrize(
    "scope",
    [
        {"last": "7200", "node": "node10", "group": "coast", "mission": "trial"},
        during(NOW_NS - 250 * SECOND, NOW_NS + 5 * SECOND) | {"node": "node2"},
    ],
)
def test_the_range_and_the_filters_follow_through_every_link_and_form(central, scope):
    """A link changes the range or a filter only if that is its purpose, and keeps all else."""
    times, nodes = {"last", "start", "end"}, {"node", "group"}
    purposes = {
        "10 min|hour|day|week|30 days|Earlier|Zoom out|Later|Link to this period": times,
        r"Its targets|Its coverage|\d": nodes,
        "trial": {"mission"},
        "Clear the filters": nodes | {"mission"},
        r"\d{4}-[\d :-]+": times | nodes,  # from a hole to its drop report
        "Its drop report": times | nodes | {"mission"},  # An alert has no mission.
    }
    for path in PAGES:
        own_path, _, query = path.partition("?")
        answer = central.client.get(own_path, params=dict(parse_qsl(query)) | scope)
        assert (answer.status_code, answer.headers.get("X-Warning")) == (200, None), path
        links = re.findall(r'<a [^>]*?href="([/?][^"]*)"[^>]*>(.*?)</a>', answer.text)
        links += [
            (to, "a form") for to in re.findall(r'action="(/(?:comm|node)[^"]*)', answer.text)
        ]
        assert len(links) > 7
        for link, text in links:
            carried = dict(parse_qsl(urlsplit(html.unescape(link)).query))
            if link.startswith("/api/"):
                assert {"from_ns", "to_ns", "node"} <= carried.keys()
            else:
                changes = next((own for k, own in purposes.items() if re.fullmatch(k, text)), ())
                assert all(carried.get(n) == scope[n] for n in scope.keys() - changes), (path, text)


def test_an_operator_filters_searches_and_fixes_the_period(page):
    page.get_by_role("link", name="hour").click()
    page.get_by_text("Filter", exact=True).click()
    page.get_by_label("Group").select_option("coast")
    page.locator("#filters").get_by_label("Mission").select_option("trial")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#nodes td.name a")).to_have_text(["node2", "Node3"])
    page.get_by_label("Find a target").fill("grc 332")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="abcdef").click()
    words = "for the group coast, on the mission trial, "
    expect(page.locator("h1")).to_have_text(f"abcdef GRC332 {words}in the last hour")
    expect(page.locator("#by-node a[href^='/nodes']")).to_have_text(["Node3", "node2"])
    page.get_by_role("link", name="Drop report").click()
    page.get_by_role("link", name="Link to this period").click()
    expect(page.locator("#scope")).to_have_text(f"{words}from 2027-01-15 07:07:35 to 08:07:35 UTC")
    expect(page.locator("#sentence")).to_contain_text(
        "At the group coast, on the mission trial: About 300"
    )
    page.get_by_text("Download this period").click()
    with page.expect_download() as download:
        page.get_by_label("gaps as CSV").click()
    assert download.value.suggested_filename == "gaps_20270115T070735Z_20270115T080735Z.csv"


def test_a_chart_gives_its_values_and_marks_and_a_drag_sets_the_range(page):
    page.goto("/drops?last=300")
    marks = [(shade["label"], shade["text"]) for shade in described(page, "#losses")["shades"]]
    assert marks == [
        ("alert", "loss alert at node2: Lost."),
        ("command", "operator sent queue capacity 99 to node2"),
        ("change of effort or gain", "node2: The effort changed to fast"),
    ]
    area, tip = page.locator("#losses .u-over").bounding_box(), page.locator("#losses .plot-tip")

    def point_at(ago_s):
        page.mouse.move(area["x"] + area["width"] * (1 - ago_s / 300), area["y"] + 20)

    point_at(152)
    expect(tip).to_contain_text("08:05:00 UTCsnr: 3 a second95% interval: ")
    point_at(200)
    expect(tip).to_contain_text("loss alert at node2")
    page.mouse.move(0, 0)
    page.locator("#losses .plot-area").press("ArrowRight")
    expect(tip).to_contain_text("snr: 0 a second")
    point_at(147)
    page.mouse.down()
    point_at(52)
    page.mouse.up()
    expect(page.locator("#scope")).to_contain_text("from 2027-01-15 08:05:05 to 08:06:45 UTC")
    expect(page.locator("#sentence")).to_contain_text("About 150 messages were lost")
    expect(page.locator("#freshness")).to_contain_text("A past period")
    page.locator("#losses .plot-area").press("Enter")
    expect(page.locator("#scope")).to_contain_text("from 2027-01-15 08:05:40 to 08:06:10 UTC")


def test_a_loss_s_button_sends_its_command_to_the_nodes_that_it_would_help(central, page):
    central.upload(
        central.tokens["node10"], gap(50, NOW_NS, estimated_messages_lost=9), life="node10",
        first=1000, number=2, status=status_of("node10"),
    )  # fmt: skip
    page.goto("/drops")
    expect(page.locator("#advice-snr")).to_contain_text("decimate would keep the tracks")
    page.get_by_role("button", name="Use decimate at 2 nodes").click()
    expect(page.locator("#sentence")).to_contain_text("to node2 and node10 at")
    expect(page.locator("#sentence")).to_contain_text("policy: decimate.")
    central.client.post("/api/v1/nodes/node10/commands", json={"policy": "spill"})
    page.get_by_role("link", name="Drop report").click()
    buttons = ["Use decimate at node10", "Use spill at node2"]
    expect(page.locator("#advice button")).to_have_text(buttons)


def test_an_alert_is_muted_and_unmuted_from_its_page(central, page):
    page.goto("/alerts?last=3600")
    page.get_by_label("Mute for").select_option("1 hour")
    page.get_by_role("button", name="Mute").click()
    expect(page.locator("#alerts")).to_contain_text("Muted until 15 Jan 09:07 UTC.")
    assert page.url.endswith("/alerts?last=3600")
    assert central.get("nodes")["nodes"][0]["muted_until_ns"] == NOW_NS + 3600 * SECOND
    page.get_by_role("button", name="Unmute").click()
    expect(page.get_by_label("Mute for")).to_be_visible()
    assert [row["text"][:11] for row in central.get("commands")["changes"]] == [
        "unmuted nod",
        "muted node2",
    ]
    for form in ({"node": "node2", "hours": "-1"}, {"node": "node2"}, {"node": "\0", "hours": "1"}):
        assert central.client.post("/mute", data=form).status_code == 400
    elsewhere = {"node": "node2", "hours": "1", "next": "//elsewhere.invalid/"}
    assert central.client.post("/mute", data=elsewhere).headers["location"] == "/alerts"


def test_a_live_page_updates_in_place_and_says_how_fresh_it_is(central, page):
    page.goto("/nodes/node10")
    freshness, tag, field = (
        page.locator("#freshness"),
        page.locator("h1 .tag"),
        page.get_by_label("Watch list"),
    )
    field.fill("KLM")
    page.evaluate("window.kept = document.querySelector('canvas')")

    def report_and_wait(number, **health):
        status = status_of("node10", health=Health(**health))
        central.upload(central.tokens["node10"], life="node10", number=number, status=status)
        page.clock.fast_forward(60_000)

    report_and_wait(2, no_messages_s=99)
    expect(tag).to_have_text("quiet sky")
    expect(field).to_be_focused()
    expect(field).to_have_value("KLM")
    assert page.evaluate("kept.isConnected")
    expect(freshness).to_contain_text(re.compile(r"Live, updated [\d.]+ s ago"))

    page.get_by_role("button", name="Pause").click()
    report_and_wait(3)
    expect(freshness).to_contain_text(re.compile(r"Paused, updated \d\d+ s ago"))
    expect(tag).to_have_text("quiet sky")
    page.get_by_role("button", name="Resume").click()
    expect(tag).to_have_text("healthy")

    page.route("**/nodes/*", lambda route: route.abort())
    report_and_wait(4, no_messages_s=99)
    expect(freshness).to_contain_text(re.compile(r"Not updated for \d+ s: central does not answer"))
    page.unroute("**/nodes/*")

    page.get_by_role("link", name="Its targets").hover()
    page.mouse.down()
    with page.expect_response("**/nodes/*"):
        page.clock.fast_forward(60_000)
    page.mouse.up()
    expect(page.locator("h1")).to_contain_text("Targets for node10")


def test_tables_sort_and_page_in_place_and_keep_their_order_through_updates(page, monkeypatch):
    monkeypatch.setattr(paging, "PAGE_ROWS", 2)
    page.reload()
    names, table = page.locator("#nodes td.name a"), page.locator("#nodes")
    table.get_by_role("link", name="Node", exact=True).press("Enter")
    expect(names).to_have_text(["node2", "Node3"])
    expect(table.locator("[aria-sort=ascending] a")).to_be_focused()
    page.get_by_role("link", name="Next").click()
    expect(names).to_have_text(["node10"])
    table.get_by_role("link", name="Messages a second").click()
    expect(names.first).to_have_text("node10")
    expect(page.locator("#nodes-pages")).to_contain_text("Rows 1 to 2 of 3")
    with page.expect_response(re.compile("sort=")):
        page.clock.fast_forward(60_000)
    expect(table.locator("[aria-sort=descending]")).to_contain_text("Messages a second")


def test_every_link_that_sorts_a_table_works(central):
    for path in PAGES:
        links = re.findall(r'href="(\?[^"]*sort=[^"]*)"', central.client.get(path).text)
        for link in map(html.unescape, links):
            assert "aria-sort" in central.client.get(path.partition("?")[0] + link).text, link
        assert links or path not in ("/", "/drops", "/coverage", "/targets")
    for odd in ("sort=nodes.__class__", "sort=.", "page=nodes.0", "page=nodes." + "9" * 5000):
        assert central.client.get(f"/?{odd}").status_code == 200


def test_a_wrong_value_is_explained_beside_its_field_and_nothing_typed_is_lost(central, page):
    page.goto("/nodes/node10")
    for label, text in (("CPU limit", "half"), ("Capacity", "1.5"), ("Watch list", "KLM1023")):
        page.get_by_label(label).fill(text)
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_label("CPU limit")).to_have_accessible_description(
        re.compile("number of cores")
    )
    expect(page.get_by_label("Capacity")).to_have_accessible_description(re.compile("whole number"))
    page.get_by_label("CPU limit").fill("0.5")
    page.get_by_label("Capacity").fill("")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#sent")).to_contain_text("CPU limit: 0.5; watch list: KLM1023")
    for query, field, words in (
        ("start=2027-01-02T00:00&end=2027-01-01T00:00", "To (UTC)", "must end after it starts"),
        ("start=yesterday", "From (UTC)", "Give a date and a time"),
        ("end=0001-01-01T00:00", "To (UTC)", "Give a date from 1974"),
    ):
        assert page.goto(f"/drops?{query}&mission=trial").status == 400
        expect(page.get_by_label(field)).to_have_accessible_description(re.compile(words))
    page.get_by_role("link", name="Show the page without").click()
    expect(page.locator("#scope")).to_contain_text("on the mission trial, in the last 10 min")


def test_the_words_of_the_drop_report_are_explained_in_place(page):
    page.goto("/drops")
    words = page.locator(".term").evaluate_all(
        "(all) => all.map((e) => e.dataset.word.toLowerCase())"
    )
    assert {"frames", "messages", "snr", "covered", "resolution", "spill", "tallies"} <= set(words)
    page.locator("#by-node [data-word=covered]").focus()
    expect(page.get_by_role("tooltip")).to_contain_text("central has the node's records")
    expect(page.locator("#causes")).to_contain_text("other neither a position nor an emergency")
    page.goto("/nodes/node2")
    page.locator("coherer-plot [data-word=outbox]").hover()
    expect(page.get_by_role("tooltip")).to_contain_text("until central has them")


def test_every_page_fits_a_phone_and_asks_no_other_host(central, page):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    for path in PAGES:
        page.goto(path + ("&" if "?" in path else "?") + "last=900")
        widest = "(all) => Math.max(...all.map((e) => e.scrollWidth - e.clientWidth))"
        assert page.locator("html, .card").evaluate_all(widest) <= 0, path
        if path == "/targets/abcdef":
            assert page.locator("#holes td.whole").first.bounding_box()["width"] > 280
    assert {url for url in asked if not url.startswith((central.url, "data:"))} == set()
