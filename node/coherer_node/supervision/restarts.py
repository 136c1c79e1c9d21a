"""When a stage that has died starts again, and when restarting it is no use."""

import signal

from coherer_core.backoff import LONGEST_BACKOFF_S, Backoff

FIRST_BACKOFF_S = 0.4
MAX_ERRORS = 5  # in a row
MAX_DEATHS = 10  # in a row, of any kind: a kill or a hang may be the machine's fault, and pass
HEALTHY_S = 60.0  # a stage that has worked this long starts the counts again
CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Restarts:
    def __init__(self) -> None:
        self.deaths = self._errors = 0
        self.due_s = 0.0
        self._backoff = Backoff(FIRST_BACKOFF_S)

    @property
    def failed(self) -> bool:
        return self._errors >= MAX_ERRORS or self.deaths >= MAX_DEATHS

    def worked(self, seconds: float) -> None:
        """The stage has been at work for this long since it last started."""
        if seconds >= HEALTHY_S:
            self.reset()

    def reset(self) -> None:
        self.deaths = self._errors = 0
        self._backoff.reset()

    def died(self, status: int, now_s: float) -> None:
        """A negative exit status is a signal. A stage that hangs dies of SIGKILL."""
        self.deaths += 1
        self._errors += status > 0 or -status in CRASHES
        if self.failed:
            self.due_s = now_s + LONGEST_BACKOFF_S
        elif self.deaths == 1:
            self.due_s = now_s
        else:
            self.due_s = now_s + self._backoff.failed()
