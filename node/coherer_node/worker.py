"""The decoding threads, which yield the processor to the DSP stage and the queue."""

import contextlib
import os
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from coherer_decoder.messages import Decoded, Decodes
from coherer_node.protocols import PROTOCOLS
from coherer_node.settings import Decoding
from coherer_queues.batch import Batch, Signal

NICENESS = 10  # a tenth of the share of a normal thread: lower still, it could sit on the GIL


def lower_priority() -> None:
    """Of the calling thread. Only Linux keeps one for each."""
    if sys.platform == "linux":
        thread = threading.get_native_id()
        with contextlib.suppress(OSError):
            os.setpriority(
                os.PRIO_PROCESS, thread, os.getpriority(os.PRIO_PROCESS, os.getpid()) + NICENESS
            )


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Worker:
    def __init__(self, settings: Decoding, yielding: bool) -> None:
        self._effort, self._threads = settings.effort, settings.threads or cores()
        start = lower_priority if yielding else None
        self._lead = ThreadPoolExecutor(1, "decoder", start)
        self._helpers = ThreadPoolExecutor(max(self._threads - 1, 1), "decoder", start)
        self._decoders: dict[Signal, Decodes] = {}

    def start(self, batch: Batch) -> Future[Decoded]:
        return self._lead.submit(self._decode, batch)

    def _decode(self, batch: Batch) -> Decoded:
        signal = batch.signal
        if signal not in self._decoders:  # the spill may hold an earlier run's
            make = PROTOCOLS[signal.protocol].load("decoder")
            self._decoders[signal] = make(signal, self._effort, self._helpers, self._threads)
        return self._decoders[signal].decode(batch)

    def close(self) -> None:
        self._lead.shutdown()
        self._helpers.shutdown()
