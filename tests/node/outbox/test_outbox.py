import contextlib
import itertools
import json
import sqlite3
import subprocess

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coherer_bench.inspection import free_port
from coherer_core.records.gaps import Gap
from coherer_core.records.kinds import (
    AnyRecord,
    Event,
    GapRecord,
    Point,
    Positions,
    RawMessages,
    Report,
)
from coherer_core.uplink.exchange import DecoderStart
from coherer_decoder.messages import Observation
from coherer_node.config.settings import Outbox
from coherer_node.outbox import rows, table, thinning
from coherer_node.outbox.recorder import Recorder
from coherer_queues.ledger.journal import Journal, Missions
from tests.support.nodes import Node
from tests.support.running import program, until

HOUR = 3600


class Box:
    def __init__(self, readers=("central",), **rules):
        self.db, self.cursors = sqlite3.connect(":memory:"), dict.fromkeys(readers, 0)
        self.db.executescript(rows.SCHEMA)
        self.table = table.OutboxTable(Outbox(**rules), readers, [DecoderStart(id="start")])

    def cycle(self, records=(), seconds=0, ready=()):
        receipts = {reader: rows.Receipt(self.cursors[reader]) for reader in ready}
        with self.db:
            batches, self.backlog = self.table.cycle(self.db, records, receipts, seconds, 0)
        return {reader: batch.records for reader, batch in batches.items()}

    @property
    def file_bytes(self):
        return 4096 * self.db.execute("PRAGMA page_count").fetchone()[0]

    def drain(self, reader="central"):
        found = []
        while batch := self.cycle(ready=[reader])[reader]:
            found += [msgspec.json.decode(data, type=AnyRecord) for _, data in batch]
            self.cursors[reader] = batch[-1][0]
        return found


