"""AX.25."""

import numpy as np

from coherer_decoder.coding import scramblers
from coherer_decoder.satellite.symbols import Packet, Symbols
from coherer_queues.coding import hdlc
from coherer_queues.frames.downlink import Mode
from coherer_queues.kernels import Array, kernel


@kernel
def _unstuff(bits: Array, data: Array) -> int:
    state = hdlc.Deframer(0, 0, 0, 0xFFFF, -1, False)
    for bit in bits:
        state = hdlc.receive(state, bit)
        if state.bits % 8 == 0 and state.bits:
            data[state.bits // 8 - 1] = state.byte
        if state.closed:
            break
    return state.checked_bits // 8 if hdlc.is_valid(state) else 0


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    delays = (0, 1, 12, 13, 17, 18) if mode.framing == "ax25-g3ruh" else (0, 1)
    bits = (scramblers.descramble(symbols.llr, delays) < 0).astype(np.uint8)
    data, packets = np.zeros(len(bits) // 8 + 1, np.uint8), []
    _unstuff(bits[:0], data)
    if len(bits) < 8:
        return []
    flags = np.flatnonzero(np.convolve(bits, 1 << np.arange(8), "valid") == hdlc.FLAG)
    for n in np.flatnonzero(np.diff(flags) > 136):
        if count := _unstuff(bits[flags[n] + 8 : flags[n + 1] + 8], data):
            packets.append(
                Packet(data[: count - 2].tobytes(), int(flags[n]), int(flags[n + 1]), 0, mode)
            )
    return packets


def warm_up() -> None:
    _unstuff(np.zeros(0, np.uint8), np.zeros(1, np.uint8))
