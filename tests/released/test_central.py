"""Each release's database opens whole at any age, and scripts written for it go on working."""

import contextlib
import gzip
import itertools
import json
import re
import sqlite3
import time

import pytest

from coherer_central import maintenance
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.ingest.rows import Retention
from coherer_central.storage.tables import tallies
from coherer_core.records.interval import loss_interval
from coherer_core.records.kinds import Event, Positions, Targets
from coherer_core.uplink.exchange import DecoderStart
from coherer_node.config.settings import Outbox
from coherer_node.outbox.rows import Receipt, read_record
from coherer_node.outbox.table import OutboxTable
from tests.released.upgrading import (
    ALWAYS,
    as_released,
    exported,
    restored,
    rows,
    since_the_second_release,
    total,
    upgraded,
)

SECOND, DAY = 10**9, 86_400 * 10**9
EVERYTHING = f"from_ns=0&to_ns={2**62}"
NODES = "killed", "stopped", "streams", "old"
FIGURES = "produced", "decoded", "rejected", "dropped", "unknown", "messages", "blind_seconds"


@pytest.fixture
def central(data, answers, db_url):
    with upgraded(data, db_url, answers["now_ns"]) as server:
        yield server


@pytest.fixture
def on_sqlite(data, answers, tmp_path):
    with upgraded(data, f"sqlite:///{tmp_path}/central.db", answers["now_ns"]) as server:
        yield server


def ask(central, path):
    return central.client.get(f"/api/v1/{path}").raise_for_status().json()


def with_unmeasured_loss(summary):
    """Return a release's summary with the two keys that the release did not have."""
    lost = summary["estimated_messages_lost"]
    added = {"estimated_messages_lost_interval": pytest.approx(loss_interval(lost, 0, lost), abs=2)}
    return summary | added | {"estimated_messages_forgone": 0}


def assert_same_totals(central, said):
    for path in (f"drops?{EVERYTHING}", f"drops?{EVERYTHING}&mission=survey"):
        old, new = said["api"][path], ask(central, path)
        for key in ("total", "causes", "by_snr", "outbox"):
            assert as_released(new[key], old[key]) == old[key], key
        wanted = with_unmeasured_loss(old["total"])
        assert as_released(new["total"], wanted) == wanted
    for node in NODES:
        wanted = with_unmeasured_loss(said["api"][f"nodes/{node}/ledger"])
        assert central.get(f"nodes/{node}/ledger") == wanted
        for kind in ("frames", "blind", "outbox"):
            old = said["api"][f"nodes/{node}/gaps?kind={kind}"]["gaps"]
            assert total(central.gaps(node, kind=kind), "count") == total(old, "count")
    for table, columns in (("reports", FIGURES[:3]), ("gaps", ["count", "blind_seconds"])):
        old, new = rows(said["csv"][table]), exported(central, table)
        assert [total(new, c) for c in columns] == pytest.approx([total(old, c) for c in columns])


@pytest.mark.parametrize("days", [0, 0.25, 3, 400, 1100])
def test_totals_are_the_same_whenever_the_upgrade_comes(data, answers, db_url, days):
    now_ns = answers["now_ns"] + int(days * DAY)
    with upgraded(data, db_url, now_ns) as central:
        assert_same_totals(central, answers)
        maintenance.prune(central.database, Retention(), now_ns)
        assert_same_totals(central, answers)


def test_tracks_tallies_events_commands_alerts_and_tokens_are_kept(central, answers):
    central.client.headers["Authorization"] = f"Bearer {answers['tokens']['operator']}"
    for table in ("positions", "events", "raw"):
        old, new = rows(answers["csv"][table]), exported(central, table)
        assert as_released(new, old) == old != []
        assert list(new[0])[: len(old[0])] == list(old[0])  # new columns come last
    old, new = rows(answers["csv"]["tallies"]), exported(central, "tallies")
    for column in ("messages", "dropped"):
        assert total(new, column) == total(old, column) > 0
    assert total(new, "messages_lost") == total(old, "dropped")
    for path in ("alerts", "nodes/stopped/commands", "nodes/old/commands"):
        assert as_released(ask(central, path), answers["api"][path]) == answers["api"][path]
    old, new = (
        answers["api"][f"targets/4840d6?{EVERYTHING}"],
        central.get("targets/4840d6", **ALWAYS),
    )
    for key in ("name", "nodes", "events"):
        assert as_released(new[key], old[key]) == old[key]
    assert [point["at_ns"] for point in new["track"]] == [point["at_ns"] for point in old["track"]]
    statuses = {node["name"]: node["status"] for node in central.get("nodes")["nodes"]}
    old = {node["name"]: node["status"] for node in answers["api"]["nodes"]["nodes"]}
    assert as_released(statuses, old) == old


