"""Keep stored data from the machine's other users."""

import contextlib
import logging
import os
import stat
from pathlib import Path

log = logging.getLogger(__name__)

FILE_MODE, FOLDER_MODE = 0o600, 0o700


def private_opener(path: str, flags: int) -> int:
    """Open a file for the built-in `open`. A new file is its owner's alone."""
    return os.open(path, flags, FILE_MODE)


def create_private(path: Path) -> None:
    """Make an empty file that is its owner's alone, unless the file exists.

    A file that exists is not opened, since closing it would drop this process's SQLite locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, FILE_MODE))


def make_private(path: Path) -> None:
    """Leave a file or a folder to its owner alone, if it is open to every user.

    A mode that admits only the owner's group is somebody's choice, so it stays. A failure is
    ignored, since some file systems have no permissions.
    """
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO:
            path.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))


def make_secret_private(path: Path) -> None:
    """Make a user's file that holds a token or a key private, or warn that it is not.

    Another user's file is left as it is, and so is one under /etc, since a service may need to
    read it as another user.
    """
    with contextlib.suppress(OSError):
        real = path.resolve()
        if not real.is_file():
            return
        if real.stat().st_uid == os.geteuid() and not real.is_relative_to("/etc"):
            make_private(real)
        if real.stat().st_mode & stat.S_IROTH:
            log.warning(
                "every user can read the secret in %s; give the file the group of the user who "
                "needs it, and run chmod 640 on it",
                real,
            )
