"""Channeliser: a polyphase resampler that extracts both channels from any rate, in one pass.

With x the samples, h the low-pass filter and w the channels' distance from the centre,

    C = sum of x h cos(w t),  S = sum of x h sin(w t),  A = (C + jS) e^jwt,  B = (C - jS) e^-jwt

so the two channels share their sums, and nothing is mixed at the radio's rate. A kernel applies
the filter, since scipy's resamplers need a rational ratio and share no sums. The filter is a
windowed sinc from NumPy, since scipy.signal takes a second to load.
"""

import math

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel
from coherer_dsp.ais import RATE_HZ
from coherer_dsp.blocks import Block, Geometry
from coherer_dsp.frontend.frequency_shift import FrequencyShifter

CHANNEL_HZ = 25e3  # each channel's distance from 162 MHz
OSCILLATOR_PERIOD = 192  # e^jwt repeats after this many output samples
# The filter is long enough to pass 13 kHz, which holds the signal and 50 ppm of tuning error, and
# to attenuate that band's aliases by 50 dB.
FILTER_S = 220e-6
KAISER_BETA = 4.5  # gives a stop band of 50 dB
PHASES_PER_SAMPLE = 128  # for each output sample, which puts timing errors 40 dB down
CHUNK_SAMPLES = 32768  # this many input samples stay in the processor's cache together


def filter_bank(rate_hz: float, shift_hz: float) -> Array:
    """Return the polyphase taps, indexed by [phase, cosine or sine, sample].

    Each phase's taps are centred that fraction of a sample after the middle sample.
    """
    count = 32 * math.ceil(FILTER_S * rate_hz / 32)  # whole iterations of the vector loop
    phases = 2 ** max(math.ceil(math.log2(PHASES_PER_SAMPLE * RATE_HZ / rate_hz)), 0)
    inputs_from_centre = np.arange(count * phases + 1) / phases - count // 2
    prototype = np.sinc(min(RATE_HZ, rate_hz) / rate_hz * inputs_from_centre)
    prototype *= np.kaiser(len(prototype), KAISER_BETA)
    index = (np.arange(count) + 1) * phases - np.arange(phases + 1)[:, None]
    taps = prototype[index] / prototype[index].sum(axis=1, keepdims=True)
    angle = 2 * np.pi * shift_hz / rate_hz * inputs_from_centre[index]
    return np.stack([taps * np.cos(angle), taps * np.sin(angle)], axis=1).astype(np.float32)


@kernel
def channelise(
    i: Array,
    q: Array,
    start: float,
    step: float,
    bank: Array,
    oscillator: Array,
    a: Array,
    b: Array,
) -> None:
    """Fill channels `a` and `b`. The first output's taps begin at input position `start`.

    For audio the `oscillator` is empty, and `a` and `b` are the resampled left and right.
    """
    count = bank.shape[2]
    for m in range(len(a)):
        at = start + m * step
        first = int(at)
        taps = bank[int((at - first) * (len(bank) - 1) + 0.5)]
        cosine, sine, x, y = taps[0], taps[1], i[first:], q[first:]
        ic = qc = si = sq = np.float32(0)
        for n in range(count):
            ic += x[n] * cosine[n]
            qc += y[n] * cosine[n]
            si += x[n] * sine[n]
            sq += y[n] * sine[n]
        if len(oscillator):
            a[m] = complex(ic - sq, qc + si) * oscillator[m]
            b[m] = complex(ic + sq, qc - si) * oscillator[m].conjugate()
        else:
            a[m], b[m] = ic, qc


@kernel
def channelise_chunks(
    raw: Array, sample_format: int, samples: int, mirrored: bool, starts: Array, first: int,
    chunk_outputs: int, step: float, bank: Array, oscillator: Array, iq: Array, out: Array,
) -> None:  # fmt: skip
    """Fill `out` from output `first` on, with a chunk for each input position in `starts`.

    `raw` holds this many `samples`, and `iq` is scratch for a chunk.
    """
    for n in range(len(starts)):
        at, done = int(starts[n]), n * chunk_outputs
        i, q = iq[0, : samples - at], iq[1, : samples - at]
        unpack_samples(raw, sample_format, at, i, q)
        if mirrored:
            i, q = q, i
        a, b = out[0, done : done + chunk_outputs], out[1, done : done + chunk_outputs]
        phases = oscillator[(first + done) % OSCILLATOR_PERIOD :]
        channelise(i, q, starts[n] - at, step, bank, phases, a, b)


class Channeliser:
    """Extracts both channels. Output m lies at m / RATE_HZ seconds, wherever blocks are cut."""

    def __init__(self, signal: Signal) -> None:
        self._signal, self._step = signal, signal.rate_hz / RATE_HZ
        self._shifter = FrequencyShifter(signal) if signal.offset_hz else None
        self._bank = filter_bank(signal.rate_hz, 0 if signal.audio else CHANNEL_HZ)
        taps = self._bank.shape[2]
        self.geometry = Geometry(1, taps // 2 - 1, taps // 2 + 2)
        self._chunk_outputs = max(int(CHUNK_SAMPLES / self._step), 32)
        self._chunk_inputs = math.ceil(self._chunk_outputs * self._step) + taps + 2
        count = 0 if signal.audio else OSCILLATOR_PERIOD + self._chunk_outputs
        oscillator = np.exp(2j * np.pi * CHANNEL_HZ / RATE_HZ * np.arange(count))
        self._oscillator = oscillator.astype(np.complex64)

    def index(self, sample: int) -> int:
        """Return the index of the first output at or after an input sample."""
        return math.ceil(sample / self._step)

    def filter(self, block: Block) -> Array:
        """Return a row of the block's outputs for each channel. Any thread may call this method."""
        raw = self._shifter.shift(block) if self._shifter else block.raw
        sample_format, first = self._signal.sample_format, self.index(block.first_sample)
        out = np.empty((2, self.index(block.first_sample + block.count) - first), np.complex64)
        outputs = np.arange(first, first + out.shape[1], self._chunk_outputs)
        starts = np.maximum(outputs * self._step - block.first_sample, 0)
        channelise_chunks(
            raw, int(sample_format), len(raw) // sample_format.sample_bytes,
            self._signal.mirrored, starts, first, self._chunk_outputs, self._step, self._bank,
            self._oscillator, np.empty((2, self._chunk_inputs), np.float32), out,
        )  # fmt: skip
        return out
