"""Correct the loss estimate for the faint targets that an overloaded decoder has not learnt.

Some messages, such as most from a faint Mode S aircraft, can be decoded only after a rare clear
message has made their target known. A decoder that tries few faint frames knows fewer such targets,
so its probes give fewer messages than they would give an unloaded decoder. A faint frame is one
that `balanced` detects and `fast` does not. A base frame is one that every effort detects.
"""

import math

# For each ceiling, the share by which faint frames' yield is too low while hardly any have been
# tried. This and LEARNING_S are fitted to simulated skies of 12 to 150 aircraft.
MAX_YIELD_DEFICIT = (0.0, 0.12, 0.26)
LEARNING_S = 5.0  # The deficit falls by 1/e in this much listening, if all faint frames are tried.
KNOWN_S = 60.0  # A decoder remembers a target for about this long.
LONGEST_STEP_S = 5.0  # A longer step between batches is a break or a restart, and counts as this.


class FaintTargets:
    """Estimates how far the faint frames' measured yield is below an unloaded decoder's."""

    def __init__(self, ceiling: int) -> None:
        self._max_deficit, self._stream_s = MAX_YIELD_DEFICIT[ceiling], 0.0
        # These are fading sums: of the listening time, of the weight of the base frames detected,
        # and of the weight of the faint frames tried.
        self._listened_s = self._base_weight = self._tried_weight = 0.0

    def note_listening(self, stream_s: float, base_weight: float) -> None:
        """Note the base frames that were detected up to a time on the stream's sample clock."""
        step_s, self._stream_s = stream_s - self._stream_s, stream_s
        self._listened_s += min(max(step_s, 0), LONGEST_STEP_S)
        self._base_weight += base_weight

    def note_tried(self, faint_weight: float) -> None:
        self._tried_weight += faint_weight

    def fade(self, seconds: float) -> None:
        kept = math.exp(-seconds / KNOWN_S)
        self._listened_s *= kept
        self._base_weight *= kept
        self._tried_weight *= kept

    def yield_deficit(self, faint_per_base: float) -> float:
        """Return the share by which to raise the faint frames' yield.

        The yield is a mean over all the listening so far, so the deficit is taken at its midpoint.
        """
        tried_share = min(self._tried_weight / (self._base_weight * faint_per_base + 1e-9), 1)
        loaded, unloaded = (
            math.exp(-share * self._listened_s / 2 / LEARNING_S) for share in (tried_share, 1)
        )
        return self._max_deficit * (loaded - unloaded)
