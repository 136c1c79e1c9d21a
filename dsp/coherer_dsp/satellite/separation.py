"""Separate the transmitters that share a frame, where a valley lies between their spectra.

One transmitter can make several humps too, such as FSK's two tones or AFSK's sidebands. Their
envelopes rise and fall together or in turn, while those of two transmitters are independent.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from coherer_core.kernels import Array
from coherer_dsp.satellite import BINS

SMOOTHING_BINS = 7  # More bins make a steadier spectrum, and fill the valley between two signals.
# A hump rises to this many times the noise floor, and to this many times the valley beside it.
# The mean of n cells is rough, so it needs a ratio of exp(ROUGHNESS / sqrt(n)) if that is higher.
HUMP_RATIO, ROUGHNESS = 1.6, 2.2
MAX_HUMPS = 12
CORE_SHARE = 0.2  # A hump's envelope is measured where it has this share of its peak.
# Envelopes are compared within blocks of 5 ms, so that bursts which start together are not related.
BLOCK_SAMPLES = 256
# Two envelopes are related above this correlation, if it is also this many standard errors from 0.
MIN_CORRELATION, MIN_SIGMAS = 0.2, 3.0
# AFSK's sidebands can be unrelated. They are known as a run of humps with gaps under the first
# width, that spans the second width, and of whose power under the last share is not symmetric.
SIDEBAND_GAP_BINS, SIDEBANDS_BINS, ASYMMETRIC_SHARE = 15, 52, 0.25
# A preamble's two lines are at most this wide, and are centred on its carrier to within this.
LINE_BINS, CENTRE_ERROR_BINS = 11, 2
# A hump is a side lobe if it has under the first share of a signal's peak, and if at least the
# second share of its own power lies opposite it, on that signal's other side.
SIDE_LOBE_SHARE, MIRROR_SHARE = 0.2, 0.3


class Hump(NamedTuple):
    """The bins from one valley to the next. `peak` is the highest excess over the floor in them."""

    low: int
    high: int
    peak: float


class Part(NamedTuple):
    """One transmitter's share of a frame."""

    bins: slice
    gains: Array  # for each bin, of the filter that suppresses the other transmitters


