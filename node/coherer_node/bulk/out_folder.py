"""The folder that `--out` names, with a record of what each of its files was decoded from.

FOLDER/NAME.csv                   a finished output, which appears whole or not at all
FOLDER/.coherer/KEY.json          its record
FOLDER/.coherer/KEY.draft         the output, while it is being written
FOLDER/.coherer/KEY.*             a long recording's checkpoint: see `checkpoints.py`
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from coherer_core.errors import InputError
from coherer_core.records.totals import Totals
from coherer_dsp.recordings.file_kinds import RECORDING_ENDINGS
from coherer_node.config.settings import FORMATS

log = logging.getLogger(__name__)

VERSION = 1  # of the records
WORK_FOLDER = ".coherer"
LOCK_WAIT_S, LOCK_POLL_S = 2.0, 0.05  # The workers of a killed decode hold its lock for a moment.


class Record(msgspec.Struct, kw_only=True):
    """What an output was decoded from. Paths and names are bytes, since they may not be UTF-8."""

    version: int = VERSION
    name: bytes
    sources: list[bytes]  # the real paths of the recording's files
    fingerprint: str  # of those files' sizes and times, and of the settings
    size: int | None = None  # of the output, or None until that is in its place
    totals: Totals


def _read_record(path: Path) -> Record | None:
    with contextlib.suppress(OSError, msgspec.MsgspecError):
        record = msgspec.json.decode(path.read_bytes(), type=Record)
        return record if record.version == VERSION else None
    return None


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file's contents, so that a crash leaves the old contents or the new."""
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(data)
    draft.replace(path)


class Output:
    """One file of the folder."""

    def __init__(self, folder: Path, name: str) -> None:
        self.path, self._name = folder / name, os.fsencode(name)
        self._stem = folder / WORK_FOLDER / hashlib.sha256(self._name).hexdigest()[:32]
        self.draft, self._record = self.work_file("draft"), self.work_file("json")

    def work_file(self, ending: str) -> Path:
        return self._stem.with_suffix(f".{ending}")

    def finished(self, fingerprint: str) -> Totals | None:
        """Return the totals of an output that is whole and up to date, or else None."""
        record = _read_record(self._record)
        if not (record and record.size is not None and self.path.is_file()):
            return None
        if record.fingerprint != fingerprint:
            log.warning("decoding it again, since it or the settings have changed")
        elif record.size != self.path.stat().st_size:
            log.warning("decoding it again, since %s has changed", self.path)
        else:
            return record.totals
        return None

    def check_owner(self, sources: Sequence[bytes]) -> None:
        """Refuse to replace the output of another recording that has the same name."""
        record = _read_record(self._record)
        if record and self.path.exists() and not set(record.sources) & set(sources):
            other = Path(os.fsdecode(record.sources[0]))
            if other.exists():
                raise InputError(
                    f"{self.path} holds the messages of {other}; delete it, or give another --out"
                )

    def commit(self, sources: list[bytes], fingerprint: str, totals: Totals) -> None:
        """Move the draft to its place. A file there that no decode wrote is kept as a backup."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.is_file() and not self._record.exists():
            backups = (self.path.with_name(f"{self.path.name}.~{n}~") for n in range(1, 10**6))
            backup = self.path.rename(next(path for path in backups if not path.exists()))
            log.warning("%s was already there, and is now %s", self.path, backup.name)
        record = Record(name=self._name, sources=sources, fingerprint=fingerprint, totals=totals)
        write_whole(self._record, msgspec.json.encode(record))
        self.draft.replace(self.path)
        record.size = self.path.stat().st_size
        write_whole(self._record, msgspec.json.encode(record))

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        self._record.unlink(missing_ok=True)


class OutFolder:
    """The outputs in a folder that this process has locked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_source: dict[bytes, list[Record]] = defaultdict(list)
        for record in filter(None, map(_read_record, (path / WORK_FOLDER).glob("*.json"))):
            self._by_source[record.sources[0]].append(record)

    def remove_doubles(self, output: Output, sources: Sequence[bytes]) -> None:
        """Remove any earlier output of the same files and format, which had another name."""
        for record in (each for source in sources for each in self._by_source.get(source, ())):
            name = Path(os.fsdecode(record.name))
            earlier, is_inside = Output(self.path, str(name)), ".." not in name.parts
            if (
                is_inside
                and not name.is_absolute()
                and earlier.path != output.path
                and name.suffix == output.path.suffix
                and set(record.sources) <= set(sources)
                and _read_record(earlier.work_file("json")) == record
            ):
                earlier.remove()
                log.warning("%s takes the place of %s", output.path, earlier.path)


def is_output(folder: Path | None, path: Path) -> bool:
    """Return whether a file holds messages, by its ending or by a record in the output folder."""
    if path.suffix.removeprefix(".") in FORMATS and path.suffix not in RECORDING_ENDINGS:
        return True
    name = os.path.relpath(os.path.realpath(path), os.path.realpath(folder)) if folder else ""
    return folder is not None and os.path.lexists(Output(folder, name).work_file("json"))


def _lock(descriptor: int, folder: Path) -> None:
    deadline_s = time.monotonic() + LOCK_WAIT_S
    while True:
        try:
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline_s:
                raise InputError(
                    f"another decode is writing to {folder}; wait for it, or give another --out"
                ) from None
        time.sleep(LOCK_POLL_S)


@contextlib.contextmanager
def open_out_folder(path: Path) -> Iterator[OutFolder]:
    """Make and lock the folder, and delete the drafts that a killed decode left."""
    work = path / WORK_FOLDER
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock = (work / "lock").open("a")
    except OSError as error:
        raise InputError(f"cannot write to {path}: {error.strerror}; check --out") from None
    with lock:
        _lock(lock.fileno(), path)
        for draft in (*work.glob("*.draft"), *work.glob("*.new")):
            draft.unlink()
        yield OutFolder(path)
