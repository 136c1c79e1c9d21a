"""Three stations' records of two passes, against counts that are known by construction."""

import csv
import time

import msgspec
import pytest
from playwright.sync_api import expect

from coherer_central.history import export, scans
from coherer_central.history.selection import Selection
from coherer_central.satellite import packets as stored_packets
from coherer_core.buckets import Span, floor
from coherer_core.records.kinds import Event, RawMessages, Reception, Targets
from tests.node.satellite.test_satellite import read_kiss
from tests.support.browser import MARKUP, browser, described
from tests.support.servers import SECOND, gap, report, upload

NAME = f"={MARKUP}/1"
START_NS = floor(time.time_ns() - 3 * 3600 * SECOND)


def tally(at_s, heard, dropped=0, name=NAME):
    from_ns = START_NS + at_s * SECOND
    tallies = {name: (heard, dropped)}
    return Targets(
        from_ns=from_ns, to_ns=from_ns + 5 * SECOND, protocol="satellite", tallies=tallies
    )


def packets(*heard, late=False):
    messages = [(START_NS + round(at_s * SECOND), text) for at_s, text in heard]
    return RawMessages(
        from_ns=messages[0][0], to_ns=messages[-1][0], protocol="satellite", messages=messages,
        receptions=[Reception(NAME, 9.0 + n, 3000.0 - n, 437e6, late) for n in range(len(heard))],
    )  # fmt: skip


@pytest.fixture
def stations(central):
    lock = Event(
        from_ns=START_NS + SECOND, to_ns=START_NS + SECOND, protocol="satellite", target=NAME,
        text="lock acquired in 0.2 s",
    )  # fmt: skip
    blind = gap(-100, START_NS, span_s=4, kind="blind", policy="radio", blind_seconds=4.0)
    records = {
        "north": [
            tally(0, 3, 2), packets((1, "aa"), (2, "aa"), (3, "c0db")), lock, blind,
            tally(300, 1), packets((301, "bb"), late=True),
            tally(6000, 2), packets((6001, "aa")), tally(60, 0, name="MUTE"),
        ],
        "south": [tally(0, 2), packets((2.4, "aa"), (4, "dd"))],
        "deaf": [tally(60, 0)],
    }  # fmt: skip
    for name, own in records.items():
        central.upload(central.add_node(name), *own)
    return central


def test_each_pass_has_each_station_s_counts_and_a_shared_frame_counts_once(stations):
    answer = stations.get("passes", from_ns=START_NS)
    names = "heard", "recovered", "frames_dropped_at_least", "blind_seconds", "only_here"
    later, first = answer["passes"]
    assert {row["node"]: [row[name] for name in names] for row in first["stations"]} == {
        "deaf": [0, 0, 0, 0, 0],
        "north": [4, 1, 2, 4, 3],
        "south": [2, 0, 0, 0, 1],
    }
    assert (first["frames"], first["to_ns"] - first["from_ns"]) == (5, 305 * SECOND)
    assert [(row["heard"], row["not_at_central"]) for row in later["stations"]] == [(2, 1)]
    assert answer["silent"] == [{"satellite": "MUTE", "stations": ["north"]}]


def test_the_fleet_page_links_to_the_passes_and_leaves_out_changes_of_lock(central):
    at_ns = time.time_ns()
    events = [
        Event(from_ns=at_ns, to_ns=at_ns, protocol=protocol, target=target, text=text)
        for protocol, target, text in (
            ("satellite", "SAT", "lock gained"),
            ("modes", "4840d6", "squawk 7700"),
        )
    ]
    central.upload(central.add_node("north"), *events)
    page = central.client.get("/").text
    assert '<a href="/passes">Passes</a>' in page
    assert "squawk 7700" in page
    assert "lock gained" not in page


def test_frames_export_once_each_as_kiss_and_as_csv(stations):
    query = {"from_ns": START_NS, "to_ns": START_NS + 600 * SECOND, "satellite": NAME}
    kiss, text = (stations.client.get(f"/api/v1/frames.{k}", params=query) for k in ("kiss", "csv"))
    sent = [(1, "aa"), (2, "aa"), (3, "c0db"), (4, "dd"), (301, "bb")]
    assert read_kiss(kiss.content) == [
        (START_NS // 10**6 + 1000 * s, bytes.fromhex(h)) for s, h in sent
    ]
    rows = list(csv.DictReader(text.text.splitlines()))
    assert [row["heard_by"] for row in rows] == ["north", "north;south", "north", "south", "north"]
    assert {row["satellite"] for row in rows} == {f"'{NAME}"}


def test_an_export_is_the_same_in_pages_of_any_size(stations, monkeypatch):
    chosen = Selection(Span(START_NS, time.time_ns()), time.time_ns())

    def exported():
        frames = b"".join(stored_packets.export(stations.database, chosen, None, as_kiss=False))
        return (
            frames.count(b"\n"),
            frames,
            "".join(export.csv_parts(stations.database, "raw", chosen)),
        )

    whole = exported()
    monkeypatch.setattr(scans, "PAGE_ROWS", 2)
    assert (whole[0], exported()) == (7, whole)


def test_a_mission_s_spelling_is_looked_up_over_the_page_s_whole_day(central):
    flown = [msgspec.structs.replace(r, mission="Night") for r in (tally(0, 3), report(3 * 3600))]
    central.upload(central.add_node("north"), *flown)
    assert "1 pass in this period" in central.client.get("/passes?mission=night").text


@pytest.mark.parametrize("messages", [[[1, "zz"]], [[1, "abc"]], []])
def test_a_reception_without_its_bytes_is_refused(central, messages):
    body = msgspec.json.decode(msgspec.json.encode(upload(packets((1, "aa")))))
    body["records"][0][1]["messages"] = messages
    answer = central.post(central.add_node("north"), msgspec.json.encode(body), "identity")
    assert (answer.status_code, "in hex" in answer.text) == (400, True)


def test_an_operator_goes_from_the_passes_to_one_and_sees_its_charts(stations):
    with browser() as page:
        page.goto(f"{stations.url}/login?token={stations.operator}")
        page.get_by_role("link", name="Passes").click()
        expect(page.locator("#silent")).to_contain_text("MUTE")
        page.get_by_role("link", name=NAME).last.click()
        expect(page.locator("#sentence")).to_contain_text("5 packets")
        charts = [described(page, f"figure:nth-child({n})") for n in (1, 2)]
        assert [len(own["x"]) for chart in charts for own in chart["series"]] == [4, 2, 4, 2]
        expect(page.locator("#frames")).to_contain_text("north, south")
        expect(page.locator("#lock")).to_contain_text("lock acquired in 0.2 s")
        assert page.locator("#evil").count() == 0
        link = page.get_by_role("link", name="KISS").get_attribute("href")
    assert len(read_kiss(stations.client.get(link).content)) == 5
