"""Run tasks on forked processes. A task that crashes its process does not stop the others."""

import contextlib
import multiprocessing
import signal
from collections import deque
from collections.abc import Callable, Generator, Iterable
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

from coherer_node.system.forking import follow_parent

# A function of a task's number, and of the function with which it sends reports to the parent.
Work = Callable[[int, Callable[[Any], None]], None]


class Crash(NamedTuple):
    """The report of a task whose process has died."""

    cause: str


def _serve(work: Work, parent: Connection) -> None:
    follow_parent()
    try:
        while True:
            work(parent.recv(), parent.send)
            parent.send(None)
    except (EOFError, ConnectionError):
        return


def _crash(status: int | None) -> Crash:
    cause = signal.strsignal(-status) if status and status < 0 else f"status {status}"
    return Crash(f"its process ended unexpectedly ({cause})")


def run_on_processes(
    work: Work, tasks: Iterable[int], count: int
) -> Generator[tuple[int, Any], None, None]:
    """Yield each report with its task's number. Closing the generator kills the processes."""
    context, waiting = multiprocessing.get_context("fork"), deque(tasks)
    processes: dict[Connection, Any] = {}
    running: dict[Connection, int] = {}
    try:
        while waiting or running:
            while waiting and len(running) < count:
                if (free := next(iter(processes.keys() - running.keys()), None)) is None:
                    free, theirs = context.Pipe()
                    process = context.Process(target=_serve, args=(work, theirs), daemon=True)
                    process.start()
                    processes[free] = process
                    theirs.close()
                running[free] = waiting.popleft()
                with contextlib.suppress(ConnectionError):  # Reading reports a dead process.
                    free.send(running[free])
            for ready in [each for each in wait(list(running)) if isinstance(each, Connection)]:
                try:
                    report = ready.recv()
                except (EOFError, ConnectionError):
                    (process := processes.pop(ready)).join()
                    yield running.pop(ready), _crash(process.exitcode)
                    continue
                if report is None:
                    del running[ready]
                else:
                    yield running[ready], report
    finally:
        for process in processes.values():
            process.kill()
            process.join()
