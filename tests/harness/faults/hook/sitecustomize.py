"""Let a real-time signal end a decoder's thread. Each process on a machine loads this."""

import ctypes
import signal
import threading

from coherer_node.supervision import stage

THREADS = ("feeds", "output", "central")  # from SIGRTMIN on


def _end_thread(number: int, _: object) -> None:
    """Raise SystemExit in a thread. No `except Exception` stops it, and Python prints nothing."""
    name = THREADS[number - signal.SIGRTMIN]
    (ident,) = (thread.ident or 0 for thread in threading.enumerate() if thread.name == name)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(ident), ctypes.py_object(SystemExit))


def _main(name: str, *arguments: object, main=stage.main) -> None:
    for n in range(len(THREADS) * (name == "decoder")):
        signal.signal(signal.SIGRTMIN + n, _end_thread)
    main(name, *arguments)


stage.main = _main
