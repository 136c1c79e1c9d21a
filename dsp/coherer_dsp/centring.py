"""Bring a signal that lies away from its samples' centre to that centre."""

import numpy as np

from coherer_dsp.blocks import Block
from coherer_queues.batch import Signal
from coherer_queues.kernels import Array
from coherer_queues.samples import quantise, unpack_samples

PIECE = 1 << 14  # samples that stay in the processor's cache together


class Centring:
    """The samples keep their format, so frames stay as small as the radio's own."""

    def __init__(self, signal: Signal) -> None:
        self._format = signal.sample_format
        self._turns = signal.offset_hz / signal.rate_hz * (1 if signal.mirrored else -1)
        self._phasors = np.exp(2j * np.pi * self._turns * np.arange(PIECE)).astype(np.complex64)

    def centred(self, block: Block) -> Array:
        size, raw = self._format.sample_bytes, np.empty_like(block.raw)
        for at in range(0, len(raw) // size, PIECE):
            count = min(PIECE, len(raw) // size - at)
            i, q = np.empty((2, count), np.float32)
            unpack_samples(block.raw, int(self._format), at, i, q)
            start = np.exp(2j * np.pi * (self._turns * (block.first_sample + at) % 1))
            turned = (i + np.complex64(1j) * q) * self._phasors[:count] * np.complex64(start)
            raw[at * size : (at + count) * size] = quantise(turned, self._format).view(np.uint8)
        return raw
