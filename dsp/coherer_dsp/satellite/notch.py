"""Find steady carriers in a frame's samples, and subtract them.

A transmitter's own spectral lines must stay. A line is taken for a foreign carrier if it had the
same power between bursts, or else if it beats with the rest of the samples as an independent signal
does. An own line does not, since it is part of what keeps the transmitter's envelope constant.
"""

import math
from collections.abc import Iterable

import numpy as np
from scipy import fft
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from coherer_core.kernels import Array, Record
from coherer_dsp.satellite import BINS
from coherer_dsp.satellite.downlink import RATE_HZ
from coherer_dsp.satellite.noise_floor import GROUP_BINS

STEP_SAMPLES = 64  # The carrier's amplitude and phase are measured once in each step.
# They are smoothed over 0.3 s. A shorter time follows a wandering carrier better, and subtracts
# more of the signal.
SMOOTHING_STEPS = 225
PADDING = 8  # More zero padding gives the carrier's frequency more finely, for a longer FFT.
WINDOW_BINS = 1.73  # the noise bandwidth of the spectrogram's window
# A carrier is notched only if it keeps this share of its power through the burst. A transmitter's
# own carrier keeps less, since modulation spreads it, and must stay.
STEADY_SHARE = 0.6
MAX_GROWTH = 10.0  # A line that has grown by more than this is not the same carrier.
# A line is a peak of the whole span's spectrum, with this many times the median power of its block
# of bins. Noise reaches that ratio once in ten million bins.
LINE_RATIO, BLOCK_BINS = 24.0, 128
MAX_LINES = 8  # This many of the strongest lines are examined.
SKIRT_HZ = 10.0  # A weaker line this near to a stronger one is taken for its skirt.
# A beat is measured within this margin of the blocks that have this many times the noise's power.
OCCUPIED_MARGIN_HZ, OCCUPIED_RATIO = 300.0, 1.6
MIN_AMPLITUDE_SHARE = 0.6  # A steady carrier's amplitude stays above this share of its median.
# A carrier is absent from so many steps at an end of the span if subtracting it adds this share of
# its power there.
END_STEPS, ABSENT_SHARE = 24, 0.4
# A foreign carrier's beat has its expected power to within the first share, plus the second share
# of the signal's part of the power. An own line's beat lacks at least all of that part.
BEAT_ERROR, SIGNAL_BEAT_ERROR = 0.04, 0.15
# No transmitter's own line has this many times the power of its data. Such a line needs no test,
# which could fail for BPSK on the very same frequency.
DOMINANT_RATIO = 4.0


def _phasors(turns_per_sample: float, steps: int) -> tuple[Array, Array]:
    """Return a tone's phasors at each step and within a step. Their outer product is the tone."""
    across, within = STEP_SAMPLES * np.arange(steps), np.arange(STEP_SAMPLES)
    tone = np.exp(2j * np.pi * turns_per_sample * np.append(across, within)).astype(np.complex64)
    return tone[:steps], tone[steps:]


def _powers(values: Array) -> Array:
    return np.asarray(values.real**2 + values.imag**2)


def _lines(blocks: Array, medians: Array) -> list[float]:
    """Return the frequencies of a spectrum's lines, in turns a sample, the strongest first."""
    peaks, lines = blocks.max(axis=1), list[float]()
    clear = np.flatnonzero(peaks > LINE_RATIO * medians)
    for block in clear[np.argsort(-peaks[clear])][:MAX_LINES]:
        turns = float((block * BLOCK_BINS + blocks[block].argmax()) / blocks.size + 0.5) % 1 - 0.5
        if all(abs(turns - stronger) > SKIRT_HZ / RATE_HZ for stronger in lines):
            lines.append(turns)
    return lines


def _occupied(spectrum: Array, blocks: Array, medians: Array) -> tuple[Array, float]:
    """Return a span's samples without the bands of only noise, and the noise power that is left."""
    noise = float(np.quantile(medians, 0.25)) / math.log(2)
    width = 2 * math.ceil(OCCUPIED_MARGIN_HZ / RATE_HZ * len(blocks)) + 1
    is_kept = maximum_filter1d(blocks.mean(axis=1) > OCCUPIED_RATIO * noise, width, mode="wrap")
    samples = fft.ifft(spectrum * is_kept.repeat(BLOCK_BINS), norm="forward")
    return samples.reshape(-1, STEP_SAMPLES), noise * BLOCK_BINS * int(is_kept.sum())


