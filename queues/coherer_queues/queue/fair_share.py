"""Share the decoder among targets that each have a channel, by their weights.

A frame's value is divided by the air time of its target's that the queue has lately kept. So a
downlink that never stops gives way to a beacon, however strong it is, and still has its share.
"""

import math
from collections.abc import Mapping

import numpy as np

from coherer_core.frames.header import GIVEN_UP, FrameClass
from coherer_core.kernels import Array
from coherer_dsp.satellite.downlink import RATE_HZ

MEMORY_S = 20.0  # more is fair over a longer time, and is slower to forgive
FREE_S = 1.0  # of air time, which halves a value
MAX_TARGETS = 4096


class FairShare:
    def __init__(self) -> None:
        self.weights: Mapping[int, float] = {}  # by target, where it is not 1
        self._used: dict[int, tuple[float, int]] = {}  # seconds, and when. The latest is last.

    def factors(self, frames: Array, now_ns: int) -> Array:
        """For each frame's value. A watched target is not held to its share."""
        factors = np.ones(len(frames))
        rows = frames[["target", "span_count", "frame_class", "flags"]].tolist()
        for n, (target, samples, frame_class, flags) in enumerate(rows):
            if flags & GIVEN_UP:  # it never enters the queue
                continue
            used_s, at_ns = self._used.pop(target, (0.0, now_ns))
            used_s = used_s * math.exp(min(at_ns - now_ns, 0) * 1e-9 / MEMORY_S) + samples / RATE_HZ
            self._used[target] = used_s, now_ns
            share = 1 if frame_class == FrameClass.WATCHED else FREE_S / (FREE_S + used_s)
            factors[n] = share * self.weights.get(target, 1)
        while len(self._used) > MAX_TARGETS:
            del self._used[next(iter(self._used))]
        return factors

    def refund(self, frames: Array) -> None:
        """These have left the queue without being tried."""
        for target, samples, flags in frames[["target", "span_count", "flags"]].tolist():
            if (used := self._used.get(target)) and not flags & GIVEN_UP:
                self._used[target] = max(used[0] - samples / RATE_HZ, 0), used[1]
