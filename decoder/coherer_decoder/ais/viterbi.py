"""Coherent sequence detection: the Viterbi algorithm with per-survivor phase tracking.

A state is the last two symbols. Each survivor has its own decision-directed carrier loop, so a
wrong decision disturbs the phase of one path and not of the whole burst.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_decoder.ais.gmsk import ISI_1, ISI_2

# Larger gains follow a wrong deviation or frequency better, and let more noise into the phase.
PHASE_GAIN = 0.16
FREQUENCY_GAIN = 0.004
MAX_PHASE_ERROR = 1.5  # limits how far one noisy symbol can pull the loop
STATES = 4

SURVIVOR = np.dtype(
    [
        ("metric", "f8"),
        ("phase_re", "f8"),  # the carrier's phase, as a unit phasor
        ("phase_im", "f8"),
        ("frequency", "f8"),  # radians a symbol
    ],
    align=True,
)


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
    survivors: Array,
    decisions: Array,
    symbols: Array,
) -> None:
    """Fill `symbols` with the likeliest sequence, given the matched filter's `values`.

    `gain` is the complex channel gain at the burst's start. `deviation_error` is a bit's phase
    change beyond 90°, in radians. `survivors` is scratch for two steps of the trellis.
    """
    scale, old, new = 1 / max(abs(gain), 1e-30), survivors[0], survivors[1]
    for path in old:
        path.metric, path.frequency = 0, 0
        path.phase_re, path.phase_im = gain.real * scale, gain.imag * scale
    for k in range(len(values)):
        x, y = values[k].real * scale, values[k].imag * scale
        for state in range(STATES):  # bit 1 is symbol k + 1, and bit 0 is symbol k
            after, here = (state & 2) - 1, 2 * (state & 1) - 1
            low, high = old[2 * (state & 1)], old[2 * (state & 1) + 1]
            low_metric = low.metric + here * (x * low.phase_re + y * low.phase_im)
            high_metric = high.metric + here * (x * high.phase_re + y * high.phase_im)
            low_metric, high_metric = low_metric - ISI_2 * after, high_metric + ISI_2 * after
            predecessor = int(high_metric > low_metric)
            source, path = old[2 * (state & 1) + predecessor], new[state]
            re, im = source.phase_re, source.phase_im
            error = here * (y * re - x * im - ISI_1 * (after - (2 * predecessor - 1)))
            error = min(max(error, -MAX_PHASE_ERROR), MAX_PHASE_ERROR)
            path.frequency = source.frequency + FREQUENCY_GAIN * error
            rotation = path.frequency + PHASE_GAIN * error + deviation_error * after * here
            re, im = re - rotation * im, im + rotation * re
            rescale = 1.5 - 0.5 * (re * re + im * im)  # one Newton step back to unit length
            path.phase_re, path.phase_im = re * rescale, im * rescale
            path.metric, decisions[k, state] = max(low_metric, high_metric), predecessor
        old, new = new, old
    trace_back(decisions, int(np.argmax(old.metric)), symbols)
