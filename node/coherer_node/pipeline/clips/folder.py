"""Keep a folder of clips within its limits, and list the clips in it."""

import contextlib
import logging
import re
import secrets
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import msgspec

from coherer_core.buckets import SECOND_NS
from coherer_core.private_files import FOLDER_MODE, private_opener
from coherer_core.uplink.clips import MAX_LISTED, Clip, ClipReason
from coherer_node.config.settings import Clips

log = logging.getLogger(__name__)

ENDING, DRAFT, INDEX = ".sigmf", ".draft", ".clips.json"
NAME_TIME = "%Y%m%d_%H%M%S"
OWN_NAME = re.compile(rf"clip-(\d{{8}}_\d{{6}})Z-({'|'.join(ClipReason)})-[0-9a-f]{{8}}")
DAY_NS = 86_400 * SECOND_NS
MAX_UNSAVED = 20  # The list has this many of the latest clips that could not be saved.
INTERRUPTED = "the node crashed or lost power while it wrote the clip"
# Clips leave this much of the disk free, since the ledger and the spill may be on it too.
SPARE_BYTES = 200_000_000


class NoRoomError(Exception):
    """A limit keeps a clip from being saved. The text names the limit."""


class Index(msgspec.Struct, kw_only=True):
    """The file that describes the clips, oldest first. The clips open without it."""

    version: Literal[1] = 1
    clips: list[Clip] = []
    # The time and reason of each clip that was begun in the last day, even if it has been deleted.
    begun: list[tuple[int, str]] = []


def new_name(reason: ClipReason, at_ns: int) -> str:
    when = datetime.fromtimestamp(at_ns // SECOND_NS, UTC)
    return f"clip-{when:{NAME_TIME}}Z-{reason}-{secrets.token_hex(4)}"


def _from_name(name: str, nbytes: int = 0, trouble: str = "") -> Clip:
    """Describe a clip that the index lacks. Raise ValueError if the name is not a clip's."""
    if not (match := OWN_NAME.fullmatch(name)):
        raise ValueError(f"{name} is not a clip's name")
    when, reason = match.groups()
    at_ns = int(datetime.strptime(f"{when}Z", f"{NAME_TIME}%z").timestamp()) * SECOND_NS
    return Clip(
        name=name, reason=reason, at_ns=at_ns, from_ns=at_ns, to_ns=at_ns, nbytes=nbytes,
        trouble=trouble,
    )  # fmt: skip


class ClipFolder:
    """Makes room for each new clip. It deletes only files that have a clip's name.

    A clip of an overload never takes the place of an emergency's or a request's.
    """

    def __init__(self, path: Path, limits: Clips) -> None:
        self.path, self._limits, self._index = path, limits, Index()
        self._reserved: dict[str, int] = {}  # the bytes of each clip that is being written
        self._unsaved: list[Clip] = []
        with contextlib.suppress(OSError, ValueError):
            self._index = msgspec.json.decode((path / INDEX).read_bytes(), type=Index)
        with contextlib.suppress(OSError):
            for draft in sorted(path.glob(f".clip-*{DRAFT}")):
                draft.unlink()
                with contextlib.suppress(ValueError):  # The index has a draft too.
                    self.add_unsaved(clip := _from_name(draft.stem[1:], trouble=INTERRUPTED))
                    log.warning("the clip %s was not saved, because %s", clip.name, INTERRUPTED)
        self.look()

    @property
    def listing(self) -> tuple[Clip, ...]:
        return *self._index.clips[MAX_UNSAVED - MAX_LISTED :], *self._unsaved

    def file(self, name: str) -> Path:
        return self.path / f"{name}{ENDING}"

    def draft(self, name: str) -> Path:
        return self.path / f".{name}{DRAFT}"

    def look(self) -> None:
        """Bring the list up to date with the files, which a user may have moved."""
        with contextlib.suppress(OSError):
            found = {path.stem: path for path in self.path.glob(f"clip-*{ENDING}")}
            kept = [
                msgspec.structs.replace(clip, nbytes=file.stat().st_size)
                for clip in self._index.clips
                if (file := found.pop(clip.name, None))
            ]
            for name, path in sorted(found.items(), reverse=True):
                with contextlib.suppress(ValueError):
                    kept.insert(0, _from_name(name, path.stat().st_size))
            self._index.clips = kept

    def reserve(self, name: str, reason: ClipReason, nbytes: int, now_ns: int) -> None:
        """Count a new clip against the day's limit and make room for it, or raise NoRoomError."""
        index, most = self._index, self._limits.max_per_day
        index.begun = [each for each in index.begun if abs(now_ns - each[0]) < DAY_NS]
        if len(index.begun) >= most:
            raise NoRoomError(f"the node has saved {most} clips in a day (clips.max_per_day)")
        overloads = sum(earlier == ClipReason.OVERLOAD for _, earlier in index.begun)
        if reason is ClipReason.OVERLOAD and overloads >= max(most // 2, 1):
            raise NoRoomError(
                "overloads have had their half of the day's clips (clips.max_per_day)"
            )
        self.path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        self.look()
        self.make_room(name, reason, nbytes)
        index.begun.append((now_ns, reason))
        self._save_index()

    def make_room(self, name: str, reason: str, nbytes: int) -> None:
        """Delete old clips so that a draft can grow to `nbytes`, or raise NoRoomError."""
        clips, reserved = self._index.clips, self._reserved | {name: nbytes}
        written = sum(path.stat().st_size for path in map(self.draft, reserved) if path.exists())
        needed = sum(reserved.values())
        over_limit = sum(clip.nbytes for clip in clips) + needed - self._limits.max_bytes
        over_disk = needed - written + SPARE_BYTES - shutil.disk_usage(self.path).free
        surplus_bytes, doomed = max(over_limit, over_disk), list[Clip]()
        surplus_clips = len(clips) + len(reserved) + MAX_UNSAVED - MAX_LISTED
        for clip in sorted(clips, key=lambda clip: clip.reason != ClipReason.OVERLOAD):
            may_go = clip.reason == ClipReason.OVERLOAD or reason != ClipReason.OVERLOAD
            if may_go and (surplus_bytes > 0 or surplus_clips > len(doomed)):
                doomed.append(clip)
                surplus_bytes -= clip.nbytes
        if surplus_bytes > 0 or surplus_clips > len(doomed):
            raise NoRoomError(
                f"the disk of {self.path} is nearly full" if over_disk > max(over_limit, 0)
                else "the clips' folder is full (clips.max_bytes)"
            )  # fmt: skip
        for clip in doomed:
            self.file(clip.name).unlink(missing_ok=True)
            clips.remove(clip)
        self._reserved = reserved

    def add(self, clip: Clip) -> None:
        """Give a finished draft its name, and list it."""
        self.draft(clip.name).replace(self.file(clip.name))
        del self._reserved[clip.name]
        self._index.clips.append(clip)
        with contextlib.suppress(OSError):  # The clip is saved, and `look` can list it by its name.
            self._save_index()

    def add_unsaved(self, clip: Clip) -> None:
        """Delete any draft of a clip that cannot be saved, and list the clip with its trouble."""
        with contextlib.suppress(OSError):
            self.draft(clip.name).unlink()
        self._reserved.pop(clip.name, None)
        self._unsaved = [*self._unsaved, clip][-MAX_UNSAVED:]

    def _save_index(self) -> None:
        draft = self.draft("clip-index")
        with open(draft, "wb", opener=private_opener) as file:
            file.write(msgspec.json.encode(self._index))
        draft.replace(self.path / INDEX)