@since_the_second_release
@pytest.mark.parametrize("opened", [upgraded, restored])
def test_the_database_and_its_backup_give_every_answer_and_row_as_before(
    data, answers, db_url, opened
):
    backup = (data / "central.backup").read_bytes()
    with opened(data, db_url, answers["now_ns"]) as central:
        central.client.headers["Authorization"] = f"Bearer {answers['tokens']['operator']}"
        assert_same_totals(central, answers)
        for path, old in answers["api"].items():
            old.pop("sentence", None)  # it now gives the interval
            for node in old["nodes"] if path == "nodes" else ():
                del node["unseen_s"], node["reason"]  # they tell the time of the question
            if path.endswith("series"):
                path += f"?from_ns={old['asked_from_ns']}&to_ns={old['asked_to_ns']}"
            new = ask(central, path)
            if "timeline" in old:  # it now has finer steps, and stricter verdicts
                for key in ("messages", "frames_dropped_at_least"):
                    assert total(new["timeline"], key) == total(old["timeline"], key)
                del old["timeline"], old["holes"]
                for was, point in zip(old["track"], new["track"], strict=True):
                    had_gap = was.pop("since_last")  # a track now shows shorter gaps too
                    assert point["since_last"] or not had_gap
            assert as_released(new, old) == old, path
        for table, text in answers["csv"].items():
            assert as_released(exported(central, table), rows(text)) == rows(text), table
    assert (data / "central.backup").read_bytes() == backup


def test_an_alert_that_was_firing_is_not_resolved_by_the_upgrade(on_sqlite, answers):
    old, now_ns = answers["api"]["alerts"]["alerts"], answers["now_ns"]
    Evaluator(on_sqlite.database, 30, True, now_ns).evaluate(now_ns + SECOND)
    firing = {(a["node"], a["kind"], a["since_ns"]) for a in on_sqlite.get("alerts")["alerts"]}
    assert firing >= {(a["node"], a["kind"], a["since_ns"]) for a in old} != set()


def keys(value, path=""):
    if isinstance(value, dict):
        return {path}.union(*(keys(part, f"{path}.{key}") for key, part in value.items()))
    return (
        {path}.union(*(keys(part, path) for part in value)) if isinstance(value, list) else {path}
    )


def test_every_route_parameter_key_column_and_metric_is_still_there(on_sqlite, answers):
    get = on_sqlite.client.get
    routes = get("/openapi.json").json()["paths"]
    for path, methods in answers["openapi"]["paths"].items():
        for method, old in methods.items():
            new = routes[path][method]
            assert new["operationId"] == old["operationId"]
            names = [{p["name"] for p in each.get("parameters", ())} for each in (old, new)]
            assert names[0] <= names[1]
    for path, old in answers["api"].items():
        assert keys(old) - keys(ask(on_sqlite, path)) == set(), path
    for table, text in answers["csv"].items():
        assert get(f"/api/v1/export/{table}.csv").text.startswith(text.partition("\r")[0])
    series = [
        set(re.findall(r"(?m)^coherer.* ", t)) for t in (answers["metrics"], get("/metrics").text)
    ]
    assert set() < series[0] <= series[1]
    for page in ("", "drops", "targets", "targets/4840d6", *(f"nodes/{node}" for node in NODES)):
        assert get(f"/{page}").status_code == 200


