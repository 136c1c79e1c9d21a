"""Coherent sequence detection: the Viterbi algorithm with per-survivor phase tracking.

A state is the last two symbols. Each path has its own decision-directed carrier loop, so a wrong
decision costs one path its phase, and not the whole burst.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.ais.gmsk import ISI_1, ISI_2

# Larger gains follow a wrong deviation or frequency better, and let more noise into the phase.
PHASE_GAIN = 0.16
FREQUENCY_GAIN = 0.004
STATES = 4
METRIC, PHASE_RE, PHASE_IM, FREQUENCY = range(4)


@kernel
def trace_back(decisions: Array, state: int, signs: Array) -> None:
    """Fill `signs` along the survivor that ends in `state`."""
    for k in range(len(signs) - 1, -1, -1):
        signs[k] = 2 * (state & 1) - 1
        state = 2 * (state & 1) + decisions[k, state]


@kernel
def detect(
    values: Array,
    gain: complex,
    deviation_error: float,
    paths: Array,
    decisions: Array,
    symbols: Array,
) -> None:
    """Fill `symbols`. `deviation_error` is a bit's phase change beyond 90°, in radians."""
    scale, old, new = 1 / max(abs(gain), 1e-30), paths[0], paths[1]
    for path in old:
        path[METRIC], path[FREQUENCY] = 0, 0
        path[PHASE_RE], path[PHASE_IM] = gain.real * scale, gain.imag * scale
    for k in range(len(values)):
        x, y = values[k].real * scale, values[k].imag * scale
        for state in range(STATES):  # bit 1 is symbol k + 1, and bit 0 is symbol k
            after, here = (state & 2) - 1, 2 * (state & 1) - 1
            low, high = old[2 * (state & 1)], old[2 * (state & 1) + 1]
            low_metric = low[METRIC] + here * (x * low[PHASE_RE] + y * low[PHASE_IM])
            high_metric = high[METRIC] + here * (x * high[PHASE_RE] + y * high[PHASE_IM])
            low_metric, high_metric = low_metric - ISI_2 * after, high_metric + ISI_2 * after
            predecessor = int(high_metric > low_metric)
            source, path = old[2 * (state & 1) + predecessor], new[state]
            re, im = source[PHASE_RE], source[PHASE_IM]
            error = here * (y * re - x * im - ISI_1 * (after - (2 * predecessor - 1)))
            error = min(max(error, -1.5), 1.5)
            path[FREQUENCY] = source[FREQUENCY] + FREQUENCY_GAIN * error
            rotation = path[FREQUENCY] + PHASE_GAIN * error + deviation_error * after * here
            re, im = re - rotation * im, im + rotation * re
            unit = 1.5 - 0.5 * (re * re + im * im)
            path[PHASE_RE], path[PHASE_IM] = re * unit, im * unit
            path[METRIC], decisions[k, state] = max(low_metric, high_metric), predecessor
        old, new = new, old
    trace_back(decisions, int(np.argmax(old[:, METRIC])), symbols)
