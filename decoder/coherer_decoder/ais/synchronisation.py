"""Preamble synchronisation: estimate a burst's timing, carrier offset and phase.

The carrier is estimated for each burst, so a drifting tuning error needs no tracking.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import BIT, PREAMBLE_BITS, PREAMBLE_LEVELS, RATE_HZ
from coherer_decoder.ais.gmsk import parabolic_peak

SEARCH_RADIUS = 24 * BIT  # how far from a frame's start its bursts may start
LAGS = 2 * SEARCH_RADIUS
# Radians a sample around the coarse estimate, which the data and any second burst bias.
CARRIER_OFFSETS = 2 * np.pi * np.arange(-1200, 1201, 150) / RATE_HZ
_PULSES = np.cumprod(1j * PREAMBLE_LEVELS)
# By offset and bit. With the opposite levels, every second pulse has the opposite sign.
TEMPLATES = np.conj(
    _PULSES * np.exp(1j * np.outer(CARRIER_OFFSETS, BIT * np.arange(PREAMBLE_BITS)))
)
TEMPLATES = TEMPLATES.astype(np.complex64)
# Some transmitters start their training bits with a 1. From a bit earlier, their preamble is the
# usual one with these pulses inverted.
INVERTED_PULSES = (25, 27, 29)
PULSE_GROUPS = np.array([2 if k in INVERTED_PULSES else k % 2 for k in range(PREAMBLE_BITS)])
_GROUPS = [np.flatnonzero(group == PULSE_GROUPS) for group in range(3)]
PULSE_PAIRS = np.array(
    [each[n : n + 2][[0, -1]] for each in _GROUPS for n in range(0, len(each), 2)]
)
SEARCH_SAMPLES = LAGS + PREAMBLE_BITS * BIT


@kernel
def coarse_carrier_offset(samples: Array) -> float:
    """Radians a sample, from the autocorrelation at half a bit, where noise is uncorrelated."""
    total = 0j
    for n in range(len(samples) - 2):
        total += samples[n + 2] * samples[n].conjugate()
    return float(np.angle(total)) / 2


@kernel
def either_sign(a: float, b: float, c: float, d: float) -> float:
    """The larger of |(a + jb) ± (c + jd)|²."""
    cross_term = abs(a * c + b * d)
    return a * a + b * b + c * c + d * d + cross_term + cross_term


@kernel
def correlate(matched: Array, left_out: int, rows: Array, powers: Array) -> None:
    """Fill `powers`, by offset and lag, with the best correlation of the preamble's variants.

    The `left_out` furthest offsets on each side get 0.
    """
    powers[:] = 0
    i, q = rows[0], rows[1]
    for n in range(SEARCH_SAMPLES):
        i[n], q[n] = matched[n].real, matched[n].imag
    for t in range(left_out, len(CARRIER_OFFSETS) - left_out):
        for row in range(2, 8):
            rows[row, :LAGS] = 0
        for pair in range(len(PULSE_PAIRS)):  # two at a time, which halves the traffic to memory
            k, m = PULSE_PAIRS[pair, 0], PULSE_PAIRS[pair, 1]
            re, im = rows[2 + 2 * PULSE_GROUPS[k], :LAGS], rows[3 + 2 * PULSE_GROUPS[k], :LAGS]
            g, h = TEMPLATES[t, k], TEMPLATES[t, m] * np.float32(k != m)
            x, y, u, v = i[k * BIT :], q[k * BIT :], i[m * BIT :], q[m * BIT :]
            for n in range(LAGS):
                real = g.real * x[n] - g.imag * y[n] + h.real * u[n] - h.imag * v[n]
                imag = g.real * y[n] + g.imag * x[n] + h.real * v[n] + h.imag * u[n]
                re[n], im[n] = re[n] + real, im[n] + imag
        power, a, b, c, d, e, f = powers[t], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7]
        for n in range(LAGS):
            usual = either_sign(a[n], b[n], c[n] + e[n], d[n] + f[n])
            power[n] = max(usual, either_sign(a[n], b[n], c[n] - e[n], d[n] - f[n]))


@kernel
def take_peak(matched: Array, powers: Array, burst: Record) -> float:
    """Set the burst's `start` and `carrier_offset` from the highest peak, and clear that peak.

    Returns the normalised correlation: the fraction of the power that the preamble explains.
    """
    bits, best, t = powers.view(np.int32), np.int32(0), 1  # positive floats sort as their bits do
    for row in range(1, len(CARRIER_OFFSETS) - 1):
        highest = np.int32(0)
        for lag in range(1, LAGS - 1):
            highest = max(highest, bits[row, lag])
        if highest > best:
            best, t = highest, row
    n = 1
    while n < LAGS - 2 and bits[t, n] != best:
        n += 1
    peak = float(powers[t, n])
    burst.start = n + parabolic_peak(powers[t, n - 1], peak, powers[t, n + 1])
    step = CARRIER_OFFSETS[1] - CARRIER_OFFSETS[0]
    fraction = parabolic_peak(powers[t - 1, n], peak, powers[t + 1, n])
    burst.carrier_offset = CARRIER_OFFSETS[t] + fraction * step
    for row in range(t - 1, t + 2):  # the training correlates again every two bits
        for lag in range(LAGS):
            if (lag - n + 1) % BIT <= 2:
                powers[row, lag] = 0
    energy = 1e-30
    for value in matched[n : n + PREAMBLE_BITS * BIT : BIT]:
        energy += value.real * value.real + value.imag * value.imag
    return peak / (PREAMBLE_BITS * energy)


@kernel
def preamble_gain(values: Array) -> complex:
    """The complex channel gain during the preamble, up to its sign."""
    best = 0j
    for opposite in (1, -1):
        total, sign, symbol = 0j, 1, 1
        for k in range(PREAMBLE_BITS):
            symbol *= PREAMBLE_LEVELS[k]
            total, sign = total + values[k] * symbol * sign * (PULSE_GROUPS[k] < 2), sign * opposite
        if abs(total) > abs(best):
            best = total
    return best / (PREAMBLE_BITS - len(INVERTED_PULSES))
