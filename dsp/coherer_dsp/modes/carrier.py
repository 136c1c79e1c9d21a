"""Carrier recovery: estimate a burst's frequency offset and phase, and remove them."""

import math

import numpy as np

from coherer_core.kernels import Array, Number, kernel

# Each lag refines the estimate from a lag this many times shorter. More would risk a phase wrap.
LAG_STEP = 3
# The phase is estimated for segments of this many phasors, and smoothed over this many segments on
# each side. A longer window averages out more noise, and follows a drifting carrier less well.
SEGMENT_LENGTH, SMOOTHED_SEGMENTS = 16, 3
# A chip with more than this times a pulse's power is taken to hold interference. A lower limit
# would also attenuate the pulses that noise has raised.
MAX_PULSE_POWER = 1.5
ZERO = np.float32(0)

PHASOR = np.dtype([("i", "f4"), ("q", "f4")])


@kernel
def pulse_phasors(
    real: Array, imag: Array, pulses: Array, amplitude: float, out_real: Array, out_imag: Array
) -> None:
    """Weight each chip by its pulse probability, and attenuate those that interference raises."""
    limit = np.float32(MAX_PULSE_POWER * amplitude * amplitude)
    for k in range(len(real)):
        power = real[k] * real[k] + imag[k] * imag[k]
        weight = pulses[k] * limit / (power if power > limit else limit)
        out_real[k], out_imag[k] = real[k] * weight, imag[k] * weight


@kernel
def autocorrelation(real: Array, imag: Array, lag: int) -> tuple[Number, Number]:
    """Return the sum of z[k + lag] * conj(z[k]), as its real and imaginary parts."""
    later_real, later_imag = real[lag:], imag[lag:]
    x = y = ZERO
    for k in range(len(later_real)):
        x += later_real[k] * real[k] + later_imag[k] * imag[k]
        y += later_imag[k] * real[k] - later_real[k] * imag[k]
    return x, y


@kernel
def angle(x: Number, y: Number) -> Number:
    """Return the angle of x + jy to within 0.002 radians, several times faster than `atan2`."""
    ratio = min(abs(x), abs(y)) / (max(abs(x), abs(y)) + 1e-30)
    octant = ratio * (math.pi / 4 + (1 - ratio) * (0.2447 + 0.0663 * ratio))
    quadrant = math.pi / 4 - math.copysign(math.pi / 4 - octant, abs(x) - abs(y))
    return math.copysign(math.pi / 2 - math.copysign(math.pi / 2 - quadrant, x), y)


@kernel
def frequency(real: Array, imag: Array) -> float:
    """Return the carrier's offset, in radians from one of the pulses' phasors to the next.

    The estimate is the phase of the autocorrelation, refined at ever longer lags.
    """
    step_rad, lag = 0.0, 2
    while 2 * lag < len(real):
        x, y = autocorrelation(real, imag, lag)
        error = angle(x, y) - step_rad * lag
        step_rad += (error - 2 * math.pi * np.rint(error / (2 * math.pi))) / lag
        lag *= LAG_STEP
    # Even lags leave an ambiguity of pi radians a step. An odd lag resolves it.
    x, y = autocorrelation(real, imag, 3)
    turns = (angle(x, y) - 3 * step_rad) / (2 * math.pi)
    if abs(turns - np.rint(turns)) > 1 / 4:
        step_rad -= math.copysign(math.pi, step_rad)
    return step_rad


@kernel
def oscillator(step_rad: float, real: Array, imag: Array) -> None:
    """Fill in exp(j * step_rad * n). Each pass rotates a copy of the part that is already done."""
    x, y = math.cos(step_rad), math.sin(step_rad)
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
    """Multiply the samples by the conjugates of the unit phasors `by_real` + j `by_imag`."""
    for n in range(len(i)):
        out_i[n] = i[n] * by_real[n] + q[n] * by_imag[n]
    for n in range(len(i)):
        out_q[n] = q[n] * by_real[n] - i[n] * by_imag[n]


@kernel
def track_phase(real: Array, imag: Array, sums: Array, out_real: Array, out_imag: Array) -> None:
    """Fill the outputs with unit phasors of the input's phase, smoothed by a triangular window.

    `sums` is workspace, with a PHASOR for each segment.
    """
    segments = len(real) // SEGMENT_LENGTH
    for s in range(segments):
        x = y = ZERO
        part_real, part_imag = real[s * SEGMENT_LENGTH :], imag[s * SEGMENT_LENGTH :]
        for k in range(SEGMENT_LENGTH):
            x, y = x + part_real[k], y + part_imag[k]
        sums[s].i, sums[s].q = x, y
    for s in range(segments):
        x = y = ZERO
        for other in range(max(s - SMOOTHED_SEGMENTS, 0), min(s + SMOOTHED_SEGMENTS + 1, segments)):
            weight = np.float32(SMOOTHED_SEGMENTS + 1 - abs(other - s))
            x, y = x + weight * sums[other].i, y + weight * sums[other].q
        scale = np.float32(1) / (np.sqrt(x * x + y * y) + np.float32(1e-20))
        out_real[s * SEGMENT_LENGTH : (s + 1) * SEGMENT_LENGTH] = x * scale
        out_imag[s * SEGMENT_LENGTH : (s + 1) * SEGMENT_LENGTH] = y * scale
