"""Demodulate FSK and GMSK from IQ, by sequence detection. The steps are in `cpfsk`.

A mode's `deviation_hz` is often wrong, so the modulation index is measured from the samples.
"""

from collections.abc import Iterator

from coherer_decoder.satellite.demodulators.baseband import low_pass, normalised, resampled
from coherer_decoder.satellite.demodulators.cpfsk import detector
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import Prior
from coherer_decoder.satellite.demodulators.cpfsk.waveform import FskSignal
from coherer_decoder.satellite.demodulators.cpfsk.wide_tones import wide_index
from coherer_decoder.satellite.symbols import Span, Symbols
from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, RATE_HZ, Mode

# Longer reaches cover more transmitters, and make the grid coarser for the refinement.
USUAL_PRIOR = Prior(modulation_index=0.75, index_reach=0.37, carrier_reach=0.12, audio=False)
# A short, weak burst shows its clock only to a narrow search. Most transmitters' rates are exact.
EXACT_RATE_PRIOR = USUAL_PRIOR._replace(baud_tolerance=0.001, clock_window=320)
BANDWIDTH_TIME = 0.6  # This lies between GMSK's 0.3 to 0.5 and a transmitter with no filter.
# The carrier may stray from the estimated offset by this error, plus its drift, up to the limit.
# Allowing for more needs a higher sample rate.
OFFSET_ERROR_HZ, MAX_STRAY_HZ = 400.0, 2500.0
# The sample rate is this many times the signal's width, which is the index plus its skirts. More
# makes interpolation more exact, and costs more CPU.
OVERSAMPLING, SKIRT_BAUDS, MIN_SAMPLES_PER_SYMBOL = 1.4, 1.5, 4
EDGE_SHARE, SLOPE_SHARE = 0.47, 0.06  # The filter falls to 0 at half of the sample rate.


def _signal(span: Span, baud: float, index: float, stray_hz: float) -> FskSignal:
    """Resample a span through a wide, flat filter, which keeps the noise white at any offset."""
    width_bauds = index + SKIRT_BAUDS + 2 * stray_hz / baud
    rate_hz = baud * max(round(OVERSAMPLING * width_bauds), MIN_SAMPLES_PER_SYMBOL)
    baseband = resampled(
        span.samples,
        rate_hz,
        lambda hz: low_pass(hz, EDGE_SHARE * rate_hz, SLOPE_SHARE * rate_hz),
        span.offset_hz,
    )
    return FskSignal(baseband, baud, BANDWIDTH_TIME * max(index / 2, 1))


def _usual_attempts(signal: FskSignal, effort: str) -> Iterator[Symbols]:
    first = detector.acquire(signal, USUAL_PRIOR, effort)
    best = detector.converge(first, effort)
    yield best.symbols()
    if effort == "max":
        yield detector.converge(
            detector.acquire(signal, EXACT_RATE_PRIOR, effort), effort
        ).symbols()
        yield detector.with_memory(best, detector.SHORT_MEMORY).symbols()
        yield detector.with_memory(first, 0).symbols()


def _wide_attempts(signal: FskSignal, index: float, effort: str) -> Iterator[Symbols]:
    """Yield attempts at wide tones. Their phase is hard to predict, so start noncoherently."""
    first = detector.acquire(signal, USUAL_PRIOR._replace(modulation_index=index), effort, memory=0)
    yield first.symbols()
    if effort == "max":
        yield detector.converge(first, effort).symbols()


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    duration_s = len(span.samples) / RATE_HZ
    if duration_s * mode.baud < detector.MIN_SYMBOLS:
        return
    span = span._replace(samples=normalised(span.samples))
    stray_hz = min(OFFSET_ERROR_HZ + DRIFT_HZ_PER_S * duration_s / 2, MAX_STRAY_HZ)
    if index := wide_index(span.samples, mode.baud, span.offset_hz, stray_hz + mode.baud / 10):
        yield from _wide_attempts(_signal(span, mode.baud, index, stray_hz), index, effort)
        if effort == "fast":
            return
    yield from _usual_attempts(
        _signal(span, mode.baud, USUAL_PRIOR.modulation_index, stray_hz), effort
    )
