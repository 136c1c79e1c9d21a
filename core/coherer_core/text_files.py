"""Read a text file that a user wrote or saved."""

from pathlib import Path

from coherer_core.errors import InputError

MAX_FILE_BYTES = 1 << 20  # A larger file is probably a mistake, such as a recording.


def read_text_file(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    """Return a UTF-8 file's text without any byte order mark, or raise InputError."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if len(text) > most_bytes:
        raise InputError(f"{path} is over {most_bytes >> 20} MB; check the path")
    return text
