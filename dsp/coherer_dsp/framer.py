"""Turn a source's samples into numbered, timed batches of frames, for any protocol."""

import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import numpy as np

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.uplink.status import Radio
from coherer_dsp.blocks import Block, BlockReader, Geometry, Readable
from coherer_dsp.frontend.format_detection import detect_format
from coherer_dsp.frontend.front_end import LONGEST_TONE_S, FrontEnd
from coherer_dsp.frontend.levels import measure_levels

log = logging.getLogger(__name__)

LEVELS_INTERVAL_NS = 10**9  # the radio's levels are measured this often
MAX_SLEW_NS = 50_000_000  # a smaller jump of the clock between two blocks is slew, and not a step


class Demodulator(Protocol):
    """Detects bursts, and yields their frames in order, in arrays that it may reuse.

    A frame's `sample` counts from the stream's start, at the rate of `signal`. If a lower effort
    would miss a frame, its flags give the least effort that detects it. A node that sheds work
    estimates the bursts that it did not detect from those marks.

    The front end removes DC, steady carriers and IQ imbalance from the demodulator's blocks.
    A demodulator may also have these attributes:

        longest_tone_s  How long the protocol's own signals can look like a carrier. With
                        `math.inf`, the front end removes no carrier and no DC.
        rejects_images  If true, the front end leaves IQ imbalance to the demodulator.
        buffer_bytes    The size of the largest array that a block makes. A live node keeps freed
                        memory of that size for the next block, which saves page faults.
        unsent          For a demodulator that leaves the samples out of some frames. If the caller
                        sets it to a dict, the demodulator puts those samples there, by `sample`.
        begin           A method `begin(block, executor)`, which takes the place of `demodulate`
                        when samples can be read ahead. It gives the executor the work that needs no
                        earlier block's result, and returns a function that yields the frames.
                        One thread begins the blocks in order, and another finishes them in order.
    """

    signal: Signal  # describes the samples that the frames carry
    geometry: Geometry
    effort: str  # may change between blocks

    def demodulate(self, block: Block) -> Iterator[Batch]: ...

    def flush(self) -> Iterator[Batch]:
        """Yield the frames that are still buffered, at a discontinuity or at the stream's end."""


class Discontinuity(NamedTuple):
    """A break in a source's samples."""

    samples: int  # how many samples were lost
    cause: str
    trouble: str = ""  # describes the radio's fault, while the radio still gives no samples


class Source(Readable, Protocol):
    """A stream of samples whose `readinto` returns 0 at a discontinuity and at the end."""

    def resume(self) -> Discontinuity | None:
        """Step over the discontinuity and return it, or return None at the stream's end."""

    def clock(self, sample: int) -> tuple[int, float]:
        """Return a sample's capture time in Unix nanoseconds, and the sample period."""


class FramerOutput(NamedTuple):
    """A batch of frames, with the listening time, blind time and levels that accompany it."""

    batch: Batch
    blind: list[Gap]
    next_sample: int
    radio: Radio | None = None
    listened: Span | None = None


def _check_format(raw: Array, signal: Signal) -> None:
    """Warn if the samples seem to be in another format than the one that was given."""
    likely = None if signal.audio else detect_format(raw)
    if likely is not None and likely is not signal.sample_format:
        name, read_as = likely.name.lower(), signal.sample_format.name.lower()
        log.warning("the samples look like %s, not %s; give --format %s", name, read_as, name)


class BegunBlock(NamedTuple):
    """A block that has been read and corrected, or the break that follows the last such block."""

    batches: Callable[[], Iterable[Batch]]
    next_sample: int
    anchor: int  # the sample whose capture time is `anchor_ns`
    anchor_ns: int
    sample_ns: float
    radio: Radio | None = None
    listened: Span | None = None
    blind: Gap | None = None


