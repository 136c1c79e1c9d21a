"""Estimate IQ imbalance blindly, and correct it.

A radio whose I and Q differ in gain or phase gives x + k conj(x), so each frequency leaks into its
mirror image. Without that leakage k, the two are uncorrelated. Each pair of bins has one vote,
however strong it is, so the noise decides, and no carrier or narrow signal can.
"""

import numpy as np

from coherer_core.kernels import Array, kernel

MIN_SPECTRA, MAX_SPECTRA = 8, 200  # averaged: more is more exact, and follows a change more slowly
MIN_LEAKAGE = 0.02  # an image 34 dB down costs less than correcting it would
MAX_LEAKAGE = 0.4  # more is no quadrature radio: its samples may be real, or made up
SIGNIFICANCE = 16.0  # of the estimate's power over its variance


@kernel
def leakage_in(spectrum: Array) -> complex:
    """A vote is X(f) X(-f) over the two bins' power, and in noise its mean is 2k/3."""
    real = imag = 0.0
    pairs = len(spectrum) // 2 - 1
    for n in range(1, pairs + 1):
        x, y = spectrum[n], spectrum[len(spectrum) - n]
        weight = 1 / (x.real**2 + x.imag**2 + y.real**2 + y.imag**2 + 1e-60)
        real, imag = real + (x * y).real * weight, imag + (x * y).imag * weight
    return complex(real, imag) * (1.5 / pairs)


@kernel
def balance(leakage: complex, i: Array, q: Array, out_i: Array, out_q: Array) -> None:
    """The samples x, less k conj(x)."""
    a, b = np.float32(leakage.real), np.float32(leakage.imag)
    for n in range(len(i)):
        x, y = i[n], q[n]
        out_i[n], out_q[n] = x - a * x - b * y, y + a * y - b * x


class ImbalanceEstimator:
    def __init__(self) -> None:
        self.leakage = 0j  # to correct, which is 0 unless that is worth while
        self._mean, self._mean_square, self._count = 0j, 0.0, 0

    def add(self, spectrum: Array) -> None:
        """Take in the spectrum of samples that were corrected by `leakage`."""
        estimate = self.leakage + leakage_in(spectrum)
        self._count = min(self._count + 1, MAX_SPECTRA)
        self._mean += (estimate - self._mean) / self._count
        self._mean_square += (abs(estimate) ** 2 - self._mean_square) / self._count
        size = abs(self._mean)
        if self.leakage:
            is_worth_while = size > MIN_LEAKAGE / 2
        else:
            spare = self._count - MIN_SPECTRA + 1  # a variance from few values may be far too low
            is_sure = size**2 * spare > SIGNIFICANCE * (self._mean_square - size**2) and spare > 0
            is_worth_while = is_sure and size > MIN_LEAKAGE
        self.leakage = self._mean if is_worth_while and size < MAX_LEAKAGE else 0j
