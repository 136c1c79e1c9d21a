"""Subtract the messages of a batch from the frames that they overlap."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.modes.address_cache import NONE
from coherer_decoder.modes.coherent import LONG_CHIPS
from coherer_dsp.modes.cancellation import subtract
from coherer_dsp.modes.matched_filter import PREAMBLE_CHIPS, expected_pulses

NEIGHBOURS = 6  # frames on each side that may overlap a frame
CERTAIN_NATS = np.float32(1e3)


@kernel
def cancel(
    index: int, start: float, frames: Array, interferers: Array, shape: Record, work: Record
) -> int:
    """Subtract the messages that overlap frame `index`, which is at `start` in the workspace.

    `interferers` has each frame's result so far. Returns the least effort that detects all the
    messages subtracted, or NONE if there are none.
    """
    frame, effort = frames[index], NONE
    for n in range(max(index - NEIGHBOURS, 0), min(index + NEIGHBOURS + 1, len(frames))):
        other = interferers[n]
        apart = frames[n].sample - frame.sample + frames[n].fraction + other.shift - frame.fraction
        if n != index and other.length and abs(apart) < LONG_CHIPS * shape.chip:
            pulses = work.pulses[: PREAMBLE_CHIPS + 2 * other.length]
            llr = work.scratch[0, : other.length]
            for b in range(len(llr)):
                llr[b] = CERTAIN_NATS if other.bits[b] else -CERTAIN_NATS
            expected_pulses(llr, pulses)
            i, q = work.samples[0, : work.span_end], work.samples[1, : work.span_end]
            if subtract(pulses, start + apart, shape, i, q, work.cancelling):
                effort = max(effort, int(other.least_effort))
    return effort
