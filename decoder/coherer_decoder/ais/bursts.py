"""The record in which the receiver's steps collect their estimates of one burst."""

import numpy as np

from coherer_decoder.ais import MAX_BYTES
from coherer_dsp.hdlc import FCS_BYTES

BURST = np.dtype(
    [
        ("start", "f8"),  # the first symbol's position in the frame, in samples
        ("carrier_offset", "f8"),  # radians a sample
        ("deviation_error", "f8"),  # a bit's phase change beyond 90°, in radians
        ("amplitude", "f8"),  # relative to the frame's level
        ("data_start", "i8"),  # the index of the first symbol after the start flag
        ("data_end", "i8"),  # the index of the first symbol after the CRC
        ("symbol_count", "i8"),  # how many symbols were detected
        ("payload_bytes", "i8"),  # 0 in a decoder's result means that there is no message
        ("corrected_bits", "i8"),
        ("payload", "u1", MAX_BYTES + FCS_BYTES),
    ],
    align=True,
)
