"""Turn symbols into an AIS message: find the start flag, deframe, and check the length."""

import numpy as np

from coherer_core.kernels import Array, Record, kernel
from coherer_decoder.ais import MAX_BYTES, PREAMBLE_BITS
from coherer_dsp import hdlc
from coherer_dsp.hdlc import FCS_BYTES, FLAG, FLAG_BITS

MIN_BYTES = 5  # the type and the MMSI
# The training bits repeat, so synchronisation can be a few bits off. The flag is looked for up to
# this many bits late, and half as many early.
FLAG_SEARCH_BITS = 16
CHECKED_TRAINING_BITS = 8  # before a candidate flag. Each counts half as much as a bit of the flag.
LAST_TYPE = 28
BITS_PER_STUFFED_BIT = 40  # a rough allowance for bit stuffing
MIN_DATA_BITS = 88  # the shortest message of fixed length (type 10) and its CRC
# The symbols of the last training bits and the start flag, for training that ends with a 1 and
# with a 0. The even symbols may all be negated, and so may the odd ones.
_KNOWN_BITS = np.array([training * 8 + hdlc.FLAG_SEQUENCE for training in ([0, 1], [1, 0])])
KNOWN_SYMBOLS = np.cumprod(np.cumprod(2 * _KNOWN_BITS - 1, axis=1), axis=1)
SURE_NATS = 10.0  # a symbol this reliable has too small a chance of error to be worth counting
MAX_FLAG_NATS = 8.0  # a flag or a preamble whose wrong symbols sum to this |LLR| is only data
FLAG_ENDS = (PREAMBLE_BITS - FLAG_SEARCH_BITS // 2, PREAMBLE_BITS + FLAG_SEARCH_BITS)

# Bytes in a message of each type, or 0 where that varies.
BYTES_BY_TYPE = np.zeros(64, np.int64)
BYTES_BY_TYPE[[1, 2, 3, 4, 9, 11, 18, 22]] = 21
BYTES_BY_TYPE[[5, 10, 19, 23]] = 53, 9, 39, 20


@kernel
def bit(symbols: Array, k: int) -> int:
    """Return bit `k`. NRZI compares levels k - 1 and k, whose shared symbol cancels."""
    return hdlc.nrzi_decode(symbols[k - 2], symbols[k])


@kernel
def is_flag(symbols: Array, at: int) -> bool:
    byte = 0
    for k in range(at, min(at + FLAG_BITS, len(symbols))):
        byte |= bit(symbols, k) << k - at
    return byte == FLAG


@kernel
def find_data(symbols: Array) -> int:
    """Return the index of the first symbol after the start flag, which may have wrong bits."""
    best, best_at = -1, PREAMBLE_BITS
    for at in range(*FLAG_ENDS):
        score = 0
        for k in range(FLAG_BITS):
            score += 2 * (bit(symbols, at - FLAG_BITS + k) == FLAG >> k & 1)
        for k in range(at - FLAG_BITS - CHECKED_TRAINING_BITS, at - FLAG_BITS):
            score += bit(symbols, k) != bit(symbols, k - 1)
        if score > best:
            best, best_at = score, at
    return best_at


@kernel
def restore_preamble(symbols: Array, abs_llr: Array, burst: Record) -> bool:
    """Set `data_start` by the preamble's likeliest place, and correct the preamble's symbols.

    Return whether noise explains those corrections.
    """
    count, least, best, signs = KNOWN_SYMBOLS.shape[1], np.inf, 0, (1, 1)
    for at in range(*FLAG_ENDS):
        for variant in range(len(KNOWN_SYMBOLS)):
            total = even = odd = 0.0
            for n in range(count):
                size = min(abs_llr[at - count + n], SURE_NATS)
                agreement = size * symbols[at - count + n] * KNOWN_SYMBOLS[variant, n]
                total, even, odd = total + size, odd, even + agreement
            cost = (total - abs(even) - abs(odd)) / 2
            if cost < least:
                least, burst.data_start, best = cost, at, variant
                signs = 1 if even > 0 else -1, 1 if odd > 0 else -1
    for n in range(count):
        k = burst.data_start - count + n
        symbols[k], abs_llr[k] = KNOWN_SYMBOLS[best, n] * signs[n % 2], SURE_NATS
    return least < MAX_FLAG_NATS


@kernel
def deframe(symbols: Array, burst: Record) -> bool:
    """Read from `burst.data_start` to the closing flag, and return whether the CRC passes.

    A message of fixed length also ends at that length. This always sets `data_end`. If the CRC
    passes, `payload` and `payload_bytes` hold the message. The CRC is tested in one place only, so
    wrong symbols pass at most once in 65,536 times.
    """
    state, payload = hdlc.START, burst.payload
    burst.data_end, payload[0] = len(symbols), 0
    for k in range(burst.data_start, len(symbols)):
        before = state.bits
        state = hdlc.receive(state, bit(symbols, k))
        if state.closed:
            burst.data_end = k - hdlc.FLAG_BITS_READ
            burst.payload_bytes = state.checked_bits // 8 - FCS_BYTES
            return hdlc.is_valid(state) and burst.payload_bytes >= MIN_BYTES
        if state.bits > before and state.bits % 8 == 0:
            length = state.bits // 8 - FCS_BYTES
            if length > MAX_BYTES:
                return False
            payload[state.bits // 8 - 1] = state.byte
            if state.checked_bits == state.bits and length == BYTES_BY_TYPE[payload[0] >> 2] > 0:
                # The closing flag is not needed here, so it may be damaged.
                burst.data_end, burst.payload_bytes = k + 1, length
                return True
    return False


@kernel
def closing_flag_at(symbols: Array, burst: Record) -> int:
    """Return the index of the closing flag's first symbol, which follows any stuffed bit."""
    ones = 0
    for k in range(burst.data_end - 5, burst.data_end):
        ones += bit(symbols, k)
    return int(burst.data_end + (ones == 5))


@kernel
def has_closing_flag(symbols: Array, abs_llr: Array, burst: Record) -> bool:
    """Return whether noise explains any errors in the closing flag."""
    at, nats = closing_flag_at(symbols, burst), 0.0
    earlier, last = int(symbols[at - 2]), int(symbols[min(at, len(symbols)) - 1])
    for k in range(at, min(at + FLAG_BITS, len(abs_llr))):
        earlier, last = last, earlier if FLAG >> k - at & 1 else -earlier
        nats += abs_llr[k] * (symbols[k] != last)
    return nats < MAX_FLAG_NATS


@kernel
def is_standard(burst: Record) -> bool:
    """Return whether the standard defines the message's type, and allows it this length."""
    message_type = burst.payload[0] >> 2
    return 1 <= message_type <= LAST_TYPE and BYTES_BY_TYPE[message_type] in (
        0,
        np.int64(burst.payload_bytes),
    )


@kernel
def likely_end(burst: Record, count: int) -> int:
    """Estimate `data_end` after a failed CRC, when the closing flag may have been misread."""
    bits = 8 * (BYTES_BY_TYPE[burst.payload[0] >> 2] + FCS_BYTES)
    has_fixed_length = bits > 8 * FCS_BYTES
    end = (
        burst.data_start + bits + bits // BITS_PER_STUFFED_BIT
        if has_fixed_length
        else burst.data_end
    )
    return min(max(end, burst.data_start + MIN_DATA_BITS), count)
