"""Describe a recording: where its samples lie, their format, and how to open them."""

import io
import os
import stat
import sys
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_view import FileView
from coherer_dsp.recordings.mono import MonoPipe

STANDARD_INPUT = "-"
FORMATS = {sample_format.name.lower(): sample_format for sample_format in SampleFormat}


class FileSlice(FileView):
    """Reads the range of a file's bytes that holds the samples."""

    def __init__(self, path: str, offset: int, size: int) -> None:
        self._offset, self._size, self._at = offset, size, 0
        super().__init__(io.FileIO(path))

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any, /) -> int:
        wanted = memoryview(buffer)[: max(self._size - self._at, 0)]
        got = os.preadv(self._file.fileno(), [wanted], self._offset + self._at)
        self._at += got
        return got


@dataclass(frozen=True)
class Coding:
    """The encoding of samples that need conversion, as soundfile names it."""

    container: str  # RAW, FLAC or OGG
    subtype: str
    channels: int


class Segment(NamedTuple):
    """A run of samples with no break in time."""

    samples: int
    pause_samples: int  # the length of the break before this segment, in samples
    start_ns: int


@dataclass(frozen=True)
class Recording:
    """Everything that is known about a recording. `open` reads it as plain samples."""

    path: str  # the file that holds the samples, or "-"
    sample_format: SampleFormat
    rate_hz: float | None = None
    centre_hz: float | None = None
    start_ns: int = 0  # the Unix time of the first sample, or 0 if that is not known
    size: int | None = None  # how many bytes `open` gives, or None for a pipe
    byte_range: tuple[int, int] | None = None  # the samples' offset and size in a larger file
    coding: Coding | None = None
    named_centre_hz: float | None = None  # the centre that the file's name suggests
    channels: int | None = None  # set only for sound
    captures: tuple[Capture, ...] = ()  # empty if the file is one plain run of samples
    stored_dtype: str = ""  # the NumPy type of the captures' I and Q in the file
    segments: tuple[Segment, ...] = ()  # the timing of the samples, which `timeline` fills in

    def _as_iq(self, pipe: io.RawIOBase) -> io.RawIOBase:
        return MonoPipe(pipe) if self.channels == 1 else pipe

    def as_audio(self) -> "Recording":
        """Return the recording as audio. A file with no header is one channel of 16 bits."""
        if self.channels:
            return self
        mono = replace(self, sample_format=SampleFormat.CS16, channels=1)
        if self.size is None:
            return mono
        return replace(mono, size=self.size // 2 * 4, coding=Coding("RAW", "PCM_16", 1))

    def open(self) -> io.RawIOBase:
        if self.path == STANDARD_INPUT:
            return self._as_iq(io.FileIO(sys.stdin.fileno(), closefd=False))
        if self.captures:
            from coherer_dsp.recordings.capture_reader import CaptureReader  # it loads Numba

            return CaptureReader(self.path, self.captures, self.stored_dtype, self.sample_format)
        file = FileSlice(self.path, *self.byte_range) if self.byte_range else io.FileIO(self.path)
        if self.coding is None:
            return self._as_iq(file)
        from coherer_dsp.recordings.conversion import ConvertingReader  # soundfile is slow to load

        return ConvertingReader(file, self.sample_format, **asdict(self.coding))


def size_of(path: Path) -> int | None:
    """Return a file's size, or None for a pipe. Raise InputError if it cannot be read."""
    try:
        status = path.stat()
        if not stat.S_ISFIFO(status.st_mode):  # opening a named pipe would use up its writer
            path.open("rb").close()
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name a recording in it") from None
    except OSError as error:
        fix = "check its permissions" if isinstance(error, PermissionError) else "check the path"
        raise InputError(f"cannot read {path}: {error.strerror}; {fix}") from None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def unix_ns(start: datetime) -> int:
    """Return a time in Unix nanoseconds. A time with no zone is taken as UTC."""
    if not 1970 <= start.year < 2200:
        raise ValueError(f"the recording cannot have started in the year {start.year}")
    since = start.replace(tzinfo=start.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return 1000 * (since // timedelta(microseconds=1))
