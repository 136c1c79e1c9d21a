"""Estimate from arrival times how many samples a radio or its driver has lost.

A sample's latency is its arrival time minus the time at which the sample count says it was due.
Buffering only adds latency, so the estimator tracks the minimum latency in each second. Clock drift
moves that minimum slowly. A delay makes the minimum rise and fall again. Only a loss makes it rise
and stay.
"""

import math

WINDOW_NS = 10**9  # a longer window sees through longer delays, and reports a loss later
MAX_DRIFT = 500e-6  # drift up to this rate, five times a bad crystal's, is not a loss
MIN_LOSS_NS = 25_000_000  # a smaller loss is noticed only once other losses have added to it
CATCHING_UP_NS = 5_000_000  # a latency that falls this much in a window has not yet settled
SUSPECT_WINDOWS = 3  # this many windows after a reported overrun, any rise counts as a loss


class SampleLossEstimator:
    def __init__(self, rate_hz: float) -> None:
        self._sample_ns = 1e9 / rate_hz
        self._samples = self._suspect_windows = 0
        self._began_ns: int | None = None
        self._baseline = self._previous_min = self._window_min = math.inf  # latencies
        self._latest = 0.0

    def note_overrun(self) -> None:
        """Note that the radio has reported an overrun, so that even a small loss is counted."""
        self._suspect_windows = SUSPECT_WINDOWS

    def add_arrival(self, samples: int, now_ns: int) -> int:
        """Record the arrival of samples, and return how many samples are newly judged lost."""
        if self._began_ns is None:
            self._began_ns = now_ns
        lost = 0
        if now_ns - self._began_ns >= WINDOW_NS:
            lost = self._end_window(now_ns - self._began_ns)
            self._began_ns = now_ns
        self._samples += samples + lost
        self._latest = now_ns - self._samples * self._sample_ns
        self._window_min = min(self._window_min, self._latest)
        return lost

    @property
    def overdue_ns(self) -> int:
        """Return the length of the samples that are overdue, but not yet judged lost."""
        rise_ns = self._latest - min(self._baseline, self._window_min)
        return int(rise_ns) if rise_ns > MIN_LOSS_NS else 0

    def _end_window(self, elapsed_ns: int) -> int:
        """Compare the last two windows' latency with the baseline, and return the samples lost."""
        window_min, previous_min, self._window_min = self._window_min, self._previous_min, math.inf
        self._baseline = min(self._baseline, window_min)
        rise_ns, lost = min(window_min, previous_min) - self._baseline, 0
        if window_min > previous_min - CATCHING_UP_NS and (
            rise_ns > MIN_LOSS_NS or self._suspect_windows == 1
        ):
            lost = max(int(rise_ns / self._sample_ns), 1)
            self._suspect_windows = 0
        self._suspect_windows -= self._suspect_windows > 1
        self._previous_min = window_min - lost * self._sample_ns
        if not self._suspect_windows:
            self._baseline = min(
                self._baseline + MAX_DRIFT * min(elapsed_ns, 2 * WINDOW_NS), self._previous_min
            )
        return lost
