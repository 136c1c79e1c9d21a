"""How much of an effort's work is shed, so that samples and frames do not wait for long.

The share that is shed moves the node down a ladder, which has the work that gives the fewest
messages for its CPU at the top. Between two rungs, blocks and jobs take turns at each.

    share shed    DSP stage   decoder       with the ceiling `max`
    0             max         max
                  balanced    max
                  balanced    balanced
                  fast        balanced
    0.9           fast        fast
    1             the same, and no CPU is spent on measuring the loss

Only past that does the policy drop frames. An effort is an index into EFFORTS.
"""

import math

# A delay is the time for which samples have waited for the DSP stage, and frames for the decoder.
TARGET_S = 0.13  # at which the share holds steady. Less would take a hiccup for an overload.
STEEP_S, FULL_S = 0.25, 0.35  # between which the share rises at once to all
# Past this, batches no longer wait for room in the queue, and the decoder yields to a DSP stage
# that is as far behind. That stage goes blind at 0.8 s.
PATIENCE_S = 0.5
IDLE_S = 0.02  # under which there is CPU to spare, and the share falls faster
SLOPE_PER_S, IDLE_STEP = 0.6, 0.15  # more settles sooner, and swings over more rungs
SETTLE_S = 0.7  # the controller's integral time
LOWEST_RUNG = 0.9
# Of a core that both stages need, or of a limit. At `fast` a frame costs about twice as much to
# detect as to decode, so with less the DSP stage would listen on and the decoder hear fewer.
DECODER_SHARE = 1 / 3


class Shedding:
    """A proportional-integral controller, from a delay to the share of the work that is shed."""

    def __init__(self) -> None:
        self.share = self._steady = 0.0
        self._at_ns: int | None = None

    def update(self, delay_s: float, now_ns: int) -> None:
        elapsed_s = 0.0 if self._at_ns is None else (now_ns - self._at_ns) * 1e-9
        self._at_ns = now_ns
        self._steady += (self.share - self._steady) * (1 - math.exp(-elapsed_s / SETTLE_S))
        push = SLOPE_PER_S * (delay_s - TARGET_S) - IDLE_STEP * (delay_s < IDLE_S)
        push += max(delay_s - STEEP_S, 0) / (FULL_S - STEEP_S)
        self.share = min(max(self._steady + push, 0.0), 1.0)


def _level(ceiling: int, share: float, first_rung: int) -> float:
    rung = 2 * ceiling * (1 - share / LOWEST_RUNG)
    return sum(min(max(rung - 2 * step - first_rung, 0), 1) for step in range(ceiling))


def decoder_level(ceiling: int, share: float) -> float:
    """The decoder's effort, as a mean over its frames."""
    return _level(ceiling, share, 0)


def dsp_level(ceiling: int, share: float) -> float:
    """The DSP stage's effort, as a mean over its samples."""
    return _level(ceiling, share, 1)


class EffortMixer:
    """Chooses between the two efforts around a level, so that their mean is that level."""

    def __init__(self) -> None:
        self._owed = 0.0

    def choose(self, level: float) -> int:
        if level == int(level):
            self._owed = 0.0
        return math.ceil(level) if self._owed > 0 else math.floor(level)

    def spend(self, level: float, effort: int, amount: float) -> None:
        self._owed += (level - effort) * amount
