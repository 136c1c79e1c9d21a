"""Choose the effort and the length of a live stream's next block. The time is passed in.

Each block has a fixed cost, so longer blocks use less CPU but delay their messages more.
"""

from typing import NamedTuple

from coherer_core.efforts import EFFORTS, EffortName
from coherer_queues.link.credit import Grant
from coherer_queues.queue.shedding import (
    LOWEST_RUNG,
    MAX_HOLD_DELAY_S,
    EffortMixer,
    SheddingController,
    dsp_level,
)
from coherer_queues.queue.throttle import Allowance

# Block lengths, in wall-clock time.
# With this, 99% of a replay's messages are out within 0.1 s. An RTL-SDR's samples come in transfers
# of 55 ms, of which a block then takes two.
BLOCK_S = 0.07
THRIFTY_BLOCK_S = 0.2  # for the effort `fast`, and for a node that is shedding work
SHORTEST_S = 0.02  # Below this, the fixed cost of a block would dominate.
LONGEST_S = 1.0
SHORTEST_SAMPLE_S = 0.002  # of a block that is searched at the ceiling, to measure the loss
# The share of the queue that one block's frames may fill. With more, an idle node drops frames.
QUEUE_SHARE = 0.5
# The same share while the queue throttles, when its depth must stay between its two marks. A
# throttled block also lasts no more than this share of a second.
THROTTLED_SHARE = 0.1
LEAST_BATCH_FRAMES = 16  # so that a tiny queue does not cost a message on the link for each frame


def max_batch_frames(capacity: int) -> int:
    """Return the most frames that one batch may bring to a queue of this capacity."""
    return max(int(QUEUE_SHARE * capacity), LEAST_BATCH_FRAMES)


class BlockPlan(NamedTuple):
    effort: EffortName
    seconds: float
    is_sample: bool  # the block answers the decoder's request for a sample at the ceiling


class BlockPlanner:
    """Plans each block from the decoder's latest grant and from the stage's own lag.

    `effort` and `capacity` apply until a grant overrides them. `given_s` is a set block length.
    """

    def __init__(self, effort: str, capacity: int, given_s: float | None) -> None:
        self._effort, self.capacity, self._given_s = effort, capacity, given_s
        self._shedding, self._mixer = SheddingController(), EffortMixer()
        self._level, self._chosen = 0.0, 0
        self._fitting_s = self._last_s = self._lag_s = 0.0
        self._frames, self._frames_per_s = 0, 0.0
        self._sample: tuple[str, int] | None = None  # the last request served: decoder id, number

    def begin(self, seconds: float, lag_s: float, now_ns: int) -> None:
        """Note that the planned block has arrived, `seconds` long, after waiting for `lag_s`."""
        self._last_s, self._lag_s, self._frames = seconds, lag_s, 0
        self._mixer.spend(self._level, self._chosen, seconds)
        self._shedding.update(lag_s, now_ns)

    def count_frames(self, frames: int) -> None:
        """Count frames that were detected in the current block."""
        self._frames += frames

    def _longest_s(self, allowance: Allowance | None) -> float:
        """Return the longest block whose frames should fit in the queue.

        The length starts short and at most doubles, since only the last block's frames are known.
        """
        self._frames_per_s = max(self._frames, 1) / (self._last_s or SHORTEST_S)
        fitting_s = QUEUE_SHARE * self.capacity / self._frames_per_s
        if allowance:
            fitting_s = THROTTLED_SHARE * min(self.capacity / (allowance.frames_per_s + 1), 1)
        self._fitting_s = min(max(min(fitting_s, 2 * self._fitting_s), SHORTEST_S), LONGEST_S)
        return self._fitting_s

    def plan(self, grant: Grant | None) -> BlockPlan:
        name = grant.effort if grant and grant.effort in EFFORTS else self._effort
        self.capacity = (grant and grant.capacity) or self.capacity
        ceiling = list[str](EFFORTS).index(name)
        shed = max(self._shedding.share, grant.shed if grant else 0)
        wanted_s = self._given_s or (THRIFTY_BLOCK_S if shed or not ceiling else BLOCK_S)
        if shed >= LOWEST_RUNG:  # Samples that are already waiting cost least as one block.
            wanted_s = max(wanted_s, min(self._lag_s, MAX_HOLD_DELAY_S))
        longest_s = min(self._longest_s(grant.allowance if grant else None), wanted_s)
        self._level = dsp_level(ceiling, shed)
        if grant and grant.sample and self._sample != (grant.decoder_id, grant.sample.number):
            self._sample = grant.decoder_id, grant.sample.number
            if grant.allowance or self._level < ceiling:
                self._chosen = ceiling
                seconds = max(grant.sample.frames / self._frames_per_s, SHORTEST_SAMPLE_S)
                return BlockPlan(EFFORTS[ceiling], min(seconds, longest_s), True)
        self._chosen = self._mixer.choose(self._level)
        # Between two efforts, each gets a part of the block length, so that the two alternate.
        own_s = wanted_s * (1 - abs(self._level - self._chosen))
        return BlockPlan(EFFORTS[self._chosen], min(max(own_s, SHORTEST_S), longest_s), False)
