"""From symbols to an AIS message: find the start flag, deframe, and check the length."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import MAX_BYTES, PREAMBLE_BITS
from coherer_dsp import hdlc
from coherer_dsp.hdlc import FCS_BYTES, FLAG, FLAG_BITS

MIN_BYTES = 5  # the type and the MMSI
FLAG_SEARCH_BITS = 16  # around the expected flag, since the training bits repeat
LAST_TYPE = 28

# Bytes in a message of each type, or 0 where that varies.
LENGTHS = np.zeros(64, np.int64)
LENGTHS[[1, 2, 3, 4, 9, 11, 18, 22]] = 21
LENGTHS[[5, 10, 19, 23]] = 53, 9, 39, 20


@kernel
def bit(symbols: Array, k: int) -> int:
    """NRZI decoding of levels k - 1 and k, with their common symbol divided out."""
    return hdlc.nrzi_decode(symbols[k - 2], symbols[k])


@kernel
def is_flag(symbols: Array, at: int) -> bool:
    byte = 0
    for k in range(at, min(at + FLAG_BITS, len(symbols))):
        byte |= bit(symbols, k) << k - at
    return byte == FLAG


@kernel
def find_data(symbols: Array) -> int:
    """The first symbol after the start flag, which may have a wrong bit or two."""
    best, best_at = -1, PREAMBLE_BITS
    for at in range(PREAMBLE_BITS - FLAG_SEARCH_BITS // 2, PREAMBLE_BITS + FLAG_SEARCH_BITS):
        score = 0
        for k in range(FLAG_BITS):
            score += 2 * (bit(symbols, at - FLAG_BITS + k) == FLAG >> k & 1)
        for k in range(at - FLAG_BITS - 8, at - FLAG_BITS):
            score += bit(symbols, k) != bit(symbols, k - 1)
        if score > best:
            best, best_at = score, at
    return best_at


@kernel
def deframe(symbols: Array, burst: Record) -> bool:
    """Read from `burst.data_at` up to the closing flag, or as far as the message's type says.

    Sets `end_at`, the symbol after the CRC. If the CRC passes, also sets `payload` and `length`.
    The CRC is tried in one place only, so a wrong reading passes once in 65,536 times at most.
    """
    state, payload = hdlc.START, burst.payload
    burst.end_at = len(symbols)
    for k in range(burst.data_at, len(symbols)):
        before = state.bits
        state = hdlc.receive(state, bit(symbols, k))
        if state.closed:
            burst.end_at = k - hdlc.FLAG_BITS_READ
            burst.length = state.checked_bits // 8 - FCS_BYTES
            return hdlc.is_valid(state) and burst.length >= MIN_BYTES
        if state.bits > before and state.bits % 8 == 0:
            length = state.bits // 8 - FCS_BYTES
            if length > MAX_BYTES:
                return False
            payload[state.bits // 8 - 1] = state.byte
            if state.checked_bits == state.bits and length == LENGTHS[payload[0] >> 2] > 0:
                burst.end_at, burst.length = k + 1, length  # even if the closing flag is damaged
                return True
    return False


@kernel
def is_standard(burst: Record) -> bool:
    """Whether the type is in the standard, and the length is that type's."""
    message_type = burst.payload[0] >> 2
    return 1 <= message_type <= LAST_TYPE and LENGTHS[message_type] in (0, np.int64(burst.length))


@kernel
def likely_end(burst: Record, count: int) -> int:
    """Estimate the symbol after the CRC when deframing failed, as the flag may be wrong."""
    bits = 8 * (LENGTHS[burst.payload[0] >> 2] + FCS_BYTES)
    end_at = burst.data_at + bits + bits // 40 if bits > 16 else burst.end_at
    return min(max(end_at, burst.data_at + 88), count)
