"""The framings of GomSpace's radios, each byte high bit first.

    AX100 ASM+Golay     [930b51de][Golay: length][randomised: data, parity]
    AX100 Reed-Solomon  [930b51de][length + 1][data, parity], all scrambled by G3RUH
    U482C               [c3aa6655][Golay: flags, length][data, coded as the flags say]

No checksum covers the length, so the likeliest few are tried, and the Reed-Solomon code decides.
"""

import numpy as np

from coherer_decoder.coding import convolutional, golay, scramblers
from coherer_decoder.coding.reed_solomon import PARITY
from coherer_decoder.satellite.framings import codeblocks, sync_words
from coherer_decoder.satellite.framings.sync_words import Sync, bits_of
from coherer_decoder.satellite.symbols import Packet
from coherer_queues.frames.downlink import SYNC_BITS, Mode
from coherer_queues.kernels import Array

AX100_SYNC, U482C_SYNC = bits_of(bytes.fromhex("930b51de")), bits_of(bytes.fromhex("c3aa6655"))
CONVOLUTIONAL, RANDOMISED, REED_SOLOMON = 0x100, 0x200, 0x400  # U482C's flags
U482C_CONVENTION = "NASA-DSN uninverted"

# Headers tried for each sync word. Each costs a decoding, and the first is nearly always right.
HEADERS = {"fast": 2, "balanced": 3, "max": 6}
# A header is not tried if its cost is over the best one's by this many times the mean |LLR|.
MAX_HEADER_COST = 1.5
# A U482C frame may have no parity. It is then kept only if it should have fewer errors than this.
MAX_UNCHECKED_ERRORS = 1e-4

_WORDS = np.arange(4096)
_LENGTH_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).astype(np.float32)


def _likeliest(costs: Array, allowed: Array, header: Array, effort: str) -> list[int]:
    limit = costs.min() + MAX_HEADER_COST * np.abs(header).mean()
    near = np.flatnonzero(allowed & (costs <= limit))
    return [int(n) for n in near[np.argsort(costs[near], kind="stable")][: HEADERS[effort]]]


def _true_length(word: Array, body: Array, randomised: bool, length_costs: Array) -> int:
    """A codeword with zeros appended is a codeword, so too great a length decodes as well."""
    shortest = max(len(np.trim_zeros(word, "b")), PARITY + 1)
    if shortest == len(word):
        return shortest
    soft = (scramblers.derandomise(body) if randomised else body)[8 * shortest : 8 * len(word)]
    against_zeros = (np.logaddexp(0, soft) - np.log(2)).reshape(-1, 8).sum(axis=1)
    costs = length_costs[shortest : len(word) + 1] + np.append(0, np.cumsum(against_zeros))
    return shortest + int(np.argmin(costs))


def _read_word(
    body: Array, length: int, randomised: bool, costs: Array, effort: str
) -> Array | None:
    """`costs` has one for each length."""
    word = codeblocks.decode_word(body[: 8 * length], randomised, effort)
    if word is None:
        return None
    return word[: _true_length(word, body[: 8 * length], randomised, costs)]


def _packet(data: Array, sent: list[Array], soft: Array, sync: Sync, mode: Mode) -> Packet:
    bits = np.concatenate(sent)
    wrong = bits != (soft[: len(bits)] > 0)
    if mode.framing == "ax100-rs":  # the descrambler makes three errors of each
        padded = np.append(wrong, np.ones(17, bool))
        corrected = max((wrong & padded[12:-5] & padded[17:]).sum(), wrong.any())
    else:
        corrected = wrong.sum()
    return Packet(data.tobytes(), sync.first, sync.first + len(bits), int(corrected), mode)


def _from_sync(llr: Array, sync: Sync) -> Array:
    return sync.sign * llr[sync.first : sync.first + SYNC_BITS + golay.BITS + 8 * 255]


def read_ax100_golay(llr: Array, sync: Sync, mode: Mode, effort: str) -> Packet | None:
    soft = _from_sync(llr, sync)
    _, header, body = np.split(soft, [SYNC_BITS, SYNC_BITS + golay.BITS])
    if len(body) <= 8 * PARITY:
        return None
    by_flags = golay.costs(header).reshape(16, 256)  # radios differ in the flags that they set
    costs, lengths = by_flags.min(axis=0), _WORDS[:256]
    for length in _likeliest(
        costs, (lengths > PARITY) & (8 * lengths <= len(body)), header, effort
    ):
        if (word := _read_word(body, length, mode.randomised, costs, effort)) is not None:
            sent_header = golay.codewords()[256 * by_flags[:, len(word)].argmin() + len(word)]
            sent = [AX100_SYNC, sent_header, bits_of(codeblocks.randomise(word, mode.randomised))]
            return _packet(word[:-PARITY], sent, soft, sync, mode)
    return None


