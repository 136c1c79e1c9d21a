"""The non-coherent bit slicer: a burst's timing, soft bits and SNR, from magnitudes alone."""

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array, Number, kernel
from coherer_dsp.modes.waveform import (
    PHASES,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    SHORT_BITS,
    SHORT_CHIPS,
    Waveform,
)

FIXED_POINT_ONE = 1 << 20  # so that a chip's position costs one addition
TIMING_STEP_CHIPS = 0.3  # wide enough to bracket the preamble's error, and still on the peak
NO_SIGNAL_DB = -40.0
HEAD_CHIPS = PREAMBLE_CHIPS + 16
SHORT_MESSAGE_LLR = -8 * SOFT_PER_NAT  # with a first soft bit below this, 56 bits are enough
ZERO = np.float32(0)


@kernel
def filter_chips(
    magnitude: Array, start: float, wave: Waveform, level: Array, own_gain: Array, isi_gain: Array
) -> None:
    """Matched filter: each chip's `level`, and its gains for its own pulse and the next one."""
    position = np.uint64((start + wave.chip / 2 - 0.5) * FIXED_POINT_ONE)
    step, filters = np.uint64(wave.chip * FIXED_POINT_ONE), wave.filters
    for k in range(len(level)):
        n = position // np.uint64(FIXED_POINT_ONE)
        phase = position // np.uint64(FIXED_POINT_ONE // PHASES) % np.uint64(PHASES)
        level[k] = (
            filters[phase, 0] * magnitude[n]
            + filters[phase, 1] * magnitude[n + np.uint64(1)]
            + filters[phase, 2] * magnitude[n + np.uint64(2)]
        )
        own_gain[k], isi_gain[k] = filters[phase, 3], filters[phase, 4]
        position += step


@kernel
def fit_pulses(
    level: Array, own_gain: Array, isi_gain: Array, pulses: Array
) -> tuple[Number, Number, Number]:
    """Fit level = floor + amplitude * model to the chips, given which hold `pulses`.

    Returns the amplitude, the variance that the fit explains, and the residual variance.
    """
    count = len(level) - 2
    y_sum = m_sum = yy = ym = mm = ZERO
    for k in range(count):
        y = level[k + 1]
        model = (
            isi_gain[k] * pulses[k]
            + own_gain[k + 1] * pulses[k + 1]
            + isi_gain[k + 1] * pulses[k + 2]
        )
        y_sum, m_sum = y_sum + y, m_sum + model
        yy, ym, mm = yy + y * y, ym + y * model, mm + model * model
    covariance = (ym - y_sum * m_sum / count) / count
    amplitude = covariance / ((mm - m_sum * m_sum / count) / count)
    explained = amplitude * covariance
    return amplitude, explained, max((yy - y_sum * y_sum / count) / count - explained, 0.0)


@kernel
def decide(level: Array, isi_gain: Array, amplitude: float, metric: Array, pulses: Array) -> None:
    """Fill each bit's decision `metric`, less intersymbol interference (ISI), and the `pulses`."""
    bits = (len(level) - PREAMBLE_CHIPS) // 2
    data = level[PREAMBLE_CHIPS:]
    isi = isi_gain[PREAMBLE_CHIPS - 1 :]
    chosen = pulses[PREAMBLE_CHIPS:]
    half = np.float32(amplitude / 2)
    difference = chosen[: bits + 2]  # borrowed until the pulses are written
    difference[0], difference[bits + 1] = half, -half  # silence lies on both sides of the data
    for b in range(bits):
        difference[b + 1] = data[2 * b] - data[2 * b + 1]
    for b in range(bits):
        before, after = half * isi[2 * b], half * isi[2 * b + 2]
        metric[b] = (
            difference[b + 1]
            + min(max(difference[b] + difference[b], -before), before)
            + min(max(difference[b + 2] + difference[b + 2], -after), after)
        )
    for b in range(bits):
        chosen[2 * b] = np.float32(metric[b] > 0)
        chosen[2 * b + 1] = np.float32(metric[b] <= 0)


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
    level, own_gain, isi_gain, pulses, metric = work[0, :chips], work[1], work[2], work[3], work[4]
    filter_chips(magnitude, start, wave, level, own_gain, isi_gain)
    pulses[:PREAMBLE_CHIPS] = 0
    amplitude = 0.0
    for k in PREAMBLE_PULSES:
        pulses[k] = 1
        amplitude += level[k] / 4
    decide(level, isi_gain, amplitude, metric, pulses)


