"""Frequency shift: mix a signal that is off the centre frequency down to 0 Hz."""

import numpy as np

from coherer_dsp.blocks import Block
from coherer_queues.frames.samples import quantise, unpack_samples
from coherer_queues.frames.signal import Signal
from coherer_queues.kernels import Array

CHUNK = 1 << 14  # samples that stay in the processor's cache together


class FrequencyShifter:
    """The output is requantised to the input's format, so that frames do not grow."""

    def __init__(self, signal: Signal) -> None:
        self._format = signal.sample_format
        self._cycles_per_sample = signal.offset_hz / signal.rate_hz * (1 if signal.mirrored else -1)
        self._oscillator = np.exp(2j * np.pi * self._cycles_per_sample * np.arange(CHUNK)).astype(
            np.complex64
        )

    def shift(self, block: Block) -> Array:
        size, raw = self._format.sample_bytes, np.empty_like(block.raw)
        for at in range(0, len(raw) // size, CHUNK):
            count = min(CHUNK, len(raw) // size - at)
            i, q = np.empty((2, count), np.float32)
            unpack_samples(block.raw, int(self._format), at, i, q)
            start = np.exp(2j * np.pi * (self._cycles_per_sample * (block.first_sample + at) % 1))
            mixed = (i + np.complex64(1j) * q) * self._oscillator[:count] * np.complex64(start)
            raw[at * size : (at + count) * size] = quantise(mixed, self._format).view(np.uint8)
        return raw
