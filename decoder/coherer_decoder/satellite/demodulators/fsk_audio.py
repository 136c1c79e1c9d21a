"""FSK and GMSK, on an FM receiver's audio."""

from collections.abc import Iterator

import numpy as np

from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    baud = mode.baud
    if len(span.samples) < 64 * RATE_HZ / baud:
        return
    band = bb.resampled(
        bb.normalised(span.samples), 4 * baud, lambda hz: bb.low_pass(hz, 0.55 * baud, baud / 2)
    )
    audio = band.samples - bb.smoothed(band.samples, 1024)
    audio /= np.sqrt(np.abs(bb.smoothed(audio**2, 256)) + bb.TINY)
    centres = Clock(audio**2, band.rate_hz / baud).centres(256)
    values = bb.interpolated(audio, centres)
    level = bb.smoothed(np.abs(values), 128)
    noise = np.abs(bb.smoothed((np.abs(values) - level) ** 2, 128)) + 1e-3
    llr = np.clip(2 * level * values / noise, -40, 40).astype(np.float32)
    positions = centres * RATE_HZ / band.rate_hz - RATE_HZ / baud / 2
    yield Symbols(
        llr,
        np.abs(llr),
        np.ones(len(llr), np.uint32),
        positions,
        lambda *_: Quality(np.nan, np.nan),
    )
