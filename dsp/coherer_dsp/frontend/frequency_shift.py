"""Frequency shift: mix a signal that is off the centre frequency down to 0 Hz."""

import numpy as np

from coherer_core.frames.samples import unpack_samples
from coherer_core.frames.signal import Signal
from coherer_core.kernels import Array, kernel
from coherer_dsp.blocks import Block
from coherer_dsp.frontend.oscillator import mix, oscillate
from coherer_dsp.frontend.requantisation import pack_samples

CHUNK_SAMPLES = 1024  # this many samples stay in the processor's first-level cache together


@kernel
def shift_samples(
    raw: Array, sample_format: int, count: int, first_sample: int, cycles_per_sample: float,
    i: Array, q: Array, cosine: Array, sine: Array, dither: Array, out: Array,
) -> None:  # fmt: skip
    """Fill `out` with the shifted samples. `i`, `q`, `cosine` and `sine` are scratch for a chunk.

    Chunks lie on a grid that starts with the stream, so a sample is rounded the same way wherever
    blocks are cut.
    """
    for at in range(-(first_sample % CHUNK_SAMPLES), count, CHUNK_SAMPLES):
        begin, end = max(-at, 0), min(count - at, CHUNK_SAMPLES)
        unpack_samples(raw, sample_format, at + begin, i[begin:end], q[begin:end])
        cycles = cycles_per_sample * (first_sample + at) % 1.0
        oscillate(2 * np.pi * cycles, 2 * np.pi * cycles_per_sample, cosine, sine)
        mix(cosine, sine, i, q)
        pack_samples(i[begin:end], q[begin:end], dither, sample_format, at + begin, out)


class FrequencyShifter:
    """Shifts blocks to 0 Hz, and requantises them to their own format so that frames stay small."""

    def __init__(self, signal: Signal) -> None:
        self._format = signal.sample_format
        self._cycles_per_sample = signal.offset_hz / signal.rate_hz * (1 if signal.mirrored else -1)
        self._round_to_nearest = np.full(2 * CHUNK_SAMPLES, 0.5, np.float32)

    def shift(self, block: Block) -> Array:
        """Return the block's shifted bytes. Several threads may call this method at once."""
        i, q, cosine, sine = np.zeros((4, CHUNK_SAMPLES), np.float32)
        out, count = np.empty_like(block.raw), len(block.raw) // self._format.sample_bytes
        shift_samples(
            block.raw, int(self._format), count, block.first_sample, self._cycles_per_sample,
            i, q, cosine, sine, self._round_to_nearest, out,
        )  # fmt: skip
        return out