class Framer:
    """Runs a demodulator over a source, and numbers and timestamps its frames.

    Iterate it, or call its two steps `begin` and `finish`, which may be on two threads. Each block
    yields at least one output, so that a quiet channel is not mistaken for a hang.

    `record_iq` is called with each block's first sample, capture time and uncorrected bytes.
    `inspect` is called with the same bytes, and must not keep them.
    """

    def __init__(
        self,
        source: Source,
        demodulator: Demodulator,
        signal: Signal,
        block_samples: int | Callable[[int], int],
        batch_frames: int | Callable[[], int],
        first_sample: int = 0,
        record_iq: Callable[[int, int, bytes], None] | None = None,
        inspect: Callable[[Array], None] | None = None,
    ) -> None:
        self.ended = False
        self._source, self._demodulator, self._signal = source, demodulator, signal
        self._block_samples, self._batch_frames = block_samples, batch_frames
        self._record_iq, self._inspect = record_iq, inspect
        self._seq, self._sample, self._measured_sample = 0, first_sample, -math.inf
        self._clock = 0, 0, 0.0  # the latest block's anchor, its time and the sample period
        self._last_span_end_ns = -math.inf
        longest_tone_s = getattr(demodulator, "longest_tone_s", LONGEST_TONE_S)
        corrects_imbalance = not getattr(demodulator, "rejects_images", False)
        self._front_end = FrontEnd(signal, demodulator.geometry, longest_tone_s, corrects_imbalance)
        self._blocks: BlockReader | None = None  # None at a discontinuity

    def begin(self, executor: Executor | None = None) -> Iterator[BegunBlock]:
        """Read and correct the next blocks. A later call continues where this iterator stopped."""
        while not self.ended:
            if self._blocks is None:
                self._front_end.resume()
                self._blocks = BlockReader(
                    self._source, self._signal.sample_format, self._front_end.geometry,
                    self._block_samples, self._sample,
                )  # fmt: skip
            self._blocks.keeps_blocks = executor is not None
            for block in self._blocks:
                yield self._begin_block(block, executor)
            yield BegunBlock(self._demodulator.flush, self._sample, *self._clock)
            self._blocks, lost = None, self._source.resume()
            if lost is not None:
                yield self._step_over(lost)
                continue
            self.ended = True
            if self._sample == 0:
                log.warning("the input holds no samples")

    def finish(self, begun: BegunBlock) -> Iterator[FramerOutput]:
        """Number and timestamp a block's frames, and split them to the batch size."""
        signal, listened, limit = self._demodulator.signal, begun.listened, self._batch_frames
        max_frames = limit() if callable(limit) else limit
        decimation = self._signal.rate_hz / signal.rate_hz
        for found in begun.batches():
            frames, seq = found.frames, self._seq
            since = (frames["sample"] + frames["fraction"]) * decimation - begun.anchor
            frames["captured_ns"] = begun.anchor_ns + (since * begun.sample_ns).astype(np.int64)
            frames["seq"], self._seq = np.arange(seq, seq + len(frames)), seq + len(frames)
            for part in found.split(max_frames):
                yield FramerOutput(part, [], begun.next_sample, begun.radio, listened)
                listened = None
        if listened or begun.blind:
            blind = [begun.blind] if begun.blind else []
            yield FramerOutput(Batch.empty(signal), blind, begun.next_sample, begun.radio, listened)

    def __iter__(self) -> Iterator[FramerOutput]:
        for begun in self.begin():
            yield from self.finish(begun)

    def _begin_block(self, block: Block, executor: Executor | None) -> BegunBlock:
        corrected, signal = self._front_end.correct(block), self._signal
        anchor, self._sample, radio = block.first_sample, block.first_sample + block.count, None
        start_ns, sample_ns = self._source.clock(anchor)
        self._clock = anchor, start_ns, sample_ns
        before, size = self._demodulator.geometry.before, signal.sample_format.sample_bytes
        new_samples = block.raw[before * size : (before + block.count) * size]
        if self._measured_sample == -math.inf:
            _check_format(new_samples, signal)
        if (anchor - self._measured_sample) * sample_ns >= LEVELS_INTERVAL_NS:
            self._measured_sample, radio = anchor, measure_levels(new_samples, signal)
        if self._inspect:
            self._inspect(new_samples)
        if self._record_iq:
            self._record_iq(anchor, start_ns, new_samples.tobytes())
        if executor and (begin := getattr(self._demodulator, "begin", None)):
            batches = begin(corrected, executor)
        else:
            batches = functools.partial(self._demodulator.demodulate, corrected)
        listened = self._next_span(start_ns, block.count * sample_ns)
        return BegunBlock(batches, self._sample, *self._clock, radio, listened)

    def _step_over(self, lost: Discontinuity) -> BegunBlock:
        # Read the clock only once, since it could be set between two readings.
        lost_from_ns, sample_ns = self._source.clock(self._sample)
        from_ns, to_ns = self._next_span(lost_from_ns, lost.samples * sample_ns)
        blind = Gap(
            kind="blind", count=lost.samples, from_ns=from_ns, to_ns=to_ns, policy=lost.cause,
            blind_seconds=lost.samples / self._signal.rate_hz,
        )  # fmt: skip
        self._sample += lost.samples
        radio = Radio(trouble=lost.trouble) if lost.trouble else None
        return BegunBlock(tuple, self._sample, *self._clock, radio, blind=blind)

    def _next_span(self, from_ns: int, length_ns: float) -> Span:
        """Return a span of capture time that joins the previous span, so that spans add up."""
        last_ns = self._last_span_end_ns
        joined_ns = int(last_ns) if abs(from_ns - last_ns) < MAX_SLEW_NS else from_ns
        self._last_span_end_ns = to_ns = max(from_ns + round(length_ns), joined_ns + 1)
        return Span(joined_ns, to_ns)