def window(at_s, length_s=30):
    """Two aircraft that report every 2 s, a report, and a loss."""
    span = {"from_ns": at_s * 10**9, "to_ns": (at_s + length_s) * 10**9 - 1}
    track = [Point(1000 * t, 47.12345, 8.12345, 30_000) for t in range(at_s, at_s + length_s, 2)]
    return [
        Report(
            seconds=length_s, produced=100, dropped=7, depth_frames=999 * (at_s == 9000), **span
        ),
        GapRecord.of(
            Gap(count=7, policy="snr", frame_class="other", dsp_id=str(at_s // HOUR), **span), ""
        ),
        Positions(tracks={"aaaaaa": track, "bbbbbb": list(track)}, **span),
    ]


def of_kind(records, kind):
    return [record for record in records if isinstance(record, kind)]


@pytest.mark.long
def test_a_week_offline_stays_within_the_limit_with_exact_totals_and_whole_tracks():
    box, week_s = Box(max_bytes=7_000_000), 7 * 24 * HOUR
    for at_s in range(0, week_s, 480):
        box.cycle([record for n in range(16) for record in window(at_s + 30 * n)], 480)
    assert box.file_bytes <= 7_000_000
    records = box.drain()
    reports, gaps = of_kind(records, Report), [record.gap for record in of_kind(records, GapRecord)]
    assert (sum(r.seconds for r in reports), sum(r.dropped for r in reports)) == (
        week_s,
        7 * week_s // 30,
    )
    assert max(r.depth_frames for r in reports) == 999
    assert sum(gap.count for gap in gaps if gap.kind == "frames") == 7 * week_s // 30

    times_s = sorted(
        p.at_ms // 1000 for r in of_kind(records, Positions) for p in r.tracks["aaaaaa"]
    )
    lost = [gap for gap in gaps if gap.frame_class == "positions"]
    assert (
        2 * len(times_s) + sum(gap.count for gap in lost)
        == week_s
        == 2 * len(times_s) + box.backlog.lost["positions"]
    )
    assert {gap.policy for gap in lost} == {"thinned", "expired"}
    assert {gap.resolution_s for gap in lost} - {120} == {0, 5, 30}  # 120 is due as they expire
    assert week_s - times_s[0] == pytest.approx(72 * HOUR, rel=0.01)
    for before, after in itertools.pairwise(times_s):
        assert after - before <= max(thinning.spacing_s(week_s - before), 2)
    assert box.backlog.nbytes == 0


def test_nothing_is_thinned_below_the_high_water_mark():
    box = Box()
    for at_s in range(0, 30 * HOUR, 600):
        box.cycle(window(at_s, 600), 600)
    assert box.backlog.lost == {}


@given(st.lists(st.integers(1, 9000), max_size=60), st.sampled_from([5000, 30_000]))
def test_thinning_spares_neighbours_and_ends_and_converges(steps_ms, spacing_ms):
    whole = track = [Point(at_ms, 0, 0) for at_ms in itertools.accumulate(steps_ms, initial=0)]
    for _ in range(12):
        dropped = thinning.droppable(track, spacing_ms)
        assert not any(n + 1 in dropped for n in dropped)
        track = [point for n, point in enumerate(track) if n not in dropped]
    assert (dropped, track[0], track[-1]) == (set(), whole[0], whole[-1])
    for a, b in itertools.pairwise(track):
        assert b.at_ms - a.at_ms <= spacing_ms or whole[whole.index(a) + 1] == b


def test_what_a_reader_may_have_seen_is_never_rewritten():
    box = Box(max_bytes=1_000_000)
    handed = box.cycle(window(0) + window(30), ready=["central"])["central"]
    for at_s in range(60, 20 * HOUR, 30):
        box.cycle(window(at_s), 30)
    assert box.backlog.lost.keys() == {"positions", "reports"}
    assert box.cycle(ready=["central"])["central"][: len(handed)] == handed


def test_each_reader_has_its_own_cursor_and_gets_gap_records_only_for_its_own_losses():
    box, central = Box(("central", "mqtt"), max_bytes=1_000_000), []
    for at_s in range(0, 10 * HOUR, 30):
        box.cycle(window(at_s), 30)
        central += box.drain()
    mqtt = box.drain("mqtt")
    assert len(central) == 3 * 10 * HOUR // 30
    assert any(record.gap.kind == "outbox" for record in of_kind(mqtt, GapRecord))
    assert sum(report.produced for report in of_kind(mqtt, Report)) == 100 * 10 * HOUR // 30


@pytest.mark.parametrize(("policy", "kept"), [("drop-oldest", 499), ("drop-newest", 0)])
def test_raw_messages_follow_their_policy_and_cannot_crowd_out_an_event(policy, kept):
    box = Box(max_bytes=1_000_000, raw=policy)
    box.cycle([Event(from_ns=0, to_ns=0, target="a", text="squawk 7700")])
    for n in range(500):
        box.cycle([RawMessages(from_ns=n, to_ns=n, messages=[(n, "ab" * 14)] * 50)])
    records = box.drain()
    raw = of_kind(records, RawMessages)
    assert (kept in [r.from_ns for r in raw], 499 - kept in [r.from_ns for r in raw]) == (
        True,
        False,
    )
    assert (
        50 * len(raw) + sum(record.gap.count for record in of_kind(records, GapRecord)) == 500 * 50
    )
    assert len(of_kind(records, Event)) == 1


def test_an_event_that_goes_on_is_recorded_once_with_the_last_position():
    recorder = Recorder(Journal(Missions()), with_raw=False, now_ns=0)
    emergency = [Observation("a", 10**9 * n, None, "", "squawk 7700") for n in range(1, 20)]
    observations = [Observation("a", 0, (47.0, 8.0, 900), "", ""), *emergency]
    recorder.add_messages(np.zeros(20), observations, np.zeros(20, np.uint8))
    (event,) = of_kind(recorder.take_due(0, everything=False), Event)
    assert (event.text, event.point) == ("squawk 7700", Point(0, 47, 8, 900))


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.long
def test_mosquitto_gets_every_record_also_those_from_while_it_was_down(sky, silence, tmp_path):
    port, broker, listener = free_port(), program("mosquitto"), program("mosquitto_sub")
    (tmp_path / "node.toml").write_text(
        f"[mqtt]\nurl = 'mqtt://127.0.0.1:{port}'\n[outbox]\nraw = 'drop-oldest'"
    )
    flags = "--config", tmp_path / "node.toml", "--max-frames-per-s", 800, "--lat", 47, "--lon", 8
    with Node(tmp_path, "replay", sky, *flags) as node:
        summary = node.finish()
    assert "cannot deliver to mqtt" in node.log
    session = (
        listener,
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
        "-t",
        "coherer/#",
        "-q",
        "1",
        "-c",
        "-i",
        "test",
    )
    with running(broker, "-p", port):
        until(lambda: subprocess.run([*session, "-E"], check=False).returncode == 0)
        with Node(tmp_path, "replay", silence, *flags) as node:
            node.finish()
        lines = subprocess.run(
            [*session, "-W", "1"], capture_output=True, check=False
        ).stdout.splitlines()
    sent = [message for message in map(json.loads, lines) if "seq" in message]
    assert [message["seq"] for message in sent] == list(range(1, len(sent) + 1))
    records = [message["record"] for message in sent]
    assert (
        sum(r["produced"] for r in records if r["type"] == "report")
        == summary["frames"]["produced"]
    )
    assert sum(len(r["messages"]) for r in records if r["type"] == "raw") == summary["messages"]
    assert node.snapshot().outbox.nbytes == 0
    setups = [
        message["status"]["setup"] for message in map(json.loads, lines) if "status" in message
    ]
    assert ({setup["lat"] for setup in setups}, node.snapshot().setup.lat) == ({None}, 47)
