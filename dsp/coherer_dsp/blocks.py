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

    raw: Array  # bytes in the radio's own format, valid until the next block is read
    first_sample: int
    count: int
    padding: int = 0  # samples of silence at the end of `raw`, after the stream has ended


def read_blocks(
    stream: Readable,
    sample_format: SampleFormat,
    geometry: Geometry,
    block_samples: int | Callable[[int], int],
    first_sample: int = 0,
) -> Iterator[Block]:
    """Yield blocks of `block_samples`, rounded to the stride, whatever size the reads have.

    If `block_samples` is a function, it gives the size of the block that starts at a given sample.
    A live stream has a `gather` method, and each of its blocks also takes any further samples that
    have already arrived.
    """
    sample_bytes, buffer = sample_format.sample_bytes, np.zeros(0, np.uint8)
    gather = getattr(stream, "gather", None)
    start = filled = geometry.before * sample_bytes
    ended, finite = False, True
    while True:
        wanted = block_samples(first_sample) if callable(block_samples) else block_samples
        count = max(round(wanted / geometry.stride), 1) * geometry.stride
        if gather and not ended:
            missing = start + (count + geometry.after) * sample_bytes - filled
            extra = min(max(gather(missing) - missing, 0) // sample_bytes, MAX_EXTRA_SAMPLES)
            count += extra // geometry.stride * geometry.stride
        if len(buffer) < (length := start + (count + geometry.after) * sample_bytes):
            kept, buffer = buffer[:filled], np.full(length, sample_format.silent_byte, np.uint8)
            buffer[: len(kept)] = kept
        raw = buffer[:length]
        while not ended and filled < len(raw):
            got = stream.readinto(raw[filled:].data)
            filled += got
            ended = got == 0
        if ended:
            if filled % sample_bytes:
                log.warning("the input ends in the middle of a sample, which is left out")
                filled -= filled % sample_bytes
            raw[filled:] = sample_format.silent_byte
        if filled <= start:
            break
        if finite and sample_format is SampleFormat.CF32:
            finite = bool(np.isfinite(raw.view(np.float32)).all())
            if not finite:
                log.warning("the input holds NaN or infinite values, which are read as 0")
        available = min(count, (filled - start) // sample_bytes)
        yield Block(raw, first_sample, available, (len(raw) - filled) // sample_bytes)
        first_sample += available
        raw[: -count * sample_bytes] = raw[count * sample_bytes :]
        filled = max(filled - count * sample_bytes, 0)
