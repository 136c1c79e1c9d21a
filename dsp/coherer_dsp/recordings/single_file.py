"""Identify one file's format, rate and centre from the flags, its metadata and its name."""

import logging
from dataclasses import replace
from pathlib import Path

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import baseband_headers, file_names, sigmf
from coherer_dsp.recordings.captures import Capture
from coherer_dsp.recordings.file_kinds import SOUND_ENDINGS
from coherer_dsp.recordings.recording import FORMATS, STANDARD_INPUT, Recording, size_of

log = logging.getLogger(__name__)

SOUND_MAGIC = (
    b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b".snd", b"dns.", b"FORM", b"caff",
    b"NIST_1A", b"Creative Voice", b"ID3\3\0", b"ID3\4\0",
)  # fmt: skip


def _from_header(path: Path, size: int, given: SampleFormat | None) -> Recording | None:
    """Describe a file from its header, or return None if it has none.

    A header is known by its first bytes or, if the user gave no format, by the file's ending.
    """
    with path.open("rb") as file:
        magic = file.read(max(map(len, SOUND_MAGIC)))
    ending = path.suffix.lower() if given is None else ""
    if magic.startswith(SOUND_MAGIC) or ending in SOUND_ENDINGS:
        from coherer_dsp.recordings.sound import read_sound  # soundfile is slow to load

        recording = read_sound(path, size)
        # SDRangel's name is in UTC, and its header is in local time.
        start_ns = file_names.find_time(path, file_names.SDRANGEL_TIME) or recording.start_ns
        return replace(recording, start_ns=start_ns)
    if magic.startswith((b"ZIQ_", b"ZIQ2")) or ending == ".ziq":
        return baseband_headers.read_ziq(path, size)
    return baseband_headers.read_sdriq(path, size) if ending == ".sdriq" else None


def _from_ending(path: Path, size: int | None) -> Recording:
    """Describe raw samples of the type that the file's name implies."""
    if (dtype := file_names.named_dtype(path)) is None:
        raise InputError(
            f"cannot tell the format of {path} from its name; give --format {'|'.join(FORMATS)}"
        )
    recording = Recording(str(path), file_names.RAW_TYPES[dtype][0], size=size)
    if dtype == recording.sample_format.dtype:
        return recording
    if size is None:
        raise InputError(f"{path} has a type that a pipe cannot give; make it an ordinary file")
    samples = size // (2 * int(dtype[-1]))
    return replace(
        recording, size=samples * recording.sample_format.sample_bytes,
        captures=(Capture(0, samples),), stored_dtype=dtype,
    )  # fmt: skip


def _from_contents(path: Path, given: SampleFormat | None, audio: bool) -> Recording:
    """Describe a recording from its metadata or header, or else as raw samples.

    `given` is the format that the user gave.
    """
    size = size_of(path)
    sigmf.refuse_unreadable(path)
    if path.suffix.lower() in (sigmf.META, sigmf.DATA):
        return sigmf.read_pair(path, given)
    if size is not None and path.suffix.lower() == sigmf.ARCHIVE:
        return sigmf.read_archive(path, given)
    if size is not None and (recording := _from_header(path, size, given)):
        if given is not None and recording.coding is None:
            return replace(recording, sample_format=given)
        if given not in (None, recording.sample_format):
            log.warning("--format is ignored, since the header of %s gives its encoding", path)
        return recording
    if given is None and not audio:
        return baseband_headers.with_side_file(_from_ending(path, size))
    sample_format = SampleFormat.CS16 if given is None else given
    return baseband_headers.with_side_file(Recording(str(path), sample_format, size=size))


def identify_file(name: str, format_name: str | None, audio: bool) -> Recording:
    """Describe one file, or standard input for "-"."""
    given = None if format_name is None else FORMATS[format_name]
    if name == STANDARD_INPUT:
        if given is None and not audio:
            log.info("reading standard input as cu8; give --format if it is not")
        return Recording(name, SampleFormat.CU8 if given is None else given)
    named = file_names.parse_file_name(Path(name))
    recording = _from_contents(Path(name), given, audio)
    return replace(
        recording,
        rate_hz=named.rate_hz if recording.rate_hz is None else recording.rate_hz,
        start_ns=recording.start_ns or named.start_ns,
        named_centre_hz=named.centre_hz,
    )
