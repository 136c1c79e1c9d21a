"""The fleet as one receiver: its targets' details, its picture, its tracks and its coverage."""

import random
from dataclasses import replace

import pytest
import sqlalchemy as sa
from click.testing import CliRunner

from coherer_bench.benchmarks import fleet_day
from coherer_central import maintenance
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.history import coverage, node_records, picture, target_list, targets, tracking
from coherer_central.history.account import account
from coherer_central.history.selection import Selection
from coherer_central.history.target_report import describe
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage import spells, tables
from coherer_central.storage.database import Database
from coherer_central.web.views import is_emergency
from coherer_core.buckets import Span
from coherer_core.records.kinds import Event, Point, Positions, Targets
from coherer_core.uplink.status import Setup, Status
from tests.support.servers import SECOND, gap, report, upload

NOW_NS = 1_800_001_800 * SECOND  # half past an hour


def at(ago_s):
    return NOW_NS - ago_s * SECOND


def placed(target, *ago_s, lat=48.0, lon=8.0, north_per_s=0.0, **fields):
    points = [Point(at(s) // 10**6, round(lat - s * north_per_s, 5), lon) for s in ago_s]
    span = {"from_ns": at(max(ago_s)), "to_ns": at(min(ago_s))}
    return Positions(**span, tracks={target: points}, **{"protocol": "modes"} | fields)


def tallied(target, ago_s, heard=1, dropped=0, **fields):
    span = {"from_ns": at(ago_s), "to_ns": at(ago_s - 5)}
    return Targets(**span, tallies={target: (heard, dropped)}, **{"protocol": "modes"} | fields)


def every(step_s, from_ago_s, to_ago_s=0):
    return range(from_ago_s, to_ago_s, -step_s)


class Fleet:
    def __init__(self, url, retention=Retention()):  # noqa: B008
        self.url, self.database, self.retention = url, Database(url), retention
        self._tokens, self._sent = {}, {}

    def send(self, name, *records, place=(None, None)):
        """Upload records from a node, or from a stream if the name is NODE:STREAM."""
        node, _, stream = name.partition(":")
        if node not in self._tokens:
            self._tokens[node] = token_hash_of(issue_token(self.database, node, True, NOW_NS))
        status = Status(setup=Setup(protocol="modes", lat=place[0], lon=place[1]))
        first = self._sent.get(name, 0) + 1
        body = upload(*records, first=first, life=name, number=first, status=status)
        body.stream, body.after, self._sent[name] = (
            stream or None,
            first - 1,
            first + len(records) - 1,
        )
        for _ in range(2):  # as when an acknowledgement is lost
            (ack,) = store(
                self.database, [Arrival(self._tokens[node], body)], self.retention, NOW_NS
            )
        assert ack.cursor == self._sent[name]

    def ask(self, view, *more, from_ago_s=86_400, to_ago_s=0, **filters):
        with self.database.reading() as db:
            return view(db, Selection(Span(at(from_ago_s), at(to_ago_s)), NOW_NS, **filters), *more)


@pytest.fixture
def fleet(db_url):
    fleet = Fleet(db_url)
    yield fleet
    fleet.database.engine.dispose()


def test_a_target_is_found_by_its_details_however_they_are_spelt(fleet):
    ship = {"callsign": "SV-AB 2", "imo": "9074729", "kind": "ship", "destination": "VOLOS"}
    fleet.send(
        "north",
        tallied("468000", 60, names={"468000": "GRC332"}, details={"468000": {"squawk": "1200"}}),
        tallied("468000", 900, details={"468000": {"squawk": "7700", "kind": "old"}}),  # is late
        tallied("237000001", 60, names={"237000001": "BLUE STAR-2"}, details={"237000001": ship}),
    )
    with fleet.database.reading() as db:
        for target, texts in {
            "468000": ["GRC 332", "grc-332", "7700", "squawk 1200", "46 80 00"],
            "237000001": ["svab2", "SV AB-2", "9074729", "IMO 9074729", "imo9074729", "bluestar 2"],
        }.items():
            for text in texts:
                for found in (targets.search(db, text), targets.find(db, text, None)):
                    assert [row["target"] for row in found] == [target], text
        assert [row["details"] for row in targets.search(db, "volo")] == [ship]
        assert targets.search(db, "GRC")[0]["details"] == {"squawk": "1200"}
        for text in ("ship", "-", "%", "imo"):
            assert targets.find(db, text, None) == []
        assert targets.search(db, "-") == targets.search(db, "_") == []
    assert fleet.ask(target_list.in_range)[1]["details"] == ship


def test_the_picture_has_each_present_target_once_with_its_motion(fleet):
    flying = {"north_per_s": 0.002}  # 432 knots
    fleet.send(
        "north", placed("both", *every(5, 300, 20), **flying), placed("moored", 550, 370, 190)
    )
    fleet.send(
        "south", placed("both", *every(5, 300), **flying), placed("gone", *every(5, 400, 150))
    )
    fleet.send("south", placed("glimpsed", 160, 150), placed("long gone", 900))
    both, moored = fleet.ask(picture.targets_at_end)["targets"]
    assert (both["target"], both["at_ns"], both["nodes"]) == ("both", at(10), ["north", "south"])
    assert (both["speed_kt"], both["course_deg"]) == (pytest.approx(432, abs=1), 0)
    assert (moored["target"], moored["speed_kt"], moored["course_deg"]) == ("moored", None, None)
    earlier = fleet.ask(picture.targets_at_end, to_ago_s=305)["targets"]
    assert {row["target"]: row["at_ns"] for row in earlier} == {"gone": at(310), "moored": at(370)}


def test_the_picture_has_the_newest_position_though_some_nodes_skipped_that_slot(fleet):
    fleet.send("steady", placed("shared", *every(10, 200)))
    for name, first_s in (("north", 200), ("south", 195)):
        times_s = [s for s in every(10, first_s) if not 100 < s <= 110]
        fleet.send(name, placed("shared", *times_s), placed(name, *every(10, 200)))
    rows = fleet.ask(picture.targets_at_end, to_ago_s=100)["targets"]
    assert [row["at_ns"] for row in rows] == [at(110)] * 3


def test_an_emergency_is_never_cut_from_the_picture_and_a_routine_event_is_none(fleet):
    span = {"from_ns": at(200), "to_ns": at(200)}
    fleet.send(
        "north", placed("calm", 20, 10), placed("mayday", *every(5, 300, 200)),
        placed("locked", 10, protocol="satellite"),
        Event(**span, protocol="modes", target="mayday", text="7700"),
        Event(**span, protocol="satellite", target="locked", text="lock"),
    )  # fmt: skip
    found = fleet.ask(picture.targets_at_end, 0, is_emergency)
    assert [(row["target"], row["emergency"]) for row in found["targets"]] == [("mayday", "7700")]
    assert found["more"] == 2


@pytest.mark.parametrize(
    ("protocol", "text", "ago_s", "is_shown"),
    [
        ("modes", "squawk 7700", 30, True),
        ("modes", "squawk 7700", 200, False),  # It has flown on since, with another squawk.
        ("ais", "AIS-SART active", 30, True),
        ("ais", "AIS-SART: SART ACTIVE", 30, True),
        ("ais", "safety message: MAYDAY RELAY", 30, True),
        ("ais", "AIS-SART under test", 30, False),
        ("ais", "AIS-SART: SART TEST", 30, False),
        ("ais", "safety message: BUOY 7 UNLIT", 30, False),
    ],
)
def test_a_test_a_notice_or_an_alarm_that_is_over_is_no_emergency(
    tmp_path, protocol, text, ago_s, is_shown
):
    fleet = Fleet(f"sqlite:///{tmp_path}/central.db")
    event = Event(from_ns=at(ago_s), to_ns=at(ago_s), protocol=protocol, target="t", text=text)
    fleet.send("north", placed("t", *every(5, 300), protocol=protocol), event)
    (row,) = fleet.ask(picture.targets_at_end, 1, is_emergency)["targets"]
    assert row["emergency"] == text * is_shown


def test_a_hole_is_time_that_no_node_filled_and_says_why(fleet):
    blind = gap(600, NOW_NS, span_s=200, kind="blind", policy="radio", blind_seconds=200)
    listening = [report(s, NOW_NS) for s in every(5, 1000) if not 400 < s <= 600]
    fleet.send("north", placed("a", *every(5, 900, 600), *every(5, 400, 100)), blind, *listening)
    fleet.send("north", tallied("a", 605), tallied("a", 400))
    fleet.send("south", placed("a", *every(5, 500, 400)))
    fleet.send("south", placed("a", *every(5, 9000, 8900)))  # an earlier visit, which comes late
    found = fleet.ask(tracking.report)
    assert (found["targets"], found["tracked_s"], found["positioned_s"]) == (1, 900, 800)
    assert found["nodes"] == {
        "north": {"tracked_s": 800, "positioned_s": 600, "share": 0.75, "targets": 1},
        "south": {"tracked_s": 200, "positioned_s": 200, "share": 1, "targets": 1},
    }
    (hole,) = found["holes"]
    assert hole["longest"] == {"from_ns": at(600), "to_ns": at(500)}
    assert (hole["why"], hole["node"]) == ({"blind": 100}, "north")
    assert hole["cause"] == "the radio gave no samples"
    within = fleet.ask(tracking.report, from_ago_s=570, to_ago_s=555)
    assert (within["tracked_s"], within["share"], within["holes"][0]["why"]) == (
        15,
        0,
        {"blind": 15},
    )
    rows = [{"target": "a", "protocol": "modes"}, {"target": "a", "protocol": "ais"}]
    assert [row["share"] for row in fleet.ask(tracking.of_targets, rows)] == [8 / 9, None]


@pytest.mark.parametrize(
    ("records", "hole_s"),
    [
        ([placed("a", *every(180, 3600))], 0),
        ([placed("a", *every(30, 900))], 0),
        ([placed("a", *every(180, 3600, 1800), *every(10, 1800))], 0),  # it sets sail
        ([placed("a", *(s for s in every(180, 3600) if s != 1800))], 0),
        ([placed("a", *(s for s in every(180, 3600) if s not in (1800, 1620)))], 530),
        ([placed("a", *every(180, 3600)), tallied("a", 1700, 0, 1)], 170),
        ([placed("a", *every(60, 600)), *(tallied("a", s) for s in every(5, 600))], 9 * 50),
        ([placed("a", *every(5, 900, 600), 540, *every(5, 480))], 110),
    ],
)
def test_only_the_pauses_of_a_target_that_sends_seldom_are_usual(tmp_path, records, hole_s):
    (fleet := Fleet(tmp_path / "central.db")).send("north", *records)
    found = fleet.ask(tracking.report)
    assert found["tracked_s"] - found["positioned_s"] == hole_s
    assert found["tracked_s"] > 500


def test_coverage_counts_a_machine_s_streams_as_one_and_ranges_from_where_a_node_was(fleet):
    fleet.send("roof:a", tallied("own", 60), tallied("shared", 60, mission="survey"))
    fleet.send("roof:b", tallied("own", 60, heard=7))
    fleet.send("van", placed("shared", 900, lat=60.0))  # before it knows its place
    fleet.send("van", placed("far", 600, lat=0.1, lon=-179.0), place=(0, 179))
    fleet.send("van", placed("far", 300, lat=9.0, lon=19.99), place=(10, 20))
    fleet.send("idle", report(60, NOW_NS), place=(1, 2))
    found = fleet.ask(coverage.compare)
    rows = {row["node"]: row for row in found["nodes"]}
    assert found["targets"] == 3
    assert {node: (row["targets"], row["only_here"]) for node, row in rows.items()} == {
        "roof:a": (2, 1), "roof:b": (1, 1), "van": (2, 1), "idle": (0, 0),
    }  # fmt: skip
    assert (rows["roof:b"]["messages"], rows["roof:b"]["range_by_bearing_nm"]) == (7, [])
    sectors = {n: round(nm) for n, nm in enumerate(rows["van"]["range_by_bearing_nm"]) if nm}
    assert (sectors, rows["van"]["lat"]) == ({8: 120, 18: 60}, 10)
    assert (rows["idle"]["range_nm"], rows["idle"]["range_by_bearing_nm"]) == (None, [None] * 36)
    on_survey = fleet.ask(coverage.compare, mission="survey")["nodes"][0]
    assert (on_survey["node"], on_survey["targets"], on_survey["only_here"]) == ("roof:a", 1, 0)
    assert fleet.ask(coverage.compare, protocol="ais")["nodes"] == []


def test_an_empty_fleet_has_empty_figures(fleet):
    assert fleet.ask(picture.targets_at_end)["targets"] == []
    assert fleet.ask(tracking.report)["share"] is None
    assert fleet.ask(coverage.compare)["targets"] == 0


def some_traffic(step_s):
    """Return the records of targets that come and go over four hours."""
    chance, records = random.Random(1), []
    for _ in range(30):
        target, ago_s = f"t{chance.randrange(4)}", 60 * chance.randrange(20, 240)
        records.append(placed(target, *every(step_s, ago_s, ago_s - 60 * chance.randint(1, 15))))
        records.append(
            tallied(target, ago_s + 5 * chance.randrange(99), *chance.choices((0, 3), k=2))
        )
    return records


def figures(fleet):
    ranges = {}, {"from_ago_s": 9005, "to_ago_s": 4015}
    found = [fleet.ask(tracking.report, 0, **edges) for edges in ranges]
    assert found[0]["targets_with_holes"]
    return found, [fleet.ask(coverage.compare, **edges) for edges in ranges]


def test_the_figures_are_the_same_in_any_order_and_in_rows_of_any_size(
    fleet, tmp_path, monkeypatch
):
    records = some_traffic(5)
    (at_once := Fleet(tmp_path / "other.db")).send("north", *records)
    monkeypatch.setattr(spells, "FULL_ROW", 6)
    for record in reversed(records):
        fleet.send("north", record)
    assert figures(fleet) == figures(at_once)
    with fleet.database.reading() as db:
        is_full = db.scalars(sa.select(tables.spells.c.is_full)).all()
    assert is_full.count(False) <= 5 < is_full.count(True)


@pytest.mark.parametrize("spacing_s", [10, 60])
def test_an_upgraded_database_gives_the_same_figures(db_url, spacing_s):
    fleet = Fleet(db_url, Retention(position_spacing_s=spacing_s))
    records = some_traffic(5)
    fleet.send("north", *records[:40])
    fleet.send("south", *records[20:])
    while maintenance.prune(fleet.database, fleet.retention, NOW_NS):
        pass
    before = figures(fleet)
    with fleet.database.writing() as db:
        of_clips = tables.clips, tables.clip_pieces, tables.clip_requests
        for table in (tables.spells, tables.reach, tables.details, tables.provisional, *of_clips):
            table.drop(db)
        for column in ("after_seq", "recovery_end", "recovered", "carrier"):
            db.exec_driver_sql(f"ALTER TABLE starts DROP COLUMN {column}")
        db.exec_driver_sql("UPDATE alembic_version SET version_num = '0010'")
    fleet.database = Database(db_url)
    after = figures(fleet)
    if spacing_s == 10:
        assert after == before
    else:  # The end of a spell was not stored, but the time between its positions is no hole.
        assert after[0][0]["share"] == pytest.approx(before[0][0]["share"], abs=0.06)


def test_spells_reach_and_details_go_with_the_positions(fleet):
    detailed = tallied("a", 60, details={"a": {"imo": "1"}})
    fleet.send("north", placed("a", 60), detailed, place=(1, 2))
    for days, is_kept in ((6, True), (8, False)):
        while maintenance.prune(fleet.database, Retention(), at(-days * 86_400)):
            pass
        with fleet.database.reading() as db:
            for table in (tables.spells, tables.reach, tables.details):
                assert bool(db.execute(table.select()).all()) == is_kept


@pytest.mark.long
def test_the_simulated_day_has_troubles_and_calm_cells_change_no_timeline(tmp_path, monkeypatch):
    path = str(tmp_path / "day.db")
    result = CliRunner().invoke(fleet_day.main, [path, "--nodes", "5", "--hours", "1"])
    assert result.stdout.startswith("operator_"), result.output
    assert "already has nodes" in CliRunner().invoke(fleet_day.main, [path]).output
    with Database(path).reading() as db:
        now_ns = db.scalar(sa.select(sa.func.max(tables.starts.c.seen_ns)))
        chosen = Selection(Span(now_ns - 36_035 * SECOND, now_ns), now_ns)
        assert picture.targets_at_end(db, chosen)["targets"][0]["emergency"]
        assert len(coverage.compare(db, chosen)["nodes"]) == 5
        listed, answers = target_list.in_range(db, chosen)[::3], []
        for few_cells in (0, 10**9):
            monkeypatch.setattr(node_records, "FEW_CELLS", few_cells)
            own = [(row["target"], replace(chosen, protocol=row["protocol"])) for row in listed]
            answers.append([describe(db, *each, 7, 10) for each in own])
        assert answers[0] == answers[1]
        assert min(row["share"] for row in tracking.report(db, chosen)["nodes"].values()) < 1


def test_the_targets_with_holes_are_sorted_before_they_are_paged(tmp_path):
    (fleet := Fleet(tmp_path / "central.db")).send(
        "north",
        placed("a", *every(5, 3000, 600), *every(5, 300)),
        placed("b", *every(5, 900, 800), *every(5, 700, 600), *every(5, 500)),
        placed("c", *every(5, 200, 150), *every(5, 50)),
        placed("whole", *every(5, 100)),
    )
    for order, first_to_last in {"hole_s": "abc", "holes": "bac", "target": "cba"}.items():
        rows = fleet.ask(tracking.report, 9, 0, order)["holes"]
        assert "".join(row["target"] for row in rows) == first_to_last
    rows = fleet.ask(tracking.report, 2, 1, "share", False)["holes"]
    assert [row["target"] for row in rows] == ["b", "a"]


@pytest.mark.long
def test_a_group_of_more_nodes_than_a_statement_takes_parameters_can_be_chosen(fleet):
    fleet.send("north", placed("a", *every(5, 300, 200), 10), tallied("a", 60), report(60, NOW_NS))

    def of_target(db, chosen):
        return describe(db, "a", replace(chosen, protocol="modes"), 7, 10)

    views = picture.targets_at_end, tracking.report, coverage.compare, target_list.in_range
    for view in (*views, of_target, account):
        chosen = {"from_ago_s": 9005, "to_ago_s": 5}
        assert fleet.ask(view, **chosen, nodes=range(1, 66_000)) == fleet.ask(view, **chosen)
