"""Decide how long a node waits between uploads. This does no I/O, and reads no clock."""

import random

from coherer_core.uplink.condition import UPLOAD_EVERY_S

# A node waits no longer than this, whatever it is asked, since commands reach it only in answers.
LONGEST_PACE_S = 120.0
JITTER = 0.2  # the largest share of a wait that is taken off at random


class Pace:
    """The time between uploads that a reader has asked for."""

    def __init__(self, chance: random.Random | None = None) -> None:
        self._chance, self._every_s = chance or random.Random(), float(UPLOAD_EVERY_S)

    @property
    def is_slowed(self) -> bool:
        """Return whether records that are not urgent wait for the next upload that is due."""
        return self._every_s > UPLOAD_EVERY_S

    def next_wait_s(self, asked_s: float | None) -> float:
        """Adopt the pace in an acknowledgement, and return the time until the next upload.

        The first wait at a new pace is any part of it, which spreads a fleet that started together.
        """
        before_s = self._every_s
        self._every_s = min(max(asked_s or 0, UPLOAD_EVERY_S), LONGEST_PACE_S)
        if not self.is_slowed:
            return self._every_s
        least_share = 1 - JITTER if self._every_s == before_s else 0
        return self._every_s * self._chance.uniform(least_share, 1)
