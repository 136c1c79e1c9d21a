"""SigMF's metadata file: the fields of its core namespace that bear on reading the samples."""

import json
import logging
import re
from datetime import UTC, datetime, timedelta
from typing import IO, Annotated

import msgspec

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings.recording import unix_ns

log = logging.getLogger(__name__)

MAX_BYTES = 16 << 20
WRITTEN = ("cu8", "ci8", "ci16_le", "cf32_le")  # by sample format
# Byte order means nothing for single bytes, but some recorders state it. Others never do.
DATATYPE = re.compile(r"([cr])(f32|f64|i32|i16|u32|u16|i8|u8)(?:_([lb])e)?")
READ_AS = {
    "u8": SampleFormat.CU8,
    "i8": SampleFormat.CS8,
    "u16": SampleFormat.CS16,
    "i16": SampleFormat.CS16,
}  # and the rest as cf32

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
    extensions: list[Extension | str] | dict[str, object] | None = None  # a table before 1.0


class CaptureFields(msgspec.Struct, omit_defaults=True, rename=lambda name: f"core:{name}"):
    sample_start: Count | None = None
    frequency: float | None = None
    header_bytes: Count = 0
    global_index: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    started: datetime | None = msgspec.field(name="core:datetime", default=None)

    def __post_init__(self) -> None:
        if self.started:
            unix_ns(self.started)


class Metadata(msgspec.Struct, rename={"whole": "global"}):
    whole: Global
    captures: list[CaptureFields] = []


def write(sample_format: SampleFormat, rate_hz: float, centre_hz: float, start_ns: int) -> bytes:
    started = datetime.fromtimestamp(0, UTC) + timedelta(microseconds=start_ns // 1000)
    whole = Global(WRITTEN[sample_format], rate_hz, "1.2.0")
    fields = msgspec.to_builtins(Metadata(whole, [CaptureFields(0, centre_hz, started=started)]))
    return json.dumps(fields | {"annotations": []}, indent=2).encode()


def read(name: str, file: IO[bytes]) -> Metadata:
    text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"{name} is over {MAX_BYTES >> 20} MB; remove its annotations")
    try:
        found = msgspec.convert(json.loads(text), Metadata)
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name} is not valid SigMF metadata: {error}") from None
    if found.whole.num_channels != 1:
        raise InputError(
            f"{name} has core:num_channels {found.whole.num_channels}, and several channels "
            "cannot be read; export one"
        )
    if any(capture.sample_start is None for capture in found.captures[1:]):
        raise InputError(f"{name} has a capture without core:sample_start; add it")
    for extension in found.whole.extensions or ():
        if isinstance(extension, Extension) and not extension.optional:
            log.warning("%s needs the extension %r, which is ignored", name, extension.name)
    return found


def sample_type(name: str, datatype: str) -> tuple[str, SampleFormat]:
    """The NumPy type of I and of Q in the dataset, and the format in which they are read."""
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