def _refined(rows: Array, turns: float) -> float:
    """Return a line's frequency more finely than the span's own FFT gives it."""
    across, within = _phasors(turns, len(rows))
    size, near = fft.next_fast_len(PADDING * len(rows)), np.arange(-PADDING, PADDING + 1)
    spectrum = fft.fft(rows @ within.conj() * across.conj(), size).take(near)
    return turns + float(near[abs(spectrum).argmax()]) / (size * STEP_SAMPLES)


def _carrier(rows: Array, turns: float) -> Array:
    """Return the samples of the carrier at a frequency. It is 0 where the span has no samples."""
    across, within = _phasors(turns, len(rows))
    amplitudes = rows @ within.conj() * across.conj() / STEP_SAMPLES
    is_filled = rows[:, 0] != 0
    filled = uniform_filter1d(is_filled.astype("f4"), SMOOTHING_STEPS, mode="constant")
    amplitudes = uniform_filter1d(amplitudes, SMOOTHING_STEPS, mode="constant") / (filled + 1e-6)
    return np.outer(amplitudes * across * is_filled, within)


def _was_there(turns: float, power: float, reading: Record) -> bool:
    """Return whether the detector saw a carrier of about this power between bursts."""
    for k, ratio in reading["carriers"].tolist():
        if ratio > 1 and abs(k - BINS // 2 - turns * BINS) <= 1:
            quiet_power = (ratio - 1) * reading["floor"][k // GROUP_BINS] * WINDOW_BINS
            if STEADY_SHARE * quiet_power < power < MAX_GROWTH * quiet_power:
                return True
    return False


def _is_steady(rows: Array, carrier: Array) -> bool:
    """Return whether a carrier lasts from one end of the samples to the other."""
    amplitudes = abs(carrier[:, 0])
    return bool(amplitudes.min() > MIN_AMPLITUDE_SHARE * np.median(amplitudes)) and all(
        np.mean(_powers(rows[end] - carrier[end]) - _powers(rows[end]))
        < ABSENT_SHARE * np.mean(amplitudes[end] ** 2)
        for end in (slice(END_STEPS), slice(-END_STEPS, None))
    )


def _is_independent(rows: Array, carrier: Array, noise_power: float) -> bool:
    """Return whether a carrier is independent of the rest of the samples.

    A carrier of power C then adds 2 C P to the variance of the power of samples of power P.
    """
    whole, rest = _powers(rows).astype(float), _powers(rows - carrier).astype(float)
    powers, rest_powers = _powers(carrier[:, 0]), rest.mean(axis=1)
    if powers.min() > DOMINANT_RATIO * uniform_filter1d(rest_powers, END_STEPS).max():
        return True
    expected = 2 * np.mean(powers * rest_powers)
    signal_share = max(1 - noise_power / (rest.mean() + 1e-60), 0)
    error = BEAT_ERROR + SIGNAL_BEAT_ERROR * signal_share
    return bool(whole.var() - rest.var() > (1 - error) * expected)


def _foreign_carrier(span: Array, reading: Record) -> float | None:
    """Return the frequency of a span's strongest foreign carrier, if it has one."""
    size = BLOCK_BINS * fft.next_fast_len(-(-len(span) // BLOCK_BINS), real=True)
    blocks = _powers(spectrum := fft.fft(span, size, norm="forward")).reshape(-1, BLOCK_BINS)
    medians, rows = np.sort(blocks)[:, BLOCK_BINS // 2], span.reshape(-1, STEP_SAMPLES)
    filled = np.flatnonzero(rows[:, 0])
    for line in _lines(blocks, medians) if len(filled) else ():
        carrier = _carrier(rows, turns := _refined(rows, line))[filled]
        if _was_there(turns, float(_powers(carrier[:, 0]).mean()), reading):
            return turns
        if _is_steady(rows[filled], carrier):
            occupied, noise_power = _occupied(spectrum, blocks, medians)
            if _is_independent(occupied[filled], carrier, noise_power):
                return turns
    return None


def remove_carriers(span: Array, reading: Record) -> list[float]:
    """Subtract the foreign carriers from `span` in place, and return them for `notch`.

    The span must be a whole number of cells, and the reading must be that of its last cell.
    """
    found: list[float] = []
    while len(found) < MAX_LINES and (turns := _foreign_carrier(span, reading)) is not None:
        notch(span, [turns])
        found.append(turns)
    return found


def notch(span: Array, carriers: Iterable[float]) -> None:
    """Subtract the carriers that `remove_carriers` found from another copy of the span."""
    rows = span.reshape(-1, STEP_SAMPLES)
    for turns in carriers:
        rows -= _carrier(rows, turns)
