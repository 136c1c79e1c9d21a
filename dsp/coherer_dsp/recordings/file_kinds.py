"""Tell recordings from the other files that lie beside them, by their endings and first bytes."""

import codecs
import mimetypes
from pathlib import Path

from coherer_dsp.recordings import sigmf
from coherer_dsp.recordings.file_names import RAW_ENDINGS

# libsndfile cannot read the last row, but its error tells the user to convert the file.
SOUND_ENDINGS = (
    ".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2",
    ".au", ".snd", ".aif", ".aiff", ".aifc", ".caf", ".voc", ".sph", ".nist", ".sf", ".ircam",
    ".avr", ".htk", ".iff", ".svx", ".8svx", ".mat", ".paf", ".pvf", ".sds", ".wve", ".xi",
    ".m4a", ".aac", ".wma",
)  # fmt: skip
RECORDING_ENDINGS = {
    *RAW_ENDINGS, *SOUND_ENDINGS, sigmf.META, sigmf.DATA, sigmf.ARCHIVE, ".sdriq", ".ziq", ".raw",
    ".bin", ".iq", ".dat",
}  # fmt: skip
# A packed recording cannot be read, but the user is told so.
PACKED_ENDINGS = (".gz", ".xz", ".bz2", ".zst", ".zip")
# These are binary files that receivers and desktops leave, and that have no registered media type.
OTHER_ENDINGS = (
    ".truth", ".parquet", ".kiss", ".kss", ".db", ".sqlite", ".sqlite3", ".npz", ".pyc",
    ".docx", ".xlsx", ".odt", ".ods", ".webp", ".lnk", ".part", ".tmp", sigmf.COLLECTION,
)  # fmt: skip
TEXT_BYTES = 4096  # a file is judged to be text by this many of its first bytes


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(TEXT_BYTES)
    try:
        return "".join(
            codecs.getincrementaldecoder("utf-8-sig")().decode(head).split()
        ).isprintable()
    except UnicodeError:
        return False


def may_be_recording(path: Path) -> bool:
    """Return whether a file in a folder may be a recording. A doubtful file counts as one."""
    ending, inner = path.suffix.lower(), Path(path.stem).suffix.lower()
    try:
        if ending in RECORDING_ENDINGS:
            return path.is_file() or not path.exists()  # reading a pipe would wait for ever
        if inner in RECORDING_ENDINGS and not ending[1:].isdigit():
            return ending in PACKED_ENDINGS  # else an output, which is named after its recording
        is_other = ending in OTHER_ENDINGS or ending in mimetypes.types_map
        return path.is_file() and not (is_other or ending in PACKED_ENDINGS or _is_text(path))
    except OSError:
        return True
