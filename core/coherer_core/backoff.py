"""Exponential backoff, for all that is tried again: a radio, a stage, a feed or an uplink."""

import random
from dataclasses import dataclass

LONGEST_BACKOFF_S = 30.0


@dataclass
class Backoff:
    first_s: float = 0.5
    jitter: float = 0.0  # the share taken off at random, so that a fleet does not return at once
    failures: int = 0  # in a row

    def reset(self) -> None:
        self.failures = 0

    def lasted(self, seconds: float) -> None:
        """An attempt that outlasted the longest wait was a success, however it ended."""
        if seconds > LONGEST_BACKOFF_S:
            self.reset()

    def failed(self) -> float:
        """Returns the seconds to wait."""
        most_s = min(self.first_s * 2 ** min(self.failures, 32), LONGEST_BACKOFF_S)
        self.failures += 1
        return most_s * random.uniform(1 - self.jitter, 1)
