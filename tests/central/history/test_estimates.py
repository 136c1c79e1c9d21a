"""Each kind of loss, with its interval, in every view. The figures are known by construction."""

import csv
import io
import re

import pyarrow.parquet as pq
import pytest

from coherer_central import maintenance
from coherer_central.alerts import log
from coherer_central.alerts.evaluator import Evaluator
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.history.drops import drop_report
from coherer_central.history.selection import Selection
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage import backup
from coherer_central.storage.database import Database
from coherer_core.buckets import Span, floor
from coherer_core.records.interval import loss_interval
from coherer_core.records.kinds import Targets
from coherer_core.uplink.status import Status
from tests.support.servers import SECOND, gap, report, upload
from tests.support.threaded import ThreadedCentral

NOW_NS = floor(1_800_000_000 * SECOND, 3600)
LOST, INTERVAL = "estimated_messages_lost", "estimated_messages_lost_interval"
FORGONE = "estimated_messages_forgone"


def dropped(lost, variance=100.0, count=10, policy="decimate", ago_s=60, **fields):
    own = {"count": count, "policy": policy, LOST: lost, "loss_variance": variance}
    return gap(ago_s, NOW_NS, **own, **fields)


def unsearched(lost, **fields):
    return dropped(lost, count=0, policy="effort", **fields)


def blind(policy, lost=0.0, variance=None, span_s=2, **fields):
    own = {"kind": "blind", "frame_class": "", "span_s": span_s, "blind_seconds": span_s}
    return dropped(lost, variance, 2_400_000 * span_s, policy, **own, **fields)


def heard(messages, ago_s=60, **fields):
    return report(ago_s, NOW_NS, messages=messages, **fields)


def holding(url, *records):
    database = Database(url)
    arrival = Arrival(token_hash_of(issue_token(database, "north", True, NOW_NS)), upload(*records))
    store(database, [arrival], Retention(), NOW_NS)
    return database


def report_of(database, span, now_ns=NOW_NS):
    with database.reading() as db:
        return drop_report(db, Selection(span, now_ns))


@pytest.fixture
def central(db_url):
    with ThreadedCentral(db_url, lambda: NOW_NS) as server:
        yield server


def limits(*arguments):
    return "{:,} to {:,}".format(*loss_interval(*arguments))


@pytest.mark.parametrize(
    ("records", "sentence"),
    [
        (
            [dropped(200, policy="memory")],
            "About 200 messages were lost (20.0% of all), in 10 frames, because the DSP stage shed "
            f"a channel at its memory limit. The 95% interval of the loss is {limits(200, 100)}.",
        ),
        (
            [unsearched(200)],
            "About 200 messages were lost (20.0% of all), because there was too little CPU to "
            "search and correct at the chosen effort. The 95% interval of the loss is "
            f"{limits(200, 100)}. No frame was dropped.",
        ),
        (
            [unsearched(80), dropped(60), dropped(60, frame_class="position")],
            "About 200 messages were lost (20.0% of all), mostly because the decoder fell behind "
            "and dropped the most redundant frames. The 95% interval of the loss is "
            f"{limits(200, 300)}. The 20 frames dropped held about 120 messages.",
        ),
        (
            [blind("overrun", 200, 50)],
            "About 200 messages were lost (20.0% of all), because the DSP stage fell behind and "
            f"discarded samples. The 95% interval of the loss is {limits(200, 50)}. No frame was "
            "dropped. Radios were blind for 2 s, and the estimate includes what was sent then.",
        ),
        (
            [blind("overrun")],
            "No frame was dropped, and 800 messages were heard. Radios were blind for 2 s, and "
            "what was sent then is not counted.",
        ),
        (
            [blind("overrun", 0, 0), blind("radio", span_s=3)],
            "No frame was dropped, and 800 messages were heard. Radios were blind for 5 s: the "
            "estimate includes what was sent in 2 s of that, but not in the other 3 s.",
        ),
        (
            [dropped(0.1, 0.1), unsearched(0.2, variance=0.9)],
            "Probably no message was lost: 10 frames of noise went because the decoder fell behind "
            "and dropped the most redundant frames. The 95% interval of the loss is 0 to 5.",
        ),
        (
            [heard(0, seconds=0, listening_s=0, **{FORGONE: 200})],
            "No frame was dropped, and 800 messages were heard. The automatic effort gave up about "
            "200 messages (20.0% of what the effort max would hear), which is not counted as a "
            "loss.",
        ),
    ],
)
def test_the_sentence_is_true_of_each_kind_of_loss(tmp_path, records, sentence):
    database = holding(f"sqlite:///{tmp_path}/c.db", heard(800), *records)
    assert report_of(database, heard(0).span)["sentence"] == sentence