@kernel
def head_snr_db(magnitude: Array, start: float, wave: Waveform, work: Array) -> float:
    """The SNR of the preamble and the first 8 bits, which rejects most false alarms cheaply."""
    slice_chips(magnitude, start, HEAD_CHIPS, wave, work)
    amplitude, _, residual = fit_pulses(work[0, :HEAD_CHIPS], work[1], work[2], work[3])
    return snr_db(amplitude, residual)


@kernel
def refine_start(magnitude: Array, start: float, wave: Waveform, work: Array) -> float:
    """Timing recovery: parabolic interpolation of the first 56 bits' fit at three timings."""
    level = work[0, :SHORT_CHIPS]
    own_gain = work[1]
    isi_gain = work[2]
    pulses = work[3]
    r_squared = work[4]
    step = TIMING_STEP_CHIPS * wave.chip
    slice_chips(magnitude, start, SHORT_CHIPS, wave, work)
    for n, offset in enumerate((0.0, -step, step)):
        if offset:
            filter_chips(magnitude, start + offset, wave, level, own_gain, isi_gain)
        _, explained, residual = fit_pulses(level, own_gain, isi_gain, pulses)
        r_squared[n] = explained / (explained + residual)
    centre, early, late = r_squared[0], r_squared[1], r_squared[2]
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
    return float(start + step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0))


@kernel
def soft_slice(
    magnitude: Array, start: float, wave: Waveform, work: Array, soft: Array
) -> tuple[float, float]:
    """After `refine_start`, fill `soft`, with zeros after a message that is surely short."""
    if not work[3, PREAMBLE_CHIPS]:  # the first bit seemed to be 0
        found = slice_bits(magnitude, start, wave, work, soft[:SHORT_BITS])
        if soft[0] < SHORT_MESSAGE_LLR:
            soft[SHORT_BITS:] = 0
            return found
    return slice_bits(magnitude, start, wave, work, soft)


@kernel
def slice_bits(
    magnitude: Array, start: float, wave: Waveform, work: Array, soft: Array
) -> tuple[float, float]:
    """Fill `soft` with log-likelihood ratios, and return the burst's amplitude and SNR.

    The noise is the residual of the pulse fit, over the burst's head or over all of it, whichever
    is worse. So a false detection inside a strong message gets a low SNR.
    """
    level, own_gain, isi_gain, pulses, metric = work[0], work[1], work[2], work[3], work[4]
    chips = PREAMBLE_CHIPS + 2 * len(soft)
    slice_chips(magnitude, start, chips, wave, work)
    amplitude, _, residual = fit_pulses(level[:HEAD_CHIPS], own_gain, isi_gain, pulses)
    head_db = snr_db(amplitude, residual)
    amplitude, _, residual = fit_pulses(
        level[: chips if metric[0] > 0 else SHORT_CHIPS], own_gain, isi_gain, pulses
    )
    if not amplitude > 0:
        soft[:] = 0
        return 0.0, NO_SIGNAL_DB

    scale = np.float32(SOFT_PER_NAT * 0.5 * amplitude / (residual + 1e-4 * amplitude * amplitude))
    for b in range(len(soft)):
        abs_llr = min(abs(metric[b]) * scale, np.float32(126)) + np.float32(1)
        soft[b] = np.int8(abs_llr if metric[b] > 0 else -abs_llr)
    return amplitude, min(head_db, snr_db(amplitude, residual))
