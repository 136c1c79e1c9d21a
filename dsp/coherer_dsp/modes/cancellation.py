"""Interference cancellation: subtract a burst from the samples, to uncover a weaker burst.

The burst's envelope is rebuilt from its bits. A short filter is then fitted by least squares, which
turns that envelope into the samples. The filter takes up the burst's amplitude and phase, an error
of timing or of pulse width, a close echo, and the response of the station's own radio.
"""

import numpy as np

from coherer_core.kernels import Array, Number, Record, kernel, record
from coherer_dsp.modes import carrier
from coherer_dsp.modes.matched_filter import MAX_PULSE_SAMPLES, PulseShape, phase_of
from coherer_dsp.modes.waveform import FIXED_POINT_ONE, LONG_CHIPS

MIN_PULSE_PROBABILITY = np.float32(0.02)  # Skipping the chips below this saves work.
MIN_OVERLAP_CHIPS = 8  # A burst with less of its length in the samples is too short to fit.
TAIL_CHIPS = 2  # A burst's pulses reach this far beyond its ends.
FILTER_TAPS = 5
CHIP_SAMPLES_PER_TAP = 4  # Taps closer than a quarter of a chip would add nothing to the fit.
RIDGE = np.float32(1e-3)  # This share of the energy steadies the fit where the envelope has none.
INTERLEAVE = (
    4  # Pulses this far apart are added in turn, so that none waits for the last one's sum.
)
VECTOR = 16  # A loop over a multiple of this many samples leaves no scalar remainder.
PAD = 2 * MAX_PULSE_SAMPLES  # zeros on each side of the envelope, for pulses and taps to reach into
ZERO, TINY = np.float32(0), np.float32(1e-9)

Workspace = Record


def new_workspace(max_samples: int) -> Workspace:
    """Make the workspace for subtracting a burst of up to `max_samples` samples."""
    samples = ("f4", max_samples)
    return record(
        envelope=("f4", max_samples + 2 * PAD),
        # The samples with the carrier removed, and the carrier.
        derotated_i=samples,
        derotated_q=samples,
        oscillator_i=samples,
        oscillator_q=samples,
        pulse_chips=("u4", LONG_CHIPS + 2),  # the chips that may hold a pulse
        # The normal equations. Their last two columns become the filter's real and imaginary taps.
        equations=("f4", (FILTER_TAPS, FILTER_TAPS + 2)),
    )


