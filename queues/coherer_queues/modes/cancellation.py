"""Interference cancellation: subtract a burst from the samples, to uncover one that it overlaps."""

import numpy as np

from coherer_queues.kernels import Array, kernel
from coherer_queues.modes import carrier
from coherer_queues.modes.matched_filter import (
    FIXED_POINT_ONE,
    PulseShape,
    first_position,
    phase_of,
)

SHIFT_CHIPS = 0.3  # copies this much earlier and later absorb errors of timing and pulse shape
PASSES = 2  # over the basis functions, which are not quite orthogonal
MIN_OVERLAP_CHIPS = 8  # of overlap, to be worth fitting
BASIS_FUNCTIONS = 4
WORK_ROWS = BASIS_FUNCTIONS + 4


@kernel
def remodulate(pulses: Array, start: float, shape: PulseShape, wave: Array) -> None:
    """The `pulses` of each chip as a waveform, if the first starts `start` samples into `wave`."""
    wave[:] = 0
    position, step = first_position(start, shape), int(shape.chip * FIXED_POINT_ONE)
    for pulse in pulses:
        at, taps = position // FIXED_POINT_ONE, shape.taps[phase_of(position)]
        position += step
        for tap in range(max(-at, 0), min(shape.tap_count, len(wave) - at)):
            wave[at + tap] += pulse * taps[tap]


@kernel
def project_out(wave: Array, x: Array, y: Array) -> None:
    """Take from x + jy the multiple of `wave` that fits it best."""
    real = imag = energy = np.float32(0)
    for n in range(len(wave)):
        real, imag, energy = (
            real + wave[n] * x[n],
            imag + wave[n] * y[n],
            energy + wave[n] * wave[n],
        )
    scale = np.float32(1) / (energy + np.float32(1e-9))
    for n in range(len(wave)):
        x[n] -= real * scale * wave[n]
    for n in range(len(wave)):
        y[n] -= imag * scale * wave[n]


@kernel
def subtract(
    pulses: Array, start: float, shape: PulseShape, i: Array, q: Array, work: Array
) -> bool:
    """Remove the burst that starts `start` samples into `i` and `q`. Returns whether it is there.

    `pulses` has the probability of a pulse in each chip.
    """
    first = max(int(start - shape.chip), 0)
    end = min(int(start + (len(pulses) + 2) * shape.chip), len(i))
    count = end - first
    if count < MIN_OVERLAP_CHIPS * shape.chip:
        return False
    i, q = i[first:end], q[first:end]
    wave, slope, curvature, ramp = work[0, :count], work[1, :count], work[2, :count], work[3]
    x, y, oscillator_i, oscillator_q = work[4, :count], work[5, :count], work[6, :count], work[7]

    # 1. The basis functions: the burst, its two derivatives, and a linear drift.
    for row in range(3):
        shift = (0.0, -SHIFT_CHIPS, SHIFT_CHIPS)[row] * shape.chip
        remodulate(pulses, start - first + shift, shape, work[row, :count])
    for n in range(count):
        early, late = slope[n], curvature[n]
        slope[n], curvature[n] = late - early, late + early - wave[n] - wave[n]
    for n in range(count):
        ramp[n] = wave[n] * np.float32(np.int32(n - count // 2))
    for n in range(count):
        x[n], y[n] = i[n] * wave[n], q[n] * wave[n]

    # 2. Remove its carrier, project the basis out, and restore the carrier.
    carrier.oscillator(carrier.frequency(x, y), oscillator_i, oscillator_q)
    carrier.derotate(i, q, oscillator_i, oscillator_q, x, y)
    for step in range(PASSES * BASIS_FUNCTIONS):
        project_out(work[step % BASIS_FUNCTIONS, :count], x, y)
    carrier.derotate(y, x, oscillator_i, oscillator_q, q, i)  # swapping I and Q inverts it
    return True
