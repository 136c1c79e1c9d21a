"""Search spectra for tones that may be steady carriers. A DC offset is a carrier at 0 Hz.

A tone is a narrow peak in the lowest power that each bin has had in a few spectra in a row. The
minimum leaves out a burst that is in only some of them, and uncovers a carrier beneath it.
"""

from typing import NamedTuple

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array, kernel

SPECTRA = 3  # in a row that must show a tone
NEAR, FAR = 3, 10  # a peak is compared with the bins this far from it, past the window's main lobe
PEAK_RATIO = 10.0  # over most of those. Less finds weaker tones, and asks for more spectra in noise
MAX_RIVALS = 4  # of those bins may be higher, so that two carriers do not hide each other


class Tone(NamedTuple):
    power: float
    step_rad: float  # from one sample to the next


@kernel
def apply_window(raw: Array, sample_format: int, window: Array, iq: Array, out: Array) -> None:
    i, q, values = iq[0], iq[1], out.view(np.float64)
    unpack_samples(raw, sample_format, 0, i, q)
    for n in range(len(window)):
        values[2 * n], values[2 * n + 1] = i[n] * window[n], q[n] * window[n]


@kernel
def is_peak(power: Array, at: int) -> bool:
    last = len(power) - 1  # a mask, since the length is a power of two
    limit, rivals = power[at] / PEAK_RATIO, 0
    for distance in range(NEAR, FAR + 1):
        rivals += (power[(at - distance) & last] > limit) + (power[(at + distance) & last] > limit)
        if rivals > MAX_RIVALS:
            return False
    return bool(power[(at - 1) & last] < power[at] >= power[(at + 1) & last])


@kernel
def keep_peaks(spectrum: Array, min_power: float, lowest: Array, peaks: Array, count: int) -> int:
    """Take a spectrum into `lowest`, and keep those of `count` `peaks` that remain, or count anew.

    A `count` of 0 starts a search. Returns the number of peaks.
    """
    values, kept, last = spectrum.view(np.float64), 0, len(lowest) - 1
    if count == 0:
        lowest[:] = np.inf
    for n in range(len(lowest)):
        power = values[2 * n] ** 2 + values[2 * n + 1] ** 2
        lowest[n] = power if power < lowest[n] else lowest[n]
    for n in range(count or len(lowest)):
        at = peaks[n] if count else n
        if count:  # a tone between two bins may peak in either
            higher = (at + (1 if lowest[(at + 1) & last] > lowest[at] else -1)) & last
            at = higher if lowest[higher] > lowest[at] else at
        if lowest[at] > min_power and is_peak(lowest, at):
            peaks[kept] = at
            kept += 1
    return kept


class CarrierSearch:
    def __init__(self, length: int, sample_format: SampleFormat, min_power: float) -> None:
        self.length, self.bin_rad = length, 2 * np.pi / length
        self.snapshot = np.zeros(length * sample_format.sample_bytes, np.uint8)  # to be filled
        self._format, self._min_power = int(sample_format), min_power
        # Hann's, scaled so that a tone's bin holds its amplitude.
        self._window = np.hanning(length + 1)[:-1] * (2 / length)
        self._iq, self._lowest = np.zeros((2, length), np.float32), np.zeros(length)
        self._spectrum, self._peaks = np.zeros(length, complex), np.zeros(length, np.int64)
        self._count = self._spectra = 0

    def spectrum(self) -> Array:
        """The snapshot's, valid until the next call."""
        apply_window(self.snapshot, self._format, self._window, self._iq, self._spectrum)
        return np.fft.fft(self._spectrum, out=self._spectrum)

    def add(self, spectrum: Array) -> list[Tone] | None:
        """Return the tones, strongest first, or None if it takes the next spectrum to tell."""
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
        """Interpolate between the bins, by the ratios that a Hann window gives them."""
        below, peak, above = np.sqrt(self._lowest.take([at - 1, at, at + 1], mode="wrap")).tolist()
        between = 2 * (above - below) / (below + 2 * peak + above)
        return Tone(peak**2, (at + between) * self.bin_rad)
