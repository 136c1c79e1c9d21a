"""FSK and GMSK on IQ, by sequence detection. `cpfsk` has the steps."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import gaussian_filter1d

from coherer_decoder.satellite.demodulators.baseband import (
    TINY,
    low_pass,
    normalised,
    power,
    resampled,
)
from coherer_decoder.satellite.demodulators.cpfsk import detector, search
from coherer_decoder.satellite.demodulators.cpfsk.waveform import Signal
from coherer_decoder.satellite.symbols import Span, Symbols
from coherer_queues.frames.downlink import RATE_HZ, Mode
from coherer_queues.kernels import Array

USUAL_INDEX = 0.75  # the middle of the search
INDEX_STEP = 0.105  # a larger one searches further, and starts the refinement further off
CARRIER_REACH = 0.12  # of the baud rate, about the spectrum's centroid; it trades the same way
BANDWIDTH_TIME = 0.6  # between GMSK's 0.3 to 0.5, and a transmitter with no filter
OFFSET_ERROR_HZ, DRIFT_HZ_PER_S = 400.0, 150.0  # more of either takes more samples
PASSES = {"fast": (4,), "balanced": (4, 8), "max": (4, 8, 8)}


def _attempts(
    span: Span, samples: Array, baud: float, index: float, effort: str
) -> Iterator[Symbols]:
    stray_hz = OFFSET_ERROR_HZ + DRIFT_HZ_PER_S * len(samples) / RATE_HZ / 2
    per_symbol = max(round(1.4 * (index + 1.5 + 2 * stray_hz / baud)), 4)
    rate_hz = per_symbol * baud
    baseband = resampled(
        samples, rate_hz, lambda hz: low_pass(hz, 0.47 * rate_hz, 0.06 * rate_hz), span.offset_hz
    )
    signal = Signal(baseband.samples, baseband.rate_hz / baud, BANDWIDTH_TIME)
    indices = index + INDEX_STEP * (np.arange(search.SIDE) - (search.SIDE - 1) / 2)
    detection = detector.acquire(signal, indices, CARRIER_REACH, carrier=True)
    if detection is None:
        return
    for group in PASSES[effort]:
        detection = detector.improve(signal, detection, group)
    yield detector.symbols(baseband, signal, detection)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    samples = normalised(span.samples)
    yield from _attempts(span, samples, mode.baud, USUAL_INDEX, effort)
