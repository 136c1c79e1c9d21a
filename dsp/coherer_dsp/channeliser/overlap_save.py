"""An overlap-save channeliser: one FFT of the band, and a small inverse FFT for each channel.

    window   [─ margin ─][──────── hop ────────][─ margin ─]

The margins take the filter's wrap-around, and are thrown away. Hops lie on a grid that starts with
the stream, and are placed in exact fractions. So output sample m lies m / rate seconds into the
stream, wherever blocks are cut and however long it runs.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from fractions import Fraction

import numpy as np
from scipy import fft

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array
from coherer_dsp.blocks import Block
from coherer_dsp.channeliser.chirp_z import ChirpZ

# The filter falls to 0 over this share of the lower rate. Less keeps more, and needs longer FFTs.
TRANSITION = 1 / 24
MARGIN_CYCLES = 8 / 3  # of the transition's width, after which the filter's tail is 60 dB down
WINDOW_MARGINS = 16  # more wastes less on margins, and adds delay
MAX_DENOMINATOR = 640  # of the rates' ratio, for a plain inverse FFT. 11,025 Hz needs this much.
GROUP_SAMPLES = 1 << 16  # that are transformed in one call, and stay in the processor's cache


def _taper(inside_hz: Array, width_hz: float) -> Array:
    """A raised cosine, from 0 at a band's edge to 1 at `width_hz` inside it."""
    return np.asarray(np.sin(np.pi / 2 * np.clip(inside_hz / width_hz, 0, 1)) ** 2)


def _phasors(turns: Array) -> Array:
    return np.asarray(np.exp(2j * np.pi * turns), np.complex64)


