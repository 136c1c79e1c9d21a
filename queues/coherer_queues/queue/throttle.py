"""The DSP stage's side of the policy `throttle`: an SNR floor that passes the allowed rate."""

from collections import deque

import msgspec
import numpy as np

from coherer_core.frames.batch import Batch
from coherer_core.frames.header import CLEAN, GIVEN_UP, IDENTIFIES, FrameClass
from coherer_core.kernels import Array
from coherer_core.records.gaps import Gap
from coherer_core.records.reasons import Reason
from coherer_queues.ledger.frame_gaps import gaps_for_frames
from coherer_queues.queue.ranking import mark_watched

# The floor is a quantile of the SNRs in a sliding window, which spans at least this time and this
# many frames. A larger window gives a steadier floor, but follows a change of load later.
MIN_WINDOW_NS, MIN_WINDOW_FRAMES = 250_000_000, 16


class Allowance(msgspec.Struct, frozen=True):
    """The limit on frames that a decoder under backpressure sends to the DSP stage."""

    frames_per_s: float
    classes: tuple[FrameClass, ...]  # the classes that may be held back
    watched: tuple[int, ...] = ()  # the watched targets, sorted
    callsigns: bool = False  # whether frames that seem to hold a callsign are let through


class Throttle:
    """Holds back the weakest frames, so that the rest stay within an allowance."""

    def __init__(self, dsp_id: str) -> None:
        self._dsp_id = dsp_id
        self._window: deque[tuple[int, Array]] = deque()  # each batch's time, and its frames' SNRs
        self._window_frames = 0

    def _advance_window(self, snr_db: Array, now_ns: int) -> int:
        """Add a batch's SNRs to the window, drop the oldest, and return its length in ns."""
        window = self._window
        window.append((now_ns, snr_db))
        self._window_frames += len(snr_db)
        while True:
            oldest_ns, oldest = window[0]
            if (
                oldest_ns >= now_ns - MIN_WINDOW_NS
                or self._window_frames - len(oldest) < MIN_WINDOW_FRAMES
            ):
                return max(now_ns - oldest_ns, MIN_WINDOW_NS)
            window.popleft()
            self._window_frames -= len(oldest)

    def apply(
        self, batch: Batch, allowance: Allowance | None, now_ns: int
    ) -> tuple[Batch, list[Gap]]:
        """Strip the bodies from the frames under the floor. Return the batch, and their gaps."""
        frames = batch.frames
        if len(frames) == 0:
            return batch, []
        has_body = frames["flags"] & GIVEN_UP == 0
        if allowance is None:
            self._advance_window(frames["snr_db"][has_body], now_ns)
            return batch, []
        mark_watched(frames, np.array(allowance.watched, np.uint32))
        trusted = (frames["flags"] & CLEAN != 0) | (frames["frame_class"] == FrameClass.WATCHED)
        classes = np.where(trusted, frames["frame_class"], FrameClass.OTHER)
        # A frame that must pass is given an infinite SNR, and still uses up the allowance.
        snr_db = np.where(np.isin(classes, allowance.classes), frames["snr_db"], np.inf)
        if allowance.callsigns:
            snr_db[frames["error_masks"][:, -1] == IDENTIFIES] = np.inf
        window_ns = self._advance_window(snr_db[has_body], now_ns)

        recent = np.concatenate([part for _, part in self._window])
        surplus = len(recent) - int(allowance.frames_per_s * window_ns * 1e-9)
        if surplus <= 0:
            return batch, []
        floor_db = np.partition(recent, surplus - 1)[surplus - 1]
        held = np.flatnonzero((snr_db <= floor_db) & np.isfinite(snr_db) & has_body)
        frames["frame_class"][held] = classes[held]
        gaps = gaps_for_frames(frames.take(held), Reason.THROTTLE, self._dsp_id)
        return batch.without_bodies(held), gaps
