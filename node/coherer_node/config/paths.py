"""Find the folder in which a stream keeps its state."""

from pathlib import Path

import platformdirs

STREAMS = "streams"  # the subfolder that holds a folder for each named stream


def stream_folder(state: str | None, stream: str | None = None) -> Path:
    """Return a stream's folder, under the given state folder or else the user's default one."""
    folder = Path(state) if state else platformdirs.user_state_path("coherer")
    return folder / STREAMS / stream if stream else folder
