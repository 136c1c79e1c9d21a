"""Start a stage as a copy of the supervisor's process.

NumPy, Numba and the modules that both stages use take 50 MB. The supervisor loads them once, and
all its stages share those pages.
"""

import contextlib
import importlib
import os
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Collection
from pathlib import Path

from setproctitle import setproctitle

from coherer_node.supervision import stage
from coherer_node.supervision.stage_config import StageConfig

# Numba imports `numpy.ma` when it first meets an array. A module that only one stage uses would
# save nothing here.
SHARED_MODULES = "coherer_node.pipeline.warm_up", "coherer_node.link.sockets", "numpy.ma"

# A copy has only the thread that made it, so a library's lock that another thread held would stay
# locked there. A supervisor's thread therefore holds this to make a copy, and to use SQLite.
no_copying = threading.RLock()


def prepare_for_copies() -> None:
    """Load the shared modules. Call this on the main thread, before any stage starts."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are discarded.
    # Huge pages would hold megabytes that are seldom used.
    os.environ.setdefault("NUMPY_MADVISE_HUGEPAGE", "0")
    for name in SHARED_MODULES:
        importlib.import_module(name)


def _keep_only(descriptors: Collection[int]) -> None:
    """Let go of the supervisor's other files. Their numbers stay taken, since objects hold them.

    A file that the shell passed on stays open, since an input such as /dev/fd/63 may name it.
    """
    null = os.open(os.devnull, os.O_RDWR)
    for number in {int(path.name) for path in Path("/dev/fd").iterdir()} - {null, *descriptors}:
        with contextlib.suppress(OSError):  # The listing's own descriptor has been closed.
            if (is_standard := number <= 2) or not os.get_inheritable(number):
                os.dup2(null, number, inheritable=is_standard)


class StageProcess:
    """A running stage. `locks` are descriptors that the stage holds for as long as it lives."""

    def __init__(
        self, name: str, config: StageConfig, channel: socket.socket, locks: Collection[int]
    ) -> None:
        with no_copying, warnings.catch_warnings(action="ignore"):  # Python warns of the threads.
            self._pid = os.fork()
        if self._pid:
            return
        try:
            standard = filter(None, (sys.stdin if name == "dsp" else sys.stdout, sys.stderr))
            ports = (number for _, number in config.listeners)
            _keep_only({*(file.fileno() for file in (*standard, channel)), *ports, *locks})
            # Another stream's thread may have been writing a line, and holding the old file's lock.
            sys.stderr = sys.stderr and os.fdopen(2, "w", 1, errors="backslashreplace")
            threading.current_thread().name = name
            setproctitle(f"coherer {name} {config.plan.stream or ''}".rstrip())
            stage.main(name, config, channel)
        except Exception:
            traceback.print_exc()
        finally:  # The copy must never return to the supervisor's code.
            os._exit(1)

    def kill(self) -> int:
        """Kill the stage, and return its exit status. A stage that had exited keeps its own."""
        os.kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
