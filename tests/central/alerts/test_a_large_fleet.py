"""Nodes that upload at a slow pace, and work that must not grow with the fleet or with the log."""

import contextlib
import random

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from coherer_central.alerts import evaluator, figures, log
from coherer_central.fleet import overview
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.buckets import Span
from coherer_core.records.kinds import Report
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Backlog, Health
from tests.central.alerts.reporting import FIRST_NS, Fleet
from tests.support.servers import SECOND, gap
from tests.support.threaded import ThreadedCentral

HOUR = 3600 * SECOND


def names(count):
    return [f"n{number:03d}" for number in range(count)]


@contextlib.contextmanager
def counting(database):
    """Count the statements that SQLite runs, and hundreds of steps of its virtual machine."""
    counts = {"statements": 0, "steps": 0}

    def step():
        counts["steps"] += 1

    def before(connection, *_):
        counts["statements"] += 1
        connection.connection.set_progress_handler(step, 100)

    sa.event.listen(database.engine, "before_cursor_execute", before)
    yield counts
    sa.event.remove(database.engine, "before_cursor_execute", before)


def test_a_paced_node_is_healthy_between_uploads_and_is_missed_after_three(tmp_path):
    url, seen = f"sqlite:///{tmp_path}/c.db", set()
    fleet = Fleet(Database(url), pace_s=60)
    with ThreadedCentral(url, lambda: fleet.now_ns) as central:
        for _ in range(3):
            piece = [record for ago_s in range(60, 0, -5) for record in fleet.bucket(ago_s)]
            fleet.send(piece, outbox=Backlog(oldest_s=65))
            fleet.run(65)
            seen.add(central.get("nodes")["nodes"][0]["condition"])
        assert 'nodes{condition="healthy"} 1.0' in central.client.get("/metrics").text
        assert ">1 healthy<" in central.client.get("/").text
        fleet.run(115)
        assert (seen, fleet.alerts()) == ({"healthy"}, [])
        fleet.run(5)
        assert ">1 unreachable<" in central.client.get("/").text
    assert fleet.spans("silence") == [(130, None)]


def test_a_paced_node_has_time_to_return_after_central_s_absence(tmp_path):
    fleet = Fleet(Database(tmp_path / "c.db"), pace_s=15)
    fleet.send(fleet.bucket())
    fleet.now_ns += HOUR
    fleet.restart_central()
    fleet.run(60)
    assert fleet.alerts() == []
    fleet.run(5)
    assert fleet.spans("silence") == [(0, None)]


def test_a_loss_that_comes_in_one_record_raises_an_alert(tmp_path):
    fleet = Fleet(Database(tmp_path / "c.db"), pace_s=60)
    fleet.now_ns += 60 * SECOND
    minute = Report(from_ns=FIRST_NS, to_ns=fleet.now_ns, seconds=60, listening_s=60, messages=600)
    fleet.send([gap(60, fleet.now_ns, span_s=60, count=600, estimated_messages_lost=600), minute])
    fleet.run(5)
    assert fleet.spans("loss") == [(0, None)]


def test_the_overview_gives_each_node_the_condition_and_the_place_of_its_whole_status(db_url):
    fleet, chance = Fleet(Database(db_url), names(60)), random.Random(1)
    troubles = [
        {}, {"stopped": True}, {"stopped": True, "ended_by": "its input ended"},
        *({"health": Health(losing_s=99, loss_share=share)} for share in (0.1, 0.5)),
        *({"health": Health(**{sign: 20})} for sign in ("no_samples_s", "no_messages_s")),
        {"health": Health(spill_growing_s=9)}, {"health": Health(starting=True)},
    ]  # fmt: skip
    for _ in range(25):
        fleet.pace_s = chance.choice([None, 30])
        fleet.send([], chance.sample(names(58), 5), **chance.choice(troubles))
        fleet.run(5)
    with fleet.database.writing() as db:  # as in a database from before there were digests
        db.execute(tables.starts.update().where(tables.starts.c.node % 3 == 0).values(digest=None))
        briefs = overview.worst_first(overview.everyone(db, fleet.now_ns))
    assert [(n.name, n.condition) for n in briefs] == [(n.name, n.condition) for n in fleet.nodes()]
    assert len({node.condition for node in briefs}) >= 5


def test_a_round_runs_no_statement_for_a_healthy_node_or_for_one_long_dead(tmp_path):
    def statements(count):
        fleet = Fleet(Database(tmp_path / f"{count}.db"), names(count))
        for _ in range(15):
            fleet.send(fleet.bucket(), names(count)[::2])
            with counting(fleet.database) as counts:
                fleet.run(5)
        assert len(fleet.alerts("silence")) == count // 2
        return counts["statements"]

    assert statements(200) == statements(4)


def test_the_review_of_a_node_reads_no_other_node_s_history(tmp_path):
    def steps(count):
        fleet = Fleet(Database(tmp_path / f"{count}.db"), names(count))
        fleet.now_ns += 60 * SECOND
        fleet.send([record for ago_s in range(60, 0, -5) for record in fleet.bucket(ago_s, lost=9)])
        with counting(fleet.database) as counts, fleet.database.reading() as db:
            minute = Span(FIRST_NS, fleet.now_ns)
            assert len(figures.by_bucket(db, 2, minute, fleet.now_ns)) == 12
            assert figures.total(db, 2, minute, fleet.now_ns).lost == 12 * 9
        return counts["steps"]

    assert steps(100) <= steps(3) + 1


