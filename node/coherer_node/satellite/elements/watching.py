"""Give a running node new orbital elements whenever their file changes.

A thread of the DSP stage looks at the file. A process of its own reads it, since parsing a large
catalogue would hold Python's lock for seconds, and the samples would wait.
"""

import logging
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from coherer_core.errors import InputError
from coherer_dsp.satellite.demodulator import Demodulator
from coherer_dsp.satellite.downlink import Band, ElementSets, OrbitFile
from coherer_node.satellite.elements.files import checksum

log = logging.getLogger(__name__)

POLL_S = 1.0  # A file is read once it has stayed the same for this long, so that a write has ended.
READ_TIMEOUT_S = 300.0  # The largest file takes a small part of this on a busy Raspberry Pi.
READER = "coherer_node.satellite.elements.reader"

Update = Callable[[dict[str, ElementSets]], None]


def _read_in_process(file: OrbitFile) -> tuple[dict[str, ElementSets], list[str]]:
    """Return the wanted satellites' sets and the warnings, or raise InputError."""
    done = subprocess.run(
        [sys.executable, "-P", "-m", READER],
        input=msgspec.json.encode(file),
        capture_output=True,
        timeout=READ_TIMEOUT_S,
        check=True,
    )
    found = msgspec.json.decode(done.stdout, type=tuple[dict[str, ElementSets], list[str]] | str)
    if isinstance(found, str):
        raise InputError(found)
    return found


class Watcher:
    """Passes on the sets in each new version of a file. Other satellites keep their sets."""

    def __init__(self, file: OrbitFile, update: Update) -> None:
        self._file, self._path, self._update = file, Path(file.path), update
        self._checksum: int | None = file.checksum
        # The file's state at the last poll, and when it was last read.
        self._seen: tuple[int, ...] | None = None
        self._read: tuple[int, ...] | None = None

    def _state(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def poll(self) -> None:
        before, self._seen = self._seen, self._state()
        if self._seen != before or self._seen == self._read:
            return
        self._read = self._seen
        if (crc := checksum(self._path)) == self._checksum:
            return
        try:
            found, warnings = _read_in_process(self._file)
        except (InputError, OSError, subprocess.SubprocessError) as error:
            log.warning("keeping the orbital elements that the node has: %s", error)
            return
        finally:  # If the file changed meanwhile, nothing shows which version was read.
            self._checksum = crc if self._state() == self._read else None
        self._update(found)
        for warning in warnings:
            log.warning("%s; the node keeps any elements that it has for them", warning)
        log.info(
            "read %s again, with elements for %d of %d satellites",
            self._path, len(found), len(self._file.wanted),
        )  # fmt: skip


def watch(band: Band, demodulator: Demodulator) -> None:
    """Keep a demodulator's orbits up to date, for as long as the process lives."""
    if band.orbit_file:
        watcher = Watcher(band.orbit_file, demodulator.attributor.update)
        while True:
            watcher.poll()
            time.sleep(POLL_S)
