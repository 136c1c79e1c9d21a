"""Find a burst's time, frequency and phase from its training bits and its flag.

Each burst finds its own carrier, so a tuning error is followed however it drifts.
"""

import numpy as np

from coherer_decoder.ais import BIT, OPENING_BITS, OPENING_LEVELS, RATE_HZ
from coherer_decoder.ais.pulses import vertex
from coherer_queues.kernels import Array, Record, kernel

REACH = 24 * BIT  # how far from a frame's start its bursts may start
PLACES = 2 * REACH
# Around the burst's mean frequency, which its bits and a second burst pull aside.
TURNS = 2 * np.pi * np.arange(-1200, 1201, 150) / RATE_HZ
_PULSES = np.cumprod(1j * OPENING_LEVELS)
# By turn and bit. With the opposite levels, every second pulse has the opposite sign.
PATTERNS = np.conj(_PULSES * np.exp(1j * np.outer(TURNS, BIT * np.arange(OPENING_BITS))))
PATTERNS = PATTERNS.astype(np.complex64)
# Some transmitters start their training bits with a 1. From a bit earlier, their opening is the
# usual one with these pulses inverted.
EITHER = (25, 27, 29)
PARTS = np.array([2 if k in EITHER else k % 2 for k in range(OPENING_BITS)])
SEARCHED = PLACES + OPENING_BITS * BIT  # samples


@kernel
def mean_turn(samples: Array) -> float:
    """Radians a sample. Half a bit apart the signal is still alike, and the noise is not."""
    total = 0j
    for n in range(len(samples) - 2):
        total += samples[n + 2] * samples[n].conjugate()
    return float(np.angle(total)) / 2


@kernel
def either_sign(a: float, b: float, c: float, d: float) -> float:
    """The larger of |(a + jb) ± (c + jd)|²."""
    across = abs(a * c + b * d)
    return a * a + b * b + c * c + d * d + across + across


@kernel
def correlate(matched: Array, rows: Array, powers: Array) -> None:
    """Fill `powers`, by turn and place, with the best of the openings and their opposites."""
    i, q = rows[0], rows[1]
    for n in range(SEARCHED):
        i[n], q[n] = matched[n].real, matched[n].imag
    for t in range(len(TURNS)):
        for row in range(2, 8):
            rows[row, :PLACES] = 0
        for k in range(OPENING_BITS):
            re, im = rows[2 + 2 * PARTS[k], :PLACES], rows[3 + 2 * PARTS[k], :PLACES]
            a, b, x, y = PATTERNS[t, k].real, PATTERNS[t, k].imag, i[k * BIT :], q[k * BIT :]
            for n in range(PLACES):
                re[n] += a * x[n] - b * y[n]
                im[n] += a * y[n] + b * x[n]
        power, a, b, c, d, e, f = powers[t], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
        for n in range(PLACES):
            usual = either_sign(a[n], b[n], c[n] + e[n], d[n] + f[n])
            power[n] = max(usual, either_sign(a[n], b[n], c[n] - e[n], d[n] - f[n]))


@kernel
def take_best(matched: Array, powers: Array, burst: Record) -> float:
    """Set the burst's `start` and `turn` from the best peak, and clear that peak.

    Returns the share of the power there that the opening explains.
    """
    best, t, n = np.float32(0), 1, 1
    for row in range(1, len(TURNS) - 1):
        for place in range(1, PLACES - 1):
            if powers[row, place] > best:
                best, t, n = powers[row, place], row, place
    peak = float(best)
    burst.start = n + vertex(powers[t, n - 1], peak, powers[t, n + 1])
    burst.turn = TURNS[t] + vertex(powers[t - 1, n], peak, powers[t + 1, n]) * (TURNS[1] - TURNS[0])
    for row in range(t - 1, t + 2):  # the training bits fit again every two bits
        for place in range(PLACES):
            if (place - n + 1) % BIT <= 2:
                powers[row, place] = 0
    energy = 1e-30
    for value in matched[n : n + OPENING_BITS * BIT : BIT]:
        energy += value.real * value.real + value.imag * value.imag
    return peak / (OPENING_BITS * energy)


@kernel
def first_gain(values: Array) -> complex:
    """The carrier during the opening, up to its sign."""
    best = 0j
    for opposite in (1, -1):
        total, sign, symbol = 0j, 1, 1
        for k in range(OPENING_BITS):
            symbol *= OPENING_LEVELS[k]
            total, sign = total + values[k] * symbol * sign * (PARTS[k] < 2), sign * opposite
        if abs(total) > abs(best):
            best = total
    return best / (OPENING_BITS - len(EITHER))
