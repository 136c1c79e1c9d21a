"""Identify one file's format, rate and centre from the flags, its metadata and its name."""

import logging
from dataclasses import replace
from pathlib import Path

from coherer_core.errors import InputError
from coherer_core.frames.signal import SampleFormat
from coherer_dsp.recordings import sigmf
from coherer_dsp.recordings.file_kinds import SOUND_ENDINGS
from coherer_dsp.recordings.file_names import parse_file_name
from coherer_dsp.recordings.recording import FORMATS, STANDARD_INPUT, Recording, size_of

log = logging.getLogger(__name__)

SOUND_MAGIC = (b"RIFF", b"RF64", b"fLaC", b"OggS")


def _is_sound(path: Path, given: SampleFormat | None) -> bool:
    """Return whether a file is sound, by its first bytes or, if no format is given, its ending."""
    with path.open("rb") as file:
        magic = file.read(4)
    return magic in SOUND_MAGIC or (given is None and path.suffix.lower() in SOUND_ENDINGS)


def _from_contents(path: Path, given: SampleFormat | None, named: SampleFormat | None) -> Recording:
    """Describe a recording from its metadata or header, or else as raw samples.

    `given` is the format that the user gave, and `named` is the format that the name implies.
    """
    size = size_of(path)
    sigmf.refuse_unreadable(path)
    if path.suffix.lower() in (sigmf.META, sigmf.DATA):
        return sigmf.read_pair(path, given)
    if size is not None and path.suffix.lower() == sigmf.ARCHIVE:
        return sigmf.read_archive(path, given)
    if size is not None and _is_sound(path, given):
        from coherer_dsp.recordings.sound import read_sound  # soundfile is slow to load

        recording = read_sound(path, size)
        if given is not None and recording.coding is None:
            return replace(recording, sample_format=given)
        if given not in (None, recording.sample_format):
            log.warning("--format is ignored, since the header of %s gives its encoding", path)
        return recording
    sample_format = named if given is None else given
    if sample_format is None:
        raise InputError(
            f"cannot tell the format of {path} from its name; give --format {'|'.join(FORMATS)}"
        )
    return Recording(str(path), sample_format, size=size)


def identify_file(name: str, format_name: str | None, audio: bool) -> Recording:
    """Describe one file, or standard input for "-"."""
    given = None if format_name is None else FORMATS[format_name]
    if name == STANDARD_INPUT:
        if given is None and not audio:
            log.info("reading standard input as cu8; give --format if it is not")
        return Recording(name, SampleFormat.CU8 if given is None else given)
    named = parse_file_name(Path(name))
    recording = _from_contents(
        Path(name), given, SampleFormat.CS16 if audio else named.sample_format
    )
    return replace(
        recording,
        rate_hz=named.rate_hz if recording.rate_hz is None else recording.rate_hz,
        start_ns=recording.start_ns or named.start_ns,
        named_centre_hz=named.centre_hz,
    )
