"""Subtract the decoded messages of a batch from the frames that they overlap."""

import numpy as np

from coherer_core.kernels import Array, kernel, trailing_zeros
from coherer_decoder.modes.address_cache import NONE
from coherer_decoder.modes.demodulation import Workspace
from coherer_dsp.modes.cancellation import MIN_OVERLAP_CHIPS, subtract
from coherer_dsp.modes.matched_filter import PulseShape, expected_pulses
from coherer_dsp.modes.waveform import PREAMBLE_CHIPS

ADJACENT_FRAMES = 6  # tested for overlap on each side. A frame further away seldom overlaps.
CERTAIN_NATS = np.float32(1e3)  # the LLR of a bit that has passed the CRC


@kernel
def find_overlaps(
    index: int, frames: Array, results: Array, chip_samples: float
) -> tuple[int, bool]:
    """Return the messages that overlap frame `index`, and whether an untried stronger frame does.

    The messages are a mask, whose lowest bit is the frame ADJACENT_FRAMES earlier.
    """
    frame, overlaps, waits = frames[index], 0, False
    least = MIN_OVERLAP_CHIPS * chip_samples
    for n in range(max(index - ADJACENT_FRAMES, 0), min(index + ADJACENT_FRAMES + 1, len(frames))):
        other, length = frames[n], results[n].length
        samples = (PREAMBLE_CHIPS + 2 * length) * chip_samples if length else other.span_count
        if n != index and least - samples < other.sample - frame.sample < frame.span_count - least:
            overlaps |= (length > 0) << n - index + ADJACENT_FRAMES
            waits |= not (length or results[n].tried) and other.level > frame.level
    return overlaps, waits


@kernel
def subtract_overlapping(
    index: int, overlaps: int, start: float, frames: Array, interferers: Array, shape: PulseShape,
    work: Workspace,
) -> int:  # fmt: skip
    """Subtract the messages in `overlaps` from frame `index`, whose burst is at `start` in `work`.

    `interferers` has each frame's message. Return the least effort that detects the stronger
    messages among them, which the burst would not survive, or NONE if none was subtracted.
    """
    frame, effort = frames[index], NONE
    while overlaps:
        n, overlaps = index - ADJACENT_FRAMES + trailing_zeros(overlaps), overlaps & overlaps - 1
        other = interferers[n]
        apart = frames[n].sample - frame.sample + frames[n].fraction + other.shift - frame.fraction
        pulses = work.pulses[: PREAMBLE_CHIPS + 2 * other.length]
        llr = work.interferer_llr[: other.length]
        for b in range(len(llr)):
            llr[b] = CERTAIN_NATS if other.bits[b] else -CERTAIN_NATS
        expected_pulses(llr, pulses)
        i, q = work.i[: work.span_end], work.q[: work.span_end]
        if subtract(pulses, start + apart, shape, i, q, work.cancellation):
            effort = max(effort, int(other.least_effort) if other.level > frame.level else 0)
    return effort
