"""The governor decides how much work is shed, and when one stage waits for the other.

A short burst or a stall should cost no messages. So before any frame is dropped, the queue stops
taking batches for a while, and samples wait in the DSP stage's buffer. That delay sheds work in
both stages until they keep up.
"""

from typing import NamedTuple

from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_queues.queue.shedding import (
    DECODER_SHARE,
    FULL_SHED_DELAY_S,
    MAX_HOLD_DELAY_S,
    EffortMixer,
    SheddingController,
    decoder_level,
)

# Batches are held back above this fill. The DSP stage sizes a batch to half the queue at most, so
# below it any batch fits.
HOLD_FILL = 0.5
# The lag that a batch reports is trusted for this long, so that a DSP stage that has gone quiet
# does not keep work shed.
LAG_VALID_NS = 500_000_000
# All work is shed for this long after an overrun, which ends the lag but not the overload.
OVERRUN_SHED_NS = 2 * 10**9
# The delay thresholds suit an age limit of 1 s, so a frame's wait is divided by the age limit. The
# divisor is at most this, so that a stop can still drain the queue.
LONGEST_AGE_SCALE_S = 20.0
# While frames can wait on disk, the DSP stage comes first. Once it lags by this much, the decoder
# keeps to this share of a core. A larger share drains the spill sooner, but risks blind time.
SPILLING_LAG_S, SPILLING_DECODER_SHARE = 0.05, 0.1
LONGEST_REST_S = 0.5  # A longer rest after one job would let the queued frames expire.
# Backpressure lasts this long after the DSP stage last throttled a frame, since a queue that is
# short only because of the throttle would fill again at once.
THROTTLE_HOLDOVER_NS = 500_000_000


class QueueState(NamedTuple):
    """The facts about the queue from which the governor decides."""

    fill: float  # the share of the capacity in use
    oldest_age_s: float
    max_age_s: float
    rate_capped: bool  # A cap on frames a second limits the decoder, and its CPU does not.
    spills_everything: bool  # Every frame that is evicted goes to disk.
    has_spilled_frames: bool
    urgent: bool  # Frames are being throttled, or a stop is near.


class Governor:
    """Chooses each job's effort, and tells the link when to hold batches back.

    Without `sheds`, all work is done at the ceiling. `shares_cpu` says that the DSP stage runs on
    the same machine, and so competes for the CPU.
    """

    def __init__(self, effort: EffortChoice, sheds: bool = False, shares_cpu: bool = True) -> None:
        self._sheds, self._shares_cpu = sheds, shares_cpu
        self._shedding, self._mixer = SheddingController(), EffortMixer()
        self._lag_s, self._reported_ns, self._overran_ns = 0.0, 0, -OVERRUN_SHED_NS
        self.lowers_effort = False  # A filling queue lowers the effort before its policy acts.
        self.holds_batches = False  # The next batch should wait on the link.
        self.hold_left_s = 0.0  # the longest that the hold may still last
        self._core_share = 1.0  # the share of a core that the decoder may take
        self.set_effort(effort)

    def set_effort(self, effort: EffortChoice) -> None:
        self.auto = effort == "auto"
        self.ceiling = len(EFFORTS) - 1 if effort == "auto" else EFFORTS.index(effort)

    @property
    def shed_share(self) -> float:
        """The share of the work that is shed, from 0 to 1."""
        return self._shedding.share

    @property
    def level(self) -> float:
        """The decoder's mean effort, as a fractional index into EFFORTS."""
        return decoder_level(self.ceiling, self.shed_share)

    def note_lag(self, lag_s: float, overran: bool, now_ns: int) -> None:
        """Note how far the DSP stage is behind its radio. A remote stage's lag is ignored."""
        if overran and self._shares_cpu:
            self._overran_ns = now_ns
        self._lag_s, self._reported_ns = lag_s * self._shares_cpu, now_ns

    def update(self, queue: QueueState, now_ns: int) -> None:
        """Set the share of work that is shed, the hold on batches and the decoder's CPU share."""
        if not self._sheds:
            return
        silent_ns = now_ns - self._reported_ns
        lag_s = self._lag_s * (silent_ns < LAG_VALID_NS)
        waited_s = queue.oldest_age_s / min(queue.max_age_s, LONGEST_AGE_SCALE_S)
        defers = queue.spills_everything and not self.auto  # Work waits on disk, and is not shed.
        self.lowers_effort = self.auto or not (queue.rate_capped or defers)
        urgent = self.lowers_effort and (queue.urgent or (self.auto and queue.has_spilled_frames))
        if urgent or now_ns - self._overran_ns < OVERRUN_SHED_NS:
            delay_s = FULL_SHED_DELAY_S
        else:
            delay_s = 0.0 if defers else lag_s + waited_s * self.lowers_effort
        self._shedding.update(delay_s, now_ns)
        may_hold = self._shares_cpu and not (queue.rate_capped or defers) and queue.fill > HOLD_FILL
        self.hold_left_s = MAX_HOLD_DELAY_S - lag_s - max(waited_s, silent_ns * 1e-9)
        self.holds_batches = may_hold and self.hold_left_s > 0
        if defers:
            self._core_share = SPILLING_DECODER_SHARE if lag_s > SPILLING_LAG_S else 1.0
        else:
            self._core_share = DECODER_SHARE if lag_s > MAX_HOLD_DELAY_S else 1.0

    def rest_ns(self, cpu_s: float, wall_s: float) -> int:
        """Return how long to rest after a job, so that a lagging DSP stage can catch up."""
        rest_s = min(cpu_s / self._core_share - wall_s, LONGEST_REST_S)
        return round(1e9 * max(rest_s, 0)) * (self._core_share < 1)

    def next_effort(self) -> int:
        return self._mixer.choose(self.level)

    def note_job(self, effort: int, frames: int, fill: float) -> None:
        """Count a live job's effort, and end the hold if taking its frames left the queue room."""
        self._mixer.spend(self.level, effort, frames)
        self.holds_batches &= fill > HOLD_FILL


class Backpressure:
    """Turns on at the high-water mark, and off below the low-water mark once throttling stops."""

    def __init__(self) -> None:
        self.on = False
        self._may_end_ns = 0

    def note_throttling(self, now_ns: int) -> None:
        self._may_end_ns = now_ns + THROTTLE_HOLDOVER_NS

    def update(self, fill: float, low_water: float, high_water: float, now_ns: int) -> None:
        if fill >= high_water:
            self.on = True
        elif fill < low_water and now_ns >= self._may_end_ns:
            self.on = False
