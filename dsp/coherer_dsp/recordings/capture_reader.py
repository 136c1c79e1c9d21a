"""Join a recording's captures, from one file or several, into one stream.

file     [header][─ capture 0 ─][header][─ capture 1 ─][trailer]
stream           [─ capture 0 ─][─ capture 1 ─]
"""

import bisect
import contextlib
import io
import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from coherer_core.errors import InputError
from coherer_core.frames.samples import complex_samples, quantise
from coherer_core.frames.signal import SampleFormat
from coherer_core.kernels import Array
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_view import FileView

CHUNK_SAMPLES = 1 << 16  # converting more at once would need more memory
# This many files are opened at once, so that a node that is still recording cannot delete them.
MAX_OPEN_FILES = 32


def _converted(values: Array, sample_format: SampleFormat) -> Array:
    """Convert a file's values to a sample format, so that full scale stays full scale."""
    if values.dtype.kind == "u" and values.itemsize > 1:
        values = values.astype(np.int64) - 2 ** (8 * values.itemsize - 1)
    if values.dtype.kind == "i" and sample_format is SampleFormat.CF32:
        values = values / 2**31
    with np.errstate(over="ignore", invalid="ignore"):  # `BlockReader` warns of NaN and infinity
        return values.astype(sample_format.dtype, copy=False)


class CaptureReader(FileView):
    """Reads captures as one stream of samples. `dtype` is the file's NumPy type of I and Q."""

    def __init__(
        self, path: str, captures: Sequence[Capture], dtype: str, sample_format: SampleFormat
    ) -> None:
        self._captures, self._dtype, self._format = captures, np.dtype(dtype), sample_format
        self._first_samples = list(itertools.accumulate((c.samples for c in captures), initial=0))
        self._sample = 0
        self._open_files: dict[str, io.FileIO] = {}
        super().__init__(io.FileIO(path))
        for capture in captures[:MAX_OPEN_FILES]:
            if capture.path:
                with contextlib.suppress(OSError):  # `_read` reports the error
                    self._open_files[capture.path] = io.FileIO(capture.path)

    def close(self) -> None:
        for file in self._open_files.values():
            file.close()
        super().close()

    def _read(self, path: str, data: Array, offset: int) -> int:
        """Read from a capture's file, whose path is empty if it is the recording's only file."""
        if file := self._open_files.get(path) if path else self._file:
            return os.preadv(file.fileno(), [data.data], offset)
        try:
            with io.FileIO(path) as file:
                return os.preadv(file.fileno(), [data.data], offset)
        except OSError as error:
            raise InputError(
                f"cannot read {path}: {error.strerror}; "
                "if a node is still recording there, copy the folder first"
            ) from None

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        size = self._format.sample_bytes
        self._sample = offset // size + (0, self._sample, self._first_samples[-1])[whence]
        return self._sample * size

    def readinto(self, buffer: Any, /) -> int:
        if self._sample >= self._first_samples[-1]:
            return 0
        n = bisect.bisect(self._first_samples, self._sample) - 1
        stored_bytes = 2 * self._dtype.itemsize
        capture, first = self._captures[n], self._sample - self._first_samples[n]
        count = min(
            len(buffer) // self._format.sample_bytes, capture.samples - first, CHUNK_SAMPLES
        )
        data = np.empty(count * stored_bytes, np.uint8)
        count = (
            self._read(capture.path, data, capture.offset + first * stored_bytes) // stored_bytes
        )
        raw = _converted(data[: count * stored_bytes].view(self._dtype), self._format).view(
            np.uint8
        )
        if capture.shift_cycles or capture.gain != 1:
            turns = capture.shift_cycles * (first + np.arange(count)) % 1
            mixed = complex_samples(raw, self._format) * capture.gain * np.exp(2j * np.pi * turns)
            raw = quantise(mixed.astype(np.complex64), self._format).view(np.uint8)
        memoryview(buffer)[: len(raw)] = raw.data
        self._sample += count
        return len(raw)
