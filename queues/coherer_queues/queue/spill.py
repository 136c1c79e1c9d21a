"""What the spill holds, and what may join it. No I/O: the node writes and reads the segments."""

import zlib
from collections.abc import Iterable, Iterator

import msgspec

from coherer_core import wire
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.groups import group_end
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.estimates import summarise
from coherer_queues.ledger.journal import Missions
from coherer_queues.queue.rules import SpillRules
from coherer_queues.queue.segments import Segment, WriteBudget

BUFFER_BYTES = 32 << 20  # waiting for the disk. A slower disk counts as a failing one.
SEGMENT_BYTES = 4 << 20
HEADER_BYTES = 256
PAUSE_NS = 5 * 10**9  # after a failed write
DAY_NS = 86_400 * 10**9


def to_bytes(segment: Segment, batch: Batch) -> bytes:
    header = wire.Header(
        signal=batch.signal, run=segment.run, produced=int(batch.frames["seq"][-1]) + 1
    )
    data = wire.encode(header, batch)
    return data + zlib.crc32(data).to_bytes(4, "little")


def from_bytes(segment: Segment, data: bytes) -> Batch:
    body = memoryview(data)[:-4]
    if zlib.crc32(body).to_bytes(4, "little") != data[-4:]:
        raise wire.BadBatchError("its checksum is wrong")
    header, batch = wire.decode(body)
    if header.run != segment.run or len(batch) != segment.done + segment.frames:
        raise wire.BadBatchError("it is not the segment that the ledger lists")
    return batch


class Spill:
    def __init__(
        self,
        rules: SpillRules,
        segments: Iterable[Segment] = (),
        wear: WriteBudget | None = None,
        missions: Missions | None = None,
    ) -> None:
        self.rules, self.wear, self._missions = rules, wear or WriteBudget(), missions
        self.segments = {segment.number: segment for segment in segments}  # oldest first
        self.frames = sum(segment.frames for segment in self.segments.values())
        self.nbytes = sum(segment.size for segment in self.segments.values())
        self.refusal = ""  # why the last frames offered were not taken
        self._next_number = max(self.segments, default=0) + 1
        self._buffers: dict[str, list[Batch]] = {}  # by run
        self._buffered_bytes = 0
        self._paused_until_ns = 0
        self._changed: dict[int, Segment | None] = {}
        self._head: tuple[Segment, Batch] | None = None

    @property
    def worth_sealing(self) -> bool:
        return self._buffered_bytes >= SEGMENT_BYTES

    def offer(self, batch: Batch, run: str, now_ns: int) -> bool:
        """While the disk keeps up, a batch of any size is taken: a whole queue may go at once."""
        size = batch.nbytes + HEADER_BYTES * (len(batch) if batch.nbytes > SEGMENT_BYTES else 1)
        if self.paused(now_ns):
            self.refusal = "the disk is failing"
        elif self.worth_sealing and self._buffered_bytes + size > BUFFER_BYTES:
            self.refusal = "the disk is too slow"
        elif self.nbytes + size > self.rules.max_bytes:
            self.refusal = "it has reached spill.max_bytes"
        elif self.wear.written + self._buffered_bytes + size > self.rules.max_bytes_per_day:
            self.refusal = "it has reached spill.max_bytes_per_day"
        else:
            self.refusal = ""
            self._buffers.setdefault(run, []).append(batch)
            self._buffered_bytes += size
            self.nbytes += size
            self.frames += len(batch)
        return not self.refusal

    def _joined(self) -> Iterator[tuple[str, Batch]]:
        for run, batches in self._buffers.items():
            batch = join(batches)
            parts = batch.split(len(batch)) if batch.nbytes > BUFFER_BYTES else [batch]
            yield from ((run, part) for part in parts)

    def seal(self, running_ns: int) -> list[tuple[Segment, Batch]]:
        """Make segments of the frames taken since the last call, for the node to write."""
        if self.wear.day != running_ns // DAY_NS:
            self.wear = WriteBudget(running_ns // DAY_NS)
        sealed = []
        self.nbytes -= self._buffered_bytes
        for run, batch in self._joined():
            segment = Segment(
                number=self._next_number,
                run=run,
                size=batch.nbytes + HEADER_BYTES,
                written_ns=running_ns,
                rest=summarise(batch.frames, Reason.SPILL_DAMAGED, run, self._missions),
            )
            self._next_number += 1
            self.segments[segment.number] = self._changed[segment.number] = segment
            self.nbytes += segment.size
            self.wear = WriteBudget(self.wear.day, self.wear.written + segment.size)
            sealed.append((segment, batch))
        self._buffers, self._buffered_bytes = {}, 0
        return sealed

    def changes(self) -> dict[int, Segment | None]:
        """The segments that are new, further on or gone (None) since the last call."""
        changed, self._changed = self._changed, {}
        return changed

    def pause(self, now_ns: int) -> None:
        self._paused_until_ns = now_ns + PAUSE_NS

    def paused(self, now_ns: int) -> bool:
        return now_ns < self._paused_until_ns

    def wanted(self) -> Segment | None:
        """The segment to read next, if none is loaded."""
        return None if self._head else next(iter(self.segments.values()), None)

    def load(self, number: int, batch: Batch) -> None:
        if number in self.segments:
            self._head = self.segments[number], batch

    def peek(self, count: int) -> Batch | None:
        """The next frames to decode. They stay in the spill until `advance`.

        There are more than `count` if that would cut a group.
        """
        if self._head is None:
            return None
        segment, batch = self._head
        last = min(segment.done + count, len(batch)) - 1
        return batch.select(slice(segment.done, group_end(batch.frames, last)))

    def advance(self, count: int) -> None:
        assert self._head
        segment, batch = self._head
        done = segment.done + count
        rest = summarise(batch.frames[done:], Reason.SPILL_DAMAGED, segment.run, self._missions)
        segment = msgspec.structs.replace(segment, done=done, rest=rest)
        self.segments[segment.number] = self._changed[segment.number] = segment
        self._head = segment, batch
        self.frames -= count
        if not rest:
            self.remove(segment.number, Reason.SPILL_DAMAGED)

    def remove(self, number: int, reason: Reason) -> list[Gap]:
        """Forget a segment, and return gaps for its frames that were not decoded."""
        segment = self.segments.pop(number, None)
        if segment is None:
            return []
        if self._head and self._head[0].number == number:
            self._head = None
        self._changed[number] = None
        self.frames -= segment.frames
        self.nbytes -= segment.size
        return [msgspec.structs.replace(gap, policy=reason.value) for gap in segment.rest]

    def expire(self, running_ns: int) -> list[Gap]:
        gaps = []
        while oldest := next(iter(self.segments.values()), None):
            if running_ns - oldest.written_ns <= self.rules.max_age_s * 1e9:
                break
            gaps += self.remove(oldest.number, Reason.SPILL_EXPIRED)
        return gaps
