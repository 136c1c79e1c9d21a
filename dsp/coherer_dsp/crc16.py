"""The 16-bit cyclic redundancy check of HDLC (CRC-16/X-25)."""

from coherer_core.kernels import kernel

CRC16_GENERATOR = 0x8408  # x^16 + x^12 + x^5 + 1, reflected
CRC16_INITIAL = 0xFFFF
CRC16_RESIDUE = 0xF0B8  # the register after a message and its correct CRC


@kernel
def crc16_update(register: int, bit: int) -> int:
    """Return the CRC's shift register after one more bit."""
    return register >> 1 ^ (CRC16_GENERATOR if (register ^ bit) & 1 else 0)
