"""Commands as an operator sends them, in a browser."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from coherer_core.uplink.exchange import Change
from coherer_core.uplink.status import Gauges, Setup, Status
from tests.central.fleet.operating import run
from tests.central.fleet.stations import ReleasedStation, Station, post
from tests.support.browser import MARKUP, browser
from tests.support.servers import report
from tests.support.threaded import ThreadedCentral

NORTH = "nodes/north/commands"


@pytest.fixture(scope="module")
def chromium():
    with browser() as page:
        yield page.context.browser


@pytest.fixture
def central(tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db") as server:
        yield server


@pytest.fixture
def tab(chromium, central):
    with chromium.new_context() as context:
        yield context.new_page()


@pytest.fixture
def page(tab, central):
    tab.goto(f"{central.url}/login?token={central.operator}")
    return tab


@pytest.fixture
def north(central):
    station = Station(central.add_node("north"), Setup(sheds_work=True, takes_gain=True))
    station.report(central)
    return station


def press(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=name).first.click()


def logged(central):
    return [batch["change"] for batch in reversed(central.get("commands")["batches"])]


def setting(page, name):
    return page.locator("#settings tr", has_text=name).locator("td")


@pytest.mark.parametrize("kind", [Station, ReleasedStation])
def test_an_undo_reaches_an_offline_node_in_spite_of_a_bad_watch_entry(central, page, kind):
    station = kind(central.add_node("north"))
    policy = post(central, NORTH, policy="spill")
    station.report(central)
    post(central, NORTH, watch=["4840d6", MARKUP], mission="night")
    page.goto(f"{central.url}/commands/{policy}")
    press(page, "Undo")
    page.goto(f"{central.url}/nodes/north")
    expect(setting(page, "policy")).to_have_text(["Policy", "its own", "spill", "pending"])
    expect(page.get_by_label("Policy")).to_have_value("")

    station.report(central)
    page.reload()
    expect(page.get_by_label("Policy")).to_have_value("snr")
    expect(setting(page, "policy")).to_have_count(0)
    expect(setting(page, "mission")).to_have_text(["Mission", "night", "night", "applied"])
    expect(setting(page, "watch")).to_contain_text(["4840d6", "4840d6", "refused: cannot watch"])
    expect(page.locator("#sent")).to_contain_text("; Mission applied")
    expect(page.locator("#evil")).to_have_count(0)


def test_a_double_click_makes_one_command_and_one_undo(central, page, north):
    """Each request that the browser makes reaches central twice at once."""

    def twice(route):
        if (request := route.request).method == "POST":
            with ThreadPoolExecutor(2) as threads:
                copy = request.url, request.post_data
                list(threads.map(lambda c: central.client.post(c[0], content=c[1]), [copy] * 2))
        route.continue_()

    page.route("**/*", twice)
    for number, path in ((1, "nodes/north"), (3, "commands")):
        page.goto(f"{central.url}/{path}")
        page.get_by_label("Policy").select_option("spill")
        if path == "commands":
            page.locator("[name=to]").select_option("all")
        press(page, "Send")
        north.report(central)
        page.goto(f"{central.url}/commands")
        press(page, "Undo")
        expect(page.locator("#sentence")).to_contain_text(f"undo command {number}")
        north.report(central)
        assert (len(logged(central)), north.remote.change) == (number + 1, Change())


def test_the_second_click_on_undo_does_not_press_the_undo_of_the_next_page(central, page, north):
    page.goto(f"{central.url}/commands/{post(central, NORTH, policy='spill')}")
    press(page, "Undo")
    page.evaluate(
        "addEventListener('submit', (e) => { e.preventDefault(); window.posted = true; })"
    )
    page.get_by_role("button", name="Undo").hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    assert page.evaluate("window.posted") is None
    page.get_by_role("button", name="Undo").click()
    assert page.evaluate("window.posted") is True


def test_a_correction_that_is_sent_before_the_node_has_confirmed_wins(central, page, north):
    page.goto(f"{central.url}/nodes/north")
    for policy in ("spill", "snr"):
        page.get_by_label("Policy").select_option(policy)
        press(page, "Send")
        expect(page.get_by_label("Policy")).to_have_value(policy)
        expect(setting(page, "policy")).to_have_text(["Policy", policy, "snr", "pending"])

    # The page is out of date. A field that is touched is sent, and no other.
    page.get_by_label("Mission").fill("night")
    post(central, NORTH, policy="throttle", effort="max")
    page.get_by_label("Policy").select_option("snr")
    press(page, "Send")
    north.report(central)
    assert north.remote.change == Change(policy="snr", effort="max", mission="night")

    central.client.post("/nodes/north", data={"was_effort": "fast", "effort": "fast"})
    assert logged(central)[-1] == {"effort": "fast"}


def test_a_reset_asks_first_and_names_the_nodes_and_what_they_lose(central, page, north):
    south = Station(central.add_node(MARKUP))
    for name in ("west", "inland"):
        central.add_node(name)
    run(central.db, "group", "coast", "north", MARKUP, "west")
    post(central, "commands?group=coast", policy="spill")
    post(central, NORTH, watch=["4840d6"])
    for path, button in (
        ("nodes/north", "Reset 1 node"),
        ("commands?group=coast", "Reset 3 nodes"),
    ):
        page.goto(f"{central.url}/{path}")
        press(page, "Reset")
        expect(page.get_by_role("button", name=button)).to_be_visible()
        assert len(logged(central)) == 2
    expect(page.locator("#losses td")).to_have_text(
        [f"{MARKUP}, west", "policy: spill", "north", "policy: spill; watch list: 4840d6"]
    )
    page.get_by_role("link", name="Cancel").click()
    expect(page.locator("#batches tr")).to_have_count(3)
    page.go_back()
    press(page, "Reset 3 nodes")
    expect(page.locator("#states")).to_contain_text("3 pending")
    for station in (north, south):
        station.report(central)
        assert station.remote.change == Change()


def test_a_blank_field_changes_nothing_and_emptying_is_an_act_of_its_own(central, page, north):
    first = {"max_frames": 7, "max_cpu": 2, "watch": ["4840d6"], "mission": "night", "gain_db": 9}
    post(central, NORTH, **first)
    for path, blank in (("nodes/north", ""), ("nodes/north", " "), ("commands", " \u200b")):
        page.goto(f"{central.url}/{path}")
        for label in ("CPU limit", "Mission", "Gain"):
            page.get_by_label(label).fill(blank)
        page.get_by_label("Watch list").fill(blank and f"{blank}, ")
        page.get_by_label("Capacity").fill("")
        if path == "commands":
            page.locator("[name=to]").select_option("all")
        press(page, "Send")
        assert logged(central) == [first]
    expect(page.locator("main")).to_contain_text("The command changes nothing")

    page.goto(f"{central.url}/nodes/north")
    page.get_by_label("Watch nothing").check()
    page.get_by_label("Remove the label").check()
    press(page, "Send")
    assert logged(central) == [first, {"watch": [], "mission": ""}]
    expect(setting(page, "watch")).to_contain_text(["Watch list", "(empty)"])


def test_a_watched_name_with_a_space_stays_whole_when_the_list_is_edited(central, page, north):
    post(central, NORTH, watch=["ISS (ZARYA)"])
    page.goto(f"{central.url}/nodes/north")
    field = page.get_by_label("Watch list")
    field.fill(f"{field.input_value()} AO-73")
    press(page, "Send")
    assert logged(central)[-1] == {"watch": ["ISS (ZARYA)", "AO-73"]}


def test_a_node_s_form_shows_its_settings_and_offers_only_what_it_takes(central, page):
    setups = {
        "old": Setup(effort="fast", max_frames=9),
        "new": Setup(effort="fast", max_frames=9, auto_effort=True, sheds_work=True, max_cpu=1.5),
    }
    for name, setup in setups.items():
        central.upload(
            central.add_node(name), status=Status(gauges=Gauges(policy="snr"), setup=setup)
        )
    page.goto(f"{central.url}/nodes/old")
    assert {"auto", "decimate"}.isdisjoint(page.locator("option").all_inner_texts())
    expect(page.locator("[name=max_cpu]")).to_have_count(0)
    page.goto(f"{central.url}/nodes/new")
    expect(page.locator("[name=effort]")).to_have_value("auto")
    expect(page.locator("[name=max_cpu]")).to_have_value("1.5")
    page.select_option("[name=policy]", "decimate")
    page.select_option("[name=effort]", "fast")
    page.fill("[name=max_cpu]", "None")
    page.fill("[name=watch]", "KLM1023")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#sent")).to_contain_text(
        "policy: decimate; effort: fast; CPU limit: none; watch list: KLM1023"
    )
    for text, status in (("0,5 cores", 303), ("0", 400), ("nan", 400), ("half", 400)):
        form = {"to": "all", "max_cpu": text}
        assert central.client.post("/commands", data=form).status_code == status
    assert central.get("commands")["batches"][0]["change"] == {"max_cpu": 0.5}


@pytest.mark.parametrize("width", [1280, 360])
def test_an_operator_logs_in_finds_a_group_commands_it_and_undoes_that(central, tab, width):
    status = Status(gauges=Gauges(capacity_frames=47), setup=Setup(max_frames=1000))
    for name in ("north", "south", "west"):
        mission = "Night Watch" * (name == "north")
        central.upload(central.add_node(name), report(mission=mission, messages=5), status=status)
    run(central.db, "group", MARKUP, "north", "south")
    tab.set_viewport_size({"width": width, "height": 800})

    def fits():
        hidden = "(all) => Math.max(...all.map((e) => e.scrollWidth - e.clientWidth))"
        assert not tab.locator("#evil").count()
        return tab.locator("html, .card").evaluate_all(hidden) <= 0

    tab.goto(f"{central.url}/drops?mission=night++watch")
    tab.get_by_label("token").fill(central.operator)
    tab.get_by_role("button", name="Log in").click()
    expect(tab.locator("#sentence")).to_contain_text("5 messages were heard")
    expect(tab.locator("#others")).to_contain_text("south and west")
    tab.get_by_role("link", name="hour").click()
    expect(tab.locator("#filters [name=mission]")).to_have_value("Night Watch")
    assert fits()

    tab.get_by_role("link", name="Fleet").click()
    assert fits()
    tab.get_by_text("Filter", exact=True).click()
    tab.get_by_label("Group").select_option(MARKUP)
    assert fits()
    tab.get_by_role("button", name="Apply").click()
    tab.get_by_label("Name, condition").fill("ORT")
    tab.get_by_role("button", name="Find").click()
    tab.locator("#nodes td a").click()
    expect(tab.locator("#queue")).to_contain_text("0 of 47 frames, which is below its setting")
    tab.go_back()
    tab.get_by_role("link", name="Send this group a command").click()
    tab.get_by_label("Policy").select_option("spill")
    tab.get_by_label("Gain").fill("38,6 dB")
    assert fits()
    tab.get_by_role("button", name="Send").click()
    expect(tab.locator("#sentence")).to_contain_text("policy: spill; gain: 38.6.")
    expect(tab.locator("#states")).to_contain_text("2 pending")
    tab.get_by_role("button", name="Undo").click()
    expect(tab.locator("#sentence")).to_contain_text("undo command 1")
    assert fits()
