"""Decide whether a satellite is being received. All times are capture times."""

from dataclasses import dataclass

from coherer_core.buckets import SECOND_NS

# Lock is lost after this many times the satellite's longest pause between packets, within the
# limits below. A longer timeout rides out more missed beacons, but reports a pass's end later.
TIMEOUT_PAUSES = 3
MIN_TIMEOUT_S, MAX_TIMEOUT_S = 10.0, 180.0
FIRST_TIMEOUT_S = 30.0  # the timeout until a pause has been measured
MAX_BURST_GAP_S = 60.0  # After this long with no burst, the next burst starts a new acquisition.


@dataclass
class Lock:
    """A satellite's lock, which a packet acquires and a long silence loses.

    The acquisition time runs from the first burst that might have been a packet.
    """

    held: bool = False
    packet_ns: int | None = None  # the time of the latest packet
    _longest_pause_s: float = 0.0
    _search: tuple[int, int] | None = None  # the times of the acquisition's first and last bursts

    def note_burst(self, at_ns: int) -> None:
        """Note a burst that may be a packet, which starts or continues an acquisition."""
        if not self.held and at_ns > (self.packet_ns or -1):
            continues = self._search and 0 <= at_ns - self._search[1] <= MAX_BURST_GAP_S * SECOND_NS
            self._search = self._search[0] if continues and self._search else at_ns, at_ns

    def note_packet(self, at_ns: int) -> float | None:
        """Note a decoded packet. If it acquires lock, return the seconds that acquisition took."""
        pause_s = 0.0 if self.packet_ns is None else (at_ns - self.packet_ns) / SECOND_NS
        if pause_s < MAX_TIMEOUT_S:
            self._longest_pause_s = max(self._longest_pause_s, pause_s)
        search, was_held = self._search, self.held
        self.held, self.packet_ns, self._search = True, at_ns, None
        if was_held:
            return None
        is_recent = search and at_ns - search[1] <= MAX_BURST_GAP_S * SECOND_NS
        return max(at_ns - search[0], 0) / SECOND_NS if search and is_recent else 0.0

    @property
    def timeout_s(self) -> float:
        """The time with no packet after which lock is lost."""
        wanted_s = TIMEOUT_PAUSES * self._longest_pause_s or FIRST_TIMEOUT_S
        return min(max(wanted_s, MIN_TIMEOUT_S), MAX_TIMEOUT_S)

    def expire(self, now_ns: int) -> bool:
        """Release the lock if it has timed out, and return whether this call released it.

        A clock that has stepped back by more than the timeout also releases the lock.
        """
        if not self.held or abs(now_ns - (self.packet_ns or 0)) <= self.timeout_s * SECOND_NS:
            return False
        self.held = False
        return True