MIXED = [
    heard(1000, **{FORGONE: 70.5}),
    dropped(300, 900),
    dropped(100, None, policy="snr"),
    unsearched(50),
    blind("overrun", 40, 44),
    blind("radio"),
]
WANTED = {LOST: 490, INTERVAL: list(loss_interval(490, 1044, 100)), FORGONE: 70.5, "dropped": 20}


def figures(row):
    return {name: row[name] for name in WANTED}


def test_every_view_has_the_same_estimate_interval_and_forgone_messages(central):
    central.upload(central.add_node("north"), *MIXED)
    told, series = central.get("drops"), central.get("nodes/north/series")
    rows = [told["total"], *told["nodes"], series["total"], *series["buckets"]]
    assert list(map(figures, rows + central.get("missions")["missions"])) == [WANTED] * 5
    assert [(row["policy"], row["count"], row[LOST]) for row in told["causes"]] == [
        ("decimate", 10, 300), ("snr", 10, 100), ("effort", 0, 50), ("overrun", 0, 40),
    ]  # fmt: skip
    assert {row["policy"]: row["estimated_blind_s"] for row in told["blind"]} == {
        "overrun": 2,
        "radio": 0,
    }

    def exported(table):
        path = f"/api/v1/export/{table}"
        yield list(csv.DictReader(central.client.get(f"{path}.csv").text.splitlines()))
        yield pq.read_table(io.BytesIO(central.client.get(f"{path}.parquet").content)).to_pylist()

    for (row,) in exported("reports"):
        found = [float(row[name]) for name in (LOST, f"{LOST}_low", f"{LOST}_high", FORGONE)]
        assert found == [490, *WANTED[INTERVAL], 70.5]
    for rows in exported("gaps"):
        assert [float(row["loss_variance"] or -1) for row in rows] == [900, -1, 100, 44, -1]
    for path in ("/drops", "/nodes/north"):
        page = central.client.get(path).text
        assert page.count(limits(490, 1044, 100)) > 1
        assert re.search("(?i)forgone by auto", page)


def test_the_figures_outlast_a_backup_and_the_folding_of_old_history(db_url, tmp_path):
    backup.back_up(holding(f"sqlite:///{tmp_path}/first.db", *MIXED), tmp_path / "backup")
    backup.restore(tmp_path / "backup", database := Database(db_url))
    for days in (0, 4, 500):
        now_ns = NOW_NS + days * 86_400 * SECOND
        maintenance.prune(database, Retention(), now_ns)
        assert figures(report_of(database, Span(0, now_ns), now_ns)["total"]) == WANTED


