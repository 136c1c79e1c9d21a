"""Interference cancellation: subtract a burst from the samples, to uncover a weaker burst."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.modes import carrier
from coherer_dsp.modes.matched_filter import PulseShape, first_position, phase_of
from coherer_dsp.modes.waveform import FIXED_POINT_ONE

MIN_PULSE_PROBABILITY = np.float32(0.01)  # Skipping the chips below this saves work.
PASSES = 2  # The basis functions are not quite orthogonal, so one pass would leave a remainder.
MIN_OVERLAP_CHIPS = 8  # A burst with less of its length in the samples is too short to fit.

Workspace = Record


def new_workspace(max_samples: int) -> Workspace:
    """Make the workspace for subtracting a burst of up to `max_samples` samples."""
    samples = ("f4", max_samples)
    return record(
        # The basis functions that are fitted to the burst.
        envelope=samples,
        slope=samples,  # the envelope's first derivative, which absorbs an error of timing
        curvature=samples,  # its second derivative, which absorbs an error of pulse width
        ramp=samples,  # the envelope times the time, which absorbs an error of frequency
        # The samples with the carrier removed, and the carrier.
        derotated_i=samples,
        derotated_q=samples,
        oscillator_i=samples,
        oscillator_q=samples,
    )


@kernel
def remodulate(pulses: Array, start: float, shape: PulseShape, count: int, work: Workspace) -> None:
    """Fill `count` samples of the envelope and its derivatives from each chip's pulse probability.

    The first chip begins at sample `start`.
    """
    envelope, slope, curvature = work.envelope[:count], work.slope[:count], work.curvature[:count]
    envelope[:], slope[:], curvature[:] = 0, 0, 0
    position, step = first_position(start, shape), int(shape.chip_samples * FIXED_POINT_ONE)
    for pulse in pulses:
        at, phase, position = position // FIXED_POINT_ONE, phase_of(position), position + step
        if pulse > MIN_PULSE_PROBABILITY:
            derivatives = shape.derivatives[phase]
            for each in range(max(-at, 0), min(shape.tap_count, count - at)):
                n, tap = np.uint64(at + each), np.uint64(each)
                envelope[n] += pulse * shape.taps[phase, tap]
                slope[n] += pulse * derivatives.slope[tap]
                curvature[n] += pulse * derivatives.curvature[tap]


@kernel
def project_out(basis: Array, x: Array, y: Array) -> None:
    """Subtract from x + jy the complex multiple of `basis` that fits best by least squares."""
    real = imag = energy = np.float32(0)
    for n in range(len(basis)):
        real += basis[n] * x[n]
        imag += basis[n] * y[n]
        energy += basis[n] * basis[n]
    scale = np.float32(1) / (energy + np.float32(1e-9))
    for n in range(len(basis)):
        x[n] -= real * scale * basis[n]
    for n in range(len(basis)):
        y[n] -= imag * scale * basis[n]


@kernel
def subtract(
    pulses: Array, start: float, shape: PulseShape, i: Array, q: Array, work: Workspace
) -> bool:
    """Subtract the burst that begins `start` samples into `i` and `q`.

    `pulses` has the probability of a pulse in each chip. Return False, and change nothing, if too
    little of the burst lies within the samples.
    """
    first = max(int(start - shape.chip_samples), 0)
    end = min(int(start + (len(pulses) + 2) * shape.chip_samples), len(i))
    count = end - first
    if count < MIN_OVERLAP_CHIPS * shape.chip_samples:
        return False
    i, q = i[first:end], q[first:end]
    envelope, ramp = work.envelope[:count], work.ramp[:count]
    x, y = work.derotated_i[:count], work.derotated_q[:count]
    oscillator_i, oscillator_q = work.oscillator_i[:count], work.oscillator_q[:count]

    # 1. Build the basis functions.
    remodulate(pulses, start - first, shape, count, work)
    for n in range(count):
        ramp[n] = envelope[n] * np.float32(np.int32(n - count // 2))

    # 2. Estimate the carrier from the samples under the pulses, and remove it.
    for n in range(count):
        x[n], y[n] = i[n] * envelope[n], q[n] * envelope[n]
    carrier.oscillator(carrier.frequency(x, y), oscillator_i, oscillator_q)
    carrier.derotate(i, q, oscillator_i, oscillator_q, x, y)

    # 3. Project the basis out, and restore the carrier. Swapping I and Q reverses the rotation.
    for _ in range(PASSES):
        for basis in (envelope, work.slope[:count], work.curvature[:count], ramp):
            project_out(basis, x, y)
    carrier.derotate(y, x, oscillator_i, oscillator_q, q, i)
    return True
