"""Flag the frames that overlap, so that the queue can keep them together for the decoder."""

from coherer_core.frames.header import JOINED, MAX_GROUP_FRAMES
from coherer_core.kernels import Array, kernel
from coherer_dsp.modes.formats import LONG_BITS
from coherer_dsp.modes.slicer import SHORT_MESSAGE_LLR
from coherer_dsp.modes.waveform import LONG_CHIPS, SHORT_CHIPS

GUARD_CHIPS = 4  # For this long, a burst's last pulse still reaches the next burst's filter.


@kernel
def join_overlapping(frames: Array, soft: Array, chip_samples: float) -> None:
    """Set JOINED on each frame that starts before an earlier Mode S burst has ended.

    A Mode A/C reply is never subtracted, so it can join a group but does not prolong one.
    """
    busy_until, size = -1.0, 0
    for frame in frames:
        if frame.sample < busy_until and size < MAX_GROUP_FRAMES:
            frame.flags |= JOINED
            size += 1
        else:
            busy_until, size = -1.0, 1
        if frame.soft_count == LONG_BITS:
            chips = SHORT_CHIPS if soft[frame.soft_at] < SHORT_MESSAGE_LLR else LONG_CHIPS
            busy_until = max(busy_until, frame.sample + (chips + GUARD_CHIPS) * chip_samples)
