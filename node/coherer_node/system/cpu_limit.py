"""Hold all of a node's stages to a number of cores, by telling each how long to rest.

The stages share two clocks. Each second of CPU that any of them uses moves the first on by a second
over the number of cores, and a stage rests while that clock is ahead of the time. A DSP stage also
moves the second clock, and need not rest while that one shows it to be within its own share. So
a decoder's long job does not make the radio blind.
"""

import mmap
import struct
import time
from pathlib import Path

from coherer_queues.queue.shedding import DECODER_SHARE

SAVED_NS = 250_000_000  # of idle time, whose CPU may be used later: more than a block
FILE = "cpu"  # in the folder that all of a node's streams share
CLOCKS = struct.Struct("2q")


def charged(clocks: list[int], cost_ns: int, is_dsp: bool, now_ns: int) -> int:
    """Move the clocks on for CPU that takes `cost_ns` at the limit. Returns the time to rest."""
    whole_ns, dsp_ns = (max(at_ns, now_ns - SAVED_NS) for at_ns in clocks)
    whole_ns += cost_ns
    clocks[:] = whole_ns, min(dsp_ns + is_dsp * round(cost_ns / (1 - DECODER_SHARE)), whole_ns)
    return max(clocks[is_dsp] - now_ns, 0)


class CpuLimit:
    """One stage's part in it. `cores` is None while there is no limit.

    The clocks are in a mapped file, with no lock, since a frozen stage must not stop another. A
    rare race then loses one charge.
    """

    def __init__(self, folder: Path, is_dsp: bool) -> None:
        self.cores: float | None = None
        with (folder / FILE).open("r+b") as file:
            self._clocks = mmap.mmap(file.fileno(), CLOCKS.size)
        self._is_dsp, self._charged_ns = is_dsp, 0

    def rest_ns(self, now_ns: int) -> int:
        """Charge the CPU that the process has used since the last call."""
        before_ns, self._charged_ns = self._charged_ns, time.process_time_ns() if self.cores else 0
        if not (self.cores and before_ns):
            return 0
        clocks = list(CLOCKS.unpack(self._clocks))
        cost_ns = round((self._charged_ns - before_ns) / self.cores)
        rest_ns = charged(clocks, cost_ns, self._is_dsp, now_ns)
        CLOCKS.pack_into(self._clocks, 0, *clocks)
        return rest_ns


def make_clocks(folder: Path) -> None:
    (folder / FILE).write_bytes(bytes(CLOCKS.size))
