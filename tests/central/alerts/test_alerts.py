"""Alerts and their webhook. The fleet simulation checks their times through days of trouble."""

import contextlib
import http.server
import itertools
import json
import threading
import time

import pytest

from coherer_central.alerts import log
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.alerts.webhook import deliver_changes
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage.database import Database
from coherer_core.buckets import Span
from coherer_core.uplink.status import Backlog, Health, Status
from tests.support.running import refusal, until
from tests.support.servers import SECOND, Central, gap, report, upload

FIRST_NS = 1_800_000_000 * SECOND


@contextlib.contextmanager
def webhook(failures):
    heard, answers = [], [500] * failures

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"]
            heard.extend(() if answers else alerts)
            self.send_response(answers.pop() if answers else 204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{hook.server_port}", heard
        hook.shutdown()


def play(database, shares):
    """A node loses so many of 100 messages in each bucket. Central restarts before each round."""
    token = token_hash_of(issue_token(database, "north", True, FIRST_NS))
    for n, lost in enumerate(shares):
        now_ns = FIRST_NS + 5 * (n + 1) * SECOND
        records = [
            *[gap(5, now_ns, count=100, estimated_messages_lost=lost)] * bool(lost),
            report(5, now_ns, messages=100 - round(lost)),
        ]
        sent = upload(*records, first=2 * n + 1 + (not lost), number=n, status=Status(at_ns=now_ns))
        store(database, [Arrival(token, sent)], Retention(), now_ns)
        Evaluator(database, 60, True, now_ns).evaluate(now_ns)
    with database.reading() as db:
        return log.listed(db, Span(0, 2**62))[::-1]


@pytest.mark.parametrize(
    ("shares", "buckets"),
    [
        ([35, 35, 14, 0] * 6 + [0] * 12, [(0, 23)]),
        ([35] * 11 + [0] * 20, []),
        ([0.8] * 40, []),
        ([2] * 12 + [0.8, 1.2] * 15 + [0.3] * 12, [(0, 40)]),  # near the limit, it does not flap
        ([50] * 12 + [0] * 11 + [50] * 2, [(0, None)]),
        ([50] * 12 + [0] * 12 + [50] * 12, [(0, 12), (24, None)]),
    ],
)
def test_a_loss_is_judged_over_a_window_with_hysteresis(tmp_path, shares, buckets):
    def bucket(at_ns):
        return at_ns and (at_ns - FIRST_NS) // (5 * SECOND)

    found = play(Database(f"sqlite:///{tmp_path}/c.db"), shares)
    assert [(bucket(alert["since_ns"]), bucket(alert["ended_ns"])) for alert in found] == buckets


def test_a_webhook_that_was_away_gets_every_change_in_order_with_the_whole_loss(db_url):
    database = Database(db_url)
    play(database, [90] * 6 + [10] * 6 + [0] * 12 + [20] * 12)
    with webhook(failures=2) as (url, heard):
        for _ in range(4):
            deliver_changes(database, url)
    assert [(alert["state"], alert["estimated_messages_lost"]) for alert in heard] == [
        ("firing", 600),
        ("resolved", 600),
        ("firing", 240),
    ]
    assert heard[1]["text"] == (
        "The node lost about 50% of its messages over 60 s: about 600 messages (516 to 1,046)."
    )


@pytest.mark.parametrize("url", ["hook", "ftp://a/", "http://", "http://[::1", "http://a..b/"])
def test_a_malformed_webhook_is_refused_at_the_start(tmp_path, url):
    flags = "--db", f"sqlite:///{tmp_path}/c.db", "--webhook", url
    assert "--webhook is not a URL" in refusal("central", "serve", *flags)


def test_two_servers_send_each_change_once_though_the_webhook_fails_at_first(db_url):
    with webhook(failures=1) as (url, heard):
        flags = "--webhook", url, "--alert-after", 1
        with Central(db_url, *flags) as central, Central(db_url, *flags):
            busy, deaf = (central.add_node(name) for name in ("busy", "deaf"))
            health = Health(losing_s=9, spill_growing_s=9)
            central.upload(busy, status=Status(health=health, outbox=Backlog(oldest_s=9)))
            central.upload(deaf, status=Status(health=Health(no_samples_s=9, no_messages_s=9)))
            gone = issue_token(central.database, "gone", True, time.time_ns() - 99 * SECOND)
            until(lambda: len(heard) >= 4)
            assert "coherer_central_alerts 4.0" in central.client.get("/metrics").text
            central.upload(gone)
            until(lambda: len(heard) >= 5)
    assert sorted((alert["node"], alert["kind"], alert["state"]) for alert in heard) == [
        ("busy", "loss", "firing"),
        ("busy", "spill", "firing"),
        ("deaf", "deafness", "firing"),
        ("gone", "silence", "firing"),
        ("gone", "silence", "resolved"),
    ]


def test_an_outbox_raises_an_alert_only_if_it_stays_behind(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/c.db")
    token, evaluator = (
        token_hash_of(issue_token(database, "north", True, FIRST_NS)),
        Evaluator(database, 60, False, 0),
    )
    firing = []
    for n in range(14):
        now_ns = FIRST_NS + 5 * n * SECOND
        sent = upload(number=n, status=Status(at_ns=now_ns, outbox=Backlog(oldest_s=9000)))
        store(database, [Arrival(token, sent)], Retention(), now_ns)
        evaluator.evaluate(now_ns)
        with database.reading() as db:
            firing.append([alert["kind"] for alert in log.listed(db)])
    assert firing == [[]] * 12 + [["outbox"]] * 2


@pytest.mark.parametrize(("steps_s", "silent"), [((15, 15, 15), 3), ((1, 43, 1), 0)])
def test_a_long_round_is_taken_for_centrals_absence_only_if_it_stalled(
    tmp_path, monkeypatch, steps_s, silent
):
    monkeypatch.setattr("coherer_central.alerts.evaluator.NODES_AT_ONCE", 1)
    database = Database(f"sqlite:///{tmp_path}/c.db")
    readings = itertools.accumulate((0, *steps_s, 0, 0, 0, 0))
    evaluator = Evaluator(database, 30, False, FIRST_NS, lambda: next(readings) * SECOND)
    for name in "abc":
        token = token_hash_of(issue_token(database, name, True, FIRST_NS))
        store(database, [Arrival(token, upload(status=Status()))], Retention(), FIRST_NS)
    for after_s in (1, 51):
        evaluator.evaluate(FIRST_NS + after_s * SECOND)
    with database.reading() as db:
        assert [alert["kind"] for alert in log.listed(db)] == ["silence"] * silent
