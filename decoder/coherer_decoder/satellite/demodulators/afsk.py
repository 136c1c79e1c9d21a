"""AFSK over FM."""

from collections.abc import Iterator

import numpy as np

from coherer_decoder.satellite.demodulators.baseband import (
    TINY,
    low_pass,
    moving_mean,
    normalised,
    power,
    resampled,
)
from coherer_decoder.satellite.demodulators.cpfsk import detector
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import Prior
from coherer_decoder.satellite.demodulators.cpfsk.waveform import Signal
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode
from coherer_queues.kernels import Array

PASSES = {"fast": (4,), "balanced": (4, 8), "max": (4, 8, 8)}
from coherer_decoder.satellite.demodulators.cpfsk.equaliser import equalised
EQ = 0
EDGE, LIMIT, TILTS = 4500, 0.0, (0.0,)


def _discriminated(span: Span) -> Array:
    narrow = resampled(
        normalised(span.samples), RATE_HZ, lambda hz: low_pass(hz, EDGE, 3000), span.offset_hz
    ).samples
    products = narrow[1:] * narrow[:-1].conj()
    sizes = abs(products)
    return products.imag / (moving_mean(sizes, 2000) + LIMIT * sizes + TINY)


def tones(audio, mode, effort, tilt):
    rate_hz, centre = 4 * mode.baud, mode.af_carrier_hz

    def response(hz):
        f = np.maximum(hz / np.float32(centre) + 1, 0)
        return (
            low_pass(hz, 1.3 * mode.baud, 0.5 * mode.baud)
            * np.clip(f, 0.4, 2) ** np.float32(tilt)
            * np.clip(f * 6 - 0.3, 0, 1)
        )

    baseband = resampled(normalised(audio), rate_hz, response, centre)
    signal = Signal(baseband, mode.baud, 1.5)
    index = 2 * abs(mode.deviation_hz or 500) / mode.baud
    prior = Prior(index, 0.1, 0.07, True)
    d = detector.acquire(signal, prior, effort)
    for _ in range(EQ):
        d = detector.acquire(equalised(d), prior, effort)
    return detector.converge(d, effort)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) / RATE_HZ * mode.baud < detector.MIN_SYMBOLS:
        return
    audio = span.samples if span.audio else _discriminated(span)
    for tilt in TILTS:
        yield tones(audio, mode, effort, tilt).symbols()
