"""Hold all of a node's stages to a number of cores, by telling each how long to rest.

The stages share two clocks. Each second of CPU that any of them uses moves the first on by a second
over the number of cores, and a stage rests while that clock is ahead of the time. The CPU for
listening, which is that of a DSP stage and of the thread that takes in its frames, also moves the
second clock. A DSP stage need not rest while that one shows listening to be within its share. So a
decoder's long job does not make the radio blind, and listening does not starve the decoder.
"""

import mmap
import struct
import time
from pathlib import Path

from coherer_queues.queue.shedding import DECODER_SHARE

SAVED_NS = 250_000_000  # of idle time, whose CPU may be used later: more than a block
FILE = "cpu"  # in the folder that all of a node's streams share
CLOCKS = struct.Struct("2q")


class CpuLimit:
    """One stage's part in it. `cores` is None while there is no limit.

    The clocks are in a mapped file, with no lock, since a frozen stage must not stop another. A
    rare race then loses one charge.
    """

    def __init__(self, folder: Path, is_dsp: bool) -> None:
        self.cores: float | None = None
        with (folder / FILE).open("r+b") as file:
            self._clocks = mmap.mmap(file.fileno(), CLOCKS.size)
        self._is_dsp = is_dsp
        self._charged_ns: tuple[int, int] | None = None  # in all, and for listening

    def charge(self, now_ns: int) -> tuple[int, int]:
        """Charge the CPU used since the last call. A decoder calls from its receiving thread.

        Returns the time to rest, and the time that the CPU not used for listening takes.
        """
        if not self.cores:
            self._charged_ns = None
            return 0, 0
        used_ns = time.process_time_ns()
        charged_ns = used_ns, used_ns if self._is_dsp else time.thread_time_ns()
        before_ns, self._charged_ns = self._charged_ns or charged_ns, charged_ns
        cost_ns, listening_ns = ((charged_ns[n] - before_ns[n]) / self.cores for n in (0, 1))
        whole_at_ns, listening_at_ns = (
            max(at, now_ns - SAVED_NS) for at in CLOCKS.unpack(self._clocks)
        )
        whole_at_ns += round(cost_ns)
        listening_at_ns = min(
            listening_at_ns + round(listening_ns / (1 - DECODER_SHARE)), whole_at_ns
        )
        CLOCKS.pack_into(self._clocks, 0, whole_at_ns, listening_at_ns)
        until_ns = listening_at_ns if self._is_dsp else whole_at_ns
        return max(until_ns - now_ns, 0), round(cost_ns - listening_ns)


def make_clocks(folder: Path) -> None:
    (folder / FILE).write_bytes(bytes(CLOCKS.size))