@pytest.mark.parametrize(
    ("each_bucket", "texts"),
    [
        (lambda ago_s: [heard(50, ago_s, **{FORGONE: 50})], []),
        (
            lambda ago_s: [unsearched(25, variance=10, ago_s=ago_s), heard(75, ago_s)],
            ["The node lost about 25% of its messages over 60 s: about 300 messages "
             f"({limits(300, 120)})."],
        ),
        (
            lambda ago_s: [blind("overrun", 40, 10, ago_s=ago_s), heard(60, ago_s, listening_s=3)],
            ["The node lost about 40% of its messages over 60 s: about 480 messages "
             f"({limits(480, 120)})."],
        ),
        (
            lambda ago_s: [blind("overrun", ago_s=ago_s), heard(60, ago_s, listening_s=3)],
            ["The node lost about 40% of its messages over 60 s: 24 s of samples."],
        ),
        (
            lambda ago_s: [blind("overrun", 0, 0, 5, ago_s=ago_s), heard(0, ago_s, listening_s=0)],
            ["The node lost about 100% of its messages over 60 s: 60 s of samples."],
        ),
    ],
)  # fmt: skip
def test_an_alert_counts_each_loss_once_and_forgone_messages_never(tmp_path, each_bucket, texts):
    database = Database(f"sqlite:///{tmp_path}/c.db")
    records = [record for ago_s in range(60, 0, -5) for record in each_bucket(ago_s)]
    sent = upload(*records, status=Status(at_ns=NOW_NS))
    store(
        database,
        [Arrival(token_hash_of(issue_token(database, "n", True, NOW_NS)), sent)],
        Retention(),
        NOW_NS,
    )
    Evaluator(database, 60, True, NOW_NS).evaluate(NOW_NS)
    with database.reading() as db:
        assert [alert["text"] for alert in log.listed(db)] == texts


def a_pass():
    """A satellite is heard between an effort's loss, an overrun, and two dropped frames."""

    def tally(ago_s, messages, frames=0, **fields):
        span = heard(0, ago_s).span._asdict()
        return Targets(**span, protocol="satellite", tallies={"SAT": (messages, frames)}, **fields)

    return [
        *(heard(0, ago_s) for ago_s in range(60, 25, -5)),
        *(tally(ago_s, 4) for ago_s in (60, 50, 40, 30)),
        unsearched(3, ago_s=55),
        blind("overrun", 2, 2, ago_s=45),
        dropped(263, count=2, ago_s=35),
        tally(35, 0, 2, messages_lost={"SAT": 263.0}),
    ]


def test_a_target_and_its_pass_lose_messages_and_not_frames(central):
    central.upload(central.add_node("north"), *a_pass())
    period = {"from_ns": NOW_NS - 60 * SECOND, "to_ns": NOW_NS - 25 * SECOND}
    told = central.get("targets/SAT", **period)
    holes = [stretch for stretch in told["timeline"] if stretch["state"] != "heard"]
    assert [(hole["state"], hole[LOST]) for hole in holes] == [
        ("possibly lost", 0),
        ("blind", 0),
        ("lost", 263),
    ]
    assert ("too little CPU" in holes[0]["cause"], told["node_messages_missed"]) == (True, 5)
    (station,) = central.get("passes")["passes"][0]["stations"]
    for row in (*told["nodes"], *central.get("targets")["targets"], station):
        assert (row["frames_dropped_at_least"], row["messages_lost"]) == (2, 263)
    assert station["node_messages_missed"] == 5
    for path in ("/targets", "/targets/SAT", "/passes", "/passes/SAT"):
        assert re.search("(>|about )263<", central.client.get(path).text), path


@pytest.mark.parametrize(
    ("lost", "words"),
    [((6, 2, 2), ", mostly because"), ((4, 3, 3), "several reasons, chiefly because")],
)
def test_a_cause_is_called_most_of_the_loss_only_if_it_is_over_half(tmp_path, lost, words):
    gaps = [
        gap(60, NOW_NS, policy=policy, estimated_messages_lost=messages)
        for policy, messages in zip(("snr", "age", "link"), lost, strict=True)
    ]
    with holding(f"sqlite:///{tmp_path}/central.db", *gaps).reading() as db:
        sentence = drop_report(db, Selection(Span(0, NOW_NS), NOW_NS))["sentence"]
    assert f"{words} the decoder fell behind" in sentence
