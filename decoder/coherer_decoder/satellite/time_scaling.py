"""Run a demodulator at any baud rate, by scaling time.

The demodulators are tuned for 1,000 to 21,000 baud at RATE_HZ. Samples at k times that rate, of a
signal at k times such a baud rate, look the same to them. A wide channel's span is therefore only
relabelled. A slow signal is freed of its drift, mixed down to 0 Hz and decimated.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite import drift
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators.carrier import likely_centres_hz
from coherer_decoder.satellite.symbols import MIN_SYMBOLS, Quality, Span, Symbols
from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, RATE_HZ, SLOW_BAUD, Mode
from coherer_dsp.satellite.occupancy import Occupancy

Demodulate = Callable[[Span, Mode, str], Iterator[Symbols]]

SCALED_BAUD = 1200.0  # A slow signal is made to look like this rate,
SCALED_REACH_HZ = 6500.0  # or like a lower one if its tones would then lie further out than this.
OFFSET_ERROR_HZ = 600.0  # The DSP stage may take one of FSK's tones for the centre.
# A burst is sought this far from its frame's offset. More could reach another downlink.
BURST_REACH_HZ = 4000.0
DRIFT_REACH_HZ_PER_S = 1.2 * DRIFT_HZ_PER_S
# The spectra that show a signal's shape are this many symbols long, and are smoothed over this
# share of the baud rate. Longer ones are smeared by the drift.
SHAPE_SYMBOLS, SHAPE_SMOOTHING_BAUDS = 16, 0.3
MIN_REACH_BAUDS = 0.6  # A signal reaches at least this far to each side of its centre.
# The lines in a signal's square then show what is left of the drift, up to this share.
LINE_SYMBOLS, LINE_DRIFT_SHARE = 48, 0.2
MAX_PITCH_HZ = 3500.0  # An SSB receiver's audio ends here.
EDGE_SHARE, SLOPE_SHARE = 0.47, 0.06  # Each filter falls to 0 at half of its sample rate.


class Steady(NamedTuple):
    """A slow signal at 0 Hz, and the frequencies in the span that it was mixed down from."""

    band: bb.Baseband
    mixed_hz: Array  # at each of the band's samples
    pauses_s: Array  # The bursts between these times are each steadied alone.

    def shifted(self, rows_hz: Array, row_s: float) -> "Steady":
        """Return the signal mixed down by more frequencies, of which there is one each `row_s`."""
        rows = np.arange(len(self.mixed_hz)) / (self.band.rate_hz * row_s)
        hz = np.interp(rows, np.arange(len(rows_hz)), rows_hz)
        samples = self.band.samples * bb.phasors(-np.cumsum(hz) / self.band.rate_hz)
        return self._replace(band=self.band._replace(samples=samples), mixed_hz=self.mixed_hz + hz)

    def straightened(self, heights: drift.Heights, reach_hz_per_s: float, power: int) -> "Steady":
        """Remove the drift that shows in the heights of the signal, or of a power of it."""
        bursts = heights.split(np.rint(self.pauses_s / heights.row_s).astype(int))
        tracks_hz = [drift.track_hz(burst, power * reach_hz_per_s) for burst in bursts]
        return self.shifted(np.concatenate(tracks_hz) / power, heights.row_s)


def decimated(band: bb.Baseband, rate_hz: float, centre_hz: float = 0.0) -> bb.Baseband:
    """Return the part of a band around `centre_hz`, at `rate_hz` or a little more."""
    scale = RATE_HZ / band.rate_hz
    scaled_hz = scale * rate_hz
    part = bb.resampled(
        band.samples,
        scaled_hz,
        lambda hz: bb.low_pass(hz, EDGE_SHARE * scaled_hz, SLOPE_SHARE * scaled_hz),
        scale * centre_hz,
    )
    return bb.Baseband(part.samples, part.rate_hz / scale, part.centre_hz / scale)


def steadied(samples: Array, centre_hz: float, mode: Mode) -> tuple[Steady, float]:
    """Return the slow signal near a frequency without most of its drift, and its half-width."""
    occupancy = Occupancy.of(mode)
    stray_hz = OFFSET_ERROR_HZ + DRIFT_HZ_PER_S * len(samples) / RATE_HZ
    rate_hz = min(2 * (occupancy.widest_hz + stray_hz), RATE_HZ)
    band = decimated(bb.Baseband(samples, RATE_HZ, 0.0), rate_hz, centre_hz)
    shape = SHAPE_SYMBOLS / mode.baud, SHAPE_SMOOTHING_BAUDS * mode.baud
    heights = drift.Heights.of(band, *shape)
    pauses = heights.pauses()
    steady = Steady(band, np.full(len(band.samples), band.centre_hz), pauses * heights.row_s)
    steady = steady.straightened(heights, DRIFT_REACH_HZ_PER_S, 1)
    bursts = drift.Heights.of(steady.band, *shape).split(pauses)
    centres_hz, reaches_hz = zip(*map(drift.centre_and_reach_hz, bursts), strict=True)
    rows_hz = np.repeat(centres_hz, [len(burst.rows) for burst in bursts])
    return steady.shifted(rows_hz, heights.row_s), max(*reaches_hz, MIN_REACH_BAUDS * mode.baud)


def bursts_between_pauses(span: Span, mode: Mode) -> list[tuple[slice, float]]:
    """Return the samples and the offset of each burst in a span's IQ, if there are several."""
    rate_hz = min(2 * (Occupancy.of(mode).whole_hz + BURST_REACH_HZ), RATE_HZ)
    whole = bb.Baseband(bb.normalised(span.samples), RATE_HZ, 0.0)
    band = decimated(whole, rate_hz, span.offset_hz)
    heights = drift.Heights.of(band, SHAPE_SYMBOLS / mode.baud, SHAPE_SMOOTHING_BAUDS * mode.baud)
    if not len(pauses := heights.pauses()):
        return []
    edges = [0, *np.rint(pauses * heights.row_s * RATE_HZ).astype(int).tolist(), len(span.samples)]
    bursts = [
        (slice(first, end), band.centre_hz + drift.centre_and_reach_hz(burst)[0])
        for (first, end), burst in zip(pairwise(edges), heights.split(pauses), strict=False)
    ]
    return [(part, hz) for part, hz in bursts if abs(hz - span.offset_hz) < BURST_REACH_HZ]


