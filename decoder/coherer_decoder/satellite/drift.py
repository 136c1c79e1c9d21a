"""Measure a slow signal's Doppler drift and its centre, from the shape of its spectrum.

At 200 baud a carrier can move by a whole baud rate in little more than a second. The rows of a
spectrogram are therefore summed along each of many slopes. The true slope gives the sharpest sum.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy import ndimage

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.lines import spectra

# Each slope is measured over this time. A longer window is more exact, until the slope changes.
WINDOW_S = 4.0
NOISE_QUANTILE = 0.3  # A slow signal fills few bins, so this quantile of a spectrum is noise.
# A bin's height is ln(1 + SNR), so that a loud tone counts for little. These are noise's moments.
NOISE_HEIGHT, NOISE_DEVIATION = 0.6, 0.42
# A sum counts only by what it has over this many standard deviations of noise.
SIGNAL_SIGMAS = 4.0
EDGE_SHARE = 0.3  # A signal reaches as far as its spectrum has this share of its greatest height.

# Pauses are sought in heights that are smoothed over this many rows, and times their own smoothing.
PAUSE_ROWS, PAUSE_SMOOTHINGS = 4, 3
LONGEST_PAUSE_S = WINDOW_S
MIN_PAUSE_DEPTH = 0.45  # A pause lowers the height by this much, and by half. Noise does not.
MAX_PAUSE_HEIGHT = 0.6  # Over this lies a weak burst between two strong ones.


class Heights(NamedTuple):
    """A spectrogram that is 0 on average where there is only noise. 0 Hz is in the middle."""

    rows: Array
    row_s: float  # the time from one row to the next
    bin_hz: float
    deviation: float  # of noise, in one row
    smoothing_bins: float

    @classmethod
    def of(cls, band: bb.Baseband, window_s: float, smoothing_hz: float) -> "Heights":
        window = 2 * max(round(window_s * band.rate_hz / 2), 2)
        powers = scipy.fft.fftshift(spectra(band.samples, window), axes=1)
        bin_hz, middle = band.rate_hz / powers.shape[1], powers.shape[1] // 2
        levels = ndimage.uniform_filter1d(powers[:, middle // 2 : -middle // 2].mean(axis=0), 5)
        noise = max(np.quantile(levels, NOISE_QUANTILE), 1e-6 * levels.max(), 1e-30)
        rows = np.log1p(powers / np.float32(noise)) - np.float32(NOISE_HEIGHT)
        # Neighbouring bins share half of their noise, and so do neighbouring rows.
        deviation = NOISE_DEVIATION * 2 / np.sqrt(max(smoothing_hz / bin_hz, 2))
        bins, row_s = smoothing_hz / bin_hz, window / 2 / band.rate_hz
        return cls(bb.moving_mean(rows, bins), row_s, bin_hz, deviation, bins)

    def pauses(self) -> Array:
        """Return the row in the middle of each clear pause, after which the frequency may jump."""
        rows = ndimage.uniform_filter1d(self.rows, PAUSE_ROWS, axis=0)
        level = bb.moving_mean(rows, PAUSE_SMOOTHINGS * self.smoothing_bins).max(axis=1)
        width = round(LONGEST_PAUSE_S / self.row_s) | 1
        # Without the padding, no pause would be found within half of that width of an end.
        beside = ndimage.grey_closing(np.pad(level, width), width)[width:-width]
        is_pause = beside - level > np.maximum(MIN_PAUSE_DEPTH, beside / 2)
        is_pause &= level < MAX_PAUSE_HEIGHT
        edges = np.flatnonzero(np.diff(is_pause, prepend=False, append=False))
        return np.asarray(edges.reshape(-1, 2).sum(axis=1) // 2)

    def split(self, pauses: Array) -> list["Heights"]:
        return [self._replace(rows=rows) for rows in np.split(self.rows, pauses) if len(rows)]

    def excess(self, sums: Array, rows: int) -> Array:
        """Return the part of some sums of `rows` rows that noise does not explain."""
        return np.asarray(np.maximum(sums - SIGNAL_SIGMAS * self.deviation * rows**0.5, 0))


def _sharpness(heights: Heights, rows: Array, slopes: Array) -> Array:
    """Return the energy of the rows' sum along each slope, which is in bins for each row."""
    times = np.arange(len(rows)) - (len(rows) - 1) / 2
    reach = int(slopes[-1] * times[-1]) + 1
    # Only the bins near the signal are summed.
    blurred = bb.moving_mean(rows.sum(axis=0), reach)
    near = np.flatnonzero(blurred >= min(EDGE_SHARE * blurred.max(), blurred.max()))
    rows = rows[:, max(near[0] - reach, 0) : near[-1] + reach + 1]
    padded = np.pad(rows, ((0, 0), (reach, reach)))
    shifted = np.lib.stride_tricks.sliding_window_view(padded, rows.shape[1], axis=1)
    shifts = reach + np.rint(np.outer(slopes, times)).astype(int)
    sums = np.array([shifted[np.arange(len(rows)), each].sum(axis=0) for each in shifts])
    return np.asarray(np.square(heights.excess(sums, len(rows))).sum(axis=1))


def track_hz(heights: Heights, reach_hz_per_s: float) -> Array:
    """Return the signal's frequency at each row, less its mean. With no signal, all are 0."""
    count = len(heights.rows)
    size = min(round(WINDOW_S / heights.row_s), count)
    unit = heights.bin_hz / heights.row_s
    # One step of slope moves a window's last row by a bin from its first.
    steps = int(np.ceil(reach_hz_per_s / unit * size))
    slopes = np.arange(-steps, steps + 1) / size
    starts = np.linspace(0, count - size, -(-2 * (count - size) // size) + 1).astype(int)
    scores = np.array([_sharpness(heights, heights.rows[at : at + size], slopes) for at in starts])
    # A window that holds only the end of a burst takes its slope from its neighbours.
    scores = ndimage.gaussian_filter(scores, (1, 1), mode="nearest")
    if not (seen := scores.max(axis=1) > 0).any():
        return np.zeros(count)
    best = slopes[scores[seen].argmax(axis=1)]
    track = np.cumsum(np.interp(np.arange(count), starts[seen] + size / 2, best)) * heights.bin_hz
    return np.asarray(track - track.mean())


def centre_and_reach_hz(heights: Heights) -> tuple[float, float]:
    """Return the frequency about which a steady signal is most symmetric, and its half-width."""
    spectrum = np.sqrt(heights.excess(heights.rows.sum(axis=0), len(heights.rows)))
    if not spectrum.any():
        return 0.0, 0.0
    twice = int(np.convolve(spectrum, spectrum).argmax())
    inside = np.flatnonzero(spectrum >= EDGE_SHARE * spectrum.max())
    mirrored = inside[np.isin(twice - inside, inside)]
    reach = np.abs(mirrored - twice / 2).max(initial=0)
    return (twice / 2 - len(spectrum) // 2) * heights.bin_hz, float(reach * heights.bin_hz)
