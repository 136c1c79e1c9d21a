"""Decide when to restart a stage that has died, and when to count it as failed."""

import signal

from coherer_core.backoff import LONGEST_BACKOFF_S, Backoff

FIRST_BACKOFF_S = 0.4  # the wait after the second death in a row. The first restart is immediate.
MAX_ERRORS = 5  # A stage has failed after this many errors or crashes in a row.
# A stage has also failed after this many deaths of any kind in a row. The limit is higher, since a
# kill or a hang may come from a passing fault of the machine.
MAX_DEATHS = 10
HEALTHY_S = 60.0  # Working for this long resets a stage's counts.
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Restarts:
    """One stage's consecutive deaths, and the time `due_s` of its next start."""

    def __init__(self) -> None:
        self.deaths = self._errors = 0
        self.due_s = 0.0
        self._backoff = Backoff(FIRST_BACKOFF_S)

    @property
    def failed(self) -> bool:
        return self._errors >= MAX_ERRORS or self.deaths >= MAX_DEATHS

    def worked(self, seconds: float) -> None:
        """Reset the counts if the stage has worked for long enough since its last start."""
        if seconds >= HEALTHY_S:
            self.reset()

    def reset(self) -> None:
        self.deaths = self._errors = 0
        self._backoff.reset()

    def died(self, status: int, now_s: float) -> None:
        """Count a death, and set the time of the restart.

        A negative exit status is a signal's number. A stage that hangs is ended with SIGKILL.
        """
        self.deaths += 1
        self._errors += status > 0 or -status in CRASHES
        if self.failed:
            self.due_s = now_s + LONGEST_BACKOFF_S
        elif self.deaths == 1:
            self.due_s = now_s
        else:
            self.due_s = now_s + self._backoff.next_wait_s()
