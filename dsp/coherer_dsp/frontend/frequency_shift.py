"""Frequency shift: mix a signal that is off the centre frequency down to 0 Hz."""

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel
from coherer_dsp.blocks import Block
from coherer_dsp.frontend.oscillator import mix, oscillate
from coherer_dsp.frontend.requantisation import pack_samples

CHUNK = 1024  # samples that stay in the processor's first cache together


@kernel
def shift_samples(
    raw: Array, sample_format: int, count: int, first_sample: int, cycles_per_sample: float,
    work: Array, dither: Array, out: Array,
) -> None:  # fmt: skip
    """Chunks lie on a grid that starts with the stream, so no cut changes a sample's rounding."""
    i, q, cosine, sine = work[0], work[1], work[2], work[3]
    for at in range(-(first_sample % CHUNK), count, CHUNK):
        begin, end = max(-at, 0), min(count - at, CHUNK)
        unpack_samples(raw, sample_format, at + begin, i[begin:end], q[begin:end])
        cycles = cycles_per_sample * (first_sample + at) % 1.0
        oscillate(2 * np.pi * cycles, 2 * np.pi * cycles_per_sample, cosine, sine)
        mix(cosine, sine, i, q)
        pack_samples(i[begin:end], q[begin:end], dither, sample_format, at + begin, out)


class FrequencyShifter:
    """The output is requantised to the input's format, so that frames do not grow."""

    def __init__(self, signal: Signal) -> None:
        self._format = signal.sample_format
        self._cycles_per_sample = signal.offset_hz / signal.rate_hz * (1 if signal.mirrored else -1)
        self._work = np.zeros((4, CHUNK), np.float32)
        self._nearest = np.full(2 * CHUNK, 0.5, np.float32)

    def shift(self, block: Block) -> Array:
        out, count = np.empty_like(block.raw), len(block.raw) // self._format.sample_bytes
        shift_samples(
            block.raw, int(self._format), count, block.first_sample, self._cycles_per_sample,
            self._work, self._nearest, out,
        )  # fmt: skip
        return out
