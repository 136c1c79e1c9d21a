"""Check the five invariants against the effects of one round of faults on a node.

A round starts and ends with the radio quiet and nothing pending, so counts can be exact.
"""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from coherer_core.records.gaps import Gap
from coherer_core.records.totals import Totals
from tests.harness.faults.slack import BREAK, DECODER_CRASH, DSP_CRASH, OUTPUT, SlackUse

MAX_FRAMES = 100
SPILL_BYTES = 1_000_000
OUTBOX_BYTES = 1_000_000
DISK_BYTES = SPILL_BYTES + OUTBOX_BYTES + 12_000_000  # with gap records, ballast and SQLite's log
MEMORY_BYTES = 400_000_000  # of one process
FRESH_S = 2.5  # the queue's 1 s, the DSP stage's 0.8 s, and the run's own delays
RADIO_WAIT_S = 0.5  # the longest for which a node may leave the radio's samples unread
DRIVER_SLACK_S = 0.15  # less than half of the error that the shortest slew builds up
CUT_BURSTS = 2  # one at each edge of a break

Span = list[float]  # from and to, on the monotonic clock


@dataclass
class Round:
    """The faults that a node met in one round, and the observations made of it from outside."""

    faults: list[str] = field(default_factory=list)
    killed: set[str] = field(default_factory=set)  # processes
    frozen: dict[str, float] = field(default_factory=dict)  # with the time at which each resumed
    crashes: list[float] = field(default_factory=list)  # their times
    holds: dict[str, list[Span]] = field(default_factory=lambda: {"commits": [], "output": []})
    decoder_crashes: int = 0
    dsp_crashes: int = 0  # with the decoder left running
    breaks: int = 0  # in the samples
    delays: int = 0  # stalls of the node or its reader, across which output cannot be fresh
    slewed: bool = False
    ended: set[str] = field(default_factory=set)  # processes
    seconds: float = 0.0
    per_s: int = 1  # bursts that the radio sends each second
    sent: int = 0
    # The bursts that the radio sent before a crash, while commits or output were held up.
    sent_in_holds: dict[str, int] = field(default_factory=lambda: {"commits": 0, "output": 0})
    spilled_at_crash: int = 0  # frames, at a crash of the decoder while its disk was failing
    queue_frames: int = 0  # the most frames that can be in memory
    skips_s: Sequence[float] = ()  # pauses in the samples, when the radio's own thread had no CPU
    driver_s: float = 0.0  # the time that the node reports as lost by the driver
    read: int = 0  # distinct messages on standard output
    repeats: int = 0
    out_of_order: int = 0
    oldest_s: float = 0.0  # the greatest age of a live message, less the node's waits for a CPU
    radio_waited_s: float = 0.0
    memory_bytes: int = 0
    disk_bytes: int = 0

    def note_crash(self, names: Collection[str], at: float) -> None:
        self.killed.update(names)
        self.crashes.append(at)
        self.decoder_crashes += "decoder" in names
        self.dsp_crashes += set(names) == {"dsp"}
        self.breaks += "dsp" in names

    @contextlib.contextmanager
    def holding(self, *what: str) -> Iterator[None]:
        """Record the block's duration as a time in which "commits" or "output" were held up."""
        span = [time.monotonic(), math.inf]
        for name in what:
            self.holds[name].append(span)
        yield
        span[1] = time.monotonic()

    def held_at_crashes(self, what: str) -> list[tuple[float, float]]:
        """Return the holds up to the last crash. Commits are also held between two crashes."""
        if not self.crashes:
            return []
        first, last = min(self.crashes), max(self.crashes)
        spans = [(began, min(ended, last)) for began, ended in self.holds[what]]
        return spans + [(first, last)] * (what == "commits")


@dataclass
class ExpectedDifferences:
    """The expected differences between central's account of a node and the node's own ledger."""

    copied: bool = False
    elsewhere: Counter[str] = field(default_factory=Counter)  # the work of its other copies
    lost: Counter[str] = field(default_factory=Counter)  # in records that never reached central


def terms(totals: Totals) -> Counter[str]:
    names = "produced", "decoded", "rejected", "unknown", "messages"
    counts = {name: getattr(totals, name) for name in names}
    return Counter(counts | {"dropped": sum(totals.dropped.values())})


