"""How fast the decoder serves, how many frames it may try now, and whether it is under pressure."""

import math

from coherer_core.efforts import EFFORTS

# The work that is handed over at once, by effort. A job has a fixed cost, which matters most when
# all else has been shed. A longer one delays the next choice of effort.
JOB_S = (0.35, 0.1, 0.05)
SHARED_JOB_FRAMES = 16  # that a job holds if it can, so that threads can share it
SHORTEST_JOB_NS = 1000  # which keeps the rate finite, on a clock too coarse to see a job
MAX_JOB_FRAMES = 1024
BURST_S = 0.05  # of a rate cap, that an idle decoder may save up
MEMORY_S = 1.0  # of busy time, over which the service rate is measured
MEMORY_FRAMES = 16  # at least, since one satellite's frame can take a hundred times another's time
IDLE_MEMORY_S = 3.0  # of idle time, likewise, so that a quiet stream soon forgets one slow job
FIRST_GUESS, GUESS_FRAMES = 20_000.0, 8.0  # frames a second, and the frames that a guess counts for
STEP_COST = 3.0  # of an effort over the one below it, as a guess


class ServiceRate:
    """It is measured for each effort, which is an index into EFFORTS."""

    def __init__(self, max_frames_per_s: float | None, job_frames: int = MAX_JOB_FRAMES) -> None:
        self.cap, self._job_frames = max_frames_per_s or math.inf, job_frames
        self.resting_until_ns, self.longest_job_s = 0, 1.0
        self._tokens, self._filled_ns, self._latest = 0.0, 0, 0
        # Frames, the busy time that they took, and when that ended.
        self._measured: list[tuple[float, float, int] | None] = [None] * len(EFFORTS)

    def _rate(self, effort: int) -> float:
        """One that has not been measured lately is judged by the latest that has."""
        own, latest = self._measured[effort], self._measured[self._latest]
        if latest is None:
            return FIRST_GUESS  # hopeful, so that a start drops nothing
        if own and latest[2] - own[2] < IDLE_MEMORY_S * 1e9:
            return own[0] / own[1]
        return latest[0] / latest[1] * STEP_COST ** (self._latest - effort)

    def frames_per_s(self, effort: int) -> float:
        return min(self._rate(effort), self.cap)

    @property
    def is_capped(self) -> bool:
        return self.cap < self._rate(self._latest)

    def job_frames(self, effort: int) -> int:
        rate = self._rate(effort)
        shared = min(rate * self.longest_job_s, SHARED_JOB_FRAMES)
        return min(int(max(rate * JOB_S[effort], shared, 1)), self._job_frames)

    def allowance(self, effort: int, now_ns: int) -> int:
        """How many frames the next job may hold."""
        most = self.job_frames(effort) * (now_ns >= self.resting_until_ns)
        if self.cap == math.inf:
            return most
        earned = (now_ns - self._filled_ns) * 1e-9 * self.cap
        self._tokens, self._filled_ns = min(self._tokens + earned, 1 + self.cap * BURST_S), now_ns
        return min(most, int(self._tokens))

    def spend(self, frames: int) -> None:
        self._tokens -= frames

    def served(self, effort: int, frames: int, busy_ns: int, now_ns: int) -> None:
        busy_s = max(busy_ns, SHORTEST_JOB_NS) * 1e-9
        guess = GUESS_FRAMES, GUESS_FRAMES / self._rate(effort), now_ns
        frames_before, before_s, ended_ns = self._measured[effort] or guess
        idle_s = max(now_ns - ended_ns - busy_ns, 0) * 1e-9
        passed = min(busy_s / MEMORY_S, frames / MEMORY_FRAMES)
        kept = math.exp(-passed - min(idle_s / IDLE_MEMORY_S, 1))
        self._measured[effort] = frames_before * kept + frames, before_s * kept + busy_s, now_ns
        self._latest = effort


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
