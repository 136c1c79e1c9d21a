import csv
import json
import time
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from coherer_central import maintenance
from coherer_central.fleet import node_state
from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.history.drops import drop_report, missions
from coherer_central.history.selection import Selection
from coherer_central.ingest.rows import Retention
from coherer_central.ingest.uploads import Arrival, store
from coherer_central.storage import tables, tiers
from coherer_central.storage.database import Database
from coherer_core.buckets import Span, floor
from coherer_core.errors import InputError
from coherer_core.records.kinds import Point, Positions, Targets
from coherer_core.records.totals import Totals
from coherer_core.uplink.status import Health, Radio, Status
from tests.support.servers import SECOND, Central, gap, report, upload

DAY = 86_400


def test_repeats_are_ignored_also_between_server_processes(central):
    token, records = central.add_node("north"), [report(60 + 5 * n, messages=1) for n in range(30)]
    with Central(central.db) as other, ThreadPoolExecutor(6) as pool:
        sendings = [
            (server, records[:count]) for count in range(1, 31) for server in (central, other)
        ]
        list(pool.map(lambda sending: sending[0].upload(token, *sending[1]), sendings))
    assert central.upload(token, *records[:3])["cursor"] == 30
    assert central.get("drops")["total"]["messages"] == 30


def test_the_ledger_is_the_sum_over_state_folders_and_an_old_upload_cannot_set_it_back(central):
    token = central.add_node("a/b")
    first = Totals(produced=10, decoded=3, dropped={"snr": 2}, pending=5, queue_peak_frames=9)
    second = Totals(
        produced=7, rejected=1, dropped={"snr": 4, "age": 1}, pending=1, queue_peak_frames=4
    )
    central.upload(token, life="z", number=9, status=Status(totals=first))
    central.upload(token, life="a", number=2, status=Status(totals=second))
    central.upload(token, life="z", number=8)
    ledger = central.get("nodes/a%2Fb/ledger")
    assert ledger["frames"] == {
        "produced": 17,
        "decoded": 3,
        "rejected": 1,
        "dropped": {"snr": 6, "age": 1},
        "unknown": 5,
        "pending": 1,
    }
    assert ledger["queue_peak_frames"] == 9


def test_the_drop_report_says_what_was_lost_by_range_node_and_mission(central):
    north, south, now_ns = (
        central.add_node("north"),
        central.add_node("south"),
        floor(time.time_ns(), 5),
    )
    lost = gap(100, mission="m", count=900, estimated_messages_lost=200, by_snr=[0, 800, 100])
    central.upload(
        north,
        *(report(5 * n, now_ns, messages=15, mission="m") for n in range(1, 121)),
        lost,
        gap(5000),
    )
    central.upload(south, report(messages=5), gap(kind="blind", count=4_800_000, blind_seconds=2))
    period = {"from_ns": now_ns - 600 * SECOND, "to_ns": now_ns}
    whole = central.get("drops", **period)
    assert [
        (row["node"], round(row["coverage"], 2), row["resolution_s"]) for row in whole["nodes"]
    ] == [
        ("north", 1, 5),
        ("south", 0.01, 5),
    ]
    assert (whole["by_snr"][:3], "blind for 2 s" in whole["sentence"]) == ([0, 800, 100], True)
    central.add_node("west")
    coverage = "1 node covered only part of the period. 1 node covered none of the period."
    assert central.get("drops", **period)["sentence"].endswith(coverage)
    assert central.get("drops", mission="m", **period)["sentence"] == (
        "About 200 messages were lost (10.0% of all), in 900 frames, "
        "because the decoder fell behind and dropped the least valuable frames. "
        "The 95% interval of the loss is 172 to 350."
    )
    assert central.get("drops", node="south", **period)["sentence"].startswith(
        "No frame was dropped"
    )
    assert central.get("drops", from_ns=0)["total"]["dropped"] == 910
    assert [g["count"] for g in central.gaps("north", limit=1)] == [900, 10]
    assert (central.gaps("south"), len(central.gaps("south", kind="blind"))) == ([], 1)
    for unit in (1, 10**3, 10**6):
        answer = central.client.get("/api/v1/drops", params={"from_ns": int(time.time() * unit)})
        assert (answer.status_code, "nanoseconds" in answer.text) == (400, True)


