"""Repair a packet in which the receiver gained or lost symbols, or the carrier slipped 180°.

All the symbols after such a slip are wrong, but they are right in a shifted or inverted *reading*.
The two readings are spliced at each of many places, and the Reed-Solomon code picks the best.
"""

from collections.abc import Callable, Iterable

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import reed_solomon

# The bytes between splices. The best splice is up to half of this from the slip, and each byte
# between the two is an error. Closer splices cost more CPU.
STEP_BYTES = 4
# An earlier splice could rotate or invert a whole codeword, which would then still be a codeword.
FIRST_PLACE = reed_solomon.PARITY // 2 + 1
MAX_ERRORS = 15  # A word that is near no codeword shows 16 errors.


def shifted(llr: Array, most: int) -> Iterable[Array]:
    """Return the readings that undo a loss or a gain of up to `most` symbols."""
    return (np.roll(llr, shift) for shift in range(-most, most + 1) if shift)


def repair(
    llr: Array, readings: Iterable[Array], word_of: Callable[[Array], Array], byte_starts: range
) -> Array | None:
    """Return the symbols with the slip undone, or None if no splice is nearer to a codeword.

    `word_of` gives a reading's bytes in the conventional basis. They start at the symbols in
    `byte_starts`.
    """
    head = word_of(llr)
    places = np.arange(FIRST_PLACE, len(head), STEP_BYTES)
    fewest = min(MAX_ERRORS + 1, reed_solomon.errors_by_splice(head, head, places[:1])[0])
    repaired = None
    for reading in readings:
        errors = reed_solomon.errors_by_splice(head, word_of(reading), places)
        if errors.min() < fewest:
            fewest, slip = errors.min(), byte_starts[places[errors.argmin()]]
            repaired = np.append(llr[:slip], reading[slip:])
    return repaired
