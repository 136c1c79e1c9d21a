"""An overlap-save channeliser: one FFT of the band, and a small inverse FFT for each channel.

    window   [─ margin ─][──────── hop ────────][─ margin ─]

The margins absorb the filter's wrap-around, and are discarded. Hops lie on a grid that starts with
the stream, and their positions are exact fractions. So output sample m lies m / rate seconds into
the stream, wherever blocks are cut and however long the stream runs.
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
from coherer_dsp.channeliser.four_step import FourStepFft

# The filter's transition band is this share of the lower of the two rates. A narrower transition
# keeps more of the channel, and needs longer FFTs.
TRANSITION_SHARE = 1 / 24
MARGIN_CYCLES = 8 / 3  # the filter's tail is 60 dB down after this many periods of that width
WINDOW_MARGINS = 16  # a window's length in margins: a longer window wastes less, and adds delay
# A ratio of rates with a larger denominator uses the chirp z-transform in place of a plain inverse
# FFT. A rate of 11,025 Hz needs this much.
MAX_DENOMINATOR = 640
GROUP_SAMPLES = 1 << 16  # this many are transformed in one call, and stay in the processor's cache


def _taper(inside_hz: Array, width_hz: float) -> Array:
    """Return a raised cosine, which rises from 0 at a band's edge to 1 at `width_hz` inside."""
    return np.asarray(np.sin(np.pi / 2 * np.clip(inside_hz / width_hz, 0, 1)) ** 2)


def _phasors(turns: Array) -> Array:
    return np.asarray(np.exp(2j * np.pi * turns), np.complex64)


