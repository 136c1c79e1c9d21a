"""The soft-output Viterbi algorithm (SOVA), with a phase reference for each survivor.

A state is a pattern of three symbols, the newest in bit 0. It holds no phase, so any modulation
index will do. Instead each survivor sums its own correlations z into a reference q, which
forgets at a set rate (Schober and Gerstacker's noncoherent sequence estimation):

    metric += |memory q + z| - |memory q|        q = (memory q + z) rotation

A memory of 0 is a noncoherent detector, and one near 1 a coherent detector.
"""

from typing import NamedTuple

import numpy as np

from coherer_queues.kernels import Array, kernel

STATES = 8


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
def _forward(
    correlations: Array,
    rotations: Array,
    memories: Array,
    work: Array,
    leads: Array,
    gains: Array,
) -> None:
    """`work` holds the survivors' references and metrics, and then those of the next step."""
    re, im, size, metric, new = 0, STATES, 2 * STATES, 3 * STATES, 4 * STATES
    for block in range(len(memories)):
        memory, turn = memories[block], rotations[block]
        for at in range(correlations.shape[1]):
            z, k = correlations[block, at], block * correlations.shape[1] + at
            for state in range(STATES):
                low, high = state >> 1, (state + STATES) >> 1
                x, y = z[state].real, z[state].imag
                low_x, low_y = memory * work[re + low] + x, memory * work[im + low] + y
                high_x, high_y = memory * work[re + high] + x, memory * work[im + high] + y
                low_size = np.sqrt(low_x * low_x + low_y * low_y)
                high_size = np.sqrt(high_x * high_x + high_y * high_y)
                low_gain = low_size - memory * work[size + low]
                high_gain = high_size - memory * work[size + high]
                low_metric = work[metric + low] + low_gain
                high_metric = work[metric + high] + high_gain
                up = high_metric > low_metric
                x, y = high_x if up else low_x, high_y if up else low_y
                work[new + re + state] = x * turn[state].real - y * turn[state].imag
                work[new + im + state] = x * turn[state].imag + y * turn[state].real
                work[new + size + state] = high_size if up else low_size
                work[new + metric + state] = (high_metric if up else low_metric) - work[metric]
                leads[k, state] = high_metric - low_metric
                gains[k, state] = high_gain if up else low_gain
            for n in range(new):
                work[n] = work[new + n]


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
    work = np.zeros(8 * STATES, np.float32)
    leads, gains = np.empty((2, count, STATES), np.float32)
    _forward(correlations, rotations, memories.astype(np.float32), work, leads, gains)
    path = Path(np.empty(count, np.uint8), np.empty(count, np.float32), leads)
    best = int(np.argmax(work[3 * STATES : 4 * STATES]))
    _trace_back(leads, gains, best, path.patterns, path.gains)
    return path


def error_events(path: Path) -> Events:
    """The last two symbols have met no rival, and are given a cost of 0."""
    costs = np.zeros(len(path.patterns), np.float32)
    events = Events(costs, np.ones(len(costs), np.uint32), np.full_like(costs, np.inf))
    _trace_rivals(path.leads, path.patterns, *events)
    events.least_costs[-2:] = 0
    return events
