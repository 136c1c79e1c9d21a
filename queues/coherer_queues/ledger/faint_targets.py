"""Correct the estimate for the faint targets that an overloaded decoder has not come to know.

Most messages of a faint Mode S aircraft can be decoded only once one of its rare clear ones has
made it known. A decoder that tries few faint frames knows fewer such aircraft, so its samples give
less than the same frames would give an unloaded decoder. A faint frame is one that `balanced`
detects and `fast` does not.
"""

import math

# For each ceiling: by how much faint frames' yield is low while hardly any have been tried.
# This and LEARNING_S are fitted to simulated skies of 12 to 150 aircraft.
MOST_UNSEEN = (0.0, 0.12, 0.26)
LEARNING_S = 5.0  # of samples whose faint frames are all tried, in which that falls by 1/e
KNOWN_S = 60.0  # of the clock, for which a decoder remembers a target
LONGEST_STEP_S = 5.0  # between two batches' samples. A longer one is a break, or a new run.


class FaintTargets:
    def __init__(self, ceiling: int) -> None:
        self._most, self._last_s = MOST_UNSEEN[ceiling], 0.0
        # Lately: the seconds of samples, the weight of the frames that any effort detects, and the
        # weight of the faint frames that were tried.
        self._heard_s = self._base = self._tried = 0.0

    def note_listening(self, until_s: float, base: float) -> None:
        """`until_s` is by the stream's own count of samples."""
        step_s, self._last_s = until_s - self._last_s, until_s
        self._heard_s += min(max(step_s, 0), LONGEST_STEP_S)
        self._base += base

    def note_tried(self, weight: float) -> None:
        self._tried += weight

    def age(self, seconds: float) -> None:
        kept = math.exp(-seconds / KNOWN_S)
        self._heard_s, self._base, self._tried = (
            kept * self._heard_s,
            kept * self._base,
            kept * self._tried,
        )

    def unseen_share(self, faint_per_base: float) -> float:
        """The evidence is from all of the time so far, at whose middle half as much was learnt."""
        tried = min(self._tried / (self._base * faint_per_base + 1e-9), 1)
        ours, unloaded = (math.exp(-share * self._heard_s / 2 / LEARNING_S) for share in (tried, 1))
        return self._most * (ours - unloaded)
