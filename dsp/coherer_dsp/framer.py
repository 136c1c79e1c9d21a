"""Turn a source's samples into numbered, timed batches of frames, for any protocol."""

import logging
import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from coherer_dsp.blocks import Block, Geometry, Readable, read_blocks
from coherer_dsp.levels import measure
from coherer_queues.batch import Batch, Signal
from coherer_queues.gaps import Gap
from coherer_queues.reports import Radio

log = logging.getLogger(__name__)

MEASURE_NS = 10**9


class Demodulates(Protocol):
    geometry: Geometry
    effort: str  # may change between blocks

    def demodulate(self, block: Block) -> Iterator[Batch]: ...


class Source(Readable, Protocol):
    """Gives samples until `readinto` returns 0: at a break in them, or at their end."""

    def resume(self) -> int | None:
        """After a break, how many samples it lost. None at the end."""

    def clock(self, sample: int) -> tuple[int, float]:
        """When `sample` was captured, in Unix nanoseconds, and the nanoseconds to the next."""


class Cut(NamedTuple):
    """What came of some samples."""

    batch: Batch
    blind: list[Gap]
    next_sample: int
    radio: Radio | None = None


def cut_frames(
    source: Source,
    demodulator: Demodulates,
    signal: Signal,
    block_samples: int,
    batch_frames: int,
    first_sample: int = 0,
) -> Iterator[Cut]:
    """Yield at least once for each block, so that a quiet sky is not mistaken for a hang."""
    seq, sample, geometry = 0, first_sample, demodulator.geometry
    measured = -math.inf
    while True:
        for block in read_blocks(source, signal.sample_format, geometry, block_samples, sample):
            start_ns, sample_ns = source.clock(block.first_sample)
            sample = block.first_sample + block.count
            radio = None
            if (block.first_sample - measured) * sample_ns >= MEASURE_NS:
                measured, radio = block.first_sample, measure(block, signal.sample_format, geometry)
            for found in demodulator.demodulate(block):
                frames = found.frames
                into_block = frames["sample"] - geometry.before
                frames["seq"] = np.arange(seq, seq + len(frames))
                frames["captured_ns"] = start_ns + (
                    (into_block + frames["fraction"]) * sample_ns
                ).astype(np.int64)
                frames["sample"] = block.first_sample + into_block
                # Timing can put a burst at the very start a little before the first sample.
                for frame in frames[: np.searchsorted(frames["sample"], 0)]:
                    frame["span_lead"] -= frame["sample"]
                    frame["sample"] = frame["fraction"] = 0
                seq += len(frames)
                for first in range(0, max(len(frames), 1), batch_frames):
                    yield Cut(found.select(slice(first, first + batch_frames)), [], sample, radio)
        lost = source.resume()
        if lost is None:
            break
        from_ns, to_ns = source.clock(sample)[0], source.clock(sample + lost)[0]
        blind = Gap(
            kind="blind", count=lost, from_ns=from_ns, to_ns=to_ns, policy="overrun",
            blind_seconds=lost / signal.rate_hz,
        )  # fmt: skip
        sample += lost
        yield Cut(Batch.empty(signal), [blind], sample)
    if sample == 0:
        log.warning("the input holds no samples")
