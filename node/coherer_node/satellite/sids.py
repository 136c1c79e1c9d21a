"""Choose the frames to submit, and write them as forms of the Simple Downlink Share Convention.

A database expects a framing's own bytes, as gr-satellites submits them. For a packet from a
transport, those are the link frames that carried it.
"""

import importlib.metadata
from collections import deque
from collections.abc import Iterator
from functools import partial

from coherer_core.kernels import Array
from coherer_decoder.satellite.fields import iso_time
from coherer_decoder.satellite.transports import KEPT_PIECES, LinkFrame, own_link_frame
from coherer_dsp.satellite.downlink import Band, ListedSatellite
from coherer_node.protocols.declaration import Offer

NO_NUMBER, REPAIRED = "no catalogue number", "a repair under a 16-bit CRC"


def _degrees(degrees: float, sides: str) -> str:
    return f"{abs(degrees):.5f}{sides[degrees < 0]}"


class Forms:
    """The satellite protocol's `submitter`."""

    def __init__(self, callsign: str, place: tuple[float, float], settings: Band) -> None:
        self._satellites = settings.satellites
        self._station = {
            "source": callsign,
            "locator": "longLat",
            "latitude": _degrees(place[0], "NS"),
            "longitude": _degrees(place[1], "EW"),
            "version": f"coherer {importlib.metadata.version('coherer')}",
        }
        self._offered = deque[LinkFrame](maxlen=KEPT_PIECES)  # Several packets can share one.

    def _form(self, norad: int | None, data: bytes, at_ns: int) -> dict[str, str]:
        own = {"noradID": str(norad), "frame": data.hex().upper()}
        return self._station | own | {"timestamp": iso_time(at_ns) or ""}

    def offers(self, messages: Array) -> Iterator[Offer]:
        for message in messages:
            norad = self._satellites.get(message["name"], ListedSatellite()).norad
            is_weakly_checked = message["mode"].declaration.check == "crc16"
            for frame in message["link_frames"] or [own_link_frame(message)]:
                if frame in self._offered:
                    continue
                self._offered.append(frame)
                cause = REPAIRED * bool(is_weakly_checked and frame.corrected_bits)
                form = partial(self._form, norad, frame.data)
                yield Offer(frame.captured_ns, frame.clock, form, cause if norad else NO_NUMBER)
