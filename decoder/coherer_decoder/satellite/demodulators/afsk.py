"""Demodulate AFSK over FM.

    IQ → discriminator → audio → the tones at baseband → equaliser → the detector for FSK

The tones are themselves continuous-phase FSK, so they too are detected coherently.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.cpfsk import detector
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import Prior
from coherer_decoder.satellite.demodulators.cpfsk.equaliser import equalised
from coherer_decoder.satellite.demodulators.cpfsk.waveform import FskSignal
from coherer_decoder.satellite.demodulators.fm import carrier_quality, discriminated
from coherer_decoder.satellite.symbols import Quality, Span, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ, Mode
from coherer_dsp.satellite.mode_names import BELL_202_DEVIATION_HZ

# The margin from the higher tone to the edge of the filter before the discriminator. The narrow
# filter receives weaker signals, and the wide one passes all of a deviation of 5 kHz.
NARROW_HZ, WIDE_HZ = 1700.0, 5000.0
SAMPLES_PER_SYMBOL = 4
BANDWIDTH_TIME = 1.5  # This is high, since the tones change abruptly.
# The searches are narrow, since a sound card or a crystal makes the tones accurate.
INDEX_REACH, CARRIER_REACH = 0.1, 0.07
# The edge and the slope of the filter around the tones. A lower edge passes less noise, and cuts
# into the tones' sidebands.
EDGE_BAUDS, SLOPE_BAUDS = 1.3, 0.5
# The next two use frequencies as ratios to the tones' centre. Hum is removed by a gain that ramps
# up from 0 at a ratio of 0.05 to 1 at 0.22.
HUM_SLOPE, HUM_OFFSET = 6, 0.3
MIN_TILT_RATIO, MAX_TILT_RATIO = 0.4, 2  # Outside these, a tilt would amplify only noise.


class Attempt(NamedTuple):
    margin_hz: float
    tilt: float  # The audio's gain goes with this power of the frequency. 1 undoes de-emphasis.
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


def _tones(audio: Array, mode: Mode, tilt: float) -> FskSignal:
    """Filter the tones out of the audio, and shift them to baseband."""

    def response(hz: Array) -> Array:
        ratios = np.maximum(hz / np.float32(mode.af_carrier_hz) + 1, 0)
        without_hum = np.clip(HUM_SLOPE * ratios - HUM_OFFSET, 0, 1)
        tilted = np.clip(ratios, MIN_TILT_RATIO, MAX_TILT_RATIO) ** np.float32(tilt)
        passed = bb.low_pass(hz, EDGE_BAUDS * mode.baud, SLOPE_BAUDS * mode.baud)
        gains: Array = passed * tilted * without_hum
        return gains

    band = bb.resampled(
        bb.normalised(audio), SAMPLES_PER_SYMBOL * mode.baud, response, mode.af_carrier_hz
    )
    return FskSignal(band, mode.baud, BANDWIDTH_TIME)


def _with_carrier_quality(symbols: Symbols, span: Span, baud: float, edge_hz: float) -> Symbols:
    """Make the symbols report the FM carrier's quality, in place of the tones' quality.

    Audio does not show the carrier, so there the offset is unknown.
    """

    def measure(first: int, end: int) -> Quality:
        places = symbols.positions[first:end]
        if span.audio or not len(places):
            return symbols.measure(first, end)._replace(offset_hz=np.nan)
        samples = span.samples[int(places[0]) : int(places[-1])]
        return carrier_quality(samples, span.offset_hz, edge_hz, baud)

    return symbols._replace(measure=measure)


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) / RATE_HZ * mode.baud < detector.MIN_SYMBOLS:
        return
    deviation_hz = abs(mode.deviation_hz or BELL_202_DEVIATION_HZ)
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
        yield _with_carrier_quality(symbols, span, mode.baud, high_hz + WIDE_HZ)
