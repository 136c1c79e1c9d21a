"""The chirp z-transform, an inverse DFT at any spacing. This avoids importing scipy.signal."""

import numpy as np
from scipy import fft

from coherer_core.kernels import Array


class ChirpZ:
    """Computes y[m] = sum of x[k] exp(2 pi j turns (k - bins // 2) m), by Bluestein's method."""

    def __init__(self, bins: int, outputs: int, turns: float) -> None:
        def chirp(n: Array) -> Array:
            return np.asarray(np.exp(1j * np.pi * turns * n**2), np.complex64)

        # k m = (k^2 + m^2 - (m - k)^2) / 2
        k = np.arange(bins) - bins // 2
        self._size, self._kept = fft.next_fast_len(bins + outputs), slice(bins - 1, None)
        self._before, self._after = chirp(k), chirp(np.arange(outputs))
        self._response = fft.fft(chirp(np.arange(-k[-1], outputs - k[0])).conj(), self._size)

    def __call__(self, spectra: Array) -> Array:
        convolved = fft.ifft(fft.fft(spectra * self._before, self._size) * self._response)
        return np.asarray(convolved[..., self._kept][..., : len(self._after)] * self._after)