def driver_s(gaps: list[Gap]) -> float:
    return sum(gap.blind_seconds for gap in gaps if gap.policy == "driver")


def check_commit(before: Totals, now: Totals, gaps: list[Gap]) -> Iterator[str]:
    if not now.balances or now.unknown < before.unknown:
        yield f"1: the ledger does not balance: {now}"
    if sum(gap.count for gap in gaps if gap.kind == "frames") != terms(now)["dropped"]:
        yield "1: the gap records do not add up to the frames dropped"
    if now.produced < before.produced or now.decoded < before.decoded:
        yield f"1: a commit was lost: produced went from {before.produced} to {now.produced}"
    if now.queue_peak_frames > MAX_FRAMES:
        yield f"2: the queue held {now.queue_peak_frames} frames"


def _check_samples(seen: Round, change: Totals, slack_use: SlackUse) -> Iterator[str]:
    produced, blind_s = change.produced, change.blind_seconds
    breaks = seen.breaks if blind_s else 0
    missing = seen.sent - produced - round(blind_s * seen.per_s) - CUT_BURSTS * breaks
    # A break may cut a burst in two. So may a skip, and the queue may drop those halves.
    halves = (
        change.rejected + min(len(seen.skips_s), sum(change.dropped.values())) if blind_s else 0
    )
    if not slack_use.covers(missing / seen.per_s, {BREAK: breaks}) or produced - halves > seen.sent:
        yield f"1: {seen.sent} bursts were sent, but {produced} produced and {blind_s:.2f} s blind"
    if blind_s > seen.seconds:
        yield f"1: it was blind for {blind_s:.0f} s of {seen.seconds:.0f} s"
    if seen.slewed and seen.driver_s > sum(seen.skips_s) + DRIVER_SLACK_S:
        yield f"3: a slewed clock was taken for {seen.driver_s:.2f} s that the driver lost"


def _check_frames(seen: Round, change: Totals, slack_use: SlackUse) -> Iterator[str]:
    messages, unknown, crashes = change.messages, change.unknown, seen.decoder_crashes
    # A crash may come between the output and the commit, in either order.
    undecided = unknown + max(seen.sent - change.produced, 0)
    surplus = seen.read - messages - undecided * bool(crashes)
    unread = messages - change.unwritten_messages - seen.read
    unread -= (seen.sent_in_holds["output"] + 1) * bool(crashes)
    if not slack_use.covers(unread / seen.per_s, {OUTPUT: crashes}) or surplus > 0:
        yield f"1: {seen.read} messages were read, but {messages} decoded and {unknown} unknown"
    explained = seen.queue_frames * crashes + seen.sent_in_holds["commits"] + len(seen.crashes)
    explained += seen.spilled_at_crash
    events = {DECODER_CRASH: crashes, DSP_CRASH: seen.dsp_crashes}
    if not slack_use.covers((unknown - explained) / seen.per_s, events):
        yield f"1: {unknown} frames are unknown, which its crashes do not explain"
    if seen.repeats and not crashes:
        yield f"1: {seen.repeats} messages came twice"
    damaged = change.dropped.get("spill-damaged", 0) * all("disk" not in f for f in seen.faults)
    if lost := damaged + change.dropped.get("spill-expired", 0):
        yield f"1: {lost} frames that were committed to the spill are lost"


def check_round(seen: Round, before: Totals, now: Totals, slack_use: SlackUse) -> Iterator[str]:
    """Yield the round's findings. Each starts with the number of the invariant that it breaks."""
    yield from _check_samples(seen, now.since(before), slack_use)
    yield from _check_frames(seen, now.since(before), slack_use)
    if seen.memory_bytes > MEMORY_BYTES or seen.disk_bytes > DISK_BYTES:
        yield f"2: it took {seen.memory_bytes} bytes of memory and {seen.disk_bytes} of disk"
    if seen.radio_waited_s > RADIO_WAIT_S and not seen.breaks:
        yield f"3: the radio waited for {seen.radio_waited_s:.1f} s"
    if seen.out_of_order:
        yield f"4: {seen.out_of_order} live messages were out of order"
    if seen.oldest_s > FRESH_S and not seen.delays:
        yield f"4: a live message was {seen.oldest_s:.1f} s old"
    for name in sorted(seen.ended - seen.killed):
        yield f"5: the {name} process ended, and no fault ended it"
