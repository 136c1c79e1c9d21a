"""The effort and the length of a live stream's next block. The time is passed in.

Each block costs a fixed time, so longer ones cost less CPU and delay their messages more.
"""

from typing import NamedTuple

from coherer_core.efforts import EFFORTS, EffortName
from coherer_queues.link.credit import Grant
from coherer_queues.queue.shedding import LOWEST_RUNG, PATIENCE_S, EffortMixer, Shedding, dsp_level
from coherer_queues.queue.throttle import Allowance

# Of the wall clock. The longer is for `fast`, and for any node that is shedding work.
THRIFTY_BLOCK_S, BLOCK_S = 0.2, 0.05
SHORTEST_S = 0.02  # that the queue's capacity may force
SHORTEST_SAMPLE_S = 0.002
QUEUE_SHARE = 0.5  # that one block's frames may fill, or an idle node would drop frames
THROTTLED_SHARE = 0.1  # likewise, and of a second, while the queue is held between its two marks
LEAST_BATCH_FRAMES = 16


def fitting_frames(capacity: int) -> int:
    """The most that one batch may bring to a queue of that capacity."""
    return max(int(QUEUE_SHARE * capacity), LEAST_BATCH_FRAMES)


class BlockPlan(NamedTuple):
    effort: EffortName
    seconds: float
    is_sample: bool


class BlockPlanner:
    """`effort` and `capacity` hold unless a grant gives others."""

    def __init__(self, effort: str, capacity: int, given_s: float | None) -> None:
        self._effort, self.capacity, self._given_s = effort, capacity, given_s
        self._shedding, self._mixer = Shedding(), EffortMixer()
        self._level, self._chosen = 0.0, 0
        self._fitting_s = self._last_s = self._lag_s = 0.0
        self._frames, self._frames_per_s = 0, 0.0
        self._sample: tuple[str, int] | None = None  # the last that was made, by boot and number

    def begin(self, seconds: float, lag_s: float, now_ns: int) -> None:
        """The block has come, with this length, and has waited for `lag_s`."""
        self._last_s, self._lag_s, self._frames = seconds, lag_s, 0
        self._mixer.spend(self._level, self._chosen, seconds)
        self._shedding.update(lag_s, now_ns)

    def note(self, frames: int) -> None:
        self._frames += frames

    def _longest_s(self, allowance: Allowance | None) -> float:
        """It starts short, and at most doubles, since only the last block's frames are known."""
        self._frames_per_s = max(self._frames, 1) / (self._last_s or SHORTEST_S)
        fitting_s = QUEUE_SHARE * self.capacity / self._frames_per_s
        if allowance:
            fitting_s = THROTTLED_SHARE * min(self.capacity / (allowance.frames_per_s + 1), 1)
        self._fitting_s = min(max(min(fitting_s, 2 * self._fitting_s), SHORTEST_S), 1.0)
        return self._fitting_s

    def plan(self, grant: Grant | None) -> BlockPlan:
        name = grant.effort if grant and grant.effort in EFFORTS else self._effort
        self.capacity = (grant and grant.capacity) or self.capacity
        ceiling = list[str](EFFORTS).index(name)
        shed = max(self._shedding.share, grant.shed if grant else 0)
        wanted_s = self._given_s or (THRIFTY_BLOCK_S if shed or not ceiling else BLOCK_S)
        if shed >= LOWEST_RUNG:  # the samples that already wait cost least as one block
            wanted_s = max(wanted_s, min(self._lag_s, PATIENCE_S))
        longest_s = min(self._longest_s(grant.allowance if grant else None), wanted_s)
        self._level = dsp_level(ceiling, shed)
        if grant and grant.sample and self._sample != (grant.boot, grant.sample.number):
            self._sample = grant.boot, grant.sample.number
            if grant.allowance or self._level < ceiling:
                self._chosen = ceiling
                seconds = max(grant.sample.frames / self._frames_per_s, SHORTEST_SAMPLE_S)
                return BlockPlan(EFFORTS[ceiling], min(seconds, longest_s), True)
        self._chosen = self._mixer.choose(self._level)
        own_s = wanted_s * (1 - abs(self._level - self._chosen))  # so that each effort has a turn
        return BlockPlan(EFFORTS[self._chosen], min(max(own_s, SHORTEST_S), longest_s), False)
