"""FSK and GMSK on IQ, by sequence detection. `cpfsk` has the steps.

A mode's `deviation_hz` is so often wrong that it is not read. The index comes from the samples.
"""

from collections.abc import Iterator

from coherer_decoder.satellite.demodulators.baseband import low_pass, normalised, resampled
from coherer_decoder.satellite.demodulators.cpfsk import detector
from coherer_decoder.satellite.demodulators.cpfsk.acquisition import Prior
from coherer_decoder.satellite.demodulators.cpfsk.waveform import Signal
from coherer_decoder.satellite.demodulators.cpfsk.wide_tones import wide_index
from coherer_decoder.satellite.symbols import Span, Symbols
from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, RATE_HZ, Mode

# Longer reaches search further, and start the refinement further off.
USUAL = Prior(modulation_index=0.75, index_reach=0.37, carrier_reach=0.12, audio=False)
# A short, weak burst shows its clock only if the search is narrow, which suits most transmitters.
TRUE_RATE = USUAL._replace(baud_tolerance=0.001, clock_window=320)
BANDWIDTH_TIME = 0.6  # between GMSK's 0.3 to 0.5, and a transmitter with no filter
OFFSET_ERROR_HZ = 400.0  # room for more takes more samples
MAX_STRAY_HZ = 2500.0


def _signal(span: Span, baud: float, index: float, stray_hz: float) -> Signal:
    """The filter is flat and wide, so that the noise stays white wherever the carrier is."""
    rate_hz = baud * max(round(1.4 * (index + 1.5 + 2 * stray_hz / baud)), 4)
    baseband = resampled(
        span.samples,
        rate_hz,
        lambda hz: low_pass(hz, 0.47 * rate_hz, 0.06 * rate_hz),
        span.offset_hz,
    )
    return Signal(baseband, baud, BANDWIDTH_TIME * max(index / 2, 1))


def _usual(signal: Signal, effort: str) -> Iterator[Symbols]:
    first = detector.acquire(signal, USUAL, effort)
    best = detector.converge(first, effort)
    yield best.symbols()
    if effort == "max":
        yield detector.converge(detector.acquire(signal, TRUE_RATE, effort), effort).symbols()
        yield detector.with_memory(best, detector.SHORT_MEMORY).symbols()
        yield detector.with_memory(first, 0).symbols()


def _wide(signal: Signal, index: float, effort: str) -> Iterator[Symbols]:
    """The wider the tones, the less the phase between them can be predicted."""
    first = detector.acquire(signal, USUAL._replace(modulation_index=index), effort, memory=0)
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
        yield from _wide(_signal(span, mode.baud, index, stray_hz), index, effort)
        if effort == "fast":
            return
    yield from _usual(_signal(span, mode.baud, USUAL.modulation_index, stray_hz), effort)
