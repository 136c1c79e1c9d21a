"""The drop report and the list of targets, with filters that match nothing and with many nodes."""

import pytest
from playwright.sync_api import expect

from coherer_central.history import drops, target_list
from coherer_central.storage import tables
from coherer_central.web.pages import tables as paging
from coherer_core.records.kinds import Targets
from tests.central.history.test_rollups import NOW_NS
from tests.harness.fleet_sim.central import Central
from tests.support.browser import browser
from tests.support.servers import SECOND, gap, report, upload

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def page():
    with browser() as opened:
        yield opened


@pytest.fixture
def central(tmp_path, page):
    server = Central(tmp_path, NOW_NS)
    with server.serving():
        page.goto(f"{server.client.base_url}/login?token={server.operator}")
        yield server


def add(central, name, *records):
    central.add_node(name)
    central.receive(name, upload(*records, life=name))


def tally(ago_s, mission="", **heard):
    span = report(ago_s, NOW_NS).span._asdict()
    tallies = {target: (messages, 0) for target, messages in heard.items()}
    return Targets(**span, mission=mission, protocol="modes", tallies=tallies)


def visit(page, central, path):
    page.goto(f"{central.client.base_url}{path}")
    return page.locator("#sentence")


def test_a_filter_that_matches_nothing_is_named_as_the_cause(central, page):
    add(central, "north", report(60, NOW_NS, mission="day"), tally(60, "day", abcdef=5))
    add(central, "south", report(60, NOW_NS, mission="idle"))
    add(central, "west")
    none_on_it = "Nodes reported in this period, but none of them was on the mission night."
    of_both = {
        "mission=night": none_on_it,
        "node=west": "The chosen node did not report in this period, although other nodes did.",
        "node=west&mission=day": "The chosen node did not report in this period, although other",
        "node=south&mission=day": "The chosen node reported in this period, but it was not on the",
        "node=south&node=west&mission=day": "The chosen nodes reported in this period, but none",
    }
    of_targets = {
        "mission=idle": "Targets were reported in this period, but none on the mission idle.",
        "node=south": "Only other nodes reported targets in this period.",
    }
    for path, sentences in (("drops", of_both), ("targets", of_both | of_targets)):
        for query, sentence in sentences.items():
            expect(visit(page, central, f"/{path}?{query}")).to_contain_text(sentence)
            assert sentence in central.client.get(f"/api/v1/{path}?{query}").json()["sentence"]
        before = visit(page, central, f"/{path}?end=2026-01-01T00:00:00")
        expect(before).to_have_text("No node reported in this period, so nothing is known of it.")
        assert page.goto(f"{central.client.base_url}/{path}?node=east").status == 404
        expect(page.locator("main")).to_contain_text("there is no node called 'east'")
        visit(page, central, f"/{path}?group=coast")
        expect(page.locator("main")).to_contain_text("there is no group called 'coast'")
    answer = central.client.get("/api/v1/targets?protocol=ais").json()
    assert answer["sentence"].endswith("but none of the protocol ais.")


def test_a_large_fleet_is_shown_in_pages_with_the_worst_first(central, page, monkeypatch):
    monkeypatch.setattr(drops, "MAX_SUMMED_NODES", 4)
    monkeypatch.setattr(paging, "PAGE_ROWS", 3)
    for name, lost, buckets in (
        ("a", 0, 12), ("b", 10, 12), ("c", 30, 12), ("d", 0, 6), ("e", 0, 0), ("f", 20, 12),
    ):  # fmt: skip
        reports = [report(5 + 5 * n, NOW_NS, messages=10) for n in range(buckets)]
        add(central, name, *reports, *[gap(30, NOW_NS, estimated_messages_lost=lost)] * bool(lost))
    sentence, listed = visit(page, central, "/drops?last=60"), page.locator("#by-node td.whole")
    expect(sentence).to_contain_text("About 60 messages were lost (10.0% of all)")
    expect(sentence).to_contain_text("the 6 nodes covered 75.0% of the period. 1 node reported not")
    expect(listed).to_have_text(["c", "f", "b", "All"])
    page.get_by_role("link", name="Next").click()
    expect(listed).to_have_text(["e", "d", "a", "All"])
    expect(page.locator("#by-node-pages")).to_contain_text("Rows 4 to 6 of 6")
    expect(page.locator("#by-node tr").last).to_contain_text("540")
    page.get_by_role("link", name="Period covered").click()
    expect(listed).to_have_text(["c", "f", "b", "All"])
    expect(sentence).to_contain_text("1 node covered only part of the period. 1 node covered none")


def test_the_seconds_since_a_slow_node_s_upload_are_not_reported_yet(central, page):
    add(central, "north", *(report(5 * n, NOW_NS, messages=1) for n in range(24, 0, -1)))
    with central.database.writing() as db:
        db.execute(tables.starts.update().values(upload_every_s=60))
    central.now_ns += 50 * SECOND
    expect(visit(page, central, "/drops?last=120")).to_have_text(
        "No frame was dropped, and 14 messages were heard. "
        "1 node has not reported the newest seconds yet, up to 50 s."
    )
    expect(page.locator("#by-node")).to_contain_text("100%")
    for path in ("targets", "drops"):
        expect(visit(page, central, f"/{path}?last=30")).to_contain_text("is not reported yet")
    expect(page.locator("#by-node")).to_contain_text("not reported yet")
    central.now_ns += 150 * SECOND  # its uploads are overdue
    expect(visit(page, central, "/drops?last=300")).to_contain_text("covered only part")


def test_too_many_targets_to_rank_give_the_latest_with_exact_sums(central, page, monkeypatch):
    monkeypatch.setattr(target_list, "MAX_PAGE_ROWS", 5)
    monkeypatch.setattr(target_list, "NEWEST_ROWS", 2)
    add(central, "north", tally(400, loud=90, late=3), tally(200, loud=90), tally(20, late=4))
    add(central, "south", tally(300, early=1), tally(10, last=2))
    expect(visit(page, central, "/targets")).to_contain_text("the 2 that were reported last")
    heard = page.locator("#targets td:nth-child(4)")
    expect(heard).to_have_text(["7", "2"])
    page.get_by_role("link", name="Rank all by messages").click()
    expect(heard).to_have_text(["180", "7", "2", "1"])
