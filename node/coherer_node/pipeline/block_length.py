"""How long a live stream's blocks are. Each costs a fixed time, so longer ones cost less CPU."""

FAST_BLOCK_S, BLOCK_S = 0.2, 0.05  # of the wall clock. A message is delayed by up to this much.
SHORTEST_S = 0.02  # that the queue's capacity may force
QUEUE_SHARE = 0.5  # that one block's frames may fill, or an idle node would drop frames
LEAST_BATCH_FRAMES = 16


def fitting_frames(capacity: int) -> int:
    """The most that one batch may bring to a queue of that capacity."""
    return max(int(QUEUE_SHARE * capacity), LEAST_BATCH_FRAMES)


class BlockLength:
    def __init__(self, given_s: float | None) -> None:
        self._given_s, self._last_s, self._frames = given_s, 0.0, 0
        self._effort = ""

    def note(self, frames: int) -> None:
        self._frames += frames

    def next_s(self, effort: str, capacity: int, throttled: bool) -> float:
        """It starts short, and at most doubles, since only the last block's frames are known.

        Those say nothing of another effort, so a change starts it again.
        """
        if effort != self._effort:
            self._effort, self._last_s = effort, 0.0
        wanted_s = self._given_s or (FAST_BLOCK_S if effort == "fast" else BLOCK_S)
        growth = min(QUEUE_SHARE * capacity / max(self._frames, 1), 2)
        fitting_s = 0.0 if throttled else growth * self._last_s
        self._last_s, self._frames = min(max(fitting_s, SHORTEST_S), wanted_s), 0
        return self._last_s
