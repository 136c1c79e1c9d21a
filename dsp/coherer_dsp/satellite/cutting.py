"""Decide which cells each frame owns and carries. This is plain logic on cell numbers.

    busy            ████████              ██████████████████████████████████████
    owned          [────────]            [─────────────][─────────────][────────]
    carried too                                    [····]         [····]

A packet belongs to the frame in whose owned cells it ends. After a cut or a short fade, a frame
reaches back far enough to hold the whole of such a packet.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.burst_detector import MAX_RISE_CELLS, QUIET
from coherer_dsp.satellite.downlink import MAX_SPAN, RATE_HZ, RS_PARITY_BYTES, TAIL, Mode

TAIL_CELLS = math.ceil(TAIL / CELL)
MIN_MARGIN_CELLS = 2  # which cover the part cells at the stream's ends
MARGIN_SYMBOLS = 64
UNSETTLED_CELLS = 12  # at a start, in which the noise floor may hide a weak downlink
SETTLING_SYMBOLS = 128  # before a packet, for a descrambler, a trellis and the estimates
SLOWEST = 1.05  # a packet's length, over that at the stated baud rate
# A longer cut decodes fewer samples twice, and its packets come later.
CUT_REACHES, MIN_CUT_S, MAX_CUT_S = 4, 2.0, 6.0
ASSUMED = Mode("afsk", 1200, "ax25")


def _cells(seconds: float) -> int:
    return math.ceil(seconds * RATE_HZ / CELL)


def _longest_fade_s(mode: Mode) -> float:
    """Through which its code could still carry a packet."""
    if mode.framing.startswith("ax25"):
        return MARGIN_SYMBOLS / mode.baud
    symbols_per_bit = 2 if mode.framing == "ccsds-concatenated" else 1
    return 8 * RS_PARITY_BYTES * mode.interleaving * symbols_per_bit / mode.baud


class Cut(NamedTuple):
    """In cells. The frame carries those from `first`, and owns those from `start` to `end`."""

    first: int
    start: int
    end: int
    decided: int  # the cell that completed it


class Cutter:
    def __init__(self, modes: Sequence[Mode]) -> None:
        modes = modes or [ASSUMED]
        reach_s = max(SLOWEST * m.longest_packet_s + SETTLING_SYMBOLS / m.baud for m in modes)
        self._margin = max(_cells(max(map(_longest_fade_s, modes))), MIN_MARGIN_CELLS)
        self._length = _cells(min(max(CUT_REACHES * reach_s, MIN_CUT_S), MAX_CUT_S))
        longest = self._length + 2 * self._margin + MAX_RISE_CELLS + 2 * TAIL_CELLS
        self._reach = min(_cells(reach_s), MAX_SPAN // CELL - longest)
        self.owned_to = 0
        self.resume(0)

    def resume(self, cell: int) -> None:
        """The samples go on from within this cell, after a break."""
        self.owned_to = max(self.owned_to, cell)
        self.is_open, self._resumed = False, cell
        self._burst_from = self._busy_to = -(1 << 62)  # the first includes the margin

    @property
    def was_cut(self) -> bool:
        """Whether an earlier frame owns a part of the latest burst."""
        return self.owned_to > self._burst_from

    def needed_from(self, cell: int, rise_cells: int) -> int:
        """The first cell that a frame may yet carry, when `cell` is the next to be read.

        The detector can trace a burst back through the last `rise_cells`, and no further.
        """
        earliest = cell - rise_cells
        if cell - self._resumed < MAX_RISE_CELLS:
            earliest = min(earliest, self._resumed)
        if self.is_open or self._continues(earliest):
            return min(self._first(self.owned_to), earliest - self._margin)
        return earliest - self._margin

    def take(self, first_cell: int, ages: Sequence[int]) -> list[Cut]:
        """Each age is QUIET, or counts the cells of a burst up to and with its own."""
        cuts = []
        for cell, age in enumerate(ages, first_cell):
            if age != QUIET:
                if not self.is_open:
                    self._open(self._onset(cell, age))
                self._busy_to = cell + 1
            if self.is_open:
                complete = cell + 1 - TAIL_CELLS  # the latest end whose tail has come
                if complete >= self._busy_to + self._margin:
                    cuts += self.finish(cell)
                elif age != QUIET and complete >= self.owned_to + self._length:
                    cuts.append(self._cut(complete, cell))
        return cuts

    def finish(self, cell: int) -> list[Cut]:
        """End the open frame, if there is one."""
        was_open, self.is_open = self.is_open, False
        end = self._busy_to + self._margin
        return [self._cut(end, cell)] if was_open and end > self.owned_to else []

    def _onset(self, cell: int, age: int) -> int:
        since = cell + 1 - self._resumed
        is_early = since <= min(age + UNSETTLED_CELLS, MAX_RISE_CELLS)
        return cell + 1 - (max(since, age) if is_early else age)

    def _continues(self, onset: int) -> bool:
        return onset <= self._busy_to + self._margin + TAIL_CELLS

    def _open(self, onset: int) -> None:
        self.is_open = True
        if not self._continues(onset):
            self._burst_from = onset - self._margin
            self.owned_to = max(self.owned_to, self._burst_from)

    def _first(self, start: int) -> int:
        return max(self._burst_from, start - self._reach)

    def _cut(self, end: int, cell: int) -> Cut:
        start, self.owned_to = self.owned_to, end
        return Cut(self._first(start), start, end, cell)
