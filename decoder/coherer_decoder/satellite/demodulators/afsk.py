"""AFSK over FM.

    IQ → discriminator → audio → the tones at baseband → equaliser → the detector for FSK

The tones are themselves FSK, with a continuous phase, so they too are detected coherently.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.cpfsk import detector
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import Prior
from coherer_decoder.satellite.demodulators.cpfsk.equaliser import equalised
from coherer_decoder.satellite.demodulators.cpfsk.waveform import Signal
from coherer_decoder.satellite.demodulators.fm import carrier_quality, discriminated
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ, Mode

BELL_202_HZ = 500.0  # from the middle to each tone, where the mode does not say
# From the higher tone to the edge of the filter before the discriminator. The narrow one hears
# weaker signals, and the wide one passes all of a deviation of 5 kHz.
NARROW_HZ, WIDE_HZ = 1700.0, 5000.0
PER_SYMBOL = 4  # samples
BANDWIDTH_TIME = 1.5  # the tones change abruptly
INDEX_REACH, CARRIER_REACH = 0.1, 0.07  # a sound card or a crystal makes the tones true


class Attempt(NamedTuple):
    margin_hz: float
    tilt: float  # the audio's gain goes with this power of the frequency: 1 undoes de-emphasis
    equalise: bool


ATTEMPTS = {
    "fast": (Attempt(NARROW_HZ, 0, False),),
    "balanced": (Attempt(NARROW_HZ, 0, True),),
    "max": (
        Attempt(NARROW_HZ, 0, True),
        Attempt(WIDE_HZ, -1, True),
        Attempt(NARROW_HZ, 1, True),
    ),
}


def _tones(audio: Array, mode: Mode, tilt: float) -> Signal:
    def response(hz: Array) -> Array:
        ratios = np.maximum(hz / np.float32(mode.af_carrier_hz) + 1, 0)
        without_hum = np.clip(6 * ratios - 0.3, 0, 1)
        tilted = np.clip(ratios, 0.4, 2) ** np.float32(tilt)
        gains: Array = bb.low_pass(hz, 1.3 * mode.baud, 0.5 * mode.baud) * tilted * without_hum
        return gains

    band = bb.resampled(bb.normalised(audio), PER_SYMBOL * mode.baud, response, mode.af_carrier_hz)
    return Signal(band, mode.baud, BANDWIDTH_TIME)


def _measured(symbols: Symbols, span: Span, baud: float, edge_hz: float) -> Symbols:
    """The detector measures the tones. The carrier shows only in IQ."""

    def measure(first: int, end: int) -> Quality:
        places = symbols.positions[first:end]
        if span.audio or not len(places):
            return symbols.measure(first, end)._replace(offset_hz=np.nan)
        own = span.samples[int(places[0]) : int(places[-1])]
        return carrier_quality(own, span.offset_hz, edge_hz, baud)

    return symbols._replace(measure=measure)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) / RATE_HZ * mode.baud < detector.MIN_SYMBOLS:
        return
    deviation_hz = abs(mode.deviation_hz or BELL_202_HZ)
    high_hz = mode.af_carrier_hz + deviation_hz
    prior = Prior(2 * deviation_hz / mode.baud, INDEX_REACH, CARRIER_REACH, audio=True)
    for margin_hz, tilt, equalise in ATTEMPTS[effort]:
        audio = span.samples
        if not span.audio:
            audio = discriminated(span.samples, span.offset_hz, high_hz + margin_hz)
        detection = detector.acquire(_tones(audio, mode, tilt), prior, effort)
        if equalise and detection.reliability.presence.any():
            detection = detector.acquire(equalised(detection), prior, effort)
        symbols = detector.converge(detection, effort).symbols()
        yield _measured(symbols, span, mode.baud, high_hz + WIDE_HZ)
