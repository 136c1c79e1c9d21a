"""Compute each cell's power spectrum, by Welch's method."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy import fft

from coherer_core.kernels import Array
from coherer_dsp.satellite import BINS, CELL_SAMPLES

HOP = BINS // 2
# A cell's windows reach this many samples beyond each of its ends.
OVERHANG_SAMPLES = (BINS - HOP) // 2
# Blackman's window keeps a carrier to 3 bins on each side. The signs put 0 Hz in the middle.
_WINDOW = np.blackman(BINS + 1)[:BINS] * (-1) ** np.arange(BINS)
_WINDOW = np.repeat(_WINDOW / np.sqrt(np.sum(_WINDOW**2) * BINS * CELL_SAMPLES / HOP), 2).astype(
    "f4"
)


def cell_spectra(samples: Array) -> Array:
    """Return the spectra, indexed by channel, cell and bin. A spectrum sums to its cell's power.

    Each row of `samples` holds one channel's whole cells, with an overhang at each end.
    """
    floats, cells = (
        samples.view(np.float32),
        (samples.shape[1] - 2 * OVERHANG_SAMPLES) // CELL_SAMPLES,
    )
    shape = len(samples), cells, CELL_SAMPLES // HOP, 2 * BINS
    windows = as_strided(floats, shape, (floats.strides[0], 8 * CELL_SAMPLES, 8 * HOP, 4))
    parts = fft.fft((windows * _WINDOW).view(np.complex64), overwrite_x=True).view(np.float32)
    squares = np.square(parts, out=parts).sum(axis=2)
    return np.asarray(squares[..., ::2] + squares[..., 1::2])


def shift_down(spectra: Array, bins: int, fill: float) -> None:
    """Move spectra down by some bins in place, or up if `bins` is negative."""
    spectra[:] = np.roll(spectra, -bins, axis=-1)
    spectra[..., slice(BINS - bins, None) if bins >= 0 else slice(-bins)] = fill
