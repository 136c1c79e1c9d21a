"""Read a WAV's chunks: where its samples lie, and what its recorder noted in `auxi`."""

import contextlib
import html
import re
import struct
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import IO

from coherer_dsp.recordings.recording import unix_ns

CHUNK_HEADER = struct.Struct("<4sI")
AUXI = struct.Struct("<8H16xI")  # Windows times of the start and the stop, then the centre
NEXT_NAME = slice(68, 164)  # the place in `auxi` of the next file's name
XML_ATTRIBUTE = re.compile(r'\b(\w+)="([^"]*)"')
XML_NAME_MS = re.compile(r" \d{6}\.(\d{3}) ")  # the milliseconds in SDR Console's file name
MAX_AUXI_BYTES = 1 << 14
MAX_CHUNKS = 100  # ends the search through a damaged file


@dataclass(frozen=True)
class WavChunks:
    """The contents of a WAV's chunks. Names are in lower case, and empty if none is given."""

    byte_range: tuple[int, int] | None = None  # the samples' offset and size
    has_wrong_size: bool = False
    encoding: bytes = b""  # the start of the `fmt` chunk
    start_ns: int = 0
    centre_hz: float | None = None
    previous_name: str = ""  # of the file that this one continues
    next_name: str = ""  # of the file that continues this one


def _chunk_at(file: IO[bytes], at: int) -> tuple[bytes, int]:
    """Return the name and the size of the RIFF chunk at an offset."""
    file.seek(at)
    name, size = CHUNK_HEADER.unpack(file.read(CHUNK_HEADER.size).ljust(CHUNK_HEADER.size, b"\0"))
    return name, size


def _data_size(file: IO[bytes], at: int, stated: int, end: int) -> int | None:
    """Return the size of the data chunk, which may have wrapped at 4 GB, or None if it is wrong."""
    size = stated + (end - at - stated) // 2**32 * 2**32
    following = at + size + size % 2
    if size >= 0:
        name, length = _chunk_at(file, following)
        if following >= end or (name.strip().isalnum() and following + length < end):
            return size
    return None


def _with_xml(chunks: WavChunks, text: str) -> WavChunks:
    """Add the attributes of SDR Console's XML."""
    values = {key: html.unescape(value) for key, value in XML_ATTRIBUTE.findall(text)}
    with contextlib.suppress(KeyError, ValueError, OverflowError):
        chunks = replace(chunks, centre_hz=float(int(values["RadioCenterFreq"])) or None)
    with contextlib.suppress(KeyError, ValueError, OverflowError, OSError):
        start_ns = unix_ns(datetime.fromtimestamp(int(values["UTCSeconds"]), UTC))
        ms = XML_NAME_MS.search(values.get("Filename", ""))
        chunks = replace(chunks, start_ns=start_ns + (int(ms[1]) * 10**6 if ms else 0))
    previous = PureWindowsPath(values.get("PreviousFile", ""))
    return replace(chunks, previous_name=previous.name.lower())


def _with_auxi(chunks: WavChunks, body: bytes) -> WavChunks:
    """Add an `auxi` chunk, if it is valid. SDR Console's is XML, and other recorders' is binary."""
    for encoding in ("utf-16-le", "utf-8"):
        if "<SDR-XML-Root" in (text := body.decode(encoding, "replace")):
            return _with_xml(chunks, text)
    with contextlib.suppress(ValueError, struct.error):
        year, month, _, day, hour, minute, second, ms, centre_hz = AUXI.unpack_from(body)
        start_ns = unix_ns(datetime(year, month, day, hour, minute, second, 1000 * ms))
        following = PureWindowsPath(body[NEXT_NAME].partition(b"\0")[0].decode("latin-1"))
        return replace(
            chunks, start_ns=start_ns, centre_hz=centre_hz or None, next_name=following.name.lower()
        )
    return chunks


def read_chunks(path: Path, end: int) -> WavChunks:
    """Read the chunks of a file of `end` bytes. Samples with a wrong size run to that end."""
    chunks, at, long_size = WavChunks(), 12, None
    with path.open("rb") as file:
        for _ in range(MAX_CHUNKS):
            name, size = _chunk_at(file, at)
            at += CHUNK_HEADER.size
            if name == b"ds64":  # RF64: the sizes of the file, then of the data
                long_size = int.from_bytes(file.read(16)[8:], "little")
            elif name == b"fmt ":
                chunks = replace(chunks, encoding=file.read(16))
            elif name == b"auxi":
                chunks = _with_auxi(chunks, file.read(min(size, MAX_AUXI_BYTES)))
            elif name == b"data" and chunks.byte_range is None:
                right = _data_size(file, at, size if long_size is None else long_size, end)
                size = max(end - at, 0) if right is None else right
                chunks = replace(chunks, byte_range=(at, size), has_wrong_size=right is None)
            if (at := at + size + size % 2) >= end:
                break
    return chunks
