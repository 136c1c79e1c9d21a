"""Commands, from an operator to the nodes and back."""

import csv
import io
import time

import msgspec
import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from coherer_central.fleet import commanding
from coherer_central.storage import tables
from coherer_core.errors import InputError
from coherer_core.uplink.exchange import Change, Command
from coherer_core.uplink.status import Gauges, Setup, Status
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.protocols.registry import PROTOCOLS
from tests.central.fleet.operating import run
from tests.support.browser import MARKUP, browser
from tests.support.running import coherer
from tests.support.servers import SECOND, Central, gap, report


class Station:
    """A node's own handling of commands, with an outbox that keeps everything."""

    def __init__(self, token, setup=None):
        self.setup = setup or Setup()
        self.token, self.remote, self.records, self.changes, self.commits = (
            token,
            RemoteCommands(),
            [],
            0,
            0,
        )

    def report(self, central, *records):
        self.records += records
        for _ in range(2):  # the second confirms
            self.commits += 1
            status = Status(
                gauges=Gauges(policy=self.remote.change.policy or "snr"), setup=self.setup
            )
            own = {"number": self.commits, "status": status, "results": self.remote.results}
            for command in central.upload(self.token, *self.records, **own)["commands"]:
                after = self.remote.with_command(
                    msgspec.convert(command, Command), PROTOCOLS["modes"], False
                )
                self.remote, self.changes = after, self.changes + (after is not self.remote)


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
        with central.database.writing() as db:  # a day goes by
            db.execute(
                tables.commands.update().values(
                    expires_ns=tables.commands.c.expires_ns - 86_400 * SECOND
                )
            )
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
    assert run(new_url, "restore", backup) == f"restored 50 nodes from {backup}"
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

    def post(path, **change):
        batch = central.client.post(f"/api/v1/{path}", json=change).json()["batch"]
        station.report(central)
        return batch

    post("nodes/north/commands", policy="spill")
    second = post("commands?all=true", policy="throttle", effort="max")
    post("nodes/north/commands", mission="later")
    refused = post("commands?all=true", gain_db=20, effort="fast")
    undoing = post(f"commands/{second}/undo")
    assert station.remote.change == Change(policy="spill", mission="later")
    assert central.client.post(f"/api/v1/commands/{second}/undo").status_code == 409
    post(f"commands/{undoing}/undo")
    assert station.remote.change == Change(policy="throttle", effort="max", mission="later")
    assert central.get(f"commands/{refused}")["commands"][0]["state"] == commanding.NO_GAIN
    assert {batch["operator"] for batch in central.get("commands")["batches"]} == {"operator"}


@pytest.mark.parametrize(
    "change", [{"max_cpu": 0.5}, {"max_cpu": "none"}, {"effort": "auto"}, {"policy": "decimate"}]
)
def test_only_a_node_that_sheds_work_is_sent_a_cpu_limit_and_an_undo_lifts_it(central, change):
    old, new = (
        Station(central.add_node("old")),
        Station(central.add_node("new"), Setup(sheds_work=True)),
    )

    def post(path, **change):
        return central.client.post(f"/api/v1/{path}", json=change).json()["batch"]

    def in_force():
        for station in (old, new):
            station.report(central)
        return old.remote.change, new.remote.change

    # The nodes are away for all of these, so the undo cannot know what each will refuse.
    first = Change(policy="spill", effort="max")
    post("commands?all=true", policy="spill", effort="max")
    shedding = post("commands?all=true", mission="night", **change)
    post(f"commands/{post('commands?all=true', max_frames=7)}/undo")
    with_reset = post("nodes/old/commands", reset=True, **change)
    assert in_force() == (first, first.then(Change(mission="night", **change)))
    states = {row["node"]: row["state"] for row in central.get(f"commands/{shedding}")["commands"]}
    assert states == {"new": "applied", "old": commanding.NO_SHEDDING}
    assert central.get(f"commands/{with_reset}")["states"]["refused"] == 1
    post(f"commands/{shedding}/undo")
    assert in_force() == (first, first)


def test_a_node_s_form_shows_its_settings_and_offers_only_what_it_takes(central):
    setups = {
        "old": Setup(effort="fast", max_frames=9),
        "new": Setup(effort="fast", max_frames=9, auto_effort=True, sheds_work=True, max_cpu=1.5),
    }
    for name, setup in setups.items():
        central.upload(
            central.add_node(name), status=Status(gauges=Gauges(policy="snr"), setup=setup)
        )
    with browser() as page:
        page.goto(f"{central.url}/login?token={central.operator}")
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
            "policy: decimate; effort: fast; max_cpu: none; watch: KLM1023"
        )
    for text, status in (("0,5 cores", 303), ("0", 400), ("nan", 400), ("half", 400)):
        form = {"to": "all", "max_cpu": text}
        assert central.client.post("/commands", data=form).status_code == status
    assert central.get("commands")["batches"][0]["change"] == {"max_cpu": 0.5}


@pytest.mark.parametrize("width", [1280, 360])
def test_an_operator_logs_in_finds_a_group_commands_it_and_undoes_that(tmp_path, width):
    with Central(f"sqlite:///{tmp_path}/central.db") as central, browser() as page:
        status = Status(gauges=Gauges(capacity_frames=47), setup=Setup(max_frames=1000))
        for name in ("north", "south", "west"):
            mission = "Night Watch" * (name == "north")
            central.upload(
                central.add_node(name), report(mission=mission, messages=5), status=status
            )
        run(central.db, "group", MARKUP, "north", "south")
        page.set_viewport_size({"width": width, "height": 800})

        def fits():
            hidden = "(all) => Math.max(...all.map((e) => e.scrollWidth - e.clientWidth))"
            assert not page.locator("#evil").count()
            return page.locator("html, .card").evaluate_all(hidden) <= 0

        page.goto(f"{central.url}/drops?mission=night++watch")
        page.get_by_label("token").fill(central.operator)
        page.get_by_role("button", name="Log in").click()
        expect(page.locator("#sentence")).to_contain_text("5 messages were heard")
        expect(page.locator("#others")).to_contain_text("south, west")
        page.get_by_role("link", name="hour").click()
        expect(page.get_by_label("Mission")).to_have_value("Night Watch")
        assert fits()

        page.get_by_role("link", name="Fleet").click()
        expect(page.locator("#nodes")).to_contain_text("0 of 47*")
        assert fits()
        page.get_by_label("Name").fill("ORT")
        page.get_by_label("Group").select_option(MARKUP)
        page.get_by_role("button", name="Find").click()
        expect(page.locator("#nodes a")).to_have_text(["north"])
        page.get_by_role("link", name="Send this group a command").click()
        page.get_by_label("Policy").select_option("spill")
        page.get_by_label("Gain").fill("38,6 dB")
        assert fits()
        page.get_by_role("button", name="Send").click()
        expect(page.locator("#sentence")).to_contain_text("policy: spill; gain_db: 38.6.")
        expect(page.locator("#states")).to_contain_text("2 pending")
        page.get_by_role("button", name="Undo").click()
        expect(page.locator("#sentence")).to_contain_text("undo command 1")
        assert fits()
