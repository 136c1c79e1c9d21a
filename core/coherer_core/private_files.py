"""Keep stored data from the machine's other users."""

import contextlib
import grp
import logging
import os
import stat
import tempfile
from pathlib import Path

log = logging.getLogger(__name__)

FILE_MODE, FOLDER_MODE = 0o600, 0o700
GROUP_MODE = 0o640
SERVICE = "coherer"  # the name of a node's service, and of its user and group
SERVICE_SETTINGS = Path("/etc/coherer.toml")


def private_opener(path: str, flags: int) -> int:
    """Open a file for the built-in `open`. A new file is its owner's alone."""
    return os.open(path, flags, FILE_MODE)


def create_private(path: Path) -> None:
    """Make an empty file that is its owner's alone, unless the file exists.

    A file that exists is not opened, since closing it would drop this process's SQLite locks on it.
    """
    with contextlib.suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, FILE_MODE))


def replace_file(path: Path, data: bytes, mode: int, owner: tuple[int, int] = (-1, -1)) -> None:
    """Replace a file in one step. The draft is private until it has the new owner and mode."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as draft:
            draft.write(data)
            draft.flush()
            os.fchown(descriptor, *owner)
            os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        Path(name).replace(path)
    finally:
        Path(name).unlink(missing_ok=True)


def write_for_group(path: Path, data: bytes, group: int | None) -> None:
    """Replace a file with one that only this user, and the group if one is given, can read."""
    if group is None:
        replace_file(path, data, FILE_MODE)
    else:
        replace_file(path, data, GROUP_MODE, (-1, group))


def make_private(path: Path) -> None:
    """Leave a file or a folder to its owner alone, if it is open to every user.

    A mode that admits only the owner's group is somebody's choice, so it stays. A failure is
    ignored, since some file systems have no permissions.
    """
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & stat.S_IRWXO:
            path.chmod(mode & ~(stat.S_IRWXG | stat.S_IRWXO))


def _leave_to_service(path: Path) -> None:
    """Close the service's settings to all but the service, if they are open to every user."""
    if path.stat().st_mode & stat.S_IRWXO:
        try:
            os.chown(path, -1, grp.getgrnam(SERVICE).gr_gid)
            path.chmod(GROUP_MODE)
        except KeyError:  # A unit that has no such group runs as a user of somebody's choice.
            if not Path(f"/etc/systemd/system/{SERVICE}.service").exists():
                path.chmod(FILE_MODE)


def make_secret_private(path: Path) -> None:
    """Make a user's file that holds a token or a key private, or warn that it is not.

    Root leaves the service's settings to the service. Any other file of another user or under /etc
    is left as it is, since a service may need to read it as another user.
    """
    with contextlib.suppress(OSError):
        real = path.resolve()
        if not real.is_file():
            return
        if real == SERVICE_SETTINGS.resolve() and os.geteuid() == 0:
            _leave_to_service(real)
        elif real.stat().st_uid == os.geteuid() and not real.is_relative_to("/etc"):
            make_private(real)
        if real.stat().st_mode & stat.S_IROTH:
            log.warning(
                "every user can read the secret in %s; give the file the group of the user who "
                "needs it, and run chmod 640 on it",
                real,
            )
