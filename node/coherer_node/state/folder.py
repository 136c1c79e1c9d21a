"""Lock a state folder, and keep each DSP stage's own count of the frames that it produced.

A state folder holds:

ledger.db     the ledger, gap records, the spill's index and the outbox
interim       the latest checkpoint, between synced commits
outline       the map's range outline
spill/        segments of frames
opened        the number of the last segment read, whose frames a crash leaves in doubt
runs/         a tally for each process of the DSP stage that the ledger has not settled
clips/        SigMF archives of the samples around incidents, and their index
supervisor    the id of the supervisor that last held the folder
ballast       deleted when the disk is full, so that the ledger can still be written
streams/      a folder like this one for each named stream
"""

import contextlib
import fcntl
import logging
import os
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from coherer_core.errors import InputError
from coherer_core.private_files import FILE_MODE, FOLDER_MODE

log = logging.getLogger(__name__)

LOCK_WAIT_S = 1.0  # The stages of a killed supervisor take a moment to exit.
TALLY = struct.Struct("<4sIq")  # magic, version, frames produced
TALLY_HEAD = (b"COHT", 1)


def _try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def lock(folder: Path) -> int:
    """Lock the folder, and return a descriptor. The lock lasts while any process holds that."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{folder} is not a folder; give --state a folder") from None
    descriptor = os.open(folder, os.O_RDONLY)
    deadline = time.monotonic() + LOCK_WAIT_S
    while not _try_lock(descriptor):
        if time.monotonic() > deadline:
            os.close(descriptor)
            raise InputError(f"another node is using {folder}; stop it, or give another --state")
        time.sleep(0.02)
    return descriptor


def in_use(path: Path) -> bool:
    """Return whether a process holds the lock on a folder or a tally."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return not _try_lock(descriptor, fcntl.LOCK_SH)  # Two probes must not see each other.
    finally:
        os.close(descriptor)


class Tally:
    """A file with a DSP stage's count of frames, which outlives `kill -9`.

    The file is locked while the stage is alive.
    """

    def __init__(self, folder: Path, dsp_id: str) -> None:
        self._descriptor: int | None = None
        try:
            (folder / "runs").mkdir(FOLDER_MODE, exist_ok=True)
            draft = folder / "runs" / "draft"
            descriptor = os.open(draft, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, FILE_MODE)
            _try_lock(descriptor)
            os.write(descriptor, TALLY.pack(*TALLY_HEAD, 0))
            draft.rename(draft.with_name(f"{dsp_id}.tally"))
            self._descriptor = descriptor
        except OSError as error:
            log.warning(
                "cannot keep a tally in %s (%s); a crash may leave frames uncounted",
                folder,
                error.strerror,
            )

    def note(self, produced: int) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):  # The decoder stage reports a failing disk.
                os.pwrite(self._descriptor, TALLY.pack(*TALLY_HEAD, produced), 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def dead_stages(folder: Path) -> Iterator[tuple[str, int]]:
    """Yield the id of each DSP stage that has ended, with the number of frames that it produced."""
    for path in sorted(folder.glob("runs/*.tally")):
        with contextlib.suppress(OSError):
            if not in_use(path):
                magic, version, produced = TALLY.unpack(
                    path.read_bytes()[: TALLY.size].ljust(TALLY.size)
                )
                yield path.stem, produced if (magic, version) == TALLY_HEAD else 0


def remove_tally(folder: Path, dsp_id: str) -> None:
    (folder / "runs" / f"{dsp_id}.tally").unlink(missing_ok=True)
