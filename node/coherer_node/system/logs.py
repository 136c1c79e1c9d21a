"""Log notes and warnings for the operator to standard error."""

import contextlib
import logging
import math
import queue
import sys
import time
from collections.abc import Callable, Iterator
from logging.handlers import QueueHandler, QueueListener

BUFFERED_LINES = 1000  # While standard error is blocked, lines beyond this many are discarded.
REPEAT_S = 60.0  # A shorter interval shows a lasting fault more often, but floods the log.
FLUSH_S = 0.5  # A process that is ending waits this long for its buffered lines to be written.
UNDIVERTED = {"undiverted": True}


class RateLimitedLog:
    """Logs each kind of warning at most once in `REPEAT_S`, and says how many were suppressed."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        # For each text and type of error: when it was last logged, and the repeats since then.
        self._kinds: dict[tuple[str, type], tuple[float, int]] = {}

    def warning(self, text: str, *values: object, error: BaseException | None = None) -> None:
        """Log a warning unless it is a recent repeat. The traceback of any `error` follows it."""
        kind, now_s = (text, type(error)), time.monotonic()
        logged_s, suppressed = self._kinds.get(kind, (-math.inf, 0))
        if now_s - logged_s < REPEAT_S:
            self._kinds[kind] = logged_s, suppressed + 1
            return
        self._kinds[kind] = now_s, 0
        more = f" ({suppressed} more like this were not logged)" if suppressed else ""
        self._log.warning(text + more, *values, exc_info=error)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        warning = "warning: " if record.levelno >= logging.WARNING else ""
        try:
            # `sys.stderr` is looked up each time, since a progress bar replaces it.
            sys.stderr.write(f"coherer: {warning}{record.getMessage()}\n")
            sys.stderr.flush()
        except Exception:  # A closed standard error must not end the thread that logs.
            self.handleError(record)


class _DroppingQueueHandler(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            super().enqueue(record)


def _log_to(handler: logging.Handler, prefix: str = "") -> None:
    """Send coherer's notes and every library's warnings to `handler` alone."""
    handler.addFilter(
        lambda record: record.name.startswith("coherer") or record.levelno >= logging.WARNING
    )
    logging.basicConfig(
        level=logging.INFO, format=f"{prefix}%(message)s", handlers=[handler], force=True
    )


def log_to_stderr() -> None:
    _log_to(_StderrHandler())


@contextlib.contextmanager
def log_in_background(stream: str | None) -> Iterator[None]:
    """Write the log from another thread, so that a blocked standard error cannot stall a stage.

    Each line begins with the name of the `stream`, if there is one.
    """
    records: queue.Queue[logging.LogRecord] = queue.Queue(BUFFERED_LINES)
    QueueListener(records, _StderrHandler()).start()
    _log_to(_DroppingQueueHandler(records), f"{stream}: " if stream else "")
    try:
        yield
    finally:
        with records.all_tasks_done:
            records.all_tasks_done.wait_for(lambda: not records.unfinished_tasks, FLUSH_S)


@contextlib.contextmanager
def diverted_log(take: Callable[[int, str], object]) -> Iterator[None]:
    """Pass each line's level and text to `take`, in place of writing the line.

    A line that is logged with `extra=UNDIVERTED` is still written.
    """

    def divert(record: logging.LogRecord) -> bool:
        if hasattr(record, "undiverted"):
            return True
        take(record.levelno, record.getMessage())
        return False

    handlers = logging.getLogger().handlers[:1]
    for handler in handlers:
        handler.addFilter(divert)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(divert)
