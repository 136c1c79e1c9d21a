"""The spill keeps evicted frames on disk, in files called segments, until they can be decoded.

This module keeps the spill's index and limits, and does no I/O. The node handles the files.
"""

import itertools
import zlib
from collections.abc import Iterable, Iterator

import msgspec

from coherer_core import wire
from coherer_core.frames.batch import Batch, join
from coherer_core.frames.header import are_assigned, new_frames
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.ledger.journal import Missions
from coherer_queues.queue.groups import group_end
from coherer_queues.queue.rules import SpillRules
from coherer_queues.queue.segments import Segment, WriteBudget

# At most this much waits in memory for the disk. More would ride out a longer stall of the disk.
BUFFER_BYTES = 32 << 20
# This much is worth writing before the next commit is due. Less makes more files and more syncs.
SEGMENT_BYTES = 4 << 20
HEADER_BYTES = 256  # an allowance for a file's header and checksum
PAUSE_NS = 5 * 10**9  # The spill refuses frames for this long after a failed write.
DAY_NS = 86_400 * 10**9


def to_bytes(segment: Segment, batch: Batch) -> bytes:
    """Return the contents of a segment's file: the batch in its wire format, and a CRC-32."""
    header = wire.Header(
        signal=batch.signal, dsp_id=segment.dsp_id, produced=int(batch.frames["seq"][-1]) + 1
    )
    data = wire.encode(header, batch)
    return data + zlib.crc32(data).to_bytes(4, "little")


def from_bytes(segment: Segment, data: bytes) -> Batch:
    """Return the batch in a segment's file, or raise BadBatchError if the file is damaged."""
    body = memoryview(data)[:-4]
    if zlib.crc32(body).to_bytes(4, "little") != data[-4:]:
        raise wire.BadBatchError("its checksum is wrong")
    header, batch = wire.decode(body)
    if header.dsp_id != segment.dsp_id or len(batch) != segment.done + segment.frames:
        raise wire.BadBatchError("it is not the segment that the ledger lists")
    return batch


