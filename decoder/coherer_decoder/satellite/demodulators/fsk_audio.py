"""Demodulate FSK and GMSK from an FM receiver's audio.

    low-pass filter → timing → levels → equaliser → LLRs
                                 └→ remodulation → the detector for IQ

The first path copes with any station's audio. The second is more sensitive, if the audio is not
distorted.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators import baseband as bb
from coherer_decoder.satellite.demodulators import fsk, slicer
from coherer_decoder.satellite.demodulators.equaliser import equalised, twice_a_symbol
from coherer_decoder.satellite.demodulators.remodulation import emphasised, phase_per_index
from coherer_decoder.satellite.demodulators.timing import Clock
from coherer_decoder.satellite.symbols import MIN_SYMBOLS, Quality, Span, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ, Mode

SAMPLES_PER_SYMBOL = 3  # Timing recovery needs at least this many.
EDGE_BAUDS, SLOPE_BAUDS = 0.55, 0.6  # A lower edge passes less noise, and smears the symbols.
# Before timing recovery, DC and loudness are removed over these many symbols. Shorter means follow
# a burst's edges better, and take out more of the data.
DC_SYMBOLS, LOUDNESS_SYMBOLS = 64, 48
WANDER_WIDTHS = (3, 9, 41)  # the baseline's smoothing widths, in `slicer.WANDER_SYMBOLS`
EQUALISER_REACH = 5  # More symbols to each side undo a longer smear, and need more training.
# The time constants of de-emphasis: a data port's, a broadcast receiver's or GQRX's, and a voice
# radio's.
FLAT_S, BROADCAST_S, VOICE_S = 0.0, 75e-6, 530e-6
# Above this correlation between successive symbols, de-emphasis has closed the eye. The correlation
# is measured with DC and loudness removed over so many symbols.
CLOSED_EYE_CORRELATION, CORRELATION_SYMBOLS = 0.6, 256
TRIAL_SYMBOLS = 2000  # The de-emphases are compared on this many symbols.
MAX_TRIAL_SNR = 8  # With this limit, those symbols are a long good stretch, not a short clean one.
MARGIN_SYMBOLS = 1200  # These are remodulated on each side of a signal, which may fade in or out.


class Plan(NamedTuple):
    clock_widths: tuple[int, ...]  # in symbols
    equaliser_passes: int
    indices: tuple[float, ...]  # to remodulate with. Nearly all satellites use 0.5 to 1.


PLANS = {
    "fast": Plan((100, 600), 1, ()),
    "balanced": Plan((100, 600), 1, (0.57,)),
    "max": Plan((60, 200, 800), 3, (0.52, 0.68, 0.95)),
}
TRIAL = Plan((400,), 0, ())


class Sliced(NamedTuple):
    """The symbols that the slicer found in some audio."""

    eye: slicer.Eye
    starts: Array  # of the symbols, in samples

    @property
    def openness(self) -> Array:
        """Each symbol's SNR, weighted by the signal's presence."""
        return self.eye.presence / (self.eye.variance + 0.01)

    def quality(self, first: int, end: int) -> Quality:
        sizes = np.abs(self.eye.values[first:end])
        if len(sizes) < 2 or sizes.mean() < 1e-3:
            return Quality(np.nan, np.nan)
        return Quality(np.nan, float(10 * np.log10(sizes.mean() ** 2 / (sizes.var() + 1e-6))))

    def symbols(self) -> Symbols:
        llr = slicer.log_likelihood_ratios(self.eye)
        return Symbols(llr, np.abs(llr), np.ones(len(llr), np.uint32), self.starts, self.quality)


def _equalise(eye: slicer.Eye, halves: Array, passes: int) -> slicer.Eye:
    branch = np.repeat(slicer.without_wander(eye, WANDER_WIDTHS), 2)
    branch[1::2] += (halves[1::2] - halves[::2]) / eye.level
    branch = np.clip(branch, -slicer.MAX_VALUE, slicer.MAX_VALUE)
    eye = eye._replace(values=branch[::2])
    for _ in range(passes):
        weights = (
            eye.presence
            / (eye.variance + slicer.WEIGHT_VARIANCE)
            * (np.abs(eye.values) < slicer.CLICK_LIMIT)
        )
        decisions = np.tanh(eye.values / eye.variance)
        values = equalised((branch,), branch[::2], decisions, weights, EQUALISER_REACH)
        eye = slicer.fit_eye(values, 0.0, 1)
    return eye


def _slice(audio: Array, baud: float, plan: Plan) -> Sliced:
    band = bb.resampled(
        audio,
        SAMPLES_PER_SYMBOL * baud,
        lambda hz: bb.low_pass(hz, EDGE_BAUDS * baud, SLOPE_BAUDS * baud),
    )
    per_symbol = band.rate_hz / baud
    swing = band.samples - bb.local_mean(band.samples, DC_SYMBOLS * per_symbol)
    peaks = np.minimum(bb.levelled(swing, LOUDNESS_SYMBOLS * per_symbol) ** 2, slicer.CLICK_LIMIT)
    centres = Clock(peaks, per_symbol).centres(*plan.clock_widths)
    halves = twice_a_symbol(band.samples, centres)
    eye = slicer.fit_eye(halves[::2], slicer.first_middle(halves[::2]), 2)
    if plan.equaliser_passes and eye.presence.any():
        eye = _equalise(eye, halves, plan.equaliser_passes)
    return Sliced(eye, np.maximum(centres * (RATE_HZ / band.rate_hz) - RATE_HZ / baud / 2, 0))


def _is_de_emphasised(audio: Array, baud: float) -> bool:
    means = bb.block_sums(audio, round(RATE_HZ / baud))
    swing = bb.levelled(means - bb.local_mean(means, CORRELATION_SYMBOLS), CORRELATION_SYMBOLS)
    return float(swing[1:] @ swing[:-1]) > CLOSED_EYE_CORRELATION * float(swing @ swing)


def _de_emphasis_s(audio: Array, baud: float, sliced: Sliced) -> float:
    """Return the de-emphasis whose removal opens the eye most, where the signal is best."""
    snr = bb.moving_mean(np.minimum(sliced.openness, MAX_TRIAL_SNR), TRIAL_SYMBOLS)
    middle = sliced.starts[snr.argmax()]
    reach = TRIAL_SYMBOLS / 2 * RATE_HZ / baud
    excerpt = audio[max(int(middle - reach), 0) : int(middle + reach)]
    return max(
        (FLAT_S, BROADCAST_S, VOICE_S),
        key=lambda each: _slice(emphasised(excerpt, each), baud, TRIAL).openness.mean(),
    )


def _remodulated(audio: Array, mode: Mode, sliced: Sliced, plan: Plan) -> Iterator[Symbols]:
    """Yield the IQ detector's first attempt at the remodulated audio, for each planned index."""
    present = sliced.starts[sliced.eye.presence == 1]
    if not plan.indices or len(present) < 2 * MIN_SYMBOLS:
        return
    margin = MARGIN_SYMBOLS * RATE_HZ / mode.baud
    start, end = max(int(present[0] - margin), 0), int(present[-1] + margin)
    flat = emphasised(audio[start:end], _de_emphasis_s(audio, mode.baud, sliced))
    cycles = phase_per_index(flat, *_slice(flat, mode.baud, TRIAL))
    if cycles is None:
        return
    for index in plan.indices:
        for symbols in fsk.demodulate(Span(bb.phasors(cycles * index), 0.0), mode, "balanced"):
            positions = symbols.positions + start

            def measure(first: int, end: int, positions: Array = positions) -> Quality:
                starts = positions[first:end]
                places = np.searchsorted(sliced.starts, starts[[0, -1]]) if len(starts) else (0, 0)
                return sliced.quality(*places)

            yield symbols._replace(positions=positions, measure=measure)
            break


def demodulate(span: Span, mode: Mode, effort: str) -> Iterator[Symbols]:
    if len(span.samples) < MIN_SYMBOLS * RATE_HZ / mode.baud:
        return
    audio, plan = bb.normalised(span.samples), PLANS[effort]
    audio -= audio.mean()
    first_s, second_s = (
        (VOICE_S, FLAT_S) if _is_de_emphasised(audio, mode.baud) else (FLAT_S, VOICE_S)
    )
    sliced = _slice(emphasised(audio, first_s), mode.baud, plan)
    yield sliced.symbols()
    if effort == "max" or (effort == "balanced" and first_s):
        other = _slice(emphasised(audio, second_s), mode.baud, plan)
        yield other.symbols()
        sliced = max(sliced, other, key=lambda each: each.openness.sum())
    yield from _remodulated(audio, mode, sliced, plan)
