"""Cut a stream of samples into overlapping blocks, in constant memory.

    raw   [─ before ─][────────── count ──────────][─── after ───]
                      ▲ first_sample

A burst belongs to the block in whose `count` samples it starts. The samples before and after are
shared with the neighbouring blocks, or are silence at the stream's ends. So no burst is cut in two
or found twice.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array

log = logging.getLogger(__name__)

MAX_EXTRA_SAMPLES = 1 << 17  # a live block may grow by this much, one transfer of an RTL-SDR


class Readable(Protocol):
    """A stream of bytes, such as an open file."""

    def readinto(self, buffer: memoryview, /) -> int: ...


@dataclass(frozen=True)
class Geometry:
    """The block alignment and overlap that a demodulator needs, in samples."""

    stride: int  # a block's count is a multiple of this, except at the stream's end
    before: int
    after: int


@dataclass(frozen=True)
class Block:
    """Consecutive samples of a stream, with the overlap that their `Geometry` asks for."""

    raw: Array  # bytes in the radio's own format, which the next block may overwrite
    first_sample: int
    count: int
    padding: int = 0  # samples of silence at the end of `raw`, after the stream has ended


class BlockReader(Iterator[Block]):
    """Gives blocks of `block_samples`, rounded to the stride, whatever size the reads have.

    If `block_samples` is a function, it gives the size of the block that starts at a given sample.
    A live stream has a `gather` method, and each of its blocks also takes any further samples that
    have already arrived. Each block overwrites the last, unless `keeps_blocks` is set.
    """

    def __init__(
        self,
        stream: Readable,
        sample_format: SampleFormat,
        geometry: Geometry,
        block_samples: int | Callable[[int], int],
        first_sample: int = 0,
    ) -> None:
        self._stream, self._format, self._geometry = stream, sample_format, geometry
        self._block_samples, self._first_sample = block_samples, first_sample
        self._start = geometry.before * sample_format.sample_bytes
        # These bytes have been read, and begin the next block.
        self._overlap = np.full(self._start, sample_format.silent_byte, np.uint8)
        self.keeps_blocks, self._buffer = False, np.zeros(0, np.uint8)
        self._ended, self._finite = False, True

    def _next_count(self) -> int:
        """Return the number of samples that the next block will have, unless the stream ends."""
        geometry, size, wanted = self._geometry, self._format.sample_bytes, self._block_samples
        wanted = wanted(self._first_sample) if callable(wanted) else wanted
        count = max(round(wanted / geometry.stride), 1) * geometry.stride
        if not self._ended and (gather := getattr(self._stream, "gather", None)):
            missing = self._start + (count + geometry.after) * size - len(self._overlap)
            extra = min(max(gather(missing) - missing, 0) // size, MAX_EXTRA_SAMPLES)
            count += extra // geometry.stride * geometry.stride
        return count

    def __next__(self) -> Block:
        count, size, filled = self._next_count(), self._format.sample_bytes, len(self._overlap)
        length = self._start + (count + self._geometry.after) * size
        buffer = self._buffer if len(self._buffer) >= length else np.empty(length, np.uint8)
        raw, self._buffer = buffer[:length], np.zeros(0, np.uint8) if self.keeps_blocks else buffer
        raw[:filled] = self._overlap
        while not self._ended and filled < len(raw):
            got = self._stream.readinto(raw[filled:].data)
            filled += got
            self._ended = got == 0
        if filled % size:
            log.warning("the input ends in the middle of a sample, which is left out")
            filled -= filled % size
        self._overlap = raw[count * size : filled].copy()
        if filled <= self._start:
            raise StopIteration
        raw[filled:] = self._format.silent_byte
        if self._finite and self._format is SampleFormat.CF32:
            self._finite = bool(np.isfinite(raw.view(np.float32)).all())
            if not self._finite:
                log.warning("the input holds NaN or infinite values, which are read as 0")
        available = min(count, (filled - self._start) // size)
        block = Block(raw, self._first_sample, available, (len(raw) - filled) // size)
        self._first_sample += available
        return block
