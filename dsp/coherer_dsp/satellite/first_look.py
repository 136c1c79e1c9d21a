"""A frame's frequency, SNR and chance, for far less than decoding it would cost."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite import BIN_HZ, BINS, CELL, LOOKS
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.noise_floor import GROUP
from coherer_dsp.satellite.occupancy import Occupancy
from coherer_dsp.satellite.tally import Tally

FREQUENCIES_HZ = (np.arange(BINS) - BINS // 2) * BIN_HZ
MIN_SNR_DB, MAX_SNR_DB = -20.0, 99.0
# A wider band is the signal's if it adds this share of power, and more than the noise could.
WIDER_SHARE, WIDER_SIGMAS, FLOOR_ERROR = 0.3, 4.0, 0.08
WINDOW_WIDTHS = 1.5  # of the band, for its centroid. More takes in more skirts, and more noise.
CENTROID_STEPS = 3
# A bin is cut down to this many times the median around it. A keyed carrier then counts for little.
LINE_RATIO, LINE_BINS = 3.0, 15
LINES_DB = 3.0  # of its power, that a signal may have in lines, as FSK with an index of 1 does
BEST_CHANCE, CHANCE_SLOPE_DB = 0.97, 0.6
# With less evidence of modulation than this, a frame's chance falls by e for each nat. It keeps a
# share, since a weak packet can hide in a hump of noise.
NOISE_NATS, NOISE_SHARE = -4.0, 0.01

SOUND_CELLS = 2  # in which audio's kurtosis is taken. More is steadier, and misses short packets.
SIGNAL_KURTOSIS, NOISE_KURTOSIS = 1.5, 3.0  # of a tone, and of Gaussian noise
TELLING_KURTOSIS, KURTOSIS_SLOPE = 2.45, 0.08
SOUND_CHANCES = 0.05, 0.8

_AROUND = np.clip(np.arange(BINS)[:, None] + np.arange(LINE_BINS) - LINE_BINS // 2, 0, BINS - 1)


Reach = tuple[float, float]  # the lowest offset and the highest


class Look(NamedTuple):
    offset_hz: float
    snr_db: float
    level: float
    chance: float


def _decibels(ratio: float) -> float:
    return min(max(10 * math.log10(max(ratio, 1e-30)), MIN_SNR_DB), MAX_SNR_DB)


def _logistic(x: float) -> float:
    return 0.5 + 0.5 * math.tanh(x / 2)


def _without_lines(excess: Array) -> Array:
    around = np.partition(excess[_AROUND], LINE_BINS // 2)[:, LINE_BINS // 2]
    return np.asarray(np.minimum(excess, 1 + LINE_RATIO * np.maximum(around, 0)))


def _strongest_band(running: Array, bins: int, reach: Reach) -> tuple[float, float]:
    """The power and the centre of the best band of that width, from the spectrum's running sum."""
    centred = (BINS + 1 - bins) / 2
    first, last = (min(max(round(centred + hz / BIN_HZ), 0), BINS - bins) for hz in reach)
    sums = (running[bins:] - running[:-bins])[first : last + 1]
    best = int(sums.argmax())
    return float(sums[best]), (first + best - centred) * BIN_HZ


def _occupied_band(
    excess: Array, cells: int, modes: Sequence[Occupancy], reach: Reach
) -> tuple[float, float]:
    """Its centre and width, grown from the narrowest mode's while that takes in much more power."""
    running = np.concatenate([[0], np.cumsum(excess)])
    bins = tried = round(min(mode.core_hz for mode in modes) / BIN_HZ)
    most = min(round(max(mode.widest_hz for mode in modes) / BIN_HZ), BINS)
    bins = min(bins, most)
    power, centre_hz = _strongest_band(running, bins, reach)
    while tried < most:
        tried = min(round(tried * math.sqrt(2)), most)
        wider, wider_hz = _strongest_band(running, tried, reach)
        noise = WIDER_SIGMAS * math.sqrt(tried / (LOOKS * cells)) + FLOOR_ERROR * (tried - bins)
        if wider - power > max(WIDER_SHARE * power, noise):
            bins, power, centre_hz = tried, wider, wider_hz
    return centre_hz, bins * BIN_HZ


def strength(tally: Tally, modes: Sequence[Occupancy]) -> float:
    """Roughly, the SNR over the least that any mode needs, from the spectrum's highest group."""
    density = tally.means()[0].reshape(-1, GROUP).mean(axis=1).max() - 1
    needed = min(10 ** (mode.needed_db / 10) * mode.baud / mode.core_hz for mode in modes)
    return max(float(density), 0) / needed


def look_at_spectra(
    tally: Tally, modes: Sequence[Occupancy], low_hz: float, high_hz: float
) -> Look:
    """The strongest signal between two offsets, in a frame's busy cells. The SNR is Es/N0."""
    if tally.cells == 0:
        return Look(0.0, MIN_SNR_DB, 0.0, 0.0)
    ratios, floor = tally.means()
    excess = ratios - 1
    smooth = _without_lines(excess)
    centre_hz, width_hz = _occupied_band(smooth, tally.averaged_cells, modes, (low_hz, high_hz))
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
    level = math.sqrt(max((excess * np.repeat(floor, GROUP)) @ inside, 0))
    useful_db = min(snr_db, _decibels(float(smooth @ inside) * BIN_HZ / mode.baud) + LINES_DB)
    chance = BEST_CHANCE * _logistic((useful_db - mode.needed_db) / CHANCE_SLOPE_DB)
    chance *= max(math.exp(min(tally.modulation_nats - NOISE_NATS, 0)), NOISE_SHARE)
    return Look(centre_hz, snr_db, level, chance)


def sound_decimation(modes: Sequence[Mode]) -> int:
    """How many samples of audio can be summed with little loss to any of the modes."""

    def most(mode: Mode) -> float:
        if mode.modulation == "afsk":
            return RATE_HZ / 3 / (mode.af_carrier_hz + mode.baud / 4)
        return RATE_HZ / 5 / mode.baud if mode.modulation == "fsk" else 1

    return max(int(min(map(most, modes), default=1)), 1)


def look_at_sound(sound: Array, decimation: int) -> Look:
    """From the stretch of audio with the least kurtosis, by the M2M4 estimator.

    Loudness says nothing, after an FM receiver or an AGC. But data keeps near its peaks, and noise
    does not. The SNR is over the band that is left after decimation.
    """
    sound = sound[: len(sound) // decimation * decimation].reshape(-1, decimation).mean(axis=1)
    size = min(SOUND_CELLS * CELL, len(sound))
    stretches = sound[: len(sound) // size * size].reshape(-1, size).astype(float)
    stretches -= stretches.mean(axis=1, keepdims=True)
    squares = np.square(stretches, out=stretches)
    powers = squares.mean(axis=1)
    fourths = np.einsum("ij,ij->i", squares, squares) / size
    kurtoses = (fourths + NOISE_KURTOSIS * 1e-60) / (powers**2 + 1e-60)
    best = kurtoses.argmin()
    lack = (NOISE_KURTOSIS - kurtoses[best]) / (NOISE_KURTOSIS - SIGNAL_KURTOSIS)
    share = math.sqrt(min(max(lack, 0), 0.99))  # of the power, that is the signal's
    least, most = SOUND_CHANCES
    told = _logistic((TELLING_KURTOSIS - kurtoses[best]) / KURTOSIS_SLOPE)
    level = math.sqrt(share * powers[best])
    return Look(0.0, _decibels(share / (1 - share)), level, least + (most - least) * told)
