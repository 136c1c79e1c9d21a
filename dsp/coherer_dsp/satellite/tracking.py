"""Give each signal that the survey finds a channel, and retune it as the Doppler shift changes."""

import logging
from collections import deque
from dataclasses import dataclass

from msgspec.structs import replace

from coherer_dsp.satellite.downlink import DRIFT_HZ_PER_S, MAX_DOWNLINKS, MAX_OFFSET_HZ, Downlink

log = logging.getLogger(__name__)

ERROR_HZ = 4e3  # Two of the survey's measurements of one signal may differ by this much.
# A signal further than the first offset from its channel's centre is recentred between bursts.
# Beyond the second it is recentred at once.
RETUNE_IDLE_HZ, RETUNE_BUSY_HZ = 8e3, MAX_OFFSET_HZ - 1e3
EXPIRY_S = 900.0  # After this much silence a pass is over, and its channel is free.
# A hump of noise that has lost its channel waits this long before it may take another hump's.
EVICTION_HOLD_S = 60.0


@dataclass
class Track:
    """A signal that has a channel. Offsets are from the samples' centre."""

    downlink: Downlink
    offset_hz: float  # of the channel
    signal_hz: float  # the offset at which the signal was last detected
    detected_s: float


class Tracker:
    """Track n has channel n. Track 0 is at the samples' centre, and stays there."""

    def __init__(self, first: Downlink) -> None:
        self._first, self._warned_full = first, False
        self.tracks = [Track(first, 0.0, 0.0, 0.0)]
        # Each evicted hump's time and offset.
        self._evicted: deque[tuple[float, float]] = deque()

    def assign(
        self, offset_hz: float, at_s: float, is_busy: list[bool], humps: list[int] | None = None
    ) -> int | None:
        """Record a detection, and return the number of any channel that must be opened or retuned.

        If no channel is free, one is removed from `humps`, the channels that hold only noise.
        """
        if abs(offset_hz) <= RETUNE_BUSY_HZ:
            return None

        def matches(track: Track) -> bool:
            drift_hz = min(DRIFT_HZ_PER_S * (at_s - track.detected_s), 2 * MAX_OFFSET_HZ)
            is_in_channel = abs(offset_hz - track.offset_hz) <= RETUNE_BUSY_HZ
            follows = abs(offset_hz - track.signal_hz) <= ERROR_HZ + drift_hz
            return at_s - track.detected_s < EXPIRY_S and (is_in_channel or follows)

        matching = [n for n, track in enumerate(self.tracks) if n and matches(track)]
        if not matching:
            return self._open(offset_hz, at_s, humps or [])
        number = min(matching, key=lambda n: abs(offset_hz - self.tracks[n].offset_hz))
        track = self.tracks[number]
        track.signal_hz, track.detected_s = offset_hz, at_s
        if abs(step_hz := round(offset_hz - track.offset_hz, -3)) <= (
            RETUNE_BUSY_HZ - 1 if is_busy[number] else RETUNE_IDLE_HZ
        ):
            return None
        track.offset_hz += step_hz
        track.downlink = replace(track.downlink, tuned_hz=track.downlink.tuned_hz + step_hz)
        return number

    def _evict(self, offset_hz: float, at_s: float, humps: list[int]) -> int | None:
        """Take a hump's channel for a signal, unless the signal was itself evicted recently."""
        while self._evicted and at_s - self._evicted[0][0] >= EVICTION_HOLD_S:
            self._evicted.popleft()
        if not humps or any(abs(offset_hz - hz) <= RETUNE_BUSY_HZ for _, hz in self._evicted):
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
        free = (n for n, t in enumerate(self.tracks) if n and at_s - t.detected_s >= EXPIRY_S)
        number: int | None = next(free, len(self.tracks))
        if number == MAX_DOWNLINKS:
            if not self._warned_full:
                log.warning(
                    "all %d channels are in use; a new signal gets one only if it holds just noise",
                    MAX_DOWNLINKS,
                )
            self._warned_full, number = True, self._evict(offset_hz, at_s, humps)
        if number is None:
            return None
        self.tracks[number : number + 1] = [Track(downlink, tuned_hz, offset_hz, at_s)]
        return number
