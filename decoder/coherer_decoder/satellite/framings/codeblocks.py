"""Randomise Reed-Solomon codeblocks as satellites do, and recognise idle fill."""

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import scramblers

# Data is taken to be unrandomised if its bytes then coincide this many times more often. Random
# data gives a ratio near 1.
MIN_COINCIDENCE_RATIO = 1.5
# A Reed-Solomon correction is kept only if a random word would have one as likely this rarely.
FALSE_PACKET_CHANCE = 2e-8


def randomise(block: Array, randomised: bool) -> Array:
    """Convert a codeblock's bytes to the bytes on the air, or back."""
    return block ^ np.packbits(scramblers.ccsds_sequence(8 * len(block))) if randomised else block


def is_idle(sent: Array) -> bool:
    """Return whether one byte repeats throughout.

    Silence, a carrier and a preamble all repeat one byte, which can make a valid codeword.
    """
    return bool((sent == sent[0]).all())


def _coincidences(data: Array) -> int:
    return int(np.square(np.bincount(data)).sum())


def seems_unrandomised(data: Array) -> bool:
    """Return whether data that was derandomised seems not to have been randomised at all.

    The randomiser's sequence is a codeword, so a codeword of full length decodes either way.
    Telemetry repeats bytes, which shows the right way. Data that looks random is taken to be
    randomised.
    """
    return _coincidences(randomise(data, True)) > MIN_COINCIDENCE_RATIO * _coincidences(data)
