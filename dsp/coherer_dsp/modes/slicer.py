"""The non-coherent bit slicer, which finds a burst's timing, soft bits and SNR from magnitudes."""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.header import SOFT_PER_NAT
from coherer_core.kernels import Array, kernel
from coherer_dsp.modes.formats import LONG_BITS, SHORT_BITS
from coherer_dsp.modes.waveform import (
    FIXED_POINT_ONE,
    LONG_CHIPS,
    PHASES,
    PREAMBLE_CHIPS,
    PREAMBLE_PULSES,
    SHORT_CHIPS,
    Waveform,
)

MAX_SHIFT_CHIPS = 0.3  # A preamble is timed better than this, so a larger correction is noise.
# A burst is sliced again if it was sliced further than this from its start. Above STRONG_POWER
# times the residual's variance, its bits are right in spite of a larger error.
MAX_TIMING_ERROR_CHIPS, MAX_STRONG_ERROR_CHIPS, STRONG_POWER = 0.04, 0.1, 50.0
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
    # The next two begin with the silent chip before the burst, so chip k is at k + 1.
    isi_gain: Array  # the filter's response to a pulse in the next chip
    pulses: Array  # 1 where the chip is taken to hold a pulse
    metric: Array  # by bit, and positive for a 1
    reliabilities: Array  # for the classifier, to sort the least reliable bits


class Fit(NamedTuple):
    """How well a burst's chips match the pulses that were decided."""

    amplitude: float
    variance: float  # of the residual
    shift_chips: float  # from the start that was used to the burst's true start


def new_workspace() -> Workspace:
    work = Workspace(*np.zeros((len(Workspace._fields), LONG_CHIPS + 2), np.float32))
    work.pulses[np.add(PREAMBLE_PULSES, 1)] = 1
    return work


@kernel
def filter_chips(
    magnitude: Array, start: float, first: int, end: int, wave: Waveform, work: Workspace
) -> None:
    """Apply the matched filter to chips `first` to `end`, and store its output and its gains."""
    step, filters = np.uint64(wave.chip_samples * FIXED_POINT_ONE), wave.filters
    position = np.uint64((start + wave.chip_samples / 2 - 0.5) * FIXED_POINT_ONE)
    position += np.uint64(first) * step
    level, own_gain, isi_gain = (
        work.level[first:],
        work.own_gain[first:],
        work.isi_gain[first + 1 :],
    )
    for k in range(end - first):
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
def fit_pulses(chips: int, wave: Waveform, work: Workspace) -> Fit:
    """Fit level = floor + amplitude * model by least squares, over the first `chips` chips.

    The first chip is left out, since a burst's first pulse may be weak or missing.

    The timing error is that of Mueller and Müller: a burst that starts later than was assumed
    leaves a positive residual after each pulse, and a negative one before it.
    """
    level, own_gain, isi_gain, pulses = work.level, work.own_gain, work.isi_gain, work.pulses
    y, model = level[0], own_gain[0]  # Cancelling the first chip keeps the loop in whole vectors.
    y_sum, m_sum, yy, ym, mm = -y, -model, -y * y, -y * model, -model * model
    ys = ms = ss = ZERO
    for k in range(chips):
        y, before, after = level[k], pulses[k], pulses[k + 2]
        model = isi_gain[k] * before + own_gain[k] * pulses[k + 1] + isi_gain[k + 1] * after
        y_sum, m_sum, side = y_sum + y, m_sum + model, before - after
        yy, ym, mm = yy + y * y, ym + y * model, mm + model * model
        ys, ms, ss = ys + y * side, ms + model * side, ss + side * side
    share = np.float32(1 / (chips - 1))
    covariance = ym - y_sum * m_sum * share
    amplitude = covariance / (mm - m_sum * m_sum * share)
    variance = max((yy - y_sum * y_sum * share - amplitude * covariance) * share, ZERO)
    shift = (ys - amplitude * ms) / (amplitude * ss * wave.isi_slope) if amplitude > 0 else ZERO
    shift_chips = min(max(shift, -MAX_SHIFT_CHIPS), MAX_SHIFT_CHIPS)
    return Fit(np.float64(amplitude), np.float64(variance), np.float64(shift_chips))


