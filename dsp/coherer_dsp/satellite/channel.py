"""One channel's recent samples and readings, and the frames that are made of them."""

import functools
from typing import NamedTuple

import numpy as np

from coherer_dsp.satellite import CELL
from coherer_dsp.satellite.attribution import Attribution, Claim
from coherer_dsp.satellite.burst_detector import READING
from coherer_dsp.satellite.cutting import Cut, Cutter
from coherer_dsp.satellite.first_look import look_at_sound, look_at_spectra, sound_decimation
from coherer_dsp.satellite.history import History
from coherer_dsp.satellite.notch import notch
from coherer_dsp.satellite.occupancy import occupancies
from coherer_queues.frames.downlink import MAX_OFFSET_HZ, TAIL, Downlink
from coherer_queues.kernels import Array


class Found(NamedTuple):
    cut: Cut
    channel: int
    span: Array
    claim: Claim


class Channel:
    def __init__(self, number: int, downlink: Downlink, audio: bool) -> None:
        self.downlink, self._number, self._audio = downlink, number, audio
        self.modes, self.cutter = occupancies(downlink), Cutter(downlink.modes)
        self.reach_hz = -MAX_OFFSET_HZ, MAX_OFFSET_HZ
        self.samples, self.readings = History(np.complex64), History(READING)

    def forget(self, before_cell: float) -> None:
        self.samples.forget(before_cell * CELL)
        self.readings.forget(before_cell)

    def frames(self, cut: Cut, attribution: Attribution, at_s: float) -> list[Found]:
        span = self.samples.read(cut.first * CELL, cut.end * CELL + TAIL)
        if self._audio:
            owned = span.real[(cut.start - cut.first) * CELL : -TAIL]
            heard = look_at_sound(owned, sound_decimation(self.downlink.modes))
            claims = [Claim(heard, self.downlink, self.downlink.senders)]
        else:
            readings = self.readings.read(cut.start, min(cut.end, cut.decided))
            if len(readings):
                notch(span, readings[-1])
            look = functools.partial(look_at_spectra, readings, self.modes)
            claims = attribution.claims(self.downlink, look, self.reach_hz, at_s)
        return [Found(cut, self._number, span, claim) for claim in claims]
