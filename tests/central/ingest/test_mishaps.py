"""A node's real outbox and uplink meet refusals, damage and wrong clocks, on a simulated clock."""

import contextlib
import gzip
import random
import sqlite3

import msgspec
import pytest
from starlette.requests import Request
from starlette.responses import Response

from coherer_core.records.gaps import MAX_COUNT
from coherer_core.records.kinds import Event, RawMessages, Report, Targets
from coherer_core.uplink.exchange import MAX_BODY_BYTES, PATH
from coherer_core.uplink.status import Setup, Status
from coherer_node.config import settings
from coherer_node.outbox import uploader
from coherer_node.outbox.rows import read_record
from coherer_node.outbox.to_central import ToCentral
from coherer_node.state.store import Changes, Store
from tests.harness.faults.sqlite_pages import zero_page
from tests.harness.fleet_sim import scenes
from tests.harness.fleet_sim.run import Simulation
from tests.support.servers import SECOND, gap, report, upload
from tests.support.threaded import ThreadedCentral

ALWAYS = {"from_ns": 0, "to_ns": 2**62}
REFUSED_TEXT = "the proxy refuses this"


def proxy(app):
    """It answers 400 to each upload that holds REFUSED_TEXT."""

    async def filtered(scope, receive, send):
        if scope["path"] != PATH:
            return await app(scope, receive, send)
        body = await Request(scope, receive).body()
        if REFUSED_TEXT.encode() in gzip.decompress(body):
            return await Response(status_code=400)(scope, receive, send)

        async def again():
            return {"type": "http.request", "body": body}

        return await app(scope, again, send)

    return filtered


@pytest.fixture
def fleet(tmp_path):
    return Simulation(tmp_path, nodes=2, seed=1)


@pytest.fixture
def server(fleet, tmp_path, monkeypatch):
    """The simulation's central, which its nodes now reach over HTTP."""
    url = f"sqlite:///{tmp_path}/central.db"
    with ThreadedCentral(url, lambda: fleet.central.now_ns, proxy) as server:
        to = {
            node.name: ToCentral(settings.Central(url=server.url, token=server.add_node(node.name)))
            for node in fleet.nodes
        }
        monkeypatch.setattr(fleet.central, "receive", lambda name, sent: to[name](sent))
        yield server


def run_for(fleet, seconds):
    fleet.play([scenes.wait(seconds)])


def run_with(fleet, record):
    """Restart a node so that its outbox has this record, behind a backlog and before more."""
    node = fleet.nodes[0]
    node.cut_off = True
    node.start()
    run_for(fleet, 15)
    fleet.script.killing.append(node)
    run_for(fleet, 5)
    with contextlib.closing(Store(node.folder)) as store:
        last = store.checkpoint()
        last.open_records.insert(0, record)
        store.commit(last, Changes())
    node.cut_off = False
    node.start()
    run_for(fleet, 15)
    node.stop()


def unreported(fleet, server, name):
    """The messages that were decoded, and that the drop report lacks."""
    true = fleet.truth.total(-(2**62), 2**62, [name])["messages"]
    assert server.get(f"nodes/{name}/ledger")["messages"] == true > 0
    return true - server.get("drops", node=name, **ALWAYS)["total"]["messages"]


def outbox_gaps(server):
    return [gap for gap in server.gaps("node0", kind="outbox") if gap["policy"] != "crash"]


def firing(server):
    return {alert["kind"]: alert["text"] for alert in server.get("alerts")["alerts"]}


@pytest.mark.parametrize("status", [400, 413])
def test_a_refused_record_becomes_a_gap_record_and_the_rest_arrive(fleet, server, status, caplog):
    at_ns, chance = fleet.central.now_ns, random.Random(1)
    when = {"from_ns": at_ns, "to_ns": at_ns + SECOND}
    if status == 400:
        record = Event(**when, target="4840d6", text=REFUSED_TEXT)
    else:
        count = MAX_BODY_BYTES // 60_000 + 1
        messages = [(at_ns, chance.randbytes(60_000).hex()) for _ in range(count)]
        record = RawMessages(**when, messages=messages)
    run_with(fleet, record)
    assert [(g["policy"], g["class"], g["count"], g["from_ns"]) for g in outbox_gaps(server)] == [
        ("refused", record.partition, record.items, at_ns)
    ]
    assert f"it answered {status}" in caplog.text
    assert unreported(fleet, server, "node0") == 0
    assert "records" in firing(server)


@pytest.mark.parametrize("in_contact_before", [False, True])
def test_a_central_that_refuses_every_upload_costs_no_record(
    fleet, server, monkeypatch, caplog, in_contact_before
):
    """A central refuses every upload if it does not take the node's version of the uplink."""
    node = fleet.nodes[0]
    node.start()
    run_for(fleet, 15 * in_contact_before)
    with monkeypatch.context() as patch:
        patch.setattr(uploader, "VERSION", uploader.VERSION + 1)
        run_for(fleet, 60)
    assert "upgrade central" in caplog.text
    run_for(fleet, 30)
    node.stop()
    assert (outbox_gaps(server), unreported(fleet, server, "node0")) == ([], 0)


