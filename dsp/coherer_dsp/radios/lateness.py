"""Estimate the samples that a radio or its driver lost, from how late the others arrive.

A sample's lag is when it arrived, less when the count of samples says that it was due. Buffers
only ever add to it, so the least lag in a second is what matters. A crystal that is off makes that
creep. A hold-up makes it rise, and fall again. Only a loss makes it rise and stay.
"""

import math

WINDOW_NS = 10**9
CREEP = 500e-6  # that is put down to the crystal: five times a bad one
STEP_NS = 25_000_000  # a smaller loss is noticed once others have added to it
CATCHING_UP_NS = 5_000_000  # a lag that falls this much in a window has not settled
SUSPECT_WINDOWS = 3  # after the radio reports an overrun, in which any rise counts


class Lateness:
    def __init__(self, rate_hz: float) -> None:
        self._sample_ns = 1e9 / rate_hz
        self._samples = self._suspect = 0
        self._began_ns: int | None = None
        self._floor = self._before = self._least = math.inf  # lags

    def overrun(self) -> None:
        self._suspect = SUSPECT_WINDOWS

    def arrived(self, samples: int, now_ns: int) -> int:
        """Returns how many samples are now judged to be lost."""
        if self._began_ns is None:
            self._began_ns = now_ns
        lost = 0
        if now_ns - self._began_ns >= WINDOW_NS:
            lost = self._end_window(now_ns - self._began_ns)
            self._began_ns = now_ns
        self._samples += samples + lost
        self._least = min(self._least, now_ns - self._samples * self._sample_ns)
        return lost

    def _end_window(self, elapsed_ns: int) -> int:
        least, before, self._least = self._least, self._before, math.inf
        self._floor = min(self._floor, least)
        rise_ns, lost = min(least, before) - self._floor, 0
        if least > before - CATCHING_UP_NS and (rise_ns > STEP_NS or self._suspect == 1):
            lost = max(int(rise_ns / self._sample_ns), 1)
            self._suspect = 0
        self._suspect -= self._suspect > 1
        self._before = least - lost * self._sample_ns
        if not self._suspect:
            self._floor = min(self._floor + CREEP * min(elapsed_ns, 2 * WINDOW_NS), self._before)
        return lost
