"""Reed-Solomon codewords as satellites send them: the randomiser, and words that are no frame."""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers


def randomise(block: Array, randomised: bool) -> Array:
    """From a codeblock's bytes to those on the air, or back."""
    return block ^ np.packbits(scramblers.ccsds_sequence(8 * len(block))) if randomised else block


def is_idle(sent: Array) -> bool:
    """Silence, a carrier and a preamble all repeat one byte, which can make a codeword."""
    return bool((sent == sent[0]).all())
