"""Give each signal that a survey finds a channel, which follows it through its Doppler shift."""

import logging
from collections import deque
from dataclasses import dataclass

from msgspec.structs import replace

from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, MAX_DOWNLINKS, MAX_OFFSET_HZ, Downlink

log = logging.getLogger(__name__)

ERROR_HZ = 4e3  # between two finds of one signal
# From its centre. Past the first a channel is tuned again between bursts, and past the second at
# once, which may cost a packet.
CENTRED_HZ, HELD_HZ = 8e3, MAX_OFFSET_HZ - 1e3
FORGOTTEN_S = 900.0  # of silence, after which a pass is over and its channel is free
BARRED_S = 60.0  # for which a hump of noise that has lost its channel cannot take another's


@dataclass
class Track:
    downlink: Downlink
    offset_hz: float  # of its channel, from the samples' centre
    heard_hz: float  # likewise, of its last signal
    heard_s: float


class Tracker:
    """Track n has channel n. The first is at the samples' centre, and stays there."""

    def __init__(self, first: Downlink) -> None:
        self._first, self._full = first, False
        self.tracks = [Track(first, 0.0, 0.0, 0.0)]
        self._evicted: deque[tuple[float, float]] = deque()  # each hump's time and offset

    def hear(
        self, offset_hz: float, at_s: float, is_busy: list[bool], humps: list[int] | None = None
    ) -> int | None:
        """Returns the number of a channel that is new, or must be tuned again.

        If no channel is free, it takes one out of `humps`, the channels that hold only noise.
        """
        if abs(offset_hz) <= HELD_HZ:
            return None

        def is_its(track: Track) -> bool:
            drift_hz = min(DRIFT_HZ_PER_S * (at_s - track.heard_s), 2 * MAX_OFFSET_HZ)
            is_held = abs(offset_hz - track.offset_hz) <= HELD_HZ
            follows = abs(offset_hz - track.heard_hz) <= ERROR_HZ + drift_hz
            return at_s - track.heard_s < FORGOTTEN_S and (is_held or follows)

        own = [n for n, track in enumerate(self.tracks) if n and is_its(track)]
        if not own:
            return self._open(offset_hz, at_s, humps or [])
        number = min(own, key=lambda n: abs(offset_hz - self.tracks[n].offset_hz))
        track = self.tracks[number]
        track.heard_hz, track.heard_s = offset_hz, at_s
        if abs(step_hz := round(offset_hz - track.offset_hz, -3)) <= (
            HELD_HZ - 1 if is_busy[number] else CENTRED_HZ
        ):
            return None
        track.offset_hz += step_hz
        track.downlink = replace(track.downlink, tuned_hz=track.downlink.tuned_hz + step_hz)
        return number

    def _evict(self, offset_hz: float, at_s: float, humps: list[int]) -> int | None:
        while self._evicted and at_s - self._evicted[0][0] >= BARRED_S:
            self._evicted.popleft()
        if not humps or any(abs(offset_hz - hz) <= HELD_HZ for _, hz in self._evicted):
            return None
        number = humps.pop()
        self._evicted.append((at_s, self.tracks[number].offset_hz))
        return number

    def _open(self, offset_hz: float, at_s: float, humps: list[int]) -> int | None:
        centre_hz, tuned_hz = self._first.frequency_hz, round(offset_hz, -3)
        if centre_hz:
            frequency_hz = max(centre_hz + tuned_hz, 1.0)
            downlink = Downlink(f"{frequency_hz / 1e6:.3f} MHz", frequency_hz, self._first.modes)
        else:
            downlink = Downlink(f"centre {tuned_hz / 1e3:+.0f} kHz", 0, self._first.modes, tuned_hz)
        free = (n for n, t in enumerate(self.tracks) if n and at_s - t.heard_s >= FORGOTTEN_S)
        number: int | None = next(free, len(self.tracks))
        if number == MAX_DOWNLINKS:
            if not self._full:
                log.warning(
                    "all %d channels are taken; another signal is received only in place of noise",
                    MAX_DOWNLINKS,
                )
            self._full, number = True, self._evict(offset_hz, at_s, humps)
        if number is None:
            return None
        self.tracks[number : number + 1] = [Track(downlink, tuned_hz, offset_hz, at_s)]
        return number
