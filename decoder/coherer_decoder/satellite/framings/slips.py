"""Mend a frame in which the receiver gained or lost symbols, or the carrier slipped half a turn.

All that follows such a slip is wrong, but it is right in another reading of the symbols. So the
two readings are spliced at each of many places, and the Reed-Solomon code picks one.
"""

from collections.abc import Callable, Iterable

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import reed_solomon

# Bytes between splices. The best is up to half of this from the slip, and each byte is an error.
STEP = 4
# With fewer bytes before it, a splice could rotate or invert a whole codeword, and leave it one.
FIRST_PLACE = reed_solomon.PARITY // 2 + 1
MAX_ERRORS = 15


def shifted(llr: Array, most: int) -> Iterable[Array]:
    """The readings after a loss or gain of up to `most` symbols."""
    return (np.roll(llr, shift) for shift in range(-most, most + 1) if shift)


def mend(
    llr: Array, readings: Iterable[Array], word_of: Callable[[Array], Array], byte_starts: range
) -> Array | None:
    """The symbols with the slip undone, if that brings them nearer to a codeword.

    `word_of` gives a reading's bytes in the conventional basis, which start at `byte_starts`.
    """
    head = word_of(llr)
    places = np.arange(FIRST_PLACE, len(head), STEP)
    fewest, mended = (
        min(MAX_ERRORS + 1, reed_solomon.errors_by_splice(head, head, places[:1])[0]),
        None,
    )
    for reading in readings:
        errors = reed_solomon.errors_by_splice(head, word_of(reading), places)
        if errors.min() < fewest:
            fewest, slip = errors.min(), byte_starts[places[errors.argmin()]]
            mended = np.append(llr[:slip], reading[slip:])
    return mended
