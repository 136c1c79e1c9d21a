"""Wait for a condition, and fail the run if it does not come true in time."""

import threading
import time
from collections.abc import Callable

TIMEOUT_S = 90.0
INTERRUPTED = threading.Event()  # ends every wait


class StuckError(Exception):
    """A node or central failed to do something in time."""


def until(what: str, condition: Callable[[], object], pause_s: float = 0.2) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not INTERRUPTED.is_set():
        if condition():
            return
        if time.monotonic() > deadline:
            raise StuckError(f"{what} did not come in {TIMEOUT_S:g} s")
        time.sleep(pause_s)
    raise StuckError("the run was interrupted")
