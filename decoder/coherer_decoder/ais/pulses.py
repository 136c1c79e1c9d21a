"""The shapes of GMSK with a bandwidth-time product of 0.4, and the filter that matches them."""

import math

import numpy as np

from coherer_decoder.ais import BIT
from coherer_queues.kernels import Array, kernel

FINE = 64  # points a bit
REACH = 1.5  # bits on each side of its middle, within which a bit turns the carrier


def _turned() -> Array:
    """The share of its quarter turn that a bit has made, from REACH before its middle to after."""
    bits = np.arange(-2 * FINE, 2 * FINE + 1) / FINE
    gauss = np.exp(-2 * (math.pi * 0.4 * bits) ** 2 / math.log(2))
    frequency = np.convolve(gauss, np.ones(FINE))[FINE : 4 * FINE + 1]
    turned = np.cumsum(frequency) - frequency / 2
    return (turned - turned[0]) / (turned[-1] - turned[0])


def _laurent() -> Array:
    rise = np.sin(math.pi / 2 * TURNED)
    hump = np.concatenate([rise, rise[-2::-1]])
    return hump[: 4 * FINE + 1] * hump[FINE : 5 * FINE + 1] * hump[2 * FINE :]


TURNED = _turned()
_PULSE = _laurent()[:: FINE // BIT]
MATCHED = (_PULSE / (_PULSE @ _PULSE))[3:-3].astype(np.float32)  # so that a symbol comes out as 1
# What a symbol adds to the filter's output one bit away, at a right angle, and two bits away.
NEXT, SECOND = (float(_PULSE[n:] @ _PULSE[:-n] / (_PULSE @ _PULSE)) for n in (BIT, 2 * BIT))


@kernel
def match(samples: Array, turn: float, turned: Array, out: Array) -> None:
    """Take `turn` radians a sample off the carrier, and filter. `out` keeps the samples' places."""
    count, half = len(samples), len(MATCHED) // 2
    phasor, step = 1 + 0j, np.exp(-1j * turn)
    turned[:half] = turned[half + count : 2 * half + count] = 0
    for n in range(count):
        turned[half + n], phasor = samples[n] * phasor, phasor * step
    target = out[:count].view(np.float32)
    target[:] = 0
    for k in range(len(MATCHED)):
        tap, source = MATCHED[k], turned[k:].view(np.float32)
        for n in range(2 * count):
            target[n] += tap * source[n]


@kernel
def pick(matched: Array, start: float, values: Array) -> None:
    """The filter's output at each symbol from `start`, with the quarter turns taken out."""
    first = int(start)
    share, back = np.float32(start - first), np.complex64(1)
    for k in range(len(values)):
        here, after = matched[first + k * BIT], matched[first + k * BIT + 1]
        values[k], back = (here + share * (after - here)) * back, back * np.complex64(-1j)


@kernel
def smooth(values: Array, reach: int, means: Array) -> None:
    """The mean of those within `reach` of each."""
    total, count = 0j, len(values)
    for value in values[:reach]:
        total += value
    for n in range(count):
        if n + reach < count:
            total += values[n + reach]
        if n > reach:
            total -= values[n - reach - 1]
        means[n] = total * (1 / (min(n + reach + 1, count) - max(n - reach, 0)))


@kernel
def vertex(before: float, here: float, after: float) -> float:
    """Where a parabola through three points peaks, from -1 to 1."""
    bend = 2 * here - before - after
    return min(max((after - before) / (2 * bend), -1.0), 1.0) if bend > 0 else 0.0