def _reach(ratios: Array, rise: float) -> int:
    """Return the number of bins from a peak at index 0 to the bottom of the next valley."""
    rises = np.flatnonzero(ratios > rise * np.minimum.accumulate(ratios))
    if not len(rises):
        return len(ratios)
    bottom = np.flatnonzero(ratios[: rises[0]] == ratios[: rises[0]].min())
    return int(bottom[len(bottom) // 2]) + 1


def _humps(ratios: Array, rise: float) -> list[Hump]:
    """Return the highest humps of a smooth spectrum, in order of frequency."""
    humps: list[Hump] = []
    free = ratios.copy()
    while len(humps) < MAX_HUMPS and free[top := int(free.argmax())] > rise:
        low, high = top + 1 - _reach(ratios[top::-1], rise), top + _reach(ratios[top:], rise)
        low = max([low, *(h.high for h in humps if h.high <= top)])
        high = min([high, *(h.low for h in humps if h.low > top)])
        humps.append(Hump(low, high, float(ratios[top]) - 1))
        free[low:high] = 0
    return sorted(humps)


def _core(ratios: Array, hump: Hump) -> tuple[int, int]:
    inside = np.flatnonzero(ratios[hump.low : hump.high] - 1 >= CORE_SHARE * hump.peak)
    return hump.low + int(inside[0]), hump.low + int(inside[-1]) + 1


def _spectrum(span: Array) -> Array:
    """Return a span's FFT, which has a whole number of bins for each bin of a cell's spectrum."""
    size = BINS * fft.next_fast_len(len(span) // BINS + 1, real=True)
    return np.asarray(fft.fft(span, size, norm="forward"))


def _related(span: Array, cores: list[tuple[int, int]]) -> Array:
    """Return whether the envelopes of each two bands are related."""
    fine = np.roll(fft.fftshift(spectrum := _spectrum(span)), len(spectrum) // BINS // 2)
    fine = (fine / (abs(fine).max() + np.float32(1e-30))).reshape(BINS, -1)
    width = 1 << max(max(high - low for low, high in cores).bit_length(), 4)
    bands = np.zeros((len(cores), width, fine.shape[1]), np.complex64)
    for band, (low, high) in zip(bands, cores, strict=True):
        band[: high - low] = fine[low:high]
    powers = abs(fft.ifft(bands.reshape(len(cores), -1), norm="ortho", overwrite_x=True)) ** 2
    blocks = powers.reshape(len(cores), -1, width * BLOCK_SAMPLES // BINS).swapaxes(0, 1)
    blocks = blocks - blocks.mean(axis=2, keepdims=True)
    covariances = (blocks @ blocks.swapaxes(1, 2)).astype(float)
    deviations = np.sqrt(np.einsum("bii->bi", covariances))
    total, error = abs(covariances.sum(axis=0)), np.sqrt((covariances**2).sum(axis=0))
    return np.asarray(
        total > np.maximum(MIN_CORRELATION * deviations.T @ deviations, MIN_SIGMAS * error)
    )


def _is_symmetric(ratios: Array) -> bool:
    excess = ndimage.uniform_filter1d(ratios - 1, SMOOTHING_BINS)
    return bool(abs(excess - excess[::-1]).sum() / 2 < ASYMMETRIC_SHARE * excess.sum())


def _sidebands(ratios: Array, cores: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the first and the last hump of each run that looks like one FM signal's sidebands."""
    for first, (low, _) in enumerate(cores):
        for last in range(first + 1, len(cores)):
            if cores[last][0] - cores[last - 1][1] >= SIDEBAND_GAP_BINS:
                break
            run = ratios[low : cores[last][1]]
            if len(run) >= SIDEBANDS_BINS and _is_symmetric(run):
                yield first, last


def _clock_lines(ratios: Array, cores: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Yield the outer two of any three humps that look like a preamble's carrier and its lines."""
    for first, (below, middle, above) in enumerate(zip(cores, cores[1:], cores[2:], strict=False)):
        is_narrow = max(high - low for low, high in (below, above)) <= LINE_BINS
        is_centred = abs(sum(below) + sum(above) - 2 * sum(middle)) / 4 <= CENTRE_ERROR_BINS
        if is_narrow and is_centred and _is_symmetric(ratios[below[0] : above[1]]):
            yield first, first + 2


def _joined(humps: list[Hump], related: Array) -> list[Hump]:
    """Join related humps, together with all that lie between them."""
    signals, first, last = [], 0, 0
    for n, hump in enumerate(humps):
        last = max(last, n, *np.flatnonzero(related[n]).tolist())
        if last == n:
            peak = max(each.peak for each in humps[first : n + 1])
            signals.append(Hump(humps[first].low, hump.high, peak))
            first = n + 1
    return signals


def _is_side_lobe(ratios: Array, hump: Hump, of: Hump) -> bool:
    if hump.peak >= SIDE_LOBE_SHARE * of.peak:
        return False
    (low, high), twice_centre = _core(ratios, hump), sum(_core(ratios, of)) - 1
    mirrored = ratios.take(twice_centre - np.arange(low, high), mode="wrap")
    return bool((mirrored - 1).sum() > MIRROR_SHARE * (ratios[low:high] - 1).sum())


def _without_side_lobes(ratios: Array, humps: list[Hump]) -> list[Hump]:
    return [hump for hump in humps if not any(_is_side_lobe(ratios, hump, of) for of in humps)]


def separate(ratios: Array, cells: int, span: Callable[[], Array]) -> list[Part]:
    """Return each transmitter's part if there are several, and otherwise none.

    `ratios` is the mean spectrum of `cells`, over the floor. `span` is called only for two humps.
    """
    ratios = np.maximum(ndimage.uniform_filter1d(ratios, SMOOTHING_BINS), 1)
    humps = _humps(ratios, max(HUMP_RATIO, math.exp(ROUGHNESS / math.sqrt(cells))))
    if len(_without_side_lobes(ratios, humps)) < 2:
        return []
    cores, related = [_core(ratios, hump) for hump in humps], np.zeros((len(humps),) * 2, bool)
    # Humps whose cores touch are ripples on one signal.
    touching = [(n - 1, n) for n in range(1, len(cores)) if cores[n - 1][1] == cores[n][0]]
    for pair in *touching, *_sidebands(ratios, cores), *_clock_lines(ratios, cores):
        related[pair] = True
    if len(_joined(humps, related)) > 1:  # Comparing the envelopes takes most of the CPU.
        related |= _related(span(), cores)
    parts = []
    for low, high, _ in _without_side_lobes(ratios, _joined(humps, related)):
        # This takes the others well under the floor, since their power varies through the frame.
        gains = (1 / ratios).astype(np.float32)
        gains[low:high] = 1
        parts.append(Part(slice(low, high), gains))
    return parts if len(parts) > 1 else []


def apply_gains(span: Array, gains: Array) -> None:
    """Filter a span in place, with a gain for each bin of a cell's spectrum."""
    spectrum = _spectrum(span)
    each = len(spectrum) // BINS
    spectrum *= np.roll(fft.ifftshift(gains).repeat(each), -(each // 2))
    span[:] = fft.ifft(spectrum, norm="forward", overwrite_x=True)[: len(span)]
