"""Carrier recovery: estimate a burst's frequency offset and phase, and remove them."""

import math

import numpy as np

from coherer_core.kernels import Array, Number, kernel

LAG_STEP = 3  # each lag refines the last one's estimate. A larger step would risk a phase wrap.
SEGMENT_CHIPS = 16  # chips that share a phase estimate
ZERO = np.float32(0)


@kernel
def pulse_phasors(
    real: Array, imag: Array, pulses: Array, amplitude: float, out_real: Array, out_imag: Array
) -> None:
    """Weight each chip by its pulse probability, and attenuate those that interference raises."""
    expected = np.float32(1.5 * amplitude * amplitude)
    for k in range(len(real)):
        power = real[k] * real[k] + imag[k] * imag[k]
        weight = pulses[k] * expected / (power if power > expected else expected)
        out_real[k], out_imag[k] = real[k] * weight, imag[k] * weight


@kernel
def autocorrelation(real: Array, imag: Array, lag: int) -> tuple[Number, Number]:
    """The sum of z[k + lag] * conj(z[k])."""
    later_real, later_imag = real[lag:], imag[lag:]
    x = y = ZERO
    for k in range(len(later_real)):
        x += later_real[k] * real[k] + later_imag[k] * imag[k]
        y += later_imag[k] * real[k] - later_real[k] * imag[k]
    return x, y


@kernel
def frequency(real: Array, imag: Array) -> float:
    """The carrier's offset in radians a step, from the phasors of the pulses."""
    carrier_offset, lag = 0.0, 2
    while 2 * lag < len(real):
        x, y = autocorrelation(real, imag, lag)
        error = math.atan2(y, x) - carrier_offset * lag
        carrier_offset += (error - 2 * math.pi * np.rint(error / (2 * math.pi))) / lag
        lag *= LAG_STEP
    # Even lags leave an ambiguity of pi radians a step. An odd one resolves it.
    x, y = autocorrelation(real, imag, 3)
    if x * math.cos(3 * carrier_offset) + y * math.sin(3 * carrier_offset) < 0:
        carrier_offset -= math.copysign(math.pi, carrier_offset)
    return carrier_offset


@kernel
def oscillator(carrier_offset: float, real: Array, imag: Array) -> None:
    """Fill in exp(j * carrier_offset * n), doubling the part that is done at each step."""
    x, y = math.cos(carrier_offset), math.sin(carrier_offset)
    real[0], imag[0] = 1, 0
    done = 1
    while done < len(real):
        next_real, next_imag = real[done : 2 * done], imag[done : 2 * done]
        c, s = np.float32(x), np.float32(y)
        for n in range(len(next_real)):
            next_real[n] = real[n] * c - imag[n] * s
            next_imag[n] = real[n] * s + imag[n] * c
        x, y, done = x * x - y * y, 2 * x * y, 2 * done


@kernel
def derotate(
    i: Array, q: Array, by_real: Array, by_imag: Array, out_i: Array, out_q: Array
) -> None:
    for n in range(len(i)):
        out_i[n] = i[n] * by_real[n] + q[n] * by_imag[n]
    for n in range(len(i)):
        out_q[n] = q[n] * by_real[n] - i[n] * by_imag[n]


@kernel
def track_phase(real: Array, imag: Array, sums: Array, out_real: Array, out_imag: Array) -> None:
    """A unit phasor for each chip: the pulses' phase, smoothed with a triangular window."""
    segments = len(real) // SEGMENT_CHIPS
    for s in range(segments):
        x = y = ZERO
        part_real, part_imag = real[s * SEGMENT_CHIPS :], imag[s * SEGMENT_CHIPS :]
        for k in range(SEGMENT_CHIPS):
            x, y = x + part_real[k], y + part_imag[k]
        sums[2 * s], sums[2 * s + 1] = x, y
    for s in range(segments):
        x = y = ZERO
        for other in range(max(s - 3, 0), min(s + 4, segments)):
            weight = np.float32(4 - abs(other - s))
            x, y = x + weight * sums[2 * other], y + weight * sums[2 * other + 1]
        scale = np.float32(1) / (np.sqrt(x * x + y * y) + np.float32(1e-20))
        out_real[s * SEGMENT_CHIPS : (s + 1) * SEGMENT_CHIPS] = x * scale
        out_imag[s * SEGMENT_CHIPS : (s + 1) * SEGMENT_CHIPS] = y * scale
