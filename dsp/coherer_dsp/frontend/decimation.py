"""Decimation: keep the band around the signal, at a whole fraction of the sample rate.

The low-pass filter is moved to the signal's frequency, so only its outputs are mixed down to 0 Hz.
The filter is a windowed sinc from NumPy, so that a node need not load scipy.signal.
"""

import cmath
import math

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel
from coherer_dsp.blocks import Block, Geometry

CUTOFF = 0.45  # of the new rate, on each side, as in a radio's own filter
# With this many taps for each output and this window, aliases within 0.375 of the new rate from
# the signal are 55 dB down.
TAPS_PER_OUTPUT, KAISER_BETA = 11, 5.2
VECTOR_TAPS = 32  # the taps fill whole iterations of the vector loop
CHUNK_OUTPUTS = 256  # the inputs of this many outputs stay in the processor's cache together


@kernel
def decimate(
    raw: Array, sample_format: int, start: int, first_output: int, factor: int, cycles: float,
    taps: Array, oscillator: Array, iq: Array, out: Array,
) -> None:  # fmt: skip
    """Fill `out`, whose first taps begin at sample `start`. `iq` is scratch for a chunk.

    `cycles` is the shift for each output. Chunks lie on a grid that starts with the stream, so an
    output is rounded the same way wherever blocks are cut.
    """
    cosine, sine, count = taps[0], taps[1], taps.shape[1]
    for at in range(-(first_output % CHUNK_OUTPUTS), len(out), CHUNK_OUTPUTS):
        begin, end = max(-at, 0), min(len(out) - at, CHUNK_OUTPUTS)
        inputs = (end - begin - 1) * factor + count
        i, q = iq[0, :inputs], iq[1, :inputs]
        unpack_samples(raw, sample_format, start + (at + begin) * factor, i, q)
        phasor = np.complex64(cmath.exp(2j * math.pi * (cycles * (first_output + at) % 1.0)))
        for m in range(begin, end):
            x, y = i[(m - begin) * factor :], q[(m - begin) * factor :]
            real = imag = np.float32(0)
            for n in range(count):
                real += x[n] * cosine[n] - y[n] * sine[n]
                imag += x[n] * sine[n] + y[n] * cosine[n]
            out[at + m] = complex(real, imag) * oscillator[m] * phasor


class Decimator:
    """Turns blocks into blocks of cf32 with the signal at 0 Hz.

    Output m has the time of input m * `factor`.

    `wanted` is the geometry of the new blocks, and `geometry` is the geometry that they need.
    """

    def __init__(self, signal: Signal, factor: int, wanted: Geometry) -> None:
        self._format, self._factor, self._wanted = signal.sample_format, factor, wanted
        count = VECTOR_TAPS * math.ceil(TAPS_PER_OUTPUT * factor / VECTOR_TAPS)
        at = np.arange(count) - count // 2
        taps = np.sinc(2 * CUTOFF * at / factor) * np.kaiser(count + 1, KAISER_BETA)[:count]
        cycles = signal.offset_hz / signal.rate_hz * (1 if signal.mirrored else -1)
        taps = taps / taps.sum() * np.exp(2j * np.pi * cycles * at)
        self._taps, self._cycles = np.array([taps.real, taps.imag], np.float32), cycles * factor
        self._oscillator = np.exp(2j * np.pi * self._cycles * np.arange(CHUNK_OUTPUTS)).astype("c8")
        self._iq = np.zeros((2, CHUNK_OUTPUTS * factor + count), np.float32)
        self.geometry = Geometry(
            wanted.stride * factor, wanted.before * factor + count // 2,
            wanted.after * factor + count // 2,
        )  # fmt: skip

    def decimate(self, block: Block) -> Block:
        factor, wanted = self._factor, self._wanted
        first, stop = (
            -(-n // factor) for n in (block.first_sample, block.first_sample + block.count)
        )
        strides = math.ceil((stop - first) / wanted.stride)
        out = np.empty(wanted.before + strides * wanted.stride + wanted.after, np.complex64)
        decimate(
            block.raw, int(self._format), first * factor - block.first_sample,
            first - wanted.before, factor, self._cycles, self._taps, self._oscillator, self._iq,
            out,
        )  # fmt: skip
        return Block(out.view(np.uint8), first, stop - first)
