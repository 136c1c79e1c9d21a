"""Identify the one recording that a path names, whether the path is a file or a folder."""

from coherer_core.errors import InputError
from coherer_dsp.recordings.finding import find_recordings
from coherer_dsp.recordings.recording import Recording


def identify_recording(name: str, format_name: str | None = None, audio: bool = False) -> Recording:
    """Describe the recording at a path, or standard input for "-".

    A folder must hold exactly one recording. A `format_name` overrides the file's own format. With
    `audio`, a raw file needs no format.
    """
    found = find_recordings([name])
    if not found:
        raise InputError(f"{name} is a folder that holds no recording; check the path")
    if len(found) > 1:
        raise InputError(
            f"{name} is a folder that holds {len(found)} recordings; "
            f"name one of them, such as {found[0].path}"
        )
    return found[0].identify(format_name, audio)
