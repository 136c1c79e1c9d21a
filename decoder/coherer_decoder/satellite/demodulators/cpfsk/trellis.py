"""Detect by the soft-output Viterbi algorithm (SOVA), with a phase reference for each survivor.

A state is a pattern of three symbols, with the newest in bit 0. It holds no phase, so the trellis
suits any modulation index. Instead each survivor sums its own correlations z into a reference q,
which decays at a set rate (Schober and Gerstacker's noncoherent sequence estimation):

    metric += |memory q + z| - |memory q|        q = (memory q + z) rotation

A memory of 0 gives a noncoherent detector, and a memory near 1 gives a coherent detector.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array, Record, kernel

STATES = 8
MAX_EVENT_SYMBOLS = 32  # An error event's mask has this many bits.

SURVIVORS = np.dtype(
    [
        ("re", "f4", STATES),  # memory q
        ("im", "f4", STATES),
        ("magnitude", "f4", STATES),  # |memory q|
        ("metric", "f4", STATES),
    ]
)
# The inputs and outputs of one step. One record holds all the arrays, so the compiler can see that
# they do not overlap.
STEP = np.dtype(
    [
        ("survivors", SURVIVORS),
        ("low", SURVIVORS),  # each state's predecessor whose oldest symbol is 0
        ("high", SURVIVORS),  # each state's predecessor whose oldest symbol is 1
        ("rotation_re", "f4", STATES),
        ("rotation_im", "f4", STATES),
        ("memory", "f4", STATES),
        ("z_re", "f4", STATES),
        ("z_im", "f4", STATES),
        ("lead", "f4", STATES),  # the metric through `high`, less the metric through `low`
        ("gain", "f4", STATES),  # the amount that this step added to the survivor's metric
    ]
)


class Path(NamedTuple):
    """The likeliest sequence."""

    patterns: Array  # uint8: each symbol in bit 1, between the previous symbol and the next
    gains: Array  # the metric's gain at each symbol
    leads: Array  # each step's `lead`, indexed by symbol and state

    @property
    def signs(self) -> Array:
        return (self.patterns & 2).astype(np.float32) - 1


class Events(NamedTuple):
    """The error events, with a value for each symbol. Costs are in the correlations' units."""

    costs: Array  # the cost of the likeliest error event that ends at the symbol
    masks: Array  # Bit j is set if that event flips the symbol that is j earlier.
    least_costs: Array  # the lowest cost among the events that flip the symbol


@kernel
def _add_compare_select(step: Record, states: int) -> None:
    """Choose each survivor. `states` is an argument, so the loop is vectorised and not unrolled."""
    survivors, low, high = step.survivors, step.low, step.high
    for s in range(states):
        x, y = step.z_re[s], step.z_im[s]
        low_x, low_y = low.re[s] + x, low.im[s] + y
        high_x, high_y = high.re[s] + x, high.im[s] + y
        low_size = np.sqrt(low_x * low_x + low_y * low_y)
        high_size = np.sqrt(high_x * high_x + high_y * high_y)
        low_gain, high_gain = low_size - low.magnitude[s], high_size - high.magnitude[s]
        low_metric, high_metric = low.metric[s] + low_gain, high.metric[s] + high_gain
        high_wins, memory = high_metric > low_metric, step.memory[s]
        x, y = high_x if high_wins else low_x, high_y if high_wins else low_y
        rotation_re, rotation_im = step.rotation_re[s], step.rotation_im[s]
        survivors.re[s] = memory * (x * rotation_re - y * rotation_im)
        survivors.im[s] = memory * (y * rotation_re + x * rotation_im)
        survivors.magnitude[s] = memory * (high_size if high_wins else low_size)
        survivors.metric[s] = high_metric if high_wins else low_metric
        step.lead[s], step.gain[s] = high_metric - low_metric, high_gain if high_wins else low_gain


@kernel
def _forward(
    correlations: Array, rotations: Array, memories: Array, boxed_step: Array, leads: Array,
    gains: Array,
) -> None:  # fmt: skip
    """Run the trellis, and record each symbol's leads and gains."""
    step = boxed_step[0]
    survivors, low, high = step.survivors, step.low, step.high
    blocks, symbols, states = correlations.shape
    for block in range(blocks):
        base = survivors.metric[0]  # Subtracting it keeps the metrics small, and so precise.
        for s in range(STATES):
            step.rotation_re[s] = rotations[block, s].real
            step.rotation_im[s] = rotations[block, s].imag
            step.memory[s] = memories[block]
            survivors.metric[s] -= base
        for at in range(symbols):
            for s in range(STATES):
                z = correlations[block, at, s]
                step.z_re[s], step.z_im[s] = z.real, z.imag
                a, b = s // 2, (s + STATES) // 2  # the two predecessors
                low.re[s], high.re[s] = survivors.re[a], survivors.re[b]
                low.im[s], high.im[s] = survivors.im[a], survivors.im[b]
                low.magnitude[s], high.magnitude[s] = survivors.magnitude[a], survivors.magnitude[b]
                low.metric[s], high.metric[s] = survivors.metric[a], survivors.metric[b]
            _add_compare_select(step, states)
            k = block * symbols + at
            for s in range(STATES):
                leads[k, s], gains[k, s] = step.lead[s], step.gain[s]


@kernel
def _trace_back(leads: Array, gains: Array, state: int, patterns: Array, path_gains: Array) -> None:
    """Follow the survivor that ends in `state` backwards, and record its patterns and gains."""
    for k in range(len(leads) - 1, -1, -1):
        patterns[k], path_gains[k] = state, gains[k, state]
        state = state >> 1 | (leads[k, state] > 0) << 2


@kernel
def _trace_rivals(leads: Array, patterns: Array, costs: Array, masks: Array, least: Array) -> None:
    """Trace each path that lost to the best path back to where the two parted.

    The rival that merges at step k differs last in symbol k - 2, the oldest symbol of step k - 1.
    """
    for k in range(2, len(leads)):
        state, mask = patterns[k], 0
        cost, rival = abs(leads[k, state]), patterns[k - 1] ^ 4
        for back in range(min(MAX_EVENT_SYMBOLS, k - 1)):
            differences = rival ^ patterns[k - 1 - back]
            if not differences:
                break
            if differences & 4:
                mask |= 1 << back
                least[k - 2 - back] = min(least[k - 2 - back], cost)
            rival = rival >> 1 | (leads[k - 1 - back, rival] > 0) << 2
        costs[k - 2], masks[k - 2] = cost, mask


def detect(correlations: Array, rotations: Array, memories: Array) -> Path:
    """Return the likeliest sequence.

    `correlations` is indexed by block, symbol and pattern, and `rotations` by block and pattern.
    """
    count = correlations.shape[0] * correlations.shape[1]
    step = np.zeros(1, STEP)
    leads, gains = np.empty((2, count, STATES), np.float32)
    _forward(correlations, rotations, memories.astype(np.float32), step, leads, gains)
    path = Path(np.empty(count, np.uint8), np.empty(count, np.float32), leads)
    best = int(np.argmax(step["survivors"]["metric"][0]))
    _trace_back(leads, gains, best, path.patterns, path.gains)
    return path


def error_events(path: Path) -> Events:
    """Return the path's error events. The last two symbols have met no rival, and cost 0."""
    costs = np.zeros(len(path.patterns), np.float32)
    events = Events(costs, np.ones(len(costs), np.uint32), np.full_like(costs, np.inf))
    _trace_rivals(path.leads, path.patterns, *events)
    events.least_costs[-2:] = 0
    return events
