"""Share the decoder by weight among targets that each have a channel of their own.

A frame's value is divided by the air time that the queue has recently kept for its target. A strong
transmitter that never stops therefore gives way to an occasional beacon, but still gets its share.
"""

import math
from collections.abc import Mapping

import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import GIVEN_UP, FrameClass, oversampling
from coherer_core.kernels import Array

# The time constant with which used air time is forgotten. A longer one is fair over a longer time,
# but holds a past burst against its target for longer.
MEMORY_S = 20.0
# The used air time that halves a frame's value. With more, a frame's chance counts for more, and
# fairness for less.
HALVING_AIR_TIME_S = 1.0
MAX_TARGETS = 4096  # Beyond this many, the target that was charged longest ago is forgotten.


def _air_times_s(batch: Batch) -> list[float]:
    rates_hz = batch.signal.rate_hz * oversampling(batch.frames)
    return list(map(float, batch.frames["span_count"] / rates_hz))


class FairShare:
    """Keeps the air time that each target has recently used."""

    def __init__(self) -> None:
        self.weights: Mapping[int, float] = {}  # by target; the default is 1
        # Each target's air time in seconds and the time of its last charge, in order of that time.
        self._used: dict[int, tuple[float, int]] = {}

    def charge(self, batch: Batch, now_ns: int) -> Array:
        """Charge each frame's air time to its target, and return a factor for each frame's value.

        A watched target is not held to its share.
        """
        factors, times_s = np.ones(len(batch)), _air_times_s(batch)
        rows = batch.frames[["target", "frame_class", "flags"]].tolist()
        for n, (target, frame_class, flags) in enumerate(rows):
            if flags & GIVEN_UP:  # Such a frame never enters the queue.
                continue
            used_s, at_ns = self._used.pop(target, (0.0, now_ns))
            used_s = used_s * math.exp(min(at_ns - now_ns, 0) * 1e-9 / MEMORY_S) + times_s[n]
            self._used[target] = used_s, now_ns
            watched = frame_class == FrameClass.WATCHED
            share = 1 if watched else HALVING_AIR_TIME_S / (HALVING_AIR_TIME_S + used_s)
            factors[n] = share * self.weights.get(target, 1)
        while len(self._used) > MAX_TARGETS:
            del self._used[next(iter(self._used))]
        return factors

    def refund(self, batch: Batch) -> None:
        """Give back the air time of frames that left the queue without being tried."""
        rows = batch.frames[["target", "flags"]].tolist()
        for (target, flags), time_s in zip(rows, _air_times_s(batch), strict=True):
            if (used := self._used.get(target)) and not flags & GIVEN_UP:
                used_s, at_ns = used
                self._used[target] = max(used_s - time_s, 0), at_ns
