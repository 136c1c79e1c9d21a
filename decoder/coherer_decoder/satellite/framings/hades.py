"""Deframe the packets of AMSAT-EA's HADES satellites.

    [bf35][type, address][scrambled data][CRC-16]

The type, in the first byte's high half, gives the length. The CRC covers the scrambled bytes. The
scrambler is 1 + x^12 + x^17, but it skips each byte's lowest bit.
"""

import functools

import numpy as np

from coherer_decoder.satellite.framings import simple
from coherer_decoder.satellite.framings.sync_words import bits_of
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_dsp.satellite.downlink import Mode
from coherer_dsp.satellite.framings import HADES_SIZES
from coherer_dsp.satellite.layouts import CRCS, Layout

LAYOUT = Layout("hades", "bf35", "byte", CRCS["ccitt-false"], keep_header=True)
_FIRST_STATE = np.array([1] + [0] * 16, np.uint8)  # the 17 bits before the first, the oldest first


def _descramble(packet: bytes) -> bytes:
    bits = bits_of(packet).reshape(-1, 8)
    sent = np.append(_FIRST_STATE, bits[1:, :7])
    bits[1:, :7] = (sent[17:] ^ sent[5:-12] ^ sent[:-17]).reshape(-1, 7)
    return np.packbits(bits).tobytes()


@functools.cache
def _reader(framing: str) -> simple.Reader:
    return simple.Reader(LAYOUT, [HADES_SIZES[framing].get(byte >> 4, 0) for byte in range(256)])


def _deframe(symbols: Symbols, mode: Mode, effort: str, is_known: bool = True) -> list[Packet]:
    packets = _reader(mode.framing).read(symbols, mode, effort, is_known)
    return [packet._replace(data=_descramble(packet.data)) for packet in packets]


DEFRAMER = simple.DEFRAMER._replace(
    deframe=_deframe, recognise=functools.partial(_deframe, is_known=False)
)
