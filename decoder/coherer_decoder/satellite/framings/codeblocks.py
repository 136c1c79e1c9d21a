"""Randomise Reed-Solomon codeblocks as satellites do, and recognise idle fill."""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers


def randomise(block: Array, randomised: bool) -> Array:
    """Convert a codeblock's bytes to the bytes on the air, or back."""
    return block ^ np.packbits(scramblers.ccsds_sequence(8 * len(block))) if randomised else block


def is_idle(sent: Array) -> bool:
    """Return whether one byte repeats throughout.

    Silence, a carrier and a preamble all repeat one byte, which can make a valid codeword.
    """
    return bool((sent == sent[0]).all())
