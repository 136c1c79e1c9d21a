"""A target's holes on any range and at any age, through the API and in a browser."""

import re
import time

import pytest
from playwright.sync_api import expect

from coherer_central import maintenance
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.history.selection import Selection
from coherer_central.history.target_report import describe
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_core.buckets import Span, floor
from coherer_core.records.kinds import Point, Positions, Targets
from tests.support.browser import browser, described
from tests.support.servers import SECOND, Central, gap, report, upload

HOUR, DAY = 3600 * SECOND, 86_400 * SECOND
# One letter for each 5 s: heard with a position (h) or with none (n), and not heard (.). In the
# capitals the node is overloaded: the target is heard (H), mostly dropped (M), all dropped (D), or
# not noticed (!).
FLIGHT = "h" * 20 + "." * 6 + "h" * 9 + "HH" + "!" * 7 + "HH" + "D" * 8 + "MMMM" + "hh" + "n" * 9
FLIGHT += "h" * 20
HOLES = [(20, 26, "silent"), (37, 44, "silent"), (46, 54, "lost")]


def flight(from_ns, identifiable=True, mission=""):
    for n, letter in enumerate(FLIGHT):
        at_ns = from_ns + 5 * n * SECOND
        span = {"from_ns": at_ns, "to_ns": at_ns + 5 * SECOND, "mission": mission}
        heard, dropped = {"M": (6, 54), "D": (0, 60), ".": (0, 0), "!": (0, 0)}.get(letter, (60, 0))
        yield report(0, at_ns, messages=1000, mission=mission)
        if letter in "HMD!":
            yield gap(0, at_ns, mission, count=900, estimated_messages_lost=500)
        if heard or dropped:
            counts = {"tallies": {"abcdef": (heard, dropped)}, "protocol": "modes"}
            yield Targets(**span, **counts, identifiable={"abcdef": heard * identifiable})
        if heard and letter != "n":
            track = [Point(at_ns // 10**6, 47 + n / 100, 8 + n / 50)]
            yield Positions(**span, protocol="modes", tracks={"abcdef": track})


def holes_of(answer, from_ns):
    inner = [part for hole in answer["holes"][1:-1] for part in hole["parts"]]
    return [
        (*((part[edge] - from_ns) // (5 * SECOND) for edge in ("from_ns", "to_ns")), part["state"])
        for part in inner
    ]


@pytest.mark.parametrize("arrives_late", [False, True])
def test_holes_are_the_same_on_any_range_for_as_long_as_positions_are_kept(db_url, arrives_late):
    database, from_ns = Database(db_url), 1_800_001_235 * SECOND
    token = token_hash_of(issue_token(database, "north", True, from_ns))
    arrived_ns = from_ns + (10 * HOUR if arrives_late else HOUR)
    store(database, [Arrival(token, upload(*flight(from_ns)))], Retention(), arrived_ns)
    for now_ns in (arrived_ns, from_ns + DAY // 2, from_ns + 4 * DAY, from_ns + 13 * DAY // 2):
        while maintenance.prune(database, Retention(), now_ns):
            pass
        for margin_ns in (600 * SECOND, DAY // 2, 30 * DAY):
            span = Span(from_ns - margin_ns, from_ns + 600 * SECOND + margin_ns)
            with database.reading() as db:
                answer = describe(db, "abcdef", Selection(span, now_ns, protocol="modes"), 7, 10)
            assert holes_of(answer, from_ns) == HOLES
            assert [gap["state"] for gap in answer["position_gaps"]] == [
                "silent", "silent", "lost", "heard",
            ]  # fmt: skip
    database.engine.dispose()


def test_a_range_inside_a_hole_is_judged_by_the_hearings_around_it(central):
    from_ns = floor(time.time_ns()) - HOUR
    central.upload(central.add_node("north"), *flight(from_ns))
    inside = {"from_ns": from_ns + 190 * SECOND, "to_ns": from_ns + 215 * SECOND}
    (stretch,) = central.get("targets/abcdef", **inside)["timeline"]
    assert (stretch["state"], stretch["estimated_messages_lost"]) == ("silent", 0)


def test_a_loss_that_is_tallied_with_no_dropped_frame_is_shown_and_is_not_silence(central):
    from_ns = floor(time.time_ns()) - HOUR
    at_ns = from_ns + 200 * SECOND  # in the second hole
    span = {"from_ns": at_ns, "to_ns": at_ns + 5 * SECOND, "protocol": "modes"}
    unlikely = Targets(**span, tallies={"abcdef": (0, 0)}, messages_lost={"abcdef": 7})
    central.upload(central.add_node("north"), *flight(from_ns), unlikely)
    answer = central.get("targets/abcdef", from_ns=from_ns - 60 * SECOND)
    assert (40, 41, "possibly lost") in holes_of(answer, from_ns)
    assert sum(stretch["messages_lost"] for stretch in answer["timeline"]) == 696 + 7


@pytest.fixture
def page(tmp_path):
    with Central(f"sqlite:///{tmp_path}/central.db") as central, browser() as page:
        page.goto(f"{central.url}/login?token={central.operator}")
        page.central, page.from_ns = central, floor(time.time_ns()) - 520 * SECOND
        yield page


@pytest.mark.parametrize("last_s", [600, 86_400])
def test_the_page_shows_silence_the_share_lost_and_gaps_in_position(page, last_s):
    central = page.central
    central.upload(central.add_node("north"), *flight(page.from_ns))
    page.goto(f"{central.url}/targets/abcdef?last={last_s}")
    expect(page.locator("#holes tr", has_text="35 s").first).to_contain_text("would have noticed")
    # On the long range, a minute's dropped frames are shared evenly among its buckets.
    about_480 = re.compile("about 480" if last_s == 600 else "about 4(6[4-9]|7.|80)")
    expect(page.locator("#holes tr", has_text=about_480)).to_contain_text("lost")
    expect(page.locator("#sentence")).to_contain_text("It lost about 696 of its messages (15% of")
    shades = described(page, "#timeline")["shades"]
    assert any(shade["text"].endswith("% of its messages lost") for shade in shades)
    expect(page.locator("#position-gaps")).to_contain_text("heard, but central has no position")
    expect(page.locator("#position-gaps")).to_contain_text("For 35 s, it was silent.")
    assert ("good", True) in [(n["colour"], n["dashed"]) for n in described(page, "#map")["lines"]]


def test_the_page_says_possibly_lost_where_a_frame_could_have_gone_unnoticed(page):
    central = page.central
    central.upload(central.add_node("north"), *flight(page.from_ns, identifiable=False))
    page.goto(f"{central.url}/targets/abcdef")
    expect(page.locator("#holes tr", has_text="possibly lost")).to_contain_text("0 to about 420")
    assert "possibly lost" in [shade["label"] for shade in described(page, "#timeline")["shades"]]


def test_another_mission_is_not_taken_for_a_node_that_was_off(page):
    central = page.central
    central.upload(central.add_node("north"), *flight(page.from_ns, mission="survey"))
    page.goto(f"{central.url}/drops?mission=night")
    expect(page.locator("#sentence")).to_have_text(
        "At all nodes, on the mission night: "
        "Nodes reported in this period, but none of them was on the mission night."
    )
    page.goto(f"{central.url}/targets/abcdef?mission=night")
    expect(page.locator("#holes tr", has_text="7.4 min")).to_contain_text("on another mission")
    page.get_by_role("link", name="survey").click()
    expect(page.locator("#sentence")).to_contain_text("3,864 of its messages were heard")
