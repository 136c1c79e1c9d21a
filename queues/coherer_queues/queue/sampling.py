"""Choose the frames that measure a loss. They are kept, and tried at the ceiling.

A sample is a run of frames from one block, which the DSP stage is asked to search at the ceiling
and not to throttle. Its messages are written like any others, so it costs only the difference
between its frames and those that the policy would have kept.
"""

import math

import msgspec
import numpy as np

from coherer_core.frames.header import SAMPLED
from coherer_core.kernels import Array
from coherer_core.records.gaps import Count
from coherer_queues.ledger.loss_model import MEMORY_S
from coherer_queues.queue.shedding import LOWEST_RUNG

# The samples' share of the frames tried. It starts high, so that a short overload is measured too,
# and has halved once there are `AMPLE_FRAMES`.
FIRST_SHARE, LEAST_SHARE, AMPLE_FRAMES = 0.2, 0.04, 1500
TIME_RATIO = 0.5  # of the share of the time that the decoder may spend on them, to that share
SAVED_S = 0.05  # of that time, at most
INTERVAL_NS = 200_000_000  # at least, between samples, each of which costs a block
LEAST_FRAMES = 24  # for which a sample waits, unless the queue is small
QUEUE_SHARE = 0.25  # that a sample may fill
LOSS_NS = 2 * 10**9  # after a loss, for which sampling goes on


class SampleRequest(msgspec.Struct, frozen=True):
    """The DSP stage makes one block a sample for each new `number`."""

    number: Count
    frames: Count  # that the block should hold


class Sampler:
    def __init__(self) -> None:
        self.request: SampleRequest | None = None
        self._number = 0
        self._frames = self._time_s = self._sampled = 0.0  # the first two are credit
        self._at_ns, self._asked_ns = 0, -INTERVAL_NS
        self._lost_ns = self._dropped_ns = -LOSS_NS
        self._random = np.random.default_rng(0)

    @property
    def _share(self) -> float:
        return max(FIRST_SHARE * AMPLE_FRAMES / (AMPLE_FRAMES + self._sampled), LEAST_SHARE)

    def note_loss(self, now_ns: int, dropped: bool) -> None:
        self._lost_ns = now_ns
        if dropped:
            self._dropped_ns = now_ns

    def note_job(self, frames: int, sampling_s: float, now_ns: int) -> None:
        """`sampling_s` is the time that its samples took."""
        self._time_s -= sampling_s
        if now_ns - self._lost_ns < LOSS_NS:
            self._frames += frames * self._share

    def is_active(self, now_ns: int) -> bool:
        """Samples are taken only while messages are being lost."""
        if now_ns - self._lost_ns < LOSS_NS:
            return True
        self.request, self._frames = None, 0.0
        return False

    def tick(self, shed: float, capacity: int, most_frames: int, now_ns: int) -> None:
        """Ask for a sample, if one is due. A node that only just keeps every frame takes none."""
        elapsed_s, self._at_ns = (now_ns - self._at_ns) * 1e-9, now_ns
        self._sampled *= math.exp(-elapsed_s / MEMORY_S)
        room = 1.0 if now_ns - self._dropped_ns < LOSS_NS else (1 - shed) / (1 - LOWEST_RUNG)
        earned_s = TIME_RATIO * self._share * min(room, 1) * elapsed_s
        self._time_s = min(self._time_s + earned_s, SAVED_S)
        most = max(min(int(QUEUE_SHARE * capacity), most_frames), 1)
        self._frames = min(self._frames, 2 * most)
        due = self._time_s > 0 and self._frames >= min(LEAST_FRAMES, most)
        if due and now_ns - self._asked_ns >= INTERVAL_NS:
            self._number, self._asked_ns = self._number + 1, now_ns
            self.request = SampleRequest(self._number, min(int(self._frames), most))

    def mark(self, frames: Array) -> slice:
        """Make a sample of some frames that nothing has thinned, if one is wanted."""
        if self.request is None or len(frames) == 0:
            return slice(0)
        count, self.request = min(self.request.frames, len(frames)), None
        first = int(self._random.integers(len(frames) - count + 1))
        frames["flags"][first : first + count] |= SAMPLED
        self._frames, self._sampled = self._frames - count, self._sampled + count
        return slice(first, first + count)
