"""Follow each satellite through what is decoded: its lock, its last packets and its downlinks."""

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

LEAST_CHANCE = 0.02  # of a frame, for it to start an acquisition
SHOWN_PACKETS = 3000
MAX_SATELLITES = 1024
WRITE_NS = 30 * 10**9


@dataclass
class Satellite:
    name: str = ""  # until it is listed or heard
    frequency_hz: float = 0.0
    mode: str = ""
    packets: int = 0
    snr_db: float = math.nan
    offset_hz: float = math.nan
    lock: Lock = field(default_factory=Lock)


def _event(satellite: Satellite, at_ns: int, text: str) -> Observation:
    return Observation(satellite.name, at_ns, None, "", text)


class Follower:
    def __init__(self, settings: Band) -> None:
        self._satellites: dict[int, Satellite] = {}
        listed = [sender.downlink for sender in settings.senders] or settings.downlinks
        for downlink in reversed(() if settings.survey else listed):
            mode = mode_name(downlink.modes[0]) if downlink.modes else ""
            satellite = Satellite(downlink.name, downlink.frequency_hz, mode)
            self._satellites[target_key(downlink.name)] = satellite
        self._found = FoundList(settings.found_path, announces=settings.survey)
        self._packets = deque[tuple[int, float, float]](maxlen=SHOWN_PACKETS)
        self._written_ns = 0

    def _of(self, target: int) -> Satellite:
        if target not in self._satellites and len(self._satellites) >= MAX_SATELLITES:
            quietest = min(self._satellites.items(), key=lambda each: each[1].lock.packet_ns or 0)
            del self._satellites[quietest[0]]
        return self._satellites.setdefault(target, Satellite())

    def hear(self, frames: Array, messages: Array, late: bool) -> list[Observation]:
        """Of one job. What comes late from the spill is counted, and changes no lock."""
        events = []
        for target, at_ns, chance in frames[["target", "captured_ns", "chance"]].tolist():
            if chance > LEAST_CHANCE and not late:
                self._of(target).lock.burst(at_ns)
        for message in messages:
            heard, at_ns = self._of(int(message["target"])), int(message["captured_ns"])
            mode, offset_hz = message["mode"], float(message["offset_hz"])
            heard.name, heard.mode = message["name"], mode_name(mode)
            heard.frequency_hz, heard.packets = float(message["frequency_hz"]), heard.packets + 1
            if heard.frequency_hz:
                self._found.hear(heard.name, heard.mode, heard.frequency_hz + offset_hz)
            self._packets.append((at_ns // 10**6, heard.frequency_hz + offset_hz, mode.baud))
            if not late:
                heard.snr_db, heard.offset_hz = float(message["snr_db"]), offset_hz
                if (took_s := heard.lock.packet(at_ns)) is not None:
                    events.append(_event(heard, at_ns, f"lock acquired in {took_s:.1f} s"))
        return events

    def tick(self, decoded_ns: int) -> list[Observation]:
        """The frames up to that capture time have had their turn."""
        if abs(decoded_ns - self._written_ns) > WRITE_NS:
            self._written_ns = decoded_ns
            self._found.write()
        return [
            _event(each, decoded_ns, f"lock lost after {each.lock.silence_s:.0f} s with no packet")
            for each in self._satellites.values()
            if each.lock.expires(decoded_ns)
        ]

    def close(self, at_ns: int) -> list[Observation]:
        self._found.write()
        held = (each for each in self._satellites.values() if each.lock.held)
        return [_event(each, at_ns, "lock lost, as the node stopped listening") for each in held]

    def shown(self, since_ns: int) -> dict[str, Any]:
        """For the node's page. Any thread may call it."""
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
