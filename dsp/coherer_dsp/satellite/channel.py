"""One channel's recent samples and readings, and the frames that are made of them."""

import functools
import math
from typing import NamedTuple

import numpy as np

from coherer_core.kernels import Array
from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.attribution import Attribution, Claim
from coherer_dsp.satellite.burst_detector import READING
from coherer_dsp.satellite.cutting import TAIL_CELLS, Cut, Cutter
from coherer_dsp.satellite.downlink import MAX_OFFSET_HZ, TAIL, Downlink
from coherer_dsp.satellite.first_look import (
    NOISE_NATS,
    look_at_sound,
    look_at_spectra,
    sound_decimation,
    strength,
)
from coherer_dsp.satellite.history import History
from coherer_dsp.satellite.notch import notch
from coherer_dsp.satellite.occupancy import occupancies
from coherer_dsp.satellite.shedding import INCUMBENCY, burst_promise
from coherer_dsp.satellite.tally import Tally

CELL_BYTES = CELL * np.dtype(np.complex64).itemsize


class Found(NamedTuple):
    """A frame whose span has not been copied out of its channel's samples yet."""

    cut: Cut
    channel: int
    claim: Claim
    samples: History | None  # None if the channel was shed
    readings: Array  # of its last cell, which name the carriers to notch. Audio has none.

    @property
    def span_count(self) -> int:
        return (self.cut.end - self.cut.first) * CELL + TAIL if self.samples else 0

    def write_span(self, zeros: Array) -> None:
        if self.samples:
            self.samples.read_into(self.cut.first * CELL, zeros)
            for reading in self.readings:
                notch(zeros, reading)


class Channel:
    def __init__(self, number: int, downlink: Downlink, audio: bool) -> None:
        self.downlink, self._number, self._audio = downlink, number, audio
        self.modes, self.cutter = occupancies(downlink), Cutter(downlink.modes)
        self.reach_hz = -MAX_OFFSET_HZ, MAX_OFFSET_HZ
        self.samples, self.readings = History(np.complex64), History(READING)
        self._tally, self._last_tally = Tally(), Tally()  # of the open frame, and the one before
        self._tallied_to = self._needed_from = 0
        self._kept_from = -math.inf  # the cell since which no sample has been shed

    def resume(self, cell: int) -> None:
        """The samples go on from within this cell, after a break or on another frequency."""
        self.cutter.resume(cell)
        self._last_tally = Tally()
        self._needed_from = self.cutter.needed_from(cell, 0)

    def forget(self, cell: int, rise_cells: int) -> None:
        """Let go of all that no frame can need, when `cell` is the next to be read."""
        self._needed_from = self.cutter.needed_from(cell, rise_cells)
        self.samples.forget(max(self._needed_from, min(self._kept_from, cell)) * CELL)
        if self.cutter.is_open:
            self._tally_up(self.cutter.owned_to, cell - TAIL_CELLS)
        self.readings.forget(cell - TAIL_CELLS)

    def clear(self) -> None:
        self.samples.forget(math.inf)
        self.readings.forget(math.inf)

    def need_bytes(self, cell: int, until: int) -> int:
        """The most that its samples can take, if it keeps them from `cell` until another."""
        return int(until - max(self._needed_from, min(self._kept_from, cell))) * CELL_BYTES

    def set_kept(self, is_kept: bool, cell: int) -> None:
        """Keep its samples from this cell on, or shed them."""
        self._kept_from = min(self._kept_from, cell) if is_kept else math.inf
        if not is_kept:
            self.samples.forget(cell * CELL)

    @property
    def promise(self) -> float:
        """How much it deserves memory. An idle channel needs little, and may yet hear anything."""
        tally = max(self._burst_tallies(), key=lambda tally: tally.cells)
        promise = 1.0
        if self.cutter.is_open and tally.cells:
            promise = burst_promise(strength(tally, self.modes), self._modulation_nats())
        return promise * (INCUMBENCY if self._kept_from <= self._needed_from else 1)

    @property
    def is_hump(self) -> bool:
        """Whether it is busy with what is plainly noise."""
        return self.cutter.is_open and self._modulation_nats() < 2 * NOISE_NATS

    def _burst_tallies(self) -> list[Tally]:
        return [self._tally, self._last_tally] if self.cutter.was_cut else [self._tally]

    def _modulation_nats(self) -> float:
        nats = [tally.modulation_nats for tally in self._burst_tallies()]
        return max(nats) if max(nats) >= -NOISE_NATS else sum(nats)

    def _tally_up(self, start: int, end: int) -> None:
        for readings in self.readings.parts(max(start, self._tallied_to), end):
            self._tally.add(readings)
        self._tallied_to = max(self._tallied_to, end)

    def frames(self, cut: Cut, attribution: Attribution, at_s: float) -> list[Found]:
        if self._audio:
            owned = self.samples.read(cut.start * CELL, cut.end * CELL).real
            heard = look_at_sound(owned, sound_decimation(self.downlink.modes))
            claims, last = (
                [Claim(heard, self.downlink, self.downlink.senders)],
                np.zeros(0, READING),
            )
        else:
            end = min(cut.end, cut.decided)
            self._tally_up(cut.start, end)
            self._last_tally, self._tally = self._tally, Tally()
            last = self.readings.read(end - (end > cut.start), end)
            look = functools.partial(look_at_spectra, self._last_tally, self.modes)
            claims = attribution.claims(self.downlink, look, self.reach_hz, at_s)
        samples = self.samples.copy() if cut.first >= self._kept_from else None
        return [Found(cut, self._number, claim, samples, last) for claim in claims]
