"""Reed-Solomon codewords as satellites send them: randomised, and interleaved byte by byte."""

import numpy as np

from coherer_decoder.coding import scramblers, soft_reed_solomon
from coherer_decoder.coding.soft_reed_solomon import Events
from coherer_queues.kernels import Array


def randomise(block: Array, randomised: bool) -> Array:
    """From a codeblock's bytes to those on the air, or back."""
    return block ^ np.packbits(scramblers.ccsds_sequence(8 * len(block))) if randomised else block


def is_idle(sent: Array) -> bool:
    """Silence, a carrier and a preamble all repeat one byte, which can make a codeword."""
    return bool((sent == sent[0]).all())


def decode_word(llr: Array, randomised: bool, effort: str, events: Events | None) -> Array | None:
    """One codeword in the conventional basis."""
    soft = scramblers.derandomise(llr) if randomised else llr
    word = soft_reed_solomon.decode(soft, False, effort, events)
    return None if word is None or is_idle(randomise(word, randomised)) else word
