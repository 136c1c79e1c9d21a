"""Hold all of a node's stages to a number of cores, by telling each how long to rest.

The stages share two virtual clocks. Each second of CPU that any stage uses advances the first clock
by one second divided by the number of cores, and a stage rests while that clock is ahead of real
time. The CPU for listening, which is used by a DSP stage and by the thread that receives its
frames, also advances the second clock. A DSP stage need not rest while the second clock shows that
listening is within its share. So a decoder's long job does not make the radio blind, and listening
does not starve the decoder.

In a load test the stages may also rest as a `Slowdown` says, and the limit is then in cores of the
slower machine.
"""

import mmap
import struct
import time
from pathlib import Path

from coherer_node.system.cores import usable_cores
from coherer_node.system.slowdown import Slowdown
from coherer_queues.queue.shedding import DECODER_SHARE

# The CPU of this much idle time may be used later. It must exceed the length of a block, and more
# would allow longer bursts above the limit.
SAVED_NS = 250_000_000
FILE = "cpu"  # the clocks' file, in the folder that all of a node's streams share
CLOCKS = struct.Struct("2q")
# These follow the clocks in the file: how many times slower the machine is, and its own clock.
SLOWDOWN = struct.Struct("dq")


class CpuLimit:
    """Charges one stage's CPU to the shared clocks. `cores` is None while there is no limit.

    The clocks are in a mapped file, with no lock, since a frozen stage must not stop another. A
    rare race then loses one charge.
    """

    def __init__(self, folder: Path, is_dsp: bool) -> None:
        self.cores: float | None = None
        with (folder / FILE).open("r+b") as file:
            self._clocks = mmap.mmap(file.fileno(), CLOCKS.size + SLOWDOWN.size)
        self.slower: float = SLOWDOWN.unpack_from(self._clocks, CLOCKS.size)[0]
        self._slowdown = Slowdown(self.slower, usable_cores())
        self._is_dsp = is_dsp
        self._charged_ns: tuple[int, int] | None = None  # the CPU so far: in all, and for listening

    def is_reached(self) -> bool:
        """Return whether the stages have used up most of the CPU that idle time had saved."""
        whole_at_ns: int = CLOCKS.unpack_from(self._clocks)[0]
        return bool(self.cores) and whole_at_ns > time.monotonic_ns() - SAVED_NS / 2

    def slowed_ns(self, now_ns: int, aside: bool = False) -> int:
        """Return how much longer the stage's work so far would take on the slower machine."""
        if self.slower == 1:
            return 0
        machine_ns = SLOWDOWN.unpack_from(self._clocks, CLOCKS.size)[1]
        cpu_ns = time.process_time_ns()
        until_ns, machine_ns = self._slowdown.stretch(now_ns, cpu_ns, machine_ns, aside)
        SLOWDOWN.pack_into(self._clocks, CLOCKS.size, self.slower, machine_ns)
        return max(until_ns - now_ns, 0)

    def charge(self, now_ns: int) -> tuple[int, int]:
        """Charge the CPU used since the last call. A decoder must call from its receiving thread.

        Return the time to rest, and the real time that the limit allots to the CPU that was not
        used for listening.
        """
        slowed_ns = self.slowed_ns(now_ns)
        if not self.cores:
            self._charged_ns = None
            return slowed_ns, 0
        used_ns = time.process_time_ns()
        charged_ns = used_ns, used_ns if self._is_dsp else time.thread_time_ns()
        before_ns, self._charged_ns = self._charged_ns or charged_ns, charged_ns
        cost_ns, listening_ns = (
            (charged_ns[n] - before_ns[n]) * self.slower / self.cores for n in (0, 1)
        )
        whole_at_ns, listening_at_ns = (
            max(at, now_ns - SAVED_NS) for at in CLOCKS.unpack_from(self._clocks)
        )
        whole_at_ns += round(cost_ns)
        listening_at_ns = min(
            listening_at_ns + round(listening_ns / (1 - DECODER_SHARE)), whole_at_ns
        )
        CLOCKS.pack_into(self._clocks, 0, whole_at_ns, listening_at_ns)
        until_ns = listening_at_ns if self._is_dsp else whole_at_ns
        return max(until_ns - now_ns, slowed_ns), round(cost_ns - listening_ns)


def create_cpu_clocks(folder: Path, slower: float = 1.0) -> None:
    """Create the file of shared clocks, before any stage starts."""
    (folder / FILE).write_bytes(bytes(CLOCKS.size) + SLOWDOWN.pack(slower, 0))
