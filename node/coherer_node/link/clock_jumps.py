"""Make the message clock jump wherever the count of samples has been broken.

The clock counts samples. Where a radio's samples are missing, their number is an estimate, so the
clock is then wrong by some milliseconds. A multilateration server takes a step of over 1.5 us for a
bad receiver, unless its client announces the step, and mlat-client announces only a step of over
1.25 s. So each such break moves the clock of the feeds far ahead.
"""

from collections import deque

import numpy as np

from coherer_core.kernels import Array
from coherer_core.records.reasons import OVERRUN
from coherer_core.wire import Header
from coherer_decoder.messages import CLOCK_HZ

# No delay of the messages can hide a jump of this length. A restarted decoder forgets its jumps,
# and mlat-client follows a clock back at once only if it goes back by over 90 s.
JUMP_S = 300
KEPT_JUMPS = 64  # No frame waits in the queue through this many breaks.


class ClockJumps:
    """Notes the breaks as batches arrive, and applies the jumps as messages are decoded."""

    def __init__(self) -> None:
        self._count, self._dsp_id, self._broken = 0, "", False
        self._clocks: deque[int] = deque(maxlen=KEPT_JUMPS)  # of the first frame after each break

    def note(self, header: Header, frames: Array) -> None:
        """Note a batch. Any blind time in its header came before its frames."""
        if header.dsp_id != self._dsp_id:  # Another DSP stage may count from another start.
            self._dsp_id = header.dsp_id
            self._clocks.clear()
        # The length of an overrun is exact.
        self._broken |= any(gap.kind == "blind" and gap.policy != OVERRUN for gap in header.gaps)
        if self._broken and len(frames):
            self._count, self._broken = self._count + 1, False
            self._clocks.append(int(frames["sample"].min() * (CLOCK_HZ / header.signal.rate_hz)))

    def applied_to(self, messages: Array) -> Array:
        """Return the messages with their clocks moved by the jumps that came before each."""
        if not self._count:
            return messages
        later = len(self._clocks) - np.searchsorted(self._clocks, messages["clock"], "right")
        moved = messages.copy()
        moved["clock"] += (self._count - later) * round(JUMP_S * CLOCK_HZ)
        return moved