def read_ax100_rs(descrambled: Array, sync: Sync, mode: Mode, effort: str) -> Packet | None:
    soft = _from_sync(descrambled, sync)
    _, header, body = np.split(soft, [SYNC_BITS, SYNC_BITS + 8])
    if len(body) <= 8 * PARITY:
        return None
    costs, lengths = -_LENGTH_BYTES[1:] @ header, _WORDS[:255]
    for length in _likeliest(
        costs, (lengths > PARITY) & (8 * lengths <= len(body)), header, effort
    ):
        if (word := _read_word(body, length, False, costs, effort)) is not None:
            sent = [AX100_SYNC, _LENGTH_BYTES[len(word) + 1], bits_of(word)]
            return _packet(word[:-PARITY], sent, soft, sync, mode)
    return None


def _u482c_bytes(header: Array | int) -> Array:
    """How many there are without the convolutional code, which has a tail of one byte."""
    return np.where(header & CONVOLUTIONAL, (header & 0xFF) // 2 - 1, header & 0xFF)


def _undo_convolution(body: Array, length: int) -> Array:
    """The register starts and ends at zero."""
    memory = convolutional.MEMORY
    llr = np.append(np.zeros(2 * memory), body[: 16 * (length + 1)])
    priors = np.pad(np.zeros(8 * length), (memory, 8), constant_values=-convolutional.KNOWN)
    return convolutional.decode(llr, priors, U482C_CONVENTION)[memory:-8]


def _read_unchecked(body: Array, randomised: bool) -> Array | None:
    sent = np.packbits(body > 0)
    if np.exp(-np.minimum(np.abs(body), 30)).sum() > MAX_UNCHECKED_ERRORS or codeblocks.is_idle(
        sent
    ):
        return None
    return codeblocks.randomise(sent, randomised)


def read_u482c(llr: Array, sync: Sync, mode: Mode, effort: str) -> Packet | None:
    soft = _from_sync(llr, sync)
    marker, header, body = np.split(soft, [SYNC_BITS, SYNC_BITS + golay.BITS])
    if len(body) < 8:
        return None
    costs = golay.costs(header)
    is_clean = np.array_equal(marker > 0, U482C_SYNC) & (costs < 1e-3)
    allowed = np.where(_WORDS & REED_SOLOMON, _u482c_bytes(_WORDS) > PARITY, is_clean)
    allowed &= (_u482c_bytes(_WORDS) > 0) & (8 * (_WORDS & 0xFF) <= len(body))
    for guess in _likeliest(costs, allowed, header, effort):
        flags, length, randomised = guess & ~0xFF, int(_u482c_bytes(guess)), guess & RANDOMISED > 0
        lengths = 2 * _WORDS[1:128] if flags & CONVOLUTIONAL else _WORDS[:256]
        inner = _undo_convolution(body, length) if flags & CONVOLUTIONAL else body[: 8 * length]
        if flags & REED_SOLOMON:
            word = _read_word(inner, length, randomised, costs[flags + lengths], effort)
        else:
            word = _read_unchecked(inner, randomised)
        if word is None:
            continue
        bits = bits_of(codeblocks.randomise(word, randomised))
        if flags & CONVOLUTIONAL:
            bits = convolutional.encode(np.pad(bits, (convolutional.MEMORY, 8)), U482C_CONVENTION)
        sent = [U482C_SYNC, golay.codewords()[flags + lengths[len(word)]], bits]
        return _packet(word[:-PARITY] if flags & REED_SOLOMON else word, sent, soft, sync, mode)
    return None


def deframe(llr: Array, mode: Mode, effort: str, margin: float = 0.0) -> list[Packet]:
    """A sync word must score `margin` more than is usually needed."""
    pattern, read = {
        "ax100-golay": (AX100_SYNC, read_ax100_golay),
        "ax100-rs": (AX100_SYNC, read_ax100_rs),
        "u482c": (U482C_SYNC, read_u482c),
    }[mode.framing]
    if mode.framing == "ax100-rs":
        llr = scramblers.descramble(llr, scramblers.G3RUH)
    syncs = sync_words.find(llr, pattern, sync_words.MIN_SCORE + margin)
    return sync_words.read_each(syncs, len(llr), lambda sync: read(llr, sync, mode, effort))
