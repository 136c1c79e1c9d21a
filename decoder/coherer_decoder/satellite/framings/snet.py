"""Deframe S-NET and SALSAT, which differ only in how they compute their CRCs.

    [04cf5fc8][header: 14 words of BCH (15, 5)][blocks of 16 words of BCH (15, k), or plain bytes]

The words of the header and of each block are interleaved bit by bit. The header's 70 bits give the
body's code, its length and its 13-bit CRC, and end with a 5-bit CRC of their own. A packet is the
body's bytes, each of which is sent with its low bit first.

S-NET's way of computing the longer CRC forgets all but the last few bits that it takes in. Its body
is therefore kept only if the soft symbols also leave it in little doubt.
"""

import functools
from collections.abc import Iterable

import numpy as np

from coherer_core.kernels import Array
from coherer_decoder.coding import short_codes, surprisal
from coherer_decoder.satellite.framings import codeblocks, sync_words
from coherer_decoder.satellite.framings.sync_words import Sync, bits_of
from coherer_decoder.satellite.symbols import Deframer, Packet, Symbols
from coherer_dsp.satellite.downlink import Mode

SYNC = bits_of(bytes.fromhex("04cf5fc8"))
WORD_BITS, HEADER_WORDS, HEADER_DATA_BITS, BLOCK_WORDS = 15, 14, 5, 16
BODY_START = len(SYNC) + HEADER_WORDS * WORD_BITS
GENERATORS = {11: 0x13, 7: 0x1D1, 5: 0x537}  # for each number of data bits in a word
BODY_DATA_BITS = {0: 8, 1: 11, 2: 7, 3: 5}  # for each value of the header's field; 8 has no code
# The places of the header's fields.
CODE, LENGTH, BODY_CRC, HEADER_CRC = slice(26, 30), slice(42, 52), slice(52, 65), slice(65, 70)
HEADER_CRC_FILL = (1, 0, 1, 1, 0, 1, 1)  # This stands in the place of the header's CRC.

# The greatest chance that an S-NET body is wrong. A lower limit loses more weak packets.
MAX_DOUBT = 2e-3
# Random bits would imitate a header with under this chance, at each of these mean sizes of LLRs.
FALSE_HEADER_CHANCE, MEAN_SIZES = 1e-10, (2.0, 4.0, 8.0)
_MAX_SURPRISAL = surprisal.limit(HEADER_WORDS * (WORD_BITS - HEADER_DATA_BITS), FALSE_HEADER_CHANCE)


@functools.cache
def _codewords(data_bits: int) -> Array:
    """Return each number's codeword, lowest power first. The number is the highest powers."""
    words, width = np.arange(1 << data_bits), data_bits
    if generator := GENERATORS.get(data_bits):
        words = np.bitwise_xor.reduce(
            [(words >> n & 1) * (generator << n) for n in range(data_bits)]
        )
        words, width = np.sort(words), WORD_BITS
    return words[:, None] >> np.arange(width) & 1


def _number(bits: Array) -> int:
    return int(bits @ (1 << np.arange(len(bits)))[::-1])


def _crc(bits: Iterable[int], width: int, generator: int, forgetful: bool = False) -> int:
    register = mask = (1 << width) - 1
    for bit in bits:
        top = register >> width - 1
        register = register << 1 & mask ^ generator * (top | bit if forgetful else top ^ bit)
    return register


def _read_header(llr: Array, is_snet: bool) -> tuple[Array, int] | None:
    """Return the header's bits and the number of corrections, or None if it fails its checks."""
    words, codewords = llr.reshape(WORD_BITS, -1).T, _codewords(HEADER_DATA_BITS)
    sent = codewords[short_codes.word_costs(short_codes.limited(words), codewords).argmin(axis=1)]
    bits, wrong = sent[:, : -HEADER_DATA_BITS - 1 : -1].ravel(), (sent != (words > 0)).ravel()
    checked = np.append(bits[: HEADER_CRC.start], HEADER_CRC_FILL).reshape(-1, 8)
    if is_snet:
        checked = checked[[8, 7, 6, 5, 5, 3, 2, 1, 0]]  # backwards, with one byte taken twice
    if _crc(checked.ravel().tolist(), 5, 0x15) != _number(bits[HEADER_CRC]):
        return None
    is_sure = surprisal.least(np.abs(words).ravel(), wrong, MEAN_SIZES) < _MAX_SURPRISAL
    return (bits, int(wrong.sum())) if is_sure else None


def _body_words(llr: Array, data_bits: int, length: int) -> Array | None:
    """Return the body's words as rows, or None if the symbols end before the body does."""
    is_coded = data_bits in GENERATORS
    shape = (WORD_BITS, BLOCK_WORDS) if is_coded else (8, 1)
    count = -(-8 * length // (data_bits * shape[1])) * shape[0] * shape[1]
    if count > len(llr):
        return None
    return llr[:count].reshape(-1, *shape).swapaxes(1, 2).reshape(-1, shape[0])


def _read(llr: Array, mode: Mode, effort: str, sync: Sync) -> Packet | None:
    received, is_snet = sync.sign * llr[sync.first :], mode.framing == "snet"
    if len(received) < BODY_START or not (
        header := _read_header(received[len(SYNC) : BODY_START], is_snet)
    ):
        return None
    bits, corrected = header
    data_bits, length = BODY_DATA_BITS.get(_number(bits[CODE]), 0), _number(bits[LENGTH])
    if not (data_bits and length):
        return None
    if (words := _body_words(received[BODY_START:], data_bits, length)) is None:
        return None
    codewords = _codewords(data_bits)

    def data_of(run: list[int]) -> bytes:
        return np.packbits(codewords[run, -data_bits:], bitorder="little")[:length].tobytes()

    def passes(run: list[int]) -> bool:
        data = data_of(run)[:: -1 if is_snet else 1]
        return _crc(bits_of(data).tolist(), 13, 0x1CF5, is_snet) == _number(bits[BODY_CRC])

    filled = words[: -(-8 * length // data_bits)]
    # Limited LLRs would leave even the strongest plain bytes in doubt.
    is_coded = data_bits in GENERATORS
    filled = filled * short_codes.calibration(filled, codewords)
    costs = short_codes.word_costs(short_codes.limited(filled) if is_coded else filled, codewords)
    if is_snet:
        best = costs.argmin(axis=1)
        is_sure = costs.min(axis=1).sum() < MAX_DOUBT and not codeblocks.is_idle(best)
        run = best.tolist() if is_sure and passes(best.tolist()) else None
    else:
        run = short_codes.search(costs, passes, 13, effort)
    if run is None:
        return None
    corrected += int(np.count_nonzero(codewords[run] != (words[: len(run)] > 0)))
    corrected += int(np.count_nonzero((received[: len(SYNC)] > 0) != SYNC))
    end = sync.first + BODY_START + words.size
    return Packet(data_of(run), sync.first, end, corrected, mode)


def deframe(symbols: Symbols, mode: Mode, effort: str, margin: float = 0.0) -> list[Packet]:
    llr = symbols.llr
    syncs = sync_words.find(llr, SYNC, sync_words.MIN_SCORE + margin)
    return sync_words.read_each(syncs, len(llr), functools.partial(_read, llr, mode, effort))


DEFRAMER = Deframer(
    deframe,
    functools.partial(deframe, margin=sync_words.SYNC_MARGIN),
    # Noise almost never passes for a header, so this is the risk in a true frame's body.
    max(MAX_DOUBT, (max(short_codes.MAX_TRIES.values()) + 1) * 2.0**-12),
)