def _refined(steady: Steady, reach_hz: float, mode: Mode) -> Steady:
    """Remove the rest of the drift, if the signal's square has lines."""
    band = steady.band
    passed = bb.filtered(
        steady.band.samples, band.rate_hz, lambda hz: bb.low_pass(hz, reach_hz, mode.baud / 4)
    )
    squared = decimated(band._replace(samples=passed**2), min(6 * reach_hz, band.rate_hz))
    lines = drift.Heights.of(squared, LINE_SYMBOLS / mode.baud, 0)
    return steady.straightened(lines, LINE_DRIFT_SHARE * DRIFT_REACH_HZ_PER_S, 2)


def _at_rate(
    demodulate: Demodulate, band: bb.Baseband, offset_hz: float, mode: Mode, effort: str
) -> Iterator[Symbols]:
    """Demodulate samples at any rate."""
    scale = band.rate_hz / RATE_HZ
    for symbols in demodulate(Span(band.samples, offset_hz / scale), mode.slowed(scale), effort):

        def measure(first: int, end: int, symbols: Symbols = symbols) -> Quality:
            quality = symbols.measure(first, end)
            return quality._replace(offset_hz=quality.offset_hz * scale)

        yield symbols._replace(positions=symbols.positions / scale, measure=measure)


def _mixed_down(
    demodulate: Demodulate, samples: Array, centre_hz: float, mode: Mode, effort: str
) -> Iterator[Symbols]:
    steady, reach_hz = steadied(samples, centre_hz, mode)
    band, mixed_hz, _ = _refined(steady, reach_hz, mode)
    rate_hz = RATE_HZ * max(mode.baud / SCALED_BAUD, reach_hz / SCALED_REACH_HZ)
    for symbols in _at_rate(demodulate, decimated(band, rate_hz), 0.0, mode, effort):

        def measure(first: int, end: int, symbols: Symbols = symbols) -> Quality:
            quality, places = symbols.measure(first, end), symbols.positions[first:end]
            at = (places * (band.rate_hz / RATE_HZ)).astype(int)
            mixed = mixed_hz.take(at, mode="clip").mean() if len(at) else np.nan
            return quality._replace(offset_hz=quality.offset_hz + float(mixed))

        yield symbols._replace(measure=measure)


def _slow(demodulate: Demodulate, span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    """Yield the attempts at a slow mode. FSK in audio is an FM receiver's, or else SSB's tones."""
    samples, centre_hz = bb.normalised(span.samples), span.offset_hz
    if span.audio and mode.modulation == "fsk":
        band = decimated(bb.Baseband(samples, RATE_HZ, 0.0), RATE_HZ * mode.baud / SCALED_BAUD)
        yield from _at_rate(demodulate, band, 0.0, mode, effort)
    if span.audio:
        centre_hz = likely_centres_hz(samples, mode.baud, 1)[0]
        if mode.modulation == "fsk" and not mode.baud < centre_hz < MAX_PITCH_HZ:
            return
    yield from _mixed_down(demodulate, samples, centre_hz, mode, effort)


def at_any_baud(demodulate: Demodulate, span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    """Yield a demodulator's attempts, with true times and frequencies."""
    if span.rate_hz != RATE_HZ:
        band = bb.Baseband(span.samples, span.rate_hz, 0.0)
        yield from _at_rate(demodulate, band, span.offset_hz, mode, effort)
    elif mode.baud >= SLOW_BAUD or mode.modulation == "afsk":  # AFSK's tones do not drift.
        yield from demodulate(span, mode, effort)
    elif span.duration_s * mode.baud >= MIN_SYMBOLS:
        yield from _slow(demodulate, span, mode, effort)
