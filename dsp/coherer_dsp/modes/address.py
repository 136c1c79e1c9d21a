"""Tell whether the 24 address bits of a DF18 are an ICAO address (DO-260B table 2-11).

That depends on the control field (CF), and for some on the ICAO/Mode A flag (IMF) in the data.

    CF 0   ADS-B from a device that is no transponder     always
    CF 1   the same, with an anonymous address            never
    CF 2   fine TIS-B                                     unless its IMF bit is set
    CF 3   coarse TIS-B                                   unless its IMF bit is set
    CF 4   TIS-B and ADS-R management                     never
    CF 5   fine TIS-B, with an anonymous address          never
    CF 6   ADS-R, a rebroadcast from another link         unless its IMF bit is set
    CF 7   reserved                                       never

A non-ICAO address is a different target from the aircraft that has the same 24 bits.
"""

import numpy as np

from coherer_core.kernels import Array, kernel
from coherer_dsp.modes.formats import EMERGENCY_STATUS

NON_ICAO = 1 << 24  # This is added to a non-ICAO address, to make its target.
COARSE_TISB = 3  # the control field of coarse TIS-B
ALWAYS_ICAO, NEVER_ICAO = 0, -1  # These stand in for the IMF's bit number where there is no IMF.
IMF_BY_TYPE_CODE = {
    **dict.fromkeys((0, *range(9, 19), 20, 21, 22), 8),
    **dict.fromkeys(range(5, 9), 21),
    19: 9,
    29: 51,
    31: 56,
}


def _imf_bit(control_field: int, first_byte: int) -> int:
    if control_field not in (2, 6):
        return {0: ALWAYS_ICAO, COARSE_TISB: 1}.get(control_field, NEVER_ICAO)
    if first_byte == EMERGENCY_STATUS:
        return 56
    return IMF_BY_TYPE_CODE.get(first_byte >> 3, ALWAYS_ICAO)


# The IMF's bit number in the data field, from 1, by control field and by the data's first byte.
IMF_BITS = np.array([[_imf_bit(cf, byte) for byte in range(256)] for cf in range(8)], np.int8)


@kernel
def is_icao(control_field: int, data: int) -> bool:
    """Return whether a DF18 with this control field and 56-bit data field has an ICAO address."""
    bit = int(IMF_BITS[control_field, data >> 48])
    return bit == ALWAYS_ICAO or (bit != NEVER_ICAO and not data >> 56 - bit & 1)


@kernel
def announced_target(bits: Array) -> int:
    """Return the target that a DF11, DF17 or DF18 announces, from its hard or soft bits."""
    head = 0  # the format, the control field, the address and the data's first byte
    for b in range(40):
        head = head << 1 | (bits[b] > 0)
    address = head >> 8 & 0xFFFFFF
    if head >> 35 != 18:
        return address
    bit = IMF_BITS[head >> 32 & 7, head & 0xFF]
    if bit == NEVER_ICAO or (bit != ALWAYS_ICAO and bits[31 + bit] > 0):
        return address | NON_ICAO
    return address
