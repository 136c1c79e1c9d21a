"""The non-coherent bit slicer, which finds a burst's timing, soft bits and SNR from magnitudes."""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array, Number, kernel
from coherer_dsp.modes.formats import SHORT_BITS
from coherer_dsp.modes.waveform import (
    FIXED_POINT_ONE,
    LONG_CHIPS,
    PHASES,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    SHORT_CHIPS,
    Waveform,
)

TIMING_STEP_CHIPS = 0.3  # wide enough to bracket the preamble's error, and still on the peak
NO_SIGNAL_DB = -40.0  # the SNR given to a burst whose fitted amplitude is not positive
HEAD_CHIPS = PREAMBLE_CHIPS + 16  # A burst's head is its preamble and its first 8 bits.
SHORT_MESSAGE_LLR = -8 * SOFT_PER_NAT  # A first soft bit below this surely means a short message.
MIN_VARIANCE = 1e-4  # times the amplitude squared. It limits the SNR of a perfect fit to 40 dB.
LLR_SCALE = 0.5  # The soft bits claim half the certainty that Gaussian noise would justify.
MAX_SOFT = 127  # the largest int8
ZERO = np.float32(0)


class Workspace(NamedTuple):
    """The arrays for slicing one burst.

    They are not a record's fields, since the compiler would then know their lengths, and would
    unroll the fit's loop and round its sums differently.
    """

    level: Array  # by chip: the matched filter's output
    own_gain: Array  # the filter's response to a pulse in this chip
    isi_gain: Array  # its response to a pulse in the next chip
    pulses: Array  # 1 where the chip is taken to hold a pulse
    metric: Array  # by bit, and positive for a 1
    reliabilities: Array  # for the classifier, to sort the least reliable bits


def new_workspace() -> Workspace:
    return Workspace(*np.zeros((len(Workspace._fields), LONG_CHIPS), np.float32))


