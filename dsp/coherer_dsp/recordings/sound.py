"""Read the headers of WAV, FLAC and Ogg files, and find the samples even if a size is wrong."""

import contextlib
import logging
import os
import struct
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import IO

import soundfile

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import Coding, Recording, unix_ns

log = logging.getLogger(__name__)

CHUNK_HEADER = struct.Struct("<4sI")
AUXI = struct.Struct("<8H16xI")  # Windows times of the start and the stop, then the centre
MAX_CHUNKS = 100  # ends the search through a damaged file
UNKNOWN_FRAMES = 2**63 - 1  # the length that libsndfile gives a stream with no end
# In stereo these encodings are already I and Q, and need no conversion.
IQ_FORMATS = {"PCM_U8": SampleFormat.CU8, "PCM_16": SampleFormat.CS16, "FLOAT": SampleFormat.CF32}
VALUE_BYTES = {
    "PCM_U8": 1,
    "PCM_S8": 1,
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}


def _chunk_at(file: IO[bytes], at: int) -> tuple[bytes, int]:
    """Return the name and the size of the RIFF chunk at an offset."""
    file.seek(at)
    name, size = CHUNK_HEADER.unpack(file.read(CHUNK_HEADER.size).ljust(CHUNK_HEADER.size, b"\0"))
    return name, size


def _data_size(file: IO[bytes], at: int, stated: int, end: int) -> int:
    """Return the true size of a WAV's data chunk.

    The stated size may have wrapped at 4 GB, or may be out of date because the recorder died.
    """
    size = stated + (end - at - stated) // 2**32 * 2**32
    following = at + size + size % 2
    if size >= 0:
        name, length = _chunk_at(file, following)
        if following >= end or (name.strip().isalnum() and following + length < end):
            return size
    log.warning("the WAV header has the wrong size, so all %d bytes after it are read", end - at)
    return end - at


def _with_auxi(recording: Recording, body: bytes) -> Recording:
    """Add the start time and the centre from an `auxi` chunk, if the chunk is valid.

    SDR Console writes XML in this chunk, which is not a valid date and so is ignored.
    """
    with contextlib.suppress(ValueError, struct.error):
        year, month, _, day, hour, minute, second, ms, centre_hz = AUXI.unpack(body)
        start_ns = unix_ns(datetime(year, month, day, hour, minute, second, 1000 * ms))
        return replace(recording, start_ns=start_ns, centre_hz=centre_hz or None)
    return recording


def _with_wav_chunks(recording: Recording, end: int) -> Recording:
    """Add the position of a WAV's samples, and any start time and centre, from its chunks."""
    at, long_size = 12, None
    with Path(recording.path).open("rb") as file:
        for _ in range(MAX_CHUNKS):
            name, size = _chunk_at(file, at)
            at += CHUNK_HEADER.size
            if name == b"ds64":  # RF64: the sizes of the file, then of the data
                long_size = int.from_bytes(file.read(16)[8:], "little")
            elif name == b"auxi":
                recording = _with_auxi(recording, file.read(min(size, AUXI.size)))
            elif name == b"data" and recording.byte_range is None:
                size = _data_size(file, at, size if long_size is None else long_size, end)
                recording = replace(recording, byte_range=(at, size))
            if (at := at + size + size % 2) >= end:
                break
    return recording


def _describe_ogg(path: Path, info: soundfile.SoundFile) -> Recording:
    """Describe an Ogg file, which is always decoded to cf32."""
    coding = Coding("OGG", info.subtype, info.channels)
    recording = Recording(
        str(path), SampleFormat.CF32, info.samplerate, coding=coding, channels=info.channels
    )
    if info.frames < UNKNOWN_FRAMES:
        return replace(recording, size=info.frames * SampleFormat.CF32.sample_bytes)
    with recording.open() as file:  # the recorder died, so only reading gives the length
        return replace(recording, size=sum(iter(lambda: len(file.read(1 << 20) or b""), 0)))


def read_sound(path: Path, end: int) -> Recording:
    """Describe a WAV, FLAC or Ogg file that is `end` bytes long."""
    try:
        # Pass a descriptor, since a bad seek through a Python file would print a traceback.
        with path.open("rb") as file, soundfile.SoundFile(os.dup(file.fileno())) as info:
            pass
    except soundfile.LibsndfileError as error:
        raise InputError(
            f"cannot read {path}: {error.error_string.rstrip('.')}; "
            "convert it to WAV, or give --format if it is raw"
        ) from None
    if info.format == "OGG" and info.channels <= 2:
        return _describe_ogg(path, info)
    known = info.format in ("WAV", "WAVEX", "RF64", "FLAC") and info.endian != "BIG"
    if not known or info.channels > 2 or info.subtype not in VALUE_BYTES:
        raise InputError(
            f"{path} is {info.format} {info.subtype} with {info.channels} channels; "
            "convert it to a PCM WAV with one or two channels"
        )
    width, flac = VALUE_BYTES[info.subtype], info.format == "FLAC"
    converted = SampleFormat.CS16 if width <= 2 else SampleFormat.CF32
    coding = Coding("FLAC" if flac else "RAW", info.subtype, info.channels)
    recording = Recording(
        str(path), converted, info.samplerate, coding=coding, channels=info.channels
    )
    if flac:
        return replace(recording, size=info.frames * converted.sample_bytes)
    recording = _with_wav_chunks(recording, end)
    if recording.byte_range is None:
        raise InputError(f"{path} has no chunk of samples; check that it was copied whole")
    size = recording.byte_range[1]
    if info.channels == 2 and info.subtype in IQ_FORMATS:
        return replace(recording, sample_format=IQ_FORMATS[info.subtype], size=size, coding=None)
    return replace(recording, size=size // (width * info.channels) * converted.sample_bytes)