class Channeliser:
    """Gives a row of samples at `rate_hz` for each of `centres_hz`. Of audio it reads only I."""

    def __init__(
        self,
        signal: Signal,
        centres_hz: Sequence[float],
        rate_hz: float,
        executor: Executor | None = None,
    ) -> None:
        self._signal, self._channels, self._rate_hz = signal, len(centres_hz), rate_hz
        self._map = executor.map if executor else map
        self._step = step = Fraction(signal.rate_hz) / Fraction(rate_hz)
        self._planes = np.zeros((2, 0), np.float32)  # I and Q, from the next window's start
        self._next = self._first = self._end = 0  # the next hop; the stream's bounds, in outputs
        self._running = False
        self._is_copy = step == 1 and not any(centres_hz)
        if self._is_copy:
            return

        width_hz = TRANSITION * min(rate_hz, signal.rate_hz)
        margin = math.ceil(MARGIN_CYCLES * rate_hz / width_hz)
        self._chirp_z: ChirpZ | None = None
        if step.denominator <= MAX_DENOMINATOR:
            periods = fft.next_fast_len(math.ceil(WINDOW_MARGINS * margin / step.denominator))
            self._size, bins = periods * step.numerator, periods * step.denominator
            self._hop = bins - 2 * margin - math.ceil(1 / step)
        else:
            self._size = fft.next_fast_len(math.ceil(WINDOW_MARGINS * margin * step))
            bins = math.floor(self._size / step)
            self._hop = bins - 2 * margin - math.ceil(1 / step)
            self._chirp_z = ChirpZ(bins, self._hop, float(step / self._size))
        self._margin, self._width_hz = margin, width_hz
        self._k = np.arange(bins) - bins // 2
        if self._chirp_z is None:
            self._k = fft.ifftshift(self._k)
        self.tune(centres_hz)

    def tune(self, centres_hz: Sequence[float]) -> None:
        """From the next output on. A channel whose centre stays the same is not disturbed."""
        signal, rate_hz, width_hz, bins = self._signal, self._rate_hz, self._width_hz, len(self._k)
        bin_hz, centres = signal.rate_hz / self._size, np.array(centres_hz, float)[:, None]
        self._channels = len(centres_hz)
        self._nearest = np.rint(centres / bin_hz)
        chosen = self._nearest + self._k
        self._bins = (chosen % self._size).astype(np.intp)
        gains = _taper((bins // 2 - abs(self._k)) * bin_hz, width_hz) / self._size
        gains = gains * _taper(signal.rate_hz / 2 - abs(chosen) * bin_hz, width_hz)
        self._gains = gains.astype(np.float32)
        left_hz = centres - self._nearest * bin_hz
        self._fine_tuning = _phasors(-left_hz / rate_hz * np.arange(self._hop))
        # In 64-bit fractions of a turn, whose products wrap as a phase does.
        turns = (Fraction(hz) * self._hop / Fraction(rate_hz) % 1 for hz in centres_hz)
        self._hop_phases = np.array([int(each * 2**64) for each in turns], np.uint64)

    def index(self, sample: int) -> int:
        """The index of the first output at or after an input sample."""
        return math.ceil(sample / self._step)

    def push(self, block: Block) -> Array:
        """The outputs that the block completes. It has no overlap, and follows the last one."""
        if not self._running:
            self._resume(block.first_sample)
        held = self._planes.shape[1]
        planes = np.empty((2, held + block.count), np.float32)
        planes[:, :held] = self._planes
        i, q = planes[:, held:]
        if self._signal.mirrored and not self._signal.audio:
            i, q = q, i
        unpack_samples(block.raw, int(self._signal.sample_format), 0, i, q)
        if self._signal.audio:
            q[:] = 0
        if self._is_copy:
            copies = np.empty((self._channels, block.count), np.complex64)
            copies.real, copies.imag = planes
            return copies
        self._planes, self._end = planes, self.index(block.first_sample + block.count)
        return self._drain()

    def flush(self) -> Array:
        """The outputs up to the last sample. The next block may start anywhere."""
        running, self._running = self._running, False
        if self._is_copy or not running:
            return np.zeros((self._channels, 0), np.complex64)
        self._planes = np.pad(self._planes, ((0, 0), (0, self._size)))
        return self._drain()

    def _resume(self, sample: int) -> None:
        self._running = True
        if not self._is_copy:
            self._first = self.index(sample)
            self._next = self._first // self._hop
            self._planes = np.zeros((2, sample - self._window(self._next)[0]), np.float32)

    def _window(self, hop: int) -> tuple[int, float]:
        """The input sample that starts a hop's window, and how far past it the hop starts."""
        above, below = self._step.numerator, self._step.denominator
        start = (hop * self._hop - self._margin) * above // below
        return start, (hop * self._hop * above - start * below) / below

    def _drain(self) -> Array:
        origin, first_hop = self._window(self._next)[0], self._next
        starts, delays = [], []
        while True:
            start, delay = self._window(self._next)
            if start - origin + self._size > self._planes.shape[1]:
                break
            starts.append(start - origin)
            delays.append(delay)
            self._next += 1
        out = np.empty((self._channels, len(starts), self._hop), np.complex64)
        group = max(GROUP_SAMPLES // max(self._size, self._bins.size), 1)

        def fill(n: int) -> None:
            part = slice(n, n + group)
            out[:, part] = self._filter(first_hop + n, starts[part], delays[part]).swapaxes(0, 1)

        list(self._map(fill, range(0, len(starts), group)))
        self._planes = self._planes[:, start - origin :]
        first = first_hop * self._hop
        rows = out.reshape(self._channels, len(starts) * self._hop)
        if self._signal.audio:
            rows.imag = 0
        return rows[:, max(self._first - first, 0) : max(self._end - first, 0)]

    def _filter(self, first_hop: int, starts: list[int], delays: list[float]) -> Array:
        """The outputs by [hop, channel, sample]."""
        windows = np.empty((len(starts), self._size), np.complex64)
        for window, start in zip(windows, starts, strict=True):
            window.real, window.imag = self._planes[:, start : start + self._size]
        spectra = fft.fft(windows, overwrite_x=True).take(self._bins, axis=1)
        # A delay is a phase that grows with frequency. It brings each hop's start to index 0.
        shares = np.array(delays)[:, None, None] / self._size
        distinct, which = np.unique(shares, return_inverse=True)
        spectra *= _phasors(distinct[:, None, None] * self._k)[which.ravel()]
        spectra *= self._gains
        if self._chirp_z:
            outputs = self._chirp_z(spectra)
        else:
            outputs = fft.ifft(spectra, norm="forward", overwrite_x=True)[..., : self._hop]
        hops = np.arange(first_hop, first_hop + len(starts), dtype=np.uint64)
        mixer = (hops[:, None] * self._hop_phases)[..., None] / 2.0**64
        outputs *= _phasors(shares * self._nearest - mixer)
        outputs *= self._fine_tuning
        return np.asarray(outputs)