def test_a_record_with_no_protocol_takes_that_of_its_node(tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db") as server:
        heard = Targets(**report().span._asdict(), tallies={"244660123": (1, 0)})
        server.upload(server.add_node("north"), heard, status=Status(setup=Setup(protocol="ais")))
        assert [target["protocol"] for target in server.get("targets")["targets"]] == ["ais"]


def test_a_raw_message_of_over_200_bytes_arrives(fleet, server):
    at_ns, text = fleet.central.now_ns, "5a" * 201
    run_with(fleet, RawMessages(from_ns=at_ns, to_ns=at_ns, messages=[(at_ns, text)]))
    assert text in server.client.get("/api/v1/export/raw.csv").text
    assert (outbox_gaps(server), unreported(fleet, server, "node0")) == ([], 0)


def is_readable(db, seq):
    with contextlib.suppress(sqlite3.DatabaseError):
        return db.execute("SELECT record FROM outbox WHERE seq = ?", (seq,)).fetchall()
    return False


def test_a_damaged_outbox_page_costs_only_its_own_records_and_a_gap_names_them(fleet, server):
    node = fleet.nodes[0]
    node.cut_off, path = True, node.folder / "ledger.db"
    node.start()
    run_for(fleet, 90)
    fleet.script.killing.append(node)
    run_for(fleet, 5)
    with contextlib.closing(sqlite3.connect(path)) as db:
        rows = dict(db.execute("SELECT seq, record FROM outbox"))
    reports = {seq: r for seq, row in rows.items() if isinstance(r := read_record(row), Report)}
    zero_page(path, "outbox", rows[sorted(reports)[len(reports) // 2]])
    with contextlib.closing(sqlite3.connect(path)) as db:
        on_page = [seq for seq in rows if not is_readable(db, seq)]
    node.cut_off = False
    node.start()
    run_for(fleet, 15)
    node.stop()

    (hole,) = outbox_gaps(server)
    assert (hole["policy"], hole["first_seq"], hole["last_seq"]) == (
        "damaged", min(on_page), max(on_page),
    )  # fmt: skip
    lost = [reports[seq] for seq in on_page if seq in reports]
    assert unreported(fleet, server, "node0") == sum(r.messages for r in lost) > 0
    assert all(hole["from_ns"] <= r.from_ns and r.to_ns <= hole["to_ns"] for r in lost)
    assert "records" in firing(server)


def test_counts_that_add_up_past_2_to_the_53_are_stored_and_shown(db_url):
    with ThreadedCentral(db_url) as server:
        token, huge = server.add_node("north"), {"produced": MAX_COUNT, "messages": MAX_COUNT}
        for first in (1, 1001, 2001):  # in all, past 2^63 too
            records = [report(**huge), gap(count=MAX_COUNT)] * 500
            assert server.upload(token, *records, first=first)["cursor"] == first + 999
        total = server.get("drops")["total"]
        assert min(total["produced"], total["dropped"]) >= MAX_COUNT
        for page in ("/", "/drops", "/nodes/north", "/api/v1/export/reports.csv", "/metrics"):
            assert server.client.get(page).status_code == 200
        beyond = msgspec.json.encode(upload(report(produced=2**64 - 1), first=3001))
        assert server.post(token, gzip.compress(beyond)).status_code == 400


def test_a_boot_in_1970_is_blind_only_since_the_boot_and_central_shows_the_error(
    fleet, server, monkeypatch
):
    monkeypatch.setattr(fleet.truth, "time", lambda *_: None)  # it would fill in 57 years
    node = fleet.nodes[0]
    node.start()
    run_for(fleet, 10)
    for wrong in (True, False):  # the second boot has the right time again
        fleet.script.killing.append(node)
        run_for(fleet, 5)
        node.reboot()
        run_for(fleet, 20)
        node.clock_error_ns = error_ns = (20 * SECOND - fleet.central.now_ns) * wrong
        node.start()
        run_for(fleet, 45)
        (shown,) = (each for each in server.get("nodes")["nodes"] if each["name"] == "node0")
        assert shown["clock_error_s"] == pytest.approx(error_ns / SECOND, abs=0.01)
        assert ("clock" in shown["alerts"]) == wrong
    node.stop()
    assert server.get("nodes/node0/ledger")["blind_seconds"] == pytest.approx(40)
    assert server.get("drops", node="node0", **ALWAYS)["total"]["blind_seconds"] == pytest.approx(
        40
    )


@pytest.mark.parametrize("restarted", [False, True])
def test_a_clock_step_does_not_empty_the_spill(fleet, server, restarted):
    node = fleet.nodes[1]
    node.start()
    node.overloaded = True
    run_for(fleet, 20)
    assert list(node.folder.glob("spill/*.segment"))
    if restarted:
        node.stop()
    node.clock_error_ns += int(10 * settings.Settings().spill.max_age_s) * SECOND
    if restarted:
        node.start()
    run_for(fleet, 10)
    node.overloaded = False
    run_for(fleet, 30)
    node.stop()
    frames = server.get("nodes/node1/ledger")["frames"]
    assert frames["decoded"] + frames["rejected"] == frames["produced"] > 0
