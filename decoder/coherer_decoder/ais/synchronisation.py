"""Preamble synchronisation: estimate a burst's timing, carrier offset and phase.

The carrier is estimated for each burst, so a drifting tuning error needs no tracking.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_decoder.ais import PREAMBLE_BITS, PREAMBLE_LEVELS
from coherer_decoder.ais.gmsk import parabolic_peak
from coherer_dsp.ais import BIT_SAMPLES, RATE_HZ

SEARCH_RADIUS = 24 * BIT_SAMPLES  # how far from a frame's start its bursts may start
LAGS = 2 * SEARCH_RADIUS
# The offsets from the coarse carrier estimate that are searched, in radians a sample. The data and
# any second burst bias that estimate. A finer or wider grid costs time in proportion.
CARRIER_OFFSETS = 2 * np.pi * np.arange(-1200, 1201, 150) / RATE_HZ
_PULSES = np.cumprod(1j * PREAMBLE_LEVELS)
# The preamble's conjugate pulses, by carrier offset and bit.
TEMPLATES = np.conj(
    _PULSES * np.exp(1j * np.outer(CARRIER_OFFSETS, BIT_SAMPLES * np.arange(PREAMBLE_BITS)))
)
TEMPLATES = TEMPLATES.astype(np.complex64)
# The preamble has four variants. Its NRZI levels may be negated, which negates every second pulse.
# And some transmitters start their training bits with a 1: seen from one bit earlier, their
# preamble is the usual one with INVERTED_PULSES negated. So the pulses are summed in three groups,
# and each variant is a choice of signs for the groups.
GROUP_COUNT = 3
EVEN, ODD, INVERTED = range(GROUP_COUNT)
INVERTED_PULSES = (25, 27, 29)
PULSE_GROUPS = np.array([INVERTED if k in INVERTED_PULSES else k % 2 for k in range(PREAMBLE_BITS)])
_PULSES_BY_GROUP = [np.flatnonzero(group == PULSE_GROUPS) for group in range(GROUP_COUNT)]
# Pulses of one group, two at a time. A pulse that is left over is paired with itself.
PULSE_PAIRS = np.array(
    [each[n : n + 2][[0, -1]] for each in _PULSES_BY_GROUP for n in range(0, len(each), 2)]
)
SEARCH_SAMPLES = LAGS + PREAMBLE_BITS * BIT_SAMPLES


def new_scratch() -> Record:
    """Make the scratch arrays of `correlate`, with real and imaginary parts apart to vectorise."""
    return record(
        i=("f4", SEARCH_SAMPLES),
        q=("f4", SEARCH_SAMPLES),
        real=("f4", (GROUP_COUNT, LAGS)),  # each group's correlation at each lag
        imag=("f4", (GROUP_COUNT, LAGS)),
    )


@kernel
def coarse_carrier_offset(samples: Array) -> float:
    """Estimate the carrier offset in radians a sample, from the autocorrelation.

    The lag is half a bit, at which the noise is uncorrelated.
    """
    total = 0j
    for n in range(len(samples) - 2):
        total += samples[n + 2] * samples[n].conjugate()
    return float(np.angle(total)) / 2


@kernel
def either_sign(a: float, b: float, c: float, d: float) -> float:
    """Return the larger of |(a + jb) + (c + jd)|² and |(a + jb) - (c + jd)|²."""
    cross_term = abs(a * c + b * d)
    return a * a + b * b + c * c + d * d + cross_term + cross_term


@kernel
def correlate(matched: Array, skipped_offsets: int, scratch: Record, powers: Array) -> None:
    """Fill `powers`, by carrier offset and lag, with the best correlation of any preamble variant.

    The `skipped_offsets` outermost offsets on each side are not searched, and get 0.
    """
    powers[:] = 0
    i, q = scratch.i, scratch.q
    for n in range(SEARCH_SAMPLES):
        i[n], q[n] = matched[n].real, matched[n].imag
    for t in range(skipped_offsets, len(CARRIER_OFFSETS) - skipped_offsets):
        for group in range(GROUP_COUNT):
            scratch.real[group, :] = scratch.imag[group, :] = 0
        for pair in range(len(PULSE_PAIRS)):  # pairs halve the traffic to memory
            k, m = PULSE_PAIRS[pair, 0], PULSE_PAIRS[pair, 1]
            re, im = scratch.real[PULSE_GROUPS[k]], scratch.imag[PULSE_GROUPS[k]]
            g, h = TEMPLATES[t, k], TEMPLATES[t, m] * np.float32(k != m)
            x, y = i[k * BIT_SAMPLES :], q[k * BIT_SAMPLES :]
            u, v = i[m * BIT_SAMPLES :], q[m * BIT_SAMPLES :]
            for n in range(LAGS):
                real = g.real * x[n] - g.imag * y[n] + h.real * u[n] - h.imag * v[n]
                imag = g.real * y[n] + g.imag * x[n] + h.real * v[n] + h.imag * u[n]
                re[n], im[n] = re[n] + real, im[n] + imag
        power, even_re, even_im = powers[t], scratch.real[EVEN], scratch.imag[EVEN]
        odd_re, odd_im = scratch.real[ODD], scratch.imag[ODD]
        inverted_re, inverted_im = scratch.real[INVERTED], scratch.imag[INVERTED]
        for n in range(LAGS):
            a, b = even_re[n], even_im[n]
            usual = either_sign(a, b, odd_re[n] + inverted_re[n], odd_im[n] + inverted_im[n])
            inverted = either_sign(a, b, odd_re[n] - inverted_re[n], odd_im[n] - inverted_im[n])
            power[n] = max(usual, inverted)


@kernel
def take_peak(matched: Array, powers: Array, burst: Record) -> float:
    """Set the burst's `start` and `carrier_offset` from the highest peak, and clear that peak.

    Return the normalised correlation, which is the fraction of the power that the preamble
    explains.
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
    # The training sequence correlates again every two bits, so the peak's repeats are cleared too.
    for row in range(t - 1, t + 2):
        for lag in range(LAGS):
            if (lag - n + 1) % BIT_SAMPLES <= 2:
                powers[row, lag] = 0
    energy = 1e-30
    for value in matched[n : n + PREAMBLE_BITS * BIT_SAMPLES : BIT_SAMPLES]:
        energy += value.real * value.real + value.imag * value.imag
    return peak / (PREAMBLE_BITS * energy)


@kernel
def preamble_gain(values: Array) -> complex:
    """Return the complex channel gain during the preamble, up to its sign."""
    best = 0j
    for opposite in (1, -1):
        total, sign, symbol = 0j, 1, 1
        for k in range(PREAMBLE_BITS):
            symbol *= PREAMBLE_LEVELS[k]
            total = total + values[k] * symbol * sign * (PULSE_GROUPS[k] < INVERTED)
            sign = sign * opposite
        if abs(total) > abs(best):
            best = total
    return best / (PREAMBLE_BITS - len(INVERTED_PULSES))
