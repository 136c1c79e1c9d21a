"""What a pass says of each station's losses and time, and how it grows, in the API and on pages."""

import csv
import time

import pytest
from playwright.sync_api import expect

from coherer_central.history.selection import Selection
from coherer_central.satellite import losses, passes
from coherer_core.buckets import Span, floor
from coherer_core.records.kinds import RawMessages, Reception, Targets
from coherer_core.uplink.status import Setup, Status
from tests.support.browser import browser
from tests.support.servers import SECOND, Central, gap, report

RUNNING = Status(setup=Setup(protocol="satellite"))
STOPPED = Status(setup=Setup(protocol="satellite"), stopped=True)
on_sqlite = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)


class Pass:
    """Makes stations' records, with times in seconds from a start that was `ago_s` before now."""

    def __init__(self, central, ago_s=600):
        self.central, self.start_ns = central, floor(time.time_ns() - ago_s * SECOND, 60)
        self._sent = {}

    def upload(self, node, *records, status=RUNNING):
        token, count = self._sent.get(node) or (self.central.add_node(node), 0)
        self.central.upload(token, *records, first=count + 1, number=count + 1, status=status)
        self._sent[node] = token, count + len(records)

    def listened(self, from_s, to_s, **fields):
        return [report(-at_s, self.start_ns, **fields) for at_s in range(from_s, to_s, 5)]

    def tally(self, at_s, name="SAT", heard=0, dropped=0, lost=0.0):
        from_ns = floor(self.start_ns + at_s * SECOND)
        return Targets(
            from_ns=from_ns, to_ns=from_ns + 5 * SECOND, protocol="satellite",
            tallies={name: (heard, dropped)}, messages_lost={name: lost},
        )  # fmt: skip

    def heard(self, times_s, name="SAT", skew_s=0, text=None):
        records = []
        for at_s in times_s:
            at_ns = self.start_ns + (at_s + skew_s) * SECOND
            raw = RawMessages(
                from_ns=at_ns, to_ns=at_ns, protocol="satellite",
                messages=[(at_ns, text or f"{at_s % 65536:04x}")],
                receptions=[Reception(name, 9.0, 100.0, 437e6, False)],
            )  # fmt: skip
            records += [raw, self.tally(at_s + skew_s, name, heard=1)]
        return records

    def lost(self, at_s, policy, messages, variance=1.0):
        amounts = {"estimated_messages_lost": messages, "loss_variance": variance}
        return gap(-at_s, self.start_ns, policy=policy, **amounts)

    def rows(self, **query):
        found = self.central.get("passes/SAT", from_ns=self.start_ns, **query)
        return {row["node"]: row for row in found["stations"]}

    def exported(self, link):
        return list(csv.DictReader(self.central.client.get(link).text.splitlines()))


def upload_losses(sky):
    whole = sky.listened(0, 60)
    sky.upload("calm", *whole, *sky.heard(range(0, 60, 5)))
    weak = sky.lost(10, "throttle", 90), sky.tally(10, lost=82), sky.tally(10, "OTHER", 0, 8, 8)
    sky.upload("weak", *whole, *sky.heard(range(0, 60, 5)), *weak)
    other = sky.lost(10, "snr", 40), sky.tally(10, "OTHER", 9, 40, 39)
    sky.upload("spared", *whole, *sky.heard([5]), *other)
    sky.upload("link", *whole, *sky.heard([5]), sky.tally(5, "OTHER", 3), sky.lost(10, "link", 40))
    shared = sky.lost(10, "snr", 7), sky.tally(10, "OTHER or SAT", 0, 7, 7)
    sky.upload("shared", *whole, sky.tally(0), *shared)
    sky.upload("renamed", *whole, sky.lost(10, "snr", 7), sky.tally(10, "90001", 0, 7, 7))
    sky.upload("released", *whole, sky.tally(0), sky.lost(10, "throttle", 30, variance=None))
    sky.upload("waiting", *sky.listened(0, 60, produced=2), sky.tally(0))


