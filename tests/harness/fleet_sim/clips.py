"""A simulated node's clips: the product's ring and keeper, whose threads' steps are taken here.

Each sample holds its own number, so a clip shows whether it has the samples that it claims.
"""

import contextlib
import errno
import json
import os
import tarfile
from pathlib import Path
from unittest import mock

import msgspec
import numpy as np

from coherer_core.buckets import Span
from coherer_node.config.clipping import ring_shape
from coherer_node.config.plan import Plan
from coherer_node.pipeline.clips.folder import INDEX
from coherer_node.pipeline.clips.keeper import ClipKeeper
from coherer_node.pipeline.clips.ring import LINK, Ring
from coherer_node.pipeline.decoder_logic import DecoderLogic

STEPS_PER_REQUEST = 5  # A clip is open for about three steps, so most crashes meet one.
OPEN, SAVED, NOT_SAVED = "open", "saved", "listed as not saved"


def _numbered(first: int, count: int) -> bytes:
    return np.arange(first, first + count).astype("<u2").tobytes()


def _has_its_samples(path: Path) -> bool:
    try:
        with tarfile.open(path) as archive:
            data, metadata = (f.read() for member in archive if (f := archive.extractfile(member)))
        captures = json.loads(metadata)["captures"]
    except (OSError, ValueError, tarfile.TarError):
        return False
    ends = [*(each["core:sample_start"] for each in captures[1:]), len(data) // 2]
    return data == b"".join(
        _numbered(each["core:global_index"], end - each["core:sample_start"])
        for each, end in zip(captures, ends, strict=True)
    )


class Clips:
    """Asks for clips of a stream of cu8 samples, and follows each one that is begun."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self._folder, self._plan = folder, msgspec.structs.replace(plan, state=str(folder))
        self.fates: dict[str, str] = {}  # by name
        self.findings: list[str] = []
        self._held: set[str] = set()  # the clips that were on the disk at the last look
        self._sample = self._steps = 0

    def start_ring(self) -> None:
        self._ring, self._sample = Ring.create(self._folder, ring_shape(self._plan)), 0

    def end_ring(self) -> None:
        os.close(int((self._folder / LINK).readlink().name))
        (self._folder / LINK).unlink()

    def capture(self, span: Span, is_blind: bool) -> None:
        count = round(span.seconds * self._plan.signal.rate_hz)
        if not is_blind:
            self._ring.put(self._sample, span.from_ns, _numbered(self._sample, count))
        self._sample += count

    def start_keeper(self, decoder: DecoderLogic) -> None:
        self._keeper = ClipKeeper(self._plan, self._folder, self._folder, decoder.first_status)
        decoder.clips, decoder.dispatcher.on_untried = self._keeper, self._keeper.fates.add
        self._look(may_delete=False)

    def end_keeper(self) -> None:
        for each in self._keeper._open:
            each.archive.close()

    def lose_index(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "clips" / INDEX).write_bytes(b"")

    def step(self, now_ns: int, wall_ns: int, closing: bool, disk_fails: bool) -> None:
        keeper, self._steps = self._keeper, self._steps + 1
        if self._steps % STEPS_PER_REQUEST == 0:
            keeper.request(str(self._steps))
        triggers = [t for _ in range(keeper._waiting.qsize()) if (t := keeper._waiting.get())]
        error = OSError(errno.EIO, os.strerror(errno.EIO)) if disk_fails else None
        with mock.patch("os.fsync", side_effect=error):
            keeper.step(triggers, now_ns * 1e-9, wall_ns, closing)
        self._look(may_delete=True)
        if closing and keeper._open:
            self.findings.append("a stop left a clip open")

    def _look(self, may_delete: bool) -> None:
        """Compare the keeper's list with the files, and with the clips that were begun."""
        keeper, limit = self._keeper, self._plan.settings.clips.max_bytes
        now = {clip.name: NOT_SAVED if clip.trouble else SAVED for clip in keeper.listing}
        now |= {each.clip.name: OPEN for each in keeper._open}
        held = {name for name, fate in now.items() if fate == SAVED}
        owed = {name for name, fate in self.fates.items() if fate == OPEN}
        missing = (owed if may_delete else owed | self._held) - now.keys()
        drafts = (keeper.folder.draft(name) for name, fate in now.items() if fate == OPEN)
        files = set(keeper.folder.path.glob("*clip-*"))
        faults = {
            "a clip is gone, and is not listed": missing,
            "the list of clips differs from the files": files != {*drafts, *map(keeper.file, held)},
            "the clips are over their limit": sum(path.stat().st_size for path in files) > limit,
            "a clip has the wrong samples": not all(
                _has_its_samples(keeper.file(name)) for name in held - self._held
            ),
        }
        self.findings += [text for text, is_found in faults.items() if is_found]
        self.fates |= dict.fromkeys(missing, "gone") | now
        self._held = held
