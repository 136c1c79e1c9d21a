"""Detect and estimate in turn, and scale the last detection's costs to log-likelihood ratios."""

from typing import NamedTuple

import numpy as np

from coherer_decoder.satellite.demodulators.baseband import TINY, Baseband, moving_mean, phasors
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
from coherer_queues.frames.downlink import RATE_HZ
from coherer_queues.kernels import Array

MIN_SYMBOLS = 2 * BLOCK  # fewer hold no packet
SNR_BLOCKS = 5  # more give a steadier SNR, and blur a burst's ends and its fades
MAX_LLR = 60.0
MIN_PRESENCE = 0.02  # it keeps the order of the costs where the signal seems absent


class Detection(NamedTuple):
    estimates: Estimates
    path: trellis.Path
    left: Array  # the residuals
    presence: Array  # by block: from 0 in noise to 1 in a signal
    scales: Array  # by block: from the trellis's costs to log-likelihood ratios


def _reliability(gains: Array, memories: Array) -> tuple[Array, Array]:
    """The presence and the scales. A gain is the amplitude plus half of the noise's power.

    Each block takes the mean of what a window before it and one after it show, so that the ends
    of a burst keep half their weight.
    """
    moments = (by_block(gains).astype(np.float64), by_block(gains * gains).astype(np.float64))
    half = SNR_BLOCKS // 2
    mean, square = (moving_mean(np.pad(each, 2 * half, "reflect"), SNR_BLOCKS) for each in moments)
    noise = 2 * np.maximum(square - mean**2, 1e-3 * square) + TINY
    # A sequence fitted to noise alone shows an SNR too, and more so with a short memory.
    floor = 2.4 - 1.3 * np.pad(memories, 2 * half, "edge")
    presence = np.clip(2 * (mean**2 / noise / floor - 1.1), 0, 1)
    scales = np.maximum(presence, MIN_PRESENCE) * 2 * np.maximum(mean, 0) / noise
    before, after = slice(half, -3 * half), slice(3 * half, -half)
    return (presence[before] + presence[after]) / 2, (scales[before] + scales[after]) / 2


def detect(signal: Signal, estimates: Estimates, samples: Array | None = None) -> Detection:
    """`samples` saves sampling the signal again at the same centres."""
    if samples is None:
        samples = sampled(signal, estimates.centres)
    cycles = waveforms(signal, estimates)
    correlations, rotations = correlate(samples, cycles[:, :-1]), cycles[:, -1].copy()
    turns = phasors(rotations.ravel()).reshape(rotations.shape)
    path = trellis.detect(correlations, turns, estimates.memories)
    left = refinement.residuals(correlations, rotations, path)
    return Detection(estimates, path, left, *_reliability(path.gains, estimates.memories))


def acquire(signal: Signal, indices: Array, reach: float, carrier: bool) -> Detection | None:
    """Detect with first estimates. Without `carrier`, it is within `reach` of 0."""
    if len(signal.samples) < MIN_SYMBOLS * signal.per_symbol:
        return None
    index = float(np.median(indices))
    carriers = acquisition.centroid(signal, index) * carrier
    centres = acquisition.symbol_centres(signal, carriers, index)
    extra = np.arange(1, -len(centres) % BLOCK + 1)
    centres = np.append(centres, centres[-1] + extra * signal.per_symbol)
    places = centres[BLOCK // 2 :: BLOCK] / round(BLOCK * signal.per_symbol) - 0.5
    carriers = np.interp(places, np.arange(len(carriers)), carriers)
    each = np.ones(len(carriers))
    start = Estimates(centres, carriers, index * each, acquisition.FIRST_MEMORY * each)
    samples = sampled(signal, centres)
    return detect(signal, acquisition.searched(signal, samples, start, indices, reach), samples)


def improve(signal: Signal, last: Detection, group: int) -> Detection:
    """Estimate from the last decisions, over `group` symbols at a time, and detect again."""
    estimates = refinement.refined(
        signal, last.estimates, last.left, last.path.signs, last.presence, group
    )
    memories = refinement.best_memories(last.left, last.presence)
    return detect(signal, estimates._replace(memories=memories))


def with_memory(signal: Signal, last: Detection, memory: float) -> Detection:
    return detect(signal, last.estimates._replace(memories=np.full(len(last.scales), memory)))


def _snr_db(gains: Array) -> float:
    """Each block is held against its own mean, so that fading does not count as noise."""
    if len(gains) < BLOCK:
        return np.nan
    blocks = gains[: len(gains) // BLOCK * BLOCK].reshape(-1, BLOCK).astype(np.float64)
    noise, signal = 2 * blocks.var(axis=1, ddof=1).mean(), np.mean(blocks.mean(axis=1) ** 2)
    return float(10 * np.log10(signal / noise)) if noise > 0 and signal > 0 else np.nan


def symbols(baseband: Baseband, signal: Signal, detection: Detection) -> Symbols:
    estimates, path = detection.estimates, detection.path
    events = trellis.error_events(path)
    scales = detection.scales.astype(np.float32).repeat(BLOCK)
    count = int(np.searchsorted(estimates.centres, len(signal.samples)))

    def measure(first: int, end: int) -> Quality:
        carriers = estimates.carriers.repeat(BLOCK)[first:end]
        if not len(carriers):
            return Quality(np.nan, np.nan)
        offset_hz = baseband.centre_hz + carriers.mean() * baseband.rate_hz / signal.per_symbol
        return Quality(float(offset_hz), _snr_db(path.gains[first:end]))

    starts = np.maximum(estimates.centres[:count] - signal.per_symbol / 2, 0)
    return Symbols(
        llr=(path.signs * np.minimum(events.least_costs * scales, MAX_LLR))[:count],
        error_costs=np.minimum(events.costs * scales, MAX_LLR)[:count],
        error_masks=events.masks[:count],
        positions=starts * (RATE_HZ / baseband.rate_hz),
        measure=measure,
    )
