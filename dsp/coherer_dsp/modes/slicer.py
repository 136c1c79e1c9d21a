"""The first look at a burst: its timing, soft bits and SNR, from magnitudes alone."""

import numpy as np

from coherer_dsp.modes.waveform import (
    LONG_BITS,
    LONG_CHIPS,
    PHASES,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    SHORT_CHIPS,
    Waveform,
)
from coherer_queues.frames import SOFT_PER_NAT
from coherer_queues.kernels import Array, Number, kernel

ONE = 1 << 20  # positions are fixed-point, so that a chip's place costs one addition
TIMING_STEP_CHIPS = 0.3  # wide enough to bracket the preamble's error, and still on the peak
NO_SIGNAL_DB = -40.0
HEAD_CHIPS = PREAMBLE_CHIPS + 16
ZERO = np.float32(0)


@kernel
def filter_chips(
    magnitude: Array, start: float, wave: Waveform, level: Array, own: Array, leak: Array
) -> None:
    """Each chip's `level`, with the share of its `own` pulse and the next one's that it shows."""
    position = np.uint64((start + wave.chip / 2 - 0.5) * ONE)
    step, filters = np.uint64(wave.chip * ONE), wave.filters
    for k in range(len(level)):
        n, phase = (
            position // np.uint64(ONE),
            position // np.uint64(ONE // PHASES) % np.uint64(PHASES),
        )
        level[k] = (
            filters[phase, 0] * magnitude[n]
            + filters[phase, 1] * magnitude[n + np.uint64(1)]
            + filters[phase, 2] * magnitude[n + np.uint64(2)]
        )
        own[k], leak[k] = filters[phase, 3], filters[phase, 4]
        position += step


@kernel
def contrast(level: Array, own: Array, leak: Array, pulses: Array) -> tuple[Number, Number, Number]:
    """Fit level = floor + amplitude * model to the chips, given which hold `pulses`.

    Returns the amplitude, the variance that the fit explains, and the variance that is left.
    """
    count = len(level) - 2
    y_sum = m_sum = yy = ym = mm = ZERO
    for k in range(count):
        y = level[k + 1]
        model = leak[k] * pulses[k] + own[k + 1] * pulses[k + 1] + leak[k + 1] * pulses[k + 2]
        y_sum, m_sum = y_sum + y, m_sum + model
        yy, ym, mm = yy + y * y, ym + y * model, mm + model * model
    covariance = (ym - y_sum * m_sum / count) / count
    amplitude = covariance / ((mm - m_sum * m_sum / count) / count)
    explained = amplitude * covariance
    return amplitude, explained, max((yy - y_sum * y_sum / count) / count - explained, 0.0)


@kernel
def decide(level: Array, leak: Array, amplitude: float, lean: Array, pulses: Array) -> None:
    """How far each bit leans to 1, less what its neighbours leak into it, and so the pulses."""
    bits = (len(level) - PREAMBLE_CHIPS) // 2
    data, spill, chosen = (
        level[PREAMBLE_CHIPS:],
        leak[PREAMBLE_CHIPS - 1 :],
        pulses[PREAMBLE_CHIPS:],
    )
    half = np.float32(amplitude / 2)
    plain = chosen[: bits + 2]  # borrowed until the pulses are written
    plain[0], plain[bits + 1] = half, -half  # silence lies on both sides of the data
    for b in range(bits):
        plain[b + 1] = data[2 * b] - data[2 * b + 1]
    for b in range(bits):
        before, after = half * spill[2 * b], half * spill[2 * b + 2]
        lean[b] = (
            plain[b + 1]
            + min(max(plain[b] + plain[b], -before), before)
            + min(max(plain[b + 2] + plain[b + 2], -after), after)
        )
    for b in range(bits):
        chosen[2 * b] = np.float32(lean[b] > 0)
        chosen[2 * b + 1] = np.float32(lean[b] <= 0)


@kernel
def snr_db(amplitude: float, variance: float) -> float:
    if not amplitude > 0:
        return NO_SIGNAL_DB
    return float(
        10 * np.log10(amplitude * amplitude / (2 * variance + 1e-4 * amplitude * amplitude))
    )


@kernel
def slice_chips(magnitude: Array, start: float, chips: int, wave: Waveform, work: Array) -> None:
    """Filter the burst's first `chips` chips, and decide which of them hold pulses."""
    level, own, leak, pulses, lean = work[0, :chips], work[1], work[2], work[3], work[4]
    filter_chips(magnitude, start, wave, level, own, leak)
    pulses[:PREAMBLE_CHIPS] = 0
    amplitude = 0.0
    for k in PREAMBLE_PULSES:
        pulses[k] = 1
        amplitude += level[k] / 4
    decide(level, leak, amplitude, lean, pulses)


@kernel
def head_snr_db(magnitude: Array, start: float, wave: Waveform, work: Array) -> float:
    """How well the preamble and the first 8 bits fit. Most false alarms end here, cheaply."""
    slice_chips(magnitude, start, HEAD_CHIPS, wave, work)
    amplitude, _, left = contrast(work[0, :HEAD_CHIPS], work[1], work[2], work[3])
    return snr_db(amplitude, left)


@kernel
def refine_start(magnitude: Array, start: float, wave: Waveform, work: Array) -> float:
    """Move to the top of the parabola through the fit of the first 56 bits at three timings."""
    level, own, leak, pulses, share = work[0, :SHORT_CHIPS], work[1], work[2], work[3], work[4]
    step = TIMING_STEP_CHIPS * wave.chip
    slice_chips(magnitude, start, SHORT_CHIPS, wave, work)
    for n, offset in enumerate((0.0, -step, step)):
        if offset:
            filter_chips(magnitude, start + offset, wave, level, own, leak)
        _, explained, left = contrast(level, own, leak, pulses)
        share[n] = explained / (explained + left)
    centre, early, late = share[0], share[1], share[2]
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
    return float(start + step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0))


@kernel
def first_look(
    magnitude: Array, start: float, wave: Waveform, work: Array, soft: Array
) -> tuple[float, float]:
    """Fill `soft`, and return the burst's amplitude and SNR.

    The noise is whatever the pulses do not explain, in the burst's head or in all of it,
    whichever is worse. So a false start inside a strong message gets a low SNR.
    """
    level, own, leak, pulses, lean = work[0], work[1], work[2], work[3], work[4]
    slice_chips(magnitude, start, LONG_CHIPS, wave, work)
    amplitude, _, left = contrast(level[:HEAD_CHIPS], own, leak, pulses)
    head_db = snr_db(amplitude, left)
    amplitude, _, left = contrast(
        level[: LONG_CHIPS if lean[0] > 0 else SHORT_CHIPS], own, leak, pulses
    )
    if not amplitude > 0:
        return 0.0, NO_SIGNAL_DB

    scale = np.float32(SOFT_PER_NAT * 0.5 * amplitude / (left + 1e-4 * amplitude * amplitude))
    for b in range(LONG_BITS):
        sureness = min(abs(lean[b]) * scale, np.float32(126)) + np.float32(1)
        soft[b] = np.int8(sureness if lean[b] > 0 else -sureness)
    return amplitude, min(head_db, snr_db(amplitude, left))