def upload_times(sky):
    sky.upload("whole", *sky.listened(0, 120), *sky.heard([0, 119]))
    sky.upload("stopped", *sky.listened(0, 20), *sky.heard([0]), status=STOPPED)
    sky.upload("late", *sky.listened(0, 20), *sky.heard([0]))
    blind = gap(-90, sky.start_ns, span_s=10, kind="blind", policy="radio", blind_seconds=10.0)
    sky.upload("back", *sky.listened(80, 90), blind, *sky.listened(100, 130), sky.tally(80))
    sky.upload("survey", *sky.listened(0, 120))
    sky.upload("absent", *sky.listened(-30, 0), sky.tally(-30), status=STOPPED)
    sky.upload("aircraft", *sky.listened(0, 120), status=Status(setup=Setup(protocol="modes")))


def test_a_loss_is_estimated_and_is_none_only_with_evidence(central):
    upload_losses(sky := Pass(central))
    rows = sky.rows()
    assert {n: (r["estimated_messages_lost"], r["cannot_tell"]) for n, r in rows.items()} == {
        "calm": (0, ""),
        "weak": (82, ""),
        "spared": (0, ""),
        "link": (10, losses.UNATTRIBUTED),
        "shared": (None, losses.UNATTRIBUTED),
        "renamed": (None, losses.UNATTRIBUTED),
        "released": (None, losses.UNMEASURED),
        "waiting": (None, losses.UNDECIDED),
    }
    limits = {node: row["estimated_messages_lost_interval"] for node, row in rows.items()}
    assert (limits["spared"], limits["released"]) == ([0, 0], [0, None])
    assert 0 < limits["weak"][0] < 82 < limits["weak"][1]
    assert limits["link"][0] == 0 < 40 < limits["link"][1]


@pytest.mark.parametrize("ago_s", [600, 86_400])
def test_all_of_a_pass_s_time_is_accounted_for_at_each_station(central, ago_s):
    upload_times(sky := Pass(central, ago_s))
    keys = "listening_s", "blind_seconds", "off_seconds", "unreported_seconds"
    assert {node: [row[key] for key in keys] for node, row in sky.rows().items()} == {
        "whole": [120, 0, 0, 0],
        "stopped": [20, 0, 100, 0],
        "late": [20, 0, 0, 100],
        "back": [30, 10, 80, 0],
        "survey": [120, 0, 0, 0],
        "absent": [0, 0, 120, 0],
    }


@on_sqlite
def test_time_on_another_mission_is_not_called_off(central):
    sky = Pass(central)
    records = *sky.listened(0, 20), *sky.heard([0, 59]), *sky.listened(20, 60, mission="night")
    sky.upload("north", *records)
    row = sky.rows(mission="")["north"]
    assert (row["listening_s"], row["other_mission_seconds"], row["off_seconds"]) == (20, 40, 0)


@on_sqlite
def test_a_whole_pass_needs_a_satellite_and_outlasts_its_tallies(central):
    sky = Pass(central)
    sky.upload("north", *sky.heard([1, 2])[::2])
    refused = central.client.get("/api/v1/frames.csv?whole_pass=true")
    assert (refused.status_code, "needs a satellite" in refused.text) == (400, True)
    assert len(sky.exported("/api/v1/frames.csv?whole_pass=true&satellite=SAT")) == 2


def upload_names(sky):
    beacon = {"times_s": range(2, 60, 10), "text": "beac"}
    sky.upload("north", *sky.heard(range(0, 40, 5)), *sky.heard(**beacon))
    for node, name, skew_s in (("south", "25544", 7), ("east", "sat", -70), ("west", "", 0)):
        heard = (
            sky.heard(range(20, 60, 5), name, skew_s),
            sky.heard(**beacon, name=name, skew_s=skew_s),
        )
        sky.upload(node, *heard[0], *heard[1])


def test_a_satellite_is_one_under_every_name_and_clock(central):
    upload_names(sky := Pass(central))
    for name in ("SAT", "25544", "Sat"):
        (listed,) = central.get("passes", satellite=name)["passes"]
        for found in (listed, central.get(f"passes/{name}")):
            assert (found["names"], found["frames"]) == (["SAT", "sat", "25544", ""], 18)
        rows = sky.exported(f"/api/v1/frames.csv?satellite={name}")
        assert [row["satellite"] for row in rows] == ["SAT"] * 18
    assert (central.get("passes")["count"], len(sky.exported("/api/v1/frames.csv"))) == (1, 18)


