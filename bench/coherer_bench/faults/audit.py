"""The design's five invariants, as checks on what one round of faults did to a node.

A round starts and ends with the radio quiet and nothing pending, so counts can be exact.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from coherer_bench.faults.radio import BURSTS_PER_S
from coherer_queues.gaps import Gap
from coherer_queues.ledger import Totals

MAX_FRAMES = 100
SPILL_BYTES = 1_000_000
OUTBOX_BYTES = 1_000_000
DISK_BYTES = SPILL_BYTES + OUTBOX_BYTES + 12_000_000  # with gap records, ballast and SQLite's log
MEMORY_BYTES = 400_000_000  # of one process
FRESH_S = 2.5  # the queue's 1 s, the DSP stage's 0.8 s, and a busy machine
RADIO_WAIT_S = 0.5
BLIND_SLACK_S = 0.5  # for each break: blind time is reckoned from the clock, not counted
CRASH_S = 4.0  # of frames, that one crash may leave unknown: a commit, the queue and the link


@dataclass
class Round:
    """What was done to the node, and what was seen of it from outside."""

    faults: list[str] = field(default_factory=list)
    crashes: int = 0
    breaks: int = 0  # in the samples
    delays: int = 0  # of the node or its reader, which no output can be fresh across
    sent: int = 0
    read: int = 0  # distinct messages on standard output
    repeats: int = 0
    out_of_order: int = 0
    oldest_s: float = 0.0
    radio_waited_s: float = 0.0
    memory_bytes: int = 0
    disk_bytes: int = 0
    stalled_by: list[str] = field(default_factory=list)


def _dropped(totals: Totals) -> int:
    return sum(totals.dropped.values())


def check_commit(before: Totals, now: Totals, gaps: list[Gap]) -> Iterator[str]:
    if not now.balances:
        yield f"1: the ledger does not balance: {now}"
    if sum(gap.count for gap in gaps if gap.kind == "frames") != _dropped(now):
        yield "1: the gap records do not add up to the frames dropped"
    if now.produced < before.produced or now.decoded < before.decoded:
        yield f"1: a commit was lost: produced went from {before.produced} to {now.produced}"
    if now.queue_peak_frames > MAX_FRAMES:
        yield f"2: the queue held {now.queue_peak_frames} frames"


def _check_counts(seen: Round, before: Totals, now: Totals) -> Iterator[str]:
    produced, decoded = now.produced - before.produced, now.decoded - before.decoded
    unknown, blind_s = now.unknown - before.unknown, now.blind_seconds - before.blind_seconds
    missed = round((blind_s + BLIND_SLACK_S * seen.breaks) * BURSTS_PER_S) if blind_s else 0
    if not produced <= seen.sent <= produced + missed:
        yield f"1: {seen.sent} bursts were sent, but {produced} produced and {blind_s:.2f} s blind"
    # A crash may come between the output and the commit, whichever of them was first.
    in_doubt = round(seen.crashes * CRASH_S * BURSTS_PER_S)
    fewest = decoded - (now.unwritten_messages - before.unwritten_messages) - in_doubt
    if not fewest <= seen.read <= decoded + (unknown + seen.sent - produced) * bool(seen.crashes):
        yield f"1: {seen.read} messages were read, but {decoded} decoded and {unknown} unknown"
    if unknown > in_doubt:
        yield f"1: {unknown} frames are unknown after {seen.crashes} crashes"
    if seen.repeats and not seen.crashes:
        yield f"1: {seen.repeats} messages came twice"
    damaged = now.dropped.get("spill-damaged", 0) - before.dropped.get("spill-damaged", 0)
    if damaged and not any("disk" in fault for fault in seen.faults):
        yield f"1: {damaged} frames that were committed to the spill are lost"


def check_round(seen: Round, before: Totals, now: Totals) -> Iterator[str]:
    """Each finding starts with its invariant's number."""
    yield from _check_counts(seen, before, now)
    if seen.memory_bytes > MEMORY_BYTES or seen.disk_bytes > DISK_BYTES:
        yield f"2: it took {seen.memory_bytes} bytes of memory and {seen.disk_bytes} of disk"
    if seen.radio_waited_s > RADIO_WAIT_S and not seen.breaks:
        yield f"3: the radio waited for {seen.radio_waited_s:.1f} s"
    if seen.out_of_order:
        yield f"4: {seen.out_of_order} live messages were out of order"
    if seen.oldest_s > FRESH_S and not seen.delays:
        yield f"4: a live message was {seen.oldest_s:.1f} s old"
    for fault in seen.stalled_by:
        yield f"5: no message came out during: {fault}"
