"""Describe a recording: where its samples lie, their format, and how to open them."""

import io
import stat
import sys
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_view import Slice
from coherer_dsp.recordings.mono import MonoPipe, OneChannel

STANDARD_INPUT = "-"
FORMATS = {sample_format.name.lower(): sample_format for sample_format in SampleFormat}


@dataclass(frozen=True)
class Coding:
    """The encoding of samples that need conversion, as soundfile names it."""

    container: str  # RAW if the samples have been found, and are not compressed
    subtype: str
    channels: int
    endian: str = "LITTLE"


class Segment(NamedTuple):
    """A run of samples with no break in time."""

    samples: int
    pause_samples: int  # the length of the break before this segment, in samples
    start_ns: int
    seamless: bool = False  # Only the clock has stepped, and no sample is missing before this one.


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
    is_zstd: bool = False  # The byte range is compressed with Zstandard.
    audio_channel: int | None = (
        None  # the only channel of a stereo file that is read, if only one is
    )
    global_index: int | None = None  # the first sample's number in the recorder's own count
    part_offset: int | None = None  # for a part, the bytes of the whole that come before it
    whole_size: int | None = None  # for a part, the size of the whole
    # The settings that the recorder stored, as tables by name.
    settings: dict[str, dict[str, Any]] = field(default_factory=dict, hash=False)

    @property
    def files(self) -> list[str]:
        """Return the paths of all the files that hold the samples."""
        return list(dict.fromkeys([self.path, *(c.path for c in self.captures if c.path)]))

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
        whole = self._open_whole()
        if self.audio_channel is not None:
            whole = OneChannel(whole, self.sample_format, self.audio_channel)
        return whole if self.part_offset is None else Slice(whole, self.part_offset, self.size or 0)

    def _open_whole(self) -> io.RawIOBase:
        if self.path == STANDARD_INPUT:
            return self._as_iq(io.FileIO(sys.stdin.fileno(), closefd=False))
        if self.captures:
            from coherer_dsp.recordings.capture_reader import CaptureReader  # it loads Numba

            return CaptureReader(self.path, self.captures, self.stored_dtype, self.sample_format)
        file: io.RawIOBase = io.FileIO(self.path)
        if self.byte_range:
            file = Slice(file, *self.byte_range)
        size = self.whole_size or self.size or 0
        if self.is_zstd:
            from coherer_dsp.recordings.zstd import ZstdReader

            return ZstdReader(file, size)
        if self.coding is None:
            return self._as_iq(file)
        from coherer_dsp.recordings.conversion import ConvertingReader  # soundfile is slow to load

        return ConvertingReader(file, self.sample_format, size, **asdict(self.coding))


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
