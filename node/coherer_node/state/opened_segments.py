"""Track the spill segments that a crashed decoder may have decoded after its last commit.

The next decoder decodes those frames again. If they expire or are damaged first, they count as
unknown and not as dropped, since their messages may have been written. Segments are read in order,
so the number of the last segment read marks them all. That mark is synced before each read.
"""

import contextlib
import os
import struct
from collections.abc import Callable, Collection
from pathlib import Path

from coherer_core.private_files import FILE_MODE
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.journal import Missions
from coherer_queues.queue.rules import SpillRules
from coherer_queues.queue.segments import Segment, WriteBudget
from coherer_queues.queue.spill import Spill

NAME = "opened"
MARK = struct.Struct("<4sIq")  # magic, version, the number of the last segment that was opened
MARK_HEAD = (b"COHO", 1)


def read_mark(folder: Path) -> int:
    """Return the number of the last segment that was opened, or 0 if there is no valid mark."""
    with contextlib.suppress(OSError, struct.error):
        magic, version, number = MARK.unpack((folder / NAME).read_bytes())
        return int(number) if (magic, version) == MARK_HEAD else 0
    return 0


def write_mark(folder: Path, number: int) -> None:
    """Overwrite the mark in place, which needs no free space. Decoding goes on if this fails."""
    with contextlib.suppress(OSError):
        if read_mark(folder) != number:
            descriptor = os.open(folder / NAME, os.O_CREAT | os.O_WRONLY, FILE_MODE)
            try:
                os.pwrite(descriptor, MARK.pack(*MARK_HEAD, number), 0)
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


class RecoveredSpill(Spill):
    """A spill that counts the loss of a `doubtful` segment as unknown, and not as dropped."""

    def __init__(
        self, rules: SpillRules, segments: list[Segment], wear: WriteBudget, missions: Missions,
        doubtful: Collection[int], count_unknown: Callable[[list[Gap]], None],
    ) -> None:  # fmt: skip
        super().__init__(rules, segments, wear, missions)
        self._doubtful, self._count_unknown = doubtful, count_unknown

    def remove(self, number: int, reason: Reason) -> list[Gap]:
        gaps = super().remove(number, reason)
        if number not in self._doubtful:
            return gaps
        self._count_unknown(gaps)
        return []
