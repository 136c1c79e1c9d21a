"""Track each satellite's lock, latest packets and downlinks from the decoder's results."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from coherer_core.kernels import Array
from coherer_core.records.targets import target_key
from coherer_decoder.messages import Observation
from coherer_dsp.satellite.downlink import Band
from coherer_dsp.satellite.mode_names import mode_name
from coherer_node.satellite.found import FoundList
from coherer_node.satellite.lock import Lock

# A frame starts an acquisition only if its chance of holding a packet exceeds this. A lower value
# would let noise lengthen the reported acquisition times.
MIN_BURST_CHANCE = 0.02
MAX_SHOWN_PACKETS = 3000  # the most packets that the waterfall marks
MAX_SATELLITES = 1024  # This bounds the memory, since a survey can find any number of names.
WRITE_NS = 30 * 10**9  # the interval between writes of the list of found downlinks


@dataclass
class Satellite:
    """One satellite's state. Its fields, except `lock`, are keys in band.json."""

    name: str = ""  # empty until the satellite is listed or gives a packet
    frequency_hz: float = 0.0
    mode: str = ""
    packets: int = 0
    snr_db: float = math.nan
    offset_hz: float = math.nan
    lock: Lock = field(default_factory=Lock)


def _event(satellite: Satellite, at_ns: int, text: str) -> Observation:
    return Observation(satellite.name, at_ns, None, "", text)


class Follower:
    """The satellite protocol's `coherer_decoder.messages.Follower`."""

    def __init__(self, settings: Band) -> None:
        self._satellites: dict[int, Satellite] = {}
        listed = [sender.downlink for sender in settings.candidates] or settings.downlinks
        for downlink in reversed(() if settings.survey else listed):
            mode = mode_name(downlink.modes[0]) if downlink.modes else ""
            satellite = Satellite(downlink.name, downlink.frequency_hz, mode)
            self._satellites[target_key(downlink.name)] = satellite
        self._found = FoundList(settings.found_path, announces=settings.survey)
        self._packets = deque[tuple[int, float, float]](maxlen=MAX_SHOWN_PACKETS)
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
            mode, offset_hz = message["mode"], float(message["offset_hz"])
            satellite.name, satellite.mode = message["name"], mode_name(mode)
            satellite.frequency_hz, satellite.packets = (
                float(message["frequency_hz"]),
                satellite.packets + 1,
            )
            if satellite.frequency_hz:
                self._found.add(satellite.name, satellite.mode, satellite.frequency_hz + offset_hz)
            self._packets.append((at_ns // 10**6, satellite.frequency_hz + offset_hz, mode.baud))
            if not late:
                satellite.snr_db, satellite.offset_hz = float(message["snr_db"]), offset_hz
                if (acquisition_s := satellite.lock.note_packet(at_ns)) is not None:
                    events.append(
                        _event(satellite, at_ns, f"lock acquired in {acquisition_s:.1f} s")
                    )
        return events

    def tick(self, decoded_ns: int) -> list[Observation]:
        """Return the locks lost by this capture time, up to which all frames have been handled."""
        if abs(decoded_ns - self._written_ns) > WRITE_NS:
            self._written_ns = decoded_ns
            self._found.write()
        return [
            _event(each, decoded_ns, f"lock lost after {each.lock.timeout_s:.0f} s with no packet")
            for each in self._satellites.values()
            if each.lock.expire(decoded_ns)
        ]

    def close(self, at_ns: int) -> list[Observation]:
        """Write the list of found downlinks, and return the loss of every lock that is held."""
        self._found.write()
        held = (each for each in self._satellites.values() if each.lock.held)
        return [_event(each, at_ns, "lock lost, as the node stopped listening") for each in held]

    def shown(self, since_ns: int) -> dict[str, Any]:
        """Return the downlinks and the recent packets for the page. Any thread may call this."""
        downlinks = [
            {name: value for name, value in vars(each).items() if name != "lock"}
            | {"locked": each.lock.held, "heard_ms": (each.lock.packet_ns or 0) // 10**6 or None}
            for each in list(self._satellites.values())
            if each.name
        ]
        return {
            "downlinks": sorted(downlinks, key=lambda each: (each["frequency_hz"], each["name"])),
            "packets": [packet for packet in list(self._packets) if packet[0] >= since_ns // 10**6],
        }
