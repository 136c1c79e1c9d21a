"""Estimate a burst's frequency, SNR and chance of a packet, for far less CPU than decoding takes.

The queue ranks frames by these estimates, and the decoder starts from the frequency.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite import AVERAGES, BIN_HZ, BINS, CELL_SAMPLES
from coherer_dsp.satellite.burst_sums import BurstSums
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.noise_floor import GROUP_BINS
from coherer_dsp.satellite.occupancy import Occupancy

FREQUENCIES_HZ = (np.arange(BINS) - BINS // 2) * BIN_HZ
MIN_SNR_DB, MAX_SNR_DB = -20.0, 99.0
# A wider band is taken for the signal's if it adds this share of the power, and more than noise
# could add: so many standard deviations, plus an error of the floor in each added bin.
WIDER_SHARE, WIDER_SIGMAS, FLOOR_ERROR = 0.3, 4.0, 0.08
# The centroid is taken over this many times the band's width. A wider window takes in more of the
# signal's skirts, and more noise.
WINDOW_WIDTHS = 1.5
CENTROID_STEPS = 3  # Each step moves the window by at most a quarter of the band's width.
# A bin is clipped to this many times the median of the bins around it, so that a keyed carrier
# counts for little.
LINE_RATIO, LINE_BINS = 3.0, 15
LINES_DB = 3.0  # Lines may add this much to a signal's power, as in FSK with an index of 1.
# The chance is a logistic curve of the SNR, with this ceiling. Its odds grow by e in each slope.
BEST_CHANCE, CHANCE_SLOPE_DB = 0.97, 0.6
# With less evidence of modulation than this, a frame's chance falls by e for each nat. It keeps a
# share, since a weak packet can hide in a hump of noise.
NOISE_NATS, NOISE_SHARE = -4.0, 0.01

# Audio's kurtosis is taken over this many cells. More give a steadier one, and miss short packets.
KURTOSIS_CELLS = 2
TONE_KURTOSIS, NOISE_KURTOSIS = 1.5, 3.0
# This limit on the signal's squared share of the power keeps the SNR finite.
MAX_SQUARED_SHARE = 0.99
# The chance of a packet in audio is a logistic curve of the kurtosis, halfway between its limits at
# this value. A higher midpoint favours weaker packets, and also more frames of noise.
MIDPOINT_KURTOSIS, KURTOSIS_SLOPE = 2.45, 0.08
MIN_AUDIO_CHANCE, MAX_AUDIO_CHANCE = 0.05, 0.8  # Kurtosis alone never makes the answer certain.

_NEIGHBOURS = np.clip(np.arange(BINS)[:, None] + np.arange(LINE_BINS) - LINE_BINS // 2, 0, BINS - 1)


class BurstEstimate(NamedTuple):
    """Each field goes into the frame header's field of the same name."""

    offset_hz: float
    snr_db: float
    level: float  # the signal's RMS amplitude
    chance: float  # the probability that the frame holds a packet that can be decoded


def _decibels(ratio: float) -> float:
    return min(max(10 * math.log10(max(ratio, 1e-30)), MIN_SNR_DB), MAX_SNR_DB)