@kernel
def remodulate(pulses: Array, start: float, shape: PulseShape, count: int, work: Workspace) -> None:
    """Fill `count` samples of the envelope from each chip's pulse probability.

    The first chip begins at sample `start`.
    """
    envelope, chips, listed = work.envelope[: count + 2 * PAD], work.pulse_chips, np.uint64(0)
    envelope[:] = 0
    first = max(int(-start / shape.chip_samples) - TAIL_CHIPS, 0)
    end = min(int((count - start) / shape.chip_samples) + TAIL_CHIPS, len(pulses))
    for k in range(
        np.uint64(first), np.uint64(max(end, 0))
    ):  # A branch here would be mispredicted.
        chips[listed] = k
        listed += np.uint64(pulses[k] > MIN_PULSE_PROBABILITY)
    lead = PAD + start + shape.chip_samples / 2 - (shape.pulse_samples // 2 - 1)
    origin, step = int(lead * FIXED_POINT_ONE), int(shape.chip_samples * FIXED_POINT_ONE)
    for turn in range(INTERLEAVE):
        for index in range(turn, int(listed), INTERLEAVE):
            k = chips[np.uint64(index)]
            position, pulse = np.uint64(origin + np.int64(k) * step), pulses[k]
            at, phase = position // np.uint64(FIXED_POINT_ONE), phase_of(position)
            for n in range(np.uint64(shape.pulse_samples)):
                envelope[at + n] += pulse * shape.pulse[phase, n]
    envelope[:PAD], envelope[PAD + count :] = 0, 0


@kernel
def tap_inputs(envelope: Array, spacing: int) -> tuple[Array, Array, Array, Array, Array]:
    """Return the padded envelope as each of the filter's taps sees it."""
    early, late = envelope[PAD - 2 * spacing :], envelope[PAD:]
    return early, early[spacing:], late, late[spacing:], late[2 * spacing :]


@kernel
def fit_filter(x: Array, y: Array, spacing: int, work: Workspace) -> None:
    """Find the filter that best turns the envelope into x + jy, by Gauss-Jordan elimination."""
    a, b, c, d, e = tap_inputs(work.envelope[:], spacing)
    xa = xb = xc = xd = xe = ya = yb = yc = yd = ye = r0 = r1 = r2 = r3 = r4 = ZERO
    further, furthest = e[spacing:], e[2 * spacing :]
    for n in range(len(x)):
        u, v, w = x[n], y[n], c[n]
        xa, xb, xc, xd, xe = xa + u * a[n], xb + u * b[n], xc + u * w, xd + u * d[n], xe + u * e[n]
        ya, yb, yc, yd, ye = ya + v * a[n], yb + v * b[n], yc + v * w, yd + v * d[n], ye + v * e[n]
        r0, r1, r2 = r0 + w * w, r1 + w * d[n], r2 + w * e[n]
        r3, r4 = r3 + w * further[n], r4 + w * furthest[n]
    autocorrelation, rows = (r0 + RIDGE * r0 + TINY, r1, r2, r3, r4), work.equations
    real, imag = (xa, xb, xc, xd, xe), (ya, yb, yc, yd, ye)
    for row in range(FILTER_TAPS):
        for column in range(FILTER_TAPS):
            rows[row, column] = autocorrelation[abs(row - column)]
        rows[row, FILTER_TAPS], rows[row, FILTER_TAPS + 1] = real[row], imag[row]
    for pivot in range(FILTER_TAPS):
        scale = np.float32(1) / rows[pivot, pivot]
        for column in range(pivot + 1, FILTER_TAPS + 2):
            value = rows[pivot, column] * scale
            for row in range(FILTER_TAPS):
                rows[row, column] -= rows[row, pivot] * value
            rows[pivot, column] = value


@kernel
def fit_ramp(x: Array, y: Array, envelope: Array) -> tuple[Number, Number, Number]:
    """Fit a gain that changes linearly with time, which takes up an error of frequency.

    Return the sample at which that gain is 0, and its real and imaginary change per sample.
    """
    energy = moment = inertia = sum_x = sum_y = moment_x = moment_y = ZERO
    middle = len(x) // 2
    for n in range(len(x)):
        level = envelope[n]
        ramp = level * np.float32(np.int32(n - middle))
        energy, moment, inertia = (
            energy + level * level,
            moment + level * ramp,
            inertia + ramp * ramp,
        )
        sum_x, sum_y = sum_x + level * x[n], sum_y + level * y[n]
        moment_x, moment_y = moment_x + ramp * x[n], moment_y + ramp * y[n]
    centre = moment / (energy + TINY)
    scale = np.float32(1) / (inertia - centre * moment + energy + TINY)
    slope_x, slope_y = (moment_x - centre * sum_x) * scale, (moment_y - centre * sum_y) * scale
    return np.float32(middle) + centre, slope_x, slope_y


@kernel
def subtract(
    pulses: Array, start: float, shape: PulseShape, i: Array, q: Array, work: Workspace
) -> bool:
    """Subtract the burst that begins `start` samples into `i` and `q`.

    `pulses` has the probability of a pulse in each chip. Return False, and change nothing, if too
    little of the burst lies within the samples.
    """
    first = max(int(start - TAIL_CHIPS * shape.chip_samples), 0)
    count = min(int(start + (len(pulses) + TAIL_CHIPS) * shape.chip_samples), len(i)) - first
    if count < MIN_OVERLAP_CHIPS * shape.chip_samples:
        return False
    count = min((count + VECTOR - 1) // VECTOR * VECTOR, len(i) - first)
    i, q = i[first : first + count], q[first : first + count]
    x, y = work.derotated_i[:count], work.derotated_q[:count]
    cos, sin = work.oscillator_i[:count], work.oscillator_q[:count]
    spacing = max(int(shape.chip_samples / CHIP_SAMPLES_PER_TAP), 1)
    a, b, envelope, d, e = tap_inputs(work.envelope[:], spacing)

    # 1. Estimate the carrier from the samples under the pulses, and remove it.
    remodulate(pulses, start - first, shape, count, work)
    for n in range(count):
        x[n], y[n] = i[n] * envelope[n], q[n] * envelope[n]
    carrier.oscillator(carrier.frequency(x, y), cos, sin)
    carrier.derotate(i, q, cos, sin, x, y)

    # 2. Fit the burst. The ramp is orthogonal to the envelope, so it is fitted on its own.
    fit_filter(x, y, spacing, work)
    centre, slope_x, slope_y = fit_ramp(x, y, envelope)

    # 3. Subtract the fit, and restore the carrier. Swapping I and Q reverses the rotation.
    for part, slope, column in ((x, slope_x, FILTER_TAPS), (y, slope_y, FILTER_TAPS + 1)):
        taps = work.equations[:, column]
        ta, tb, tc, td, te = taps[0], taps[1], taps[2] - slope * centre, taps[3], taps[4]
        for n in range(count):
            gain = tc + slope * np.float32(np.int32(n))
            part[n] -= ta * a[n] + tb * b[n] + gain * envelope[n] + td * d[n] + te * e[n]
    carrier.derotate(y, x, cos, sin, q, i)
    return True
