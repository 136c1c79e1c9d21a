"""Commands, from an operator to the nodes' desired states, and back."""

import contextlib
import csv
import io
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from coherer_central.fleet import commanding, roster
from coherer_central.fleet.courier import Courier
from coherer_central.fleet.desired_state import NO_GAIN, NO_SHEDDING
from coherer_central.storage import tables
from coherer_core.errors import InputError
from coherer_core.uplink.exchange import APPLIED, Change, StatusSnapshot
from coherer_core.uplink.status import Setup, Status
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.protocols.registry import PROTOCOLS
from tests.central.fleet.operating import run
from tests.central.fleet.stations import ReleasedStation, Station, post, states_of
from tests.support.running import coherer
from tests.support.servers import SECOND, Central, gap, report
from tests.support.threaded import ThreadedCentral

DAY = 86_400 * SECOND
NORTH = "nodes/north/commands"
on_sqlite = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
either_release = pytest.mark.parametrize(
    ("kind", "db_url"), [(Station, "postgresql"), (ReleasedStation, "sqlite")], indirect=["db_url"]
)


@pytest.fixture
def central(db_url):
    """A central whose clock a test can put forward."""
    with ThreadedCentral(db_url, lambda: time.time_ns() + server.ahead_ns) as server:
        server.ahead_ns = 0
        yield server


@pytest.mark.long
def test_fifty_nodes_get_a_command_once_through_an_outage_a_backup_and_a_restore(db_url, tmp_path):
    rows = "".join(f"node{n};{'coast' if n < 30 else 'inland'}\r\n" for n in range(50))
    (tmp_path / "nodes.csv").write_text("Name;Group\r\n" + rows, "utf-8-sig")
    issued = csv.DictReader(io.StringIO(run(db_url, "add-nodes", tmp_path / "nodes.csv")))
    fleet, now_ns = [Station(row["token"]) for row in issued], time.time_ns()
    period, backup = {"from_ns": now_ns - 600 * SECOND, "to_ns": now_ns}, tmp_path / "backup.db"
    with Central(db_url) as central:
        for n, station in enumerate(fleet):
            station.report(central, gap(90, now_ns, count=n + 1), report(90, now_ns, messages=n))
        sent = central.client.post("/api/v1/commands?group=coast", json={"policy": "spill"}).json()
        for station in fleet[10:20]:
            station.report(central)
        coherer("central", "backup", backup, "--db", db_url)
        for station in fleet[20:]:
            station.report(central, report(60, now_ns, messages=1000))
        states = central.get(f"commands/{sent['batch']}")["states"]
        assert (states["applied"], states["pending"]) == (20, 10)
        total = central.get("drops", **period)["total"]
    assert (total["messages"], total["dropped"]) == (sum(range(50)) + 30_000, sum(range(51)))

    new_url = f"{db_url}_restored"
    if db_url.startswith("postgresql"):
        with sa.create_engine(
            db_url, isolation_level="AUTOCOMMIT", poolclass=sa.NullPool
        ).connect() as db:
            db.exec_driver_sql(f"CREATE DATABASE {new_url.rpartition('/')[2]}")
    assert run(new_url, "restore", backup).startswith(f"restored 50 nodes from {backup}\n")
    with Central(new_url) as central:
        for station in fleet:
            station.report(central)
        assert central.get(f"commands/{sent['batch']}")["states"]["applied"] == 30
        assert central.get("drops", **period)["total"] == total
        central.add_node("another")
    assert [(s.changes, s.remote.change.policy) for s in fleet] == [(1, "spill")] * 30 + [
        (0, None)
    ] * 20
    with pytest.raises(InputError, match="not empty"):
        run(new_url, "restore", backup)


def test_an_undo_leaves_later_commands_in_force_and_can_itself_be_undone(central):
    station = Station(central.add_node("north"))

    def command(path, **change):
        batch = post(central, path, **change)
        station.report(central)
        return batch

    command("nodes/north/commands", policy="spill")
    second = command("commands?all=true", policy="throttle", effort="max")
    command("nodes/north/commands", mission="later")
    refused = command("commands?all=true", gain_db=20, max_frames=9)
    undoing = command(f"commands/{second}/undo")
    assert station.remote.change == Change(policy="spill", max_frames=9, mission="later")
    assert command(f"commands/{second}/undo") == undoing
    assert central.client.post("/api/v1/commands/99/undo").status_code == 409
    command(f"commands/{undoing}/undo")
    assert station.remote.change == Change(
        policy="throttle", effort="max", max_frames=9, mission="later"
    )
    (logged,) = central.get(f"commands/{refused}")["commands"]
    assert logged["state"] == f"refused: {NO_GAIN}"
    assert logged["settings"] == {"max_frames": APPLIED, "gain_db": logged["state"]}
    assert {batch["operator"] for batch in central.get("commands")["batches"]} == {"operator"}


