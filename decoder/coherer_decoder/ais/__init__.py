"""Decode AIS frames into messages.

GMSK moves the carrier's phase by ±90° in each bit. In the Laurent decomposition, 99% of its power
is a train of equal pulses, one a bit, each 90° ahead of the last and with a sign of its own. These
signs are the *symbols* here. The *preamble* is the training sequence and the start flag.

    level k  =  symbol k * symbol k-1          the frequency: +1 is 2,400 Hz above the carrier
    bit k    =  1 if symbol k == symbol k-2    after NRZI
"""

from coherer_dsp.hdlc import FLAG_BITS, FLAG_SEQUENCE, nrzi_encode

BIT = 4  # samples
RATE_HZ = 9600.0 * BIT
SLOT_BITS = 256
TRAINING_BITS = 24
PREAMBLE_BITS = TRAINING_BITS + FLAG_BITS
MAX_BYTES = 150  # that five slots can hold
MAX_SAMPLES = 7 * SLOT_BITS * BIT  # of a frame, beyond which it is not read
PREAMBLE_LEVELS = nrzi_encode([0, 1] * (TRAINING_BITS // 2) + FLAG_SEQUENCE)
