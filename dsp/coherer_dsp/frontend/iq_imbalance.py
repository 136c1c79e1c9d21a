"""Estimate IQ imbalance blindly, and correct it.

A radio whose I and Q differ in gain or phase gives x + k conj(x), so each frequency leaks into its
mirror image. Without the leakage k, a frequency and its mirror image are uncorrelated. Each pair of
bins has the same weight, whatever its power. So the noise decides the estimate, and no carrier or
narrow signal can bias it.
"""

import numpy as np

from coherer_core.kernels import Array, kernel

# How many spectra are averaged. More give a better estimate, which follows a change more slowly.
MIN_SPECTRA, MAX_SPECTRA = 8, 200
MIN_LEAKAGE = 0.02  # an image 34 dB down costs less than correcting it would
MAX_LEAKAGE = 0.4  # no quadrature radio leaks more, so the samples may be real or synthetic
SIGNIFICANCE = 16.0  # correction starts when the estimate's power is this many times its variance


@kernel
def estimate_leakage(spectrum: Array) -> complex:
    """Estimate k from the mean of X(f) X(-f) / (|X(f)|² + |X(-f)|²), which in noise is 2k/3."""
    real = imag = 0.0
    pairs = len(spectrum) // 2 - 1
    for n in range(1, pairs + 1):
        x, y = spectrum[n], spectrum[len(spectrum) - n]
        weight = 1 / (x.real**2 + x.imag**2 + y.real**2 + y.imag**2 + 1e-60)
        real, imag = real + (x * y).real * weight, imag + (x * y).imag * weight
    return complex(real, imag) * (1.5 / pairs)


@kernel
def balance(leakage: complex, i: Array, q: Array, out_i: Array, out_q: Array) -> None:
    """Fill the outputs with x - k conj(x), for samples x and leakage k."""
    a, b = np.float32(leakage.real), np.float32(leakage.imag)
    for n in range(len(i)):
        x, y = i[n], q[n]
        out_i[n], out_q[n] = x - a * x - b * y, y + a * y - b * x


class ImbalanceEstimator:
    """Averages the leakage over spectra, and decides whether it is worth correcting."""

    def __init__(self) -> None:
        self.leakage = 0j  # the leakage to correct, or 0 if none is worth correcting
        self._mean, self._mean_square, self._count = 0j, 0.0, 0

    def add(self, spectrum: Array) -> None:
        """Update `leakage` from the spectrum of samples that its present value has corrected."""
        estimate = self.leakage + estimate_leakage(spectrum)
        self._count = min(self._count + 1, MAX_SPECTRA)
        self._mean += (estimate - self._mean) / self._count
        self._mean_square += (abs(estimate) ** 2 - self._mean_square) / self._count
        magnitude = abs(self._mean)
        if self.leakage:
            is_worth_correcting = magnitude > MIN_LEAKAGE / 2
        else:
            # The first spectra are not counted, since a variance from few values may be far too
            # low.
            weight = self._count - MIN_SPECTRA + 1
            variance = self._mean_square - magnitude**2
            is_significant = weight > 0 and magnitude**2 * weight > SIGNIFICANCE * variance
            is_worth_correcting = is_significant and magnitude > MIN_LEAKAGE
        self.leakage = self._mean if is_worth_correcting and magnitude < MAX_LEAKAGE else 0j
