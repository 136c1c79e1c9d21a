"""Choose the probes: frames that are kept and tried at the ceiling, to measure a loss.

Probes are consecutive frames of one block, which the DSP stage is asked to search at the ceiling
and not to throttle. Their messages are written like any others, so probing costs only the
difference between the probes and the frames that the policy would have kept.
"""

import math

import msgspec
import numpy as np

from coherer_core.frames.header import PROBE
from coherer_core.kernels import Array
from coherer_core.records.gaps import Count
from coherer_queues.ledger.loss_model import MEMORY_S
from coherer_queues.queue.shedding import LOWEST_RUNG

# The probes' share of the frames tried. It starts high, so that a short overload is measured too,
# and has halved after HALVING_PROBES. More narrows the estimate's interval, but costs messages.
FIRST_SHARE, LEAST_SHARE, HALVING_PROBES = 0.2, 0.04, 1500
# The probes' share of the decoder's time is at most this times their share of the frames. The
# limit matters because a frame costs many times more at the ceiling.
TIME_SHARE_RATIO = 0.5
MAX_SAVED_S = 0.05  # At most this much probing time is saved up, which bounds the delay it causes.
# Each request costs the DSP stage a block at the ceiling. So requests are at least this far apart,
# and ask for at least this many probes unless the queue is small.
MIN_INTERVAL_NS, MIN_PROBES = 200_000_000, 24
QUEUE_SHARE = 0.25  # Probes outrank all frames, so a request fills at most this much of the queue.
ACTIVE_NS = 2 * 10**9  # Probing goes on for this long after a loss, which bridges short lulls.


class ProbeRequest(msgspec.Struct, frozen=True):
    """Asks the DSP stage for one block of probes. Each new `number` is a new request."""

    number: Count
    frames: Count  # how many frames the block should hold


class ProbeSampler:
    """Requests probes while messages are being lost, within a budget of frames and of time."""

    def __init__(self) -> None:
        self.request: ProbeRequest | None = None
        self._number = 0
        self._credit_frames = self._credit_s = 0.0
        self._recent_probes = 0.0  # This count fades as the loss model's evidence does.
        self._at_ns, self._requested_ns = 0, -MIN_INTERVAL_NS
        self._lost_ns = self._dropped_ns = -ACTIVE_NS
        self._random = np.random.default_rng(0)

    @property
    def _share(self) -> float:
        share = FIRST_SHARE * HALVING_PROBES / (HALVING_PROBES + self._recent_probes)
        return max(share, LEAST_SHARE)

    def note_loss(self, now_ns: int, dropped: bool) -> None:
        """Note that frames were dropped or, without `dropped`, that work was shed."""
        self._lost_ns = now_ns
        if dropped:
            self._dropped_ns = now_ns

    def note_job(self, frames: int, probing_s: float, now_ns: int) -> None:
        """Earn credit for a job's frames, and pay for the time that its probes took."""
        self._credit_s -= probing_s
        if now_ns - self._lost_ns < ACTIVE_NS:
            self._credit_frames += frames * self._share

    def stays_active(self, now_ns: int) -> bool:
        """Return whether messages are still being lost. If not, cancel the request and credit."""
        if now_ns - self._lost_ns < ACTIVE_NS:
            return True
        self.request, self._credit_frames = None, 0.0
        return False

    def tick(self, shed_share: float, capacity: int, job_frames: int, now_ns: int) -> None:
        """Request probes if they are due.

        A node that sheds all its work and only just keeps every frame earns no time for probes,
        since they would make it drop frames.
        """
        elapsed_s, self._at_ns = (now_ns - self._at_ns) * 1e-9, now_ns
        self._recent_probes *= math.exp(-elapsed_s / MEMORY_S)
        is_dropping = now_ns - self._dropped_ns < ACTIVE_NS
        headroom = 1.0 if is_dropping else (1 - shed_share) / (1 - LOWEST_RUNG)
        earned_s = TIME_SHARE_RATIO * self._share * min(headroom, 1) * elapsed_s
        self._credit_s = min(self._credit_s + earned_s, MAX_SAVED_S)
        most = max(min(int(QUEUE_SHARE * capacity), job_frames), 1)
        self._credit_frames = min(self._credit_frames, 2 * most)  # enough for two requests
        due = self._credit_s > 0 and self._credit_frames >= min(MIN_PROBES, most)
        if due and now_ns - self._requested_ns >= MIN_INTERVAL_NS:
            self._number, self._requested_ns = self._number + 1, now_ns
            self.request = ProbeRequest(self._number, min(int(self._credit_frames), most))

    def mark_probes(self, frames: Array) -> slice:
        """Fill any open request: flag a random stretch of `frames` as probes, and return it.

        The frames must not have been thinned by a lower effort or by the throttle.
        """
        if self.request is None or len(frames) == 0:
            return slice(0)
        count, self.request = min(self.request.frames, len(frames)), None
        first = int(self._random.integers(len(frames) - count + 1))
        frames["flags"][first : first + count] |= PROBE
        self._credit_frames -= count
        self._recent_probes += count
        return slice(first, first + count)
