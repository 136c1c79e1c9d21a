"""Start worker processes as copies of this one, so that none has to load the kernels again."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

# Threads with this prefix are coherer's own, and hold no lock between one recording and the next.
OWN_THREADS = "coherer"


def can_fork() -> bool:
    """Return whether a copy of this process is safe. Another thread could be holding a lock."""
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    return (
        sys.platform == "linux"
        and not multiprocessing.current_process().daemon
        and all(each.name.startswith(OWN_THREADS) for each in others)
    )


def follow_parent() -> None:
    """Make this worker leave Ctrl-C to its parent, and end as soon as the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    assert parent

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, name=f"{OWN_THREADS}-parent", daemon=True).start()


def forked_pool(processes: int) -> ProcessPoolExecutor:
    """Return a pool whose processes have all been started, so that threads may now start."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), follow_parent)
    pool.submit(int).result()
    return pool
