"""Find symbol rates from spectral coherence.

A signal keyed at R baud is cyclostationary: its spectrum at f + R/2 is coherent with that at
f - R/2, for f near its centre. Noise is not. So the correlation of the spectrum's upper band edge
with its lower one has a line at R.

                  lower edge          upper edge
    spectrum   ───[▁▂▃▅▆▇]█████▲█████[▇▆▅▃▂▁]───
                             centre
                      └─────── R ───────┘

Only the bins' phases are used. Then the receiver's passband and level do not matter, and a steady
tone or a periodic preamble counts for no more than the few bins that it fills.

Each octave of rates has its own length of window, so that all have the same sizes in bins.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_dsp.satellite.downlink import RATE_HZ

OCTAVES_BAUD = (1200, 2400, 4800, 9600, 19200)  # the rate in the middle of each octave
SLOW_OCTAVES_BAUD, WIDE_OCTAVES_BAUD = (200, 400, 800), (38_400, 76_800)
BETWEEN_OCTAVES_BAUD = 300, 500, 600, 57_600  # the usual rates that lie at no octave's middle
# A window's length at that rate, which is also the rate in bins. The length suits a short packet.
WINDOW_SYMBOLS = 819.2
# The share of a window that is tapered at each end. More lowers a strong tone's leakage, and wastes
# samples.
TAPER_SHARE = 0.25
EDGE_FIRST, EDGE_BINS = 170, 512  # A band edge lies from 0.21 to 0.83 of the rate from the centre.
LAGS = np.arange(570, 1170)  # the rates searched, in bins: an octave, and a little beyond each end
# Most rates lie at an octave's middle, so the 3 of its 600 lags that are this near gain strength.
USUAL_RATE_BINS, USUAL_RATE_STRENGTH = 1.5, 5.0
RUN_WINDOWS = 5  # This many windows are also summed, to find a long, weak burst.
GROUP_BINS = 32  # The search for the signal's centre uses groups of this many bins.
SMOOTHING_GROUPS = 7.0  # That search matches the spectrum with a Gaussian of this deviation.
CARRIER_BINS = 1024  # This many bins around the centre are squared to show a carrier.
CARRIER_REACH_BINS = 120  # A carrier must be this near the centre. MSK's lines, at 205, are not.

HUMP_WINDOWS = 3  # A slow signal is sought in the mean of this many windows.
HUMP_SMOOTHING_HZ = 230.0  # This is about the width of the slowest mode.
HUMP_HZ = 1800.0  # A slow signal, smeared by its drift, is narrower than this.
MIN_HUMP_RATIO = 1.6  # The hump's power over that beside it. Less lets noise through.
STOPBAND_SHARE = 1e-3  # Under this share of the peak, a spectrum holds only leakage.


class Line(NamedTuple):
    baud: float
    # For noise, it is about -ln of the probability of so strong a line in one bin of one window.
    strength: float
    window: int
    middle_sample: float  # the middle of that window


def _unit(bins: Array) -> Array:
    return bins * (1 / (np.abs(bins) + np.float32(1e-20)))


@functools.lru_cache(maxsize=64)
def _taper(size: int) -> Array:
    ramp = np.minimum(np.arange(size), np.arange(size)[::-1]) / (TAPER_SHARE * size)
    ramp = np.minimum(ramp.astype(np.float32), 1)
    return ramp**2 * (3 - 2 * ramp)


@functools.lru_cache(maxsize=64)
def _usual_lags(baud: int, bin_hz: float) -> Array:
    usual = np.array([[baud, *BETWEEN_OCTAVES_BAUD]]).T / bin_hz
    return np.flatnonzero((np.abs(LAGS - usual) < USUAL_RATE_BINS).any(axis=0))


def _narrow_humps(powers: Array, bin_hz: float) -> Array:
    """Return, for each bin of some spectra, its ratio to the spectrum beside it if that is high."""
    smooth = ndimage.uniform_filter1d(powers, round(HUMP_SMOOTHING_HZ / bin_hz) | 1, mode="mirror")
    width = round(HUMP_HZ / bin_hz) | 1
    eroded = ndimage.minimum_filter1d(smooth, width, mode="mirror")
    beside = ndimage.maximum_filter1d(eroded, width, mode="mirror")
    ratios = smooth / np.maximum(beside, STOPBAND_SHARE * smooth.max(initial=1e-30))
    return np.asarray(ratios * (ratios > MIN_HUMP_RATIO))


class Spectrogram:
    """The spectra of half-overlapping windows, for the rates within half an octave of `baud`."""

    def __init__(self, windows: Array, baud: int, bin_hz: float) -> None:
        self.baud, self.bin_hz = baud, bin_hz
        self._real = windows.dtype.kind == "f"
        windows = windows * _taper(windows.shape[1])
        self._spectra: Array = (fft.rfft if self._real else fft.fft)(windows, overwrite_x=True)

    @classmethod
    def of(cls, samples: Array, baud: int, rate_hz: float) -> "Spectrogram":
        size = 1 << round(math.log2(WINDOW_SYMBOLS * rate_hz / baud))
        padded = np.pad(samples, (size // 4, max(size * 3 // 4 - len(samples), size // 2)))
        return cls(sliding_window_view(padded, size)[:: size // 2], baud, rate_hz / size)

    def _bins(self, first: Array, count: int) -> Array:
        """Return `count` bins of each window, starting at that window's entry in `first`."""
        size, low, high = self._spectra.shape[1], int(first.min()), int(first.max()) + count
        if not self._real and high - low > 2 * count:  # Most of so wide a band would go unused.
            places = (first[:, None] + np.arange(count)) & (size - 1)  # The size is a power of 2.
            return self._spectra.take(places + size * np.arange(len(first))[:, None])
        bins = np.arange(low, high)
        if self._real:
            band = self._spectra.take(np.abs(bins), axis=1, mode="clip")
            band.imag[:, : max(-low, 0)] *= -1
            band[:, max(size - low, 0) :] = 0
        else:
            band = self._spectra.take(bins, axis=1, mode="wrap")
        if high - low == count:
            return band
        rows: Array = sliding_window_view(band, count, axis=1)[np.arange(len(band)), first - low]
        return rows

    def fixed_centres(self, centre_hz: float) -> Array:
        return np.full(len(self._spectra), round(centre_hz / self.bin_hz))

    def hump_hz(self) -> float | None:
        """Return the frequency of the clearest hump that may be a slow signal, if there is one."""
        groups = self._spectra.shape[1] // GROUP_BINS
        parts = self._spectra[:, : groups * GROUP_BINS].view(np.float32)
        parts = parts.reshape(-1, groups, 2 * GROUP_BINS)
        powers = ndimage.uniform_filter1d(np.einsum("wgb,wgb->wg", parts, parts), HUMP_WINDOWS, 0)
        powers = powers if self._real else fft.fftshift(powers, axes=1)
        humps = _narrow_humps(powers, GROUP_BINS * self.bin_hz).sum(axis=0)
        best = int(humps.argmax()) - (0 if self._real else groups // 2)
        return (best + 0.5) * GROUP_BINS * self.bin_hz if humps.any() else None

    def strongest_centres(self) -> Array:
        """Return, for each window, the centre bin of the strongest band as wide as the rate."""
        groups = self._spectra.shape[1] // GROUP_BINS
        level = np.abs(self._spectra[:, : groups * GROUP_BINS]).reshape(-1, groups, GROUP_BINS)
        level = np.sqrt(np.einsum("wgb->wg", level))  # The root keeps a tone from winning.
        mode = "constant" if self._real else "wrap"
        level = ndimage.gaussian_filter1d(level, SMOOTHING_GROUPS, mode=mode)
        peaks: Array = level.argmax(axis=1)
        return (peaks if self._real else (peaks + groups // 2) % groups - groups // 2) * GROUP_BINS

    def discriminated(self, centres: Array, width_hz: float) -> "Spectrogram":
        """Return the spectrogram of the audio from an FM receiver with a filter this wide.

        There is no limiter, since its clicks would hide a weak signal's line.
        """
        count = min(round(width_hz / self.bin_hz), self._spectra.shape[1])
        band = self._bins(centres - count // 2, count) * _taper(count)
        size = fft.next_fast_len(max(count, 2 * (EDGE_FIRST + EDGE_BINS)), real=True)
        samples = fft.ifft(band, size)
        turns = samples * np.roll(samples, 1, axis=1).conj()
        turns *= np.complex64(np.exp(-2j * np.pi * (count // 2) / size))
        return Spectrogram(turns.imag, self.baud, self.bin_hz)

    def _edge_product(self, centres: Array) -> Array:
        """Return the transform of the correlation between each window's two band edges."""
        edges = np.zeros((2, len(centres), 2 * EDGE_BINS), np.complex64)
        upper_bins = _unit(self._bins(centres + EDGE_FIRST, EDGE_BINS))
        edges[0, :, :EDGE_BINS] = upper_bins
        if self._real and not centres.any():  # The edges of real samples mirror each other.
            edges[1, :, :EDGE_BINS] = upper_bins[:, ::-1].conj()
        else:
            edges[1, :, :EDGE_BINS] = _unit(
                self._bins(centres - EDGE_FIRST - EDGE_BINS + 1, EDGE_BINS)
            )
        upper, lower = fft.fft(edges, overwrite_x=True)
        product: Array = upper * lower.conj()
        return product

    def line(self, *centres: Array) -> Line:
        """Return a signal's strongest line. Tones that are keyed in turn each have a centre."""
        product = functools.reduce(np.add, map(self._edge_product, centres))
        return self._strongest_line(product * np.float32(len(centres) ** -0.5))

    def _strongest_line(self, product: Array) -> Line:
        shifts = LAGS - (2 * EDGE_FIRST + EDGE_BINS - 1)
        pairs = (EDGE_BINS - np.abs(shifts)).astype(np.float32)
        power = bb.power(fft.ifft(product, overwrite_x=True).take(shifts, axis=1)) / pairs
        # A burst's edge or a click raises all lags alike. Noise's median is ln 2 of its mean.
        half = len(LAGS) // 2
        power /= np.maximum(np.partition(power, half)[:, half, None] / np.float32(np.log(2)), 1)
        # The mean of n independent values exceeds m with a chance near exp(-n (m - 1 - ln m)).
        run = np.maximum(ndimage.uniform_filter1d(power, RUN_WINDOWS, 0, mode="constant"), 1)
        strength = np.maximum(power, RUN_WINDOWS * (run - 1 - np.log(run)))
        strength[:, _usual_lags(self.baud, self.bin_hz)] += USUAL_RATE_STRENGTH
        window, lag = divmod(int(strength.argmax()), len(LAGS))
        near = slice(max(lag - 1, 0), lag + 2)
        rate_bins = np.average(LAGS[near], weights=run[window, near])
        baud, middle = float(rate_bins) * self.bin_hz, (window + 0.5) * RATE_HZ / self.bin_hz / 2
        return Line(baud, float(strength[window, lag]), window, middle)

    def carrier_strength(self, centres: Array, window: int) -> float:
        """Return the strength of the line in BPSK's square, in a window and its two neighbours."""
        phases = self._bins(centres - CARRIER_BINS // 2, CARRIER_BINS)
        phases = _unit(phases[max(window - 1, 0) : window + 2])
        square = bb.power(fft.ifft(np.square(fft.fft(phases, 2 * CARRIER_BINS))))
        near = square[:, CARRIER_BINS - 2 * CARRIER_REACH_BINS :][:, : 4 * CARRIER_REACH_BINS]
        return float((near.max(axis=1) / np.maximum(np.median(near, axis=1) / np.log(2), 1)).max())
