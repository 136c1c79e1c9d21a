"""Detect and estimate in turn, and scale the last detection's costs to log-likelihood ratios."""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, phasors
from coherer_decoder.satellite.demodulators.cpfsk import acquisition, refinement, trellis
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK,
    Estimates,
    Signal,
    by_block,
    correlate,
    sampled,
    waveforms,
)
from coherer_decoder.satellite.symbols import Quality, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ

SNR_BLOCKS = 4  # more give a steadier SNR, and blur a burst's ends and its fades
MIN_SYMBOLS = (SNR_BLOCKS + 1) * BLOCK  # fewer hold no packet
SHORT_MEMORY = 0.7  # a longer one decides better, and needs better estimates
# For each round of refinement, the symbols that it sums into one phase.
ROUNDS = {"fast": (), "balanced": (4,), "max": (4, 8)}
AMPLE_SNR = 10.0  # as a ratio, above which `balanced` spares the refinement
MAX_LLR = 60.0
EDGE_PRESENCE = 0.03  # of a block with noise on one side. More lets noise into the estimates.
MIN_PRESENCE = 0.02  # it keeps the order of the costs where the signal seems absent


class Reliability(NamedTuple):
    """For each block."""

    presence: Array  # from 0 in noise to 1 in a signal
    snr: Array  # as a ratio, on the side of the block where it is higher
    scales: Array  # from the trellis's costs to log-likelihood ratios

    @classmethod
    def of(cls, gains: Array, memories: Array) -> "Reliability":
        """A gain of the metric is the amplitude, plus noise of half the noise's power.

        Each block takes the mean of what a window before it and one after it show, so that the
        ends of a burst keep half their weight.
        """
        box, blocks = np.full(SNR_BLOCKS, 1 / SNR_BLOCKS), np.arange(len(memories))
        mean, square = (np.convolve(by_block(each), box, "valid") for each in (gains, gains**2))
        noise = 2 * np.maximum(square - mean**2, 1e-3 * square) + TINY
        snr = mean**2 / noise
        # A sequence fitted to noise alone shows an SNR too, and more so with a short memory.
        floor = 2.4 - 1.3 * np.convolve(memories, box, "valid")
        presence = np.clip(2 * (snr / floor - 1.1), 0, 1)
        scales = np.maximum(presence, MIN_PRESENCE) * 2 * np.maximum(mean, 0) / noise
        before, after = np.maximum(blocks - SNR_BLOCKS + 1, 0), np.minimum(blocks, len(snr) - 1)
        sides = presence[before], presence[after]
        return cls(
            presence=np.minimum(*sides) + EDGE_PRESENCE * abs(sides[0] - sides[1]),
            snr=np.maximum(snr[before], snr[after]),
            scales=(scales[before] + scales[after]) / 2,
        )


def _snr_db(gains: Array) -> float:
    """Each block is held against its own mean, so that fading does not count as noise."""
    if len(gains) < BLOCK:
        return np.nan
    blocks = gains[: len(gains) // BLOCK * BLOCK].reshape(-1, BLOCK).astype(np.float64)
    noise, signal = 2 * blocks.var(axis=1, ddof=1).mean(), np.mean(blocks.mean(axis=1) ** 2)
    return float(10 * np.log10(signal / noise)) if noise > 0 and signal > 0 else np.nan


class Detection:
    """One pass of the trellis. `samples` saves sampling the signal again at the same centres."""

    def __init__(self, signal: Signal, estimates: Estimates, samples: Array | None = None) -> None:
        self.signal, self.estimates = signal, estimates
        self.samples = sampled(signal, estimates.centres) if samples is None else samples
        self.cycles = waveforms(signal, estimates)
        self._correlations = correlate(self.samples, self.cycles[:, :-1])
        rotations = phasors(self.cycles[:, -1].ravel()).reshape(-1, trellis.STATES)
        self.path = trellis.detect(self._correlations, rotations, estimates.memories)
        self.reliability = Reliability.of(self.path.gains, estimates.memories)

    def rotations(self) -> Array:
        """The cycles that each decided symbol adds to the phase."""
        patterns = self.path.patterns.reshape(-1, BLOCK)
        return np.take_along_axis(self.cycles[:, -1], patterns, axis=1).ravel().astype(np.float64)

    def residuals(self) -> Array:
        """The correlations along the path, each turned back by the rotations before it."""
        patterns, steps = self.path.patterns, self.rotations()
        chosen = self._correlations.take(np.arange(len(patterns)) * trellis.STATES + patterns)
        turned: Array = chosen * phasors(steps - np.cumsum(steps))
        return turned

    def symbols(self) -> Symbols:
        signal, estimates, gains = self.signal, self.estimates, self.path.gains
        events = trellis.error_events(self.path)
        scales = self.reliability.scales.astype(np.float32).repeat(BLOCK)
        count = int(np.searchsorted(estimates.centres, len(signal.samples)))

        def measure(first: int, end: int) -> Quality:
            carriers = estimates.carriers.repeat(BLOCK)[first:end]
            if not len(carriers):
                return Quality(np.nan, np.nan)
            offset_hz = signal.baseband.centre_hz + carriers.mean() * signal.baud
            return Quality(float(offset_hz), _snr_db(gains[first:end]))

        starts = np.maximum(estimates.centres[:count] - signal.per_symbol / 2, 0)
        return Symbols(
            llr=(self.path.signs * np.minimum(events.least_costs * scales, MAX_LLR))[:count],
            error_costs=np.minimum(events.costs * scales, MAX_LLR)[:count],
            error_masks=events.masks[:count],
            positions=starts * (RATE_HZ / signal.baseband.rate_hz),
            measure=measure,
        )


def acquire(
    signal: Signal, prior: acquisition.Prior, effort: str, memory: float = SHORT_MEMORY
) -> Detection:
    """Detect with estimates that need no decisions."""
    start = acquisition.first_estimates(signal, prior, memory)
    samples = sampled(signal, start.centres)
    stride = 1 if effort == "max" else 2
    return Detection(signal, acquisition.searched(signal, samples, start, prior, stride), samples)


def converge(last: Detection, effort: str) -> Detection:
    """Estimate from the last decisions and detect again, as often as `effort` allows."""
    for group in ROUNDS[effort]:
        presence, snr, _ = last.reliability
        if effort != "max" and not np.any((presence > 0.5) & (snr < AMPLE_SNR)):
            break
        left, signs = last.residuals(), last.path.signs
        estimates = refinement.refined(last.signal, last.estimates, left, signs, presence, group)
        memories = refinement.best_memories(left, presence)
        last = Detection(last.signal, estimates._replace(memories=memories))
    return last


def with_memory(last: Detection, memory: float) -> Detection:
    memories = np.full_like(last.estimates.memories, memory)
    return Detection(last.signal, last.estimates._replace(memories=memories), last.samples)
