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
from coherer_dsp.frontend.levels import measure

log = logging.getLogger(__name__)

MEASURE_NS = 10**9
JOIN_NS = 50_000_000  # a smaller change of the clock between blocks is slew, and not a step


class Demodulator(Protocol):
    """Detects bursts and yields their frames in order, in arrays that it may reuse.

    A frame's `sample` counts from the stream's start, at the rate of `signal`.

    Its blocks come without DC, steady carriers and IQ imbalance. It may have a `longest_tone_s`:
    how long its own signals can pass for a carrier. With `math.inf`, no carrier or DC is removed.
    If it has a true `rejects_images`, IQ imbalance is left to it. If it leaves out some frames'
    samples, it may have `unsent`. When that is set to a dict, it puts them there, by `sample`.
    """

    signal: Signal  # of the samples that the frames carry
    geometry: Geometry
    effort: str  # may change between blocks

    def demodulate(self, block: Block) -> Iterator[Batch]: ...

    def flush(self) -> Iterator[Batch]:
        """Yield the frames that are still buffered, at a discontinuity or at the stream's end."""


class Discontinuity(NamedTuple):
    samples: int  # that were lost
    cause: str
    trouble: str = ""  # the radio's fault, if it still gives no samples


class Source(Readable, Protocol):
    """Gives samples until `readinto` returns 0, at a discontinuity or at the stream's end."""

    def resume(self) -> Discontinuity | None:
        """Step over the discontinuity and return it, or return None at the stream's end."""

    def clock(self, sample: int) -> tuple[int, float]:
        """The capture time of `sample` in Unix nanoseconds, and the sample period."""


class FramerOutput(NamedTuple):
    """A batch of frames, with the listening time, blind time and levels that go with it."""

    batch: Batch
    blind: list[Gap]
    next_sample: int
    radio: Radio | None = None
    listened: Span | None = None


def _check_format(raw: Array, signal: Signal) -> None:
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

    It yields at least once for each block, so that a quiet channel is not mistaken for a hang.
    `record_iq` is given each block's first sample, its capture time and the radio's own bytes.
    `inspect` is given those bytes too, and must not keep them.
    """
    seq, sample, geometry = 0, first_sample, demodulator.geometry
    measured, size = -math.inf, signal.sample_format.sample_bytes
    anchor, start_ns, sample_ns = 0, 0, 0.0  # the clock at the last block
    stride = signal.rate_hz / demodulator.signal.rate_hz
    reached_ns = -math.inf
    longest_tone_s = getattr(demodulator, "longest_tone_s", LONGEST_TONE_S)
    balances = not getattr(demodulator, "rejects_images", False)
    front_end = FrontEnd(signal, geometry, longest_tone_s, balances)

    def next_span(from_ns: int, length_ns: float) -> Span:
        """A span of capture time that starts where the last one ended, so that spans add up."""
        nonlocal reached_ns
        joined_ns = int(reached_ns) if abs(from_ns - reached_ns) < JOIN_NS else from_ns
        reached_ns = to_ns = max(from_ns + round(length_ns), joined_ns + 1)
        return Span(joined_ns, to_ns)

    def outputs(
        batches: Iterable[Batch], radio: Radio | None = None, listened: Span | None = None
    ) -> Iterator[FramerOutput]:
        nonlocal seq
        max_frames = batch_frames() if callable(batch_frames) else batch_frames
        for found in batches:
            frames = found.frames
            since = (frames["sample"] + frames["fraction"]) * stride - anchor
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
            if measured == -math.inf:
                _check_format(new_samples, signal)
            if (anchor - measured) * sample_ns >= MEASURE_NS:
                measured, radio = anchor, measure(new_samples, signal)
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
        # One reading of the clock, which could be set between two.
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
