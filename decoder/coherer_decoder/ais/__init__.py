"""Decode AIS frames into messages.

GMSK moves the carrier's phase by ±90° in each bit. In the Laurent decomposition, 99% of the
signal's power is a train of equal pulses, one in each bit. Each pulse is 90° ahead of the previous
pulse, and has its own sign. This package calls those signs *symbols*. The *preamble* is the
training sequence and the start flag.

    level k  =  symbol k * symbol k-1          the frequency: +1 is 2,400 Hz above the carrier
    bit k    =  1 if symbol k == symbol k-2    after NRZI

`receiver.py` runs these steps, within the limits in `efforts.py`. Audio has no phase, so `audio.py`
takes their place for a discriminator's output.

    single_detection.py Decode a slot's strongest burst, by the next five steps.
    synchronisation.py  Search time and carrier offset for the preamble, up to 50 ppm off. If that
                        fails, `collisions.py` finds the carrier in the whole slot.
    viterbi.py          Detect the symbols coherently.
    framing.py          Undo NRZI and bit stuffing, and check the CRC and the flags.
    refinement.py       If that fails, estimate the timing again, and make soft symbols.
    chase.py            Flip the least reliable symbols until the CRC passes.
    cancellation.py     If a second burst lies under this one, subtract this one and start again.
    joint_detection.py  If two bursts are within about 4 dB, detect both in one trellis.
"""

from coherer_dsp.ais import BIT_SAMPLES, SLOT_SAMPLES
from coherer_dsp.hdlc import FLAG_BITS, FLAG_SEQUENCE, nrzi_encode

TRAINING_BITS = 24
PREAMBLE_BITS = TRAINING_BITS + FLAG_BITS
MAX_BYTES = 150  # the longest message that five slots can hold
MAX_SAMPLES = 7 * SLOT_SAMPLES  # the decoder reads no further into a frame
MAX_SYMBOLS = MAX_SAMPLES // BIT_SAMPLES
PREAMBLE_LEVELS = nrzi_encode([0, 1] * (TRAINING_BITS // 2) + FLAG_SEQUENCE)
