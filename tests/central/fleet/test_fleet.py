"""The jobs of docs/fleet.md, by its commands and in a browser."""

import csv
import gzip
import io
import re
import subprocess
import time
import tomllib

import httpx
import msgspec
import pytest
import sqlalchemy as sa
import yaml
from click.testing import CliRunner
from playwright.sync_api import expect

from coherer_central import cli
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet import access, commanding, node_state, roster
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage import disk, tables
from coherer_central.storage.database import Database
from coherer_core.errors import InputError
from coherer_core.uplink.exchange import Change, Command
from coherer_core.uplink.status import Gauges, Setup, Status
from coherer_node.outbox.remote import RemoteCommands
from coherer_node.protocols.registry import PROTOCOLS
from tests.central.web.test_pages import MARKUP, browser
from tests.support.running import ROOT, coherer, program, refusal
from tests.support.servers import SECOND, Central, gap, report, upload


def run(url, *words):
    """In this process, which saves a second each time."""
    words = [*map(str, words), "--db", url]
    return CliRunner().invoke(cli.central, words, catch_exceptions=False).stdout.strip()


def status_of(central, token):
    return central.post(token, gzip.compress(msgspec.json.encode(upload()))).status_code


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


def test_a_backup_never_replaces_the_database_or_a_good_backup_with_nothing(tmp_path):
    url, backup = f"sqlite:///{tmp_path}/central.db", tmp_path / "backup.db"
    backup.write_text("an earlier one")
    for cause, words in (
        ("is empty", ("backup", backup)),
        ("itself", ("backup", tmp_path / "central.db")),
        ("not a backup", ("restore", backup)),
    ):
        with pytest.raises(InputError, match=cause):
            run(url, *words)
    assert backup.read_text() == "an earlier one"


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


def test_nodes_join_with_one_token_but_cannot_take_a_name_or_read(central):
    token = run(central.db, "add-join-token", "--group", "coast")
    joined = coherer("join", central.url, "--token", token, "--name", "new").stdout
    assert status_of(central, tomllib.loads(joined)["central"]["token"]) == 200
    assert central.get("groups") == {"groups": {"coast": ["new"]}}
    assert "already a node" in refusal("join", central.url, "--token", token, "--name", "new")
    for given in (run(central.db, "add-join-token", "--hours", 0), central.operator):
        headers = {"Authorization": f"Bearer {given}"}
        assert (
            central.client.post("/api/v1/join", json={"name": "x"}, headers=headers).status_code
            == 401
        )
    assert central.client.get("/", headers={"Authorization": f"Bearer {token}"}).status_code == 403
    assert httpx.get(f"{central.url}/login", params={"token": token}).status_code == 401


def test_tokens_are_listed_rotated_and_revoked_one_kind_at_a_time(central):
    first, person = central.add_node("north"), run(central.db, "add-operator", "north")
    with pytest.raises(InputError, match="both a node and an operator"):
        run(central.db, "revoke", "north")
    second = run(central.db, "rotate", "north", "--node")
    assert [status_of(central, token) for token in (first, second)] == [200, 200]
    third = run(central.db, "rotate", "north", "--node", "--grace-hours", 0)
    assert [status_of(central, token) for token in (first, second, third)] == [401, 401, 200]
    assert len(re.findall(r"^\w{12} +node +north ", run(central.db, "tokens"), re.M)) == 1
    assert (
        run(central.db, "revoke", "north", "--operator") == "revoked 1 token of the operator north"
    )
    assert (status_of(central, third), access.holder_of(central.database, person)) == (200, None)
    assert "north" not in run(central.db, "operators")

    central.upload(third, report(messages=7))
    assert "its history stays" in run(central.db, "retire", "north")
    assert (status_of(central, third), central.get("nodes")["nodes"]) == (401, [])
    assert central.get("drops")["total"]["messages"] == 7
    assert re.search("north +retired", run(central.db, "nodes"))
    run(central.db, "add-node", "north")
    assert len(central.get("nodes")["nodes"]) == 1
    assert "retired north" in central.get("commands")["changes"][1]["text"]


def test_a_muted_node_s_alert_is_announced_only_if_it_outlasts_the_mute(tmp_path):
    database, now_ns = Database(url := f"sqlite:///{tmp_path}/central.db"), time.time_ns()
    for name in ("loud", "muted", "retired"):
        access.issue_token(database, name, True, now_ns - 3600 * SECOND)
    for name in ("muted", "retired"):
        run(url, "mute", name, "--hours", 1)

    def announced(after_s):
        evaluator = Evaluator(database, 60, True, now_ns + after_s * SECOND)
        evaluator.evaluate(now_ns + after_s * SECOND)
        with database.reading() as db:
            return [
                msgspec.json.decode(c)["node"]
                for c in db.scalars(sa.select(tables.alert_changes.c.change))
            ]

    assert announced(10) == ["loud"]
    run(url, "retire", "retired")
    assert announced(3000) == ["loud"]
    assert announced(3700) == announced(3800) == ["loud", "muted"]


