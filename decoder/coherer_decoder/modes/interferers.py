"""Subtract the decoded messages of a batch from the frames that they overlap."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.modes.address_cache import NONE
from coherer_decoder.modes.demodulation import Workspace
from coherer_dsp.modes.cancellation import subtract
from coherer_dsp.modes.matched_filter import PulseShape, expected_pulses
from coherer_dsp.modes.waveform import LONG_CHIPS, PREAMBLE_CHIPS

ADJACENT_FRAMES = 6  # tested for overlap on each side. A frame further away seldom overlaps.
CERTAIN_NATS = np.float32(1e3)  # the LLR of a bit that has passed the CRC


@kernel
def subtract_overlapping(
    index: int, start: float, frames: Array, interferers: Array, shape: PulseShape, work: Workspace
) -> int:
    """Subtract the messages that overlap frame `index`, whose burst is at `start` in `work`.

    `interferers` has each frame's result so far. Return the least effort that detects all the
    messages that were subtracted, or NONE if there were none.
    """
    frame, effort = frames[index], NONE
    for n in range(max(index - ADJACENT_FRAMES, 0), min(index + ADJACENT_FRAMES + 1, len(frames))):
        other = interferers[n]
        apart = frames[n].sample - frame.sample + frames[n].fraction + other.shift - frame.fraction
        if n != index and other.length and abs(apart) < LONG_CHIPS * shape.chip_samples:
            pulses = work.pulses[: PREAMBLE_CHIPS + 2 * other.length]
            llr = work.interferer_llr[: other.length]
            for b in range(len(llr)):
                llr[b] = CERTAIN_NATS if other.bits[b] else -CERTAIN_NATS
            expected_pulses(llr, pulses)
            i, q = work.i[: work.span_end], work.q[: work.span_end]
            if subtract(pulses, start + apart, shape, i, q, work.cancellation):
                effort = max(effort, int(other.least_effort))
    return effort
