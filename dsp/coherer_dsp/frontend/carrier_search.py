"""Search spectra for tones that may be steady carriers. A DC offset is a carrier at 0 Hz.

The search takes each bin's minimum power over a few consecutive spectra, and a tone is a narrow
peak in that minimum. The minimum leaves out any burst that is in only some of the spectra, and so
uncovers a carrier beneath the burst.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

SPECTRA = 3  # a tone must show in this many spectra in a row
# A peak is compared with the bins at these distances, which lie outside the window's main lobe.
NEAR_BINS, FAR_BINS = 3, 10
# A peak must exceed those bins by this ratio. A lower ratio finds weaker tones, but noise then
# makes more false peaks, and each costs further spectra.
PEAK_RATIO = 10.0
MAX_RIVALS = 4  # bins that may fail that test, so that two close carriers do not hide each other
# Three or more close carriers do hide each other. So a peak may instead exceed the bins that lie
# CLUSTER_BINS further out, by a ratio that noise never reaches.
CLUSTER_BINS, CLUSTER_RATIO = 10, 40.0


class Tone(NamedTuple):
    power: float
    step_rad: float  # the frequency, as the phase change from one sample to the next


@kernel
def apply_window(raw: Array, sample_format: int, window: Array, iq: Array, out: Array) -> None:
    """Fill `out` with the raw samples times the window. `iq` is scratch."""
    i, q, values = iq[0], iq[1], out.view(np.float64)
    unpack_samples(raw, sample_format, 0, i, q)
    for n in range(len(window)):
        values[2 * n], values[2 * n + 1] = i[n] * window[n], q[n] * window[n]


@kernel
def stands_out(power: Array, at: int, ratio: float, further: int) -> bool:
    """Return whether bin `at` exceeds nearly all the bins that it is compared with by `ratio`."""
    index_mask = len(power) - 1  # the length is a power of two
    limit, rivals = power[at] / ratio, 0
    for distance in range(NEAR_BINS + further, FAR_BINS + further + 1):
        rivals += (power[(at - distance) & index_mask] > limit) + (
            power[(at + distance) & index_mask] > limit
        )
        if rivals > MAX_RIVALS:
            return False
    return True


@kernel
def is_peak(power: Array, at: int) -> bool:
    """Return whether bin `at` is a local maximum that stands far above the bins around it."""
    index_mask = len(power) - 1
    if not power[(at - 1) & index_mask] < power[at] >= power[(at + 1) & index_mask]:
        return False
    return stands_out(power, at, PEAK_RATIO, 0) or stands_out(
        power, at, CLUSTER_RATIO, CLUSTER_BINS
    )


@kernel
def keep_peaks(spectrum: Array, min_power: float, lowest: Array, peaks: Array, count: int) -> int:
    """Update the minimum `lowest` with a spectrum, and return the number of `peaks` in it.

    A `count` of 0 starts a new search of all bins. Otherwise only the first `count` peaks are
    tested again, and the survivors are kept.
    """
    values, kept, index_mask = spectrum.view(np.float64), 0, len(lowest) - 1
    if count == 0:
        lowest[:] = np.inf
    for n in range(len(lowest)):
        power = values[2 * n] ** 2 + values[2 * n + 1] ** 2
        lowest[n] = power if power < lowest[n] else lowest[n]
    for n in range(count or len(lowest)):
        at = peaks[n] if count else n
        if count:  # a tone between two bins may peak in either
            higher = (at + (1 if lowest[(at + 1) & index_mask] > lowest[at] else -1)) & index_mask
            at = higher if lowest[higher] > lowest[at] else at
        if lowest[at] > min_power and is_peak(lowest, at):
            peaks[kept] = at
            kept += 1
    return kept


class CarrierSearch:
    """Finds tones in snapshots of `length` samples. The caller fills `snapshot` with raw bytes."""

    def __init__(self, length: int, sample_format: SampleFormat, min_power: float) -> None:
        self.length, self.bin_rad = length, 2 * np.pi / length
        self.snapshot = np.zeros(length * sample_format.sample_bytes, np.uint8)
        self._format, self._min_power = int(sample_format), min_power
        # A Hann window, scaled so that a tone's bin holds the tone's amplitude.
        self._window = np.hanning(length + 1)[:-1] * (2 / length)
        self._iq, self._lowest = np.zeros((2, length), np.float32), np.zeros(length)
        self._spectrum, self._peaks = np.zeros(length, complex), np.zeros(length, np.int64)
        self._count = self._spectra = 0

    def spectrum(self) -> Array:
        """Return the snapshot's spectrum, in an array that the next call reuses."""
        apply_window(self.snapshot, self._format, self._window, self._iq, self._spectrum)
        return np.fft.fft(self._spectrum, out=self._spectrum)

    def add(self, spectrum: Array) -> list[Tone] | None:
        """Add a spectrum. Return the tones, strongest first, or None until enough are added."""
        self._count = keep_peaks(spectrum, self._min_power, self._lowest, self._peaks, self._count)
        self._spectra += 1
        if self._count and self._spectra < SPECTRA:
            return None
        tones = sorted(map(self._tone, self._peaks[: self._count].tolist()), reverse=True)
        self.restart()
        return tones

    def restart(self) -> None:
        self._count = self._spectra = 0

    def _tone(self, at: int) -> Tone:
        """Return the tone at a peak, with its frequency interpolated for a Hann window."""
        below, peak, above = np.sqrt(self._lowest.take([at - 1, at, at + 1], mode="wrap")).tolist()
        between = 2 * (above - below) / (below + 2 * peak + above)
        return Tone(peak**2, (at + between) * self.bin_rad)
