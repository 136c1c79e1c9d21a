"""Correct errors and erasures in CCSDS's Reed-Solomon code (255, 223), shortened to any length.

The field is GF(2^8) modulo x^8 + x^7 + x^2 + x + 1. The generator's roots are beta^112 to beta^143,
where beta = alpha^11, and logarithms here are to the base beta.
Byte i of n has the locator beta^(n - 1 - i).
"""

from collections.abc import Iterator

import numpy as np

from coherer_core.kernels import Array, Record, kernel

LENGTH, PARITY = 255, 32
_FIRST_ROOT = 112
_LOG_ZERO = 2 * LENGTH  # Any sum with this indexes the zeros at the end of `_EXP`.


def _tables() -> tuple[Array, Array, Array]:
    """Return the field's antilogarithms and logarithms, and the conversion to the dual basis."""
    alpha = [1]
    while len(alpha) < LENGTH:
        alpha.append(alpha[-1] << 1 ^ (0x187 if alpha[-1] & 0x80 else 0))
    exp, log = np.zeros(2 * _LOG_ZERO + 1, np.uint8), np.full(256, _LOG_ZERO)
    exp[:_LOG_ZERO] = np.array(alpha)[11 * np.arange(_LOG_ZERO) % LENGTH]
    log[exp[:LENGTH]] = np.arange(LENGTH)
    # In the dual basis, an element's bit k is the trace of its product with alpha^117k.
    products = log[1:, None] + log[alpha[117]] * np.arange(8)
    traces = np.bitwise_xor.reduce(exp[(products[..., None] << np.arange(8)) % LENGTH], axis=2)
    return exp, log, np.append(np.uint8(0), np.packbits(traces))


_EXP, _LOG, TO_DUAL = _tables()
FROM_DUAL = np.argsort(TO_DUAL).astype(np.uint8)
_ROOT_POWERS = np.outer(np.arange(LENGTH)[::-1], _FIRST_ROOT + np.arange(PARITY)) % LENGTH
# The kernels' working polynomials, each with its lowest coefficient first.
_POLYNOMIALS = np.dtype(
    [
        ("locator", "i8", PARITY + 1),  # the error locator
        ("previous", "i8", PARITY + 1),  # the locator before its degree last grew
        ("spare", "i8", PARITY + 1),
        ("forney", "i8", PARITY + 1),  # Forney's syndromes, to which the erasures add nothing
    ]
)


def byte_syndromes(word: Array) -> Array:
    """Return each byte's contribution to the 32 syndromes. The bytes lie along the last axis."""
    return np.asarray(_EXP[_LOG[word][..., None] + _ROOT_POWERS[LENGTH - word.shape[-1] :]])


def syndromes(word: Array) -> Array:
    return np.asarray(np.bitwise_xor.reduce(byte_syndromes(word), axis=0))


@kernel
def _berlekamp_massey(sequence: Array, count: int, work: Record) -> int:
    """Put the shortest recurrence of the first `count` terms in `locator`. Return its degree."""
    locator, previous, spare = work.locator, work.previous, work.spare
    for i in range(PARITY + 1):
        locator[i] = previous[i] = spare[i] = i == 0
    degree, shift, last_log = 0, 1, 0
    for step in range(count):
        discrepancy = 0
        for i in range(degree + 1):
            discrepancy ^= _EXP[_LOG[locator[i]] + _LOG[sequence[step - i]]]
        if discrepancy:
            factor = (_LOG[discrepancy] + LENGTH - last_log) % LENGTH
            next_degree = max(degree, step + 1 - degree)
            for i in range(next_degree + 1):
                spare[i] = locator[i]
                if i >= shift:
                    locator[i] ^= _EXP[_LOG[previous[i - shift]] + factor]
            if next_degree > degree:
                degree, shift, last_log = next_degree, 0, _LOG[discrepancy]
                previous, spare = spare, previous
        shift += 1
    return degree


