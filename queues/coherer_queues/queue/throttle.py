"""The DSP stage's side of `throttle`: an SNR floor that lets the allowed rate through."""

from collections import deque

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, GIVEN_UP, FrameClass
from coherer_core.frames.identity import IDENTIFIES
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.estimates import summarise
from coherer_queues.queue.ranking import mark_watched

WINDOW_NS = 250_000_000  # of frames from which the floor is found
WINDOW_FRAMES = 16  # for which the window grows where frames are few: more finds it better, later


class Allowance(msgspec.Struct, frozen=True):
    """What a decoder under pressure asks of the DSP stage."""

    frames_per_s: float
    classes: tuple[FrameClass, ...]  # that may be held back
    watched: tuple[int, ...] = ()  # in order
    callsigns: bool = False  # whether frames that seem to hold a callsign are let through


class Throttle:
    def __init__(self, run: str) -> None:
        self._run = run
        self._recent: deque[tuple[int, Array]] = deque()
        self._frames = 0  # in the window

    def _note(self, snr_db: Array, now_ns: int) -> int:
        """Move the window on, and return its length."""
        recent = self._recent
        recent.append((now_ns, snr_db))
        self._frames += len(snr_db)
        while (
            recent[0][0] < now_ns - WINDOW_NS and self._frames - len(recent[0][1]) >= WINDOW_FRAMES
        ):
            self._frames -= len(recent.popleft()[1])
        return max(now_ns - recent[0][0], WINDOW_NS)

    def apply(
        self, batch: Batch, allowance: Allowance | None, now_ns: int
    ) -> tuple[Batch, list[Gap]]:
        """Return the batch with only the headers of the frames held back, and gaps for those."""
        frames = batch.frames
        if len(frames) == 0:
            return batch, []
        whole = frames["flags"] & GIVEN_UP == 0
        if allowance is None:
            self._note(frames["snr_db"][whole], now_ns)
            return batch, []
        mark_watched(frames, np.array(allowance.watched, np.uint32))
        trusted = (frames["flags"] & CLEAN != 0) | (frames["frame_class"] == FrameClass.WATCHED)
        classes = np.where(trusted, frames["frame_class"], FrameClass.OTHER)
        snr_db = np.where(np.isin(classes, allowance.classes), frames["snr_db"], np.inf)
        if allowance.callsigns:
            snr_db[frames["error_masks"][:, -1] == IDENTIFIES] = np.inf
        window_ns = self._note(snr_db[whole], now_ns)

        recent = np.concatenate([part for _, part in self._recent])
        surplus = len(recent) - int(allowance.frames_per_s * window_ns * 1e-9)
        if surplus <= 0:
            return batch, []
        floor_db = np.partition(recent, surplus - 1)[surplus - 1]
        held = np.flatnonzero((snr_db <= floor_db) & np.isfinite(snr_db) & whole)
        frames["frame_class"][held] = classes[held]
        gaps = summarise(frames.take(held), Reason.THROTTLE, self._run)
        return batch.without_bodies(held), gaps
