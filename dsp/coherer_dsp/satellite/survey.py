"""Find the signals in a band, a little before the channels get the samples.

The samples are delayed, so a channel that is opened for a signal receives some noise before the
first burst. A false detection costs only a channel's CPU. The band is measured in periods, on a
grid that starts with the stream, so nothing depends on where blocks are cut.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import Block
from coherer_dsp.satellite.wide_signals import wide_signals_hz

# A longer delay gives a new channel more noise to settle on, and takes more memory and latency.
PERIOD_S, DELAY_PERIODS = 0.25, 3
SEGMENTS = 12  # The FFTs in each period. More would find signals too weak to be decoded.
BIN_HZ = 150.0  # At this resolution a carrier is narrower than the slowest mode.
CARRIER_BINS = 9  # the width of the median filter that removes carriers
GROUP_BINS = 8  # The floor has one value for each group of this many bins.
FLOOR_HZ = 40e3  # A wider hump is taken for the shape of the passband, and not for a signal.
MEMORY_PERIODS = 16  # A longer time constant is steadier, and follows the noise more slowly.
FLOOR_BIAS = 0.2  # The lowest groups of one period lie this share under their mean.
# This quantile of the spectrum is taken for noise, which corrects the floor after a rise in gain.
NOISE_QUANTILE = 0.3
# Each test's width in bins, and the power over the floor that noise passes about once in a million.
TESTS = ((9, 1.3), (27, 0.7), (65, 0.42))
SKIRT_HZ = 12e3  # A weaker signal this near to a stronger one is taken for its skirt.
FLAT_SHARE = 0.92  # Beyond this share of the rate, signals from outside the band are aliased in.


class Period(NamedTuple):
    block: Block  # delayed samples
    offsets_hz: Sequence[float] = ()  # of the newly found signals, from the samples' centre
    wide_hz: Sequence[float] = ()  # the same, for signals that need a wide channel


class Survey:
    def __init__(self, signal: Signal, seeks_narrow: bool = True, seeks_wide: bool = False) -> None:
        self._seeks_narrow, self._seeks_wide = seeks_narrow, seeks_wide
        self._signal, self._period = signal, round(PERIOD_S * signal.rate_hz)
        self._size = GROUP_BINS * fft.next_fast_len(round(signal.rate_hz / BIN_HZ / GROUP_BINS))
        self._window = np.blackman(self._size).astype(np.float32)
        self._mean, self._periods = np.zeros(self._size // GROUP_BINS), 0
        self._raw = np.zeros(0, np.uint8)  # the period that is being filled
        self._first = self._end = 0  # The range of the samples in `_raw`.
        self._held: deque[Block] = deque()
        self._offsets_hz: list[float] = []
        self._wide_hz: list[float] = []

    def push(self, block: Block) -> Iterator[Period]:
        """Take a block, and yield the periods whose delay it completes."""
        size, done = self._signal.sample_format.sample_bytes, 0
        if self._first == self._end:
            self._first = self._end = block.first_sample
        while count := min(block.count - done, self._period - self._end % self._period):
            if (at := (self._end - self._first) * size) == 0:
                self._raw = np.empty(self._period * size, np.uint8)
            self._raw[at : at + count * size] = block.raw[done * size : (done + count) * size]
            done, self._end = done + count, self._end + count
            if self._end % self._period == 0:
                yield from self._release(DELAY_PERIODS)

    def flush(self) -> Iterator[Period]:
        return self._release(0)

    def _release(self, kept: int) -> Iterator[Period]:
        """Search the newest period, and yield all but the last `kept` periods."""
        if count := self._end - self._first:
            raw = self._raw[: count * self._signal.sample_format.sample_bytes]
            block, self._first = Block(raw, self._first, count, 0), self._end
            self._held.append(block)
            if block.count > self._period // 2:
                spectra = self._spectra(block)
                if self._seeks_narrow:
                    self._offsets_hz += self._signals(self._powers(spectra))
                if self._seeks_wide:
                    self._wide_hz += wide_signals_hz(spectra, self._signal.rate_hz)
        while len(self._held) > kept:
            offsets_hz, self._offsets_hz = self._offsets_hz, []
            wide_hz, self._wide_hz = self._wide_hz, []
            yield Period(self._held.popleft(), offsets_hz, wide_hz)

    def _spectra(self, block: Block) -> Array:
        form, mirrored, size = self._signal.sample_format, self._signal.mirrored, self._size
        starts = np.linspace(0, block.count - size, SEGMENTS).astype(int) * form.sample_bytes
        rows, (i, q) = np.empty((SEGMENTS, size), np.complex64), np.empty((2, size), np.float32)
        for row, at in zip(rows, starts, strict=True):
            unpack_samples(block.raw[at:], int(form), 0, i, q)
            for part, values in zip(
                (row.real, row.imag), (q, i) if mirrored else (i, q), strict=True
            ):
                np.multiply(values, self._window, out=part)
        return np.asarray(fft.fft(rows, overwrite_x=True))

    @staticmethod
    def _powers(spectra: Array) -> Array:
        parts = spectra.view(np.float32)
        squares = np.einsum("ij,ij->j", parts, parts)
        powers = fft.fftshift(squares[::2] + squares[1::2])
        return np.asarray(ndimage.median_filter(np.nan_to_num(powers), CARRIER_BINS), float)

    def _floor(self, powers: Array) -> Array:
        """Update and return the noise floor, which is the mean spectrum's morphological opening."""
        self._periods = min(self._periods + 1, MEMORY_PERIODS)
        self._mean += (powers.reshape(-1, GROUP_BINS).mean(axis=1) - self._mean) / self._periods
        width = round(FLOOR_HZ / BIN_HZ / GROUP_BINS)
        opened = ndimage.maximum_filter1d(ndimage.grey_opening(self._mean, width), 3)
        return np.repeat(opened / (1 - FLOOR_BIAS / np.sqrt(self._periods)), GROUP_BINS)

    def _signals(self, powers: Array) -> list[float]:
        """Return the offset of each signal in a period's spectrum, in Hz."""
        if not powers.any():
            return []
        ratios = powers / np.maximum(self._floor(powers), 1e-9 * powers.max())
        ratios /= min(max(np.quantile(ratios[::GROUP_BINS], NOISE_QUANTILE), 1), 1e9)
        means = [ndimage.uniform_filter1d(ratios, bins) - 1 for bins, _ in TESTS]
        is_busy = np.any(
            [mean > threshold for mean, (_, threshold) in zip(means, TESTS, strict=True)], 0
        )
        heights = np.log(np.maximum(ratios, 1)) * is_busy
        for _ in range(2):
            heights = ndimage.uniform_filter1d(heights, TESTS[-1][0])
        highest = ndimage.maximum_filter1d(heights, round(2 * SKIRT_HZ / BIN_HZ))
        shares = np.flatnonzero((heights == highest) & (heights > 1e-3)) / self._size - 0.5
        return (shares[abs(shares) < FLAT_SHARE / 2] * self._signal.rate_hz).tolist()
