"""Exponential backoff, for retrying a radio, a stage, a feed or an uplink."""

import random
from dataclasses import dataclass

LONGEST_BACKOFF_S = 30.0  # A longer wait makes fewer futile attempts, but delays the recovery.


@dataclass
class Backoff:
    """Doubles the wait after each consecutive failure, up to a limit."""

    first_s: float = 0.5
    jitter: float = 0.0  # the largest share taken off at random, to spread a fleet's retries
    failures: int = 0  # the number of consecutive failures

    def reset(self) -> None:
        self.failures = 0

    def note_duration(self, seconds: float) -> None:
        """Note an attempt's duration. One that outlasted the longest wait counts as a success."""
        if seconds > LONGEST_BACKOFF_S:
            self.reset()

    def next_wait_s(self) -> float:
        """Count a failure, and return the seconds to wait before the next attempt."""
        most_s = min(self.first_s * 2 ** min(self.failures, 32), LONGEST_BACKOFF_S)
        self.failures += 1
        return most_s * random.uniform(1 - self.jitter, 1)
