"""Alternate between detection and estimation, and scale the trellis's costs to LLRs."""

from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.satellite.demodulators.baseband import TINY, phasors
from coherer_decoder.satellite.demodulators.cpfsk import acquisition, refinement, trellis
from coherer_decoder.satellite.demodulators.cpfsk.waveform import (
    BLOCK_SYMBOLS,
    Estimates,
    FskSignal,
    block_means,
    correlate,
    sample_symbols,
    waveforms,
)
from coherer_decoder.satellite.symbols import Quality, Symbols
from coherer_dsp.satellite.downlink import RATE_HZ

SNR_BLOCKS = 4  # More blocks give a steadier SNR, and blur a burst's ends and its fades.
MIN_SYMBOLS = (SNR_BLOCKS + 1) * BLOCK_SYMBOLS  # A shorter span holds no packet.
SHORT_MEMORY = 0.7  # A longer phase memory decides better, and needs better estimates.
# For each round of refinement, the number of symbols that are summed into one phase.
ROUNDS = {"fast": (), "balanced": (4,), "max": (4, 8)}
AMPLE_SNR = 10.0  # Above this ratio, `balanced` skips the refinement.
MAX_LLR = 60.0
# A sequence fitted to noise alone shows an SNR of NOISE_SNR - NOISE_SNR_PER_MEMORY * memory.
NOISE_SNR, NOISE_SNR_PER_MEMORY = 2.4, 1.3
# Presence starts to rise from 0 at this many times that SNR, with this slope. A lower start trusts
# weaker signals, and more noise.
PRESENCE_START, PRESENCE_SLOPE = 1.1, 2
EDGE_PRESENCE = 0.03  # for a block with noise on one side. More lets noise into the estimates.
MIN_PRESENCE = 0.02  # This keeps the costs in order where the signal seems to be absent.


class Reliability(NamedTuple):
    """How far the decisions can be trusted. Each array has a value for each block."""

    presence: Array  # from 0 in noise to 1 in a signal
    snr: Array  # as a ratio, on the side of the block where it is higher
    scales: Array  # the factors from the trellis's costs to log-likelihood ratios

    @classmethod
    def of(cls, gains: Array, memories: Array) -> "Reliability":
        """Estimate the reliability from the gain of the path's metric at each symbol.

        A gain is the signal's amplitude, plus noise with half of the noise's power. Each block
        averages a window before it and a window after it, so a burst's ends keep half their weight.
        """
        box, blocks = np.full(SNR_BLOCKS, 1 / SNR_BLOCKS), np.arange(len(memories))
        mean, square = (np.convolve(block_means(each), box, "valid") for each in (gains, gains**2))
        noise = 2 * np.maximum(square - mean**2, 1e-3 * square) + TINY
        snr = mean**2 / noise
        floor = NOISE_SNR - NOISE_SNR_PER_MEMORY * np.convolve(memories, box, "valid")
        presence = np.clip(PRESENCE_SLOPE * (snr / floor - PRESENCE_START), 0, 1)
        scales = np.maximum(presence, MIN_PRESENCE) * 2 * np.maximum(mean, 0) / noise
        before, after = np.maximum(blocks - SNR_BLOCKS + 1, 0), np.minimum(blocks, len(snr) - 1)
        sides = presence[before], presence[after]
        return cls(
            presence=np.minimum(*sides) + EDGE_PRESENCE * abs(sides[0] - sides[1]),
            snr=np.maximum(snr[before], snr[after]),
            scales=(scales[before] + scales[after]) / 2,
        )


def _snr_db(gains: Array) -> float:
    """Return Es/N0. Each block is compared with its own mean, so fading does not count as noise."""
    if len(gains) < BLOCK_SYMBOLS:
        return np.nan
    blocks = (
        gains[: len(gains) // BLOCK_SYMBOLS * BLOCK_SYMBOLS]
        .reshape(-1, BLOCK_SYMBOLS)
        .astype(np.float64)
    )
    noise, signal = 2 * blocks.var(axis=1, ddof=1).mean(), np.mean(blocks.mean(axis=1) ** 2)
    return float(10 * np.log10(signal / noise)) if noise > 0 and signal > 0 else np.nan


class Detection:
    """One pass of the trellis. Passing `samples` saves sampling again at the same centres."""

    def __init__(
        self, signal: FskSignal, estimates: Estimates, samples: Array | None = None
    ) -> None:
        self.signal, self.estimates = signal, estimates
        self.samples = sample_symbols(signal, estimates.centres) if samples is None else samples
        self.cycles = waveforms(signal, estimates)
        self._correlations = correlate(self.samples, self.cycles[:, :-1])
        rotations = phasors(self.cycles[:, -1].ravel()).reshape(-1, trellis.STATES)
        self.path = trellis.detect(self._correlations, rotations, estimates.memories)
        self.reliability = Reliability.of(self.path.gains, estimates.memories)

    def rotations(self) -> Array:
        """Return the cycles that each decided symbol adds to the phase."""
        patterns = self.path.patterns.reshape(-1, BLOCK_SYMBOLS)
        return np.take_along_axis(self.cycles[:, -1], patterns, axis=1).ravel().astype(np.float64)

    def residuals(self) -> Array:
        """Return the correlations along the path, with the decided modulation removed."""
        patterns, steps = self.path.patterns, self.rotations()
        chosen = self._correlations.take(np.arange(len(patterns)) * trellis.STATES + patterns)
        turned: Array = chosen * phasors(steps - np.cumsum(steps))
        return turned

    def symbols(self) -> Symbols:
        signal, estimates, gains = self.signal, self.estimates, self.path.gains
        events = trellis.error_events(self.path)
        scales = self.reliability.scales.astype(np.float32).repeat(BLOCK_SYMBOLS)
        count = int(np.searchsorted(estimates.centres, len(signal.samples)))

        def measure(first: int, end: int) -> Quality:
            carriers = estimates.carriers.repeat(BLOCK_SYMBOLS)[first:end]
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
    signal: FskSignal, prior: acquisition.Prior, effort: str, memory: float = SHORT_MEMORY
) -> Detection:
    """Run a first detection, with estimates that need no decisions."""
    start = acquisition.first_estimates(signal, prior, memory)
    samples = sample_symbols(signal, start.centres)
    stride = 1 if effort == "max" else 2
    return Detection(
        signal, acquisition.search_index_and_carrier(signal, samples, start, prior, stride), samples
    )


def converge(last: Detection, effort: str) -> Detection:
    """Estimate from the last decisions and detect again, as often as `effort` allows."""
    for group in ROUNDS[effort]:
        presence, snr, _ = last.reliability
        if effort != "max" and not np.any((presence > 0.5) & (snr < AMPLE_SNR)):
            break
        residuals, signs = last.residuals(), last.path.signs
        estimates = refinement.refined(
            last.signal, last.estimates, residuals, signs, presence, group
        )
        memories = refinement.best_memories(residuals, presence)
        last = Detection(last.signal, estimates._replace(memories=memories))
    return last


def with_memory(last: Detection, memory: float) -> Detection:
    """Detect again with the same estimates, and another phase memory."""
    memories = np.full_like(last.estimates.memories, memory)
    return Detection(last.signal, last.estimates._replace(memories=memories), last.samples)
