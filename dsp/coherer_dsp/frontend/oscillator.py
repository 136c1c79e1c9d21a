"""A numerically controlled oscillator, and the vectorised loops that use its output."""

import math

import numpy as np

from coherer_core.kernels import Array, kernel

SEED_SAMPLES = 16  # these first values are computed singly, as shorter loops do not vectorise


@kernel
def phasor(angle_rad: float) -> complex:
    return complex(math.cos(angle_rad), math.sin(angle_rad))


@kernel
def oscillate(start_rad: float, step_rad: float, cosine: Array, sine: Array) -> None:
    """Fill in e^j(start + n step). The length is a power of two, and at least `SEED_SAMPLES`.

    Each pass doubles the filled part by rotating it, so rounding errors grow only with the
    logarithm of the length.
    """
    value, step, turn = phasor(start_rad), phasor(step_rad), 1 + 0j
    for n in range(SEED_SAMPLES):
        cosine[n], sine[n] = value.real, value.imag
        value, turn = value * step, turn * step
    done = SEED_SAMPLES
    while done < len(cosine):
        c, s = np.float32(turn.real), np.float32(turn.imag)
        next_cosine, next_sine = cosine[done:], sine[done:]
        for n in range(done):
            x, y = cosine[n], sine[n]
            next_cosine[n], next_sine[n] = x * c - y * s, x * s + y * c
        done, turn = 2 * done, turn * turn


@kernel
def mix(cosine: Array, sine: Array, i: Array, q: Array) -> None:
    """Multiply the samples by the oscillator."""
    for n in range(len(i)):
        x, y, c, s = i[n], q[n], cosine[n], sine[n]
        i[n], q[n] = x * c - y * s, x * s + y * c


@kernel
def subtract(amplitude: complex, cosine: Array, sine: Array, i: Array, q: Array) -> None:
    """Subtract `amplitude` times the oscillator from the samples."""
    a, b = np.float32(amplitude.real), np.float32(amplitude.imag)
    for n in range(len(i)):
        c, s = cosine[n], sine[n]
        i[n] -= a * c - b * s
        q[n] -= a * s + b * c


@kernel
def correlate(cosine: Array, sine: Array, i: Array, q: Array) -> complex:
    """Return the mean of the samples times the oscillator's conjugate."""
    real = imag = np.float32(0)
    for n in range(len(i)):
        real += i[n] * cosine[n] + q[n] * sine[n]
        imag += q[n] * cosine[n] - i[n] * sine[n]
    return complex(real / len(i), imag / len(i))