def test_a_record_that_spans_edges_is_shared_out_alike_in_every_view_and_marked(central):
    token, now_ns = central.add_node("north"), floor(time.time_ns())
    central.upload(token, gap(97, now_ns, span_s=20, count=1000, estimated_messages_lost=2000))
    parts = []
    for from_s, to_s in ((200, 90), (90, 85), (85, 0)):
        span = {"from_ns": now_ns - from_s * SECOND, "to_ns": now_ns - to_s * SECOND}
        told = central.get("drops", **span)
        parts.append(dropped := told["total"]["dropped"])
        assert told["approximate"]
        assert told["total"]["estimated_messages_lost"] == pytest.approx(2 * dropped)
        assert sum(part["count"] for part in central.gaps("north", **span)) == dropped
        for table, column in (("gaps", "count"), ("reports", "dropped")):
            lines = central.client.get(f"/api/v1/export/{table}.csv", params=span).text.splitlines()
            assert sum(int(row[column]) for row in csv.DictReader(lines)) == dropped
    assert parts == [349, 250, 401]


def test_a_chart_s_buckets_keep_the_peaks_and_csv_has_the_rows_as_text(central):
    token, now_ns = central.add_node("=1+1"), time.time_ns()
    for first in range(0, 2400, 800):
        records = [
            report(5 * n + 10, now_ns, messages=1, depth_frames=999 * (n == 77), mission="@m")
            for n in range(first, first + 800)
        ]
        central.upload(token, *records, first=first + 1)
    buckets = central.get("nodes/=1+1/series", from_ns=now_ns - DAY * SECOND)["buckets"]
    assert (
        len(buckets) < 100,
        max(b["depth_frames"] for b in buckets),
        sum(b["messages"] for b in buckets),
    ) == (True, 999, 2400)
    rows = list(
        csv.DictReader(central.client.get("/api/v1/export/reports.csv?from_ns=0").text.splitlines())
    )
    assert (len(rows), {(row["node"], row["mission"]) for row in rows}) == (
        2400,
        {("'=1+1", "'@m")},
    )


