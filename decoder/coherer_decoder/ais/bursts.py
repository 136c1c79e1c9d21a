"""What the receiver knows of one burst."""

import numpy as np

from coherer_decoder.ais import MAX_BYTES
from coherer_dsp.hdlc import FCS_BYTES

BURST = np.dtype(
    [
        ("start", "f8"),  # the sample of the first symbol
        ("carrier_offset", "f8"),  # radians a sample
        ("deviation_error", "f8"),  # radians a bit
        ("level", "f8"),
        ("data_at", "i8"),
        ("end_at", "i8"),
        ("count", "i8"),  # symbols
        ("length", "i8"),
        ("corrected", "i8"),
        ("payload", "u1", MAX_BYTES + FCS_BYTES),
    ],
    align=True,
)
