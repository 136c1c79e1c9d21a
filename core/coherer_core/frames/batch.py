"""A batch holds frames as three arrays: their headers, their soft bits and their samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from coherer_core.frames.header import FRAME, GIVEN_UP
from coherer_core.frames.samples import complex_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel

MAX_PART_BYTES = 16 << 20  # `split` keeps a part within this size, unless one frame is larger.


@kernel
def copy_bytes(source: Array, target: Array) -> None:
    """Copy `source` to the start of `target`."""
    for n in range(len(source)):
        target[n] = source[n]


@kernel
def pack_bodies(
    frames: Array, soft: Array, raw: Array, size: int, new_soft: Array, new_raw: Array
) -> int:
    """Copy the frames' bodies, and point the frames at the copies.

    Consecutive spans that overlap in one channel share their samples. `size` is the number of bytes
    in a sample. Return the number of bytes of `new_raw` that were filled.
    """
    soft_used = used = 0
    channel = first = end = -(1 << 62)  # where in the stream the last stretch of samples lies
    for n in range(len(frames)):
        frame = frames[n]
        copy_bytes(soft[frame.soft_at : frame.soft_at + frame.soft_count], new_soft[soft_used:])
        frame.soft_at = soft_used
        soft_used += frame.soft_count
        if frame.span_count == 0:
            frame.span_at = 0
            continue
        begin = frame.sample - np.int64(frame.span_lead)
        at, count = np.int64(frame.span_at), np.int64(frame.span_count)
        differences = 0 if first <= begin <= end and frame.channel == channel else 1
        # A channel may give spans at several rates, which then only seem to overlap.
        for k in range(0 if differences else min(end - begin, count) * size):
            differences |= raw[at * size + k] ^ new_raw[(used - end + begin) * size + k]
        if differences:
            first, end, channel = begin, begin, int(frame.channel)
        shared = end - begin
        frame.span_at = used - shared
        if count > shared:
            copy_bytes(raw[(at + shared) * size : (at + count) * size], new_raw[used * size :])
            used, end = used + count - shared, begin + count
    return used * size


@dataclass(frozen=True)
class Batch:
    """Frames of one signal. A frame's body is its soft bits and its span of samples."""

    signal: Signal
    frames: Array  # the headers, of the type FRAME
    soft: Array  # the soft bits, as int8
    raw: Array  # the bytes of the spans' samples, in the radio's own format
    names: tuple[str, ...] = ()  # the targets' names, for a protocol whose targets are text

    def __len__(self) -> int:
        return len(self.frames)

    @property
    def nbytes(self) -> int:
        return self.frames.nbytes + self.soft.nbytes + self.raw.nbytes

    @classmethod
    def empty(cls, signal: Signal) -> "Batch":
        return cls(signal, np.zeros(0, FRAME), np.zeros(0, np.int8), np.zeros(0, np.uint8))

    def select(self, which: Array | slice) -> "Batch":
        """Copy some of the frames into a batch that holds nothing else."""
        frames = self.frames.take(np.arange(len(self))[which])  # ten times as fast as indexing
        size = self.signal.sample_format.sample_bytes
        soft = np.empty(int(frames["soft_count"].sum()), np.int8)
        raw = np.empty(int(frames["span_count"].sum()) * size, np.uint8)
        used = pack_bodies(frames, self.soft, self.raw, size, soft, raw)
        return Batch(self.signal, frames, soft, raw[:used], self.names)

    def without_bodies(self, which: Array) -> "Batch":
        """Return a copy in which the frames at `which` are GIVEN_UP, and have only headers.

        Such a frame's `span_lead` then holds the number of samples that it had after its start.
        """
        frames = self.frames.copy()
        owned = frames["span_count"][which].astype(np.int64) - frames["span_lead"][which]
        frames["span_lead"][which] = abs(owned)
        frames["span_count"][which] = frames["soft_count"][which] = 0
        frames["flags"][which] |= GIVEN_UP
        return replace(self, frames=frames).select(slice(None))

    def samples(self, index: int) -> Array:
        """Return a frame's span of samples, as complex64."""
        frame, sample_format = self.frames[index], self.signal.sample_format
        first, count = (
            int(frame[n]) * sample_format.sample_bytes for n in ("span_at", "span_count")
        )
        return complex_samples(self.raw[first : first + count], sample_format)

    def split(self, most_frames: int) -> Iterator["Batch"]:
        """Yield copies in parts small enough for the link. An empty batch yields one empty part."""
        frames, size = self.frames, self.signal.sample_format.sample_bytes
        largest = int(frames["span_count"].max(initial=0)) * size
        largest += int(frames["soft_count"].max(initial=0)) + FRAME.itemsize
        most_frames = min(most_frames, max(MAX_PART_BYTES // largest, 1))
        for first in range(0, max(len(frames), 1), most_frames):
            yield self.select(slice(first, first + most_frames))


def join(batches: Sequence[Batch]) -> Batch:
    """Merge batches from one DSP process into one batch, in capture order."""
    signal, soft_at, span_at = batches[0].signal, 0, 0
    parts = [batch.frames.copy() for batch in batches]
    for part, batch in zip(parts, batches, strict=True):
        part["soft_at"] += soft_at
        part["span_at"] += span_at
        soft_at += len(batch.soft)
        span_at += len(batch.raw) // signal.sample_format.sample_bytes
    frames = np.concatenate(parts, dtype=FRAME)
    soft, raw = np.concatenate([b.soft for b in batches]), np.concatenate([b.raw for b in batches])
    return Batch(signal, frames, soft, raw).select(np.argsort(frames["seq"]))
