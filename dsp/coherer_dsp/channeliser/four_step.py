"""Bailey's four-step FFT, which makes one long transform out of many short ones.

SciPy uses vector instructions only across several transforms, so this takes half of the time.
"""

import math

import numpy as np
from scipy import fft

from coherer_core.kernels import Array

MIN_SPLIT_SAMPLES = 1 << 14  # Shorter transforms come several at a time, and gain nothing.


class FourStepFft:
    """Transforms rows of `size` samples. The bins come out transposed, and `places` finds them."""

    def __init__(self, size: int) -> None:
        most = math.isqrt(size) if size >= MIN_SPLIT_SAMPLES else 1
        self._rows = max(n for n in range(1, most + 1) if size % n == 0)
        self._columns = size // self._rows
        turns = np.outer(np.arange(self._rows), np.arange(self._columns)) / size
        self._twiddles = np.exp(-2j * np.pi * turns).astype(np.complex64)

    def places(self, bins: Array) -> Array:
        """Return the index in a transform of each of the bins."""
        return np.asarray(bins % self._rows * self._columns + bins // self._rows)

    def __call__(self, windows: Array) -> Array:
        """Return the transform of each row. The rows are overwritten."""
        parts = windows.reshape(-1, self._rows, self._columns)
        if self._rows > 1:
            parts = fft.fft(parts, axis=1, overwrite_x=True)
            parts *= self._twiddles
        return np.asarray(fft.fft(parts, overwrite_x=True).reshape(windows.shape))