class Spill:
    """Buffers the frames that it is offered, seals them into segments, and serves the oldest."""

    def __init__(
        self,
        rules: SpillRules,
        segments: Iterable[Segment] = (),
        wear: WriteBudget | None = None,
        missions: Missions | None = None,
    ) -> None:
        self.rules, self.write_budget, self._missions = rules, wear or WriteBudget(), missions
        self.segments = {segment.number: segment for segment in segments}  # oldest first
        self.frames = sum(segment.frames for segment in self.segments.values())
        self.nbytes = sum(segment.size for segment in self.segments.values())
        self.refusal_reason = ""  # why the last frames offered were not taken
        self._next_number = max(self.segments, default=0) + 1
        self._buffers: dict[str, list[Batch]] = {}  # by DSP process
        self._buffered_bytes = 0
        self._paused_until_ns = 0
        self._changed: dict[int, Segment | None] = {}
        # The headers of the ASSIGNED frames that this process has spilled, by segment. They tell
        # whose messages a dropped segment held. Such frames are large, and so are few.
        self._headers: dict[int, Array] = {}
        self._head: tuple[Segment, Batch] | None = None  # the segment that is being served

    @property
    def worth_sealing(self) -> bool:
        """Whether enough frames are buffered to write a segment before the next commit."""
        return self._buffered_bytes >= SEGMENT_BYTES

    def offer(self, batch: Batch, dsp_id: str, now_ns: int) -> bool:
        """Take a batch if the limits allow, and return whether it was taken.

        While the disk keeps up, a batch may exceed the buffer, since a whole queue can go at once.
        """
        size = batch.nbytes + HEADER_BYTES * (len(batch) if batch.nbytes > SEGMENT_BYTES else 1)
        if self.paused(now_ns):
            self.refusal_reason = "the disk is failing"
        elif self.worth_sealing and self._buffered_bytes + size > BUFFER_BYTES:
            self.refusal_reason = "the disk is too slow"
        elif self.nbytes + size > self.rules.max_bytes:
            self.refusal_reason = "it has reached spill.max_bytes"
        elif self.write_budget.written + self._buffered_bytes + size > self.rules.max_bytes_per_day:
            self.refusal_reason = "it has reached spill.max_bytes_per_day"
        else:
            self.refusal_reason = ""
            self._buffers.setdefault(dsp_id, []).append(batch)
            self._buffered_bytes += size
            self.nbytes += size
            self.frames += len(batch)
        return not self.refusal_reason

    def _buffered_batches(self) -> Iterator[tuple[str, Batch]]:
        """Yield each DSP process's buffered frames as one batch, or as several if it is large."""
        for dsp_id, batches in self._buffers.items():
            batch = join(batches)
            parts = batch.split(len(batch)) if batch.nbytes > BUFFER_BYTES else [batch]
            yield from ((dsp_id, part) for part in parts)

    def seal(self, running_ns: int) -> list[tuple[Segment, Batch]]:
        """Make segments of the frames taken since the last call, for the node to write."""
        if self.write_budget.day != running_ns // DAY_NS:
            self.write_budget = WriteBudget(running_ns // DAY_NS)
        sealed = []
        self.nbytes -= self._buffered_bytes
        for dsp_id, batch in self._buffered_batches():
            segment = Segment(
                number=self._next_number,
                dsp_id=dsp_id,
                size=batch.nbytes + HEADER_BYTES,
                written_ns=running_ns,
                rest=gaps_for_frames(batch.frames, Reason.SPILL_DAMAGED, dsp_id, self._missions),
            )
            self._next_number += 1
            self.segments[segment.number] = self._changed[segment.number] = segment
            if are_assigned(batch.frames):
                self._headers[segment.number] = batch.frames.copy()
            self.nbytes += segment.size
            self.write_budget = WriteBudget(
                self.write_budget.day, self.write_budget.written + segment.size
            )
            sealed.append((segment, batch))
        self._buffers, self._buffered_bytes = {}, 0
        return sealed

    def take_changes(self) -> dict[int, Segment | None]:
        """Return the segments that changed since the last call, with None for a removed one."""
        changed, self._changed = self._changed, {}
        return changed

    def pause(self, now_ns: int) -> None:
        self._paused_until_ns = now_ns + PAUSE_NS

    def paused(self, now_ns: int) -> bool:
        return now_ns < self._paused_until_ns

    def segment_to_load(self) -> Segment | None:
        """Return the segment whose file should be read next, or None if one is loaded."""
        return None if self._head else next(iter(self.segments.values()), None)

    def load(self, number: int, batch: Batch) -> None:
        """Serve the frames that were read from a segment's file, unless it has been removed."""
        if number in self.segments:
            self._head = self.segments[number], batch

    def peek(self, count: int) -> Batch | None:
        """Return the next `count` frames to decode, which stay in the spill until `advance`.

        More frames are returned if `count` would cut a group.
        """
        if self._head is None:
            return None
        segment, batch = self._head
        last = min(segment.done + count, len(batch)) - 1
        return batch.select(slice(segment.done, group_end(batch.frames, last)))

    def advance(self, count: int) -> None:
        """Mark the next `count` frames as tried, and remove the segment once all of them are."""
        assert self._head
        segment, batch = self._head
        done = segment.done + count
        rest = gaps_for_frames(
            batch.frames[done:], Reason.SPILL_DAMAGED, segment.dsp_id, self._missions
        )
        segment = msgspec.structs.replace(segment, done=done, rest=rest)
        self.segments[segment.number] = self._changed[segment.number] = segment
        self._head = segment, batch
        self.frames -= count
        if not rest:
            self.remove(segment.number, Reason.SPILL_DAMAGED)

    def assigned_headers(self, number: int) -> Array:
        """Return the headers of a segment's untried frames, or none if they are not in memory."""
        if number not in self._headers:
            return new_frames(0)
        return self._headers[number][self.segments[number].done :]

    def remove(self, number: int, reason: Reason) -> list[Gap]:
        """Forget a segment, and return gaps for its frames that were not decoded."""
        segment = self.segments.pop(number, None)
        if segment is None:
            return []
        if self._head and self._head[0].number == number:
            self._head = None
        self._changed[number] = None
        self._headers.pop(number, None)
        self.frames -= segment.frames
        self.nbytes -= segment.size
        return [msgspec.structs.replace(gap, policy=reason.value) for gap in segment.rest]

    def expired(self, running_ns: int) -> list[int]:
        """Return the numbers of the segments that are past the age limit."""
        oldest_ns = running_ns - self.rules.max_age_s * 1e9
        old = itertools.takewhile(lambda each: each.written_ns < oldest_ns, self.segments.values())
        return [segment.number for segment in old]
