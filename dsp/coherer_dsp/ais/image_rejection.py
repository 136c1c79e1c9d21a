"""Image rejection: cancel the copy of each channel that IQ imbalance puts in the other.

The channels lie either side of the centre, so a radio whose I and Q differ in gain or phase gives

    B = b + k conj(A)

NRZI hides the conjugation, so the image of a strong burst decodes as well as the burst does. Each
channel has a leakage coefficient k, which starts at 0. The coefficient is corrected by least
squares whenever the cleaned channel still correlates with the other channel. So in a balanced radio
k stays at 0.
"""

import numpy as np

from coherer_core.kernels import Array, Record, kernel, record
from coherer_dsp.ais import BIT_SAMPLES

SEGMENT_SAMPLES = 32 * BIT_SAMPLES  # segments lie on a grid that starts with the stream
# This many segments in a row must each show the image. More would miss the shortest bursts. With
# fewer, two ships in one slot would pass for a burst and its image, as their preambles are alike.
WINDOW_SEGMENTS = 3
MIN_CORRELATION = 0.45  # an image reaches this at an Eb/N0 of 0 dB, and decodes from about 3 dB
MAX_LEAKAGE = 0.3  # 10 dB down: with more leakage, a burst and its image could be confused
# A burst in the channel itself spoils the estimate, and shows as a poor fit. So a window is used
# only if its fit ratio is within FIT_MARGIN of the best so far, or exceeds GOOD_FIT_RATIO. The
# second condition lets the estimate follow a change in the radio.
FIT_MARGIN, GOOD_FIT_RATIO = 4.0, 250.0


def leakage_state() -> Record:
    """Make the estimator's state. Each field is indexed by the channel that receives the image."""
    return record(leakage=("c16", 2), best_fit_ratio=("f8", 2))


@kernel
def segment_sums(a: Array, b: Array, powers: Array, products: Array) -> None:
    """Fill in, for each segment, each channel's energy and the sum of the products A B."""
    for s in range(len(products)):
        x, y = a[s * SEGMENT_SAMPLES :].view(np.float32), b[s * SEGMENT_SAMPLES :].view(np.float32)
        xx = yy = real = imag = np.float32(0)
        for n in range(SEGMENT_SAMPLES):
            xi, xq, yi, yq = x[2 * n], x[2 * n + 1], y[2 * n], y[2 * n + 1]
            xx, yy = xx + xi * xi + xq * xq, yy + yi * yi + yq * yq
            real, imag = real + xi * yi - xq * yq, imag + xi * yq + xq * yi
        powers[0, s], powers[1, s], products[s] = xx, yy, complex(real, imag)


@kernel
def fit_leakage(own: Array, other: Array, products: Array) -> tuple[complex, float]:
    """Return a window's least-squares leakage, and the fit ratio.

    The fit ratio is the other channel's energy divided by the energy that the fit leaves
    unexplained.
    """
    product, energy, power = 0j, 0.0, 0.0
    for s in range(WINDOW_SEGMENTS):
        product, energy, power = product + products[s], energy + own[s], power + other[s]
    if not abs(product) < MAX_LEAKAGE * power < np.inf:
        return 0j, 0.0
    return product / power, power / max(energy - abs(product) ** 2 / power, 1e-9 * power)


@kernel
def shows_image(
    own: Array, other: Array, products: Array, leakage: complex, error: complex
) -> bool:
    """Return whether each segment, cleaned with `leakage`, keeps an image in phase with `error`."""
    for s in range(WINDOW_SEGMENTS):
        # With the residual E = B - k conj(A), these are the sums of E A and of |E|^2.
        residual = products[s] - leakage * other[s]
        energy = own[s] - (leakage.conjugate() * (products[s] + residual)).real
        threshold = MIN_CORRELATION * abs(error) * np.sqrt(max(energy, 0.0) * other[s])
        if not (residual * error.conjugate()).real > threshold:
            return False
    return True


@kernel
def update_leakage(powers: Array, products: Array, s: int, state: Record) -> None:
    """Correct each channel's leakage from the window that starts at segment `s`."""
    for c in range(2):
        own, other, leakage = powers[c, s:], powers[1 - c, s:], state.leakage[c]
        estimate, fit_ratio = fit_leakage(own, other, products[s:])
        is_trusted = fit_ratio > min(state.best_fit_ratio[c] / FIT_MARGIN, GOOD_FIT_RATIO)
        if is_trusted and shows_image(own, other, products[s:], leakage, estimate - leakage):
            state.leakage[c] = estimate
            if state.best_fit_ratio[1 - c] < min(fit_ratio, GOOD_FIT_RATIO):
                state.leakage[1 - c] = estimate  # both leakages are nearly equal in most radios
        state.best_fit_ratio[c] = max(state.best_fit_ratio[c], fit_ratio)


@kernel
def subtract_images(a: Array, b: Array, powers: Array, products: Array, state: Record) -> None:
    """Clean each segment with the leakage from the window after it, to catch a burst's start."""
    for s in range(len(products) - WINDOW_SEGMENTS):
        update_leakage(powers, products, s + 1, state)
        into_a, into_b = np.complex64(state.leakage[0]), np.complex64(state.leakage[1])
        if into_a != 0 or into_b != 0:
            x, y = a[s * SEGMENT_SAMPLES :], b[s * SEGMENT_SAMPLES :]
            for n in range(SEGMENT_SAMPLES):
                x[n], y[n] = x[n] - into_a * y[n].conjugate(), y[n] - into_b * x[n].conjugate()


def reject_images(a: Array, b: Array, state: Record) -> int:
    """Remove the images from both channels in place, and return how many samples are done.

    The samples must begin at a segment's start. The remaining samples are unchanged, and must be
    passed again in the next call.
    """
    segments = len(a) // SEGMENT_SAMPLES
    powers, products = np.empty((2, segments)), np.empty(segments, np.complex128)
    segment_sums(a, b, powers, products)
    subtract_images(a, b, powers, products, state)
    return max(segments - WINDOW_SEGMENTS, 0) * SEGMENT_SAMPLES
