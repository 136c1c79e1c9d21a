"""Let a real-time signal end a decoder's thread. Each process on a machine loads this."""

import ctypes
import signal
import sys
import threading

THREADS = ("feeds", "output", "central")  # from SIGRTMIN on


def _end_thread(number: int, _: object) -> None:
    """Raise SystemExit in a thread. No `except Exception` stops it, and Python prints nothing."""
    name = THREADS[number - signal.SIGRTMIN]
    (ident,) = (thread.ident or 0 for thread in threading.enumerate() if thread.name == name)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))


if "decoder" in sys.orig_argv:
    for n in range(len(THREADS)):
        signal.signal(signal.SIGRTMIN + n, _end_thread)