@pytest.mark.parametrize(
    "change", [{"max_cpu": 0.5}, {"max_cpu": "none"}, {"effort": "auto"}, {"policy": "decimate"}]
)
@on_sqlite
def test_only_a_node_that_sheds_work_is_sent_a_cpu_limit_and_an_undo_lifts_it(central, change):
    old = ReleasedStation(central.add_node("old"))
    new = Station(central.add_node("new"), Setup(sheds_work=True))

    def in_force():
        for station in (old, new):
            station.report(central)
        return old.remote.change, new.remote.change

    # The nodes are away for all of these, so the undo cannot know what each will refuse.
    first, everyone = Change(policy="spill", effort="max"), "commands?all=true"
    post(central, everyone, policy="spill", effort="max")
    shedding = post(central, everyone, mission="night", **change)
    post(central, f"commands/{post(central, everyone, max_frames=7)}/undo")
    night = first.then(Change(mission="night"))
    assert in_force() == (night, night.then(Change(**change)))
    states = {row["node"]: row["state"] for row in central.get(f"commands/{shedding}")["commands"]}
    assert states == {"new": "applied", "old": f"refused: {NO_SHEDDING}"}
    post(central, f"commands/{shedding}/undo")
    assert in_force() == (first, first)


def test_a_state_is_sent_until_confirmed_and_an_expired_command_is_not(central):
    token = central.add_node("north")
    post(central, NORTH, effort="max")
    central.ahead_ns = 8 * DAY
    assert states_of(central) == {"effort": (None, "pending")}
    sent = central.client.post(f"/api/v1/{NORTH}", json={"policy": "spill"}).json()["id"]
    (offer,) = central.upload(token)["commands"]
    assert offer["change"] == {"reset": True, "policy": "spill"}
    assert central.upload(token)["commands"] == [offer]
    assert central.upload(token, results={offer["id"]: APPLIED})["commands"] == []
    logged = central.get(NORTH)["commands"]
    assert (logged[0]["id"], [each["state"] for each in logged]) == (sent, [APPLIED, "expired"])


@either_release
def test_an_offline_node_takes_an_undo_and_the_good_part_of_a_watch_list(central, kind):
    station = kind(central.add_node("north"))
    policy = post(central, NORTH, policy="spill")
    station.report(central)
    watch = post(central, NORTH, watch=["x", "4840d6", "KLM-1"], mission="night")
    undoing = post(central, f"commands/{policy}/undo")
    central.ahead_ns = 6 * DAY
    station.exchange(central)
    assert (station.remote.change.policy, station.remote.change.mission) == (None, "night")
    station.report(central)
    assert station.remote.change == Change(watch=("4840d6",), mission="night")
    shown = states_of(central)
    assert shown.keys() == {"watch", "mission"}
    assert (shown["mission"], shown["watch"][0]) == (("night", APPLIED), ["4840d6"])
    assert re.fullmatch("refused: cannot watch 'x'.*; cannot watch 'KLM-1'.*", shown["watch"][1])
    (logged,) = central.get(f"commands/{watch}")["commands"]
    assert logged["settings"] == {"watch": shown["watch"][1], "mission": APPLIED}
    assert central.get(f"commands/{undoing}")["states"]["applied"] == 1


@either_release
def test_a_watch_list_of_typos_never_empties_the_list(central, kind):
    station = kind(central.add_node("north"))
    post(central, NORTH, watch=["4840d6"])
    station.report(central)
    post(central, NORTH, watch=["x", "y-"])
    while station.exchange(central):
        assert station.remote.change.watch == ("4840d6",)
    assert states_of(central)["watch"][0] == ["4840d6"]
    assert [each["state"][:7] for each in central.get(NORTH)["commands"]] == ["refused", APPLIED]
    for change in ({"watch": [" "]}, {"watch": ["4840d6", ""]}, {"mission": "\u200b "}):
        assert "blank" in central.client.post(f"/api/v1/{NORTH}", json=change).json()["detail"]


@either_release
def test_an_undo_waits_for_good_and_a_lost_or_copied_state_is_put_right(central, kind):
    station = kind(central.add_node("north"))
    post(central, NORTH, watch=["4840d6"])
    policy = post(central, NORTH, policy="spill")
    station.report(central)
    copied = station.remote
    post(central, f"commands/{policy}/undo")
    central.ahead_ns = 30 * DAY
    station.report(central)
    ahead = station.take(station.remote, {"id": "after the backup", "change": {"effort": "max"}})
    for found in (station.remote, RemoteCommands(), copied, ahead):
        station.remote = found
        station.report(central)
        assert station.remote.change == Change(watch=("4840d6",))
        assert states_of(central) == {"watch": (["4840d6"], APPLIED)}


