"""Whether a satellite is being received. Times are capture times, and are passed in."""

from dataclasses import dataclass

from coherer_core.buckets import SECOND_NS

# Lock is lost after a silence of this many of the satellite's longest pauses, within the limits.
PAUSES, LEAST_SILENCE_S, FIRST_SILENCE_S, MOST_SILENCE_S = 3, 10.0, 30.0, 180.0
SEARCH_S = 60.0  # between bursts, beyond which a search begins anew


@dataclass
class Lock:
    """It is acquired with a packet. Acquisition starts at the first burst that might be one."""

    held: bool = False
    packet_ns: int | None = None  # the latest
    _pause_s: float = 0.0
    _search: tuple[int, int] | None = None  # its first burst and its last

    def burst(self, at_ns: int) -> None:
        if not self.held and at_ns > (self.packet_ns or -1):
            goes_on = self._search and 0 <= at_ns - self._search[1] <= SEARCH_S * SECOND_NS
            self._search = self._search[0] if goes_on and self._search else at_ns, at_ns

    def packet(self, at_ns: int) -> float | None:
        """If it acquires lock, the seconds that acquisition took."""
        pause_s = 0.0 if self.packet_ns is None else (at_ns - self.packet_ns) / SECOND_NS
        if pause_s < MOST_SILENCE_S:
            self._pause_s = max(self._pause_s, pause_s)
        search, was_held = self._search, self.held
        self.held, self.packet_ns, self._search = True, at_ns, None
        if was_held:
            return None
        is_near = search and at_ns - search[1] <= SEARCH_S * SECOND_NS
        return max(at_ns - search[0], 0) / SECOND_NS if search and is_near else 0.0

    @property
    def silence_s(self) -> float:
        wanted_s = PAUSES * self._pause_s or FIRST_SILENCE_S
        return min(max(wanted_s, LEAST_SILENCE_S), MOST_SILENCE_S)

    def expires(self, now_ns: int) -> bool:
        """Whether it is lost just now. A clock that has stepped back counts as a silence too."""
        if not self.held or abs(now_ns - (self.packet_ns or 0)) <= self.silence_s * SECOND_NS:
            return False
        self.held = False
        return True
