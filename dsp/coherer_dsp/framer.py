"""Turn a source's samples into numbered, timed batches of frames, for any protocol."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from coherer_core.buckets import Span
from coherer_core.frames.batch import Batch
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.uplink.status import Radio
from coherer_dsp.blocks import Block, Geometry, Readable, read_blocks
from coherer_dsp.frontend.format_detection import detect_format
from coherer_dsp.frontend.front_end import LONGEST_TONE_S, FrontEnd
from coherer_dsp.frontend.levels import measure_levels

log = logging.getLogger(__name__)

LEVELS_INTERVAL_NS = 10**9  # the radio's levels are measured this often
MAX_SLEW_NS = 50_000_000  # a smaller jump of the clock between two blocks is slew, and not a step


class Demodulator(Protocol):
    """Detects bursts, and yields their frames in order, in arrays that it may reuse.

    A frame's `sample` counts from the stream's start, at the rate of `signal`.

    The front end removes DC, steady carriers and IQ imbalance from the demodulator's blocks.
    A demodulator may also have these attributes:

        longest_tone_s  How long the protocol's own signals can look like a carrier. With
                        `math.inf`, the front end removes no carrier and no DC.
        rejects_images  If true, the front end leaves IQ imbalance to the demodulator.
        unsent          For a demodulator that leaves the samples out of some frames. If the caller
                        sets it to a dict, the demodulator puts those samples there, by `sample`.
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


def detect_frames(
    source: Source,
    demodulator: Demodulator,
    signal: Signal,
    block_samples: int | Callable[[int], int],
    batch_frames: int | Callable[[], int],
    first_sample: int = 0,
    record_iq: Callable[[int, int, bytes], None] | None = None,
    inspect: Callable[[Array], None] | None = None,
) -> Iterator[FramerOutput]:
    """Run the demodulator over the source, and number and timestamp its frames.

    Each block yields at least one output, so that a quiet channel is not mistaken for a hang.
    `record_iq` is called with each block's first sample, capture time and uncorrected bytes.
    `inspect` is called with the same bytes, and must not keep them.
    """
    seq, sample, geometry = 0, first_sample, demodulator.geometry
    measured_sample, size = -math.inf, signal.sample_format.sample_bytes
    anchor, start_ns, sample_ns = 0, 0, 0.0  # the source's clock at the latest block
    decimation = signal.rate_hz / demodulator.signal.rate_hz
    last_span_end_ns = -math.inf
    longest_tone_s = getattr(demodulator, "longest_tone_s", LONGEST_TONE_S)
    corrects_imbalance = not getattr(demodulator, "rejects_images", False)
    front_end = FrontEnd(signal, geometry, longest_tone_s, corrects_imbalance)

    def next_span(from_ns: int, length_ns: float) -> Span:
        """Return a span of capture time that joins the previous span, so that spans add up."""
        nonlocal last_span_end_ns
        joined_ns = (
            int(last_span_end_ns) if abs(from_ns - last_span_end_ns) < MAX_SLEW_NS else from_ns
        )
        last_span_end_ns = to_ns = max(from_ns + round(length_ns), joined_ns + 1)
        return Span(joined_ns, to_ns)

    def outputs(
        batches: Iterable[Batch], radio: Radio | None = None, listened: Span | None = None
    ) -> Iterator[FramerOutput]:
        """Number and timestamp the batches' frames, and split them to the batch size."""
        nonlocal seq
        max_frames = batch_frames() if callable(batch_frames) else batch_frames
        for found in batches:
            frames = found.frames
            since = (frames["sample"] + frames["fraction"]) * decimation - anchor
            frames["captured_ns"] = start_ns + (since * sample_ns).astype(np.int64)
            frames["seq"], seq = np.arange(seq, seq + len(frames)), seq + len(frames)
            for part in found.split(max_frames):
                yield FramerOutput(part, [], sample, radio, listened)
                listened = None
        if listened:
            yield FramerOutput(Batch.empty(demodulator.signal), [], sample, radio, listened)

    while True:
        blocks = read_blocks(
            source, signal.sample_format, front_end.geometry, block_samples, sample
        )
        for block, corrected in front_end.correct(blocks):
            anchor, sample, radio = block.first_sample, block.first_sample + block.count, None
            start_ns, sample_ns = source.clock(anchor)
            new_samples = block.raw[geometry.before * size : (geometry.before + block.count) * size]
            if measured_sample == -math.inf:
                _check_format(new_samples, signal)
            if (anchor - measured_sample) * sample_ns >= LEVELS_INTERVAL_NS:
                measured_sample, radio = anchor, measure_levels(new_samples, signal)
            if inspect:
                inspect(new_samples)
            if record_iq:
                record_iq(anchor, start_ns, new_samples.tobytes())
            listened = next_span(start_ns, block.count * sample_ns)
            yield from outputs(demodulator.demodulate(corrected), radio, listened)
        yield from outputs(demodulator.flush())
        lost = source.resume()
        if lost is None:
            break
        # Read the clock only once, since it could be set between two readings.
        lost_from_ns, lost_sample_ns = source.clock(sample)
        from_ns, to_ns = next_span(lost_from_ns, lost.samples * lost_sample_ns)
        blind = Gap(
            kind="blind", count=lost.samples, from_ns=from_ns, to_ns=to_ns, policy=lost.cause,
            blind_seconds=lost.samples / signal.rate_hz,
        )  # fmt: skip
        sample += lost.samples
        radio = Radio(trouble=lost.trouble) if lost.trouble else None
        yield FramerOutput(Batch.empty(demodulator.signal), [blind], sample, radio)
    if sample == 0:
        log.warning("the input holds no samples")
