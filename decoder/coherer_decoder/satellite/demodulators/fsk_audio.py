"""FSK and GMSK, on an FM receiver's audio."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators import slicer
from coherer_decoder.satellite.demodulators.equaliser import equalised, twice_a_symbol
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode
from coherer_queues.kernels import Array

MIN_SYMBOLS = 64
PER_SYMBOL = 3
EDGE_BAUDS, SLOPE_BAUDS = 0.55, 0.6
WANDER_WIDTHS = (3, 9, 41)


class Attempt(NamedTuple):
    emphasis_symbols: float
    clock_widths: tuple[int, ...]
    equaliser_passes: int


ATTEMPTS = {
    "fast": (Attempt(0, (100, 600), 1),),
    "balanced": (Attempt(0, (100, 600), 2),),
    "max": (Attempt(0, (60, 200, 800), 3), Attempt(0, (400,), 0), Attempt(1.2, (60, 200, 800), 4)),
}


def _slice(audio: Array, baud: float, attempt: Attempt) -> tuple[slicer.Eye, Array]:
    def response(hz: Array) -> Array:
        gain = bb.low_pass(hz, EDGE_BAUDS * baud, SLOPE_BAUDS * baud)
        if attempt.emphasis_symbols:
            return gain * (1 + hz * np.complex64(2j * np.pi * attempt.emphasis_symbols / baud))
        return gain

    band = bb.resampled(audio, PER_SYMBOL * baud, response)
    per_symbol = band.rate_hz / baud
    swing = band.samples - bb.local_mean(band.samples, 64 * per_symbol)
    peaks = np.minimum(bb.levelled(swing, 48 * per_symbol) ** 2, 3)
    centres = Clock(peaks, per_symbol).centres(*attempt.clock_widths)
    halves = twice_a_symbol(band.samples, centres)
    values = halves[::2]
    eye = slicer.open_eye(values, slicer.first_middle(values), 2)
    if eye.presence.any():
        for _ in range(attempt.equaliser_passes):
            values = slicer.without_wander(eye, WANDER_WIDTHS)
            if _ == 0:
                branch = np.repeat(values, 2)
                branch[1::2] += (halves[1::2] - halves[::2]) / eye.level
                branch = np.clip(branch, -8, 8)
            weights = eye.presence / (eye.variance + 0.05) * (np.abs(values) < slicer.LIMIT)
            decisions = np.tanh(values / eye.variance)
            eye = slicer.open_eye(equalised((branch,), branch[::2], decisions, weights, 5), 0.0, 1)
        eye = slicer.open_eye(slicer.without_wander(eye, WANDER_WIDTHS), 0.0, 1)
    return eye, centres * (RATE_HZ / band.rate_hz) - RATE_HZ / baud / 2


def _symbols(eye: slicer.Eye, positions: Array) -> Symbols:
    def measure(first: int, end: int) -> Quality:
        sizes = np.abs(eye.values[first:end])
        if len(sizes) < 2 or not sizes.any():
            return Quality(np.nan, np.nan)
        return Quality(np.nan, float(10 * np.log10(sizes.mean() ** 2 / (sizes.var() + 1e-6))))

    llr = slicer.log_likelihood_ratios(eye)
    return Symbols(llr, np.abs(llr), np.ones(len(llr), np.uint32), positions, measure)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) < MIN_SYMBOLS * RATE_HZ / mode.baud:
        return
    audio = bb.normalised(span.samples)
    for attempt in ATTEMPTS[effort]:
        yield _symbols(*_slice(audio, mode.baud, attempt))
