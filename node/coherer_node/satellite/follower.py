"""Track each satellite's lock from the decoder's results, and list and show its downlinks."""

from dataclasses import dataclass, field
from typing import Any

from coherer_core.kernels import Array
from coherer_decoder.messages import Observation
from coherer_dsp.satellite.downlink import Band
from coherer_dsp.satellite.mode_names import mode_name
from coherer_node.satellite.band_view import BandView
from coherer_node.satellite.found import FoundList
from coherer_node.satellite.lock import Lock

# A frame starts an acquisition only if its chance of holding a packet exceeds this. A lower value
# would let noise lengthen the reported acquisition times.
MIN_BURST_CHANCE = 0.02
MAX_SATELLITES = 1024  # This bounds the memory, since a survey can find any number of names.
WRITE_NS = 30 * 10**9  # the interval between writes of the list of found downlinks


@dataclass
class Satellite:
    """One satellite's lock, which a packet on any of its downlinks acquires."""

    name: str = ""  # empty until the satellite gives a packet
    lock: Lock = field(default_factory=Lock)


def _event(satellite: Satellite, at_ns: int, change: str, how: str) -> Observation:
    details = {"satellite": satellite.name, "lock": change}
    return Observation(satellite.name, at_ns, None, "", f"lock {change}{how}", details)


class Follower:
    """The satellite protocol's `coherer_decoder.messages.Follower`."""

    def __init__(self, settings: Band) -> None:
        self._satellites: dict[int, Satellite] = {}
        self._view = BandView(settings)
        self._found = FoundList(settings.found_path, announces=settings.survey)
        self._written_ns = 0

    def _satellite(self, target: int) -> Satellite:
        """Return a target's state, which is made if need be in place of the longest silent one."""
        if target not in self._satellites and len(self._satellites) >= MAX_SATELLITES:
            quietest = min(self._satellites.items(), key=lambda each: each[1].lock.packet_ns or 0)
            del self._satellites[quietest[0]]
        return self._satellites.setdefault(target, Satellite())

    def hear(self, frames: Array, messages: Array, late: bool) -> list[Observation]:
        """Take one job's frames and packets. Late packets are counted, but change no lock."""
        events = []
        for target, at_ns, chance in frames[["target", "captured_ns", "chance"]].tolist():
            if chance > MIN_BURST_CHANCE and not late:
                self._satellite(target).lock.note_burst(at_ns)
        for message in messages:
            satellite, at_ns = self._satellite(int(message["target"])), int(message["captured_ns"])
            satellite.name, downlink_hz = message["name"], self._view.add_packet(message, late)
            if downlink_hz:
                signal_hz = float(message["frequency_hz"]) + float(message["offset_hz"])
                self._found.add(satellite.name, mode_name(message["mode"]), downlink_hz, signal_hz)
            if not late and (acquisition_s := satellite.lock.note_packet(at_ns)) is not None:
                events.append(_event(satellite, at_ns, "acquired", f" in {acquisition_s:.1f} s"))
        return events

    def tick(self, decoded_ns: int) -> list[Observation]:
        """Return the locks lost by this capture time, up to which all frames have been handled."""
        if abs(decoded_ns - self._written_ns) > WRITE_NS:
            self._written_ns = decoded_ns
            self._found.write()
        self._view.expire_locks(decoded_ns)
        return [
            _event(each, decoded_ns, "lost", f" after {each.lock.timeout_s:.0f} s with no packet")
            for each in self._satellites.values()
            if each.lock.expire(decoded_ns)
        ]

    def close(self, at_ns: int) -> list[Observation]:
        """Write the list of found downlinks, and return the loss of every lock that is held."""
        self._found.write()
        held = (each for each in self._satellites.values() if each.lock.held)
        return [_event(each, at_ns, "lost", ", as the node stopped listening") for each in held]

    def shown(self, since_ns: int) -> dict[str, Any]:
        """Return the downlinks and the recent packets for the page. Any thread may call this."""
        return self._view.content(since_ns)