class Channeliser:
    """Produces a row of samples at `rate_hz` for each of `centres_hz`. Audio is read from I."""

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
        self._iq = np.zeros((2, 0), np.float32)  # I and Q, from the next window's start
        self._next_hop = 0
        self._first = self._end = 0  # the outputs that the samples since `_resume` cover
        self._running = False
        self._is_copy = step == 1 and not any(centres_hz)
        if self._is_copy:
            return

        width_hz = TRANSITION_SHARE * min(rate_hz, signal.rate_hz)
        margin = math.ceil(MARGIN_CYCLES * rate_hz / width_hz)
        self._chirp_z: ChirpZ | None = None
        if step.denominator <= MAX_DENOMINATOR:
            periods = fft.next_fast_len(math.ceil(WINDOW_MARGINS * margin / step.denominator))
            self._fft_size, bins = periods * step.numerator, periods * step.denominator
            self._hop = bins - 2 * margin - math.ceil(1 / step)
        else:
            self._fft_size = fft.next_fast_len(math.ceil(WINDOW_MARGINS * margin * step))
            bins = math.floor(self._fft_size / step)
            self._hop = bins - 2 * margin - math.ceil(1 / step)
            self._chirp_z = ChirpZ(bins, self._hop, float(step / self._fft_size))
        self._margin, self._width_hz, self._fft = margin, width_hz, FourStepFft(self._fft_size)
        self._bin_offsets = np.arange(bins) - bins // 2
        if self._chirp_z is None:
            self._bin_offsets = fft.ifftshift(self._bin_offsets)
        self.tune(centres_hz)

    def tune(self, centres_hz: Sequence[float]) -> None:
        """Change the centres from the next output on, without disturbing any that stay the same."""
        signal, rate_hz = self._signal, self._rate_hz
        width_hz, bins = self._width_hz, len(self._bin_offsets)
        bin_hz, centres = signal.rate_hz / self._fft_size, np.array(centres_hz, float)[:, None]
        self._channels = len(centres_hz)
        self._centre_bins = np.rint(centres / bin_hz)
        chosen = self._centre_bins + self._bin_offsets
        self._bins = self._fft.places((chosen % self._fft_size).astype(np.intp))
        gains = _taper((bins // 2 - abs(self._bin_offsets)) * bin_hz, width_hz) / self._fft_size
        gains = gains * _taper(signal.rate_hz / 2 - abs(chosen) * bin_hz, width_hz)
        self._gains = gains.astype(np.float32)
        residual_hz = centres - self._centre_bins * bin_hz
        self._fine_tuning = _phasors(-residual_hz / rate_hz * np.arange(self._hop))
        # Each hop's phase advance is a 64-bit fraction of a turn, so overflow wraps as phase does.
        turns = (Fraction(hz) * self._hop / Fraction(rate_hz) % 1 for hz in centres_hz)
        self._hop_phases = np.array([int(each * 2**64) for each in turns], np.uint64)

    def index(self, sample: int) -> int:
        """Return the index of the first output at or after an input sample."""
        return math.ceil(sample / self._step)

    def push(self, block: Block) -> Array:
        """Return the outputs that a block completes. Blocks are consecutive, with no overlap."""
        if not self._running:
            self._resume(block.first_sample)
        held = self._iq.shape[1]
        iq = np.empty((2, held + block.count), np.float32)
        iq[:, :held] = self._iq
        i, q = iq[:, held:]
        if self._signal.mirrored and not self._signal.audio:
            i, q = q, i
        unpack_samples(block.raw, int(self._signal.sample_format), 0, i, q)
        if self._signal.audio:
            q[:] = 0
        if self._is_copy:
            copies = np.empty((self._channels, block.count), np.complex64)
            copies.real, copies.imag = iq
            return copies
        self._iq, self._end = iq, self.index(block.first_sample + block.count)
        return self._drain()

    def flush(self) -> Array:
        """Return the outputs up to the last sample. The next block may then start anywhere."""
        running, self._running = self._running, False
        if self._is_copy or not running:
            return np.zeros((self._channels, 0), np.complex64)
        self._iq = np.pad(self._iq, ((0, 0), (0, self._fft_size)))
        return self._drain()

    def _resume(self, sample: int) -> None:
        self._running = True
        if not self._is_copy:
            self._first = self.index(sample)
            self._next_hop = self._first // self._hop
            self._iq = np.zeros((2, sample - self._window(self._next_hop)[0]), np.float32)

    def _window(self, hop: int) -> tuple[int, float]:
        """Return the input sample that starts a hop's window, and the hop's delay after it."""
        numerator, denominator = self._step.numerator, self._step.denominator
        start = (hop * self._hop - self._margin) * numerator // denominator
        return start, (hop * self._hop * numerator - start * denominator) / denominator

    def _drain(self) -> Array:
        """Filter every window that is complete, and keep the input that later windows need."""
        origin, first_hop = self._window(self._next_hop)[0], self._next_hop
        starts, delays = [], []
        while True:
            start, delay = self._window(self._next_hop)
            if start - origin + self._fft_size > self._iq.shape[1]:
                break
            starts.append(start - origin)
            delays.append(delay)
            self._next_hop += 1
        out = np.empty((self._channels, len(starts), self._hop), np.complex64)
        group = max(GROUP_SAMPLES // max(self._fft_size, self._bins.size), 1)

        def fill(n: int) -> None:
            part = slice(n, n + group)
            out[:, part] = self._filter(first_hop + n, starts[part], delays[part]).swapaxes(0, 1)

        list(self._map(fill, range(0, len(starts), group)))
        self._iq = self._iq[:, start - origin :]
        first = first_hop * self._hop
        rows = out.reshape(self._channels, len(starts) * self._hop)
        if self._signal.audio:
            rows.imag = 0
        return rows[:, max(self._first - first, 0) : max(self._end - first, 0)]

    def _filter(self, first_hop: int, starts: list[int], delays: list[float]) -> Array:
        """Filter the windows at `starts`, and return the outputs by [hop, channel, sample]."""
        windows = np.empty((len(starts), self._fft_size), np.complex64)
        for window, start in zip(windows, starts, strict=True):
            window.real, window.imag = self._iq[:, start : start + self._fft_size]
        spectra = self._fft(windows).take(self._bins, axis=1)
        # A phase that grows with frequency is a shift in time, which moves each hop's start to 0.
        shares = np.array(delays)[:, None, None] / self._fft_size
        distinct, which = np.unique(shares, return_inverse=True)
        spectra *= _phasors(distinct[:, None, None] * self._bin_offsets)[which.ravel()]
        spectra *= self._gains
        if self._chirp_z:
            outputs = self._chirp_z(spectra)
        else:
            outputs = fft.ifft(spectra, norm="forward", overwrite_x=True)[..., : self._hop]
        hops = np.arange(first_hop, first_hop + len(starts), dtype=np.uint64)
        mixer = (hops[:, None] * self._hop_phases)[..., None] / 2.0**64
        outputs *= _phasors(shares * self._centre_bins - mixer)
        outputs *= self._fine_tuning
        return np.asarray(outputs)
