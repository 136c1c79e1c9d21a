"""Deframe GEOSCAN's packets, which a CC1125 radio sends with a fixed size.

    [930b51de][PN9: data, CRC-16]

Nothing on the air gives the size, so with no mode given each size in use is tried.
"""

from msgspec.structs import replace

from coherer_decoder.satellite.framings import simple
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

FRAME_SIZES = 66, 74  # with the CRC


def _recognise(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    modes = (replace(mode, frame_size=size) for size in FRAME_SIZES)
    return [p for sized in modes for p in simple.DEFRAMER.recognise(symbols, sized, effort)]


DEFRAMER = simple.DEFRAMER._replace(recognise=_recognise)
