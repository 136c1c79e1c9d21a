"""Measure how fast the decoder serves frames, and size its jobs from that rate."""

import math
from typing import NamedTuple

from coherer_core.efforts import EFFORTS

# A job's intended length at each effort. A long job spreads the fixed cost of a job, which matters
# most at the lowest effort, but delays the next choice of effort.
JOB_S = (0.35, 0.1, 0.05)
SHARED_JOB_FRAMES = 16  # A job holds this many frames if time allows, so that threads can share it.
SHORTEST_JOB_NS = 1000  # This keeps the rate finite on a clock too coarse to time a job.
MAX_JOB_FRAMES = 1024  # This bounds a job's memory, and the frames that the policy cannot reach.
BURST_S = 0.05  # Under a rate cap, an idle decoder may save up this many seconds' worth of frames.
# The rate is averaged over this much busy time and at least this many frames, since one long frame
# can take a hundred times as long as another. More is steadier, but follows a change later.
MEMORY_S, MEMORY_FRAMES = 1.0, 16
IDLE_MEMORY_S = 3.0  # A measurement also fades in idle time, so a quiet stream forgets a slow job.
# The rate that is assumed before any job. It is high, so that the queue drops nothing at the start.
INITIAL_FRAMES_PER_S = 20_000.0
PRIOR_FRAMES = 8.0  # An assumed rate counts as much as a measurement of this many frames.
EFFORT_COST_RATIO = 3.0  # Until it is measured, an effort costs this times the one below it.


class _Measurement(NamedTuple):
    """Exponentially weighted sums over the jobs at one effort."""

    frames: float
    busy_s: float
    ended_ns: int  # when the last job ended


class ServiceRate:
    """Measures the decoder's rate at each effort, and enforces any cap with a token bucket.

    An effort is an index into EFFORTS.
    """

    def __init__(self, max_frames_per_s: float | None, job_frames: int = MAX_JOB_FRAMES) -> None:
        self._cap_per_s, self._job_frames = max_frames_per_s or math.inf, job_frames
        self.resting_until_ns, self.longest_job_s = 0, 1.0
        self._tokens, self._filled_ns, self._latest_effort = 0.0, 0, 0
        self._measured: list[_Measurement | None] = [None] * len(EFFORTS)

    def _uncapped_rate(self, effort: int) -> float:
        """Return an effort's measured rate, or scale the latest effort's rate if that is stale."""
        own, latest = self._measured[effort], self._measured[self._latest_effort]
        if latest is None:
            return INITIAL_FRAMES_PER_S
        if own and latest.ended_ns - own.ended_ns < IDLE_MEMORY_S * 1e9:
            return own.frames / own.busy_s
        return latest.frames / latest.busy_s * EFFORT_COST_RATIO ** (self._latest_effort - effort)

    def frames_per_s(self, effort: int) -> float:
        return min(self._uncapped_rate(effort), self._cap_per_s)

    @property
    def is_capped(self) -> bool:
        """Whether the cap, rather than the CPU, limits the decoder."""
        return self._cap_per_s < self._uncapped_rate(self._latest_effort)

    def job_frames(self, effort: int) -> int:
        """Return the number of frames in a full job at an effort."""
        rate = self._uncapped_rate(effort)
        shared = min(rate * self.longest_job_s, SHARED_JOB_FRAMES)
        return min(int(max(rate * JOB_S[effort], shared, 1)), self._job_frames)

    def allowed_frames(self, effort: int, now_ns: int, least_frames: int = 1) -> int:
        """Return how many frames the next job may hold, which is none during a rest."""
        most = max(self.job_frames(effort), least_frames) * (now_ns >= self.resting_until_ns)
        cap = self._cap_per_s
        if cap == math.inf:
            return most
        earned = (now_ns - self._filled_ns) * 1e-9 * cap
        self._tokens, self._filled_ns = min(self._tokens + earned, 1 + cap * BURST_S), now_ns
        return min(most, int(self._tokens))

    def spend_tokens(self, frames: int) -> None:
        self._tokens -= frames

    def note_served(self, effort: int, frames: int, busy_ns: int, now_ns: int) -> None:
        """Add a finished job to the measurement of its effort."""
        busy_s = max(busy_ns, SHORTEST_JOB_NS) * 1e-9
        before = self._measured[effort] or _Measurement(
            PRIOR_FRAMES, PRIOR_FRAMES / self._uncapped_rate(effort), now_ns
        )
        idle_s = max(now_ns - before.ended_ns - busy_ns, 0) * 1e-9
        time_constants = min(busy_s / MEMORY_S, frames / MEMORY_FRAMES)
        kept = math.exp(-time_constants - min(idle_s / IDLE_MEMORY_S, 1))
        self._measured[effort] = _Measurement(
            before.frames * kept + frames, before.busy_s * kept + busy_s, now_ns
        )
        self._latest_effort = effort
