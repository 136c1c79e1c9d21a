"""Open a recording: where its samples are, in what format, and at what rate."""

import io
import json
import logging
import stat
import sys
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from coherer_queues.errors import InputError
from coherer_queues.samples import SampleFormat

log = logging.getLogger(__name__)

STANDARD_INPUT = "-"
FORMATS = {sample_format.name.lower(): sample_format for sample_format in SampleFormat}
SIGMF_FORMATS = {
    "cu8": SampleFormat.CU8,
    "ci8": SampleFormat.CS8,
    "ci16_le": SampleFormat.CS16,
    "cf32_le": SampleFormat.CF32,
}
MAX_METADATA_BYTES = 16 << 20


@dataclass(frozen=True)
class Recording:
    path: str  # of the samples, or "-"
    sample_format: SampleFormat
    rate_hz: float | None  # None if nothing gives it
    start_ns: int = 0  # Unix time of the first sample, if known
    size: int | None = None  # bytes, unless it is a pipe

    def open(self) -> io.FileIO:
        if self.path == STANDARD_INPUT:
            return io.FileIO(sys.stdin.fileno(), closefd=False)
        return io.FileIO(self.path)


class _Global(msgspec.Struct, rename=lambda name: f"core:{name}"):
    datatype: str
    sample_rate: float | None = None
    num_channels: int = 1


class _Capture(msgspec.Struct, rename=lambda name: f"core:{name}"):
    header_bytes: int = 0
    started: datetime | None = msgspec.field(name="core:datetime", default=None)


class _Metadata(msgspec.Struct, rename={"whole": "global"}):
    whole: _Global
    captures: list[_Capture] = []


def _size(path: Path) -> int | None:
    try:
        status = path.stat()
        if not stat.S_ISFIFO(status.st_mode):  # opening a named pipe would use up its writer
            path.open("rb").close()
    except IsADirectoryError:
        raise InputError(f"{path} is a folder; name a recording in it") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _read_sigmf(path: Path, sample_format: SampleFormat | None, rate_hz: float | None) -> Recording:
    meta, data = path.with_suffix(".sigmf-meta"), path.with_suffix(".sigmf-data")
    if (_size(meta) or 0) > MAX_METADATA_BYTES:
        raise InputError(f"{meta} is over {MAX_METADATA_BYTES >> 20} MB; remove its annotations")
    try:
        metadata = msgspec.convert(json.loads(meta.read_bytes()), _Metadata)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{meta} is not valid SigMF metadata: {error}") from None
    whole, first = metadata.whole, next(iter(metadata.captures), _Capture())
    if sample_format is None:
        # Byte order means nothing for single bytes, but some recorders state it.
        sample_format = SIGMF_FORMATS.get(whole.datatype.replace("8_le", "8"))
    if sample_format is None:
        known = ", ".join(SIGMF_FORMATS)
        raise InputError(
            f"{meta} has datatype {whole.datatype!r}; convert the samples to one of {known}"
        )
    if whole.num_channels != 1 or any(capture.header_bytes for capture in metadata.captures):
        raise InputError(f"{meta} has several channels or header bytes; export one plain channel")
    rate_hz = whole.sample_rate if rate_hz is None else rate_hz
    start_ns = 0
    if first.started:
        start = first.started.replace(tzinfo=first.started.tzinfo or UTC)
        if not 1970 <= start.year < 2200:
            raise InputError(f"{meta} starts in the year {start.year}; correct its core:datetime")
        start_ns = 1000 * ((start - datetime.fromtimestamp(0, UTC)) // timedelta(microseconds=1))
    return Recording(str(data), sample_format, rate_hz, start_ns, _size(data))


def find_recording(
    name: str, format_name: str | None = None, rate_hz: float | None = None
) -> Recording:
    """Describe the recording `name`. A format or rate that is given overrides the file's own."""
    if format_name is not None and format_name not in FORMATS:
        raise InputError(f"unknown format {format_name!r}; use one of {', '.join(FORMATS)}")
    given = None if format_name is None else FORMATS[format_name]
    if name == STANDARD_INPUT:
        if given is None:
            log.info("reading standard input as cu8; give --format if it is not")
        return Recording(name, SampleFormat.CU8 if given is None else given, rate_hz)
    path = Path(name)
    size = _size(path)
    if path.suffix in (".sigmf-meta", ".sigmf-data"):
        return _read_sigmf(path, given, rate_hz)
    sample_format = FORMATS.get(path.suffix.lower()[1:]) if given is None else given
    if sample_format is None:
        raise InputError(
            f"cannot tell the format of {path} from its name; give --format {'|'.join(FORMATS)}"
        )
    return Recording(name, sample_format, rate_hz, size=size)
