"""Look again at a burst whose symbols are mostly right, and mend the few that are not.

With the symbols known, the whole burst shows its timing, deviation and carrier, from both sides of
each symbol. That gives each symbol its odds, and the least sure ones are then flipped.
"""

import numpy as np

from coherer_decoder.ais import framing
from coherer_decoder.ais.pulses import NEXT, SECOND, pick, smooth, vertex
from coherer_queues.kernels import Array, Record, kernel

BLOCK = 32  # symbols over which the carrier holds its phase
SKEW_STEP = 0.04  # radians a bit: a deviation 2.5% off
CARRIER_REACH, NOISE_REACH = 16, 24  # symbols on each side
FLIPPED = 10  # the least sure symbols, of which any may be flipped


@kernel
def ideal(symbols: Array, k: int) -> complex:
    """What the matched filter gives at symbol `k`, with a carrier of 1."""
    if not 2 <= k < len(symbols) - 2:
        return complex(symbols[k], 0)
    along = symbols[k] - SECOND * (symbols[k + 2] + symbols[k - 2])
    return complex(along, NEXT * (symbols[k + 1] - symbols[k - 1]))


@kernel
def unskew(values: Array, symbols: Array, skew: float, out: Array) -> None:
    back, step = 1 + 0j, np.exp(-1j * skew)
    out[0] = values[0]
    for k in range(1, len(values)):
        back *= step if symbols[k] == symbols[k - 1] else step.conjugate()
        out[k] = values[k] * back


@kernel
def coherence(matched: Array, start: float, skew: float, symbols: Array, values: Array) -> float:
    """How much of the burst these symbols explain, with this timing and deviation."""
    pick(matched, start, values)
    unskew(values, symbols, skew, values)
    total, block = 0.0, 0j
    for k in range(len(values)):
        block += values[k] * symbols[k]
        if k % BLOCK == BLOCK - 1:
            total, block = total + abs(block), 0j
    return total


@kernel
def refine(matched: Array, symbols: Array, values: Array, burst: Record) -> None:
    """Move the burst's `start` and `skew` towards those that explain the most."""
    for d_start, d_skew in ((0.0, SKEW_STEP), (0.7, 0.0), (0.0, SKEW_STEP)):
        start, skew = burst.start, burst.skew
        move = vertex(
            coherence(matched, start - d_start, skew - d_skew, symbols, values),
            coherence(matched, start, skew, symbols, values),
            coherence(matched, start + d_start, skew + d_skew, symbols, values),
        )
        burst.start, burst.skew = start + move * d_start, skew + move * d_skew


@kernel
def weigh(values: Array, symbols: Array, skew: float, rows: Array, odds: Array) -> None:
    """Decide each symbol again, and fill `odds` with ln(P(right) / P(wrong))."""
    count = len(values)
    straight, each, carrier = rows[0, :count], rows[1, :count], rows[2, :count]
    noise = rows[3, :count]
    unskew(values, symbols, skew, straight)
    for k in range(count):
        expected = ideal(symbols, k)
        each[k] = straight[k] * expected.conjugate() / abs(expected) ** 2
    smooth(each, CARRIER_REACH, carrier)
    for k in range(count):
        carrier[k] += (carrier[k] - each[k]) / (2 * CARRIER_REACH)  # no symbol vouches for itself
        each[k] = abs(straight[k] - carrier[k] * ideal(symbols, k)) ** 2
    smooth(each, NOISE_REACH, noise)
    for k in range(count):
        along = (straight[k] * carrier[k].conjugate()).real
        along -= abs(carrier[k]) ** 2 * (ideal(symbols, k).real - symbols[k])
        odds[k] = 4 * along / max(noise[k].real, 1e-30)
    for k in range(count):
        symbols[k], odds[k] = 1 if odds[k] > 0 else -1, abs(odds[k])


@kernel
def flip(symbols: Array, weakest: Array, subset: int) -> None:
    for n in range(FLIPPED):
        if subset >> n & 1:
            symbols[weakest[n]] *= -1


@kernel
def mend(symbols: Array, odds: Array, least_chance: float, weakest: Array, burst: Record) -> bool:
    """Try each way of flipping weak symbols that has `least_chance` of being what was sent.

    A wrong way passes the CRC once in 32,768 times, since its errors come in pairs. So each try is
    at least 32,768 * `least_chance` times as likely to be right as false, and noise gets no tries.
    """
    budget = -np.log(least_chance)
    for k in range(burst.data_at, len(odds)):
        budget -= np.log1p(np.exp(-odds[k]))
    if not budget > 0:
        return False
    data = odds[burst.data_at - 2 :]
    for n in range(FLIPPED):
        weakest[n] = burst.data_at - 2 + np.argmin(data)
        odds[n], odds[weakest[n]] = odds[weakest[n]], np.inf  # the training's are not needed
    for subset in range(1, 1 << FLIPPED):
        cost, count = 0.0, 0
        for n in range(FLIPPED):
            if subset >> n & 1:
                cost, count = cost + odds[n], count + 1
        if cost <= budget:
            flip(symbols, weakest, subset)
            if framing.unframe(symbols, burst) and framing.is_usual(burst):
                burst.corrected = 2 * count
                return True
            flip(symbols, weakest, subset)
    return False