@on_sqlite
def test_the_list_has_the_latest_passes_and_counts_the_rest(central, monkeypatch):
    from_ns = (sky := Pass(central, 5 * 3600)).start_ns
    for node, name in (("north", "SAT"), ("south", "25544")):
        sky.upload(node, *sky.heard(range(0, 8 * 1800, 1800), name))
    assert central.get("passes", from_ns=from_ns)["count"] == 8
    monkeypatch.setattr(passes, "MAX_PASSES", 3)
    now_ns = time.time_ns()
    found = passes.report(central.database, Selection(Span(from_ns, now_ns), now_ns))
    assert [each["from_ns"] - from_ns for each in found["passes"]] == [
        n * 1800 * SECOND for n in (7, 6, 5)
    ]
    assert found["count"] >= 8


@pytest.fixture(scope="module")
def tab():
    with browser() as page:
        yield page


@pytest.fixture
def shown(tab, tmp_path):
    """A pass at a central on SQLite, to which the browser has logged in."""
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        tab.goto(f"{central.url}/login?token={central.operator}")
        yield Pass(central)


def open_pass(tab):
    tab.get_by_role("link", name="Passes").click()
    tab.get_by_role("link", name="SAT", exact=True).click()


def cell(tab, node, label):
    row = tab.locator("#stations tr", has=tab.get_by_role("link", name=node, exact=True))
    return row.locator("td").nth({"lost": 2, "time": 3}[label])


def test_the_page_gives_each_station_s_loss_or_says_that_it_cannot_tell(tab, shown):
    upload_losses(shown)
    open_pass(tab)
    expect(cell(tab, "calm", "lost")).to_have_text("0")
    expect(cell(tab, "weak", "lost")).to_contain_text("about 82")
    expect(cell(tab, "released", "lost")).to_have_text(f"cannot tell {losses.UNMEASURED}")


def test_the_page_says_for_how_long_each_station_was_off(tab, shown):
    upload_times(shown)
    open_pass(tab)
    expect(cell(tab, "stopped", "time")).to_have_text("listening 20 s off 100 s")
    expect(cell(tab, "late", "time")).to_have_text("listening 20 s not reported yet 100 s")
    expect(cell(tab, "back", "time")).to_have_text("listening 30 s blind 10 s off 80 s")
    expect(cell(tab, "survey", "time")).to_have_text("listening 2 min")
    expect(cell(tab, "absent", "lost")).to_contain_text("cannot tell")


def test_an_open_page_and_its_links_follow_the_pass_as_it_grows_at_both_ends(tab, shown):
    shown.upload("north", *shown.heard([-3000, 0, 10]))
    tab.clock.install()
    tab.get_by_role("link", name="Passes").click()
    tab.get_by_role("link", name="SAT", exact=True).first.click()
    expect(tab.locator("#sentence")).to_contain_text("2 packets")
    link = tab.get_by_role("link", name="CSV").get_attribute("href")
    shown.upload("north", *shown.heard([200, 400, -300]))
    tab.clock.fast_forward(5000)
    expect(tab.locator("#sentence")).to_contain_text("5 packets")
    assert len(shown.exported(link)) == 5


def test_the_pages_show_one_pass_for_stations_with_other_names_and_clocks(tab, shown):
    upload_names(shown)
    tab.get_by_role("link", name="Passes").click()
    expect(tab.locator("#sentence")).to_contain_text("1 pass in")
    open_pass(tab)
    expect(tab.locator("#sentence")).to_contain_text("18 packets")
    expect(tab.locator("#sentence")).to_contain_text("also call the satellite sat, 25544")
    expect(tab.locator("#frames")).to_contain_text("east, north, south, west")
    assert len(shown.exported(tab.get_by_role("link", name="CSV").get_attribute("href"))) == 18
