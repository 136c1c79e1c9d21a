"""FSK and GMSK on IQ."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode
from coherer_queues.kernels import Array


def sliced(levels: Array, period: float) -> Symbols:
    n = np.arange(len(levels))
    line = uniform_filter1d(levels**2 * np.exp(-2j * np.pi * n / period), int(200 * period))
    clock = np.maximum.accumulate(n / period + np.unwrap(np.angle(line)) / (2 * np.pi))
    centres = np.interp(np.arange(np.ceil(clock[0]), clock[-1]), clock, n)
    values = np.interp(centres, n, levels)
    llr = (6 * values / (uniform_filter1d(np.abs(values), 200) + 1e-30)).astype(np.float32)
    masks = np.ones(len(llr), np.uint32)
    return Symbols(llr, abs(llr), masks, centres - period / 2, lambda *_: Quality(np.nan, np.nan))


def discriminate(span: Span, sigma: float) -> Array:
    n = np.arange(len(span.samples))
    mixed = np.nan_to_num(span.samples) * np.exp(-2j * np.pi * span.offset_hz / RATE_HZ * n)
    narrow = gaussian_filter1d(mixed, sigma)
    return np.angle(narrow[1:] * narrow[:-1].conj())


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    period = RATE_HZ / mode.baud
    if len(span.samples) > 32 * period:
        yield sliced(uniform_filter1d(discriminate(span, period / 4), int(period * 0.8)), period)
