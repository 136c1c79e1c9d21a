"""How fast the decoder serves, how many frames it may try now, and whether it is under pressure."""

import math

JOB_S = 0.01  # work handed over at once: longer costs less, shorter keeps the queue's choice fresh
LONGEST_JOB_S = 1.0  # up to which a job still holds 16 frames, so that threads can share it
SHORTEST_JOB_NS = 1000  # which keeps the rate finite, on a clock too coarse to see a job
MAX_JOB_FRAMES = 1024
BURST_S = 0.05  # of a rate cap, that an idle decoder may save up
MEMORY_S = 1.0  # of busy time, over which the service rate is measured
IDLE_MEMORY_S = 3.0  # of idle time, likewise, so that a quiet stream soon forgets one slow job
GUESS_S = 0.02  # of busy time, that a guess at the rate counts for


class ServiceRate:
    def __init__(self, max_frames_per_s: float | None, job_frames: int = MAX_JOB_FRAMES) -> None:
        self.cap, self._job_frames = max_frames_per_s or math.inf, job_frames
        self._tokens, self._filled_ns, self._served_ns = 0.0, 0, 0
        self._frames, self._busy_s = 2000.0, 0.1  # hopeful, so that a start drops nothing

    @property
    def frames_per_s(self) -> float:
        return min(self._frames / self._busy_s, self.cap)

    def allowance(self, now_ns: int) -> int:
        """How many frames the next job may hold."""
        rate = self._frames / self._busy_s
        most = min(int(max(rate * JOB_S, min(rate * LONGEST_JOB_S, 16), 1)), self._job_frames)
        if self.cap == math.inf:
            return most
        earned = (now_ns - self._filled_ns) * 1e-9 * self.cap
        self._tokens, self._filled_ns = min(self._tokens + earned, 1 + self.cap * BURST_S), now_ns
        return min(most, int(self._tokens))

    def measure_anew(self, cost: float) -> None:
        """The work for a frame has changed, by a guess to `cost` times as much."""
        self._frames, self._busy_s = self._frames / self._busy_s / cost * GUESS_S, GUESS_S

    def spend(self, frames: int) -> None:
        self._tokens -= frames

    def served(self, frames: int, from_ns: int, to_ns: int) -> None:
        busy_s = max(to_ns - from_ns, SHORTEST_JOB_NS) * 1e-9
        idle_s = (from_ns - (self._served_ns or from_ns)) * 1e-9
        kept = math.exp(-busy_s / MEMORY_S - min(idle_s / IDLE_MEMORY_S, 1))
        self._served_ns = to_ns
        self._frames, self._busy_s = self._frames * kept + frames, self._busy_s * kept + busy_s


class Pressure:
    """On at the high-water mark. Off below the low one, once the DSP stage holds nothing back."""

    CALM_NS = 500_000_000

    def __init__(self) -> None:
        self.on = False
        self._calm_from_ns = 0

    def held_back(self, now_ns: int) -> None:
        self._calm_from_ns = now_ns + self.CALM_NS

    def update(self, fill: float, low: float, high: float, now_ns: int) -> None:
        if fill >= high:
            self.on = True
        elif fill < low and now_ns >= self._calm_from_ns:
            self.on = False
