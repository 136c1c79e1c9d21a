"""Decision-directed refinement of a burst whose symbols are mostly right.

With the symbols known, the whole burst gives its timing, deviation and carrier, from both sides of
each symbol. Each symbol is then decided again, with a log-likelihood ratio.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais.gmsk import (
    ISI_1,
    ISI_2,
    moving_average,
    parabolic_peak,
    power,
    sample_symbols,
)

BLOCK = 32  # symbols over which the carrier holds its phase
DEVIATION_STEP = 0.04  # radians a bit: a deviation 2.5% off
CARRIER_HALF_WINDOW, NOISE_HALF_WINDOW = 16, 24  # symbols on each side


@kernel
def ideal(symbols: Array, k: int) -> complex:
    """What the matched filter gives at symbol `k`, with a carrier of 1."""
    if not 2 <= k < len(symbols) - 2:
        return complex(symbols[k], 0)
    in_phase = symbols[k] - ISI_2 * (symbols[k + 2] + symbols[k - 2])
    return complex(in_phase, ISI_1 * (symbols[k + 1] - symbols[k - 1]))


@kernel
def correct_deviation(values: Array, symbols: Array, deviation_error: float, out: Array) -> None:
    derotation, step = 1 + 0j, np.exp(-1j * deviation_error)
    out[0] = values[0]
    for k in range(1, len(values)):
        derotation *= step if symbols[k] == symbols[k - 1] else step.conjugate()
        out[k] = values[k] * derotation


@kernel
def coherence(
    matched: Array, start: float, deviation_error: float, symbols: Array, values: Array
) -> float:
    """The correlation of the burst with these symbols, at this timing and deviation."""
    sample_symbols(matched, start, values)
    correct_deviation(values, symbols, deviation_error, values)
    total, block = 0.0, 0j
    for k in range(len(values)):
        block += values[k] * symbols[k]
        if k % BLOCK == BLOCK - 1:
            total, block = total + abs(block), 0j
    return total


@kernel
def refine(matched: Array, symbols: Array, values: Array, burst: Record) -> None:
    """Move the burst's `start` and `deviation_error` towards the correlation's peak."""
    for d_start, d_deviation in ((0.0, DEVIATION_STEP), (0.7, 0.0), (0.0, DEVIATION_STEP)):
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
    values: Array, symbols: Array, deviation_error: float, rows: Array, abs_llr: Array
) -> None:
    """Decide each symbol again, and fill `abs_llr` with ln(P(right) / P(wrong))."""
    count = len(values)
    corrected, per_symbol, carrier = rows[0, :count], rows[1, :count], rows[2, :count]
    noise = rows[3, :count]
    correct_deviation(values, symbols, deviation_error, corrected)
    for k in range(count):
        expected = ideal(symbols, k)
        per_symbol[k] = corrected[k] * expected.conjugate() * (1 / power(expected))
    moving_average(per_symbol, CARRIER_HALF_WINDOW, carrier)
    for k in range(count):
        carrier[k] += (carrier[k] - per_symbol[k]) * (0.5 / CARRIER_HALF_WINDOW)  # leave one out
        per_symbol[k] = power(corrected[k] - carrier[k] * ideal(symbols, k))
    moving_average(per_symbol, NOISE_HALF_WINDOW, noise)
    for k in range(count):
        in_phase = (corrected[k] * carrier[k].conjugate()).real
        in_phase -= power(carrier[k]) * (ideal(symbols, k).real - symbols[k])
        abs_llr[k] = 4 * in_phase / max(noise[k].real, 1e-30)
    for k in range(count):
        symbols[k], abs_llr[k] = 1 if abs_llr[k] > 0 else -1, abs(abs_llr[k])
