"""CCSDS's Reed-Solomon code (255, 223), shortened to any length: errors and erasures.

The field is GF(2^8) modulo x^8 + x^7 + x^2 + x + 1. The generator's roots are beta^112 to beta^143,
where beta = alpha^11, and logarithms here are to the base beta.
Byte i of n has the locator beta^(n - 1 - i).
"""

from collections.abc import Iterator

import numpy as np

from coherer_core.kernels import Array, kernel

LENGTH, PARITY = 255, 32
_FIRST_ROOT = 112
_LOG_ZERO = 2 * LENGTH  # any sum with it leads to the zeros that end `_EXP`


def _tables() -> tuple[Array, Array, Array]:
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


def byte_syndromes(word: Array) -> Array:
    """What each byte, along the last axis, adds to the 32 syndromes."""
    return np.asarray(_EXP[_LOG[word][..., None] + _ROOT_POWERS[LENGTH - word.shape[-1] :]])


def syndromes(word: Array) -> Array:
    return np.asarray(np.bitwise_xor.reduce(byte_syndromes(word), axis=0))


@kernel
def _berlekamp_massey(sequence: Array, count: int, work: Array) -> int:
    """Put the shortest recurrence of the first `count` terms in `work[0]`. Returns its length."""
    locator, previous, spare = work[0], work[1], work[2]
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
def _locate(syndrome: Array, length: int, erased: Array, work: Array, located: Array) -> int:
    """Find the errors outside the erasures, as logs of locators. Returns their count, or -1."""
    locator, forney, count = work[0], work[3], PARITY
    for i in range(PARITY):
        forney[i] = syndrome[i]
    for place in erased:  # Forney's syndromes, to which the erasures add nothing
        count -= 1
        for i in range(count):
            forney[i] = forney[i + 1] ^ _EXP[_LOG[forney[i]] + place]
    degree = _berlekamp_massey(forney, count, work)
    if 2 * degree > count:
        return -1

    roots = 0  # Chien's search, on the reversed polynomial, whose roots are the locators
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


def _work() -> Array:
    return np.zeros((4, PARITY + 1), np.int64)


def _errors(rows: Array) -> Array:
    """How many each row of syndromes shows. Each one under 16 is 2^-16 as likely by chance."""
    work = _work()
    return np.array([_berlekamp_massey(row, PARITY, work) for row in rows.astype(np.int64)], int)


def errors_by_length(stream: Array, lengths: Array) -> Array:
    """How many errors the stream's first bytes have as a codeword, for each of some lengths."""
    padded = np.pad(stream, (0, LENGTH - len(stream)))  # which only multiplies the locators
    return _errors(np.bitwise_xor.accumulate(byte_syndromes(padded))[lengths - 1])


def errors_by_splice(head: Array, tail: Array, places: Array) -> Array:
    """How many errors a word has that is `head` before each of some places, and then `tail`."""
    changes = np.bitwise_xor.accumulate(byte_syndromes(head ^ tail))
    return _errors(syndromes(tail) ^ changes[places - 1])


def _values(syndrome: Array, places: Array) -> Array:
    """Forney's formula: X^(1 - 112) Ω(1/X) / Π(1 + Y/X) / X, over the other locators Y."""
    evaluator = syndrome.copy()
    for place in places:
        evaluator[1:] ^= _EXP[_LOG[evaluator[:-1]] + place]
    terms = _EXP[_LOG[evaluator] + np.outer(-places, np.arange(PARITY)) % LENGTH]
    factors = _LOG[1 ^ _EXP[(places - places[:, None]) % LENGTH]]  # the diagonal's is 0 mod 255
    scale = -(factors.sum(axis=1) + _FIRST_ROOT * places) % LENGTH
    return np.asarray(_EXP[_LOG[np.bitwise_xor.reduce(terms, axis=1)] + scale])


def error_patterns(
    syndrome: Array, by_reliability: Array, erasure_counts: range
) -> Iterator[tuple[Array, int, int]]:
    """Generalised minimum distance (GMD) decoding: erase more and more of the first bytes given.

    Yields what to add to the word to make a codeword, and the counts of erasures and errors.
    """
    length = len(by_reliability)
    doubtful = np.array(length - 1 - by_reliability, np.int64)
    work, located = _work(), np.zeros(length, np.int64)
    for erasures in erasure_counts:
        errors = _locate(syndrome, length, doubtful[:erasures], work, located)
        if errors < 0:
            continue
        places = np.union1d(doubtful[:erasures], located[:errors])
        if len(places) == erasures + errors:
            pattern = np.zeros(length, np.uint8)
            pattern[length - 1 - places] = _values(syndrome, places)
            yield pattern, erasures, errors