def test_a_stream_that_first_reports_during_its_node_s_mute_is_muted_too(db_url):
    database, now_ns = Database(db_url), time.time_ns()
    token, until_ns = (
        access.token_hash_of(access.issue_token(database, "north", True)),
        now_ns + 60 * SECOND,
    )
    with database.writing() as db:
        roster.mute(db, "north", until_ns)
    arrival = Arrival(token, msgspec.structs.replace(upload(), stream="air"))
    store(database, [arrival], Retention(), now_ns)
    with database.reading() as db:
        (stream,) = node_state.latest(db, now_ns)
    assert (stream.name, stream.muted_until_ns) == ("north:air", until_ns)


def test_each_login_has_a_cookie_of_its_own_that_expires_and_can_be_ended(central):
    def logged_in(**how):
        (client := httpx.Client(base_url=central.url)).post("/login", **how)
        return client

    one, two, three = (logged_in(data={"token": central.operator}) for _ in range(3))
    cookies = [client.cookies["coherer_operator"] for client in (one, two, three)]
    assert len({*cookies, central.operator}) == 4
    assert (
        access.logged_in(central.database, cookies[0], time.time_ns() + 13 * 3600 * SECOND) is None
    )
    one.post("/logout")

    def works(cookie):
        return httpx.get(central.url, headers={"Cookie": f"coherer_operator={cookie}"}).is_success

    assert list(map(works, [*cookies, central.operator])) == [False, True, True, False]
    assert (
        central.client.get("/", headers={"Authorization": f"Bearer {cookies[1]}"}).status_code
        == 401
    )
    assert run(central.db, "end-logins", "operator") == "ended 2 logins of operator"
    assert not any(map(works, cookies))

    link = run(central.db, "login-link", "operator", "--url", central.url)
    assert [httpx.get(link).status_code for _ in range(2)] == [303, 401]
    for elsewhere in ("//evil.example", "/\\evil.example", "https://evil.example", "/\t/evil"):
        answer = httpx.post(
            f"{central.url}/login", data={"token": central.operator, "next": elsewhere}
        )
        assert answer.headers["location"] == "/"


def test_a_read_only_token_reads_and_changes_nothing(central):
    central.upload(central.add_node("north"))
    headers = {"Authorization": f"Bearer {run(central.db, 'add-operator', 'wall', '--read-only')}"}
    for path in (
        "/api/v1/nodes/north/commands",
        "/api/v1/commands?all=true",
        "/nodes/north",
        "/commands",
    ):
        assert (
            "Send</button>" not in central.client.get(path, headers=headers).raise_for_status().text
        )
        assert central.client.post(path, json={"effort": "max"}, headers=headers).status_code == 403
    assert httpx.get(f"{central.url}/healthz").json()["status"] == "ok"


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


def test_central_warns_before_its_disk_fills():
    assert not disk.Usage(10**8, 2 * 10**9).warning
    assert "only 900 MB left" in disk.Usage(10**8, 9 * 10**8).warning
    assert disk.Usage(10**10, 2 * 10**9).warning


def test_promtool_takes_the_rules_and_central_has_each_metric_that_they_name(tmp_path):
    rules = ROOT / "deploy" / "prometheus-rules.yml"
    series = {
        'coherer_node_unseen_seconds{node="a"}': "400x5", 'coherer_node_muted{node="a"}': "0x5",
        'coherer_node_unseen_seconds{node="b"}': "400x5", 'coherer_node_muted{node="b"}': "1x5",
    }  # fmt: skip
    said = {"summary": "a has not reported for 5 minutes."}
    expected = {"eval_time": "2m", "alertname": "CohererNodeUnreachable"}
    expected["exp_alerts"] = [{"exp_labels": {"node": "a"}, "exp_annotations": said}]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    case = {"interval": "1m", "input_series": inputs, "alert_rule_test": [expected]}
    (tmp_path / "test.yml").write_text(yaml.dump({"rule_files": [str(rules)], "tests": [case]}))
    subprocess.run([program("promtool"), "check", "rules", rules], check=True)
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
    with Central(f"sqlite:///{tmp_path}/central.db") as central:
        central.upload(central.add_node("north"))
        served = set(re.findall(r"^coherer_\w+", central.client.get("/metrics").text, re.M))
    assert set(re.findall(r"coherer_\w+", rules.read_text())) <= served


def test_systemd_takes_central_s_unit(tmp_path):
    text = (ROOT / "deploy" / "coherer-central.service").read_text()
    (unit := tmp_path / "central.service").write_text(
        text.replace("/opt/coherer/bin/coherer", "/bin/true")
    )
    done = subprocess.run(
        [program("systemd-analyze"), "verify", unit], capture_output=True, text=True
    )
    assert (done.returncode, "central.service" in done.stderr) == (0, False)


@pytest.mark.parametrize(
    "text", ["a,x\nb,y", "Node;Site;Group\na;1;x\nb;2;y\n", "```\ngroup,name\nx,a\n\ny,b\n```"]
)
def test_a_header_or_a_fence_is_not_taken_for_a_node(text):
    assert roster.read_list(text) == [["a", "x"], ["b", "y"]]
    with pytest.raises(InputError, match="no column called name"):
        roster.read_list("group,site\nx,1")


def test_the_table_that_join_prints_can_be_added_to_the_example_settings():
    example = (ROOT / "deploy" / "coherer.toml").read_text()
    assert tomllib.loads(example + "\n[central]\ntoken = 't'\n")["central"] == {"token": "t"}