def _logistic(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def _without_lines(excess: Array) -> Array:
    around = np.partition(excess[_NEIGHBOURS], LINE_BINS // 2)[:, LINE_BINS // 2]
    return np.asarray(np.minimum(excess, 1 + LINE_RATIO * np.maximum(around, 0)))


def _strongest_band(
    cumulative: Array, bins: int, range_hz: tuple[float, float]
) -> tuple[float, float]:
    """Return the power and the centre of the strongest band that is `bins` wide."""
    centred = (BINS + 1 - bins) / 2
    first, last = (min(max(round(centred + hz / BIN_HZ), 0), BINS - bins) for hz in range_hz)
    powers = (cumulative[bins:] - cumulative[:-bins])[first : last + 1]
    best = int(powers.argmax())
    return float(powers[best]), (first + best - centred) * BIN_HZ


def _occupied_band(
    excess: Array, cells: int, modes: Sequence[Occupancy], range_hz: tuple[float, float]
) -> tuple[float, float]:
    """Return the centre and the width of the signal's band, in Hz.

    The band starts at the narrowest mode's width, and widens while that adds much power.
    """
    cumulative = np.concatenate([[0], np.cumsum(excess)])
    bins = tried = round(min(mode.core_hz for mode in modes) / BIN_HZ)
    most = min(round(max(mode.widest_hz for mode in modes) / BIN_HZ), BINS)
    bins = min(bins, most)
    power, centre_hz = _strongest_band(cumulative, bins, range_hz)
    while tried < most:
        tried = min(round(tried * math.sqrt(2)), most)
        wider, wider_hz = _strongest_band(cumulative, tried, range_hz)
        noise = WIDER_SIGMAS * math.sqrt(tried / (AVERAGES * cells)) + FLOOR_ERROR * (tried - bins)
        if wider - power > max(WIDER_SHARE * power, noise):
            bins, power, centre_hz = tried, wider, wider_hz
    return centre_hz, bins * BIN_HZ


def snr_margin(sums: BurstSums, modes: Sequence[Occupancy]) -> float:
    """Return a rough ratio of the SNR to the lowest SNR that any of the modes needs.

    It is measured in the spectrum's strongest group of bins.
    """
    density = sums.means()[0].reshape(-1, GROUP_BINS).mean(axis=1).max() - 1
    needed = min(10 ** (mode.needed_db / 10) * mode.baud / mode.core_hz for mode in modes)
    return max(float(density), 0) / needed


def estimate_from_spectra(
    sums: BurstSums, modes: Sequence[Occupancy], low_hz: float, high_hz: float
) -> BurstEstimate:
    """Estimate the strongest signal between two offsets, in a frame's busy cells.

    The SNR is Es/N0.
    """
    if sums.cells == 0:
        return BurstEstimate(0.0, MIN_SNR_DB, 0.0, 0.0)
    ratios, floor = sums.means()
    excess = ratios - 1
    smooth = _without_lines(excess)
    centre_hz, width_hz = _occupied_band(smooth, sums.averaged_cells, modes, (low_hz, high_hz))
    # The logarithm keeps the louder of two tones from pulling the centre to itself.
    weights = np.log1p(np.maximum(smooth, -0.5))
    for _ in range(CENTROID_STEPS):
        inside = np.clip(
            (WINDOW_WIDTHS * width_hz / 2 - abs(FREQUENCIES_HZ - centre_hz)) / BIN_HZ, 0, 1
        )
        if (total := weights @ inside) > 0:
            pull_hz = float((weights * inside) @ (FREQUENCIES_HZ - centre_hz) / total)
            centre_hz += min(max(pull_hz, -width_hz / 4), width_hz / 4)
    mode = min(modes, key=lambda mode: (abs(math.log(mode.core_hz / width_hz)), mode.needed_db))
    snr_db = _decibels(float(excess @ inside) * BIN_HZ / mode.baud)
    level = math.sqrt(max((excess * np.repeat(floor, GROUP_BINS)) @ inside, 0))
    useful_db = min(snr_db, _decibels(float(smooth @ inside) * BIN_HZ / mode.baud) + LINES_DB)
    chance = BEST_CHANCE * _logistic((useful_db - mode.needed_db) / CHANCE_SLOPE_DB)
    chance *= max(math.exp(min(sums.modulation_nats - NOISE_NATS, 0)), NOISE_SHARE)
    return BurstEstimate(centre_hz, snr_db, level, chance)


def audio_decimation(modes: Sequence[Mode]) -> int:
    """Return how many samples of audio can be averaged with little loss to any of the modes.

    That leaves 5 samples in a symbol of FSK, and 3 in a cycle of AFSK's higher tone.
    """

    def most(mode: Mode) -> float:
        if mode.modulation == "afsk":
            return RATE_HZ / 3 / (mode.af_carrier_hz + mode.baud / 4)
        return RATE_HZ / 5 / mode.baud if mode.modulation == "fsk" else 1

    return max(int(min(map(most, modes), default=1)), 1)


def estimate_from_audio(audio: Array, decimation: int) -> BurstEstimate:
    """Estimate the signal in the stretch of audio with the least kurtosis, by the M2M4 estimator.

    After an FM receiver or an AGC, loudness does not show a signal. But data keeps near its peak
    amplitude, and noise does not. The SNR is over the band that is left after decimation.
    """
    audio = audio[: len(audio) // decimation * decimation].reshape(-1, decimation).mean(axis=1)
    size = min(KURTOSIS_CELLS * CELL_SAMPLES, len(audio))
    stretches = audio[: len(audio) // size * size].reshape(-1, size).astype(float)
    stretches -= stretches.mean(axis=1, keepdims=True)
    squares = np.square(stretches, out=stretches)
    powers = squares.mean(axis=1)
    fourths = np.einsum("ij,ij->i", squares, squares) / size
    kurtoses = (fourths + NOISE_KURTOSIS * 1e-60) / (powers**2 + 1e-60)
    best = kurtoses.argmin()
    shortfall = (NOISE_KURTOSIS - kurtoses[best]) / (NOISE_KURTOSIS - TONE_KURTOSIS)
    signal_share = math.sqrt(min(max(shortfall, 0), MAX_SQUARED_SHARE))
    confidence = _logistic((MIDPOINT_KURTOSIS - kurtoses[best]) / KURTOSIS_SLOPE)
    chance = MIN_AUDIO_CHANCE + (MAX_AUDIO_CHANCE - MIN_AUDIO_CHANCE) * confidence
    level = math.sqrt(signal_share * powers[best])
    return BurstEstimate(0.0, _decibels(signal_share / (1 - signal_share)), level, chance)
