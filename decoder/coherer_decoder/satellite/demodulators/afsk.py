"""AFSK over FM."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d

from coherer_decoder.satellite.demodulators.fsk import discriminate, sliced
from coherer_decoder.satellite.symbols import Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    period = RATE_HZ / mode.baud
    if len(span.samples) > 32 * period:
        audio = np.nan_to_num(span.samples) if span.audio else discriminate(span, 1.5)
        turns = -2j * np.pi * np.arange(len(audio)) / RATE_HZ
        low, high = (
            abs(uniform_filter1d(audio * np.exp(turns * hz), int(period)))
            for hz in mode.af_carrier_hz + np.array([-1, 1]) * (mode.deviation_hz or 500)
        )
        yield sliced(high - low, period)
