"""Decide how much work is shed, and when one stage waits for the other.

A short burst or a hiccup should cost nothing. So before any frame is dropped, the queue stops
taking batches for a while, and samples wait in the DSP stage's buffer. That delay sheds work in
both stages, until they keep up.
"""

from typing import NamedTuple

from coherer_core.efforts import EFFORTS, EffortChoice
from coherer_queues.queue.shedding import (
    DECODER_SHARE,
    FULL_S,
    PATIENCE_S,
    EffortMixer,
    Shedding,
    decoder_level,
)

ROOMY_FILL = 0.5  # up to which the queue has room for any batch
LAG_KNOWN_NS = 500_000_000  # for which a batch's word on its stage's lag holds
OVERRUN_NS = 2 * 10**9  # after an overrun, which ends the lag but not the overload
# Delays are tuned for an age limit of 1 s, and a longer one stretches the queue's part of them. It
# stretches them no further than this, so that a stop can drain what waits.
LONGEST_AGE_S = 20.0
SPILLING_YIELD_S = 0.05  # of lag. Frames can wait on disk, so the DSP stage comes first.
SPILLING_SHARE = 0.1  # of a core, that the decoder then keeps
LONGEST_YIELD_S = 0.5


class QueueState(NamedTuple):
    fill: float
    waited_s: float  # by its oldest frame
    max_age_s: float
    capped: bool  # a cap on frames a second holds the decoder back, and not its CPU
    spills: bool  # all that it cannot serve goes to disk
    spilled: bool  # frames wait there
    urgent: bool  # frames are being throttled, or a stop is near


class Governor:
    """Without `sheds`, all work is at the ceiling. With `near`, the DSP stage shares the CPU."""

    def __init__(self, effort: EffortChoice, sheds: bool = False, near: bool = True) -> None:
        self._sheds, self._near = sheds, near
        self._shedding, self._mixer = Shedding(), EffortMixer()
        self._lag_s, self._heard_ns, self._overran_ns = 0.0, 0, -OVERRUN_NS
        self.lowers_effort = False  # for a queue that fills, so that its policy need not act
        self.holds = False  # the next batch should wait on the link
        self.held_for_s = 0.0  # at most, from now
        self._own_share = 1.0  # of a core, that the decoder may take
        self.set_effort(effort)

    def set_effort(self, effort: EffortChoice) -> None:
        self.auto = effort == "auto"
        self.ceiling = len(EFFORTS) - 1 if effort == "auto" else EFFORTS.index(effort)

    @property
    def share(self) -> float:
        """Of the work, that is shed."""
        return self._shedding.share

    @property
    def level(self) -> float:
        return decoder_level(self.ceiling, self.share)

    def note_lag(self, lag_s: float, overran: bool, now_ns: int) -> None:
        if overran and self._near:
            self._overran_ns = now_ns
        self._lag_s, self._heard_ns = lag_s * self._near, now_ns

    def update(self, queue: QueueState, now_ns: int) -> None:
        if not self._sheds:
            return
        silent_ns = now_ns - self._heard_ns
        lag_s = self._lag_s * (silent_ns < LAG_KNOWN_NS)
        waited_s = queue.waited_s / min(queue.max_age_s, LONGEST_AGE_S)
        defers = queue.spills and not self.auto
        self.lowers_effort = self.auto or not (queue.capped or defers)
        urgent = self.lowers_effort and (queue.urgent or (self.auto and queue.spilled))
        if urgent or now_ns - self._overran_ns < OVERRUN_NS:
            delay_s = FULL_S
        else:
            delay_s = 0.0 if defers else lag_s + waited_s * self.lowers_effort
        self._shedding.update(delay_s, now_ns)
        may_hold = self._near and not (queue.capped or defers) and queue.fill > ROOMY_FILL
        self.held_for_s = PATIENCE_S - lag_s - max(waited_s, silent_ns * 1e-9)
        self.holds = may_hold and self.held_for_s > 0
        yield_s, share = (
            (SPILLING_YIELD_S, SPILLING_SHARE) if defers else (PATIENCE_S, DECODER_SHARE)
        )
        self._own_share = share if lag_s > yield_s else 1.0

    def rest_ns(self, cpu_s: float, wall_s: float) -> int:
        """After a job that took those times, so that a DSP stage that is behind can catch up."""
        rest_s = min(cpu_s / self._own_share - wall_s, LONGEST_YIELD_S)
        return round(1e9 * max(rest_s, 0)) * (self._own_share < 1)

    def next_effort(self) -> int:
        return self._mixer.choose(self.level)

    def spend(self, effort: int, frames: int) -> None:
        self._mixer.spend(self.level, effort, frames)
