"""Simulated nodes for central's benchmarks: their records, their statuses and their uploads."""

import asyncio
import random
import time
from collections import Counter
from dataclasses import dataclass, field

from coherer_bench.benchmarks.fleet_server import Connection, exchange, request_for
from coherer_core.backoff import Backoff
from coherer_core.buckets import BUCKET_NS, BUCKET_S, SECOND_NS, floor
from coherer_core.records import kinds as records
from coherer_core.records.gaps import Gap
from coherer_core.records.totals import Totals
from coherer_core.uplink import status
from coherer_core.uplink.exchange import MAX_RECORDS, VERSION, DecoderStart, StatusSnapshot, Upload
from coherer_node.outbox.pace import LONGEST_PACE_S, Pace
from coherer_node.outbox.to_central import TIMEOUT_S
from coherer_node.protocols.registry import DEFAULT

LOSSY_NODE_SPACING = 5  # Every fifth node drops frames all the time.
TARGETS = 50  # that a tracking node hears, each with two positions a second
NEW_TARGETS = 10  # of those, which the node before it does not hear
# What a node counts in each second. A lossy node drops some of the frames that others reject.
FRAMES, MESSAGES, DROPPED, MESSAGES_LOST = 3000, 1400, 180, 40.0


def is_lossy(node: int) -> bool:
    return node % LOSSY_NODE_SPACING == 0


