"""Sample-loss estimator: infer the samples that a radio or its driver lost from arrival times.

A sample's latency is its arrival time less the time at which the sample count says it was due.
Buffering only adds latency, so the estimator tracks the minimum over each second. Clock drift moves
that minimum slowly. A delay makes it rise and fall again. Only a loss makes it rise and stay.
"""

import math

WINDOW_NS = 10**9
MAX_DRIFT = 500e-6  # attributed to the crystal: five times that of a bad one
STEP_NS = 25_000_000  # a smaller loss is noticed once others have added to it
CATCHING_UP_NS = 5_000_000  # a latency that falls this much in a window has not settled
SUSPECT_WINDOWS = 3  # after the radio reports an overrun, in which any rise counts


class SampleLossEstimator:
    def __init__(self, rate_hz: float) -> None:
        self._sample_ns = 1e9 / rate_hz
        self._samples = self._suspect = 0
        self._began_ns: int | None = None
        self._baseline = self._previous_min = self._window_min = math.inf  # latencies
        self._latest = 0.0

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
        self._latest = now_ns - self._samples * self._sample_ns
        self._window_min = min(self._window_min, self._latest)
        return lost

    @property
    def owed_ns(self) -> int:
        """Of samples that are overdue and not yet judged lost. If no more come, they are lost."""
        rise_ns = self._latest - min(self._baseline, self._window_min)
        return int(rise_ns) if rise_ns > STEP_NS else 0

    def _end_window(self, elapsed_ns: int) -> int:
        window_min, previous_min, self._window_min = self._window_min, self._previous_min, math.inf
        self._baseline = min(self._baseline, window_min)
        rise_ns, lost = min(window_min, previous_min) - self._baseline, 0
        if window_min > previous_min - CATCHING_UP_NS and (rise_ns > STEP_NS or self._suspect == 1):
            lost = max(int(rise_ns / self._sample_ns), 1)
            self._suspect = 0
        self._suspect -= self._suspect > 1
        self._previous_min = window_min - lost * self._sample_ns
        if not self._suspect:
            self._baseline = min(
                self._baseline + MAX_DRIFT * min(elapsed_ns, 2 * WINDOW_NS), self._previous_min
            )
        return lost
