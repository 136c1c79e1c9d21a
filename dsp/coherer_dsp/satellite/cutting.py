"""Decide which cells each frame owns and which it carries. The logic uses only cell numbers.

    busy            ████████              ██████████████████████████████████████
    owned          [────────]            [─────────────][─────────────][────────]
    carried too                                    [····]         [····]

A packet belongs to the frame in whose owned cells it ends. After a cut or a short fade, a frame
also carries enough earlier cells to hold the whole of such a packet.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from coherer_dsp.satellite import CELL_SAMPLES
from coherer_dsp.satellite.burst_detector import MAX_RISE_CELLS, QUIET
from coherer_dsp.satellite.downlink import (
    MAX_SPAN_SAMPLES,
    RATE_HZ,
    SLOW_BAUD,
    TAIL_SAMPLES,
    Mode,
)

TAIL_CELLS = math.ceil(TAIL_SAMPLES / CELL_SAMPLES)
# A burst's frame has a margin on each side, which also bridges a fade. The least margin covers the
# partial cells at the stream's ends.
MIN_MARGIN_CELLS = 2
# With no code, the margin only has to cover this much preamble. A margin that is longer than it is
# with no mode given would join slow bursts, whose frequencies may differ.
PREAMBLE_SYMBOLS = 64
UNSETTLED_CELLS = 12  # For this long after a start, the noise floor may hide a weak downlink.
SETTLING_SYMBOLS = 128  # A descrambler, a trellis and the estimates need these before a packet.
SLOW_CLOCK_FACTOR = 1.05  # A slow transmitter's packet lasts up to this much longer than nominal.
# A continuous downlink is cut into frames that own this many times the overlap, within the limits.
# Longer frames decode fewer samples twice, and deliver their packets later.
CUT_OVERLAPS, MIN_CUT_S, MAX_CUT_S = 4, 2.0, 6.0
ASSUMED_MODE = Mode("afsk", 1200, "ax25")  # With no mode given, allow for its long packets.


def _cells(seconds: float) -> int:
    return math.ceil(seconds * RATE_HZ / CELL_SAMPLES)


def margin_s(mode: Mode) -> float:
    """Return a burst's margin, which covers any fade through which the code recovers a packet."""
    fade_s = mode.declaration.fade_symbols * mode.interleaving / mode.baud
    return max(fade_s, PREAMBLE_SYMBOLS / max(mode.baud, ASSUMED_MODE.baud))


def joins_bursts(mode: Mode) -> bool:
    """Return whether the mode's frames may hold bursts that would be apart with no mode given."""
    return margin_s(mode) > margin_s(ASSUMED_MODE)


def needs_stitching(mode: Mode) -> bool:
    """Return whether a packet may lie in no one frame, if its mode was not given."""
    is_long = mode.longest_packet_s > ASSUMED_MODE.longest_packet_s
    return is_long or mode.baud <= SLOW_BAUD or mode.declaration.stitched


class Cut(NamedTuple):
    """A frame's cells. It carries those from `first`, and owns those from `start` to `end`."""

    first: int
    start: int
    end: int
    completed_at: int  # the cell whose reading completed the frame


class Cutter:
    """Turns one channel's busy and quiet cells into cuts."""

    def __init__(self, modes: Sequence[Mode]) -> None:
        modes = modes or [ASSUMED_MODE]
        overlap_s = max(
            SLOW_CLOCK_FACTOR * m.longest_packet_s + SETTLING_SYMBOLS / m.baud for m in modes
        )
        self._margin = max(_cells(max(map(margin_s, modes))), MIN_MARGIN_CELLS)
        self._length = _cells(min(max(CUT_OVERLAPS * overlap_s, MIN_CUT_S), MAX_CUT_S))
        longest = self._length + 2 * self._margin + MAX_RISE_CELLS + 2 * TAIL_CELLS
        self._overlap = min(_cells(overlap_s), MAX_SPAN_SAMPLES // CELL_SAMPLES - longest)
        self.owned_to = 0
        self.resume(0)

    def resume(self, cell: int) -> None:
        """Continue from within `cell`, after a break in the samples."""
        self.owned_to = max(self.owned_to, cell)
        self.is_open, self._resumed = False, cell
        self._burst_from = self._busy_to = -(1 << 62)  # `_burst_from` includes the margin.

    @property
    def was_cut(self) -> bool:
        """Whether an earlier frame owns a part of the latest burst."""
        return self.owned_to > self._burst_from

    def needed_from(self, cell: int, rise_cells: int) -> int:
        """Return the first cell that a frame may yet carry, when `cell` is the next to be read.

        The detector can trace a burst back through the last `rise_cells`, and no further.
        """
        earliest = cell - rise_cells
        if cell - self._resumed < MAX_RISE_CELLS:
            earliest = min(earliest, self._resumed)
        if self.is_open or self._continues(earliest):
            return min(self._first(self.owned_to), earliest - self._margin)
        return earliest - self._margin

    def take(self, first_cell: int, detections: Sequence[int]) -> list[Cut]:
        """Return the cuts that some new cells complete, given each reading's `burst_cells`."""
        cuts = []
        for cell, burst_cells in enumerate(detections, first_cell):
            if burst_cells != QUIET:
                if not self.is_open:
                    self._open(self._onset(cell, burst_cells))
                self._busy_to = cell + 1
            if self.is_open:
                complete = cell + 1 - TAIL_CELLS  # the latest end whose tail has arrived
                if complete >= self._busy_to + self._margin:
                    cuts += self.finish(cell)
                elif burst_cells != QUIET and complete >= self.owned_to + self._length:
                    cuts.append(self._cut(complete, cell))
        return cuts

    def finish(self, cell: int) -> list[Cut]:
        """End the open frame, if there is one."""
        was_open, self.is_open = self.is_open, False
        end = self._busy_to + self._margin
        return [self._cut(end, cell)] if was_open and end > self.owned_to else []

    def _onset(self, cell: int, burst_cells: int) -> int:
        """Return a burst's first cell. A burst just after a start is traced back to the start."""
        since = cell + 1 - self._resumed
        is_early = since <= min(burst_cells + UNSETTLED_CELLS, MAX_RISE_CELLS)
        return cell + 1 - (max(since, burst_cells) if is_early else burst_cells)

    def _continues(self, onset: int) -> bool:
        """Return whether a burst is near enough to the previous one to be its continuation."""
        return onset <= self._busy_to + self._margin + TAIL_CELLS

    def _open(self, onset: int) -> None:
        self.is_open = True
        if not self._continues(onset):
            self._burst_from = onset - self._margin
            self.owned_to = max(self.owned_to, self._burst_from)

    def _first(self, start: int) -> int:
        return max(self._burst_from, start - self._overlap)

    def _cut(self, end: int, cell: int) -> Cut:
        start, self.owned_to = self.owned_to, end
        return Cut(self._first(start), start, end, cell)
