"""The soft-output Viterbi algorithm (SOVA), with a phase reference for each survivor.

A state is a pattern of three symbols, the newest in bit 0. It holds no phase, so any modulation
index will do. Instead each survivor sums its own correlations z into a reference q, which
forgets at a set rate (Schober and Gerstacker's noncoherent sequence estimation):

    metric += |memory q + z| - |memory q|        q = (memory q + z) rotation

A memory of 0 is a noncoherent detector, and one near 1 a coherent detector.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, kernel

STATES = 8
# The work array has rows of STATES. These start the survivors, each state's two predecessors, and
# the rotations. Each is a real part, and is followed by the next rows.
NEW, LOW, HIGH, TURN, Z, LEAD, GAIN, END = (STATES * row for row in (0, 4, 8, 12, 15, 17, 18, 19))
IM, SIZE, METRIC = STATES, 2 * STATES, 3 * STATES


class Path(NamedTuple):
    """The likeliest sequence."""

    patterns: Array  # uint8: each symbol in bit 1, between the one before and the next
    gains: Array  # of the metric, at each symbol
    leads: Array  # by symbol and state: how far the predecessor that starts with a 1 is ahead

    @property
    def signs(self) -> Array:
        return (self.patterns & 2).astype(np.float32) - 1


class Events(NamedTuple):
    """For each symbol. Costs are in the units of the correlations."""

    costs: Array  # of the likeliest error event that ends there
    masks: Array  # bit j is set if that event flips the symbol j before
    least_costs: Array  # among the events that flip it


@kernel
def _step(work: Array, states: int) -> None:
    """Add, compare and select. `states` is no constant, so the loop is vectorised, not unrolled."""
    for s in range(states):
        x, y = work[Z + s], work[Z + IM + s]
        low_x, low_y = work[LOW + s] + x, work[LOW + IM + s] + y
        high_x, high_y = work[HIGH + s] + x, work[HIGH + IM + s] + y
        low_size = np.sqrt(low_x * low_x + low_y * low_y)
        high_size = np.sqrt(high_x * high_x + high_y * high_y)
        low_gain, high_gain = low_size - work[LOW + SIZE + s], high_size - work[HIGH + SIZE + s]
        low, high = work[LOW + METRIC + s] + low_gain, work[HIGH + METRIC + s] + high_gain
        up, memory = high > low, work[TURN + SIZE + s]
        x, y = high_x if up else low_x, high_y if up else low_y
        work[NEW + s] = memory * (x * work[TURN + s] - y * work[TURN + IM + s])
        work[NEW + IM + s] = memory * (x * work[TURN + IM + s] + y * work[TURN + s])
        work[NEW + SIZE + s] = memory * (high_size if up else low_size)
        work[NEW + METRIC + s] = high if up else low
        work[LEAD + s], work[GAIN + s] = high - low, high_gain if up else low_gain


@kernel
def _forward(
    correlations: Array, rotations: Array, memories: Array, work: Array, leads: Array, gains: Array
) -> None:
    blocks, symbols, states = correlations.shape
    for block in range(blocks):
        base = work[NEW + METRIC]
        for s in range(STATES):
            work[TURN + s], work[TURN + IM + s] = rotations[block, s].real, rotations[block, s].imag
            work[TURN + SIZE + s] = memories[block]
            work[NEW + METRIC + s] -= base
        for at in range(symbols):
            for s in range(STATES):
                z = correlations[block, at, s]
                work[Z + s], work[Z + IM + s] = z.real, z.imag
                for row in range(0, 4 * STATES, STATES):
                    work[LOW + row + s] = work[NEW + row + s // 2]
                    work[HIGH + row + s] = work[NEW + row + (s + STATES) // 2]
            _step(work, states)
            k = block * symbols + at
            for s in range(STATES):
                leads[k, s], gains[k, s] = work[LEAD + s], work[GAIN + s]


@kernel
def _trace_back(leads: Array, gains: Array, state: int, patterns: Array, kept: Array) -> None:
    for k in range(len(leads) - 1, -1, -1):
        patterns[k], kept[k] = state, gains[k, state]
        state = state >> 1 | (leads[k, state] > 0) << 2


@kernel
def _trace_rivals(leads: Array, patterns: Array, costs: Array, masks: Array, least: Array) -> None:
    """The rival that merges at step k differs last in symbol k - 2, the oldest of step k - 1."""
    for k in range(2, len(leads)):
        state, mask = patterns[k], 0
        cost, rival = abs(leads[k, state]), patterns[k - 1] ^ 4
        for back in range(min(32, k - 1)):
            differences = rival ^ patterns[k - 1 - back]
            if not differences:
                break
            if differences & 4:
                mask |= 1 << back
                least[k - 2 - back] = min(least[k - 2 - back], cost)
            rival = rival >> 1 | (leads[k - 1 - back, rival] > 0) << 2
        costs[k - 2], masks[k - 2] = cost, mask


def detect(correlations: Array, rotations: Array, memories: Array) -> Path:
    """`correlations` is by block, symbol and pattern, and `rotations` by block and pattern."""
    count = correlations.shape[0] * correlations.shape[1]
    work = np.zeros(END, np.float32)
    leads, gains = np.empty((2, count, STATES), np.float32)
    _forward(correlations, rotations, memories.astype(np.float32), work, leads, gains)
    path = Path(np.empty(count, np.uint8), np.empty(count, np.float32), leads)
    best = int(np.argmax(work[NEW + METRIC : LOW]))
    _trace_back(leads, gains, best, path.patterns, path.gains)
    return path


def error_events(path: Path) -> Events:
    """The last two symbols have met no rival, and are given a cost of 0."""
    costs = np.zeros(len(path.patterns), np.float32)
    events = Events(costs, np.ones(len(costs), np.uint32), np.full_like(costs, np.inf))
    _trace_rivals(path.leads, path.patterns, *events)
    events.least_costs[-2:] = 0
    return events
