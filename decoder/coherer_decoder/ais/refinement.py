"""Decision-directed refinement of a burst whose symbols are mostly right.

Once the symbols are known, the whole burst gives its timing and deviation, and the carrier can be
averaged from both sides of each symbol. Each symbol is then decided again, with a log-likelihood
ratio (LLR).
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import MAX_SYMBOLS
from coherer_decoder.ais.gmsk import (
    ISI_1,
    ISI_2,
    moving_average,
    parabolic_peak,
    power,
    sample_symbols,
)

COHERENT_SYMBOLS = 32  # the carrier is assumed to hold its phase for this long
# The correlation is measured this far on each side of an estimate, which then moves at most as far.
DEVIATION_STEP = 0.04  # radians a bit, or 2.5% of the deviation
TIMING_STEP = 0.7  # samples
# Symbols on each side. Shorter windows follow fading and interference better, and are noisier.
CARRIER_HALF_WINDOW, NOISE_HALF_WINDOW = 16, 24


def new_scratch() -> Record:
    """Make the scratch arrays of `symbol_llrs`, each with one element for each symbol."""
    return record(
        corrected=("c8", MAX_SYMBOLS),  # the filter's output, without the deviation error
        per_symbol=("c8", MAX_SYMBOLS),  # one symbol's estimate of the carrier, then of the noise
        carrier=("c8", MAX_SYMBOLS),
        noise=("c8", MAX_SYMBOLS),  # only the real part is used
    )


@kernel
def ideal_output(symbols: Array, k: int) -> complex:
    """Return the matched filter's output at symbol `k`, for a carrier of 1 and no noise."""
    if not 2 <= k < len(symbols) - 2:
        return complex(symbols[k], 0)
    in_phase = symbols[k] - ISI_2 * (symbols[k + 2] + symbols[k - 2])
    return complex(in_phase, ISI_1 * (symbols[k + 1] - symbols[k - 1]))


@kernel
def correct_deviation(values: Array, symbols: Array, deviation_error: float, out: Array) -> None:
    """Fill `out` with the values, without the phase that the deviation error accumulates."""
    derotation, step = 1 + 0j, np.exp(-1j * deviation_error)
    out[0] = values[0]
    for k in range(1, len(values)):
        derotation *= step if symbols[k] == symbols[k - 1] else step.conjugate()
        out[k] = values[k] * derotation


@kernel
def coherence(
    matched: Array, start: float, deviation_error: float, symbols: Array, values: Array
) -> float:
    """Return the burst's correlation with these symbols, at this timing and deviation.

    The symbols' interference is part of the reference. Without it, the correlation would peak at a
    deviation that is about 6% too low.
    """
    sample_symbols(matched, start, values)
    correct_deviation(values, symbols, deviation_error, values)
    total, block = 0.0, 0j
    for k in range(len(values)):
        block += values[k] * ideal_output(symbols, k).conjugate()
        if k % COHERENT_SYMBOLS == COHERENT_SYMBOLS - 1:
            total, block = total + abs(block), 0j
    return total


@kernel
def refine(matched: Array, symbols: Array, values: Array, burst: Record) -> None:
    """Move the burst's `start` and `deviation_error` towards the correlation's peak."""
    for d_start, d_deviation in ((0.0, DEVIATION_STEP), (TIMING_STEP, 0.0), (0.0, DEVIATION_STEP)):
        start, deviation_error = burst.start, burst.deviation_error
        move = parabolic_peak(
            coherence(matched, start - d_start, deviation_error - d_deviation, symbols, values),
            coherence(matched, start, deviation_error, symbols, values),
            coherence(matched, start + d_start, deviation_error + d_deviation, symbols, values),
        )
        burst.start = start + move * d_start
        burst.deviation_error = deviation_error + move * d_deviation


@kernel
def symbol_llrs(
    values: Array, symbols: Array, deviation_error: float, scratch: Record, abs_llr: Array
) -> None:
    """Decide each symbol again, and fill `abs_llr` with ln(P(right) / P(wrong))."""
    count = len(values)
    corrected, per_symbol = scratch.corrected[:count], scratch.per_symbol[:count]
    carrier, noise = scratch.carrier[:count], scratch.noise[:count]
    correct_deviation(values, symbols, deviation_error, corrected)
    for k in range(count):
        expected = ideal_output(symbols, k)
        per_symbol[k] = corrected[k] * expected.conjugate() * (1 / power(expected))
    moving_average(per_symbol, CARRIER_HALF_WINDOW, carrier)
    for k in range(count):
        # Leave the symbol out of its own carrier estimate, or a wrong decision would confirm
        # itself.
        carrier[k] += (carrier[k] - per_symbol[k]) * (0.5 / CARRIER_HALF_WINDOW)
        per_symbol[k] = power(corrected[k] - carrier[k] * ideal_output(symbols, k))
    moving_average(per_symbol, NOISE_HALF_WINDOW, noise)
    for k in range(count):
        in_phase = (corrected[k] * carrier[k].conjugate()).real
        in_phase -= power(carrier[k]) * (ideal_output(symbols, k).real - symbols[k])
        abs_llr[k] = 4 * in_phase / max(noise[k].real, 1e-30)
    for k in range(count):
        symbols[k], abs_llr[k] = 1 if abs_llr[k] > 0 else -1, abs(abs_llr[k])