@kernel
def filter_chips(
    magnitude: Array, start: float, wave: Waveform, level: Array, own_gain: Array, isi_gain: Array
) -> None:
    """Apply the matched filter to each chip, and store its output and its two gains there."""
    position = np.uint64((start + wave.chip_samples / 2 - 0.5) * FIXED_POINT_ONE)
    step, filters = np.uint64(wave.chip_samples * FIXED_POINT_ONE), wave.filters
    for k in range(len(level)):
        n = position // np.uint64(FIXED_POINT_ONE)
        chip_filter = filters[position // np.uint64(FIXED_POINT_ONE // PHASES) % np.uint64(PHASES)]
        level[k] = (
            chip_filter.taps[0] * magnitude[n]
            + chip_filter.taps[1] * magnitude[n + np.uint64(1)]
            + chip_filter.taps[2] * magnitude[n + np.uint64(2)]
        )
        own_gain[k], isi_gain[k] = chip_filter.own_gain, chip_filter.isi_gain
        position += step


@kernel
def fit_pulses(
    level: Array, own_gain: Array, isi_gain: Array, pulses: Array
) -> tuple[Number, Number, Number]:
    """Fit level = floor + amplitude * model by least squares, given which chips hold `pulses`.

    Return the amplitude, the variance that the fit explains, and the residual variance.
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
def decide_bits(
    level: Array, isi_gain: Array, amplitude: float, metric: Array, pulses: Array
) -> None:
    """Fill in each bit's decision `metric`, and mark the `pulses` that the decisions imply.

    The metric is the difference of the bit's two chips, corrected for the intersymbol interference
    (ISI) of the bits on each side.
    """
    bits = (len(level) - PREAMBLE_CHIPS) // 2
    data = level[PREAMBLE_CHIPS:]
    isi = isi_gain[PREAMBLE_CHIPS - 1 :]
    data_pulses = pulses[PREAMBLE_CHIPS:]
    half = np.float32(amplitude / 2)
    difference = data_pulses[: bits + 2]  # This space is free until the pulses are written.
    difference[0], difference[bits + 1] = half, -half  # Silence lies on both sides of the data.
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
        data_pulses[2 * b] = np.float32(metric[b] > 0)
        data_pulses[2 * b + 1] = np.float32(metric[b] <= 0)


@kernel
def snr_db(amplitude: float, variance: float) -> float:
    """Return a pulse's power over the complex noise's, of which magnitudes show half."""
    if not amplitude > 0:
        return NO_SIGNAL_DB
    return float(
        10 * np.log10(amplitude * amplitude / (2 * variance + MIN_VARIANCE * amplitude * amplitude))
    )


@kernel
def slice_chips(
    magnitude: Array, start: float, chips: int, wave: Waveform, work: Workspace
) -> None:
    """Filter the burst's first `chips` chips, and decide which of them hold pulses."""
    level = work.level[:chips]
    filter_chips(magnitude, start, wave, level, work.own_gain, work.isi_gain)
    work.pulses[:PREAMBLE_CHIPS] = 0
    amplitude = 0.0
    for k in PREAMBLE_PULSES:
        work.pulses[k] = 1
        amplitude += level[k] / 4
    decide_bits(level, work.isi_gain, amplitude, work.metric, work.pulses)


@kernel
def head_snr_db(magnitude: Array, start: float, wave: Waveform, work: Workspace) -> float:
    """Return the SNR of the burst's head, which rejects most false alarms cheaply."""
    slice_chips(magnitude, start, HEAD_CHIPS, wave, work)
    level = work.level[:HEAD_CHIPS]
    amplitude, _, residual = fit_pulses(level, work.own_gain, work.isi_gain, work.pulses)
    return snr_db(amplitude, residual)


@kernel
def r_squared(level: Array, work: Workspace) -> Number:
    """Return the share of the levels' variance that the decided pulses explain."""
    _, explained, residual = fit_pulses(level, work.own_gain, work.isi_gain, work.pulses)
    return np.float32(explained / (explained + residual))


@kernel
def refine_start(magnitude: Array, start: float, wave: Waveform, work: Workspace) -> float:
    """Return a better start, by parabolic interpolation of the fit of 56 bits at three timings."""
    level, step = work.level[:SHORT_CHIPS], TIMING_STEP_CHIPS * wave.chip_samples
    slice_chips(magnitude, start, SHORT_CHIPS, wave, work)
    centre = r_squared(level, work)
    filter_chips(magnitude, start - step, wave, level, work.own_gain, work.isi_gain)
    early = r_squared(level, work)
    filter_chips(magnitude, start + step, wave, level, work.own_gain, work.isi_gain)
    late = r_squared(level, work)
    shift = (late - early) / max(2 * (2 * centre - early - late), 1e-6)
    return float(start + step * (shift if abs(shift) < 1 else 1.0 if late > early else -1.0))


@kernel
def slice_burst(
    magnitude: Array, start: float, wave: Waveform, work: Workspace, soft: Array
) -> tuple[float, float]:
    """Fill 112 `soft` bits, and return the burst's amplitude and SNR. Call `refine_start` first.

    Only 56 bits are sliced of a message that is surely short, and the rest are set to 0.
    """
    if not work.pulses[PREAMBLE_CHIPS]:  # The first bit seemed to be 0.
        amplitude_and_snr = slice_bits(magnitude, start, wave, work, soft[:SHORT_BITS])
        if soft[0] < SHORT_MESSAGE_LLR:
            soft[SHORT_BITS:] = 0
            return amplitude_and_snr
    return slice_bits(magnitude, start, wave, work, soft)


@kernel
def slice_bits(
    magnitude: Array, start: float, wave: Waveform, work: Workspace, soft: Array
) -> tuple[float, float]:
    """Fill `soft` with log-likelihood ratios, and return the burst's amplitude and SNR.

    The noise is the residual of the pulse fit, over the burst's head or over the whole burst,
    whichever is worse. So a false detection inside a strong message gets a low SNR.
    """
    level, own_gain, isi_gain = work.level, work.own_gain, work.isi_gain
    pulses, metric = work.pulses, work.metric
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

    variance = residual + MIN_VARIANCE * amplitude * amplitude
    scale = np.float32(SOFT_PER_NAT * LLR_SCALE * amplitude / variance)
    for b in range(len(soft)):  # Adding 1 keeps the sign of the weakest decision.
        abs_llr = min(abs(metric[b]) * scale, np.float32(MAX_SOFT - 1)) + np.float32(1)
        soft[b] = np.int8(abs_llr if metric[b] > 0 else -abs_llr)
    return amplitude, min(head_db, snr_db(amplitude, residual))
