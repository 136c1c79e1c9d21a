"""Cut a stream of samples into overlapping blocks, in constant memory.

    raw   [─ before ─][────────── count ──────────][─── after ───]
                      ▲ first_sample

A burst belongs to the block in whose `count` samples it starts. The samples before and after are
the neighbours', or silence at the stream's ends, so no burst is cut in two or found twice.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array

log = logging.getLogger(__name__)

MAX_SPARE_SAMPLES = 1 << 17  # one transfer of an RTL-SDR


class Readable(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...


@dataclass(frozen=True)
class Geometry:
    """The block alignment and overlap that a demodulator needs, in samples."""

    stride: int  # a block's count is a multiple of this, except at the stream's end
    before: int
    after: int


@dataclass(frozen=True)
class Block:
    raw: Array  # bytes in the radio's own format, valid until the next block is read
    first_sample: int
    count: int
    padding: int = 0  # samples at the end of `raw` that are silence, since the stream has ended


def read_blocks(
    stream: Readable,
    sample_format: SampleFormat,
    geometry: Geometry,
    block_samples: int | Callable[[int], int],
    first_sample: int = 0,
) -> Iterator[Block]:
    """Yield blocks of `block_samples`, rounded to the stride, whatever size the reads have.

    If `block_samples` is a function, it gives the size of the block that starts at a sample.
    A live stream has a `gather` method, and its blocks also take what else has come by then.
    """
    size, store = sample_format.sample_bytes, np.zeros(0, np.uint8)
    gather = getattr(stream, "gather", None)
    start = filled = geometry.before * size
    ended, finite = False, True
    while True:
        wanted = block_samples(first_sample) if callable(block_samples) else block_samples
        count = max(round(wanted / geometry.stride), 1) * geometry.stride
        if gather and not ended:
            missing = start + (count + geometry.after) * size - filled
            spare = min(max(gather(missing) - missing, 0) // size, MAX_SPARE_SAMPLES)
            count += spare // geometry.stride * geometry.stride
        if len(store) < (length := start + (count + geometry.after) * size):
            kept, store = store[:filled], np.full(length, sample_format.silent_byte, np.uint8)
            store[: len(kept)] = kept
        raw = store[:length]
        while not ended and filled < len(raw):
            got = stream.readinto(raw[filled:].data)
            filled += got
            ended = got == 0
        if ended:
            if filled % size:
                log.warning("the input ends in the middle of a sample, which is left out")
                filled -= filled % size
            raw[filled:] = sample_format.silent_byte
        if filled <= start:
            break
        if finite and sample_format is SampleFormat.CF32:
            finite = bool(np.isfinite(raw.view(np.float32)).all())
            if not finite:
                log.warning("the input holds NaN or infinite values, which are read as 0")
        available = min(count, (filled - start) // size)
        yield Block(raw, first_sample, available, (len(raw) - filled) // size)
        first_sample += available
        raw[: -count * size] = raw[count * size :]
        filled = max(filled - count * size, 0)
