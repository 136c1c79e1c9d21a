"""The lengths and codes of Mode S messages that both stages need.

The first five bits of a message are its downlink format (DF). A long message has a data field of
56 bits, from bit 32. The standard calls it ME in a squitter, and MB or MV in a reply.
"""

SHORT_BITS = 56
LONG_BITS = 112
PARITY_BITS = 24
MODE_AC_BITS = 16  # a Mode A/C reply, as a message: four octal digits of a nibble each
SHORT_BYTES, LONG_BYTES, MODE_AC_BYTES = SHORT_BITS // 8, LONG_BITS // 8, MODE_AC_BITS // 8

DECODED_FORMATS = (0, 4, 5, 11, 16, 17, 18, 20, 21)
INTERROGATOR_CODES = 80  # that a DF11 may carry: 16 II codes and 64 SI codes
# The squawks 7500, 7600 and 7700, as 13 bits in the order of their pulses.
EMERGENCY_IDENTITY_CODES = (0x0AA2, 0x0A8A, 0x0AAA)

# The first byte of a data field that holds:
IDENTIFICATION_REGISTER = 0x20  # a reply's callsign (register 2,0)
ADVISORY_REGISTER = 0x30  # a reply's collision avoidance advisory (register 3,0)
EMERGENCY_STATUS = 28 << 3 | 1  # a squitter's emergency and squawk (type code 28, subtype 1)
