"""Decode AIS frames into messages.

GMSK turns the carrier by a quarter, left or right, in each bit. To within 1% of its power that is
a train of equal pulses (Laurent's), one a bit, each a quarter turn ahead of the last and with a
sign of its own. These signs are the *symbols* here.

    level k  =  symbol k * symbol k-1          the frequency: +1 is 2,400 Hz above the carrier
    bit k    =  1 if symbol k == symbol k-2    after NRZI

Between the flags a 0 is stuffed in after five 1s, and each byte is sent low bit first.
"""

import numpy as np

BIT = 4  # samples
RATE_HZ = 9600.0 * BIT
SLOT_BITS = 256
TRAINING_BITS = 24
FLAG_BITS = 8
OPENING_BITS = TRAINING_BITS + FLAG_BITS
MOST_BYTES = 150  # that five slots can hold
MOST_SAMPLES = 7 * SLOT_BITS * BIT  # of a frame, beyond which it is not read
OPENING_LEVELS = 1 - 2 * (np.cumsum(np.array([0, 1] * 12 + [0, 1, 1, 1, 1, 1, 1, 0]) == 0) % 2)