def test_a_track_marks_its_gaps_and_its_thinned_stretches(central):
    token, now_ns = central.add_node("north"), floor(time.time_ns(), 10)
    track = [
        Point(now_ns // 10**6 - 1000 * ago_s, 47 + ago_s / 1e4, 8)
        for ago_s in (900, 898, 890, 830, 600, 400, 100)
    ]
    span = {"from_ns": now_ns - 900 * SECOND, "to_ns": now_ns}
    first = span | {"to_ns": now_ns - 895 * SECOND}
    central.upload(
        token,
        *(report(ago_s, now_ns) for ago_s in range(900, 300, -5)),
        Positions(protocol="modes", tracks={"abcdef": track}, **span),
        Targets(protocol="modes", tallies={"abcdef": (50, 4)}, names={"abcdef": "KLM1"}, **first),
        gap(
            880,
            now_ns,
            span_s=40,
            kind="outbox",
            policy="thinned",
            frame_class="positions",
            resolution_s=120,
        ),
        gap(700, now_ns, estimated_messages_lost=40),
        gap(500, now_ns, estimated_messages_lost=0.1),
    )
    target = central.get("targets/ABCDEF")
    assert [point["since_last"] for point in target["track"]] == [
        "",
        "",
        "thinned",
        "possibly lost",
        "silent",
        "uncovered",
    ]
    assert (target["name"], target["nodes"]) == (
        "KLM1",
        [{"node": "north", "messages": 50, "frames_dropped_at_least": 4, "messages_lost": 4}],
    )


def test_old_history_shrinks_and_its_totals_stay_exact(db_url):
    database, now_ns, retention = Database(db_url), time.time_ns(), Retention()
    token = issue_token(database, "north", for_node=True)
    records = [
        make(170 * n, now_ns)
        for n in range(1, 400)
        for make in (gap, lambda *a: report(*a, messages=3))
    ]
    records.append(
        Positions(from_ns=now_ns, to_ns=now_ns, tracks={"a": [Point(now_ns // 10**6, 1, 1)]})
    )
    store(database, [Arrival(token_hash_of(token), upload(*records))], retention, now_ns)
    sizes = []
    for days in (0, 4, 8, 500):
        later_ns = now_ns + days * DAY * SECOND
        while maintenance.prune(database, retention, later_ns):
            pass
        with database.reading() as db:
            total = drop_report(db, Selection(Span(0, later_ns), later_ns))["total"]
            counted = sum(
                json.loads(record)["count"]
                for record in db.scalars(sa.select(tables.gaps.c.record))
            )
            kept = (tables.reports, tables.losses, tables.gaps, tables.positions, tables.tracks)
            sizes.append(
                sum(db.scalar(sa.select(sa.func.count()).select_from(table)) for table in kept)
            )
        assert (total["messages"], total["dropped"], counted) == (3 * 399, 3990, 3990)
    assert sizes == sorted(set(sizes), reverse=True)
    assert sizes[-1] <= 6


@given(st.integers(0, 500 * DAY), st.integers(1, 500 * DAY), st.sampled_from(list(tiers.KEPT_S)))
def test_runs_cover_a_range_once_from_tiers_that_still_hold_it(ago_s, length_s, coarsest_s):
    now_ns = 1_800_000_123 * SECOND
    from_ns = now_ns - ago_s * SECOND
    snapped = tiers.snap(Span(from_ns, from_ns + length_s * SECOND), now_ns)
    runs = tiers.runs(snapped, now_ns, coarsest_s)
    assert snapped.from_ns <= from_ns < from_ns + length_s * SECOND <= snapped.to_ns
    assert [snapped.from_ns, *(run.to_ns for run in runs)] == [
        *(run.from_ns for run in runs),
        snapped.to_ns,
    ]
    for run in runs:
        assert run.tier_s == 3600 or run.from_ns >= tiers.horizon(run.tier_s, now_ns)


@pytest.mark.parametrize(
    ("health", "unseen_s", "condition"),
    [
        (Health(), 31, "unreachable"),
        (Health(no_samples_s=9), 0, "deaf"),
        (Health(radio=Radio(-200, 0, True), no_messages_s=20), 0, "deaf"),
        (Health(radio=Radio(-3, 0.5, False), no_messages_s=20), 0, "deaf"),
        (Health(radio=Radio(-28, 0, False), no_messages_s=20), 0, "quiet sky"),
        (Health(losing_s=3, loss_share=0.2), 0, "losing messages"),
        (Health(spill_growing_s=9), 0, "falling behind"),
        (Health(loss_share=0.001), 0, "healthy"),
    ],
)
def test_each_condition_is_diagnosed_from_its_own_signs(health, unseen_s, condition):
    assert node_state.diagnose(Status(health=health), unseen_s)[0] == condition


def test_a_state_folder_that_comes_back_after_a_stand_in_is_the_present_one_again(central):
    token = central.add_node("north")
    central.upload(token, life="folder")
    central.upload(token, life="stand-in", status=Status(stopped=True))
    central.upload(token, life="folder", number=2)
    assert [node["condition"] for node in central.get("nodes")["nodes"]] == ["healthy"]


def test_a_stream_and_a_node_never_share_a_name(central):
    north, status = central.add_node("north"), Status(totals=Totals(produced=1, pending=1))
    with pytest.raises(InputError, match="a colon marks a stream"):
        central.add_node("north:own")
    body = msgspec.structs.replace(upload(status=status), stream="own")
    assert central.post(north, msgspec.json.encode(body), "identity").status_code == 200
    assert central.get("nodes/north:own/ledger")["frames"]["produced"] == 1
    with pytest.raises(InputError, match="stream of another node"):
        central.add_node("north:own")


def test_a_node_is_found_while_its_first_stream_reports(db_url):
    database, now_ns = Database(db_url), time.time_ns()
    token = token_hash_of(issue_token(database, "north", True))
    first = Arrival(token, msgspec.structs.replace(upload(), stream="air"))

    def report_meanwhile(_db, _cursor, statement, *_):
        if "starts.status" in statement:
            store(database, [first], Retention(), now_ns)

    with database.reading() as db:
        sa.event.listen(db, "before_cursor_execute", report_meanwhile)
        assert node_state.named(db, "north", now_ns).reason.startswith("north:air: ")
    database.engine.dispose()


@pytest.mark.parametrize(
    ("typed", "mission", "lost", "others"),
    [(None, None, 7, []), ("NIGHT ", "Night", 3, ["east", "west"]), ("x", "x", 0, None)],
)
def test_a_typed_mission_finds_its_loss_and_the_nodes_not_on_it(
    db_url, typed, mission, lost, others
):
    # Each gap lies in one bucket, so that its estimate is not shared out and summed with rounding.
    database, now_ns = Database(db_url), time.time_ns() // (5 * SECOND) * 5 * SECOND
    flown = {"north": {"Night": 1, "day": 4}, "south": {"Night": 2}, "west": {"": 0}, "east": {}}
    for name, losses in flown.items():
        records = [report(60, now_ns, mission=m, messages=5, produced=30) for m in losses]
        records += [gap(60, now_ns, m, estimated_messages_lost=n) for m, n in losses.items()]
        arrival = Arrival(token_hash_of(issue_token(database, name, True)), upload(*records))
        store(database, [arrival], Retention(), now_ns)
    span = Span(now_ns - 600 * SECOND, now_ns)
    with database.reading() as db:
        known = [row["mission"] for row in missions(db, Selection(span, now_ns))]
        chosen = Selection(span, now_ns, mission=typed).spelt_as_in(known)
        found = drop_report(db, chosen)
    assert (chosen.mission, found["total"]["estimated_messages_lost"]) == (mission, lost)
    assert found["other_nodes"] == (sorted(flown) if others is None else others)
