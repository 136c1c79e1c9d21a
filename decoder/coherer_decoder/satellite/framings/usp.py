"""Deframe the Unified SPUTNIX Protocol (USP).

    [sync word: 64 symbols][size word: 64 symbols][convolutional code, from state 0]
    inside the code, randomised: [type: 2 bytes][length: 2 bytes][packet][fill][parity: 32 bytes]

The size word (the PLS code) says whether the Reed-Solomon word has 48 or 223 bytes of data. The
codes and the randomiser are those of CCSDS, in the dual basis. The length is little-endian.
"""

import functools

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import convolutional, scramblers, soft_reed_solomon
from coherer_decoder.coding.convolutional import KNOWN, MEMORY
from coherer_decoder.coding.reed_solomon import FROM_DUAL, PARITY
from coherer_decoder.satellite.framings import ccsds, codeblocks, slips, sync_words
from coherer_decoder.satellite.framings.sync_words import SURE_SCORE, Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

SYNC = bits_of(bytes.fromhex("5072f64b2d90b1f5"))
# The symbols of the sync word and the size word, for each number of data bytes.
HEADERS = {
    48: np.append(SYNC, bits_of(bytes.fromhex("719d83c953422dfa"))),
    223: np.append(SYNC, bits_of(bytes.fromhex("24c8d69c061778af"))),
}
HEADER_SYMBOLS, PREFIX_BYTES = 128, 4
UNSOUGHT_BITS = 8  # The search for sync words takes no more than 56 bits.
# Noise reaches this score in 2 places of 100,000, and a packet that can be decoded nearly always.
MIN_SCORE = 4.1
MIN_SIZE_SCORE = 3.0  # the same for the size word, which noise passes after 1 sync word in 400


def _find(llr: Array, word: Array, min_score: float) -> list[Sync]:
    return sync_words.find(llr, word[UNSOUGHT_BITS:], min_score, UNSOUGHT_BITS)


def _soft_bits(coded: Array, count: int) -> Array:
    """Return the LLRs of a codeblock's first `count` bits, with the randomiser removed."""
    llr = np.pad(coded[: 2 * count], (2 * MEMORY, max(2 * count - len(coded), 0)))
    priors = np.append(np.full(MEMORY, -KNOWN), np.zeros(count))
    return scramblers.derandomise(convolutional.decode(llr, priors, "CCSDS")[MEMORY:])


def _decode(received: Array, size: int, sync: Sync, mode: Mode) -> Packet | None:
    """Return the packet in symbols that start at a sync word, assuming that none has slipped."""
    soft = _soft_bits(received[HEADER_SYMBOLS:], 8 * (size + PARITY))
    # Ordered-statistics decoding gains nothing on the bursts of errors that the trellis leaves.
    if (word := soft_reed_solomon.decode(soft, True, "fast")) is None:
        return None
    sent = codeblocks.randomise(word, True)
    length = int.from_bytes(word[2:PREFIX_BYTES].tobytes(), "little")
    if codeblocks.is_idle(sent) or length == 0:
        return None
    coded = convolutional.encode(np.pad(bits_of(sent), (MEMORY, 0)), "CCSDS")
    symbols = np.append(HEADERS[size], coded)
    corrected = np.count_nonzero(symbols != (received[: len(symbols)] > 0))
    data = word[PREFIX_BYTES:size][:length].tobytes()
    return Packet(data, sync.first, sync.first + len(symbols), int(corrected), mode)


def _repair_slip(received: Array, size: int, effort: str) -> Array | None:
    def word_of(llr: Array) -> Array:
        soft = _soft_bits(llr[HEADER_SYMBOLS:], 8 * (size + PARITY))
        return np.asarray(FROM_DUAL[np.packbits(soft > 0)])

    readings = slips.shifted(received, ccsds.MAX_SLIP[effort])
    return slips.repair(received, readings, word_of, range(HEADER_SYMBOLS, len(received), 16))


def _read(llr: Array, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    for size, header in HEADERS.items():
        length = HEADER_SYMBOLS + 16 * (size + PARITY)
        received = sync.sign * llr[sync.first :][: length + 1]
        size_words = _find(
            received[len(SYNC) : HEADER_SYMBOLS], header[len(SYNC) :], MIN_SIZE_SCORE
        )
        if len(received) < length or not any(word.sign > 0 for word in size_words):
            continue
        packet = _decode(received, size, sync, mode)
        if packet or sync.score < SURE_SCORE or not ccsds.MAX_SLIP[effort]:
            return packet
        repaired = _repair_slip(received, size, effort)
        return None if repaired is None else _decode(repaired, size, sync, mode)
    return None


def deframe(symbols: Symbols, mode: Mode, effort: str) -> list[Packet]:
    llr = symbols.llr
    syncs = _find(llr, SYNC, MIN_SCORE)
    return sync_words.read_each(syncs, len(llr), functools.partial(_read, llr, mode, effort))


DEFRAMER = Deframer(deframe, deframe, codeblocks.FALSE_PACKET_CHANCE, ccsds.CONCATENATED.warm_up)
