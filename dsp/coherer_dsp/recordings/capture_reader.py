"""Join a dataset's captures into one stream.

file     [header][─ capture 0 ─][header][─ capture 1 ─][trailer]
stream           [─ capture 0 ─][─ capture 1 ─]
"""

import bisect
import io
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_view import FileView

CHUNK = 1 << 16  # samples that are converted together


def _converted(values: Array, sample_format: SampleFormat) -> Array:
    """Full scale stays full scale."""
    if values.dtype.kind == "u" and values.itemsize > 1:
        values = values.astype(np.int64) - 2 ** (8 * values.itemsize - 1)
    if values.dtype.kind == "i" and sample_format is SampleFormat.CF32:
        values = values / 2**31
    with np.errstate(over="ignore", invalid="ignore"):  # what is not finite is reported later
        return values.astype(sample_format.dtype, copy=False)


class CaptureReader(FileView):
    """`dtype` is the NumPy type of I and of Q in the file."""

    def __init__(
        self, path: str, captures: Sequence[Capture], dtype: str, sample_format: SampleFormat
    ) -> None:
        self._captures, self._dtype, self._format = captures, np.dtype(dtype), sample_format
        self._firsts = list(itertools.accumulate((c.samples for c in captures), initial=0))
        self._sample = 0
        super().__init__(io.FileIO(path))

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = self._format.sample_bytes
        self._sample = offset // size + (0, self._sample, self._firsts[-1])[whence]
        return self._sample * size

    def readinto(self, buffer: Any, /) -> int:
        if self._sample >= self._firsts[-1]:
            return 0
        n, stored = bisect.bisect(self._firsts, self._sample) - 1, 2 * self._dtype.itemsize
        capture, first = self._captures[n], self._sample - self._firsts[n]
        count = min(len(buffer) // self._format.sample_bytes, capture.samples - first, CHUNK)
        data = np.empty(count * stored, np.uint8)
        count = os.preadv(self._file.fileno(), [data.data], capture.offset + first * stored)
        count //= stored
        raw = _converted(data[: count * stored].view(self._dtype), self._format).view(np.uint8)
        if capture.shift:
            turns = capture.shift * (first + np.arange(count)) % 1
            mixed = complex_samples(raw, self._format) * np.exp(2j * np.pi * turns)
            raw = quantise(mixed.astype(np.complex64), self._format).view(np.uint8)
        memoryview(buffer)[: len(raw)] = raw.data
        self._sample += count
        return len(raw)
