"""Find FSK whose tones lie so far apart that the spectrum shows them as two peaks."""

import numpy as np
import scipy.fft

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import moving_mean, power
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import WIDE_INDEX
from coherer_dsp.satellite.downlink import RATE_HZ

MAX_DEVIATION_HZ = 7000.0  # A larger deviation would not fit a 25 kHz channel.
ROW_SYMBOLS = 32  # Each FFT covers this many symbols.
ROWS = 24  # More FFTs average more noise, and smear a drifting carrier.
PEAK_BAUDS = 0.6  # The spectrum is smoothed over this width, which is about that of a tone.
NOISE_QUANTILE = 0.3  # The tones fill few bins, so this quantile of the spectrum is noise.
# The weaker peak must stand above the dip by these shares of the stronger peak and of the noise.
# Lower values admit more unbalanced data and weaker bursts, and more narrow signals that have an
# interferer.
MIN_BALANCE, MIN_SNR = 0.08, 0.3


def _loudest_spectrum(samples: Array, size: int) -> Array:
    rows = samples[: len(samples) // size * size].reshape(-1, size)
    totals = np.convolve(power(rows).sum(axis=1), np.ones(min(ROWS, len(rows))), "valid")
    rows = rows[totals.argmax() :][:ROWS]
    spectrum: Array = power(scipy.fft.fft(rows)).mean(axis=0)
    return spectrum


def wide_index(samples: Array, baud: float, offset_hz: float, stray_hz: float) -> float | None:
    """Return the modulation index, or None if no two peaks are centred near `offset_hz`."""
    size = scipy.fft.next_fast_len(round(ROW_SYMBOLS * RATE_HZ / baud))
    bin_hz, middle = RATE_HZ / size, size // 2
    deviations = np.arange(round(WIDE_INDEX * baud / 2 / bin_hz), round(MAX_DEVIATION_HZ / bin_hz))
    if len(samples) < size or not len(deviations):
        return None
    spectrum = np.roll(_loudest_spectrum(samples, size), middle - round(offset_hz / bin_hz))
    noise = np.quantile(spectrum[size // 4 : -size // 4], NOISE_QUANTILE)
    excess = np.maximum(moving_mean(spectrum, PEAK_BAUDS * baud / bin_hz) - noise, 0)
    centres = middle + np.arange(-round(stray_hz / bin_hz), round(stray_hz / bin_hz) + 1)[:, None]
    low, high = excess[centres - deviations], excess[centres + deviations]
    heights = np.minimum(low, high) - 2 * excess[centres]
    fits = (heights > MIN_BALANCE * excess.max()) & (heights > MIN_SNR * noise)
    if not fits.any():
        return None
    best = (np.sqrt(low) * np.sqrt(high) * fits).max(axis=0).argmax()
    return float(2 * deviations[best] * bin_hz / baud)