def report_records(node: int, at_ns: int, seconds: int = 5) -> list[records.AnyRecord]:
    """Return a busy node's report for one bucket, and a gap record if the node is a lossy one."""
    to_ns, lossy_s = at_ns + seconds * SECOND_NS, seconds * is_lossy(node)
    dropped, lost = DROPPED * lossy_s, MESSAGES_LOST * lossy_s
    report = records.Report(
        from_ns=at_ns, to_ns=to_ns, seconds=float(seconds), listening_s=float(seconds),
        produced=FRAMES * seconds, decoded=MESSAGES * seconds, messages=MESSAGES * seconds,
        rejected=(FRAMES - MESSAGES) * seconds - dropped, dropped=dropped,
        estimated_messages_lost=lost, depth_frames=node % 500, capacity_frames=20_000,
        outbox_bytes=3000,
    )  # fmt: skip
    if not dropped:
        return [report]
    gap = Gap(
        count=dropped, from_ns=at_ns, to_ns=to_ns - 1, policy="snr", frame_class="other",
        by_snr=[0, dropped - dropped // 9, dropped // 9], estimated_messages_lost=lost,
        loss_variance=lost,
    )  # fmt: skip
    return [records.GapRecord.of(gap), report]


def target_name(number: int) -> str:
    return f"{0x400000 + number:06x}"


def target_records(node: int, at_ns: int) -> list[records.AnyRecord]:
    """Return a node's positions and tallies for one bucket. Its neighbours hear most of them."""
    at_ms, to_ns = at_ns // 10**6, at_ns + BUCKET_NS
    track = [
        records.Point(ms, round(47 + ms % 10**7 / 10**7, 5), 8.0, 30_000)
        for ms in range(at_ms, at_ms + 1000 * BUCKET_S, 500)
    ]
    targets = [target_name(NEW_TARGETS * node + n) for n in range(TARGETS)]
    heard = MESSAGES * BUCKET_S // TARGETS
    return [
        records.Positions(
            from_ns=at_ns, to_ns=to_ns, protocol=DEFAULT, tracks=dict.fromkeys(targets, track)
        ),
        records.Targets(
            from_ns=at_ns, to_ns=to_ns, protocol=DEFAULT,
            tallies=dict.fromkeys(targets, (heard, 0)),
            identifiable=dict.fromkeys(targets, heard // 2),
        ),
    ]  # fmt: skip


def amounts(record: records.AnyRecord) -> dict[str, int]:
    """Return what a record adds to the sums by which a benchmark checks central's database."""
    match record:
        case records.Report():
            return {"reports": 1, "messages": record.messages}
        case records.GapRecord():
            return {"gaps": 1, "dropped": record.gap.count}
        case records.Targets():
            return {"tallied": sum(heard for heard, _ in record.tallies.values())}
    return {}


def status_of(node: int, now_ns: int, seconds: int) -> status.Status:
    """Return the status of a node that has run for `seconds`."""
    lossy_s = seconds * is_lossy(node)
    dropped = {"snr": DROPPED * lossy_s} if lossy_s else {}
    totals = Totals(
        produced=FRAMES * seconds, decoded=MESSAGES * seconds, messages=MESSAGES * seconds,
        rejected=(FRAMES - MESSAGES) * seconds - DROPPED * lossy_s, dropped=dropped,
        estimated_messages_lost=MESSAGES_LOST * lossy_s, dropped_by_class={"other": dropped},
        decoded_by_class=dict.fromkeys(("position", "other"), MESSAGES * seconds // 2),
    )  # fmt: skip
    health = status.Health(
        radio=status.Radio(noise_dbfs=-31.5, gain_db=43.9),
        loss_share=MESSAGES_LOST / (MESSAGES + MESSAGES_LOST) * is_lossy(node),
        losing_s=float(lossy_s),
    )
    return status.Status(
        at_ns=now_ns,
        totals=totals,
        gauges=status.Gauges(policy="snr", depth_frames=node % 500, capacity_frames=20_000),
        health=health,
        outbox=status.Backlog(nbytes=3000, capacity_bytes=200 << 20),
        setup=status.Setup(protocol=DEFAULT, effort="max", max_frames=20_000, sheds_work=True),
        feeds=[status.Feed(f"port {port}", 1, 0) for port in (30002, 30003, 30005)],
        uplinks=[status.Uplink("central", clock_error_s=0.002)],
    )


@dataclass
class Node:
    """A node that records each bucket from `began_ns` on, and keeps records until acknowledged."""

    number: int
    token: str
    began_ns: int
    is_tracking: bool = False  # whether it sends positions and tallies too
    obeys_pace: bool = True
    recorded: Counter[str] = field(default_factory=Counter)  # the sums of `amounts`
    cursor: int = 0
    _outbox: list[tuple[int, records.AnyRecord]] = field(default_factory=list)
    _buckets: int = 0
    _commits: int = 0

    @property
    def delivered_ns(self) -> int:
        """The capture time up to which central has acknowledged every record."""
        recorded_ns = self.began_ns + self._buckets * BUCKET_NS
        return self._outbox[0][1].from_ns if self._outbox else recorded_ns

    @property
    def has_records(self) -> bool:
        return bool(self._outbox)

    def record_until(self, to_ns: int) -> None:
        """Add the records of each bucket that ends by a time."""
        for at_ns in range(self.began_ns + self._buckets * BUCKET_NS, floor(to_ns), BUCKET_NS):
            made = target_records(self.number, at_ns) if self.is_tracking else []
            for record in made + report_records(self.number, at_ns):
                self._outbox.append((self.cursor + len(self._outbox) + 1, record))
                self.recorded.update(amounts(record))
            self._buckets += 1

    def request(self, with_history: bool) -> bytes:
        """Return the next upload. The one with the decoder history has no records, as a node's."""
        now_ns, ledger_id, self._commits = time.time_ns(), f"life{self.number}", self._commits + 1
        decoder_id, seconds = f"start{self.number}", self._buckets * BUCKET_S
        snapshot = StatusSnapshot(
            ledger_id, self._commits, status_of(self.number, now_ns, seconds), decoder_id=decoder_id
        )
        history = [DecoderStart(id=each) for each in (ledger_id, decoder_id) if with_history]
        upload = Upload(
            VERSION, snapshot, [] if with_history else self._outbox[:MAX_RECORDS],
            writer=decoder_id, after=self.cursor, sent_ns=now_ns,
            decoder_history=history,
            longest_pace_s=LONGEST_PACE_S if self.obeys_pace else None,
        )  # fmt: skip
        return request_for(self.token, upload)

    def acknowledge(self, cursor: int) -> None:
        self._outbox, self.cursor = self._outbox[cursor - self.cursor :], cursor


@dataclass
class Traffic:
    """Counts of a fleet's uploads."""

    uploads: int = 0
    failures: int = 0
    reports: int = 0  # that central has acknowledged
    pace_s: float | None = None  # that central last asked for
    # The longest time from the end of a bucket until central had acknowledged its records.
    longest_delay_s: float = 0.0
    answer_times_s: list[float] = field(default_factory=list)


async def run_in_real_time(node: Node, port: int, end_ns: int, traffic: Traffic) -> None:
    """Upload at central's pace, as a real node does, until all up to `end_ns` is delivered."""
    pace, backoff = Pace(random.Random(node.number)), Backoff(jitter=0.5)
    connection: Connection | None = None
    is_known = False
    while node.delivered_ns < end_ns:
        began_s, before_ns = time.monotonic(), node.delivered_ns
        node.record_until(min(time.time_ns(), end_ns))
        try:
            async with asyncio.timeout(TIMEOUT_S):
                if connection is None or connection[1].is_closing() or connection[0].at_eof():
                    connection = await asyncio.open_connection("127.0.0.1", port)
                ack = await exchange(connection, node.request(with_history=not is_known))
        except (OSError, asyncio.IncompleteReadError):
            ack = None
        if ack is None:
            traffic.failures += 1
            if connection:
                connection[1].close()
            await asyncio.sleep(backoff.next_wait_s())
            continue
        backoff.reset()
        node.acknowledge(ack.cursor)
        traffic.uploads, traffic.pace_s, is_known = traffic.uploads + 1, ack.upload_every_s, True
        traffic.answer_times_s.append(time.monotonic() - began_s)
        if buckets := (node.delivered_ns - before_ns) // BUCKET_NS:
            delay_s = (time.time_ns() - before_ns - BUCKET_NS) / SECOND_NS
            traffic.reports += buckets
            traffic.longest_delay_s = max(traffic.longest_delay_s, delay_s)
        if not node.has_records and node.delivered_ns < end_ns:
            await asyncio.sleep(began_s + pace.next_wait_s(ack.upload_every_s) - time.monotonic())
    if connection:
        connection[1].close()