@pytest.mark.parametrize("age_s", [600, 5 * 3600, 6 * 3600 + 20, 2 * 86_400, 3 * 86_400, 864_000])
def test_old_records_are_shared_out_and_every_view_agrees(on_sqlite, answers, age_s):
    about_ns = answers["now_ns"] - age_s * SECOND
    events = rows(answers["csv"]["events"])
    began_ns = min((int(e["start_ns"]) for e in events), key=lambda at_ns: abs(at_ns - about_ns))
    edges = [began_ns + n * SECOND for n in (-1800, 22, 41, 1800)]
    edges = sorted({on_sqlite.get("drops", from_ns=at, to_ns=at + 1)["from_ns"] for at in edges})
    found = []
    for from_ns, to_ns in itertools.pairwise(edges):
        chosen = {"from_ns": from_ns, "to_ns": to_ns, "node": "old"}
        report = on_sqlite.get("drops", **chosen)
        dropped = report["total"]["dropped"]
        assert report["approximate"] or not dropped
        assert total(exported(on_sqlite, "reports", **chosen), "dropped") == dropped
        gaps = [gap for gap in exported(on_sqlite, "gaps", **chosen) if gap["kind"] == "frames"]
        assert total(gaps, "count") == dropped
        assert total(on_sqlite.get("nodes/old/series", **chosen)["buckets"], "dropped") == dropped
        page = on_sqlite.client.get("/drops", params={"node": "old"} | form(from_ns, to_ns)).text
        assert not dropped or (f"in {dropped} frames" in page and "are approximate" in page)
        found.append(dropped)
    whole = on_sqlite.get("drops", from_ns=edges[0], to_ns=edges[-1], node="old")["total"]
    assert sum(found) == whole["dropped"]
    if age_s < 6 * 3600:  # 31 frames in each 5 s, for a minute
        assert (whole["dropped"], found[1]) == (
            372,
            pytest.approx(6.2e-9 * (edges[2] - edges[1]), abs=2),
        )


def form(from_ns, to_ns):
    times = (
        time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at // SECOND)) for at in (from_ns, to_ns)
    )
    return dict(zip(("start", "end"), times, strict=True))


@since_the_second_release
def test_a_node_of_c767bec_reports_to_this_central_and_repeats_count_once(data, answers, db_url):
    bodies = [path.read_bytes() for path in sorted((data / "uploads").iterdir())]
    with upgraded(data, db_url, now_ns := answers["after_uploads"]["now_ns"]) as central:
        for body, ack in zip(bodies, answers["acks"], strict=True):
            sent_ns = json.loads(gzip.decompress(body))["sent_ns"]
            ack["clock_error_s"] = (sent_ns - now_ns) / SECOND  # this central's clock stands
            for _ in range(2):
                answer = central.post(answers["tokens"]["stopped"], body).json()
                assert as_released(answer, ack) == ack
        assert_same_totals(central, answers["after_uploads"])
        assert central.gaps("stopped", kind="outbox") == []


@pytest.mark.parametrize("release", ["d18d3e8"])
def test_a_node_of_d18d3e8_is_told_to_upgrade_and_nothing_is_stored(data, answers, on_sqlite):
    """That release keeps its records on any status but 200, and logs 200 bytes of the answer."""
    for path in sorted((data / "uploads").iterdir()):
        answer = on_sqlite.post(answers["tokens"]["stopped"], path.read_bytes())
        assert answer.status_code == 400
        assert b"upgrade this node" in answer.content[:200]
    assert_same_totals(on_sqlite, answers)


@pytest.mark.parametrize("release", ["d18d3e8"])
@pytest.mark.parametrize(
    ("folder", "protocol"), [("stopped", "modes"), ("streams/streams/sea", "ais")]
)
def test_the_records_in_an_outbox_of_d18d3e8_are_sent_with_their_protocol(data, folder, protocol):
    table = OutboxTable(Outbox(), ("central",), [DecoderStart(id="first")])
    with contextlib.closing(sqlite3.connect(data / folder / "ledger.db")) as db:
        batches, _ = table.cycle(db, [], {"central": Receipt()}, 0, 0)
    sent = [read_record(record) for _, record in batches["central"].records]
    assert {r.protocol for r in sent if isinstance(r, Targets | Positions | Event)} == {protocol}


@since_the_second_release
def test_the_holes_in_a_release_s_recent_minutes_outlast_their_5_s_tallies(on_sqlite):
    with on_sqlite.database.reading() as db:
        stored = db.execute(tallies.select()).all()
    heard = {(t.node, t.target, t.start_ns) for t in stored if t.tier_s == 5 and t.messages}
    since_ns = min(start_ns for _, _, start_ns in heard)
    masked = {
        (t.node, t.target, t.start_ns + 5 * n * SECOND)
        for t in stored
        for n in range(12)
        if t.tier_s == 60 and t.start_ns >= since_ns and t.heard_mask >> n & 1
    }
    first_ns = min(start_ns for _, _, start_ns in masked)
    assert masked == {row for row in heard if row[2] >= first_ns}
    assert any(0 < t.heard_mask < 4095 for t in stored if t.tier_s == 60)
