"""The work of an upload is counted before it starts, and no node can hold up the others."""

import asyncio
import gzip
import itertools
import random

import msgspec
import pytest
import sqlalchemy as sa

from coherer_central.fleet.access import issue_token, token_hash_of
from coherer_central.ingest import admission, bodies, costs, writer
from coherer_central.ingest.rows import Retention, Rows
from coherer_central.ingest.uploads import Arrival
from coherer_central.storage import tables
from coherer_central.storage.database import Database
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import (
    Event,
    GapRecord,
    Point,
    Positions,
    RawMessages,
    Reception,
    Report,
    Targets,
)
from coherer_core.records.totals import Totals
from coherer_core.uplink.exchange import MAX_DECODER_HISTORY, DecoderStart
from coherer_core.uplink.status import Status
from coherer_node.config import settings
from coherer_node.outbox.rows import RecordBatch
from coherer_node.outbox.to_central import ToCentral
from coherer_node.outbox.uploader import Uploader
from coherer_node.system.clocks import Clocks
from tests.support.servers import SECOND, report, upload
from tests.support.threaded import ThreadedCentral

NOW_NS = 1_800_000_000 * SECOND
HOUR = 3600 * SECOND
ALWAYS = {"from_ns": 0, "to_ns": 2**62}


def tallies(targets, from_ns, to_ns):
    counts = {f"{n:06x}": (1000, 7) for n in range(targets)}
    return Targets(from_ns=from_ns, to_ns=to_ns, protocol="modes", tallies=counts)


