"""Read the headers of SDRangel's and SatDump's own files, and a PortaPack's side file."""

import io
import logging
import math
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_core.text_files import read_text_file
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_names import beside
from coherer_dsp.recordings.file_view import Slice
from coherer_dsp.recordings.recording import Recording

log = logging.getLogger(__name__)

SDRIQ = struct.Struct("<IQQI4xI")  # the rate, the centre, the start, the bits and a CRC
# SDRangel gives the start in milliseconds, and once gave it in seconds. This many seconds are the
# year 2200, and this many milliseconds are in 1970.
MAX_UNIX_S = 7_258_118_400
ZIQ = struct.Struct("<4s?BQQ")  # a signature, compression, the bits, the rate and a note's length
ZIQ_FORMATS = {8: SampleFormat.CS8, 16: SampleFormat.CS16, 32: SampleFormat.CF32}
PORTAPACK_ENDINGS = (".c8", ".c16")
PORTAPACK_FIELDS = {"sample_rate": "rate_hz", "center_frequency": "centre_hz"}


def _unpack(path: Path, header: struct.Struct) -> tuple[Any, ...]:
    with path.open("rb") as file:
        data = file.read(header.size)
    if len(data) < header.size:
        raise InputError(f"{path} ends inside its header; check that it was copied whole")
    return header.unpack(data)


def read_sdriq(path: Path, end: int) -> Recording:
    """Describe a file from SDRangel, whose values have 16 bits, or 24 bits stored in 32."""
    rate_hz, centre_hz, start, bits, crc = fields = _unpack(path, SDRIQ)
    if bits not in (16, 24) or start >= 1000 * MAX_UNIX_S:
        raise InputError(f"{path} has no valid SDRangel header; give --format if it is raw")
    if zlib.crc32(SDRIQ.pack(*fields)[:-4]) != crc:
        log.warning("the header of %s fails its CRC; check its rate and centre", path)
    start_ns, size = start * (10**9 if start < MAX_UNIX_S else 10**6), end - SDRIQ.size
    recording = Recording(
        str(path), SampleFormat.CS16, rate_hz or None, centre_hz or None, start_ns, size,
        byte_range=(SDRIQ.size, size),
    )  # fmt: skip
    if bits == 16:
        return recording
    capture = Capture(SDRIQ.size, size // 8, recording.centre_hz, gain=2**8)
    return replace(
        recording, sample_format=SampleFormat.CF32, size=8 * capture.samples, captures=(capture,),
        stored_dtype="<i4",
    )  # fmt: skip


def read_ziq(path: Path, end: int) -> Recording:
    """Describe a ZIQ file from SatDump. A compressed file is read through, to find its length."""
    signature, is_compressed, bits, rate_hz, note_bytes = _unpack(path, ZIQ)
    at = ZIQ.size + note_bytes
    if signature != b"ZIQ_" or bits not in ZIQ_FORMATS or at > end:
        raise InputError(
            f"{path} is not a whole ZIQ file of the first version; convert it to cs16 with SatDump"
        )
    recording = Recording(
        str(path), ZIQ_FORMATS[bits], rate_hz or None, size=end - at, byte_range=(at, end - at)
    )
    if not is_compressed:
        return recording
    from coherer_dsp.recordings.zstd import ZstdReader  # Few users need the library loaded.

    with ZstdReader(Slice(io.FileIO(path), at, end - at), 0) as file:
        return replace(recording, size=file.count_bytes(), is_zstd=True)


def with_side_file(recording: Recording) -> Recording:
    """Add the rate and the centre from the .TXT that a PortaPack writes beside its samples."""
    path = Path(recording.path)
    if path.suffix.lower() not in PORTAPACK_ENDINGS or not (side := beside(path, ".txt")).is_file():
        return recording
    values: dict[str, Any] = {}
    for line in read_text_file(side).splitlines():
        key, _, text = line.partition("=")
        if field := PORTAPACK_FIELDS.get(key.strip().lower()):
            try:
                value = float(text)
            except ValueError:
                value = math.nan
            if not 0 <= value < math.inf:
                raise InputError(f"{side} has {line[:80]!r}; correct it to a plain number in Hz")
            values[field] = value or None
    if "rate_hz" not in values:
        log.warning("%s has no line such as sample_rate=500000", side)
    return replace(recording, **values)