@kernel
def _locate(syndrome: Array, length: int, erased: Array, boxed_work: Array, located: Array) -> int:
    """Fill `located` with the logs of the errors' locators. Return their count, or -1 on failure.

    Errors among the erasures are not included.
    """
    work = boxed_work[0]
    locator, forney, count = work.locator, work.forney, PARITY
    for i in range(PARITY):
        forney[i] = syndrome[i]
    for place in erased:
        count -= 1
        for i in range(count):
            forney[i] = forney[i + 1] ^ _EXP[_LOG[forney[i]] + place]
    degree = _berlekamp_massey(forney, count, work)
    if 2 * degree > count:
        return -1

    # Chien's search runs on the reversed polynomial, whose roots are the locators.
    roots = 0
    for place in range(length):
        located[place] = 1
    for i in range(1, degree + 1):
        for place in range(length):
            located[place] = _EXP[_LOG[located[place]] + place] ^ locator[i]
    for place in range(length):
        if located[place] == 0:
            located[roots] = place
            roots += 1
    return roots if roots == degree else -1


@kernel
def _locator_degrees(rows: Array, boxed_work: Array, degrees: Array) -> None:
    for n in range(len(rows)):
        degrees[n] = _berlekamp_massey(rows[n], PARITY, boxed_work[0])


def _count_errors(rows: Array) -> Array:
    """Return the number of errors that each row of syndromes shows.

    A random word nearly always shows 16. Each error fewer is 2^-16 times as likely by chance.
    """
    degrees = np.zeros(len(rows), np.int64)
    _locator_degrees(rows.astype(np.int64), np.zeros(1, _POLYNOMIALS), degrees)
    return degrees


def errors_by_length(stream: Array, lengths: Array) -> Array:
    """Count the errors in a codeword that starts the stream, for each of the `lengths`."""
    padded = np.pad(stream, (0, LENGTH - len(stream)))  # Padding only scales the locators.
    return _count_errors(np.bitwise_xor.accumulate(byte_syndromes(padded))[lengths - 1])


def errors_by_splice(head: Array, tail: Array, places: Array) -> Array:
    """Count the errors in a word that changes from `head` to `tail`, at each of the `places`."""
    changes = np.bitwise_xor.accumulate(byte_syndromes(head ^ tail))
    return _count_errors(syndromes(tail) ^ changes[places - 1])


def _error_values(syndrome: Array, places: Array) -> Array:
    """Return the errors' values, by Forney's formula.

    For a locator X, that is X^(1 - 112) Ω(1/X) / Π(1 + Y/X) / X, over the other locators Y.
    """
    evaluator = syndrome.copy()
    for place in places:
        evaluator[1:] ^= _EXP[_LOG[evaluator[:-1]] + place]
    terms = _EXP[_LOG[evaluator] + np.outer(-places, np.arange(PARITY)) % LENGTH]
    # The diagonal's log is 0 modulo 255.
    factors = _LOG[1 ^ _EXP[(places - places[:, None]) % LENGTH]]
    scale = -(factors.sum(axis=1) + _FIRST_ROOT * places) % LENGTH
    return np.asarray(_EXP[_LOG[np.bitwise_xor.reduce(terms, axis=1)] + scale])


def error_patterns(
    syndrome: Array, by_reliability: Array, erasure_counts: range
) -> Iterator[tuple[Array, int, int]]:
    """Decode by generalised minimum distance (GMD), erasing more and more unreliable bytes.

    `by_reliability` lists the bytes from the least reliable. Yield each pattern whose sum with the
    word is a codeword, with its numbers of erasures and errors.
    """
    length = len(by_reliability)
    doubtful = np.array(length - 1 - by_reliability, np.int64)
    work, located = np.zeros(1, _POLYNOMIALS), np.zeros(length, np.int64)
    for erasures in erasure_counts:
        errors = _locate(syndrome, length, doubtful[:erasures], work, located)
        if errors < 0:
            continue
        places = np.union1d(doubtful[:erasures], located[:errors])
        if len(places) == erasures + errors:
            pattern = np.zeros(length, np.uint8)
            pattern[length - 1 - places] = _error_values(syndrome, places)
            yield pattern, erasures, errors