def test_histories_that_do_not_fit_in_a_round_take_turns_and_alert_exactly(db_url, monkeypatch):
    monkeypatch.setattr(evaluator, "NODES_AT_ONCE", 2)
    monkeypatch.setattr(evaluator, "MOST_CPU_S", 0)
    fleet = Fleet(Database(db_url), names(6))
    losing = Health(losing_s=9, loss_share=0.5)
    fleet.run(60, lambda: fleet.bucket(lost=50), health=losing)
    assert fleet.spans("loss") == [(0, None)] * 2
    fleet.run(10, lambda: fleet.bucket(lost=50), health=losing)
    assert fleet.spans("loss") == [(0, None)] * 6
    fleet.run(70, fleet.bucket)
    assert fleet.spans("loss") == [(0, 70)] * 6


def fill_log(database, hours, chance):
    """Give two nodes about ten alerts in each of so many hours, from 1 ns to half a day long."""
    changes = []
    for _ in range(10 * hours):
        since_ns = FIRST_NS + chance.randrange(-hours * HOUR, hours * HOUR) // 2
        ended_ns = since_ns + int(10 ** chance.uniform(0, 13.6)) if len(changes) > 3 else None
        alert = {"node": chance.choice([1, 2]), "kind": "loss", "text": "", "ended_ns": ended_ns}
        alert |= dict.fromkeys(["since_ns", "raised_ns", "known_ns"], since_ns)
        changes.append(log.Change("", alert | {"length_digits": None}, None))
    with database.writing() as db:
        log.save(db, changes, announce=False)
    return [change.alert for change in changes]


def test_the_log_lists_exactly_the_alerts_that_overlap_a_range(db_url):
    fleet, chance = Fleet(Database(db_url), names(2)), random.Random(2)
    every = fill_log(fleet.database, 40, chance)
    every.sort(key=lambda a: (a["ended_ns"] is not None, -a["since_ns"]))
    with fleet.database.reading() as db:
        for _ in range(60):
            edge = chance.choice(every)[chance.choice(["since_ns", "ended_ns"])] or FIRST_NS
            from_ns, among = edge + chance.randint(-1, 1), chance.choice([[], [], [2]])
            span = Span(from_ns, from_ns + int(10 ** chance.uniform(0, 14)))
            wanted = [
                a["id"]
                for a in every
                if a["since_ns"] < span.to_ns and (a["ended_ns"] or 2**62) >= from_ns
                if not among or a["node"] in among
            ]
            assert [alert["id"] for alert in log.listed(db, span, among)] == wanted
            assert log.ids(db, span, among, 7) == wanted[:7]


def test_the_work_of_the_routes_and_of_a_round_does_not_grow_with_the_log(tmp_path):
    def steps(hours):
        url, found = f"sqlite:///{tmp_path}/{hours}.db", {}
        fleet = Fleet(Database(url), names(2))
        fill_log(fleet.database, hours, random.Random(3))
        old = f"/api/v1/alerts/history?from_ns={FIRST_NS - HOUR}&to_ns={FIRST_NS}"
        with ThreadedCentral(url, lambda: fleet.now_ns) as central:
            for path in (
                "/",
                "/alerts?last=3600",
                "/api/v1/nodes",
                "/api/v1/alerts",
                "/metrics",
                old,
            ):
                with counting(central.database) as counts:
                    central.client.get(path).raise_for_status()
                found[path] = counts["steps"]
        fleet.now_ns += 1000 * HOUR
        with counting(fleet.database) as counts:
            fleet.run(10, lambda: fleet.bucket(lost=50))
        return found | {"rounds": counts["steps"]}

    short, long = steps(50), steps(1000)
    assert {path: n for path, n in long.items() if n > 2 * short[path] + 10} == {}


@pytest.mark.parametrize("waiting", [3, 9])
def test_a_long_queue_for_the_webhook_is_measured_without_being_read(db_url, monkeypatch, waiting):
    monkeypatch.setattr(log, "MAX_COUNTED", 5)
    with Database(db_url).writing() as db:
        db.execute(tables.alert_changes.insert(), [{"change": "{}"}] * (waiting + 2))
        db.execute(tables.alert_changes.delete().where(tables.alert_changes.c.id <= 2))
        assert log.undelivered(db) == waiting


def test_prometheus_reads_the_metrics_of_a_node_with_any_name(tmp_path):
    url, name = f"sqlite:///{tmp_path}/c.db", 'a"b\\n}\né'
    fleet = Fleet(Database(url))
    fleet.send(totals=Totals(produced=10**15, dropped={"snr": 2, "age": 3}, blind_seconds=1e-7))
    with fleet.database.writing() as db:
        db.execute(tables.nodes.update().values(name=name))
    with ThreadedCentral(url, lambda: fleet.now_ns) as central:
        families = list(text_string_to_metric_families(central.client.get("/metrics").text))
    found = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert found["coherer_node_frames", name, "produced"] == 10**15
    assert found["coherer_node_frames", name, "dropped"] == 5
    assert found["coherer_node_blind_seconds_total", name] == 1e-7
    assert {f.name: f.type for f in families}["coherer_node_messages"] == "counter"
