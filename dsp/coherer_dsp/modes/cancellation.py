"""Interference cancellation: subtract a burst from the samples, to uncover one that it overlaps."""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.modes import carrier
from coherer_dsp.modes.matched_filter import (
    FIXED_POINT_ONE,
    PulseShape,
    first_position,
    phase_of,
)

FAINTEST_PULSE = np.float32(0.01)  # a chip that is less likely to hold a pulse is left out
PASSES = 2  # over the basis functions, which are not quite orthogonal
MIN_OVERLAP_CHIPS = 8  # of overlap, to be worth fitting
BASIS_FUNCTIONS = 4
WORK_ROWS = BASIS_FUNCTIONS + 4


@kernel
def remodulate(pulses: Array, start: float, shape: PulseShape, count: int, rows: Array) -> None:
    """Fill three rows with the waveform of each chip's `pulses`, and with its two derivatives.

    The first chip starts `start` samples into their `count`.
    """
    wave, slope, curvature = rows[0, :count], rows[1, :count], rows[2, :count]
    wave[:], slope[:], curvature[:] = 0, 0, 0
    position, step = first_position(start, shape), int(shape.chip * FIXED_POINT_ONE)
    for pulse in pulses:
        at, phase, position = position // FIXED_POINT_ONE, phase_of(position), position + step
        if pulse > FAINTEST_PULSE:
            for each in range(max(-at, 0), min(shape.tap_count, count - at)):
                n, tap = np.uint64(at + each), np.uint64(each)
                wave[n] += pulse * shape.taps[phase, tap]
                slope[n] += pulse * shape.derivatives[phase, 0, tap]
                curvature[n] += pulse * shape.derivatives[phase, 1, tap]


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
    wave, ramp = work[0, :count], work[3]
    x, y, oscillator_i, oscillator_q = work[4, :count], work[5, :count], work[6, :count], work[7]

    # 1. The basis functions: the burst, and what errors of timing, shape and carrier add to it.
    remodulate(pulses, start - first, shape, count, work)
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
