"""Read and write the fields of SigMF metadata that affect how samples are read.

Other fields, such as `core:sha512`, `core:geolocation` and the annotations, are not read.
"""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import IO, Annotated, Any, NamedTuple

import msgspec

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import unix_ns

log = logging.getLogger(__name__)

MAX_BYTES = 40 << 20  # limits the memory that parsing takes, and admits the largest clip's
WRITTEN_DATATYPES = ("cu8", "ci8", "ci16_le", "cf32_le")  # by sample format
# The byte order is optional: some recorders state it even for single bytes, and some never do.
DATATYPE = re.compile(r"([cr])(f32|f64|i32|i16|u32|u16|i8|u8)(?:_([lb])e)?")
# The format in which each type of value is read. All other types are read as cf32.
READ_AS = {
    "u8": SampleFormat.CU8,
    "i8": SampleFormat.CS8,
    "u16": SampleFormat.CS16,
    "i16": SampleFormat.CS16,
}
# This project's extension adds one global field, which holds tables as in the settings file.
EXTENSION = {"name": "coherer", "version": "1.0.0", "optional": True}
SETTINGS = "coherer:settings"

Count = Annotated[int, msgspec.Meta(ge=0)]


class Extension(msgspec.Struct):
    name: str = ""
    optional: bool = True


class Global(msgspec.Struct, omit_defaults=True, rename=lambda name: f"core:{name}"):
    datatype: str
    sample_rate: float | None = None
    version: str = ""
    num_channels: int = 1
    dataset: str | None = None
    metadata_only: bool = False
    offset: Count = 0
    trailing_bytes: Count = 0
    extensions: list[Extension | str] | dict[str, object] | None = None  # a dict before SigMF 1.0
    settings: dict[str, dict[str, Any]] = msgspec.field(name=SETTINGS, default_factory=dict)


class CaptureFields(msgspec.Struct, omit_defaults=True, rename=lambda name: f"core:{name}"):
    sample_start: Count | None = None
    frequency: float | None = None
    header_bytes: Count = 0
    global_index: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    start_time: datetime | None = msgspec.field(name="core:datetime", default=None)

    def __post_init__(self) -> None:
        if self.start_time:
            unix_ns(self.start_time)  # raises ValueError for an impossible year


class Metadata(msgspec.Struct, rename={"global_fields": "global"}):
    global_fields: Global
    captures: list[CaptureFields] = []


class CaptureStart(NamedTuple):
    """Where a capture that is to be written begins."""

    sample_start: int  # in the dataset
    start_ns: int
    global_index: int | None = None  # in the stream that was recorded


def write(
    sample_format: SampleFormat, rate_hz: float, centre_hz: float, start_ns: int, *,
    settings: Mapping[str, Mapping[str, Any]] | None = None, description: str = "",
    annotations: Sequence[Mapping[str, Any]] = (), captures: Sequence[CaptureStart] = (),
) -> bytes:  # fmt: skip
    """Return a recording's metadata file. Without `captures`, it has one from `start_ns`."""
    epoch = datetime.fromtimestamp(0, UTC)
    written = [
        CaptureFields(
            start, centre_hz, 0, global_index, epoch + timedelta(microseconds=time_ns // 1000)
        )
        for start, time_ns, global_index in captures or [CaptureStart(0, start_ns)]
    ]
    global_fields = Global(WRITTEN_DATATYPES[sample_format], rate_hz, "1.2.0")
    fields = msgspec.to_builtins(Metadata(global_fields, written))
    if description:
        fields["global"]["core:description"] = description
    if settings or any(key.startswith("coherer:") for each in annotations for key in each):
        fields["global"] |= {"core:extensions": [EXTENSION], SETTINGS: settings or {}}
    # SigMF requires annotations in the order of their first samples.
    fields["annotations"] = sorted(annotations, key=lambda each: each["core:sample_start"])
    return json.dumps(fields, indent=None if annotations else 2).encode()


def read(name: str, file: IO[bytes]) -> Metadata:
    """Parse and check a metadata file. `name` identifies the file in errors."""
    text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES >> 20} MB; remove its annotations")
    try:
        # Some programs write a count as 1000.0, or a number as text.
        metadata = msgspec.convert(json.loads(text), Metadata, strict=False)
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid SigMF metadata: {error}") from None
    if metadata.global_fields.num_channels != 1:
        raise InputError(
            f"{name} has core:num_channels {metadata.global_fields.num_channels}, "
            "and several channels cannot be read; export one channel"
        )
    if any(capture.sample_start is None for capture in metadata.captures[1:]):
        raise InputError(f"{name} has a capture without core:sample_start; add it")
    for extension in metadata.global_fields.extensions or ():
        if isinstance(extension, Extension) and not extension.optional:
            log.warning("%s needs the extension %r, which is ignored", name, extension.name)
    return metadata


def sample_type(name: str, datatype: str) -> tuple[str, SampleFormat]:
    """Return the NumPy type of the dataset's I and Q, and the format in which they are read."""
    if not (found := DATATYPE.fullmatch(datatype)):
        raise InputError(
            f"{name} has core:datatype {datatype!r}, which SigMF does not define; "
            "correct it, or give --format"
        )
    kind, number, order = found.groups()
    if kind == "r":
        raise InputError(
            f"{name} has core:datatype {datatype!r}, whose samples are real and not I and Q; "
            "convert them to complex, or to WAV if they are audio"
        )
    dtype = f"{'>' if order == 'b' else '<'}{number[0]}{int(number[1:]) // 8}"
    return dtype, READ_AS.get(number, SampleFormat.CF32)
