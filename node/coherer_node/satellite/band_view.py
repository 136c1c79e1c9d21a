"""Put each packet on the downlink that sent it, for the waterfall and the list on the node's page.

A satellite may have several downlinks, and a channel may hold several satellites' downlinks. A
packet whose sender cannot be told is named for all the satellites that may have sent it, as in
"A or B". Such a packet is shared: it is shown on each of their downlinks, and locks none of them.
"""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from coherer_core.records.gaps import to_word
from coherer_dsp.satellite.downlink import MAX_NAME_CHARACTERS, SAME_CHANNEL_HZ, Band, Mode
from coherer_dsp.satellite.mode_names import mode_name
from coherer_node.satellite.lock import Lock

MAX_SHOWN_PACKETS = 3000  # the most packets that the waterfall marks
MAX_FOUND = 1024  # unlisted downlinks. This bounds the memory, since a survey can find any number.
OR = " or "


@dataclass(eq=False)
class ShownDownlink:
    """One frequency of one satellite, with the latest packet's readings."""

    name: str
    frequency_hz: float
    modes: tuple[Mode, ...] = ()  # as listed; empty if any mode may be sent
    mode: str = ""
    packets: int = 0
    shared_packets: int = 0
    shared_name: str = ""  # of the latest shared packet
    snr_db: float = math.nan
    offset_hz: float = math.nan
    lock: Lock = field(default_factory=Lock)
    shared_lock: Lock = field(default_factory=Lock)

    def content(self) -> dict[str, Any]:
        """Return the downlink's entry in band.json."""
        keys = "name", "frequency_hz", "mode", "packets", "shared_packets", "snr_db", "offset_hz"
        return {key: getattr(self, key) for key in keys} | {
            "locked": self.lock.held,
            "heard_ms": (self.lock.packet_ns or 0) // 10**6 or None,
            "shared_as": self.shared_name if self.shared_lock.held else None,
        }


class BandView:
    """The band's downlinks and its latest packets. Only `content` may be called on any thread."""

    def __init__(self, band: Band) -> None:
        self._listed: dict[str, list[ShownDownlink]] = {}  # by the satellite's name
        self._found: dict[tuple[str, float], ShownDownlink] = {}
        self._packets = deque[tuple[int, float, float, str]](maxlen=MAX_SHOWN_PACKETS)
        modes: dict[tuple[str, float], list[tuple[Mode, ...]]] = {}
        for downlink in () if band.survey else band.listed or band.downlinks:
            key = to_word(downlink.name), downlink.frequency_hz
            modes.setdefault(key, []).append(downlink.modes)
        for (name, frequency_hz), lists in modes.items():
            known = tuple(mode for each in lists for mode in each) if all(lists) else ()
            shown = ShownDownlink(name, frequency_hz, known, mode_name(known[0]) if known else "")
            self._listed.setdefault(name, []).append(shown)

    @property
    def _downlinks(self) -> list[ShownDownlink]:
        listed = [downlink for own in self._listed.values() for downlink in own]
        return listed + list(self._found.values())

    def _listed_senders(self, name: str, mode: Mode, channel_hz: float) -> list[str]:
        """Return the listed satellites for which a packet's name stands."""
        if name in self._listed:
            return [name]
        parts = name.split(OR)
        senders = [part for part in parts if part in self._listed]
        if len(name) >= MAX_NAME_CHARACTERS - 1:  # The last of the sorted names were cut off.
            senders += [
                other
                for other, own in self._listed.items()
                if other > max(senders, default="")
                and any(_fit(downlink, mode, channel_hz) == (True, True) for downlink in own)
            ]
        return senders

    def _found_downlink(self, name: str, frequency_hz: float) -> ShownDownlink:
        """Return an unlisted downlink, which is made if need be in place of the longest silent."""
        key, found = (name, frequency_hz), self._found
        if key not in found and len(found) >= MAX_FOUND:
            del found[min(found, key=lambda each: found[each].lock.packet_ns or 0)]
        return found.setdefault(key, ShownDownlink(name, frequency_hz))

    def add_packet(self, message: np.void, late: bool) -> float:
        """Count a packet, and return its downlink's frequency. A late packet changes no lock."""
        name, mode, at_ns = message["name"], message["mode"], int(message["captured_ns"])
        channel_hz = float(message["frequency_hz"])
        signal_hz = channel_hz + float(message["offset_hz"])
        near_hz = signal_hz if math.isfinite(signal_hz) else channel_hz

        def merit(downlink: ShownDownlink) -> tuple[bool, bool, float]:
            return *_fit(downlink, mode, channel_hz), -abs(downlink.frequency_hz - near_hz)

        senders = self._listed_senders(name, mode, channel_hz)
        downlinks = [max(self._listed[sender], key=merit) for sender in senders]
        for downlink in downlinks or [self._found_downlink(name, channel_hz)]:
            if shared := len(downlinks) > 1:
                downlink.shared_packets, downlink.shared_name = downlink.shared_packets + 1, name
            else:
                downlink.packets, downlink.mode = downlink.packets + 1, mode_name(mode)
            if not late:
                (downlink.shared_lock if shared else downlink.lock).note_packet(at_ns)
            if not (late or (shared and downlink.lock.held)):
                downlink.snr_db = float(message["snr_db"])
                downlink.offset_hz = signal_hz - downlink.frequency_hz
        self._packets.append((at_ns // 10**6, signal_hz, mode.baud, name))
        return downlinks[0].frequency_hz if len(downlinks) == 1 else channel_hz

    def expire_locks(self, decoded_ns: int) -> None:
        for downlink in self._downlinks:
            downlink.lock.expire(decoded_ns)
            downlink.shared_lock.expire(decoded_ns)

    def content(self, since_ns: int) -> dict[str, Any]:
        """Return the keys of band.json for the downlinks and the recent packets."""
        downlinks = sorted(self._downlinks, key=lambda each: (each.frequency_hz, each.name))
        return {
            "downlinks": [downlink.content() for downlink in downlinks],
            "packets": [packet for packet in list(self._packets) if packet[0] >= since_ns // 10**6],
        }


def _fit(downlink: ShownDownlink, mode: Mode, channel_hz: float) -> tuple[bool, bool]:
    """Return whether a downlink may send a mode, and whether the downlink is in a channel."""
    in_channel = abs(downlink.frequency_hz - channel_hz) < SAME_CHANNEL_HZ
    return mode in downlink.modes or not downlink.modes, in_channel
