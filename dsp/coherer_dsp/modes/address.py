"""Whether the 24 bits of a DF18 are an ICAO address (DO-260B table 2-11).

    CF 0   ADS-B from a device that is no transponder     always
    CF 1   the same, with an anonymous address            never
    CF 2   fine TIS-B                                     unless its IMF bit is set
    CF 3   coarse TIS-B                                   unless its IMF bit is set
    CF 4   TIS-B and ADS-R management                     never
    CF 5   fine TIS-B, with an anonymous address          never
    CF 6   ADS-R, a rebroadcast from another link         unless its IMF bit is set
    CF 7   reserved                                       never

Any other address is another target than the aircraft that has the same 24 bits.
"""

import numpy as np

from coherer_core.kernels import Array, kernel

NON_ICAO = 1 << 24  # added to such an address, to make its target
COARSE_TISB = 3  # as a control field
ALWAYS_ICAO, NEVER_ICAO = 0, -1
IMF_BY_TYPE_CODE = {
    **dict.fromkeys((0, *range(9, 19), 20, 21, 22), 8),
    **dict.fromkeys(range(5, 9), 21),
    19: 9,
    29: 51,
    31: 56,
}
EMERGENCY_STATUS = 28 << 3 | 1  # the first byte of the block that holds a squawk


def _imf_bit(control_field: int, first_byte: int) -> int:
    if control_field not in (2, 6):
        return {0: ALWAYS_ICAO, COARSE_TISB: 1}.get(control_field, NEVER_ICAO)
    if first_byte == EMERGENCY_STATUS:
        return 56
    return IMF_BY_TYPE_CODE.get(first_byte >> 3, ALWAYS_ICAO)


# By control field and the first byte of the 56-bit block: which of its bits is the IMF, from 1.
IMF_BITS = np.array([[_imf_bit(cf, byte) for byte in range(256)] for cf in range(8)], np.int8)


def is_icao(control_field: int, block: int) -> bool:
    bit = int(IMF_BITS[control_field, block >> 48])
    return bit == ALWAYS_ICAO or (bit != NEVER_ICAO and not block >> 56 - bit & 1)


@kernel
def announced_target(bits: Array) -> int:
    """The target of a DF11, DF17 or DF18, from its hard or soft bits."""
    head = 0
    for b in range(40):
        head = head << 1 | (bits[b] > 0)
    address = head >> 8 & 0xFFFFFF
    if head >> 35 != 18:
        return address
    bit = IMF_BITS[head >> 32 & 7, head & 0xFF]
    if bit == NEVER_ICAO or (bit != ALWAYS_ICAO and bits[31 + bit] > 0):
        return address | NON_ICAO
    return address