@kernel
def decide_bits(chips: int, work: Workspace) -> None:
    """Fill in each bit's decision `metric`, and mark the `pulses` that the decisions imply.

    The metric is the difference of the bit's two chips, corrected for the intersymbol interference
    (ISI) of the bits on each side.
    """
    bits, metric, half = (chips - PREAMBLE_CHIPS) // 2, work.metric, ZERO
    for k in PREAMBLE_PULSES:
        half += work.level[k] * np.float32(1 / 8)
    data, isi = work.level[PREAMBLE_CHIPS:], work.isi_gain[PREAMBLE_CHIPS:]
    data_pulses = work.pulses[PREAMBLE_CHIPS + 1 :]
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
    data_pulses[2 * bits] = 0


@kernel
def snr_db(fit: Fit) -> float:
    """Return a pulse's power over the complex noise's, of which magnitudes show half."""
    if not fit.amplitude > 0:
        return NO_SIGNAL_DB
    power = fit.amplitude * fit.amplitude
    return float(10 * np.log10(np.float32(power / (2 * fit.variance + MIN_VARIANCE * power))))


@kernel
def slice_chips(
    magnitude: Array, start: float, first: int, end: int, wave: Waveform, work: Workspace
) -> Fit:
    """Decide and fit the burst's chips up to `end`. Those before `first` are filtered already."""
    filter_chips(magnitude, start, first, end, wave, work)
    decide_bits(end, work)
    return fit_pulses(end, wave, work)


@kernel
def slice_head(
    magnitude: Array, start: float, wave: Waveform, work: Workspace
) -> tuple[float, float]:
    """Return a better start, and the SNR of the burst's head, which rejects most false alarms."""
    fit = slice_chips(magnitude, start, 0, HEAD_CHIPS, wave, work)
    return start + fit.shift_chips * wave.chip_samples, snr_db(fit)


@kernel
def soften(fit: Fit, metric: Array, soft: Array) -> None:
    """Fill `soft` with the log-likelihood ratios of the bits' metrics."""
    variance = fit.variance + MIN_VARIANCE * fit.amplitude * fit.amplitude
    scale = np.float32(
        SOFT_PER_NAT * LLR_SCALE * fit.amplitude / variance if fit.amplitude > 0 else 0
    )
    for b in range(len(soft)):  # Adding 1 keeps the sign of the weakest decision.
        abs_llr = min(abs(metric[b]) * scale, np.float32(MAX_SOFT - 1)) + np.float32(1)
        soft[b] = np.int8(abs_llr if metric[b] > 0 else -abs_llr)


@kernel
def slice_burst(
    magnitude: Array, start: float, wave: Waveform, work: Workspace, soft: Array
) -> tuple[float, float, float]:
    """Fill 112 `soft` bits, and return the burst's refined start, its amplitude and its SNR.

    Only 56 bits are sliced of a message that is surely short, and the rest are set to 0.

    The noise is the residual of the pulse fit, over the burst's head or over the whole burst,
    whichever is worse. So a false detection inside a strong message gets a low SNR.
    """
    fit = slice_chips(magnitude, start, 0, SHORT_CHIPS, wave, work)
    is_strong = fit.amplitude * fit.amplitude > STRONG_POWER * fit.variance
    if abs(fit.shift_chips) > (MAX_STRONG_ERROR_CHIPS if is_strong else MAX_TIMING_ERROR_CHIPS):
        start += fit.shift_chips * wave.chip_samples
        fit = slice_chips(magnitude, start, 0, SHORT_CHIPS, wave, work)
    soften(fit, work.metric, soft[:1])
    bits = SHORT_BITS if soft[0] < SHORT_MESSAGE_LLR else LONG_BITS
    if bits == LONG_BITS:
        long_fit = slice_chips(magnitude, start, SHORT_CHIPS, LONG_CHIPS, wave, work)
        fit = long_fit if work.metric[0] > 0 else fit
    soft[SHORT_BITS:] = 0
    soften(fit, work.metric, soft[:bits])
    head_db = snr_db(fit_pulses(HEAD_CHIPS, wave, work))
    return start + fit.shift_chips * wave.chip_samples, fit.amplitude, min(head_db, snr_db(fit))