@on_sqlite
def test_settings_that_central_has_no_record_of_are_taken_back(central):
    station = Station(central.add_node("north"))
    station.remote = RemoteCommands(Change(policy="spill"), {"after the backup": APPLIED})
    station.report(central)
    assert (station.remote.change, states_of(central)) == (Change(), {})


@on_sqlite
def test_a_node_that_loses_its_radio_or_changes_its_protocol_says_what_it_gives_up(central):
    station = Station(central.add_node("north"), Setup(takes_gain=True))
    post(central, NORTH, gain_db=20, watch=["4840d6"], policy="spill")
    station.report(central)
    station.setup, station.protocol = Setup(), PROTOCOLS["ais"]
    station.remote = station.remote.rechecked(station.protocol, ())
    station.report(central)
    assert station.remote.change == Change(policy="spill")
    shown = {name: (value, state[:7]) for name, (value, state) in states_of(central).items()}
    refused = None, "refused"
    assert shown == {"policy": ("spill", APPLIED), "watch": refused, "gain_db": refused}
    assert central.get("commands")["batches"][0]["states"]["refused"] == 1


@on_sqlite
def test_a_correction_wins_and_its_undo_brings_back_what_it_superseded(central):
    station = Station(central.add_node("north"))
    batches = [post(central, NORTH, policy=policy) for policy in ("spill", "snr", "spill", "snr")]
    station.report(central)
    assert (batches, station.remote.change) == ([1, 2, 3, 4], Change(policy="snr"))
    assert [each["state"] for each in central.get(NORTH)["commands"]] == [
        APPLIED,
        *["superseded"] * 3,
    ]
    post(central, "commands/4/undo")
    station.report(central)
    assert station.remote.change == Change(policy="spill")
    assert central.get("commands/3")["commands"][0]["state"] == APPLIED


@pytest.mark.parametrize("path", [NORTH, "commands?all=true", "commands?group=coast"])
def test_a_change_or_an_undo_that_is_sent_many_times_at_once_is_one(central, path):
    station, clients = Station(central.add_node("north")), 6
    with central.database.writing() as db:
        roster.add_to_group(db, "coast", ["north"])

    def at_once(path, **change):
        start = threading.Barrier(clients)

        def request(_):
            start.wait()
            return post(central, path, **change)

        with ThreadPoolExecutor(clients) as threads:
            return set(threads.map(request, range(clients)))

    for first in (1, 3, 5):
        assert at_once(path, policy="spill") == {first}
        station.report(central)
        assert at_once(f"commands/{first}/undo") == {first + 1}
        station.report(central)
        assert station.remote.change == Change()


def test_a_repeat_is_a_new_command_only_if_it_could_change_something(central):
    station, change = Station(central.add_node("north")), {"policy": "spill", "gain_db": 20}
    first = post(central, "commands?all=true", **change)
    post(central, NORTH, mission="between")
    central.ahead_ns = 6 * DAY
    assert post(central, "commands?all=true", **change) == first
    central.ahead_ns = 12 * DAY  # The repeat has restarted the wait.
    station.report(central)
    assert station.remote.change == Change(policy="spill")
    again = post(central, "commands?all=true", **change)  # The node may have a radio by now.
    station.report(central)
    assert post(central, "commands?all=true", **change) == again != first
    central.add_node("south")
    assert post(central, "commands?all=true", **change) != again


def test_a_command_and_the_uploads_take_few_statements_for_many_nodes(central):
    database, now_ns, statements, count = central.database, time.time_ns(), [], 60
    with database.writing() as db:
        roster.enrol(db, [[f"node{n}", "coast"] for n in range(count)], now_ns)
        results = {node: {} for node in db.scalars(sa.select(tables.nodes.c.id))}

    @contextlib.contextmanager
    def counting():
        with database.writing() as db:
            statements.append(0)

            @sa.event.listens_for(db, "before_cursor_execute")
            def count_one(*_):
                statements[-1] += 1

            yield db

    with counting() as db:
        change = Change(policy="spill", gain_db=20)
        commanding.send(db, commanding.members_of("coast"), "coast", "operator", change, now_ns)
    for _ in ("a refusal", "the confirmation", "no change"):
        with counting() as db:
            courier = Courier(db, list(results), now_ns)
            for node, own in results.items():
                offers = courier.commands_for(node, StatusSnapshot("life", 1, Status(), own))
                own |= {offer.id: APPLIED for offer in offers}
            courier.write()
    assert statements[0] <= 7
    assert statements[1:] == [5, 4, 1]
    assert central.get("commands/1")["states"]["refused"] == count
