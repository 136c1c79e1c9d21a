"""Coherent sequence detection: Viterbi's algorithm, with a carrier loop for each survivor.

A state is the last two symbols. Each path follows the carrier by its own decisions, so a wrong
turn costs one path its phase, and not the whole burst.
"""

import numpy as np

from coherer_decoder.ais.pulses import NEXT, SECOND
from coherer_queues.kernels import Array, kernel

# Larger gains follow a wrong deviation or frequency better, and let more noise into the phase.
PHASE_GAIN = 0.16
FREQUENCY_GAIN = 0.004
STATES = 4
SCORE, PHASE_RE, PHASE_IM, TURN = range(4)


@kernel
def trace_back(choices: Array, state: int, signs: Array) -> None:
    """Fill `signs` along the survivor that ends in `state`."""
    for k in range(len(signs) - 1, -1, -1):
        signs[k] = 2 * (state & 1) - 1
        state = 2 * (state & 1) + choices[k, state]


@kernel
def detect(
    values: Array, gain: complex, skew: float, paths: Array, choices: Array, symbols: Array
) -> None:
    """Fill `symbols`. `skew` is how much more than a quarter turn a bit makes, in radians."""
    scale, old, new = 1 / max(abs(gain), 1e-30), paths[0], paths[1]
    for path in old:
        path[SCORE], path[TURN] = 0, 0
        path[PHASE_RE], path[PHASE_IM] = gain.real * scale, gain.imag * scale
    for k in range(len(values)):
        x, y = values[k].real * scale, values[k].imag * scale
        for state in range(STATES):  # bit 1 is symbol k + 1, and bit 0 is symbol k
            after, here = (state & 2) - 1, 2 * (state & 1) - 1
            low, high = old[2 * (state & 1)], old[2 * (state & 1) + 1]
            low_score = low[SCORE] + here * (x * low[PHASE_RE] + y * low[PHASE_IM])
            high_score = high[SCORE] + here * (x * high[PHASE_RE] + y * high[PHASE_IM])
            low_score, high_score = low_score - SECOND * after, high_score + SECOND * after
            came = int(high_score > low_score)
            source, path = old[2 * (state & 1) + came], new[state]
            re, im = source[PHASE_RE], source[PHASE_IM]
            error = here * (y * re - x * im - NEXT * (after - (2 * came - 1)))
            error = min(max(error, -1.5), 1.5)
            path[TURN] = source[TURN] + FREQUENCY_GAIN * error
            turn = path[TURN] + PHASE_GAIN * error + skew * after * here
            re, im = re - turn * im, im + turn * re
            unit = 1.5 - 0.5 * (re * re + im * im)
            path[PHASE_RE], path[PHASE_IM] = re * unit, im * unit
            path[SCORE], choices[k, state] = max(low_score, high_score), came
        old, new = new, old
    trace_back(choices, int(np.argmax(old[:, SCORE])), symbols)
