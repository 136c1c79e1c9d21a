"""From symbols to a message: the flags, NRZI, unstuffing and the CRC."""

import numpy as np

from coherer_decoder.ais import FLAG_BITS, MOST_BYTES, OPENING_BITS
from coherer_queues.kernels import Array, Record, kernel

GOOD_CRC = 0xF0B8  # what is left after a message and its CRC
FLAG = 0x7E
FEWEST_BYTES = 5  # the type and the MMSI
FLAG_REACH = 16  # bits from where the opening put the flag, since the training bits repeat
LAST_TYPE = 28

# Bytes in a message of each type, or 0 where that varies.
LENGTHS = np.zeros(64, np.int64)
LENGTHS[[1, 2, 3, 4, 9, 11, 18, 22]] = 21
LENGTHS[[5, 10, 19, 23]] = 53, 9, 39, 20


@kernel
def bit(symbols: Array, k: int) -> int:
    return int(symbols[k] == symbols[k - 2])


@kernel
def find_data(symbols: Array) -> int:
    """The first symbol after the opening flag, which may have a wrong bit or two."""
    best, best_at = -1, OPENING_BITS
    for at in range(OPENING_BITS - FLAG_REACH // 2, OPENING_BITS + FLAG_REACH):
        score = 0
        for k in range(FLAG_BITS):
            score += 2 * (bit(symbols, at - FLAG_BITS + k) == FLAG >> k & 1)
        for k in range(at - FLAG_BITS - 8, at - FLAG_BITS):
            score += bit(symbols, k) != bit(symbols, k - 1)
        if score > best:
            best, best_at = score, at
    return best_at


@kernel
def unframe(symbols: Array, burst: Record) -> bool:
    """Read from `burst.data_at` up to the closing flag, or as far as the message's type says.

    Sets `end_at`, the symbol after the CRC. If that fits, also sets `payload` and `length`.
    The CRC is tried in one place only, so a wrong reading passes once in 65,536 times at most.
    """
    count = ones = byte = 0
    crc, fitted, payload = 0xFFFF, -1, burst.payload
    burst.end_at = len(symbols)
    for k in range(burst.data_at, len(symbols)):
        value = bit(symbols, k)
        if ones == 5:
            if value:  # the closing flag, of which 6 bits have been taken for data
                burst.end_at, burst.length = k - 6, fitted // 8 - 2
                return fitted == count - 6 and burst.length >= FEWEST_BYTES
            ones = 0
            continue
        ones = ones + 1 if value else 0
        crc = crc >> 1 ^ (0x8408 if (crc ^ value) & 1 else 0)
        byte, count = byte >> 1 | value << 7, count + 1
        if count % 8 == 0:
            if count > 8 * (MOST_BYTES + 2):
                return False
            payload[count // 8 - 1] = byte
            if crc == GOOD_CRC:
                fitted = count
                if count // 8 - 2 == LENGTHS[payload[0] >> 2] > 0:  # whatever the flag looks like
                    burst.end_at, burst.length = k + 1, count // 8 - 2
                    return True
    return False


@kernel
def is_usual(burst: Record) -> bool:
    """Whether the type is in the standard, and the length is that type's."""
    kind = burst.payload[0] >> 2
    return 1 <= kind <= LAST_TYPE and LENGTHS[kind] in (0, np.int64(burst.length))


@kernel
def likely_end(burst: Record, count: int) -> int:
    """The symbol after the CRC of a reading that failed, whose flag may be false or missing."""
    bits = 8 * (LENGTHS[burst.payload[0] >> 2] + 2)
    end_at = burst.data_at + bits + bits // 40 if bits > 16 else burst.end_at
    return min(max(end_at, burst.data_at + 88), count)