def any_records(chance):
    """Return a record of each kind, over a span of any age and length."""
    from_ns = NOW_NS + chance.choice([-1, -1, -1, 1]) * int(10 ** chance.uniform(8, 18.4))
    from_ns -= from_ns % chance.choice([1, 5 * SECOND, HOUR])
    to_ns = from_ns + chance.choice([0, 5 * SECOND, int(10 ** chance.uniform(8, 14))])
    span, times_ns = {"from_ns": from_ns, "to_ns": to_ns}, [from_ns, to_ns, to_ns + 20 * SECOND]
    kind, policy = chance.choice([("frames", "snr"), ("blind", "down"), ("outbox", "refused")])
    return [
        Report(**span, seconds=5.0),
        GapRecord.of(Gap(**span, kind=kind, policy=policy, count=9)),
        tallies(chance.choice([1, 40]), **span),
        Positions(**span, tracks={"a": [Point(at_ns // 10**6, 1, 2) for at_ns in times_ns]}),
        RawMessages(**span, messages=[(1, "aa")], receptions=[Reception("a", 1, 1, 1, False)]),
        Event(**span, target="a", text="fire"),
    ]


def test_no_record_writes_more_rows_than_were_counted_for_it():
    chance = random.Random(1)
    for record in (record for _ in range(60) for record in any_records(chance)):
        rows = Rows(Retention(), NOW_NS)
        rows.add(1, record)
        made = sum(map(len, rows.by_table.values()))
        assert made <= costs.record_rows(record, 10, NOW_NS), record


def test_a_gap_record_can_stand_in_for_a_record_of_any_span():
    widest = Report(from_ns=-(2**62), to_ns=2**62, seconds=1.0)
    for record in (widest, widest.lost("refused")):
        assert costs.record_rows(record, 10, NOW_NS) <= costs.MAX_RECORD_ROWS


@pytest.fixture
def server(tmp_path):
    with ThreadedCentral(f"sqlite:///{tmp_path}/central.db", lambda: NOW_NS) as server:
        yield server


def count_rows(server, table):
    with server.database.reading() as db:
        return db.scalar(sa.select(sa.func.count()).select_from(table))


def test_an_hour_of_tallies_of_2000_targets_keeps_its_totals_in_few_rows(db_url):
    with ThreadedCentral(db_url, lambda: NOW_NS) as server:
        record = tallies(2000, NOW_NS - HOUR, NOW_NS)
        assert server.upload(server.add_node("north"), record)["cursor"] == 1
        assert count_rows(server, tables.tallies) == 2 * 2000
        listed = server.get("targets", from_ns=NOW_NS - HOUR, to_ns=NOW_NS)["targets"]
        assert {(each["messages"], each["frames_dropped_at_least"]) for each in listed} == {
            (1000, 7)
        }
        (gap,) = server.gaps("north", kind="outbox")
        assert (gap["policy"], gap["class"], gap["resolution_s"]) == ("collapsed", "targets", 3600)


def deliver(server, records):
    """Send records through a node's real uploader, and return the rows of each transaction."""
    to_central = ToCentral(settings.Central(url=server.url, token=server.add_node("north")))
    counts, sent = [0], upload(*records)

    def transport(each):
        ack = to_central(each)
        counts.append(count_rows(server, tables.tallies) + count_rows(server, tables.reports))
        return ack

    uploader = Uploader("central", transport, None, Clocks())
    uploader.decoder_history = sent.decoder_history
    raw = [(seq, msgspec.Raw(msgspec.json.encode(record))) for seq, record in sent.records]
    uploader.post(sent.snapshot, RecordBatch(sent.writer, 0, raw))
    while uploader.deliver():
        pass
    assert (uploader.uplink.trouble, uploader.receipt().cursor) == ("", len(records))
    return [after - before for before, after in itertools.pairwise(counts)]


def test_a_backlog_of_merged_records_arrives_whole_in_transactions_within_the_budget(server):
    minutes = range(NOW_NS - HOUR // 2, NOW_NS, 60 * SECOND)
    records = [tallies(100, at_ns, at_ns + 60 * SECOND) for at_ns in minutes]
    records.append(Report(from_ns=NOW_NS - 24 * HOUR, to_ns=NOW_NS, messages=12_345, seconds=9e4))
    written = deliver(server, records)
    assert max(written) <= costs.BUDGET_ROWS < sum(written) / 4
    assert server.get("drops", **ALWAYS)["total"]["messages"] == 12_345
    assert [each["messages"] for each in server.get("targets", **ALWAYS)["targets"]] == [
        30_000
    ] * 100
    assert server.gaps("north", kind="outbox") == []


def test_a_record_past_the_limit_becomes_a_loss_and_the_rest_arrive(server, caplog):
    at_ns, count = NOW_NS - HOUR, costs.MAX_RECORD_ROWS + 1
    huge = RawMessages(from_ns=at_ns, to_ns=at_ns, messages=[(at_ns, "")] * count)
    deliver(server, [report(now_ns=NOW_NS, messages=3), huge, report(now_ns=NOW_NS, messages=4)])
    assert "record 2 would write 50,001 rows" in caplog.text
    (gap,) = server.gaps("north", kind="outbox")
    assert (gap["policy"], gap["class"], gap["count"]) == ("refused", "raw", count)
    assert server.get("drops")["total"]["messages"] == 7


def many_keys():
    return Totals(dropped={f"reason {n}": 1 for n in range(20_000)})


def with_history(*history):
    sent = upload(life=history[-1].id)
    sent.decoder_history = list(history)
    return msgspec.json.encode(sent)


@pytest.mark.parametrize(
    ("make_body", "status", "cause"),
    [
        (lambda: b" " * (17 << 20), 413, "once decompressed"),
        (lambda: b'{"other":[' + b"0," * bodies.MAX_VALUES + b"0,0]}", 413, "values"),
        (lambda: b'{"other":' + b"[" * 10**6, 400, "not an upload"),
        (lambda: msgspec.json.encode(upload(status=Status(totals=many_keys()))), 413, "`present`"),
        (lambda: with_history(DecoderStart(id="a", totals_found=many_keys())), 413, "`lineage`"),
    ],
)
def test_a_body_that_is_small_only_when_compressed_is_refused(server, make_body, status, cause):
    answer = server.post(server.add_node("north"), gzip.compress(make_body(), 1))
    assert (answer.status_code, cause in answer.text) == (status, True)
    assert count_rows(server, tables.starts) == 0


def test_the_longest_decoder_history_of_a_busy_node_is_taken(server):
    reasons = dict.fromkeys(("snr", "age", "link", "shutdown", "throttle", "decimate"), 10**9)
    classes = "position", "velocity", "identity", "emergency", "watched", "other"
    totals = Totals(
        dropped=reasons,
        decoded_by_class=dict.fromkeys(classes, 10**9),
        dropped_by_class=dict.fromkeys(classes, reasons),
    )
    history = [
        DecoderStart(id=f"p{n}", number=n, totals_found=totals, totals_recovered=totals)
        for n in range(MAX_DECODER_HISTORY)
    ]
    assert server.post(server.add_node("north"), with_history(*history), "").status_code == 200
    assert count_rows(server, tables.starts) == MAX_DECODER_HISTORY


def test_a_light_upload_waits_for_one_heavy_transaction_at_most(tmp_path, monkeypatch):
    database, groups, store = Database(tmp_path / "central.db"), [], writer.store
    names = [f"heavy{n}" for n in range(4)] + ["light0", "light1"]
    arrivals = {
        name: Arrival(token_hash_of(issue_token(database, name, True)), upload(life=name))
        for name in names
    }

    def note_group(database, group, *more):
        groups.append([arrival.upload.writer for arrival in group])
        return store(database, group, *more)

    async def send():
        queue = writer.Writer(database, Retention(), lambda: NOW_NS)
        heavy = [
            asyncio.create_task(queue.write(arrivals[name], costs.BUDGET_ROWS // 2 + 1))
            for name in names[:4]
        ]
        await heavy[0]
        return await asyncio.gather(*heavy, *(queue.write(arrivals[n], 10) for n in names[4:]))

    monkeypatch.setattr(writer, "store", note_group)
    assert [ack.ledger_id for ack in asyncio.run(send())] == names
    assert groups.index(["light0", "light1"]) <= 2
    assert len(groups) == 5


def test_gzip_data_that_understates_its_size_is_not_inflated(server):
    body = gzip.compress(b" " * 10**7, 1)[:-4] + (100).to_bytes(4, "little")
    answer = server.post(server.add_node("north"), body)
    assert (answer.status_code, "longer than its end says" in answer.text) == (400, True)


def test_backlogs_and_one_busy_token_wait_while_other_nodes_pass(monkeypatch):
    large, entered = max(admission.PLACES), []

    async def scene():
        gate, stored = admission.Admission(), asyncio.Event()

        async def send(token, json_bytes):
            async with gate.place(token, 1000, json_bytes):
                entered.append(token)
                await stored.wait()

        senders = [(f"backlog{n}", large) for n in range(6)] + [("busy", 1)] * 3 + [("calm", 1)]
        sending = [asyncio.create_task(send(*sender)) for sender in senders]
        await asyncio.sleep(0)
        assert entered == [f"backlog{n}" for n in range(4)] + ["busy", "calm"]
        monkeypatch.setattr(admission, "LONGEST_WAIT_S", 0)
        with pytest.raises(admission.BusyError):
            await send("late", large)
        stored.set()
        await asyncio.gather(*sending)
        assert sorted(entered) == sorted(token for token, _ in senders)

    asyncio.run(scene())
