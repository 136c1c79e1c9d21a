"""Control the share of work that is shed, so that samples and frames do not wait for long.

Shedding moves the node down a ladder of efforts, whose top rungs give the fewest messages for their
CPU. Between two rungs, blocks and jobs alternate between the two.

    share shed    DSP stage   decoder       with the ceiling `max`
    0             max         max
                  balanced    max
                  balanced    balanced
                  fast        balanced
    0.9           fast        fast
    1             the same, and no CPU is spent on measuring the loss

The policy drops frames only when all work is shed. An effort is an index into EFFORTS.
"""

import math

# The controller's input is the delay: the time for which samples have waited for the DSP stage,
# plus the time for which frames have waited for the decoder.
TARGET_DELAY_S = 0.13  # The share is steady here. Less would mistake a stall for an overload.
STEEP_DELAY_S, FULL_SHED_DELAY_S = 0.25, 0.35  # Between these, the share rises at once to 1.
# Beyond this delay, batches stop waiting for room in the queue, and the decoder yields CPU to a DSP
# stage that lags as far. It leaves a margin before that stage goes blind, at 0.8 s.
MAX_HOLD_DELAY_S = 0.5
IDLE_DELAY_S = 0.02  # A shorter delay shows spare CPU, so the share falls by IDLE_STEP more.
# The proportional gain, and that extra step. More settles sooner, but swings over more rungs.
GAIN_PER_S, IDLE_STEP = 0.6, 0.15
INTEGRAL_TIME_S = 0.7  # A shorter time also settles sooner and swings more.
LOWEST_RUNG = 0.9  # the share shed at which both stages reach the effort `fast`
# The decoder's share of a core, or of a CPU limit, that both stages need. At `fast` a frame costs
# about twice as much to detect as to decode, so with less the node would detect frames in vain.
DECODER_SHARE = 1 / 3


class SheddingController:
    """A proportional-integral controller, from a delay to the share of the work that is shed."""

    def __init__(self) -> None:
        self.share = self._integral = 0.0
        self._at_ns: int | None = None

    def update(self, delay_s: float, now_ns: int) -> None:
        elapsed_s = 0.0 if self._at_ns is None else (now_ns - self._at_ns) * 1e-9
        self._at_ns = now_ns
        # The integral term follows the clamped output, so it cannot wind up.
        followed = 1 - math.exp(-elapsed_s / INTEGRAL_TIME_S)
        self._integral += (self.share - self._integral) * followed
        push = GAIN_PER_S * (delay_s - TARGET_DELAY_S) - IDLE_STEP * (delay_s < IDLE_DELAY_S)
        push += max(delay_s - STEEP_DELAY_S, 0) / (FULL_SHED_DELAY_S - STEEP_DELAY_S)
        self.share = min(max(self._integral + push, 0.0), 1.0)


def _level(ceiling: int, share: float, first_rung: int) -> float:
    """Return the mean effort of the stage that steps up at every second rung from `first_rung`."""
    if not share:
        return ceiling
    rung = 2 * ceiling * (1 - share / LOWEST_RUNG)
    return sum(min(max(rung - 2 * step - first_rung, 0), 1) for step in range(ceiling))


def decoder_level(ceiling: int, share: float) -> float:
    """Return the decoder's effort when `share` is shed, as a mean over its frames."""
    return _level(ceiling, share, 0)


def dsp_level(ceiling: int, share: float) -> float:
    """Return the DSP stage's effort when `share` is shed, as a mean over its samples."""
    return _level(ceiling, share, 1)


class EffortMixer:
    """Dithers between the two efforts around a fractional level, so that they average to it."""

    def __init__(self) -> None:
        self._deficit = 0.0

    def choose(self, level: float) -> int:
        if level == int(level):
            self._deficit = 0.0
        return math.ceil(level) if self._deficit > 0 else math.floor(level)

    def spend(self, level: float, effort: int, amount: float) -> None:
        """Note that `amount` of work, in frames or seconds, was done at `effort`."""
        self._deficit += (level - effort) * amount
