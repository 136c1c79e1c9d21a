"""GMSK's phase pulse and main Laurent pulse for BT = 0.4, and the matched filter."""

import math

import numpy as np

from coherer_core.kernels import Array, Number, kernel
from coherer_dsp.ais import BIT_SAMPLES

BT = 0.4  # the Gaussian filter's bandwidth times the length of a bit
OVERSAMPLING = 64  # points a bit, in the tables of the pulses
PULSE_RADIUS = 1.5  # a bit moves the phase within this many bits of its centre


def _phase_pulse() -> Array:
    """Return the phase pulse, which rises from 0 to 1 within PULSE_RADIUS of a bit's centre."""
    bits = np.arange(-2 * OVERSAMPLING, 2 * OVERSAMPLING + 1) / OVERSAMPLING
    gauss = np.exp(-2 * (math.pi * BT * bits) ** 2 / math.log(2))
    frequency = np.convolve(gauss, np.ones(OVERSAMPLING))[OVERSAMPLING : 4 * OVERSAMPLING + 1]
    phase = np.cumsum(frequency) - frequency / 2
    return (phase - phase[0]) / (phase[-1] - phase[0])


def _laurent_pulse() -> Array:
    """Return the main pulse of the Laurent decomposition, which is four bits long."""
    rise = np.sin(math.pi / 2 * PHASE_PULSE)
    s_pulse = np.concatenate([rise, rise[-2::-1]])
    return (
        s_pulse[: 4 * OVERSAMPLING + 1]
        * s_pulse[OVERSAMPLING : 5 * OVERSAMPLING + 1]
        * s_pulse[2 * OVERSAMPLING :]
    )


PHASE_PULSE = _phase_pulse()
LAURENT_PULSE = _laurent_pulse()
_PULSE = LAURENT_PULSE[:: OVERSAMPLING // BIT_SAMPLES]
# The taps are scaled so that a symbol comes out as 1. The pulse's smallest values are left out.
MATCHED_TAPS = (_PULSE / (_PULSE @ _PULSE))[3:-3].astype(np.float32)
# Intersymbol interference at the filter's output: one bit away (in quadrature), and two bits away.
ISI_1, ISI_2 = (
    float(_PULSE[n:] @ _PULSE[:-n] / (_PULSE @ _PULSE)) for n in (BIT_SAMPLES, 2 * BIT_SAMPLES)
)
# With a table of this size, the phase errors lie 61 dB under the signal.
PHASORS = np.exp(2j * np.pi * np.arange(2048) / 2048).astype(np.complex64)


@kernel
def derotate(samples: Array, carrier_offset: float, out: Array) -> None:
    """Fill `out` with the samples, after removing `carrier_offset` radians a sample."""
    rotation, step = 1 + 0j, np.exp(-1j * carrier_offset)
    for n in range(len(samples)):
        out[n], rotation = samples[n] * rotation, rotation * step


@kernel
def matched_filter(samples: Array, carrier_offset: float, derotated: Array, out: Array) -> None:
    """Remove `carrier_offset` radians a sample, and apply the matched filter with no delay."""
    count, half = len(samples), len(MATCHED_TAPS) // 2
    derotated[:half] = derotated[half + count : 2 * half + count] = 0
    derotate(samples, carrier_offset, derotated[half:])
    target = out[:count].view(np.float32)
    target[:] = 0
    for k in range(len(MATCHED_TAPS)):
        tap, source = MATCHED_TAPS[k], derotated[k:].view(np.float32)
        for n in range(2 * count):
            target[n] += tap * source[n]


@kernel
def sample_symbols(matched: Array, start: float, values: Array) -> None:
    """Interpolate the filter's output at each symbol from `start`, and undo its turn of 90°."""
    first = int(start)
    fraction, derotation = np.float32(start - first), np.complex64(1)
    for k in range(len(values)):
        here, after = matched[first + k * BIT_SAMPLES], matched[first + k * BIT_SAMPLES + 1]
        values[k] = (here + fraction * (after - here)) * derotation
        derotation = derotation * np.complex64(-1j)


@kernel
def power(value: Number) -> Number:
    return value.real * value.real + value.imag * value.imag


@kernel
def phasor(angle: float) -> Number:
    """Return exp(j angle), from a table."""
    return PHASORS[int(np.floor(angle * (len(PHASORS) / (2 * np.pi)) + 0.5)) & len(PHASORS) - 1]


@kernel
def moving_average(values: Array, half_window: int, means: Array) -> None:
    """Fill `means` with the mean of the values within `half_window` of each position."""
    total, count, full_window_weight = 0j, len(values), 1 / (2 * half_window + 1)
    for value in values[:half_window]:
        total += value
    for n in range(count):
        if half_window < n < count - half_window:
            total += values[np.uint64(n + half_window)] - values[np.uint64(n - half_window - 1)]
            means[n] = complex(total.real * full_window_weight, total.imag * full_window_weight)
            continue
        if n + half_window < count:
            total += values[n + half_window]
        if n > half_window:
            total -= values[n - half_window - 1]
        means[n] = total * (1 / (min(n + half_window + 1, count) - max(n - half_window, 0)))


@kernel
def parabolic_peak(before: float, here: float, after: float) -> float:
    """Return the position, from -1 to 1, at which a parabola through three points peaks."""
    curvature = 2 * here - before - after
    return min(max((after - before) / (2 * curvature), -1.0), 1.0) if curvature > 0 else 0.0
