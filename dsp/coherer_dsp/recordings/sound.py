"""Read the header of a sound file, and find all its samples even if the file was cut short."""

import bisect
import io
import logging
import re
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import soundfile

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import mp3, ogg, wav
from coherer_dsp.recordings.conversion import ConvertingReader, SequentialSound
from coherer_dsp.recordings.file_view import Slice
from coherer_dsp.recordings.recording import Coding, Recording

log = logging.getLogger(__name__)

MAX_FRAMES = 2**36  # FLAC can state no more, and libsndfile gives more for an unknown length
# libsndfile refuses a CAF that is shorter than its header says, so it is told of this many bytes.
PRETENDED_BYTES = 2**48
# In stereo and little-endian, these encodings are already I and Q, and need no conversion.
IQ_FORMATS = {"PCM_U8": SampleFormat.CU8, "PCM_16": SampleFormat.CS16, "FLOAT": SampleFormat.CF32}
VALUE_BYTES = {
    "PCM_U8": 1, "PCM_S8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4,
    "FLOAT": 4, "DOUBLE": 8,
}  # fmt: skip
WAVS = ("WAV", "WAVEX", "RF64")
# The usual byte order of the containers whose samples may run on past the size in their header.
BYTE_ORDERS = dict.fromkeys(WAVS, "LITTLE") | dict.fromkeys(("AU", "AIFF", "CAF"), "BIG")
# The lines of libsndfile's log that tell of a file that was cut short or never closed.
CUT_SHORT = re.compile(
    r"(data|SSND|Data Size|riff) *: \d+ \(should be|truncated"
    r"|lacks an end-of-stream|closed properly"
)


class Header(NamedTuple):
    """What libsndfile reads from a header."""

    coding: Coding
    rate_hz: int
    frames: int
    offset: int  # the first sample's position in the file, if the samples are not compressed
    is_cut_short: bool


def _read_header(path: Path, size: int) -> Header:
    """Read the header of a file that is taken to be `size` bytes long."""
    with Slice(io.FileIO(path), 0, size) as file, SequentialSound(file) as info:
        endian = BYTE_ORDERS.get(info.format, "FILE") if info.endian == "FILE" else info.endian
        coding = Coding(info.format, info.subtype, info.channels, endian)
        is_cut_short = bool(CUT_SHORT.search(info.extra_info))
        return Header(coding, info.samplerate, info.frames, file.tell(), is_cut_short)


def _with_plain_samples(recording: Recording, header: Header, end: int) -> Recording:
    """Add the place and the size of samples that are not compressed, whatever the header says."""
    coding, path = header.coding, Path(recording.path)
    frame_bytes = VALUE_BYTES[coding.subtype] * coding.channels
    if coding.container in WAVS and coding.endian == "LITTLE":
        chunks = wav.read_chunks(path, end)
        if chunks.byte_range is None:
            raise InputError(f"{path} has no chunk of samples; check that it was copied whole")
        recording = replace(recording, start_ns=chunks.start_ns, centre_hz=chunks.centre_hz)
        (at, size), is_wrong = chunks.byte_range, chunks.has_wrong_size
    else:
        at, size = min(header.offset, end), header.frames * frame_bytes
        with path.open("rb") as file:
            file.seek(min(at + size, end))
            following = file.read(5)  # nothing, or a chunk's name after any byte of padding
        is_chunk = following.removeprefix(b"\0")[:4].strip(b" (").isalnum()
        is_wrong = header.is_cut_short or at + size > end or (len(following) > 1 and not is_chunk)
        size = end - at if is_wrong else size
    if is_wrong:
        log.warning(
            "the header of %s has the wrong size, as if the file was cut short or never closed, "
            "so all %d bytes after it are read", path, size,
        )  # fmt: skip
    recording = replace(recording, byte_range=(at, size))
    if coding.channels == 2 and coding.subtype in IQ_FORMATS and coding.endian == "LITTLE":
        return replace(recording, sample_format=IQ_FORMATS[coding.subtype], size=size, coding=None)
    size = size // frame_bytes * recording.sample_format.sample_bytes
    return replace(recording, size=size, coding=replace(coding, container="RAW"))


def _count_frames(recording: Recording, header: Header) -> int:
    """Return how many frames a compressed file holds, which may be fewer than it states."""
    stated, container = min(header.frames, MAX_FRAMES), header.coding.container
    assert recording.byte_range
    file, form = Slice(io.FileIO(recording.path), *recording.byte_range), recording.sample_format
    with ConvertingReader(file, form, stated * form.sample_bytes, **asdict(header.coding)) as sound:
        if container == "FLAC":
            if sound.has_frame(stated - 1):
                return stated
            first = sound.count_frames()
            return bisect.bisect_left(
                range(stated), True, first, key=lambda n: not sound.has_frame(n)
            )
        is_believed = stated < min(MAX_FRAMES, ogg.MAX_FRAMES_PER_BYTE * recording.byte_range[1])
        if container == "OGG" and is_believed:  # `stated` counts from the first intact page.
            frames = stated + sum(gap.stop for gap in sound.gaps if gap.start == 0)
        else:
            frames = sound.count_frames() + sum(gap.stop - gap.start for gap in sound.gaps)
        return min(frames, MAX_FRAMES)


def _with_coded_samples(recording: Recording, header: Header, size: int) -> Recording:
    """Add the size of samples that libsndfile must decode from `size` bytes of their container."""
    with io.FileIO(recording.path) as file:
        is_estimate = header.coding.container == "MP3" and mp3.stated_frames(file) is None
    header = header._replace(frames=MAX_FRAMES) if is_estimate else header
    recording = replace(recording, byte_range=(0, size))
    frames = _count_frames(recording, header)
    if header.is_cut_short or (frames < header.frames and not is_estimate):
        log.warning(
            "%s was cut short or never closed, so all that it holds is read", recording.path
        )
    return replace(recording, size=frames * recording.sample_format.sample_bytes)


def _sizes_to_try(path: Path, end: int) -> list[int]:
    """Return the sizes with which libsndfile may accept a file, the true size first."""
    with path.open("rb") as file:
        return [end, PRETENDED_BYTES] if file.read(4) == b"caff" else [end]


def read_sound(path: Path, end: int) -> Recording:
    """Describe a sound file that is `end` bytes long, in any container that libsndfile reads."""
    for size in _sizes_to_try(path, end):
        try:
            header = _read_header(path, size)
            break
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
    else:
        raise InputError(
            f"cannot read {path}: {cause}; convert it to WAV, or give --format if it is raw"
        )
    coding = header.coding
    if coding.channels > 2:
        raise InputError(f"{path} has {coding.channels} channels; export one or two of them")
    is_narrow = VALUE_BYTES.get(coding.subtype, 4) <= 2
    recording = Recording(
        str(path), SampleFormat.CS16 if is_narrow else SampleFormat.CF32, header.rate_hz,
        coding=coding, channels=coding.channels,
    )  # fmt: skip
    if coding.container in BYTE_ORDERS and coding.subtype in VALUE_BYTES:
        return _with_plain_samples(recording, header, end)
    return _with_coded_samples(recording, header, size)
